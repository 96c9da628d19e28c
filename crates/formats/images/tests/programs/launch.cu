// Prints the return address of each call to `mark`, relative to the program's load address.
#include <cstdio>

extern "C" char __executable_start;

extern "C" __attribute__((noinline)) void mark() {
  printf("%zx\n", (char*)__builtin_return_address(0) - &__executable_start);
}
static inline __attribute__((always_inline)) void inlined() {
  mark();  // @inlined
}
__global__ void plain(float* out, int n) { out[0] = n; }
template <class T>
__global__ void generic(T* data, int count) {
  data[0] = count;
}

int main(int argc, char**) {
  mark();     // @first
  inlined();  // @second
  mark();
  void (*kernels[])(float*, int) = {plain, generic<float>};
  for (auto kernel : kernels) printf("%zx\n", (char*)kernel - &__executable_start);
  if (argc > 9) generic<float><<<1, 1>>>(nullptr, 0);
}
