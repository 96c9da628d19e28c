// Calls that fail, one for each mode: `calls MODE`. The program never looks at a code, except to print the last one.
#include <cstdio>
#include <cstdlib>
#include <cstring>

const int N = 1000;

__global__ void fill(float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = i;
}

__global__ void __launch_bounds__(128) bounded(float* x) { x[0] = 1; }

// Keeps enough values alive to need more than 64 registers.
__global__ void hungry(volatile float* x) {
  float kept[128];
#pragma unroll
  for (int i = 0; i < 128; i++) kept[i] = x[i];
#pragma unroll
  for (int i = 0; i < 128; i++) x[127 - i] = kept[i];
}

struct Global {
  float* memory = nullptr;
  ~Global() {
    if (memory) printf("late %s\n", cudaGetErrorName(cudaFree(memory)));  // @late
  }
} global;

float* reserve(size_t bytes) {
  float* memory = nullptr;
  cudaMalloc(&memory, bytes);  // @reserve
  return memory;
}

int main(int argc, char** argv) {
  auto is = [&](const char* mode) { return !strcmp(argv[1], mode); };
  float host[N + 1] = {}, *x;
  cudaMalloc(&x, N * sizeof(float));
  cudaMemcpy(x, host, N * sizeof(float), cudaMemcpyHostToDevice);

  if (is("direction")) cudaMemcpy(x, host, 4, cudaMemcpyDeviceToHost);  // @direction
  if (is("long")) cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);  // @long
  if (is("threads")) fill<<<1, 2048>>>(x, N);  // @threads
  if (is("empty")) fill<<<N / 2048, 256>>>(x, N);  // @empty
  if (is("grid")) fill<<<dim3(1, 70000), 32>>>(x, N);  // @grid
  if (is("shared")) fill<<<1, 32, 100000>>>(x, N);  // @shared
  if (is("bounds")) bounded<<<1, 256>>>(x);  // @bounds
  if (is("registers")) hungry<<<1, 1024>>>(x);  // @registers
  if (is("interior")) cudaFree(x + 1);  // @interior
  if (is("host")) cudaFree(host);  // @host
  if (is("device")) cudaSetDevice(9);  // @device
  if (is("launch")) fill<<<4, 256>>>(x, N);  // @launch
  if (is("shutdown")) global.memory = x;
  if (is("abort")) abort();
  if (is("twice")) {
    cudaFree(x);  // @first_free
    cudaFree(x);  // @twice
  }
  if (is("loop"))
    for (int i = 0; i < 5000; i++) cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);  // @loop
  if (is("memory")) {
    float* held = reserve(256 << 20);
    float* huge;
    cudaMalloc(&huge, 1ull << 40);  // @memory
    cudaFree(held);
  }
  if (is("crash")) {
    fill<<<4, 256>>>(x, N);
    printf("%f\n", x[5]);  // @crash
  }
  if (is("queries")) {
    cudaPointerAttributes attributes;
    cudaDeviceProp properties;
    cudaPointerGetAttributes(&attributes, host);
    cudaGetDeviceProperties(&properties, 9);
    fill<<<4, 256>>>(x, N);
    cudaStreamQuery(0);
  }
  cudaError_t error = cudaGetLastError();
  printf("%s %d %s\n", cudaGetErrorName(error), error, cudaGetErrorString(error));
  return argc > 2 ? atoi(argv[2]) : 0;
}
