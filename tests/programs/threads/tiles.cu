// Tensor cores' tiles that race, or that nothing has written.
#include <cuda_pipeline.h>
#include <mma.h>

#include "../memory/scenario.h"

using namespace nvcuda::wmma;
using Sums = fragment<accumulator, 16, 16, 16, float>;

constexpr int TILE = 16 * 16;
#define KERNEL(name) template <bool BUG> __global__ void name(float* x, float* blank)
#define T int(threadIdx.x)

__device__ __forceinline__ unsigned shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Each warp squares a tile that both have filled.
KERNEL(filled) {
  __shared__ __align__(32) half stage[TILE];
  for (int i = T; i < TILE; i += 64) stage[i] = i % 3;  // @filled
  if (!BUG) __syncthreads();
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  Sums sums;
  fill_fragment(sums, 0);
  load_matrix_sync(left, stage, 16), load_matrix_sync(right, stage, 16);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(x + T / 32 * TILE, sums, 16, mem_row_major);
}

// The two tiles have their rows in turns, and each warp loads what it stores.
KERNEL(columns) {
  Sums sums;
  float* tile = x + T / 32 * 16;
  load_matrix_sync(sums, tile, 32, mem_row_major);
  for (float& sum : sums.x) sum += T;
  store_matrix_sync(BUG ? x + 512 + T / 32 * 8 : tile, sums, BUG ? 24 : 32, mem_col_major);  // @columns
}

KERNEL(drained) {
  __shared__ __align__(32) float stage[2 * TILE];
  Sums sums;
  fill_fragment(sums, T / 32);
  store_matrix_sync(stage + T / 32 * TILE, sums, 16, mem_row_major);  // @drained
  if (!BUG) __syncthreads();
  x[T] = stage[2 * TILE - 1 - 8 * T];
}

KERNEL(rows) {
  __shared__ uint4 stage[32];
  unsigned first = T, second = 2 * T;
  const unsigned own = shared(&stage[T / 32 * 16 + T % 16]), other = shared(&stage[(1 - T / 32) * 16 + T % 16]);
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(own), "r"(first), "r"(second));  // @rows
  if (!BUG) __syncthreads();
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(first), "=r"(second) : "r"(other));
  x[T] = first + second;
}

KERNEL(copied) {
  __shared__ __align__(32) float stage[TILE];
  __pipeline_memcpy_async(&stage[4 * T], &x[4 * T], 16);
  __pipeline_commit();
  if (!BUG) __pipeline_wait_prior(0);
  __syncthreads();
  Sums sums;
  load_matrix_sync(sums, stage, 16, mem_row_major);  // @copied
  x[500 + T] = sums.x[0];
}

// The last element of the tile is left out, and so is the padding of its rows.
KERNEL(short_fill) {
  __shared__ __align__(32) float stage[16][24];
  for (int i = T; i < TILE - BUG; i += 64) stage[i / 16][i % 16] = i;
  __syncthreads();
  Sums sums;
  load_matrix_sync(sums, stage[0], 24, mem_row_major);  // @short-fill
  x[T] = sums.x[0] + sums.x[7];
}

// The matrix has twelve rows, and nothing uses the others.
__global__ void edge(float* x) {
  __shared__ __align__(32) float stage[TILE];
  if (T < 48) __pipeline_memcpy_async(&stage[4 * T], &x[4 * T], 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  Sums sums;
  load_matrix_sync(sums, stage, 16, mem_row_major);
  x[500 + T] = sums.x[0];
}

KERNEL(blank_sums) {
  Sums sums;
  if (BUG) load_matrix_sync(sums, blank + T / 32 * TILE, 16, mem_row_major);  // @blank-sums
  else fill_fragment(sums, 0);
  x[T] = sums.x[0] + 1;
}

// A store writes the tile, and not the gaps between its rows.
KERNEL(gaps) {
  Sums sums;
  fill_fragment(sums, 1);
  if (T < 32) store_matrix_sync(blank, sums, 20, mem_row_major);
  __syncthreads();
  for (int i = T; i < TILE; i += 64) x[i] = 2 * blank[i / 16 * 20 + i % 16 + BUG];  // @gaps
}

KERNEL(half_stored) {
  __shared__ uint4 stage[16];
  unsigned first = T, second = T;
  const unsigned row = shared(&stage[T % 16]);
  if (T >= 32) return;
  if (BUG) asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" ::"r"(row), "r"(first));
  else asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %1};" ::"r"(row), "r"(first));
  __syncwarp();
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(first), "=r"(second) : "r"(row));  // @half-stored
  x[T] = first + second;
}

int main(int argc, char** argv) {
  start(argc, argv);
  float *x, *blank;
  cudaMalloc(&x, N * sizeof(float));
  cudaMalloc(&blank, N * sizeof(float));
  count_up(x, N);
#define RUN(name, kernel) SCENARIO(name)(bug ? kernel<true> : kernel<false>)<<<1, 64>>>(x, blank);
  RUN("filled", filled) RUN("columns", columns) RUN("drained", drained) RUN("rows", rows) RUN("copied", copied)
  RUN("short-fill", short_fill) RUN("blank-sums", blank_sums) RUN("gaps", gaps) RUN("half-stored", half_stored)
  SCENARIO("edge") edge<<<1, 64>>>(x);
  return finish(x, N * sizeof(float));
}
