// Kernels with the small flaws that a library's have, under its name or under none: `prebuilt theirs|own`.
#include "scenario.h"

#define FLAWED                                               \
  __global__ void reduce(int* out) {                         \
    __shared__ int parts[64];                                \
    parts[threadIdx.x] = out[threadIdx.x + 1];               \
    __syncthreads();                                         \
    out[threadIdx.x + 1] = parts[63 - threadIdx.x];          \
    parts[threadIdx.x] = 0;                                  \
    out[0] = 7;                                              \
    __syncthreads();                                         \
    out[threadIdx.x + 1] += parts[threadIdx.x ^ 1];          \
  }

namespace at::native {
FLAWED
}
FLAWED

int main(int count, char** words) {
  start(count, words);
  int* out;
  cudaMalloc(&out, 65 * 4), count_up(out, 65);
  SCENARIO("theirs") at::native::reduce<<<1, 64>>>(out);
  SCENARIO("own") reduce<<<1, 64>>>(out);
  return cudaDeviceSynchronize();
}
