// cuBLAS's matrix products, each with one mistake: `products SCENARIO [fixed]`.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <cmath>

#include "memory/scenario.h"

constexpr int SIDE = 24, ALL = SIDE * SIDE;
const float ONE = 1, ZERO = 0;
cublasHandle_t blas;

__global__ void twice(float* values, int index) { values[index] *= 2; }  // @twice

// Only the first `written` of its elements are.
template <class T = float> T* matrix(float value, int written = ALL, int count = ALL) {
  T* start;
  std::vector<T> values(written, T(value));
  cudaMalloc(&start, count * sizeof(T));
  cudaMemcpy(start, values.data(), written * sizeof(T), cudaMemcpyHostToDevice);
  return start;
}

#define MULTIPLY(a, b, beta, c) cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, SIDE, &ONE, a, SIDE, b, SIDE, beta, c, SIDE)

// Three products of 8 × 8, from bands that lie side by side, as the heads of attention do.
#define BANDS(a, b, c, count)                                                                                                \
  cublasGemmStridedBatchedEx_64(blas, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &ONE, a, CUDA_R_16F, SIDE, 8, b, CUDA_R_16F, SIDE, 8, \
                                &ZERO, c, CUDA_R_16F, SIDE, 8, count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)

void with_bias(float* a, float* bias, float* d) {
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t square;
  const auto epilogue = CUBLASLT_EPILOGUE_BIAS;
  cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
  cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
  cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, SIDE, SIDE, SIDE);
  cublasLtMatmul((cublasLtHandle_t)blas, product, &ONE, a, square, a, square, &ZERO, d, square, d, square, nullptr, nullptr, 0, 0);  // @bias
}

int main(int count, char** words) {
  start(count, words);
  cublasCreate(&blas);
  cudaStream_t streams[2];
  for (cudaStream_t& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  float *ones = matrix(1), *result = matrix(0, 0);
  SCENARIO("short") {
    float* b = matrix(1, ALL - bug, ALL - bug);
    MULTIPLY(ones, b, &ZERO, result);  // @short
  }
  SCENARIO("refused") {
    cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, 8, 8, SIDE, &ONE, ones, bug ? 8 : SIDE, ones, SIDE, &ZERO, result, 8);  // @refused
  }
  SCENARIO("factor") {
    float* b = matrix(1, ALL - 5 * bug);
    MULTIPLY(ones, b, &ZERO, result);  // @factor
  }
  SCENARIO("sum") MULTIPLY(ones, ones, bug ? &ONE : &ZERO, result);  // @sum
  SCENARIO("band") {
    __half *a = matrix<__half>(1, 7 * SIDE + 16), *b = matrix<__half>(1), *c = matrix<__half>(0, 0);
    BANDS(a, b, c, 2 + bug);  // @band
  }
  SCENARIO("bias") with_bias(ones, matrix(1, SIDE - bug), result);
  SCENARIO("twice") {
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE - bug, SIDE, &ONE, ones, SIDE, ones, SIDE, &ZERO, result, SIDE);
    twice<<<1, 1>>>(result, ALL - 1);
  }
  SCENARIO("overflow") {
    __half *a = matrix<__half>(bug ? 100 : 50), *c = matrix<__half>(0);
    BANDS(a, a, c + SIDE, 3);  // @overflow
    // It is only passed on here.
    BANDS(c + SIDE, matrix<__half>(0.125), matrix<__half>(0, 0), 3);
  }
  SCENARIO("cancel") {
    float* a = matrix(bug ? INFINITY : 1);
    MULTIPLY(a, matrix(0), &ZERO, result);  // @cancel
  }
  SCENARIO("innocent") {
    float *missing = matrix(NAN), *mask = matrix(-INFINITY), *scalars = matrix(0, 2);
    MULTIPLY(ones, missing, &ZERO, result);
    MULTIPLY(ones, ones, &ONE, mask);
    with_bias(ones, missing, result);
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &ZERO, matrix(0, 0), 8, matrix(0, 0), 8, &ZERO, result, 8);
    cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, scalars, ones, 8, ones, 8, scalars + 1, matrix(0, 0), 8);
  }
  SCENARIO("streams") {
    cudaDeviceSynchronize();
    cublasSetStream(blas, streams[0]);
    MULTIPLY(ones, ones, &ZERO, result);
    twice<<<1, 1, 0, streams[bug]>>>(ones, 5);  // @streams
  }
  SCENARIO("halves") {
    __half *a = matrix<__half>(1), *c = matrix<__half>(0);
    cudaDeviceSynchronize();
    for (int half = 0; half < 2; half++) {
      cublasSetStream(blas, streams[half]);
      BANDS(a, a, c + half * (bug ? 8 : 16), 2 - half);  // @halves
    }
  }
  return cudaDeviceSynchronize() ? 3 : 0;
}
