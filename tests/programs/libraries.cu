// NVIDIA's libraries, which need a GPU: `libraries SCENARIO [fixed]`.
#include <cublas_v2.h>
#include <cuda.h>
#include <cusolverDn.h>

#include "memory/scenario.h"

__global__ void diagonal(float* matrix) { matrix[threadIdx.x * (blockDim.x + 1)] = 4.0f; }

__global__ void first(const float* in, float* out) { *out = in[0] * 2; }

template <class T> T* zeros(size_t count) {
  T* values;
  cudaMalloc(&values, count * sizeof(T)), cudaMemset(values, 0, count * sizeof(T));
  return values;
}

int main(int count, char** words) {
  start(count, words);
  SCENARIO("product") {
    const int m = 64, n = 16384, k = 64;
    const float one = 1, zero = 0;
    cublasHandle_t blas;
    cublasCreate(&blas);
    float *a = zeros<float>(m * k), *b = zeros<float>(k * n), *c = zeros<float>(m * n);
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, a, m, b, bug ? n : k, &zero, c, m);  // @product
  }
  SCENARIO("refused") {
    const int rows = 24, columns = 96;
    const double one = 1, zero = 0;
    cublasHandle_t blas;
    cublasCreate(&blas);
    double *a = zeros<double>(rows * columns), *x = zeros<double>(columns), *y = zeros<double>(rows);
    cublasDgemv(blas, CUBLAS_OP_N, rows, columns, &one, a, bug ? rows - 1 : rows, x, 1, &zero, y, 1);  // @refused
  }
  SCENARIO("tensor-map") {
    const cuuint64_t sizes[] = {64, 32ull + bug}, strides[] = {64 * sizeof(float)};
    const cuuint32_t tile[] = {16, 16}, steps[] = {1, 1};
    float* image = zeros<float>(64 * 32);
    CUtensorMap map;
    cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, image, sizes, strides, tile, steps, {}, {}, {}, {});  // @tensor-map
    first<<<1, 1>>>(image, image);
  }
  SCENARIO("factor") {
    const int n = 12;
    int scratch = 0;
    float* matrix = zeros<float>(n * n);
    diagonal<<<1, n>>>(matrix);
    cusolverDnHandle_t solver;
    cusolverDnCreate(&solver);
    cusolverDnSpotrf_bufferSize(solver, CUBLAS_FILL_MODE_LOWER, n, matrix, n, &scratch);
    cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, n, matrix, n, zeros<float>(scratch + 1), scratch, zeros<int>(1));
  }
  SCENARIO("batched") {
    const int n = 8;
    const float one = 1, zero = 0;
    float *a = zeros<float>(n * n), *c, **tables = zeros<float*>(2);
    cudaMalloc(&c, n * n * sizeof(float));
    float* rows[] = {a, c};
    cudaMemcpy(tables, rows, sizeof rows, cudaMemcpyHostToDevice);
    cublasHandle_t blas;
    cublasCreate(&blas);
    cublasSgemmBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, tables, n, tables, n, &zero, tables + 1, n, 1);
    first<<<1, 1>>>(c, a);
  }
  return cudaDeviceSynchronize() ? 3 : 0;
}
