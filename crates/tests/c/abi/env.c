/* Start and end, versions, timers, memory and the ABI queries. The argument is the ABI's name. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

#include "check.h"

static void phase(int initialized, int finalized) {
    int flag;
    MPI_Initialized(&flag);
    CHECK_EQ(flag, initialized);
    MPI_Finalized(&flag);
    CHECK_EQ(flag, finalized);
}

static void has(MPI_Info info, const char *key, const char *expected) {
    char value[64];
    int len = sizeof value, found;
    MPI_Info_get_string(info, key, &len, value, &found);
    CHECK(found);
    CHECK_STR(value, expected);
}

/* These work at any time. */
static void versions(const char *abi) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, len, standard = !strcmp(abi, "standard");
    MPI_Info info;
    MPI_Get_version(&major, &minor);
    CHECK(major == 5 && minor == 0);
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == (standard ? 1 : -1) && minor == (standard ? 0 : -1));
    MPI_Get_library_version(text, &len);
    CHECK(!strncmp(text, "Dunlin ", 7) && strstr(text, abi));
    CHECK_EQ(len, strlen(text));
    MPI_Abi_get_info(&info);
    has(info, "mpi_count_size", "8");
    MPI_Info_free(&info);
}

static void fortran_properties(void) {
    int yes = 7, no = 7, is_set;
    MPI_Info info;
    MPI_Abi_get_fortran_info(&info);
    has(info, "mpi_integer_size", "4");
    has(info, "mpi_real8_supported", "true");
    CHECK_CLASS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
    MPI_Info_free(&info);
    MPI_Abi_get_fortran_booleans(sizeof yes, &yes, &no, &is_set);
    CHECK(is_set && yes == 1 && no == 0);
    CHECK_CLASS(MPI_Abi_get_fortran_booleans(3, &yes, &no, &is_set), MPI_ERR_ARG);
}

static void memory(void) {
    static const MPI_Aint sizes[] = {0, 1, 4096, 100000, 5 << 20};
    char *block, on_stack;
    MPI_Info aligned;
    MPI_Info_create(&aligned);
    MPI_Info_set(aligned, "mpi_minimum_memory_alignment", "65536");
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        for (int align = 0; align < 2; align++) {
            CHECK_EQ(MPI_Alloc_mem(sizes[i], align ? aligned : MPI_INFO_NULL, &block), MPI_SUCCESS);
            CHECK_EQ((uintptr_t)block % (align ? 65536 : 16), 0);
            memset(block, 1, sizes[i]);
            CHECK_EQ(MPI_Free_mem(block), MPI_SUCCESS);
        }
    }
    MPI_Info_free(&aligned);
    /* Slots and blocks that are used again must not overlap live ones. */
    enum { LIVE = 100 };
    static unsigned char *live[LIVE];
    static int lens[LIVE];
    for (int round = 0; round < 20 * LIVE; round++) {
        int i = rand() % LIVE;
        for (int at = 0; at < lens[i]; at += 61) CHECK_EQ(live[i][at], i);
        CHECK_EQ(MPI_Free_mem(live[i]), MPI_SUCCESS);
        lens[i] = rand() % (2 << rand() % 16);
        CHECK_EQ(MPI_Alloc_mem(lens[i], MPI_INFO_NULL, &live[i]), MPI_SUCCESS);
        memset(live[i], i, lens[i]);
    }
    CHECK_CLASS(MPI_Alloc_mem(-1, MPI_INFO_NULL, &block), MPI_ERR_SIZE);
    CHECK_CLASS(MPI_Alloc_mem((MPI_Aint)1 << 60, MPI_INFO_NULL, &block), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Free_mem(&on_stack), MPI_ERR_BASE);
}

static void *is_main(void *flag) {
    MPI_Is_thread_main(flag);
    return NULL;
}

int main(int argc, char **argv) {
    char name[MPI_MAX_PROCESSOR_NAME], host[256];
    int level, flag, len;
    pthread_t thread;
    phase(0, 0);
    versions(argv[1]);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    CHECK_EQ(level, MPI_THREAD_SERIALIZED);
    phase(1, 0);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Init(NULL, NULL), MPI_ERR_OTHER);
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_SERIALIZED);
    is_main(&flag);
    CHECK(flag);
    pthread_create(&thread, NULL, is_main, &flag);
    pthread_join(thread, NULL);
    CHECK(!flag);

#ifndef MPI_ABI_VERSION
    flag = 1;
    CHECK_EQ(MPIX_GPU_query_support(0, &flag), MPI_SUCCESS);
    CHECK(flag && MPIX_Query_cuda_support() && MPIX_Query_rocm_support());
#endif
    MPI_Get_processor_name(name, &len);
    gethostname(host, sizeof host);
    CHECK_STR(name, host);
    double start = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - start >= 0.002 && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);
    has(MPI_INFO_ENV, "maxprocs", "2");
    has(MPI_INFO_ENV, "argv", argv[1]);

    fortran_properties();
    memory();
    MPI_Finalize();
    phase(1, 1);
    versions(argv[1]);
}
