#include "edited.cuh"

int main() {
  int *weights, *labels;
  cudaMalloc(&weights, 128);
  cudaMalloc(&labels, 256);
  put<<<1, 1>>>(labels, 64);
  cudaDeviceSynchronize();
}
