// Reads of what nothing wrote, and arithmetic that makes a NaN or an Inf.
#include <cuda_fp16.h>

#include "scenario.h"

__global__ void twice(const float* in, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2.0f * in[i];  // @read
}

__global__ void copy(const int* in, int* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = in[i];  // @copy
}

__global__ void fill(float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = i;
}

__global__ void count(int* bins) {
  atomicAdd(&bins[threadIdx.x % 4], 1);  // @count
}

__global__ void total(const float* in, float* out, int loaded) {
  __shared__ float part[64];
  if (threadIdx.x < loaded) part[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
    if (threadIdx.x < stride) part[threadIdx.x] += part[threadIdx.x + stride];  // @shared
    __syncthreads();
  }
  if (threadIdx.x == 0) out[0] = part[0];
}

struct Padded {
  char tag;
  double value;
  int last;
};
struct alignas(16) Packed {
  char tag;
  int value;
};
template <class T> __global__ void set(T* all) { all[threadIdx.x].tag = 1, all[threadIdx.x].value = 2; }
__global__ void end(Padded* all) { all[threadIdx.x].last = 3; }
template <class T> __global__ void move(const T* in, T* out) { out[threadIdx.x] = in[threadIdx.x]; }
template <class T> __global__ void use(const T* all, float* out) {
  const T own = all[threadIdx.x];
  out[threadIdx.x] = own.tag + own.value;
}

__global__ void divide(const float* in, float* out, float epsilon) {
  const float length = in[threadIdx.x] + epsilon;
  const float unit = in[threadIdx.x] / length;  // @divide
  out[threadIdx.x] = 3.0f * unit + 1.0f;        // @stored
}

__global__ void root(const float* in, double* out, double less) {
  out[threadIdx.x] = sqrt(in[threadIdx.x] - less);  // @root
}

template <class Real> __global__ void power(const float* in, float* out, Real less, Real exponent) {
  out[threadIdx.x] = pow(in[threadIdx.x] - less, exponent);  // @power
}

__global__ void gamma_curve(const float* in, float* out, float less) {
  out[threadIdx.x] = powf(in[threadIdx.x] - less, 2.2f);  // @gamma
}

// Of a thread's four values, only the second is bad.
template <bool POWER> __global__ void unrolled(const float4* in, float4* out, float less, float exponent) {
  const auto map = [&](float x) { return POWER ? powf(x, exponent) : log10f(x); };  // @unrolled
  const float4 x = in[threadIdx.x + 1];
  out[threadIdx.x] = {map(x.x), map(x.y - less), map(x.z), map(x.w)};
}

template <class Real> __global__ void exponential(const float* in, Real* out, Real more) {
  out[threadIdx.x] = exp(in[threadIdx.x] + more);  // @exponential
}

__global__ void logarithm(const float* in, float* out, float more) {
  out[threadIdx.x] = logf(in[threadIdx.x] + more);  // @log
}

__global__ void grow(float* values, float factor) {
  for (int round = 0; round < 50; round++) values[threadIdx.x] *= factor;  // @grow
}

__global__ void shrink(const float* in, __half* out, float scale) {
  out[threadIdx.x] = __float2half(in[threadIdx.x] * scale);  // @half
}

__global__ void relay(const float* in, float* out, float epsilon) {
  __shared__ float part[32];
  part[threadIdx.x] = 1.0f / (in[threadIdx.x] + epsilon - 5.0f);  // @relay
  __syncthreads();
  if (threadIdx.x == 0) out[0] = part[5] + part[6];
}

__device__ float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

__global__ void softmax(const float* in, float* out, float shift) {
  const float power = exp2f(5.0f * in[threadIdx.x] - shift);  // @softmax
  const float sum = warp_sum(power);
  const float share = power / sum;
  const float spread = power - sum;
  out[threadIdx.x] = share + 1e-30f * spread;
}

// One lane's Inf becomes a NaN in all the others.
__global__ void standardise(const float* in, float* out, float epsilon) {
  const float own = in[threadIdx.x];
  const float sum = warp_sum(1.0f / (own - 7.0f + epsilon));  // @standardise
  const float centred = own - sum;
  out[threadIdx.x] = centred / sum;
}

// The first thread makes several that come to no harm, and then one that does.
__global__ void crowded(const float* in, float* out, float epsilon) {
  const float x = in[threadIdx.x];
  const float gate = fminf(exp2f(200.0f - 100.0f * x), 1.0f);
  const float capped = fminf(2.0f / x, 10.0f);
  const float damped = 1.0f / (x + rsqrtf(x));
  const float floored = fmaxf(__log2f(x), -20.0f);
  const float ratio = 3.0f / (x + epsilon);  // @crowded
  out[threadIdx.x] = gate + capped + damped + floored + ratio;
}

// The same, with the harmful one first.
__global__ void buried(const float* in, float* out, float epsilon) {
  const float x = in[threadIdx.x];
  const float ratio = 3.0f / (x + epsilon);  // @buried
  const float gate = fminf(exp2f(200.0f - 100.0f * x), 1.0f);
  const float capped = fminf(2.0f / x, 10.0f);
  const float damped = 1.0f / (x + rsqrtf(x));
  const float floored = fmaxf(__log2f(x), -20.0f);
  out[threadIdx.x] = gate + capped + damped + floored + ratio;
}

// Its exponentials overflow, to no harm, and it passes on whatever NaN it is given.
__global__ void gated(const float* in, float* out) {
  const float x = in[threadIdx.x];
  out[threadIdx.x] *= 1.0f / (1.0f + expf(100.0f * x)) + x / (1.0f + __expf(200.0f * x));
}

__global__ void clamped(const float* in, float* out) {
  out[threadIdx.x] = fmaxf(1.0f / in[threadIdx.x], 0.5f);  // @clamped
}

__global__ void harmless(const float* in, float* out) {
  const float x = in[threadIdx.x];
  out[threadIdx.x] = fminf(1.0f / x, 10.0f) + 1.0f / (1.0f + expf(100.0f * x));
  out[32 + threadIdx.x] = threadIdx.x % 2 ? x : -INFINITY;
  out[64 + threadIdx.x] = expf(out[32 + threadIdx.x] - 40.0f) + logf(x + 1.0f) + powf(x, 0.5f) + acosf(x / 31.0f);
}

template <class T> static void pass_along(float* out) {
  T *first, *second;
  cudaMalloc(&first, 32 * sizeof(T)), cudaMalloc(&second, 32 * sizeof(T));
  set<<<1, 32>>>(first);
  if constexpr (sizeof(T) == sizeof(Padded)) end<<<1, 32>>>(first);
  move<<<1, 32>>>(first, second), use<<<1, 32>>>(second, out);
  cudaFree(first), cudaFree(second);
}

int main(int words_given, char** words) {
  start(words_given, words);
  float *in, *out, *fresh;
  cudaMalloc(&in, N * sizeof(float));
  cudaMalloc(&out, N * sizeof(float));
  cudaMalloc(&fresh, N * sizeof(float));
  count_up(in, N), count_up(out, N);

  SCENARIO("short-copy") count_up(fresh, N - bug), twice<<<4, 256>>>(fresh, out, N);
  SCENARIO("short-fill") cudaMemset(fresh, 0, N * sizeof(float) - bug), twice<<<4, 256>>>(fresh, out, N);
  SCENARIO("short-kernel") fill<<<4, 256>>>(fresh, N - 10 * bug), twice<<<4, 256>>>(fresh, out, N);
  SCENARIO("copied") count_up(fresh, N - bug), copy<<<4, 256>>>(reinterpret_cast<int*>(fresh), reinterpret_cast<int*>(out), N);
  SCENARIO("count") cudaMemset(fresh, 0, bug ? 0 : 16), count<<<1, 32>>>(reinterpret_cast<int*>(fresh));
  SCENARIO("shared") total<<<1, 64>>>(in, out, 64 - 4 * bug);
  SCENARIO("pooled") {
    float* pooled;
    cudaMallocAsync(&pooled, N * sizeof(float), 0);
    cudaMemsetAsync(pooled, 0, (N - bug) * sizeof(float));
    twice<<<4, 256>>>(pooled, out, N);
    cudaFreeAsync(pooled, 0);
  }
  SCENARIO("padding") pass_along<Padded>(out), pass_along<Packed>(out + 32);

  SCENARIO("divide") divide<<<1, 32>>>(in, out, bug ? 0.0f : 1e-6f);
  SCENARIO("root") root<<<1, 32>>>(in, reinterpret_cast<double*>(out), 0.25 * bug);
  SCENARIO("power") power<float><<<1, 32>>>(in, out, bug * 0.5f, 1.5f);
  SCENARIO("power-f64") power<double><<<1, 32>>>(in, out, bug * 0.5, 1.5);
  SCENARIO("gamma") gamma_curve<<<1, 32>>>(in, out, bug * 0.5f);
  float4 *in4 = reinterpret_cast<float4*>(in), *out4 = reinterpret_cast<float4*>(out);
  SCENARIO("unrolled-log") unrolled<false><<<1, 32>>>(in4, out4, bug * 7.5f, 0);
  SCENARIO("unrolled-power") unrolled<true><<<1, 32>>>(in4, out4, bug * 7.5f, 1.5f);
  SCENARIO("exp") exponential<float><<<1, 1>>>(in, out, bug * 100.5f);
  SCENARIO("exp-far") exponential<float><<<1, 1>>>(in, out, bug * 300.0f);
  SCENARIO("exp-f64") exponential<double><<<1, 1>>>(in, reinterpret_cast<double*>(out), bug * 800.0);
  SCENARIO("log") logarithm<<<1, 32>>>(in, out, 1 - bug);
  SCENARIO("grow") grow<<<1, 32>>>(out, bug ? 10.0f : 1.0f);
  SCENARIO("half") shrink<<<1, 32>>>(in, reinterpret_cast<__half*>(out), bug ? 3000.0f : 1.0f);
  SCENARIO("relay") relay<<<1, 32>>>(in, out, bug ? 0.0f : 0.5f);
  SCENARIO("softmax") softmax<<<1, 32>>>(in, out, bug ? 0.0f : 155.0f);
  SCENARIO("standardise") standardise<<<1, 32>>>(in, out, bug ? 0.0f : 0.5f);
  SCENARIO("crowded") crowded<<<1, 32>>>(in, out, bug ? 0.0f : 0.5f);
  SCENARIO("buried") buried<<<1, 32>>>(in, out, bug ? 0.0f : 0.5f);
  SCENARIO("gated") cudaMemset(out, 0xff, N * sizeof(float)), gated<<<1, 32>>>(in, out);
  SCENARIO("clamped") clamped<<<1, 32>>>(in + 1 - bug, out);
  SCENARIO("harmless") harmless<<<1, 32>>>(in, out);
  cudaFree(fresh), cudaFree(in);
  finish(out, N * sizeof(float));
  cudaFree(out);
}
