// Counts the lanes that two elections pick: one of a whole warp, and one inside a branch.
#include <cstdio>

__device__ bool is_elected(unsigned mask) {
  unsigned chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, %1; selp.b32 %0, 1, 0, p; }" : "=r"(chosen) : "r"(mask));
  return chosen;
}

__global__ void elect(int *counts, unsigned mask) {
  if (is_elected(~0u)) counts[0]++;
  if (mask >> threadIdx.x & 1 && is_elected(mask)) counts[1]++;
  counts[2 + threadIdx.x] = 0;
}

int main() {
  int *counts, found[2];
  cudaMalloc(&counts, 34 * sizeof(int));
  cudaMemset(counts, 0, 34 * sizeof(int));
  elect<<<1, 32>>>(counts, 0xf0f0);
  cudaMemcpy(found, counts, sizeof found, cudaMemcpyDeviceToHost);
  cudaFree(counts);
  printf("%d %d\n", found[0], found[1]);
}
