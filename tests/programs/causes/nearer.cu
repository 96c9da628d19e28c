__global__ void look_back(const int* cells, int* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = cells[i - n];
}

int main() {
  const int n = 4096;
  int *cells, *out;
  cudaMalloc(&cells, n * sizeof(int));
  cudaMalloc(&out, n * sizeof(int));
  look_back<<<n / 256, 256>>>(cells, out, n);
  return cudaDeviceSynchronize();
}
