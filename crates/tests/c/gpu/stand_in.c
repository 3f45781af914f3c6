/* A strict stand-in for a GPU driver: CUDA's, or with -DHIP=5 or -DHIP=6 that version of HIP. It allows what the vendors'
   documentation promises and no more, and aborts on misuse.

   - Device addresses fault when the CPU touches them, and are used again after a free.
   - A copy takes STAND_IN_LATENCY ns and 1 / STAND_IN_RATE ns a byte, and its bytes move only when somebody asks whether
     it has ended. So streams finish in any order, and a buffer that is touched too early shows.
   - A synchronous copy to the device returns before it has arrived. Only blocking streams wait for it.
   - Each thread needs the right context, asynchronous copies need pinned memory, and a reset ends every handle.
   - IPC handles open only in another process, and not where a freed allocation is still open.

   Tests read its counts with stand_in_count, and make a function fail with stand_in_fail. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, CANNOT_MAP = 205,
       ALREADY_MAPPED = 208, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum { DEVICES = 2, MOST = 4096, PAGE = 4096 };
typedef enum { UNUSED, PLAIN, POOLED, MANAGED, PINNED, OPENED } Kind;

typedef struct Context Context;
typedef struct { char *base, *real; size_t len; Kind kind; int fd, pid; uint64_t id; Context *context; char *theirs; } Block;
typedef struct Copy { struct Copy *next; char *to, *from, *owned; size_t to_pitch, from_pitch, width, height; long number; } Copy;
typedef struct { Context *context; int life, is_blocking; Copy *first, *last; long issued; double due; } Stream;
typedef struct { Context *context; int life; Stream *stream; long number, default_number; double due; } Event;
struct Context { int is_active, life; Stream standard; };
typedef union { char bytes[64]; struct { int pid, fd; uint64_t id; size_t len; char *base; }; } Handle;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Block blocks[MOST];
static Context contexts[DEVICES];
static Stream *streams[MOST];
static char *arena;
static int block_count, stream_count, is_started;
static uint64_t last_id;
static double latency = 2000, rate = 20;
static __thread Context *stack[8];
static __thread int depth;
static struct { const char *name; long value; } counts[64];
static struct { char function[64]; int code, times; } failure;

static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock))) int held_ = pthread_mutex_lock(&mutex)
/* Begins each of the driver's functions. */
#define ENTER                                                            \
    LOCKED;                                                              \
    if (failure.times && !strncmp(__func__, failure.function, strlen(failure.function))) \
        return failure.times--, finish(failure.code)
#define REQUIRE(condition, what) do { if (!(condition)) FAIL("the stand-in driver refuses %s", what); } while (0)

static long *counter(const char *name) {
    int i = 0;
    while (counts[i].name && strcmp(counts[i].name, name)) i++;
    if (!counts[i].name) counts[i].name = strdup(name);
    return &counts[i].value;
}

long stand_in_count(const char *name) { LOCKED; return *counter(name); }

/* The next `times` calls of the functions whose names begin so return `code`. */
void stand_in_fail(const char *function, int code, int times) {
    LOCKED;
    strcpy(failure.function, function), failure.code = code, failure.times = times;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void start(void) {
    if (is_started++) return;
    if (getenv("STAND_IN_LATENCY")) latency = atof(getenv("STAND_IN_LATENCY"));
    if (getenv("STAND_IN_RATE")) rate = atof(getenv("STAND_IN_RATE"));
    arena = mmap(NULL, 1ul << 34, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(arena != MAP_FAILED);
    ++*counter("starts");
}

static Context *activate(Context *context) {
    if (!context->is_active) ++*counter(context == contexts ? "contexts on 0" : "contexts on 1");
    context->is_active = 1;
    return context;
}

#ifdef HIP
static __thread int last_error;
static int finish(int code) { return code ? last_error = code : OK; }
/* A thread that has chosen no device uses the first. */
static Context *current(void) { return start(), activate(stack[0] ? stack[0] : contexts); }
#else
static int finish(int code) { return code; }
static Context *current(void) {
    REQUIRE(depth > 0 && stack[depth - 1]->is_active, "a call without a current context");
    return stack[depth - 1];
}
#endif
#define OWN(handle) REQUIRE((handle) && (handle)->context == current() && (handle)->life == current()->life, "a handle of another context")

static Block *find(const char *address) {
    for (Block *block = blocks; block < blocks + block_count; block++)
        if (block->kind && address >= block->base && address < block->base + block->len) return block;
    return NULL;
}

/* A block at the lowest addresses that are free. Its bytes are those of `fd`, or of a new file. */
static Block *allocate(Kind kind, size_t len, int fd) {
    Block new = {arena, .len = len, .kind = kind, .fd = fd, .id = ++last_id, .context = current()}, *place = blocks;
    if (fd < 0) CHECK((new.fd = memfd_create("device", MFD_CLOEXEC)) >= 0 && !ftruncate(new.fd, len));
    CHECK((new.real = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, new.fd, 0)) != MAP_FAILED);
    for (Block *other = blocks; other < blocks + block_count; other++)
        if (other->kind && other->base < new.base + len && new.base < other->base + other->len)
            new.base = other->base + (other->len + PAGE - 1) / PAGE * PAGE, other = blocks - 1;
    if (kind == MANAGED || kind == PINNED) new.base = new.real;
    if (kind == PINNED) *counter("pinned bytes") += len;
    while (place->kind) place++;
    if (place == blocks + block_count) CHECK(++block_count < MOST);
    return *place = new, place;
}

static int release(Block *block) {
    for (int i = 0; i < stream_count; i++)
        for (Copy *copy = streams[i]->first; copy; copy = copy->next)
            REQUIRE((size_t)(copy->to - block->real) >= block->len && (size_t)(copy->from - block->real) >= block->len,
                    "to free memory that a copy still uses");
    munmap(block->real, block->len), close(block->fd), block->kind = UNUSED;
    return OK;
}

/* For a stand-in NIC: the bytes behind an address of a device's, and the id of their allocation. */
char *stand_in_peer_access(const char *address, uint64_t *id) {
    LOCKED;
    Block *block = find(address);
    if (!block || block->base == block->real) return NULL;
    return *id = block->id, block->real + (address - block->base);
}

/* Carries out a stream's copies up to `number`. */
static void run(Stream *stream, long number) {
    for (Copy *copy; (copy = stream->first) && copy->number <= number; free(copy->owned), free(copy)) {
        if (stream->is_blocking) run(&stream->context->standard, stream->context->standard.issued);
        /* For timing: a real device's copies cost the CPU nothing. */
        if (!(copy->width > PAGE && getenv("STAND_IN_SKIPS_DATA")))
            for (size_t row = 0; row < copy->height; row++)
                memcpy(copy->to + row * copy->to_pitch, copy->from + row * copy->from_pitch, copy->width);
        stream->first = copy->next;
    }
}

static char *resolve(char *address, size_t pitch, size_t width, size_t height, int may_be_pageable) {
    Block *block = find(address);
    REQUIRE(block || may_be_pageable, "an asynchronous copy of pageable memory");
    REQUIRE(!block || address + (height - 1) * pitch + width <= block->base + block->len, "a copy past an allocation");
    return block ? block->real + (address - block->base) : address;
}

static void enqueue(Stream *stream, Copy copy) {
    Copy *new = malloc(sizeof copy);
    *new = copy, new->number = ++stream->issued;
    if (stream->first) stream->last->next = new; else stream->first = new;
    stream->last = new;
    stream->due = (stream->due > now() + latency ? stream->due : now() + latency) + copy.width * copy.height / rate;
}

static int copy_async(char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width, size_t height, Stream *stream) {
    OWN(stream);
    REQUIRE(width && height && to_pitch >= width && from_pitch >= width, "an empty copy, or rows that overlap");
    REQUIRE(height == 1 || (to_pitch | from_pitch) <= INT32_MAX, "a pitch over the maximum");
    Copy copy = {NULL, resolve(to, to_pitch, width, height, 0), resolve(from, from_pitch, width, height, 0), NULL,
                 to_pitch, from_pitch, width, height};
    int is_across = find(to)->kind != PINNED && find(from)->kind != PINNED;
    /* Within a device, only the pitches of a pitched allocation are sure to work. */
    if (is_across && height > 1 && (to_pitch | from_pitch) % 8) return finish(INVALID_VALUE);
    ++*counter("copies"), *counter(is_across ? "bytes across" : "bytes staged") += width * height;
    if (stream->first) ++*counter("copies behind others");
    return enqueue(stream, copy), OK;
}

static int copy_sync(char *to, char *from, size_t len) {
    Stream *standard = &current()->standard;
    Copy copy = {NULL, resolve(to, 0, len, 1, 1), resolve(from, 0, len, 1, 1), NULL, len, len, len, 1};
    if (!find(from)) copy.from = copy.owned = memcpy(malloc(len), from, len);
    enqueue(standard, copy);
    if (!find(to)) run(standard, standard->issued);
    return OK;
}

static int new_stream(Stream **stream, unsigned flags) {
    *stream = streams[stream_count++] = malloc(sizeof **stream);
    **stream = (Stream){current(), current()->life, !(flags & 1)};
    return OK;
}

static int new_event(Event **event) {
    *event = malloc(sizeof **event);
    **event = (Event){current(), current()->life};
    return OK;
}

static int record(Event *event, Stream *stream) {
    OWN(event); OWN(stream);
    event->stream = stream, event->number = stream->issued, event->due = stream->due;
    event->default_number = stream->is_blocking ? current()->standard.issued : 0;
    return OK;
}

static int settle(Event *event, int waits) {
    OWN(event);
    if (!waits && now() < event->due) return finish(NOT_READY);
    while (now() < event->due) {}
    run(&current()->standard, event->default_number);
    if (event->stream) run(event->stream, event->number);
    return OK;
}

static int await_stream(Stream *stream) {
    Event event = {current(), current()->life};
    return record(&event, stream), settle(&event, 1);
}

static int free_block(char *base) {
    Block *block = find(base);
    REQUIRE(block && block->base == base && block->kind != OPENED, "to free what was not allocated");
    run(&block->context->standard, block->context->standard.issued);
    return release(block);
}

static int reset(Context *context) {
    run(&context->standard, context->standard.issued);
    for (Block *block = blocks; block < blocks + block_count; block++)
        if (block->kind && block->context == context) release(block);
    context->life++, context->is_active = 0;
    return OK;
}

static int range(char **base, size_t *len, char *address) {
    Block *block = (current(), find(address));
    return block ? *base = block->base, *len = block->len, OK : finish(INVALID_VALUE);
}

static int attributes(unsigned count, int *names, void **values, char *address) {
    Block none = {0}, *block = find(address) ? find(address) : &none;
    ++*counter("queries");
    for (unsigned i = 0; i < count; i++) switch (names[i]) {
        case 1: *(Context **)values[i] = block->kind == POOLED ? NULL : block->context; break;
        case 2: *(unsigned *)values[i] = !block->kind ? 0 : block->kind == PINNED ? 1 : 2; break;
        case 7: *(uint64_t *)values[i] = block->id; break;
        case 8: *(unsigned *)values[i] = block->kind == MANAGED; break;
        case 9: *(int *)values[i] = block->kind ? block->context - contexts : -2; break;
        default: REQUIRE(0, "an attribute that it does not know");
    }
    return OK;
}

static int export(Handle *handle, char *base) {
    Block *block = (current(), find(base));
    if (!block || block->kind != PLAIN) return finish(INVALID_VALUE);
    REQUIRE(block->base == base, "to export the middle of an allocation");
    *handle = (Handle){.pid = getpid(), .fd = block->fd, .id = block->id, .len = block->len, .base = base};
    return OK;
}

static int open_handle(char **base, Handle handle) {
    char path[64];
    if (handle.pid == getpid()) return finish(INVALID_CONTEXT);
    for (Block *other = blocks; other < blocks + block_count; other++)
        if (other->kind == OPENED && other->pid == handle.pid && other->context == current() &&
            other->theirs < handle.base + handle.len && handle.base < other->theirs + other->len)
            return finish(ALREADY_MAPPED);
    sprintf(path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) return finish(CANNOT_MAP);
    Block *block = allocate(OPENED, handle.len, fd);
    block->pid = handle.pid, block->theirs = handle.base, *base = block->base;
    ++*counter("opens");
    return OK;
}

static int close_handle(char *base) {
    Block *block = find(base);
    REQUIRE(block && block->kind == OPENED && block->context == current(), "to close what this context has not opened");
    ++*counter("closes");
    return release(block);
}

#ifdef HIP
#define EITHER(cuda, hip) hip
#else
#define EITHER(cuda, hip) cuda
#endif

int EITHER(cuDeviceGetCount, hipGetDeviceCount)(int *count) { ENTER; return start(), *count = DEVICES, OK; }
int EITHER(cuMemAlloc_v2, hipMalloc)(char **base, size_t len) { ENTER; return *base = allocate(PLAIN, len, -1)->base, OK; }
int EITHER(cuMemAllocAsync, hipMallocAsync)(char **base, size_t len, Stream *stream) { ENTER; return *base = allocate(POOLED, len, -1)->base, OK; }
int EITHER(cuMemAllocManaged, hipMallocManaged)(char **base, size_t len, unsigned flags) { ENTER; return *base = allocate(MANAGED, len, -1)->base, OK; }
int EITHER(cuMemHostAlloc, hipHostMalloc)(char **base, size_t len, unsigned flags) { ENTER; return *base = allocate(PINNED, len, -1)->base, OK; }
int EITHER(cuMemFree_v2, hipFree)(char *base) { ENTER; return free_block(base); }
int EITHER(cuMemGetAddressRange_v2, hipMemGetAddressRange)(char **base, size_t *len, char *address) { ENTER; return range(base, len, address); }
int EITHER(cuMemcpy, hipMemcpy)(char *to, char *from, size_t len) { ENTER; return copy_sync(to, from, len); }
int EITHER(cuStreamCreate, hipStreamCreateWithFlags)(Stream **stream, unsigned flags) { ENTER; return new_stream(stream, flags); }
int EITHER(cuStreamSynchronize, hipStreamSynchronize)(Stream *stream) { ENTER; return await_stream(stream); }
int EITHER(cuEventCreate, hipEventCreateWithFlags)(Event **event, unsigned flags) { ENTER; return new_event(event); }
int EITHER(cuEventRecord, hipEventRecord)(Event *event, Stream *stream) { ENTER; return record(event, stream); }
int EITHER(cuEventQuery, hipEventQuery)(Event *event) { ENTER; return settle(event, 0); }
int EITHER(cuEventSynchronize, hipEventSynchronize)(Event *event) { ENTER; return settle(event, 1); }
int EITHER(cuIpcGetMemHandle, hipIpcGetMemHandle)(Handle *handle, char *base) { ENTER; return export(handle, base); }
int EITHER(cuIpcCloseMemHandle, hipIpcCloseMemHandle)(char *base) { ENTER; return close_handle(base); }

int EITHER(cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle)(char **base, Handle handle, unsigned flags) {
    ENTER;
    return flags == EITHER(1, (HIP > 5)) ? open_handle(base, handle) : finish(INVALID_VALUE);
}

int EITHER(cuPointerGetAttributes, hipDrvPointerGetAttributes)(unsigned count, int *names, void **values, char *address) {
    ENTER;
    if (EITHER(0, !find(address))) return finish(INVALID_VALUE);
    return is_started ? attributes(count, names, values, address) : NOT_INITIALIZED;
}

#ifdef HIP

typedef struct { unsigned kind; int device; void *on_device, *on_host; int is_managed; unsigned flags; } Attributes;

int hsa_system_get_info(unsigned attribute, uint16_t *major) { return is_started ? *major = 1, OK : 0x100b; }
int hipRuntimeGetVersion(int *version) { ENTER; return start(), *version = HIP * 10000000, OK; }
int hipGetLastError(void) { int code = last_error; return last_error = OK, code; }
const char *hipGetErrorName(int code) { return code == ILLEGAL_ADDRESS ? "hipErrorIllegalAddress" : "hipErrorUnknown"; }
int hipGetDevice(int *device) { ENTER; return start(), *device = stack[0] ? stack[0] - contexts : 0, OK; }
int hipSetDevice(int device) { ENTER; return start(), (unsigned)device < DEVICES ? stack[0] = contexts + device, OK : finish(INVALID_DEVICE); }
int hipDeviceReset(void) { ENTER; return reset(current()); }

int hipPointerGetAttributes(Attributes *found, char *address) {
    ENTER;
    Block *block = (start(), ++*counter("queries"), find(address));
    if (!block) return *found = (Attributes){0}, finish(HIP > 5 ? OK : INVALID_VALUE);
    unsigned kind = block->kind == PINNED ? 0 : block->kind == MANAGED ? 2 * (HIP > 5) : 1;
    *found = (Attributes){kind + (HIP > 5), block->context - contexts, .is_managed = block->kind == MANAGED};
    return OK;
}

int hipMemcpy2DAsync(char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width, size_t height, unsigned kind, Stream *stream) {
    ENTER;
    REQUIRE(kind == 4, "a direction other than the default");
    return copy_async(to, to_pitch, from, from_pitch, width, height, stream);
}

int hipMemcpyAsync(char *to, char *from, size_t len, unsigned kind, Stream *stream) {
    ENTER;
    return hipMemcpy2DAsync(to, len, from, len, len, 1, kind, stream);
}

#else

typedef struct { size_t x, y; unsigned kind; char *host, *address; void *array; size_t pitch; } Side;
typedef struct { Side from, to; size_t width, height; } Copy2d;

int cuInit(unsigned flags) { ENTER; return start(), OK; }
int cuGetErrorName(int code, const char **name) { return (*name = code == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL) ? OK : INVALID_VALUE; }
int cuDeviceGet(int *device, int ordinal) { ENTER; return (unsigned)ordinal < DEVICES ? *device = ordinal, OK : INVALID_DEVICE; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { ENTER; return *flags = 0, *is_active = contexts[device].is_active, OK; }
int cuDevicePrimaryCtxRetain(Context **context, int device) { ENTER; return *context = activate(contexts + device), OK; }
int cuDevicePrimaryCtxReset_v2(int device) { ENTER; return reset(contexts + device); }
int cuCtxGetCurrent(Context **context) { ENTER; return *context = depth ? stack[depth - 1] : NULL, OK; }
int cuCtxSetCurrent(Context *context) { ENTER; return depth += !depth, stack[depth - 1] = context, OK; }
int cuCtxPushCurrent_v2(Context *context) { ENTER; return context && depth < 8 ? stack[depth++] = context, OK : INVALID_VALUE; }
int cuCtxPopCurrent_v2(Context **context) { ENTER; return depth ? *context = stack[--depth], OK : INVALID_CONTEXT; }
int cuMemcpyAsync(char *to, char *from, size_t len, Stream *stream) { ENTER; return copy_async(to, len, from, len, len, 1, stream); }

int cuMemcpy2DAsync_v2(Copy2d *copy, Stream *stream) {
    ENTER;
    Side to = copy->to, from = copy->from;
    REQUIRE(to.kind == 4 && from.kind == 4 && !(to.x | to.y | from.x | from.y), "what is not a unified address");
    return copy_async(to.address, to.pitch, from.address, from.pitch, copy->width, copy->height, stream);
}

#endif
