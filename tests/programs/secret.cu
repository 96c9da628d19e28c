// Prints its arguments, and faults on a line that repeats two of them.
#include <cstdio>

__global__ void put(int* x, int at, char, char) { x[at] = 1; }

int main(int argc, char** argv) {
  for (int index = 1; index < argc; index++) puts(argv[index]);
  int* x;
  cudaMalloc(&x, 128);
  put<<<1, 2048>>>(x, 0, *"swordfish", *"t0ken-of-the-test");
  put<<<1, 1>>>(x, 1 << 28, *"swordfish", *"t0ken-of-the-test");
  cudaDeviceSynchronize();
}
