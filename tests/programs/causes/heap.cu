// Each thread takes a row from the device heap and never gives it back. The argument is the heap's size in MiB.
#include <cstdlib>

__global__ void smooth(float* out, int n, int width) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float* row = new float[width];
  for (int j = 0; j < width; j++) row[j] = i + j;
  out[i] = row[i % width] + row[(i + 1) % width];
}

int main(int count, char** arguments) {
  if (count > 1) cudaDeviceSetLimit(cudaLimitMallocHeapSize, size_t(atoi(arguments[1])) << 20);
  float* out;
  cudaMalloc(&out, 20000 * sizeof(float));
  smooth<<<79, 256>>>(out, 20000, 500);
  return cudaDeviceSynchronize() != cudaSuccess;
}
