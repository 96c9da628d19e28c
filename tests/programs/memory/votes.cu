// A selection by digits: votes among ever fewer lanes, and then an atomic that the compiler makes once for the warp.
#include "scenario.h"

__global__ void count_digits(const unsigned* keys, int count, int rounds, int* counts) {
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    int ones = 0;
    unsigned mask = __ballot_sync(~0u, threadIdx.x < count);
    for (int i = threadIdx.x; i < count;) {
      for (int digit = 0; digit < 2; digit++) ones += (digit + 1) * __popc(__ballot_sync(mask, (keys[i] >> round & 1) == digit));
      i += blockDim.x;
      mask = __ballot_sync(mask, i < count);
    }
    if (threadIdx.x % 32 == 0) atomicAdd(counts + round, ones);
    __syncthreads();
  }
}

// Only some lanes draw a ticket or tell each other their keys, and the rest wait at the barrier.
__global__ void draw(const unsigned* keys, int* counts) {
  __shared__ int next, drawn[128];
  if (threadIdx.x == 0) next = 0;
  drawn[threadIdx.x] = 0;
  __syncthreads();
  if (keys[threadIdx.x] % 3 == 1) drawn[atomicAdd(&next, 1)] = 1;
  __syncthreads();
  int own = drawn[threadIdx.x] * threadIdx.x;
  if (keys[threadIdx.x] % 5 == 2) {
    const unsigned lanes = __activemask();
    own += __shfl_sync(lanes, keys[threadIdx.x + 128], threadIdx.x % 32);
  }
  __syncthreads();
  atomicAdd(counts, own);
}

int main() {
  unsigned* keys;
  int* counts;
  cudaMalloc(&keys, N * 4), cudaMalloc(&counts, 8 * 4), cudaMemset(counts, 0, 8 * 4);
  count_up(keys, N);
  count_digits<<<1, 128>>>(keys, N, 8, counts);
  draw<<<1, 128>>>(keys, counts);
  return finish(counts, 8 * 4);
}
