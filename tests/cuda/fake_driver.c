/* A stand-in for libcuda with two devices. Memory is the host's, work is done at once, and kernels do
   nothing, or fail their first check. It refuses calls that are made in the wrong context, and logs those that
   order streams or wait for the device. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_PTX = 218, INVALID_HANDLE = 400, NOT_READY = 600 };
#define ROOM ((size_t)1 << 30)
#define NEEDS_CONTEXT if (!contexts[depth]) return INVALID_CONTEXT
#define LOG(...) if (logging) sprintf(calls + strlen(calls), __VA_ARGS__)

typedef struct { intptr_t context, time; } *Handle;
static __thread intptr_t contexts[8];
static __thread int depth;
size_t used;
int logging, refuse_code, retained, failing, bell_word, spilled, others_busy;
intptr_t capturing, milliseconds; /* Each kernel takes one. */
char calls[1 << 16];

static int create(Handle *handle) {
    NEEDS_CONTEXT;
    *handle = malloc(sizeof **handle);
    (*handle)->context = contexts[depth];
    return OK;
}
static int nothing(void) { return OK; }
static int in_context(void) { NEEDS_CONTEXT; return OK; }
static int version(int *result) { *result = 13000; return OK; }
static int count(int *result) { *result = 2; return OK; }
static int device(int *result, int ordinal) { *result = ordinal; return OK; }
static int name(char *result) { strcpy(result, "Fake GPU"); return OK; }
static int total(size_t *result) { *result = ROOM; return OK; }
static int describe(int error, const char **result) { *result = "it went wrong"; return OK; }
static int attribute(int *result, int which) {
    static const int values[128] = {[1] = 1024, 1024, 1024, 64, [16] = 132, [19] = 1, [75] = 9, [89] = 1, [97] = 232448};
    *result = values[which];
    return OK;
}
static int of_function(int *result, int which) { *result = which == 4 ? 40 : spilled; return OK; }
static int retain(intptr_t *result, int ordinal) { *result = 100 + ordinal, retained |= 1 << ordinal; return OK; }
static int current(intptr_t *result) { *result = contexts[depth]; return OK; }
static int set_current(intptr_t context) { contexts[depth] = context; return OK; }
static int push(intptr_t context) { contexts[++depth] = context; return OK; }
static int pop(intptr_t *result) { *result = contexts[depth--]; return OK; }
static int priorities(int *least, int *greatest) { *least = 0, *greatest = -5; return OK; }
static int allocate(char **result, size_t size) {
    NEEDS_CONTEXT;
    if (size > ROOM - used) return OUT_OF_MEMORY;
    size_t *block = malloc(size + 16);
    used += *block = size;
    *result = (char *)block + 16;
    return OK;
}
static int release(char *address) { NEEDS_CONTEXT; used -= *(size_t *)(address - 16); free(address - 16); return OK; }
static int copy(void *dst, void *src, size_t size) { NEEDS_CONTEXT; memcpy(dst, src, size); return OK; }
#define SET(bits) static int set##bits(uint##bits##_t *dst, uint##bits##_t value, size_t n) { \
    NEEDS_CONTEXT; while (n--) *dst++ = value; return OK; }
SET(8) SET(16) SET(32)
static int load(Handle *module, char *code, unsigned options, int *names, char **values) {
    if (!refuse_code) return create(module);
    strcpy(values[0], "line 1: no such instruction");
    return INVALID_PTX;
}
static int record(Handle event, void *stream) {
    NEEDS_CONTEXT;
    event->context = (intptr_t)stream, event->time = milliseconds;
    return OK;
}
static int elapsed(float *result, Handle start, Handle end) { *result = end->time - start->time; return OK; }
static int wait_for(void *stream, Handle event) { LOG("%ld follows %ld;", (long)stream, (long)event->context); return OK; }
static int record_all(intptr_t context, Handle event) { event->context = -1; return OK; }
static int query(Handle event) { NEEDS_CONTEXT; return event->context == -1 && others_busy ? NOT_READY : OK; }
static int wait_for_all(void) { NEEDS_CONTEXT; LOG("all is awaited;"); return OK; }
static int is_capturing(intptr_t stream, int *result) { *result = stream == capturing; return OK; }
static int device_of(int *result, int which, void *address) { *result = retained == 2; return OK; }
typedef struct { int grid[3], block[3], shared; void *stream; } Configuration;
static int launch(Configuration *c, Handle function, void *unused, void **extra) {
    if (function->context != contexts[depth]) return INVALID_HANDLE;
    struct { uint32_t *reports, ticket; } *block = extra[1];
    if (failing && !block->reports[0]) {
        memset(block->reports, 0, 8 * bell_word);
        block->reports[0] = block->reports[((int64_t *)block->reports)[bell_word]] = 1;
        block->reports[5] = block->ticket;
    }
    milliseconds++;
    LOG("%ld runs %dx%dx%d of %dx%dx%d with %d;", (long)c->stream, c->grid[0], c->grid[1], c->grid[2],
        c->block[0], c->block[1], c->block[2], c->shared);
    return OK;
}
static int launch_flat(Handle function, int a, int b, int c, int x, int y, int z, int shared, void *stream,
                       void *unused, void **extra) {
    return !extra ? in_context() : launch(&(Configuration){{a, b, c}, {x, y, z}, shared, stream}, function, unused, extra);
}
static int wait_for_one(void *stream) { NEEDS_CONTEXT; LOG("%ld is awaited;", (long)stream); return OK; }

int cuGetProcAddress_v2(const char *symbol, void **result, int version, uint64_t flags, int *status);
static const struct { const char *name; void *function; } entries[] = {
    {"cuInit", nothing}, {"cuDriverGetVersion", version}, {"cuDeviceGetCount", count}, {"cuDeviceGet", device},
    {"cuDeviceGetName", name}, {"cuDeviceTotalMem", total}, {"cuGetErrorString", describe},
    {"cuDeviceGetAttribute", attribute}, {"cuDevicePrimaryCtxRetain", retain}, {"cuCtxGetCurrent", current},
    {"cuCtxSetCurrent", set_current}, {"cuCtxPushCurrent", push}, {"cuCtxPopCurrent", pop},
    {"cuCtxSynchronize", wait_for_all}, {"cuCtxGetStreamPriorityRange", priorities}, {"cuStreamCreate", create},
    {"cuStreamCreateWithPriority", create}, {"cuStreamQuery", in_context}, {"cuStreamWaitEvent", wait_for},
    {"cuEventCreate", create}, {"cuEventRecord", record}, {"cuEventQuery", query},
    {"cuMemAlloc", allocate}, {"cuMemAllocManaged", allocate}, {"cuMemHostAlloc", allocate},
    {"cuMemFree", release}, {"cuMemFreeHost", release}, {"cuMemcpyAsync", copy}, {"cuMemsetD8Async", set8},
    {"cuMemsetD16Async", set16}, {"cuMemsetD32Async", set32}, {"cuModuleLoadDataEx", load},
    {"cuModuleGetFunction", create}, {"cuModuleUnload", in_context}, {"cuFuncSetAttribute", in_context},
    {"cuLaunchKernelEx", launch}, {"cuGetProcAddress", cuGetProcAddress_v2}, {"cuPointerGetAttribute", device_of},
    {"cuCtxRecordEvent", record_all}, {"cuStreamIsCapturing", is_capturing},
    {"cuThreadExchangeStreamCaptureMode", nothing}, {"cuEventElapsedTime", elapsed},
    {"cuFuncGetAttribute", of_function}, {"cuModuleLoadData", create}, {"cuLaunchKernel", launch_flat},
    {"cuMemcpyDtoHAsync", copy}, {"cuStreamSynchronize", wait_for_one},
};

int cuGetProcAddress_v2(const char *symbol, void **result, int version, uint64_t flags, int *status) {
    *result = NULL;
    if (status) *status = OK;
    for (size_t k = 0; k < sizeof entries / sizeof *entries; k++)
        if (!strcmp(symbol, entries[k].name)) *result = entries[k].function;
    return OK;
}
