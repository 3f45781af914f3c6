/* A libfabric that is as demanding as a real NIC's, in front of the system's software provider.
 *
 * It insists on registered local buffers, its own keys, virtual addresses, regions that are bound to the
 * endpoint, 64-byte contexts and 48-bit tags, and aborts the process on any breach. It pins what is registered, and so
 * notices a registration that outlives its mapping. It often has no resources.
 * It offers FI_HMEM for the memory of the stand-in driver that GPU_LIBRARY names, and notices a registration of that too
 * once it is stale. With -DFAULTY, many registrations, gets and puts fail as well. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "strict fabric: %s needs %s\n", __func__, #condition), abort()))
#define REAL(name) ((__typeof__(name) *)dlsym(dlopen("libfabric.so.1", RTLD_NOW), #name))
/* A copy of an object's table that we may change, with the original and our own state behind it. */
#define PATCH(table) ({                                                    \
        Patch *patch_ = calloc(1, sizeof *patch_);                         \
        memcpy(patch_->copy, table, sizeof *(table));                      \
        patch_->original = table;                                          \
        table = (void *)patch_->copy;                                      \
    })
#define ORIGINAL(table) ((__typeof__(table))((Patch *)(table))->original)
#ifndef FAULTY
#define FAULTY 0
#endif

enum { MR_MODE = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT };
enum { INJECT_SIZE = 64, MAX_MESSAGE = 300000, SERIAL_BITS = 16, MAX_FAILED = 1024, PAGE = 4096, TAG_BITS = 48 };

typedef struct {
    void *copy[32], *original;
    struct fid_cq *cq;         /* of an endpoint */
    void *failed[MAX_FAILED];  /* of a completion queue: contexts to report */
    int failures;
    int has_hmem;              /* of a domain */
} Patch;

/* Never freed, so that a use after closing is noticed. */
typedef struct {
    struct fid_mr mr, *real;
    struct fid_domain *domain;
    struct fid *endpoint;
    const char *base;
    size_t len;
    uint64_t access;
    uint64_t allocation;  /* the driver's id, or 0 for host memory */
    ptrdiff_t to_real;    /* from an address to where the CPU has its bytes */
} Region;

/* Where the CPU has the bytes at an address in a GPU's memory, or NULL for any other address. */
static char *on_device(const void *address, uint64_t *allocation) {
    void *driver = getenv("GPU_LIBRARY") ? dlopen(getenv("GPU_LIBRARY"), RTLD_NOW | RTLD_NOLOAD) : NULL;
    *allocation = 0;
    return driver ? ((char *(*)(const void *, uint64_t *))dlsym(driver, "stand_in_peer_access"))(address, allocation) : NULL;
}

static int one_in(int n) {
    static __thread unsigned seed = 1;
    return rand_r(&seed) % n == 0;
}

static int is_pinned(const char *address) {
    return msync((void *)((uintptr_t)address & -PAGE), 1, MS_INVALIDATE) && errno == EBUSY;
}

static void check_operation(struct fid_ep *ep, const char *base, size_t len, Region *region, uint64_t access,
                            void *context) {
    REQUIRE(region && region->real && region->endpoint == &ep->fid && region->access & access);
    REQUIRE(base >= region->base && base + len <= region->base + region->len && len <= MAX_MESSAGE);
    uint64_t allocation;
    REQUIRE(on_device(base, &allocation) || (is_pinned(base) && is_pinned(base + len - 1)));
    REQUIRE(allocation == region->allocation);
    REQUIRE(context);
    memset(context, 0xa5, sizeof(struct fi_context2));
}

static int region_close(struct fid *fid) {
    Region *region = (Region *)fid;
    if (region->real) fi_close(&region->real->fid);
    region->real = NULL;
    return 0;
}

static int region_bind(struct fid *fid, struct fid *endpoint, uint64_t flags) {
    REQUIRE(endpoint->fclass == FI_CLASS_EP && !flags);
    ((Region *)fid)->endpoint = endpoint;
    return 0;
}

/* The key holds the region's address, which lets the initiator turn an address into an offset. */
static int region_control(struct fid *fid, int command, void *unused) {
    static _Atomic uint16_t serial;
    Region *region = (Region *)fid;
    REQUIRE(command == FI_ENABLE && region->endpoint && !region->real);
    REQUIRE(region->allocation || mlock(region->base, region->len) == 0);
    region->mr.key = (uint64_t)region->base << SERIAL_BITS | serial++;
    region->mr.mem_desc = region;
    return ORIGINAL(region->domain->mr)->reg(&region->domain->fid, region->base + region->to_real, region->len, region->access, 0,
                                             region->mr.key, 0, &region->real, NULL);
}

static int domain_reg(struct fid *domain, const void *base, size_t len, uint64_t access, uint64_t offset,
                      uint64_t key, uint64_t flags, struct fid_mr **out, void *context) {
    static struct fi_ops ops = {sizeof ops, region_close, region_bind, region_control};
    REQUIRE(len > 0 && !offset && !flags);
    if (FAULTY && !(access & FI_SEND) && one_in(3)) return -FI_ENOMEM;
    Region *region = malloc(sizeof *region);
    *region = (Region){{{FI_CLASS_MR, context, &ops}, NULL, FI_KEY_NOTAVAIL},
                       .domain = (struct fid_domain *)domain, .base = base, .len = len, .access = access};
    *out = &region->mr;
    return 0;
}

static int domain_regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **out) {
    uint64_t allocation;
    char *base = attr->mr_iov->iov_base, *real = on_device(base, &allocation);
    REQUIRE(real && attr->iov_count == 1 && !attr->auth_key && ((Patch *)((struct fid_domain *)domain)->mr)->has_hmem);
    REQUIRE(attr->iface == (strstr(getenv("GPU_LIBRARY"), "hip") ? FI_HMEM_ROCR : FI_HMEM_CUDA) && attr->device.cuda == 1);
    int code = domain_reg(domain, base, attr->mr_iov->iov_len, attr->access, attr->offset, attr->requested_key, flags, out, NULL);
    if (!code) ((Region *)*out)->allocation = allocation, ((Region *)*out)->to_real = real - base;
    return code;
}

static ssize_t ep_recv(struct fid_ep *ep, void *base, size_t len, void *desc, fi_addr_t peer, void *context) {
    check_operation(ep, base, len, desc, FI_RECV, context);
    return one_in(10) ? -FI_EAGAIN : ORIGINAL(ep->msg)->recv(ep, base, len, NULL, peer, context);
}

static ssize_t ep_send(struct fid_ep *ep, const void *base, size_t len, void *desc, fi_addr_t peer, void *context) {
    check_operation(ep, base, len, desc, FI_SEND, context);
    return one_in(10) ? -FI_EAGAIN : ORIGINAL(ep->msg)->send(ep, base, len, NULL, peer, context);
}

static ssize_t ep_inject(struct fid_ep *ep, const void *base, size_t len, fi_addr_t peer) {
    REQUIRE(len <= INJECT_SIZE);
    return one_in(10) ? -FI_EAGAIN : ORIGINAL(ep->msg)->inject(ep, base, len, peer);
}

static ssize_t ep_trecv(struct fid_ep *ep, void *base, size_t len, void *desc, fi_addr_t peer, uint64_t tag,
                        uint64_t ignored, void *context) {
    check_operation(ep, base, len, desc, FI_RECV, context);
    REQUIRE((tag | ignored) >> TAG_BITS == 0);
    return one_in(10) ? -FI_EAGAIN : ORIGINAL(ep->tagged)->recv(ep, base, len, NULL, peer, tag, ignored, context);
}

static ssize_t ep_tsend(struct fid_ep *ep, const void *base, size_t len, void *desc, fi_addr_t peer, uint64_t tag,
                        void *context) {
    check_operation(ep, base, len, desc, FI_SEND, context);
    REQUIRE(tag >> TAG_BITS == 0);
    return one_in(10) ? -FI_EAGAIN : ORIGINAL(ep->tagged)->send(ep, base, len, NULL, peer, tag, context);
}

static ssize_t ep_tinject(struct fid_ep *ep, const void *base, size_t len, fi_addr_t peer, uint64_t tag) {
    REQUIRE(len <= INJECT_SIZE && tag >> TAG_BITS == 0);
    return one_in(10) ? -FI_EAGAIN : ORIGINAL(ep->tagged)->inject(ep, base, len, peer, tag);
}

static ssize_t transfer(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags, uint64_t access) {
    REQUIRE(message->iov_count == 1 && message->rma_iov_count == 1 && message->desc);
    check_operation(ep, message->msg_iov->iov_base, message->msg_iov->iov_len, *message->desc, access,
                    message->context);
    struct fi_rma_iov remote = *message->rma_iov;
    REQUIRE(remote.key != FI_KEY_NOTAVAIL && remote.addr >= remote.key >> SERIAL_BITS);
    REQUIRE(access == FI_READ || flags & FI_DELIVERY_COMPLETE);
    if (one_in(10)) return -FI_EAGAIN;
    if (FAULTY && one_in(6)) return -FI_EIO;
    if (FAULTY && one_in(5)) {
        Patch *cq = (Patch *)((Patch *)ep->fid.ops)->cq->ops;
        REQUIRE(cq->failures < MAX_FAILED);
        cq->failed[cq->failures++] = message->context;
        return 0;
    }
    remote.addr -= remote.key >> SERIAL_BITS;
    struct fi_msg_rma plain = *message;
    struct iovec local = {(char *)plain.msg_iov->iov_base + ((Region *)*plain.desc)->to_real, plain.msg_iov->iov_len};
    plain.msg_iov = &local, plain.rma_iov = &remote, plain.desc = NULL;
    return (access == FI_READ ? ORIGINAL(ep->rma)->readmsg : ORIGINAL(ep->rma)->writemsg)(ep, &plain, flags);
}

static ssize_t ep_read(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return transfer(ep, message, flags, FI_READ);
}

static ssize_t ep_write(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return transfer(ep, message, flags, FI_WRITE);
}

static int ep_bind(struct fid *ep, struct fid *other, uint64_t flags) {
    if (other->fclass == FI_CLASS_CQ) ((Patch *)ep->ops)->cq = (struct fid_cq *)other;
    return ORIGINAL(ep->ops)->bind(ep, other, flags);
}

static ssize_t cq_read(struct fid_cq *cq, void *entries, size_t count) {
    return ((Patch *)cq->ops)->failures ? -FI_EAVAIL : ORIGINAL(cq->ops)->read(cq, entries, count);
}

static ssize_t cq_readerr(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    Patch *patch = (Patch *)cq->ops;
    if (!patch->failures) return ORIGINAL(cq->ops)->readerr(cq, entry, flags);
    *entry = (struct fi_cq_err_entry){.op_context = patch->failed[--patch->failures], .flags = FI_RMA, .err = FI_EIO};
    return 1;
}

/* The description as the provider behind us gave it. */
static struct fi_info *lenient(const struct fi_info *strict) {
    struct fi_info *info = REAL(fi_dupinfo)(strict);
    info->domain_attr->mr_mode = 0, info->caps &= ~FI_HMEM;
    return info;
}

static int domain_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
    REQUIRE(ORIGINAL(domain->ops)->cq_open(domain, attr, cq, context) == 0);
    PATCH((*cq)->ops);
    (*cq)->ops->read = cq_read, (*cq)->ops->readerr = cq_readerr;
    return 0;
}

static int domain_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out, void *context) {
    REQUIRE(ORIGINAL(domain->ops)->endpoint(domain, lenient(info), out, context) == 0);
    struct fid_ep *ep = *out;
    PATCH(ep->fid.ops), PATCH(ep->msg), PATCH(ep->rma), PATCH(ep->tagged);
    ep->tagged->recv = ep_trecv, ep->tagged->send = ep_tsend, ep->tagged->inject = ep_tinject;
    ep->fid.ops->bind = ep_bind;
    ep->msg->recv = ep_recv, ep->msg->send = ep_send, ep->msg->inject = ep_inject;
    ep->rma->readmsg = ep_read, ep->rma->writemsg = ep_write;
    return 0;
}

static int fabric_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out, void *context) {
    REQUIRE(ORIGINAL(fabric->ops)->domain(fabric, lenient(info), out, context) == 0);
    struct fid_domain *domain = *out;
    PATCH(domain->ops), PATCH(domain->mr);
    domain->ops->cq_open = domain_cq, domain->ops->endpoint = domain_endpoint, domain->mr->reg = domain_reg;
    domain->mr->regattr = domain_regattr, ((Patch *)domain->mr)->has_hmem = !!(info->caps & FI_HMEM);
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    REQUIRE(REAL(fi_fabric)(attr, fabric, context) == 0);
    PATCH((*fabric)->ops);
    (*fabric)->ops->domain = fabric_domain;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **list) {
    REQUIRE((hints->domain_attr->mr_mode & MR_MODE) == MR_MODE && hints->mode & FI_CONTEXT2);
    REQUIRE(!(hints->caps & FI_HMEM) || hints->domain_attr->mr_mode & FI_MR_HMEM);
    int code = REAL(fi_getinfo)(version, node, service, flags, lenient(hints), list);
    for (struct fi_info *info = code ? NULL : *list; info; info = info->next) {
        info->mode |= FI_CONTEXT2, info->caps |= hints->caps & FI_HMEM;
        info->domain_attr->mr_mode = MR_MODE;
        info->tx_attr->inject_size = INJECT_SIZE;
        info->ep_attr->max_msg_size = MAX_MESSAGE;
        info->ep_attr->mem_tag_format = (1ULL << TAG_BITS) - 1;
    }
    return code;
}

uint32_t fi_version(void) { return REAL(fi_version)(); }
struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo)(info); }
void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo)(info); }
const char *fi_strerror(int code) { return REAL(fi_strerror)(code); }
