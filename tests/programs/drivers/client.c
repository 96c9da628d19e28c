// client IMAGE SCENARIO [lookup]: a driver program that finds its calls with dlsym, or else as the runtime does.
#include <dlfcn.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 100, BYTES = COUNT * sizeof(int), LARGE_SHARED = 64 << 10 };
typedef int (*Function)();

static void *driver, *module, *x, *one, *two;
static const char *scenario;
static int looks_up;
static sem_t done;

static Function find(const char *symbol) {
    void *found = dlsym(driver, symbol);
    char name[64];
    sscanf(symbol, "%63[^_]", name);
    const int version = strstr(symbol, "HostFunc_v2") ? 13010 : strstr(symbol, "_v9") ? 99000 : 12000;
    if (looks_up) ((Function)dlsym(driver, "cuGetProcAddress_v2"))(name, &found, version, 0L, NULL);
    return found;
}

#define CU(name, ...) \
    ({ \
        const int code = find(#name)(__VA_ARGS__); \
        if (code) printf("%s: %d\n", #name, code); \
    })

static int is(const char *name) { return !strcmp(scenario, name); }

static void *kernel(const char *name) {
    void *function;
    CU(cuModuleGetFunction, &function, module, name);
    return function;
}

static void *allocate(long bytes) {
    void *memory;
    CU(cuMemAlloc_v2, &memory, bytes);
    return memory;
}

static void launch(void *function, long threads, long shared, void *stream, void *first, void *second) {
    CU(cuLaunchKernel, function, 1L, 1L, 1L, threads, 1L, 1L, shared, stream, (void *[]){&first, &second}, NULL);
}

static void bump(long threads, void *stream) { launch(kernel("bump"), threads, 0, stream, x, NULL); }

static void tell(void *managed) {
    if (managed) ++*(int *)managed;
    sem_post(&done);
}

static void capture(void) {
    void *graph;
    size_t nodes;
    if (is("recapture")) CU(cuStreamBeginRecaptureToGraph, one, 0);
    if (is("unknown-capture")) CU(cuStreamRecordWork, one);
    for (int round = 0; round < 40; round++) bump(COUNT, one);
    CU(cuStreamEndCapture, one, &graph);
    CU(cuGraphGetNodes, graph, NULL, &nodes);
    printf("%zu nodes\n", nodes);
}

static void use_pool(int kind, int location) {
    int properties[22] = {kind, 0, location};
    void *pool;
    CU(cuMemPoolCreate, &pool, properties);
    CU(cuMemAllocFromPoolAsync, &x, (long)BYTES, pool, one);
    CU(cuStreamSynchronize, one);
    if (!is("device-pool")) memset(x, 0, BYTES);
    bump(COUNT, one);
}

static void use_large_shared(void) {
    void *function = kernel("bump");
    struct {
        unsigned grid[3], block[3], shared;
        void *stream, *attributes;
        unsigned count;
    } config = {{1, 1, 1}, {COUNT + 1, 1, 1}, LARGE_SHARED, one, (int[18]){18, 0, 2}, 1};
    if (is("shared-mode")) CU(cuFuncSetAttribute, function, 17, 3);
    if (is("shared-launch")) CU(cuLaunchKernelEx, &config, function, &(void *){&x}, NULL);
    else launch(function, COUNT + 1, LARGE_SHARED, one, x, NULL);
}

// `fill_rows` runs unchecked, and writes `x` through a table.
static void use_table(void) {
    void *table = allocate(sizeof x), *other = allocate(BYTES), *graph, *executable;
    launch(kernel("halve"), 1, 0, one, allocate(8), other);
    if (is("table-graph")) {
        CU(cuStreamBeginCapture_v2, one, 0);
        launch(kernel("fill_rows"), COUNT, 0, one, table, NULL);
        CU(cuStreamEndCapture, one, &graph);
        CU(cuGraphInstantiateWithFlags, &executable, graph, 0L);
    }
    if (is("table-kernel")) {
        launch(kernel("point"), 1, 0, one, table, x);
    } else if (is("table-pinned")) {
        CU(cuMemHostAlloc, &table, sizeof x, 2);
        *(void **)table = x;
    } else {
        CU(cuMemcpyHtoDAsync_v2, table, &x, sizeof x, one);
    }
    if (is("table-graph")) CU(cuGraphLaunch, executable, one);
    else launch(kernel("fill_rows"), COUNT, 0, one, table, NULL);
    bump(COUNT, one);
    if (is("table-and-bug")) launch(kernel("bump"), COUNT, 0, one, other, NULL);
}

int main(int count, char **arguments) {
    static char image[1 << 20];
    static int zeros[COUNT];
    void *context, *library, *function;
    fread(image, 1, sizeof image - 1, fopen(arguments[1], "rb"));
    driver = dlopen("libcuda.so.1", RTLD_NOW), scenario = arguments[2], looks_up = count > 3;
    sem_init(&done, 0, 0);
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxSetCurrent, context);
    CU(cuModuleLoadData, &module, image);
    CU(cuStreamCreate, &one, 1);
    CU(cuStreamCreate, &two, 1);
    if (strstr(scenario, "managed") && !strstr(scenario, "pool")) CU(cuMemAllocManaged, &x, (long)BYTES, 1);
    else x = allocate(BYTES);

    if (is("overrun")) bump(COUNT + 1, one);
    if (is("wild")) x = (char *)x + (1L << 34), bump(COUNT, one);
    if (is("copy")) CU(cuMemcpyWithAttributesAsync, x, zeros, (long)BYTES, (int[6]){1}, one), bump(COUNT, one);
    if (is("short-copy")) CU(cuMemcpyWithAttributesAsync, x, zeros, BYTES - 4L, (int[6]){1}, one), bump(COUNT, one);
    if (is("batch")) {
        CU(cuMemcpyBatchAsync_v2, &x, &(void *){zeros}, &(long){BYTES}, 1L, (int[6]){1}, &(long){0}, 1L, one);
        bump(COUNT, one);
    }
    if (is("callback") || is("managed-callback")) {
        bump(COUNT, one);
        CU(cuLaunchHostFunc_v2, one, tell, is("callback") ? NULL : x, 0);
        sem_wait(&done);
        bump(COUNT, two);
    }
    if (strstr(scenario, "capture")) capture();
    if (is("device-pool")) use_pool(1, 1);
    if (is("host-pool")) use_pool(1, 3);
    if (is("managed-pool")) use_pool(2, 1);
    if (strstr(scenario, "shared")) use_large_shared();
    if (strstr(scenario, "table")) use_table();
    if (is("library")) {
        CU(cuLibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
        CU(cuLibraryGetKernel, &function, library, "bump");
        CU(cuKernelGetFunction, &function, function);
        launch(function, COUNT + 1, 0, one, x, NULL);
    }

    if (is("unknown-fill")) CU(cuMemZeroAsync, x, (long)BYTES, one), bump(COUNT, one);
    if (is("unknown-variant")) CU(cuMemsetD8Async_v9, one, x, (long)BYTES), bump(COUNT, one);
    if (is("unknown-overrun")) CU(cuMemZeroAsync, x, (long)BYTES, one), bump(COUNT + 1, one);
    if (is("unknown-wait")) bump(COUNT, one), CU(cuStreamDrain, one), bump(COUNT, two);
    if (is("unknown-managed")) bump(COUNT, one), CU(cuStreamDrain, one), ++*(int *)x;
    if (is("unknown-free")) launch(kernel("fill"), COUNT, 0, one, x, NULL), CU(cuMemFreeSoon, x);
    if (is("unknown-launch")) CU(cuLaunchLine, kernel("fill"), COUNT, one, &(void *){&x}), bump(COUNT, one);
    if (is("unknown-fault")) bump(COUNT, one), CU(cuLaunchLine, kernel("fill"), COUNT, one, &(void *){&(void *){0}});
    if (is("unknown-query")) CU(cuDeviceGetColour, zeros, 0), bump(COUNT, one);
    if (is("unknown-arguments")) {
        double sum;
        CU(cuSumAll, &sum, 1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L, 13L, 14L, 15L, 16L, 17L, .5, .25, .125);
        printf("%g\n", sum);
        bump(COUNT, one);
    }
    CU(cuCtxSynchronize);
}
