// Faults that depend on what a variable held at the launch: `variables SCENARIO`. The bad index is thread 77's.
#include "memory/scenario.h"

constexpr int FAR = 1 << 26;

__device__ int shift, other_shifts[256], large[1 << 20];
__constant__ struct { int stride, offsets[128]; } settings;
__device__ float* target;

__global__ void set_shift(int value) { shift = value; }

__global__ void shifted(float* out) {
  out[threadIdx.x == 77 ? shift : 0] = 1.0f;  // @shifted
}

__global__ void configured(float* out) {
  out[settings.offsets[threadIdx.x] * settings.stride] = 1.0f;  // @configured
}

__global__ void aimed(const int* index) {
  target[index[threadIdx.x]] = 1.0f;  // @aimed
}

__global__ void given(float* out, const int* index) {
  out[index[threadIdx.x]] = 1.0f;  // @given
}

__global__ void from_large(float* out) {
  out[large[1000 * threadIdx.x]] = 1.0f;  // @from_large
}

// It clears the variable before it uses the value, so only a copy from before the launch will do.
__global__ void taken(float* out) {
  const int at = atomicExch(&other_shifts[threadIdx.x], 0);
  out[at] = 1.0f;  // @taken
}

int main(int count, char** words) {
  start(count, words);
  float* x;
  cudaMalloc(&x, N * sizeof(float));
  int bad[256] = {}, *index;
  bad[77] = FAR;

  SCENARIO("copied") {
    shifted<<<1, 128>>>(x);
    cudaMemcpyToSymbol(shift, &bad[77], sizeof(int));
    shifted<<<1, 128>>>(x);
  }
  SCENARIO("written") {
    for (int value : {1, 2, FAR, 3}) set_shift<<<1, 1>>>(value), shifted<<<1, 128>>>(x);
  }
  SCENARIO("constant") {
    decltype(settings) chosen_settings = {2};
    chosen_settings.offsets[77] = FAR / 2;
    cudaMemcpyToSymbol(settings, &chosen_settings, sizeof settings);
    configured<<<1, 128>>>(x);
  }
  SCENARIO("pointer") {
    cudaMalloc(&index, sizeof bad);
    cudaMemcpy(index, bad, sizeof bad, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(target, &x, sizeof x);
    aimed<<<1, 128>>>(index);
  }
  SCENARIO("argument") {
    cudaGetSymbolAddress((void**)&index, other_shifts);
    cudaMemcpy(index, bad, sizeof bad, cudaMemcpyHostToDevice);
    given<<<1, 128>>>(x, index);
  }
  SCENARIO("large") {
    cudaMemcpyToSymbol(large, &bad[77], sizeof(int), 77000 * sizeof(int));
    from_large<<<1, 128>>>(x);
  }
  SCENARIO("taken") {
    cudaMemcpyToSymbol(other_shifts, bad, sizeof bad);
    taken<<<1, 128>>>(x);
  }
  SCENARIO("graph") {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    shifted<<<1, 128, 0, stream>>>(x);
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph);
    cudaGraphLaunch(ready, stream), cudaStreamSynchronize(stream);
    cudaMemcpyToSymbol(shift, &bad[77], sizeof(int));
    cudaGraphLaunch(ready, stream);
  }
  return cudaDeviceSynchronize() ? 3 : 0;
}
