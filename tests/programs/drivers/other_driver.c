// A loader in front of the simulator, with the ways and the calls of other drivers, and with calls that no driver has.
//
// NEWEST_PTX is the newest version that it compiles, or PTXAS a compiler that must accept the text first.
#include "loader.c"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_PTX = 218, UNSUPPORTED_PTX_VERSION = 222 };
enum { SHARED_LIMIT = 8, SHARED_MODE = 17, USUAL_SHARED = 48 << 10, MOST_SHARED = 200 << 10 };
#define INNER_CALL(name) ((int (*)())dlsym(inner, #name))

static int refusal(const char *text, char *log, size_t room) {
    const char *version = strstr(text, ".version "), *newest = getenv("NEWEST_PTX");
    if (version && newest && atof(version + 9) > atof(newest)) return UNSUPPORTED_PTX_VERSION;
    if (!version || !getenv("PTXAS")) return 0;
    FILE *file = fopen("compiled.ptx", "w");
    fputs(text, file), fclose(file);
    FILE *output = popen("\"$PTXAS\" -arch=sm_90 compiled.ptx -o /dev/null 2>&1", "r");
    log[fread(log, 1, room - 1, output)] = 0;
    return !pclose(output) ? 0 : strstr(log, "Unsupported .version") ? UNSUPPORTED_PTX_VERSION : INVALID_PTX;
}

int cuModuleLoadData(void *module, const char *image) {
    char log[1024];
    return refusal(image, log, sizeof log) ?: INNER_CALL(cuModuleLoadData)(module, image);
}

// culprit's first two options are the log and its size.
int cuModuleLoadDataEx(void *module, const char *image, unsigned count, int *options, size_t *values) {
    return refusal(image, (char *)values[0], values[1]) ?: INNER_CALL(cuModuleLoadDataEx)(module, image, count, options, values);
}

int cuMemcpyWithAttributesAsync(void *to, void *from, size_t bytes, void *attributes, void *stream) {
    return INNER_CALL(cuMemcpyAsync)(to, from, bytes, stream);
}

int cuLaunchHostFunc_v2(void *stream, void *function, void *user, unsigned mode) {
    return INNER_CALL(cuLaunchHostFunc)(stream, function, user);
}

int cuStreamBeginRecaptureToGraph(void *stream, int mode) { return INNER_CALL(cuStreamBeginCapture_v2)(stream, mode); }

// Pools of host memory and of managed memory are served with pinned memory.
static int host_pool;

int cuMemPoolCreate(void **pool, int *properties) {
    if (properties[0] == 1 && properties[2] == 1) return INNER_CALL(cuMemPoolCreate)(pool, properties);
    *pool = &host_pool;
    return 0;
}

int cuMemAllocFromPoolAsync(void *out, size_t bytes, void *pool, void *stream) {
    if (pool == &host_pool) return INNER_CALL(cuMemHostAlloc)(out, bytes, 2);
    return INNER_CALL(cuMemAllocFromPoolAsync)(out, bytes, pool, stream);
}

// A shared memory mode allows large launches, and leaves the limit reading as it did.
static void *with_mode[16];
static int modes;

int cuFuncSetAttribute(void *function, int which, int value) {
    if (which == SHARED_MODE) with_mode[modes++ % 16] = function, which = SHARED_LIMIT, value = MOST_SHARED;
    return INNER_CALL(cuFuncSetAttribute)(function, which, value);
}

int cuFuncGetAttribute(int *value, int which, void *function) {
    const int code = INNER_CALL(cuFuncGetAttribute)(value, which, function);
    for (int at = 0; at < 16; at++)
        if (which == SHARED_LIMIT && with_mode[at] == function) *value = USUAL_SHARED;
    return code;
}

// The client's one attribute is a shared memory mode.
int cuLaunchKernelEx(unsigned *config, void *function, void **arguments, void **extra) {
    const long threads = config[3], shared = config[6];
    INNER_CALL(cuFuncSetAttribute)(function, SHARED_LIMIT, MOST_SHARED);
    const int code = INNER_CALL(cuLaunchKernel)(function, 1, 1, 1, threads, 1, 1L, shared, ((void **)config)[4], arguments, extra);
    INNER_CALL(cuFuncSetAttribute)(function, SHARED_LIMIT, USUAL_SHARED);
    return code;
}

int cuMemZeroAsync(void *start, size_t bytes, void *stream) { return INNER_CALL(cuMemsetD8Async)(start, 0, bytes, stream); }
int cuMemsetD8Async_v9(void *stream, void *start, size_t bytes) { return INNER_CALL(cuMemsetD8Async)(start, 0, bytes, stream); }
int cuMemFreeSoon(void *start) { return INNER_CALL(cuMemFree_v2)(start); }
int cuStreamDrain(void *stream) { return INNER_CALL(cuStreamSynchronize)(stream); }
int cuStreamRecordWork(void *stream) { return INNER_CALL(cuStreamBeginCapture_v2)(stream, 0); }
int cuDeviceGetColour(int *colour, int device) { return *colour = 0; }

int cuLaunchLine(void *function, int threads, void *stream, void **arguments) {
    return INNER_CALL(cuLaunchKernel)(function, 1, 1, 1, threads, 1, 1L, 0L, stream, arguments, NULL);
}

int cuSumAll(double *sum, long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l,
             long m, long n, long o, long p, long q, double x, double y, double z) {
    *sum = a + b + c + d + e + f + g + h + i + j + k + l + m + n + o + p + q + x + y + z;
    return 0;
}

// The simulator answers with its own addresses. So that nothing leads from an answer to an export, ours go through
// functions that are not exported.
#define HIDDEN(name) \
    static int hidden_##name(long a, long b, long c, long d, long e) { return ((int (*)())name)(a, b, c, d, e); }
HIDDEN(cuLaunchHostFunc_v2)
HIDDEN(cuMemcpyWithAttributesAsync)
HIDDEN(cuMemZeroAsync)
HIDDEN(cuMemsetD8Async_v9)
HIDDEN(cuStreamDrain)

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    const struct {
        const char *name;
        int since;
        void *function;
    } own[] = {
        {"cuLaunchHostFunc", 13010, hidden_cuLaunchHostFunc_v2},
        {"cuMemcpyWithAttributesAsync", 0, hidden_cuMemcpyWithAttributesAsync},
        {"cuMemZeroAsync", 0, hidden_cuMemZeroAsync},
        {"cuMemsetD8Async", 99000, hidden_cuMemsetD8Async_v9},
        {"cuStreamDrain", 0, hidden_cuStreamDrain},
    };
    for (size_t at = 0; at < sizeof own / sizeof *own; at++) {
        if (!strcmp(name, own[at].name) && version >= own[at].since) return *function = own[at].function, 0;
    }
    return INNER_CALL(cuGetProcAddress_v2)(name, function, version, flags, status);
}
