// `__constant__` and `__device__` variables that two streams use.
// Usage: variable_races SCENARIO [CURE]
#include <cuda.h>
#include <dlfcn.h>
#include <string>

std::string cure;
float *out[2], *gains;
cudaStream_t streams[2];
cudaEvent_t event;

__constant__ float gain;
__device__ float offsets[2];
__device__ int last;

__global__ void scale(float *values) { values[threadIdx.x] = gain; }
__global__ void scale_by(float *values, float own) { values[threadIdx.x] = own; }
__global__ void shift(float *values, int part) { values[threadIdx.x] = offsets[part]; }
__global__ void sign(int who) { last = who; }

void order() {
  if (cure == "order") cudaEventRecord(event, streams[0]), cudaStreamWaitEvent(streams[1], event);
}

void shared() {
  for (int k = 0; k < 2; k++) {
    if (cure == "argument") {
      scale_by<<<1, 32, 0, streams[k]>>>(out[k], gains[k]);
      continue;
    }
    cudaMemcpyToSymbolAsync(gain, &gains[k], 4, 0, cudaMemcpyHostToDevice, streams[k]);  // @shared
    scale<<<1, 32, 0, streams[k]>>>(out[k]);
    order();
  }
}

void rewritten() {
  scale<<<1, 32, 0, streams[0]>>>(out[0]);
  order();
  cudaMemcpyToSymbolAsync(gain, gains, 4, 0, cudaMemcpyHostToDevice, streams[1]);  // @rewritten
}

void not_arrived() {
  cudaMemcpyToSymbolAsync(offsets, gains, 8, 0, cudaMemcpyHostToDevice, streams[0]);
  order();
  shift<<<1, 32, 0, streams[1]>>>(out[0], 1);  // @not_arrived
}

void kernels() {
  sign<<<1, 1, 0, streams[0]>>>(1);
  order();
  sign<<<1, 1, 0, streams[1]>>>(2);  // @kernels
}

// Finds `gain` behind culprit's back, as NVIDIA's runtime does, so that this is tested on the simulator too.
void *unseen_gain() {
  void *driver = dlopen("libculprit-driver.so", RTLD_LAZY | RTLD_NOLOAD);
  cudaFunction_t function;
  CUmodule module;
  CUdeviceptr address;
  size_t bytes;
  cudaGetFuncBySymbol(&function, (void *)scale);
  ((decltype(&cuFuncGetModule))dlsym(driver, "cuFuncGetModule"))(&module, function);
  ((decltype(&cuModuleGetGlobal))dlsym(driver, "cuModuleGetGlobal_v2"))(&address, &bytes, module, "gain");
  return (void *)address;
}

void before_any_launch() {
  void *address = unseen_gain();
  for (int k = 0; k < 2; k++) {
    cudaMemcpyAsync(address, &gains[k], 4, cudaMemcpyHostToDevice, streams[k]);  // @before_any_launch
    order();
  }
  cudaDeviceSynchronize();
  scale<<<1, 32>>>(out[0]);
}

void before_first_launch() {
  cudaMemcpyAsync(unseen_gain(), gains, 4, cudaMemcpyHostToDevice, streams[0]);
  order();
  scale<<<1, 32, 0, streams[1]>>>(out[0]);  // @before_first_launch
}

// Each stream has its own element of one variable, and both only read the other.
void apart() {
  for (int k = 0; k < 2; k++) {
    cudaMemcpyToSymbolAsync(offsets, &gains[k], 4, 4 * k, cudaMemcpyHostToDevice, streams[k]);
    shift<<<1, 32, 0, streams[k]>>>(out[k], k);
    scale<<<1, 32, 0, streams[k]>>>(out[k]);
  }
}

int main(int count, char **words) {
  cure = count > 2 ? words[2] : "";
  cudaMallocHost(&gains, 8);
  cudaEventCreate(&event);
  for (int k = 0; k < 2; k++) {
    gains[k] = k + 1;
    cudaMalloc(&out[k], 128);
    cudaStreamCreateWithFlags(&streams[k], cudaStreamNonBlocking);
  }
#define SCENARIO(name) \
  if (words[1] == std::string(#name)) return name(), cudaDeviceSynchronize();
  SCENARIO(shared) SCENARIO(rewritten) SCENARIO(not_arrived) SCENARIO(kernels) SCENARIO(before_any_launch)
  SCENARIO(before_first_launch) SCENARIO(apart)
  return 2;
}
