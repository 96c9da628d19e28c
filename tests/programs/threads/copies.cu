// Asynchronous copies whose memory is used too early. Each fixed version is what the finding's advice says.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/ptx>

#include "../memory/scenario.h"

#pragma nv_diag_suppress static_var_with_dynamic_init
namespace cg = cooperative_groups;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

constexpr int THREADS = 64, ROUNDS = 14, STAGES = 3;
#define KERNEL(name) template <bool BUG> __global__ void name(int* x, const int* in)
#define T int(threadIdx.x)
#define I int(blockIdx.x * THREADS + T)

KERNEL(own) {
  __shared__ int tile[THREADS];
  __pipeline_memcpy_async(&tile[T], &in[I], 4);
  __pipeline_commit();
  if (!BUG) __pipeline_wait_prior(0);
  x[I] = tile[T];  // @own
}

KERNEL(others) {
  __shared__ int4 tile[8];
  if (T >= THREADS - 8) __pipeline_memcpy_async(&tile[T % 8], &in[T % 8 * 4], 16);
  __pipeline_commit();
  if (!BUG) __pipeline_wait_prior(0);
  __syncthreads();
  if (T < 32) x[I] = reinterpret_cast<int*>(tile)[T];  // @others
}

KERNEL(uncommitted) {
  __shared__ int tile[THREADS];
  __pipeline_memcpy_async(&tile[T], &in[I], 4);
  if (!BUG) __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  x[I] = tile[T ^ 32];  // @uncommitted
}

// The first warp waits only after the barrier, and the second reads once it has.
KERNEL(late) {
  __shared__ int tile[32];
  if (T < 32) __pipeline_memcpy_async(&tile[T], &in[I], 4);
  __pipeline_commit();
  __syncthreads();
  if (T >= 32) __nanosleep(200'000);
  __pipeline_wait_prior(0);
  if (!BUG) __syncthreads();
  x[I] = tile[T % 32];  // @late
}

KERNEL(no_barrier) {
  __shared__ int tile[THREADS];
  __pipeline_memcpy_async(&tile[T], &in[I], 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (!BUG) __syncthreads();
  x[I] = tile[T ^ 32];  // @no-barrier
}

KERNEL(overwritten) {
  __shared__ int tile[THREADS];
  __pipeline_memcpy_async(&tile[T], &in[I], 4);
  __pipeline_commit();
  if (!BUG) __pipeline_wait_prior(0);
  if (T == 3) tile[T] = 0;  // @overwritten
  __pipeline_wait_prior(0);
  __syncthreads();
  x[I] = tile[T ^ 1];
}

// The wait leaves one group too many. What the first group brings is read in every round.
KERNEL(stages) {
  __shared__ int bias[THREADS], tiles[STAGES][THREADS];
  __pipeline_memcpy_async(&bias[T], &in[T], 4);
  __pipeline_commit();
  int sum = 0;
  for (int round = 1 - STAGES; round < ROUNDS; round++) {
    if (round >= 0) {
      __pipeline_wait_prior(STAGES - 2 + BUG);
      __syncthreads();
    }
    const int ahead = round + STAGES - 1;
    if (ahead < ROUNDS) __pipeline_memcpy_async(&tiles[ahead % STAGES][T], &in[ahead * THREADS + T], 4);
    __pipeline_commit();
    if (round >= 0) sum += bias[T ^ 33];
    if (round >= 0) sum += tiles[round % STAGES][T ^ 33];  // @stages
  }
  x[I] = sum;
}

// Only the last round is short of a group, since nothing is committed behind it.
KERNEL(tail) {
  __shared__ int tiles[2][THREADS];
  auto pipe = cuda::make_pipeline();
  int sum = 0;
  for (int round = -1; round < ROUNDS; round++) {
    const bool has_next = round + 1 < ROUNDS;
    if (has_next) {
      pipe.producer_acquire();
      cuda::memcpy_async(&tiles[(round + 1) % 2][T], &in[(round + 1) * THREADS + T], cuda::aligned_size_t<4>(4), pipe);
      pipe.producer_commit();
    }
    if (round < 0) continue;
    if (BUG || has_next) cuda::pipeline_consumer_wait_prior<1>(pipe);
    else cuda::pipeline_consumer_wait_prior<0>(pipe);
    __syncthreads();
    sum += tiles[round % 2][T ^ 33];  // @tail
    __syncthreads();
  }
  x[I] = sum;
}

// One stage more is under way than there are buffers.
KERNEL(overtaken) {
  __shared__ int tiles[STAGES][THREADS];
  auto pipe = cuda::make_pipeline();
  int sum = 0;
  for (int round = 0, fetched = 0; round < ROUNDS; round++) {
    for (; fetched < ROUNDS && fetched < round + STAGES + BUG; fetched++) {
      cuda::memcpy_async(&tiles[fetched % STAGES][T], &in[fetched * THREADS + T], cuda::aligned_size_t<4>(4), pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    sum += tiles[round % STAGES][T];  // @overtaken
  }
  x[I] = sum;
}

KERNEL(group) {
  __shared__ alignas(16) int tile[THREADS];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, tile, in, cuda::aligned_size_t<16>(sizeof tile));
  if (BUG) block.sync();
  else cg::wait(block);
  x[I] = tile[T];  // @group
}

KERNEL(block_pipeline) {
  __shared__ alignas(16) int tiles[2][THREADS];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  int sum = 0;
  for (int round = 0, fetched = 0; round < (BUG ? 1 : ROUNDS); round++) {
    for (; fetched < ROUNDS && fetched < round + 2; fetched++) {
      pipe.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], &in[fetched * THREADS], cuda::aligned_size_t<4>(4 * THREADS), pipe);
      pipe.producer_commit();
    }
    if (BUG) block.sync();
    else pipe.consumer_wait();
    sum += tiles[round % 2][T ^ 33];  // @block-pipeline
    pipe.consumer_release();
  }
  x[I] = sum;
}

// With an alignment of 16 it is a bulk copy. Only the last round lacks its wait.
template <bool BUG, int ALIGNMENT> __device__ void through_barrier(int* x, const int* in) {
  __shared__ alignas(16) int tile[THREADS];
  __shared__ Barrier barrier;
  auto block = cg::this_thread_block();
  if (T == 0) init(&barrier, THREADS);
  block.sync();
  int sum = 0;
  for (int round = 0; round < 3; round++) {
    cuda::memcpy_async(block, tile, &in[round * THREADS], cuda::aligned_size_t<ALIGNMENT>(sizeof tile), barrier);
    if (BUG && round == 2) block.sync();
    else barrier.arrive_and_wait();
    sum += tile[T ^ 33];  // @barrier @bulk
    block.sync();
  }
  if (BUG) barrier.arrive_and_wait();
  x[I] = sum;
}

KERNEL(barrier) { through_barrier<BUG, 4>(x, in); }
KERNEL(bulk) { through_barrier<BUG, 16>(x, in); }

#if __CUDA_ARCH__ >= 900
#define ON_HOPPER(...) __VA_ARGS__
#else
#define ON_HOPPER(...)
#endif

// One thread of the last warp copies and waits.
KERNEL(one_waits) {
  __shared__ alignas(16) int tile[THREADS];
  __shared__ Barrier barrier;
  if (T == THREADS - 1) {
    init(&barrier, 1);
    ON_HOPPER(cuda::ptx::fence_proxy_async());
    cuda::memcpy_async(tile, in, cuda::aligned_size_t<16>(sizeof tile), barrier);
  }
  __syncthreads();
  if (T == THREADS - 1) barrier.arrive_and_wait();
  if (!BUG) __syncthreads();
  if (T < 32) x[I] = tile[T];  // @one-waits
}

// The first warp may read before the copy has even begun.
KERNEL(early) {
  __shared__ alignas(16) int tile[THREADS];
  __shared__ Barrier barrier;
  if (T == 0) init(&barrier, THREADS);
  ON_HOPPER(cuda::ptx::fence_proxy_async());
  __syncthreads();
  if (T == THREADS - 1) cuda::memcpy_async(tile, in, cuda::aligned_size_t<16>(sizeof tile), barrier);
  if (!BUG) barrier.arrive_and_wait();
  if (T < 32) x[I] = tile[T];  // @early
  if (BUG) barrier.arrive_and_wait();
}

// The second warp fills two stages, which the first hands back through barriers of their own.
__global__ void roles(int* x, const int* in) {
  __shared__ alignas(16) int tiles[2][THREADS];
  __shared__ Barrier full[2], empty[2];
  if (T < 2) init(&full[T], 33), init(&empty[T], 33);
  ON_HOPPER(cuda::ptx::fence_proxy_async());
  __syncthreads();
  int sum = 0;
  for (int round = 0; round < ROUNDS && T <= 32; round++) {
    if (T == 32) {
      empty[round % 2].arrive_and_wait();
      cuda::memcpy_async(tiles[round % 2], &in[round * THREADS], cuda::aligned_size_t<16>(4 * THREADS), full[round % 2]);
      (void)full[round % 2].arrive();
      continue;
    }
    if (round == 0) (void)empty[0].arrive(), (void)empty[1].arrive();
    full[round % 2].arrive_and_wait();
    sum += tiles[round % 2][T];
    (void)empty[round % 2].arrive();
  }
  x[I] = sum;
}

__device__ __forceinline__ void send(int* to, int* tile) {
  ON_HOPPER(cuda::ptx::fence_proxy_async());
  __syncthreads();
  ON_HOPPER(if (T == 0) cuda::ptx::cp_async_bulk(cuda::ptx::space_global, cuda::ptx::space_shared, to, tile, 4 * THREADS));
  ON_HOPPER(cuda::ptx::cp_async_bulk_commit_group());
}

KERNEL(source) {
  __shared__ alignas(16) int tile[THREADS];
  for (int round = 0; round < 3; round++) {
    tile[T] = in[T] + round;  // @source
    send(&x[(3 * blockIdx.x + round) * THREADS], tile);
    ON_HOPPER(if (!BUG) cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>()));
    __syncthreads();
  }
  ON_HOPPER(cuda::ptx::cp_async_bulk_wait_group(cuda::ptx::n32_t<0>()));
}

KERNEL(stored) {
  __shared__ alignas(16) int tile[THREADS];
  tile[T] = in[T] + 1;
  send(&x[I - T], tile);
  ON_HOPPER(if (BUG) cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>()));
  ON_HOPPER(if (!BUG) cuda::ptx::cp_async_bulk_wait_group(cuda::ptx::n32_t<0>()));
  __syncthreads();
  x[500 + I] = x[I ^ 33];  // @stored
}

int main(int argc, char** argv) {
  start(argc, argv);
  int *x, *in;
  cudaMalloc(&x, N * sizeof(int));
  cudaMalloc(&in, N * sizeof(int));
  count_up(x, N), count_up(in, N);
#define RUN(name, kernel) SCENARIO(name)(bug ? kernel<true> : kernel<false>)<<<3, THREADS>>>(x, in);
  // What one launch leaves must mean nothing to the next.
  for (int launch = 0; launch < 2; launch++) {
    RUN("own", own) RUN("others", others) RUN("uncommitted", uncommitted) RUN("late", late) RUN("no-barrier", no_barrier)
    RUN("overwritten", overwritten) RUN("stages", stages) RUN("tail", tail) RUN("group", group)
    RUN("block-pipeline", block_pipeline) RUN("barrier", barrier) RUN("bulk", bulk) RUN("one-waits", one_waits)
    RUN("overtaken", overtaken) RUN("early", early) RUN("source", source) RUN("stored", stored)
    SCENARIO("roles") roles<<<3, THREADS>>>(x, in);
  }
  return finish(x, N * sizeof(int));
}
