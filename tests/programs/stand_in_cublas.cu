// Stands in for a few of cuBLAS's functions on the simulator, which cannot run the real ones. It knows only floats and halves.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstring>

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasPointerMode_t mode = CUBLAS_POINTER_MODE_HOST;
};

namespace {

struct Matrix {
  const void* start;
  cudaDataType type;
  int64_t leading, stride;
  bool is_transposed;

  __device__ int64_t index(int row, int column) const {
    return blockIdx.z * stride + (is_transposed ? row * leading + column : column * leading + row);
  }
  __device__ float get(int row, int column) const {
    return type == CUDA_R_16F ? float(((const __half*)start)[index(row, column)]) : ((const float*)start)[index(row, column)];
  }
};

__global__ void product(Matrix a, Matrix b, Matrix c, Matrix d, Matrix bias, int k, float alpha, float beta) {
  const int row = threadIdx.x, column = blockIdx.x;
  float sum = 0;
  for (int i = 0; i < k && alpha != 0; i++) sum += alpha * a.get(row, i) * b.get(i, column);
  if (beta != 0) sum += beta * c.get(row, column);
  if (bias.start) sum += bias.get(row, 0);
  if (d.type == CUDA_R_16F) ((__half*)d.start)[d.index(row, column)] = sum;
  else ((float*)d.start)[d.index(row, column)] = sum;
}

// Each attribute has a word.
template <class T> uint64_t* words(T description) { return reinterpret_cast<uint64_t*>(description); }

template <class T> cublasStatus_t create(T* description, std::initializer_list<std::pair<int, uint64_t>> values) {
  *description = reinterpret_cast<T>(new uint64_t[64]());
  for (auto [which, value] : values) words(*description)[which] = value;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t copy(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), CUBLAS_STATUS_SUCCESS; }

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return copy(&handle->stream, &stream, 8); }
cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) { return copy(stream, &handle->stream, 8); }
cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) { return copy(&handle->mode, &mode, 4); }

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m,
                                             int64_t n, int64_t k, const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
                                             long long a_stride, const void* b, cudaDataType b_type, int64_t ldb, long long b_stride,
                                             const void* beta, void* c, cudaDataType c_type, int64_t ldc, long long c_stride,
                                             int64_t batches, cublasComputeType_t, cublasGemmAlgo_t) {
  if (lda < (transa ? k : m) || ldb < (transb ? n : k) || ldc < m) return CUBLAS_STATUS_INVALID_VALUE;
  float scalars[2];
  for (int i : {0, 1}) {
    if (handle->mode == CUBLAS_POINTER_MODE_HOST) copy(scalars + i, i ? beta : alpha, 4);
    else cudaMemcpy(scalars + i, i ? beta : alpha, 4, cudaMemcpyDeviceToHost);
  }
  const Matrix left{a, a_type, lda, a_stride, transa != 0}, right{b, b_type, ldb, b_stride, transb != 0}, out{c, c_type, ldc, c_stride};
  product<<<dim3(n, 1, batches), m, 0, handle->stream>>>(left, right, out, out, {}, k, scalars[0], scalars[1]);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
                           const float* alpha, const float* a, int lda, const float* b, int ldb, const float* beta, float* c, int ldc) {
  return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, a, CUDA_R_32F, lda, 0, b, CUDA_R_32F, ldb, 0, beta, c,
                                       CUDA_R_32F, ldc, 0, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows, uint64_t cols, int64_t ld) {
  return create(layout, {{CUBLASLT_MATRIX_LAYOUT_TYPE, type}, {CUBLASLT_MATRIX_LAYOUT_ROWS, rows}, {CUBLASLT_MATRIX_LAYOUT_COLS, cols},
                         {CUBLASLT_MATRIX_LAYOUT_LD, ld}, {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1}});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t, cudaDataType scale) {
  return create(description, {{CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale}, {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, -1}});
}

cublasStatus_t cublasLtMatrixLayoutGetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t which, void* to,
                                                size_t bytes, size_t*) {
  return copy(to, words(layout) + which, bytes);
}

cublasStatus_t cublasLtMatmulDescGetAttribute(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t which, void* to,
                                              size_t bytes, size_t*) {
  return copy(to, words(description) + which, bytes);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t which, const void* from,
                                              size_t bytes) {
  return copy(words(description) + which, from, bytes);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t stream) {
  const auto matrix = [](const void* start, cublasLtMatrixLayout_t layout) {
    return Matrix{start, cudaDataType(words(layout)[CUBLASLT_MATRIX_LAYOUT_TYPE]), int64_t(words(layout)[CUBLASLT_MATRIX_LAYOUT_LD])};
  };
  const Matrix bias = matrix((void*)words(description)[CUBLASLT_MATMUL_DESC_BIAS_POINTER], d_layout);
  product<<<words(d_layout)[CUBLASLT_MATRIX_LAYOUT_COLS], words(d_layout)[CUBLASLT_MATRIX_LAYOUT_ROWS], 0, stream>>>(
      matrix(a, a_layout), matrix(b, b_layout), matrix(c, c_layout), matrix(d, d_layout), bias,
      words(a_layout)[CUBLASLT_MATRIX_LAYOUT_COLS], *(const float*)alpha, *(const float*)beta);
  return CUBLAS_STATUS_SUCCESS;
}
