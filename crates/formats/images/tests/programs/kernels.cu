// Small kernels whose accesses have known origins. Tests find a line by the marker in its comment.
#include <cassert>
#include <cuda_pipeline_primitives.h>

__device__ __forceinline__ float inner(const float* table, int at) {
  return table[at];  // @inner
}
__device__ __forceinline__ float outer(const float* table, int at) {
  return inner(table, at * 3) + 1.0f;  // @outer
}
extern "C" __global__ void nested(int n, const float* table, float* out) {
  float value = outer(table, threadIdx.x + n);  // @nested
  out[threadIdx.x] = value;                     // @after_nested
}
extern "C" __global__ void scatter(float* out, const int* index, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[index[i]] = 1.0f;  // @scatter
}
extern "C" __global__ void wide_index(size_t at, double* out) { out[at + threadIdx.x] = 1.0; }
extern "C" __global__ void bytes(char* out, int at) { out[at + (int)threadIdx.x] = 1; }
// Nothing in the machine code says which of these two 64-bit values is the pointer.
extern "C" __global__ void byte_offset(size_t at, char* out) { out[at] = 1; }
extern "C" __global__ void direct(int unused, float4* out) { *out = make_float4(1, 2, 3, 4); }
extern "C" __global__ void strided(const float* in, float* out, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) out[i] = in[i] * 2;
}
extern "C" __global__ void walk(int n, short* out) {
  for (short* p = out + threadIdx.x; n > 0; n--, p += 64) *p = n;
}
extern "C" __global__ void count(const int* cell, int* counts) { atomicAdd(&counts[cell[threadIdx.x]], 1); }
extern "C" __global__ void rows(float** rows, int row) { rows[row][threadIdx.x] = 0; }
extern "C" __global__ void loaded_plus_offset(char** rows, size_t at) { rows[threadIdx.x][at] = 0; }
extern "C" __global__ void either(float* a, float* b, const int* pick) { (pick[threadIdx.x] ? a : b)[threadIdx.x] = 0; }
extern "C" __global__ void ping_pong(float* a, float* b, int n) {
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    a[threadIdx.x + i] = i;
    float* t = a;
    a = b;
    b = t;
  }
}
struct View {
  int size;
  float* data;
};
extern "C" __global__ void member(char tag, View view) { view.data[threadIdx.x] = tag; }
__device__ float fixed[64];
extern "C" __global__ void variable(size_t at) { ((char*)fixed)[at] = 1; }

__constant__ float weights[64];
extern "C" __global__ void spaces(const int* index, float* out) {
  __shared__ double tile[64];
  volatile short pad[64];
  pad[index[0]] = 1;
  tile[index[1]] = pad[index[2]];
  __syncthreads();
  out[0] = tile[index[3]] + weights[index[threadIdx.x]];
}
extern "C" __global__ void checked(const int* index, int n) {
  assert(index[threadIdx.x] >= 0);  // @first_assert
  assert(index[threadIdx.x] < n);   // @second_assert
}
extern "C" __global__ void trapping(int n) {
  if (n > 3) __trap();
}
__device__ __noinline__ int descend(int depth) {
  volatile int pad[64];
  pad[depth % 64] = depth;                        // @descend
  return depth ? descend(depth - 1) + pad[7] : 0;
}
extern "C" __global__ void recurse(int* out, int depth) { out[0] = descend(depth); }
extern "C" __global__ void twins(int i, int j) {
  assert(i > 0);
  assert(j > 0);
}
extern "C" __global__ void staged(double* out, const double* in) {
  __shared__ double tile[64];
  __pipeline_memcpy_async(&tile[threadIdx.x], &in[threadIdx.x], sizeof(double));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  out[threadIdx.x] = tile[63 - threadIdx.x];
}
extern "C" __global__ void ticket(int* out, unsigned long long* next) {
  out[threadIdx.x] = atomicAdd(&next[threadIdx.x] - 3, 1ull);
}
