// The host and a kernel count in one managed word at the same time.
#include <cstdio>

__global__ void count(int* total) { atomicAdd_system(total, 1); }

int main() {
  int* total;
  cudaMallocManaged(&total, sizeof(int));
  *total = 0;
  count<<<4, 64>>>(total);
  for (int round = 0; round < 256; round++) __sync_fetch_and_add(total, 1);
  cudaDeviceSynchronize();
  printf("%d\n", *total);
}
