// Allocations that are never freed. Usage: leaks leaky|fixed|reset|fails|crashes
#include <cstdlib>
#include <string>

#ifdef UNMANAGED
#define cudaMallocManaged cudaMalloc
#endif

__device__ int table[16];
__global__ void clear(float *values) { values[threadIdx.x] = 0; }

float *scratch(int count) {
  float *buffer;
  cudaMalloc(&buffer, count * sizeof(float));  // @helper
  return buffer;
}

struct Cache {
  void *memory;
  Cache() { cudaMalloc(&memory, 512); }
  ~Cache() { cudaFree(memory); }
};

int main(int, char **words) {
  static Cache cache;
  std::string mode = words[1];
  bool fixed = mode == "fixed";
  for (int step = 0; step < 10; step++) {
    float *frame;
    cudaMalloc(&frame, 4000);  // @loop
    clear<<<1, 32>>>(frame);
    if (fixed || step == 0) cudaFree(frame);
  }
  void *staging, *shared, *pooled, *symbol;
  cudaMallocHost(&staging, 300);  // @pinned
  cudaMallocManaged(&shared, 200);  // @managed
  cudaMallocAsync(&pooled, 100, 0);  // @pooled
  float *first = scratch(100);
  float *second = scratch(200);
  cudaGetSymbolAddress(&symbol, table);
  if (fixed) cudaFreeHost(staging), cudaFree(shared), cudaFreeAsync(pooled, 0), cudaFree(first), cudaFree(second);
  cudaDeviceSynchronize();
  if (mode == "reset") cudaDeviceReset(), _Exit(0);
  if (mode == "crashes") abort();
  return mode == "fails" ? 4 : 0;
}
