// Threads store to one place. The two values of each `differ` scenario have the same remainder modulo 31 in every word.
#include <cstdio>
#include <cstring>

// The last thread of the launch stores `last`, and the others `usual`.
template <class T> __global__ void store(T* x, T usual, T last) {
  *x = blockIdx.x == gridDim.x - 1 && threadIdx.x == blockDim.x - 1 ? last : usual;
}

__global__ void in_shared(int* x, int usual, int last) {
  __shared__ int cell;
  if (threadIdx.x == 0) cell = 0;
  __syncthreads();
  cell = threadIdx.x == blockDim.x - 1 ? last : usual;
  __syncthreads();
  x[blockIdx.x * blockDim.x + threadIdx.x] = cell;
}

// Each warp is first at some elements, and meets another warp at others.
__global__ void crossed(int* x, int usual, int last) {
  for (int step = 0; step < 4; step++) x[(threadIdx.x * 7 + blockIdx.x * 13 + step * 5) % 96] = blockIdx.x ? last : usual;
}

__global__ void by_turns(int* x, int usual, int last) { *x = blockIdx.x % 2 ? last : usual; }

__global__ void as_volatile(volatile int* x, int usual, int last) { *x = threadIdx.x % 2 ? last : usual; }

int main(int, char** argv) {
  const auto is = [&](const char* name) { return !strcmp(argv[1], name); };
  const bool differ = !strcmp(argv[2], "differ");
  const int blocks = atoi(argv[3]), threads = atoi(argv[4]), usual = differ ? 0 : 31;
  void* x;
  cudaMalloc(&x, 1 << 16);
  cudaMemset(x, 0, 1 << 16);
  const double one = 1.0, other = differ ? 1.0 + 31.0 / (1 << 20) : 1.0;
  if (is("int")) store<<<blocks, threads>>>((int*)x, usual, 31);
  if (is("zero")) store<<<blocks, threads>>>((int*)x, 31 - usual, 0);
  if (is("char")) store<char><<<blocks, threads>>>((char*)x + 1, usual, 31);
  if (is("short")) store<short><<<blocks, threads>>>((short*)x + 1, usual * 256, 31 * 256);
  if (is("double")) store<<<blocks, threads>>>((double*)x, one, other);
  if (is("vector")) store<<<blocks, threads>>>((int4*)x, make_int4(1, 2, 3, usual), make_int4(1, 2, 3, 31));
  if (is("shared")) in_shared<<<blocks, threads>>>((int*)x, usual, 31);
  if (is("crossed")) crossed<<<blocks, threads>>>((int*)x, usual, 31);
  if (is("turns")) by_turns<<<blocks, threads>>>((int*)x, usual, 31);
  if (is("volatile")) as_volatile<<<blocks, threads>>>((int*)x, usual, 31);
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
