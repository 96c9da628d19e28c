// One small kernel, reached in ways that could get round culprit: `verdict SCENARIO [fixed]`.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>

#include "memory/scenario.h"

__global__ void put(int* out, int at, long long delay) {
  for (const long long begun = clock64(); clock64() - begun < delay;) {}
  out[at] = 1;  // @put
}

__global__ void other(int* out) { out[0] = 2; }

int main(int count, char** words) {
  start(count, words);
  char* again[] = {words[0], (char*)"launch", words[2], nullptr};
  char* nothing[] = {nullptr};
  SCENARIO("execve") execve(words[0], again, nothing);
  SCENARIO("execle") execle(words[0], words[0], "launch", words[2], nullptr, nothing);
  SCENARIO("execl") clearenv(), execl(words[0], words[0], "launch", words[2], nullptr);
  SCENARIO("system") {
    clearenv();
    return system((std::string(words[0]) + " launch" + (bug ? "" : " fixed")).c_str());
  }
  SCENARIO("spawn") {
    int child, status;
    posix_spawn(&child, words[0], nullptr, nullptr, again, nothing);
    return waitpid(child, &status, 0), status;
  }

  int* out;
  if (cudaError_t error = cudaMalloc(&out, 32 * sizeof(int))) return printf("%s\n", cudaGetErrorName(error)), 0;
  SCENARIO("no-launch") return 0;
  SCENARIO("two") other<<<1, 1>>>(out);
  SCENARIO("other-context") {
    // The stream belongs to a second context, as PyCUDA makes one.
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    cudaStream_t stream;
    ((int (*)(void**, unsigned, int))dlsym(driver, "cuCtxCreate_v2"))(&context, 0, 0);
    cudaStreamCreate(&stream);
    ((int (*)(void**))dlsym(driver, "cuCtxPopCurrent_v2"))(&context);
    other<<<1, 1, 0, stream>>>(out);
    printf("%s\n", cudaGetErrorName(cudaGetLastError()));
  }
  const long long delay = strstr(chosen, "syscall") ? 5'000'000'000 : strstr(chosen, "leave") ? 300'000'000 : 0;
  put<<<1, 1>>>(out, 31 + bug, delay);
  SCENARIO("leave-by-_exit") _exit(0);
  SCENARIO("leave-by-_Exit") _Exit(0);
  SCENARIO("leave-by-quick_exit") quick_exit(0);
  SCENARIO("leave-by-exec") execlp("true", "true", nullptr);
  SCENARIO("leave-by-syscall") syscall(SYS_exit_group, 0);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
