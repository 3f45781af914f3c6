/* Sends a message with tag 1 on libfabric's shm provider, lets it arrive, and only then posts a receive for tag 0 that
 * ignores the lowest bit. By fi_tagged(3) the two match. It prints whether they did. */
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) ((call) < 0 ? fprintf(stderr, "%s failed\n", #call), exit(1) : (void)0)

static struct fid_cq *queue;

static int completes(void) {
    struct fi_cq_tagged_entry entry;
    for (int poll = 0; poll < 1000; poll++)
        if (fi_cq_read(queue, &entry, 1) == 1) return 1;
    return 0;
}

int main(void) {
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_ep *endpoint;
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup("shm");
    OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){0}, &addresses, NULL));
    OK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &queue, NULL));
    OK(fi_endpoint(domain, info, &endpoint, NULL));
    OK(fi_ep_bind(endpoint, &addresses->fid, 0));
    OK(fi_ep_bind(endpoint, &queue->fid, FI_SEND | FI_RECV));
    OK(fi_enable(endpoint));

    char name[256], message = 0;
    fi_addr_t self;
    OK(fi_getname(&endpoint->fid, name, &(size_t){sizeof name}));
    OK(fi_av_insert(addresses, name, 1, &self, 0, NULL));
    ssize_t sent;
    while ((sent = fi_tinject(endpoint, "x", 1, self, 1)) == -FI_EAGAIN) completes();
    OK(sent);
    completes();
    OK(fi_trecv(endpoint, &message, 1, NULL, FI_ADDR_UNSPEC, 0, 1, NULL));
    puts(completes() && message == 'x' ? "matched" : "missed");
    return fi_close(&endpoint->fid);
}
