// Plays one scene against the driver and prints the codes and values that it sees.
// Usage: client IMAGE SCENE [DUMP]
#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(value) printf("%d ", (int)(value))
#define OK(call) ((call) == CUDA_SUCCESS ? (void)0 : (printf("failed: %s", #call), exit(1)))
#define SCENE(name) if (strcmp(argv[2], name) == 0)

CUresult cuTestUnknownCall(int* out);
void cuTestAllowDelays(unsigned count);

static CUmodule module;

static void launch(const char* name, void** arguments) {
    CUfunction function;
    OK(cuModuleGetFunction(&function, module, name));
    OK(cuLaunchKernel(function, 4, 1, 1, 16, 1, 1, 0, NULL, arguments, NULL));
}

static void call_late(void) { SHOW(cuCtxSynchronize()); }

static void log_error(void* user, CUlogLevel level, char* message, size_t length) {
    printf("%.*s", (int)length, message);
}

static void* read_file(const char* path) {
    static _Alignas(8) char image[1 << 20];
    FILE* file = fopen(path, "rb");
    return fread(image, 1, sizeof image, file) ? image : NULL;
}

static void enable_dumps(char* path) {
    bool enable = true;
    unsigned flags = CU_COREDUMP_SKIP_ABORT | CU_COREDUMP_SKIP_GLOBAL_MEMORY;
    SHOW(cuCoredumpSetAttributeGlobal(CU_COREDUMP_ENABLE_ON_EXCEPTION, &enable, &(size_t){sizeof enable}));
    cuCoredumpSetAttributeGlobal(CU_COREDUMP_GENERATION_FLAGS, &flags, &(size_t){sizeof flags});
    cuCoredumpSetAttributeGlobal(CU_COREDUMP_FILE, path, &(size_t){strlen(path) + 1});
}

static CUresult eventual_error(void) {
    cuTestAllowDelays(-1);
    for (int tries = 0; tries < 100000 && cuCtxSynchronize() == CUDA_SUCCESS; tries++) usleep(1000);
    return cuCtxSynchronize();
}

int main(int argc, char** argv) {
    SCENE("lifetime") atexit(call_late);
    CUresult result = cuInit(0);
    if (result != CUDA_SUCCESS) return SHOW(result), 0;
    if (argc > 3) enable_dumps(argv[3]);
    CUcontext context;
    OK(cuCtxCreate(&context, NULL, 0, 0));
    result = cuModuleLoadData(&module, read_file(argv[1]));
    if (result != CUDA_SUCCESS) return SHOW(result), 0;

    int n = 64, indices[64];
    float values[64];
    CUdeviceptr table, index, out;
    OK(cuMemAlloc(&table, sizeof values));
    OK(cuMemAlloc(&index, sizeof indices));
    OK(cuMemAlloc(&out, sizeof values));
    for (int i = 0; i < n; i++) indices[i] = n - 1 - i;
    if (strcmp(argv[2], "correct") != 0) indices[37] = 1 << 28;
    OK(cuMemcpyHtoD(index, indices, sizeof indices));

    SCENE("correct") {
        launch("_Z4fillPfi", (void*[]){&table, &n});
        launch("_Z6gatherPKfPKiPfi", (void*[]){&table, &index, &out, &n});
        launch("_Z4spini", (void*[]){&(int){20}});
        OK(cuMemcpyDtoH(values, out, sizeof values));
        OK(cuTestUnknownCall(&n));
        void* found;
        OK(cuGetProcAddress("cuMemAlloc", &found, CUDA_VERSION, 0, NULL));
        return SHOW(values[1]), SHOW(n), SHOW(found == (void*)cuMemAlloc), 0;
    }
    SCENE("resources") {
        CUfunction function;
        OK(cuModuleGetFunction(&function, module, "tiled"));
        OK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)), SHOW(n);
        OK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)), SHOW(n);
        OK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_NUM_REGS, function)), SHOW(n > 4 && n < 64);
        OK(cuModuleGetGlobal(&table, NULL, module, "primes"));
        OK(cuMemcpyDtoH(indices, table, 12));
        return SHOW(indices[2]), 0;
    }
    SCENE("lifetime") {
        OK(cuLogsRegisterCallback(log_error, NULL, NULL));
        cuDeviceGet(&n, 9);
        if (fork() == 0) _exit(cuCtxSynchronize());
        wait(&n);
        return SHOW(WEXITSTATUS(n)), 0;
    }
    SCENE("forever") {
        launch("_Z4spini", (void*[]){&(int){-1}});
        return SHOW(cuStreamQuery(NULL)), 0;
    }
    cuTestAllowDelays(0);
    SCENE("scatter") launch("_Z7scatterPfPKii", (void*[]){&out, &index, &n});
    SCENE("gather") launch("_Z6gatherPKfPKiPfi", (void*[]){&table, &index, &out, &n});
    SCENE("null-row") launch("_Z9fill_rowsPPfi", (void*[]){&table, &n});
    SCENE("misaligned") launch("_Z4fillPfi", (void*[]){&(CUdeviceptr){out + 2}, &n});
    SCENE("assert") launch("_Z13require_smallPKii", (void*[]){&index, &n});
    SCENE("watchdog") launch("_Z11raise_errori", (void*[]){&(int){702}});
    SCENE("unnoticed") {
        launch("_Z7scatterPfPKii", (void*[]){&out, &index, &n});
        SHOW(cuMemcpyDtoH(values, out, sizeof values));
        SHOW(cuMemsetD32Async(table, 0, 1, NULL));
        SHOW(cuStreamQuery(NULL));
        cuTestAllowDelays(1);
    }
    SHOW(cuCtxSynchronize());
    SHOW(argc > 3 && access(argv[3], F_OK) == 0);
    SHOW(eventual_error());
}
