// The ways by which one thread's NaN can get to a buffer. The eighth thread makes it, and another one stores it.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/block/block_reduce.cuh>

#include "scenario.h"

template <class Real = float> __device__ Real made(const float* in, float less) {
  return sqrt(Real(fabsf(in[threadIdx.x] - 7.0f) - less));  // @made
}

template <class Real> __global__ void shuffled(const float* in, Real* out, float less) {
  Real sum = made<Real>(in, less);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x == 0) *out = sum;
}

template <class Value> __global__ void passed(const float* in, Value* out, float less) {
  out[threadIdx.x] = __shfl_xor_sync(~0u, Value(made(in, less)), 1);
}

template <class Real> __global__ void by_cub(const float* in, Real* out, float less) {
  __shared__ typename cub::BlockReduce<Real, 64>::TempStorage room;
  const Real sum = cub::BlockReduce<Real, 64>(room).Sum(made<Real>(in, less));
  if (threadIdx.x == 0) *out = sum;
}

__global__ void by_group(const float* in, float* out, float less) {
  namespace cg = cooperative_groups;
  const float sum = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), made(in, less), cg::plus<float>());
  if (threadIdx.x == 0) *out = sum;
}

__global__ void by_atomic(const float* in, float* out, float less) {
  __shared__ float sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, made(in, less));
  __syncthreads();
  if (threadIdx.x == 0) *out = sum;
}

template <class Value> __device__ Value holding(float value) { return Value{1.0f, value}; }
template <> __device__ __half holding(float value) { return value; }

template <class Value> __global__ void staged(const float* in, Value* out, float less) {
  __shared__ Value stage[64];
  stage[threadIdx.x] = holding<Value>(made(in, less));
  __syncthreads();
  out[threadIdx.x] = stage[63 - threadIdx.x];
}

__global__ void packed(const float* in, __half2* out, float less) {
  out[threadIdx.x] = __halves2half2(__float2half(1.0f), __float2half(made(in, less)));
}

__global__ void in_array(const float* in, float* out, float less) {
  float own[16];
  for (int i = 0; i < 16; i++) own[i] = in[i];
  own[int(in[3])] = made(in, less);
  out[threadIdx.x] = own[int(in[4]) - 1];
}

__device__ __noinline__ float halved(float value) { return value / 2; }
__global__ void by_call(const float* in, float* out, float less) { out[threadIdx.x] = halved(made(in, less)); }

// The first thread, which stores the sum, has a harmless Inf of its own.
__global__ void beside_harmless(const float* in, float* out, float less) {
  float sum = fminf(1.0f / in[threadIdx.x], 2.0f);
  sum += made(in, less);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x == 0) *out = sum;
}

// Its NaN stays in shared memory. As floats, the integers that it stores would be NaN too.
__global__ void integers(const float* in, int* out, float less) {
  __shared__ float scores[64];
  __shared__ int marks[64];
  marks[threadIdx.x] = -1 - int(in[threadIdx.x]);
  scores[threadIdx.x] = made(in, less);
  __syncthreads();
  out[threadIdx.x] = marks[63 - threadIdx.x];
  out[64 + threadIdx.x] = scores[63 - threadIdx.x] > 2.0f;
}

// It only passes on the NaN that it is given.
__global__ void given(const float* in, float* out) {
  __shared__ float stage[64];
  stage[threadIdx.x] = out[threadIdx.x];
  out[64 + threadIdx.x] = fminf(1.0f / in[threadIdx.x % 1], 2.0f);
  __syncthreads();
  out[128 + threadIdx.x] = stage[63 - threadIdx.x];
}

int main(int words_given, char** words) {
  start(words_given, words);
  float *in, *out;
  cudaMalloc(&in, N * sizeof(float));
  cudaMalloc(&out, N * sizeof(float));
  count_up(in, N), count_up(out, N);
#define ROUTE(name, kernel, Value) SCENARIO(name) kernel<<<1, 64>>>(in, reinterpret_cast<Value*>(out), 0.5f * bug)
  ROUTE("shuffle", shuffled, float);
  ROUTE("shuffle-f64", shuffled, double);
  ROUTE("pass", passed, float);
  ROUTE("pass-f64", passed, double);
  ROUTE("pass-f16", passed, __half);
  ROUTE("pass-bf16", passed, __nv_bfloat16);
  ROUTE("cub", by_cub, float);
  ROUTE("cub-f64", by_cub, double);
  ROUTE("group", by_group, float);
  ROUTE("atomic", by_atomic, float);
  ROUTE("stage-f16", staged, __half);
  ROUTE("stage-half2", staged, __half2);
  ROUTE("stage-float2", staged, float2);
  ROUTE("stage-float4", staged, float4);
  ROUTE("stage-bf16x2", staged, __nv_bfloat162);
  ROUTE("pack", packed, __half2);
  ROUTE("array", in_array, float);
  ROUTE("call", by_call, float);
  ROUTE("beside-harmless", beside_harmless, float);
  ROUTE("integers", integers, int);
  SCENARIO("given") cudaMemset(out, 0xff, N * sizeof(float)), given<<<1, 64>>>(in, out);
  finish(out, N * sizeof(float));
  cudaFree(in), cudaFree(out);
}
