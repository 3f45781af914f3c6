/* What each call does after a known rank has died. Run one case at a time, on 4 ranks. */
#include "fault.h"

#define LONG (1 << 20)
static char data[LONG];
static MPI_Comm comm;
static int rank;
static char *program;

static int count_failed(MPI_Comm of) {
    MPI_Group group;
    int count;
    OK(MPIX_Comm_get_failed(of, &group));
    MPI_Group_size(group, &count);
    MPI_Group_free(&group);
    return count;
}

/* Every rank has made the call by the time that the victim dies, and knows of the death when it returns. */
static void lose(int victim) {
    int flag = 1;
    MPIX_Comm_agree(comm, &flag);
    if (rank == victim) raise(SIGKILL);
    while (count_failed(comm) == 0) usleep(100);
}

static void messages(void) {
    MPI_Request requests[3], any;
    MPI_Status statuses[3];
    int word = rank, flag, acked;
    if (rank == 1) MPI_Send(&word, 1, MPI_INT, 0, 5, comm);
    if (rank == 0) {
        MPI_Irecv(&word, 1, MPI_INT, 1, 0, comm, &requests[0]);
        MPI_Issend(data, LONG, MPI_CHAR, 1, 0, comm, &requests[1]);
        MPI_Issend(&rank, 1, MPI_INT, 1, 0, comm, &requests[2]);
        MPI_Irecv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &any);
    }
    lose(1);
    if (rank == 2) {
        OK(MPI_Recv(&word, 1, MPI_INT, 0, 2, comm, MPI_STATUS_IGNORE));
        OK(MPI_Send(&rank, 1, MPI_INT, 0, 1, comm));
    }
    if (rank != 0) return;
    CHECK_CLASS(MPI_Waitall(3, requests, statuses), MPI_ERR_IN_STATUS);
    for (int i = 0; i < 3; i++) CHECK_CLASS(statuses[i].MPI_ERROR, MPIX_ERR_PROC_FAILED);
    OK(MPI_Recv(&word, 1, MPI_INT, 1, 5, comm, MPI_STATUS_IGNORE));
    CHECK_EQ(word, 1);
    CHECK_CLASS(MPI_Recv(&word, 1, MPI_INT, 1, 5, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Send(&word, 1, MPI_INT, 1, 0, comm), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Probe(1, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Probe(MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 9, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Wait(&any, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING);
    CHECK_CLASS(MPI_Waitany(1, &any, &word, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING);
    CHECK(any != MPI_REQUEST_NULL);
    OK(MPIX_Comm_ack_failed(comm, 0, &acked));
    CHECK_EQ(acked, 0);
    OK(MPIX_Comm_ack_failed(comm, 4, &acked));
    CHECK_EQ(acked, 1);
    OK(MPI_Send(&word, 1, MPI_INT, 2, 2, comm));
    OK(MPI_Wait(&any, statuses));
    CHECK(flag == 2 && statuses[0].MPI_SOURCE == 2);
}

static void partitions(void) {
    MPI_Request request;
    if (rank == 0) MPI_Precv_init(data, 4, 1000, MPI_CHAR, 1, 0, comm, MPI_INFO_NULL, &request);
    if (rank == 2) MPI_Psend_init(data, 1, LONG, MPI_CHAR, 1, 0, comm, MPI_INFO_NULL, &request);
    if (rank % 2 == 0) MPI_Start(&request);
    if (rank == 2) MPI_Pready(0, request);
    lose(1);
    if (rank % 2 == 0) CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    if (rank % 2 == 0) OK(MPI_Request_free(&request));
}

/* It needs no failure, and no flag of the launcher's. */
static void revocation(void) {
    int flag, word = 0;
    MPI_Comm fresh;
    for (int i = 0; i < 50; i++) OK(MPI_Barrier(comm));
    OK(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(!flag);
    flag = ~(1 << rank);
    OK(MPIX_Comm_agree(comm, &flag));
    CHECK_EQ(flag, ~15);
    if (rank == 0) usleep(20000), MPIX_Comm_revoke(comm);
    if (rank == 1) CHECK_CLASS(MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    if (rank == 2) CHECK_CLASS(MPI_Send(data, LONG, MPI_CHAR, 3, 0, comm), MPIX_ERR_REVOKED);
    if (rank == 3) CHECK_CLASS(MPI_Barrier(comm), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(flag);
    CHECK_CLASS(MPI_Send(&word, 1, MPI_INT, rank ^ 1, 0, comm), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Send(&word, 1, MPI_INT, MPI_PROC_NULL, 0, comm), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Iprobe(0, 0, comm, &flag, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Bcast(&word, 1, MPI_INT, rank, comm), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Comm_dup(comm, &fresh), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_shrink(comm, &fresh));
    CHECK_EQ(size_of(fresh), 4);
    OK(MPI_Barrier(fresh));
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

static void recovery(void) {
    int flag = 1 << rank | 16, sum;
    MPI_Request requests[2];
    MPI_Group acked, all, pair;
    MPI_Comm fresh, other;
    for (int i = 0; i < 50; i++) OK(MPI_Barrier(comm));
    MPI_Comm_group(comm, &all);
    lose(0);
    CHECK_CLASS(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm), MPIX_ERR_PROC_FAILED);
    MPI_Ibarrier(comm, requests);
    CHECK_CLASS(MPI_Wait(requests, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Comm_split(comm, 0, 0, &other), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Comm_create_group(comm, all, 0, &other), MPIX_ERR_PROC_FAILED);
    MPI_Group_excl(all, 1, (int[]){0}, &pair);
    OK(MPI_Comm_create_group(comm, pair, 0, &other));
    OK(MPI_Barrier(other));
    /* One rank's acknowledgement is not enough. */
    if (rank == 2) MPIX_Comm_failure_ack(comm);
    CHECK_CLASS(MPIX_Comm_agree(comm, &flag), MPIX_ERR_PROC_FAILED);
    CHECK_EQ(flag, 16);
    MPIX_Comm_failure_ack(comm);
    MPIX_Comm_failure_get_acked(comm, &acked);
    MPI_Group_translate_ranks(acked, 1, (int[]){0}, all, &sum);
    CHECK_EQ(sum, 0);
    flag = 7 - (rank == 3);
    OK(MPIX_Comm_iagree(comm, &flag, &requests[0]));
    OK(MPIX_Comm_ishrink(comm, &fresh, &requests[1]));
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK(flag == 6 && size_of(fresh) == 3 && rank_in(fresh) == rank - 1);
    for (int i = 0; i < 50; i++) OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, fresh));
    CHECK_EQ(sum, 6);
    OK(MPI_Comm_free(&fresh));
}

static void two_groups(void) {
    MPI_Comm half, inter, fresh;
    int flag = ~(1 << rank), size;
    MPI_Comm_split(comm, rank / 2, 0, &half);
    OK(MPI_Intercomm_create(half, 0, comm, rank < 2 ? 2 : 0, 0, &inter));
    lose(2);
    CHECK_CLASS(MPI_Barrier(inter), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPIX_Comm_agree(inter, &flag), MPIX_ERR_PROC_FAILED);
    CHECK_EQ(flag, rank < 2 ? ~8 : ~3);
    OK(MPIX_Comm_shrink(inter, &fresh));
    MPI_Comm_remote_size(fresh, &size);
    CHECK_EQ(size, rank < 2 ? 1 : 2);
    OK(MPI_Barrier(fresh));
}

static void windows_and_files(void) {
    MPI_Win win;
    MPI_File file;
    long *memory, one = 1, old;
    OK(MPI_Win_allocate(64, 8, MPI_INFO_NULL, comm, &memory, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    OK(MPI_File_open(comm, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    if (rank == 0) OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
    lose(0);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPIX_ERR_PROC_FAILED);
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, MPI_MODE_NOCHECK, win));
    OK(MPI_Fetch_and_op(&one, &old, MPI_LONG, rank, 0, MPI_SUM, win));
    OK(MPI_Win_unlock(rank, win));
    CHECK_CLASS(MPI_Win_fence(0, win), MPIX_ERR_PROC_FAILED);
    OK(MPI_Win_free(&win));
    OK(MPI_File_write_at(file, 8 * rank, &one, 1, MPI_LONG, MPI_STATUS_IGNORE));
    CHECK_CLASS(MPI_File_write_shared(file, &one, 1, MPI_LONG, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_File_sync(file), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_File_close(&file), MPIX_ERR_PROC_FAILED);
}

/* Old and new processes are one node: they count under a lock in a shared window. */
static void share_memory(MPI_Comm merged) {
    MPI_Comm node;
    MPI_Win win;
    MPI_Aint size;
    int unit, *count;
    OK(MPI_Comm_split_type(merged, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    CHECK_EQ(size_of(node), size_of(merged));
    OK(MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, node, &count, &win));
    *count = 0;
    OK(MPI_Win_shared_query(win, 4, &size, &unit, &count));
    OK(MPI_Barrier(node));
    for (int turn = 0; turn < 100; turn++) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 4, 0, win));
        ++*count;
        OK(MPI_Win_unlock(4, win));
    }
    OK(MPI_Barrier(node));
    CHECK_EQ(*count, 500);
    OK(MPI_Win_free(&win));
}

/* The replacement dies in its turn. */
static void replaced(MPI_Comm inter, int is_new) {
    MPI_Comm merged, fresh;
    int one = 1, sum, flag = 1;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    OK(MPI_Intercomm_merge(inter, is_new, &merged));
    OK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, merged));
    CHECK_EQ(sum, 5);
    share_memory(merged);
    MPIX_Comm_agree(merged, &flag);
    if (rank_in(merged) == 4) raise(SIGKILL);
    CHECK_CLASS(MPI_Barrier(merged), MPIX_ERR_PROC_FAILED);
    OK(MPIX_Comm_shrink(merged, &fresh));
    OK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, fresh));
    CHECK_EQ(sum, 4);
}

static void replacement(void) {
    MPI_Comm fresh, inter;
    lose(0);
    OK(MPIX_Comm_shrink(comm, &fresh));
    OK(MPI_Comm_spawn(program, MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, fresh, &inter, MPI_ERRCODES_IGNORE));
    replaced(inter, 0);
}

static void stopped(void) {
    int pid = getpid(), flag = 1;
    MPI_Bcast(&pid, 1, MPI_INT, 1, comm);
    MPI_Barrier(comm);
    if (rank == 0) kill(pid, SIGSTOP), usleep(1500000), kill(pid, SIGCONT);
    OK(MPIX_Comm_agree(comm, &flag));
    CHECK_EQ(count_failed(comm), 0);
}

static void deadlock(void) {
    lose(0);
    MPI_Recv(data, 1, MPI_CHAR, rank % 3 + 1, 0, comm, MPI_STATUS_IGNORE);
}

/* The test kills some ranks. The survivors then go on until there is a file called "over". */
static void linger(void) {
    MPI_Comm fresh;
    printf("rank %d is %d\n", rank, getpid()), fflush(stdout);
    while (MPI_Barrier(comm) == MPI_SUCCESS) usleep(1000);
    OK(MPIX_Comm_shrink(comm, &fresh));
    printf("%d are left\n", size_of(fresh)), fflush(stdout);
    for (int is_over = 0; !is_over; usleep(1000)) {
        is_over = access("over", F_OK) == 0;
        OK(MPI_Bcast(&is_over, 1, MPI_INT, 0, fresh));
    }
}

static void abort_alone(void) {
    if (rank == 2) MPI_Abort(MPI_COMM_SELF, 7);
    CHECK_CLASS(MPI_Barrier(comm), MPIX_ERR_PROC_FAILED);
}

static void nobody_survives(void) {
    MPI_Barrier(comm);
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) return replaced(parent, 1), MPI_Finalize();
    program = argv[0];
    rank = rank_in(MPI_COMM_WORLD);
    OK(MPIX_Comm_shrink(MPI_COMM_WORLD, &comm));
    CASE(messages);
    CASE(partitions);
    CASE(revocation);
    CASE(recovery);
    CASE(two_groups);
    CASE(windows_and_files);
    CASE(replacement);
    CASE(stopped);
    CASE(deadlock);
    CASE(linger);
    CASE(abort_alone);
    CASE(nobody_survives);
    END_CASES();
    OK(MPI_Finalize());
    puts("survived");
}
