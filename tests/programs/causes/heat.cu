// A rod that is heated from rest. The first argument says what goes wrong at step 40, if anything.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <string>

constexpr int N = 20000, SPOT = 12345, STEPS = 70;

template <class T> __global__ void conduct(const T* now, T* next, float rate) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
  if (i < N - 1) next[i] = float(now[i]) + rate * (float(now[i - 1]) - 2 * float(now[i]) + float(now[i + 1]));
}

template <class T> __global__ void heat(T* rod, const T* next, float power) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < N) rod[i] = float(next[i]) + (i == SPOT ? power : 0);
}

template <class T> __global__ void count(const T* rod, int* bins) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < N) atomicAdd(&bins[int(float(rod[i]))], 1);
}

__global__ void fill(float* scratch, float value) { scratch[threadIdx.x] = value; }

template <class T> void simulate(const std::string& mode) {
  T *rod, *next;
  int* bins;
  cudaStream_t stream, other;
  cudaStreamCreate(&stream), cudaStreamCreate(&other);
  cudaMalloc(&rod, N * sizeof(T));
  cudaMalloc(&next, N * sizeof(T));
  cudaMalloc(&bins, 256 * sizeof(int));
  cudaMemset(rod, 0, N * sizeof(T)), cudaMemset(next, 0, N * sizeof(T));
  const int blocks = (N + 255) / 256;
  for (int step = 1; step <= STEPS; step++) {
    float power = 1;
    if (step == 40 && mode == "kick") power = -3e7;
    if (step == 40 && mode == "crash") power = 1e9;
    if (step == 40 && mode == "nan") power = NAN;
    if (step == 40 && mode == "copy") {
      const T value = 1e8f;
      cudaMemcpy(next + N - 1, &value, sizeof(T), cudaMemcpyHostToDevice);
    }
    conduct<<<blocks, 256, 0, stream>>>(rod, next, step >= 40 && mode == "unstable" ? 2.5f : 0.25f);
    heat<<<blocks, 256, 0, stream>>>(rod, next, power);
    if (mode == "crash") count<<<blocks, 256, 0, stream>>>(rod, bins);
    if (mode == "churn") {
      // The same addresses hold small values for a while, and then large ones.
      float* scratch;
      cudaMallocAsync(&scratch, 4 << 20, other);
      fill<<<1, 32, 0, other>>>(scratch, step < 40 ? step : 1e12f);
      cudaFreeAsync(scratch, other), cudaStreamSynchronize(other);
    }
  }
  cudaFree(rod), cudaFree(next), cudaFree(bins);
}

int main(int, char** argv) {
  const std::string type = argv[2];
  if (type == "float") simulate<float>(argv[1]);
  if (type == "double") simulate<double>(argv[1]);
  if (type == "half") simulate<__half>(argv[1]);
  if (type == "bfloat16") simulate<__nv_bfloat16>(argv[1]);
  return cudaDeviceSynchronize() != cudaSuccess;
}
