/* Jobs that are not connected, or are so no longer. The first argument is the role. */
#define _GNU_SOURCE
#include <sched.h>
#include <unistd.h>

#include "ring.h"

static void await_file(const char *path) {
    while (access(path, F_OK)) usleep(10000);
}

static MPI_Comm spawn(char **argv, char *role) {
    MPI_Comm children;
    MPI_Comm_spawn(argv[0], (char *[]){role, argv[2], argv[3], NULL}, 2, MPI_INFO_NULL, 0, WORLD, &children,
                   MPI_ERRCODES_IGNORE);
    return children;
}

/* Ends this job in the way that `how` names. */
static int fail(const char *how) {
    if (!strcmp(how, "abort")) MPI_Abort(WORLD, 3);
    if (!strcmp(how, "finalize")) MPI_Finalize();
    return 3;
}

/* Goes on until the test, which has seen the other job fail, makes the file. */
static int survive(const char *path) {
    await_file(path);
    /* Longer than a lost connection takes to be reported. */
    usleep(1300000);
    MPI_Barrier(WORLD);
    puts("survived");
    return MPI_Finalize();
}

static int connect_to(const char *path, const char *timeout, MPI_Comm *server) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Info info;
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(port, sizeof port, file));
    MPI_Info_create(&info), MPI_Info_set(info, "timeout", timeout);
    return_errors(1);
    return MPI_Comm_connect(port, info, 0, MPI_COMM_SELF, server);
}

static void open_port(char *port, const char *path) {
    FILE *file = fopen(path, "w");
    MPI_Open_port(MPI_INFO_NULL, port);
    fputs(port, file), fclose(file), puts("ready");
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm other;
#define ROLE(name) if (!strcmp(argv[1], name))
    ROLE("dies_early") return getenv("PMI_RANK")[0] == '1' ? 3 : MPI_Init(NULL, NULL);
    join_ring(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&other);
    ROLE("child_fails") other = spawn(argv, "fails"), argv[1] = "survives";
    ROLE("parent_fails") other = spawn(argv, "survives"), argv[1] = "fails";
    ROLE("fails") return MPI_Comm_disconnect(&other), fail(argv[2]);
    ROLE("survives") return MPI_Comm_disconnect(&other), survive(argv[3]);
    ROLE("connected_child_fails") spawn(argv, "fails_connected"), pause();
    ROLE("fails_connected") return fail(argv[2]);
    ROLE("deadlock") {
        other = spawn(argv, "leaves"), MPI_Comm_disconnect(&other);
        MPI_Recv(NULL, 0, MPI_INT, left, 0, WORLD, IGNORE);
    }
    ROLE("leaves") MPI_Comm_disconnect(&other);
    ROLE("spawns_no_mpi") {
        char *commands[] = {"true", "false", argv[0]};
        return_errors(1);
        for (int i = 0; i < 3; i++)
            CHECK_CLASS(MPI_Comm_spawn(commands[i], (char *[]){"dies_early", NULL}, 2, MPI_INFO_NULL, 0, WORLD, &other,
                                       MPI_ERRCODES_IGNORE), MPI_ERR_SPAWN);
    }
    ROLE("keys") {
        int codes[5], remote;
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "soft", "1:9:2"), MPI_Info_set(info, "appnum", "7"), MPI_Info_set(info, "bind_to", "hwthread");
        MPI_Comm_spawn(argv[0], (char *[]){"keyed", NULL}, 2, info, 0, WORLD, &other, codes);
        MPI_Comm_remote_size(other, &remote), MPI_Comm_disconnect(&other);
        CHECK(remote == 1 && codes[0] == MPI_SUCCESS && codes[1] == MPI_ERR_SPAWN);
        MPI_Info_set(info, "map_by", "nonsense"), return_errors(1);
        CHECK_CLASS(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, info, 0, WORLD, &other, codes), MPI_ERR_SPAWN);
    }
    ROLE("keyed") {
        int *appnum, found;
        cpu_set_t cpus;
        MPI_Comm_get_attr(WORLD, MPI_APPNUM, &appnum, &found);
        CHECK(*appnum == 7 && !sched_getaffinity(0, sizeof cpus, &cpus) && CPU_COUNT(&cpus) == 1);
        MPI_Comm_disconnect(&other);
    }
    ROLE("server") {
        open_port(port, argv[2]), await_file(argv[3]);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &other), MPI_Comm_disconnect(&other);
    }
    ROLE("client") {
        puts("calling");
        CHECK_CLASS(connect_to(argv[2], "0", &other), MPI_SUCCESS);
        MPI_Comm_disconnect(&other);
    }
    ROLE("refused") CHECK_CLASS(connect_to(argv[2], argv[3], &other), MPI_ERR_PORT);
    ROLE("nobody_accepts") {
        if (rank == 0) open_port(port, argv[2]);
        MPI_Barrier(WORLD);
        if (rank == 1) CHECK_CLASS(connect_to(argv[2], "1", &other), MPI_ERR_PORT);
        other = WORLD, MPI_Comm_disconnect(&other);
    }
    return MPI_Finalize();
}
