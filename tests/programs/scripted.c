// A driver-API program for the mock driver, which imitates what a real driver does around a fault:
// `scripted CUBIN MODE [NUMBER]`.
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { N = 1000 };
static CUmodule module;

static CUresult launch(const char* name, void** arguments) {
  CUfunction function;
  CUresult result = cuModuleGetFunction(&function, module, name);
  return result ? result : cuLaunchKernel(function, 4, 1, 1, 256, 1, 1, 0, 0, arguments, 0);
}

int main(int argc, char** argv) {
  const char* mode = argv[2];
  int number = argc > 3 ? atoi(argv[3]) : 0, n = N, host_index[N];
  CUcontext context;
  CUdeviceptr x, index;
  if (cuInit(0)) return number;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  if (cuModuleLoad(&module, argv[1])) return 2;
  for (int i = 0; i < N; i++) host_index[i] = i == 777 ? 1 << 26 : i;
  cuMemAlloc(&x, N * sizeof(float));
  cuMemAlloc(&index, sizeof host_index);
  cuMemcpyHtoD(index, host_index, sizeof host_index);
  launch("_Z4fillPfi", (void*[]){&x, &n});
  cuCtxSynchronize();

  if (!strcmp(mode, "unknown")) {
    CUresult (*call)(int*) = dlsym(RTLD_DEFAULT, "cuTestUnknownCall");
    call(&number);
    printf("%d %s\n", number, dlsym(RTLD_DEFAULT, "cuTexRefCreate") ? "present" : "absent");
    return 0;
  }
  if (!strcmp(mode, "copy")) cuMemcpyHtoD(x, host_index, sizeof host_index + 4);  // @copy
  if (!strcmp(mode, "pause")) puts("paused"), fflush(stdout), getchar();
  if (!strcmp(mode, "churn") || !strcmp(mode, "pause")) {
    for (int i = 0; i < number; i++) {
      CUdeviceptr scratch;
      int none = 0;
      cuMemAlloc(&scratch, 256);
      launch("_Z4fillPfi", (void*[]){&scratch, &none});
      cuMemFree(scratch);
    }
    puts("churned"), fflush(stdout), getchar();
  }
  if (!strcmp(mode, "spin")) return launch("_Z4spini", (void*[]){&number});
  if (!strcmp(mode, "raise")) launch("_Z11raise_errori", (void*[]){&number});
  else if (!strcmp(mode, "assert")) launch("_Z13require_smallPKii", (void*[]){&index, &n});
  else if (strcmp(mode, "copy")) launch("_Z7scatterPfPKii", (void*[]){&x, &index, &n});  // @scatter
  if (!strcmp(mode, "exit")) return 0;
  CUresult result = !strcmp(mode, "free") ? cuMemFree(x) : cuCtxSynchronize();  // @wait
  printf("%d\n", result);
  return 0;
}
