// Warp operations with an access between them, which may be reported by some lanes only.
__device__ __noinline__ int fetch(const int* values, int index) { return values[index]; }

__global__ void straight(int* values) {
  const int first = __shfl_xor_sync(~0u, values[threadIdx.x], 1);
  const int second = __shfl_xor_sync(~0u, values[first], 2);
  values[second] = __ballot_sync(~0u, values[second + 1]);
}

__global__ void called(int* values) {
  const int first = __shfl_xor_sync(~0u, fetch(values, threadIdx.x), 1);
  const int second = __shfl_xor_sync(~0u, fetch(values, first), 2);
  values[threadIdx.x] = __shfl_xor_sync(~0u, fetch(values, second), 4);
}

__global__ void looped(int* values) {
  int index = threadIdx.x;
#pragma unroll 4
  for (int round = 0; round < 64; round++) index = values[__shfl_xor_sync(~0u, index, 1)];
  values[threadIdx.x] = index;
}

__global__ void before_a_barrier(int* values) {
  __shared__ int stage[64];
  if (values[threadIdx.x] < 0) return;
  stage[threadIdx.x] = values[__shfl_xor_sync(~0u, threadIdx.x, 1)];
  __syncthreads();
  values[threadIdx.x] = stage[values[threadIdx.x]];
}
