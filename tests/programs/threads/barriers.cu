// Barriers and warp operations that some threads miss, each with a fixed version.
#include "../memory/scenario.h"

__global__ void skipped(int* x, int limit) {
  if (threadIdx.x < limit) {
    x[threadIdx.x] += 1;
    __syncthreads();  // @skipped
  }
  x[threadIdx.x] *= 2;
  __syncthreads();  // @next
  x[threadIdx.x] += 3;
}

__global__ void strided(int* x, int count) {
  int sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    sum += x[i];
    __syncthreads();  // @loop
  }
  if (__syncthreads_or(sum)) x[threadIdx.x] = sum;
}

__global__ void early(int* x, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  __syncthreads();  // @early
  x[i] += 1;
}

__global__ void counted(int* x, int threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(threads));  // @counted
  x[threadIdx.x] += 1;
}

__global__ void outside(int* x, int limit) {
  unsigned mask = __ballot_sync(~0u, threadIdx.x < 16);
  if (threadIdx.x < limit) x[threadIdx.x] = __shfl_sync(mask, x[threadIdx.x], 0);  // @outside
}

__global__ void unequal(int* x, unsigned upper) {
  __syncwarp(threadIdx.x < 16 ? 0xffff : upper);  // @unequal
  x[threadIdx.x] += 1;
}

__global__ void absent(int* x, unsigned mask) {
  int value = x[threadIdx.x];
  if (threadIdx.x < 16) value = __shfl_down_sync(mask, value, 1, 16);  // @absent
  __syncthreads();
  x[threadIdx.x] = value;
}

__global__ void crossed(int* x, unsigned mask) {
  int value = x[threadIdx.x];
  if (threadIdx.x < 16) value = __shfl_xor_sync(mask, value, 1);  // @crossed
  x[threadIdx.x] = __ballot_sync(~0u, value % 2);  // @ballot
}

__global__ void gone(int* x, unsigned mask) {
  if (threadIdx.x >= 20) return;
  x[threadIdx.x] = __shfl_xor_sync(mask, x[threadIdx.x], 1);  // @gone
}

int main(int argc, char** argv) {
  start(argc, argv);
  int* x;
  cudaMalloc(&x, N * sizeof(int));
  count_up(x, N);
  SCENARIO("warps") skipped<<<1, 128>>>(x, bug ? 64 : 128);
  SCENARIO("lanes") skipped<<<1, 32>>>(x, bug ? 5 : 32);
  SCENARIO("loop") strided<<<1, 128>>>(x, bug ? 320 : 384);
  SCENARIO("exited") early<<<4, 250>>>(x, bug ? 900 : N);
  SCENARIO("count") counted<<<1, 48>>>(x, bug ? 96 : 64);
  SCENARIO("outside") outside<<<1, 32>>>(x, bug ? 17 : 16);
  SCENARIO("unequal") unequal<<<1, 32>>>(x, bug ? ~0u : 0xffff0000);
  SCENARIO("absent") absent<<<1, 32>>>(x, bug ? ~0u : 0xffff);
  SCENARIO("crossed") crossed<<<1, 32>>>(x, bug ? ~0u : 0xffff);
  SCENARIO("gone") gone<<<1, 32>>>(x, bug ? ~0u : 0xfffff);
  return finish(x, N * sizeof(int));
}
