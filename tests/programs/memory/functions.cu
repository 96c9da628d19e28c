// Four values at a time through one function of the maths library, as a framework's kernels do: `functions NAME X Y`.
#include <cstdlib>
#include <cstring>

#define FUNCTIONS(F)                                                                                                  \
  F(log, logf(x)) F(log2, log2f(x)) F(log10, log10f(x)) F(log1p, log1pf(x)) F(divide, x / y) F(reciprocal, 1 / x)     \
  F(sqrt, sqrtf(x)) F(rsqrt, rsqrtf(x)) F(exp, expf(x)) F(pow, powf(x, y)) F(acos, acosf(x)) F(atanh, atanhf(x))      \
  F(sigmoid, 1 / (1 + expf(-x))) F(log64, log(double(x))) F(divide64, double(x) / y) F(sqrt64, sqrt(double(x)))       \
  F(masked, x > 0 ? x * y : -INFINITY)

#define KERNEL(name, value)                                                                                           \
  __global__ void name##_of(const float4 *xs, const float4 *ys, void *out) {                                          \
    const auto one = [](float x, float y) { return value; };                                                          \
    const float4 x = xs[threadIdx.x], y = ys[threadIdx.x];                                                            \
    auto *own = static_cast<decltype(one(0, 0)) *>(out) + 4 * threadIdx.x;                                            \
    own[0] = one(x.x, y.x), own[1] = one(x.y, y.y), own[2] = one(x.z, y.z), own[3] = one(x.w, y.w);                   \
  }
FUNCTIONS(KERNEL)

int main(int, char **words) {
  float values[2][8] = {{.5, .5, .5, .5, .5, .5, strtof(words[2], 0), .5}, {2, 2, 2, 2, 2, 2, strtof(words[3], 0), 2}};
  float4 *in, *out;
  cudaMalloc(&in, sizeof values);
  cudaMalloc(&out, sizeof values);
  cudaMemcpy(in, values, sizeof values, cudaMemcpyHostToDevice);
#define LAUNCH(name, value) \
  if (!strcmp(words[1], #name)) name##_of<<<1, 2>>>(in, in + 2, out);
  FUNCTIONS(LAUNCH)
  return cudaDeviceSynchronize();
}
