// Tensor cores' loads and stores that leave their matrix, each on the line that is marked with its name.
#include <mma.h>

#include "scenario.h"

using namespace nvcuda::wmma;

__global__ void multiply(const half* a, const half* b, float* c, int row, int column, int stride) {
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0.0f);
  for (int k = 0; k < 32; k += 16) {
    load_matrix_sync(left, a + row * 32 + k, 32);  // @left
    load_matrix_sync(right, b + column * 32 + k, 32);  // @right
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c, sum, stride, mem_row_major);  // @product
}

__global__ void nibbles(const char* a, int* out) {
  fragment<matrix_a, 8, 8, 32, experimental::precision::u4, row_major> left;
  load_matrix_sync(left, a, 64);  // @nibbles
  out[threadIdx.x] = left.x[0];
}

template <int ROUNDS> __global__ void staged(float* c, int row) {
  __shared__ __align__(32) half stage[16 * 16];
  for (int i = threadIdx.x; i < 16 * 16; i += 32) stage[i] = i % 5;
  __syncwarp();
  fragment<accumulator, 16, 16, 16, half> tile;
#pragma unroll
  for (int round = 0; round < ROUNDS; round++) {
    load_matrix_sync(tile, stage + row * 16, 16, mem_row_major);  // @staged
    c[round + threadIdx.x] = tile.x[0];
    __syncwarp();
  }
}

// Only the first 16 lanes name a row, so the others' addresses may lead anywhere.
__global__ void lanes(unsigned* out, int first) {
  __shared__ uint4 stage[16];
  if (threadIdx.x < 16) stage[threadIdx.x] = make_uint4(threadIdx.x, 1, 2, 3);
  __syncwarp();
  unsigned x, y;
#define LOAD "{ .reg .b64 at; cvta.to.shared.u64 at, %2; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [at]; }"
  asm volatile(LOAD : "=r"(x), "=r"(y) : "l"(stage + first + threadIdx.x));  // @lanes
  out[threadIdx.x] = x + y;
}

int main(int count, char** words) {
  start(count, words);
  half *a, *b;
  float* c;
  constexpr int C = 15 * 64 + 96;
  cudaMalloc(&a, 40 * 32 * sizeof(half));
  cudaMalloc(&b, 24 * 32 * sizeof(half));
  cudaMalloc(&c, C * sizeof(float));
  const std::vector<half> ones(40 * 32, 1.0f);
  cudaMemcpy(a, ones.data(), 40 * 32 * sizeof(half), cudaMemcpyHostToDevice);
  cudaMemcpy(b, ones.data(), 24 * 32 * sizeof(half), cudaMemcpyHostToDevice);
  count_up(c, C);

  SCENARIO("rows") multiply<<<1, 32>>>(a, b, c, 24 + bug, 8, 64);
  SCENARIO("columns") multiply<<<1, 32>>>(a, b, c, 24, 8 + bug, 64);
  SCENARIO("stride") multiply<<<1, 32>>>(a, b, c, 0, 0, bug ? 72 : 64);
  SCENARIO("nibbles") nibbles<<<1, 32>>>(reinterpret_cast<char*>(a + 40 * 32) - 32 * (8 - bug), reinterpret_cast<int*>(c));
  SCENARIO("staged") staged<1><<<1, 32>>>(c, bug);
  SCENARIO("unrolled") staged<200><<<1, 32>>>(c, 0);
  SCENARIO("lanes") lanes<<<1, 32>>>(reinterpret_cast<unsigned*>(c), bug);
  SCENARIO("freed-tile") {
    if (bug) cudaFree(b);
    multiply<<<1, 32>>>(a, b, c, 0, 0, 16);
  }
  SCENARIO("halves") {
    cudaStream_t streams[2];
    for (cudaStream_t& stream : streams) cudaStreamCreate(&stream);
    for (int i = 0; i < 2; i++) multiply<<<1, 32, 0, streams[i]>>>(a, b, c + 16 * i, 0, 0, 64);
  }
  return finish(c, C * sizeof(float));
}
