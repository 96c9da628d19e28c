// Ways of ordering threads that are right, and must get no finding. Each line of output has a result and its due value.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>

#include <cstdio>
#include <cuda/atomic>
#include <cuda/barrier>

namespace cg = cooperative_groups;

constexpr int BLOCKS = 6, THREADS = 128, ALL = BLOCKS * THREADS;
__device__ int data[2][ALL], flags[BLOCKS], result, lock;
__device__ unsigned tickets;

__global__ void tiles() {
  __shared__ int values[THREADS];
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int t = threadIdx.x;
  values[t] = 1;
  // Each tile meets a different number of times.
  for (int round = 0; round <= tile.meta_group_rank(); round++) tile.sync();
  int next = values[t ^ 1];
  __syncwarp();
  values[t] = cg::reduce(tile, next, cg::plus<int>());
  cg::this_thread_block().sync();
  atomicAdd(&result, values[THREADS - 1 - t]);
}

// Lane 0 never meets lane 3, but meets lanes that have.
__global__ void pairs() {
  __shared__ int values[4];
  int t = threadIdx.x;
  values[t] = t;
  __syncwarp(t < 2 ? 0x3 : 0xc);
  __syncwarp(t % 2 ? 0xa : 0x5);
  atomicAdd(&result, values[3 - t]);
}

__global__ void branches() {
  __shared__ int values[32];
  int t = threadIdx.x, other;
  if (t % 2) {
    values[t] = 1;
    __syncwarp();
    other = values[t - 1];
  } else {
    values[t] = 2;
    __syncwarp();
    other = values[t + 1] * 3;
  }
  atomicAdd(&result, other);
}

__device__ int count_below(int key, const int* keys, int count) {
  int below = 0;
  for (int step = 32; step && count; step /= 2) {
    int next = min(below + step, count);
    if (keys[next - 1] < key) below = next;
  }
  return below;
}

// The lanes of one warp are in two searches at once, each reading shared memory at its own line.
__global__ void merges() {
  __shared__ int keys[64];
  auto block = cg::this_thread_block();
  int t = threadIdx.x, evens = 1 + blockIdx.x % 31, odds = 32 - evens, even_place = 0, odd_place = 0;
  if (t < evens) keys[t] = 2 * t;
  if (t < odds) keys[32 + t] = 2 * t + 1;
  block.sync();
  if (t < evens) even_place = t + count_below(keys[t], keys + 32, odds);
  if (t < odds) odd_place = t + count_below(keys[32 + t], keys, evens);
  block.sync();
  if (t < evens) keys[even_place] = 2 * t;
  if (t < odds) keys[odd_place] = 2 * t + 1;
  block.sync();
  atomicAdd(&result, t == 0 || keys[t - 1] < keys[t]);
}

__global__ void bytes_apart() {
  __shared__ unsigned char values[THREADS];
  values[threadIdx.x] = threadIdx.x;
  reinterpret_cast<short*>(data[0])[blockIdx.x * THREADS + threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&result, *reinterpret_cast<volatile unsigned char*>(&values[5]));
}

__global__ void named_barriers() {
  __shared__ int values[32];
  int lane = threadIdx.x % 32, sum = 0;
  for (int round = 0; round < 80; round++) {
    if (threadIdx.x < 32) {
      if (round) asm volatile("bar.sync 2, 64;" ::: "memory");
      values[lane] = round;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      sum += values[31 - lane];
      if (round < 79) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
  if (threadIdx.x == 32) result = sum;
}

__global__ void staged() {
  __shared__ alignas(16) int values[THREADS];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  auto block = cg::this_thread_block();
  int t = threadIdx.x, sum = 0;
  data[0][blockIdx.x * THREADS + t] = 1;
  if (t == 0) init(&barrier, THREADS);
  block.sync();
  for (int round = 0; round < 3; round++) {
    cuda::memcpy_async(block, values, &data[0][blockIdx.x * THREADS], cuda::aligned_size_t<4>(sizeof values), barrier);
    barrier.arrive_and_wait();
    sum += values[THREADS - 1 - t];
    barrier.arrive_and_wait();
  }
  cg::memcpy_async(block, values, &data[0][blockIdx.x * THREADS], sizeof values);
  cg::wait(block);
  atomicAdd(&result, sum + values[t ^ 64]);
}

__global__ void whole_grid() {
  int i = cg::this_grid().thread_rank();
  data[0][i] = 0;
  for (int round = 0; round < 4; round++) {
    cg::this_grid().sync();
    data[1 - round % 2][i] = data[round % 2][(i + THREADS + 1) % ALL] + 1;
  }
  atomicAdd(&result, data[0][i]);
}

__global__ void last_block() {
  __shared__ bool is_last;
  data[0][blockIdx.x * THREADS + threadIdx.x] = 2;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(&tickets, BLOCKS) == BLOCKS - 1;
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  for (int i = threadIdx.x; i < ALL; i += THREADS) atomicAdd(&result, data[0][i]);
  if (threadIdx.x == 0) tickets = 0;
}

__global__ void locks() {
  for (bool done = false; !done;) {
    if (atomicCAS(&lock, 0, 1) == 0) {
      __threadfence();
      result += 1;
      __threadfence();
      *static_cast<volatile int*>(&lock) = 0;
      done = true;
    }
  }
}

__global__ void volatile_chain() {
  volatile int* ready = flags;
  if (threadIdx.x == 0 && blockIdx.x > 0) {
    while (ready[blockIdx.x - 1] != 1) {}
    __threadfence();
  }
  __syncthreads();
  data[0][threadIdx.x ^ blockIdx.x] = blockIdx.x ? data[0][threadIdx.x ^ blockIdx.x] + 1 : 1;
  __syncthreads();
  if (threadIdx.x == 0) {
    if (blockIdx.x == BLOCKS - 1) result = data[0][9];
    __threadfence();
    ready[blockIdx.x] = 1;
  }
}

// One warp hands a value to another, which hands it on to the next block.
__global__ void relay() {
  __shared__ int ready;
  cuda::atomic_ref<int, cuda::thread_scope_block> near(ready);
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    if (blockIdx.x > 0) {
      cuda::atomic_ref<int, cuda::thread_scope_device> before(flags[blockIdx.x - 1]);
      while (before.load(cuda::memory_order_acquire) != 2) {}
    }
    result += 1;
    near.store(1, cuda::memory_order_release);
  } else if (threadIdx.x == 32) {
    while (!near.load(cuda::memory_order_acquire)) {}
    cuda::atomic_ref<int, cuda::thread_scope_device>(flags[blockIdx.x]).store(2, cuda::memory_order_release);
  }
}

__global__ void swap_loop(int* sum) {
  int old = *sum, assumed;
  do {
    assumed = old;
    old = atomicCAS(sum, assumed, assumed + 2);
  } while (old != assumed);
}

__global__ void largest(int* best) {
  int value = blockIdx.x * THREADS + threadIdx.x;
  if (value > *static_cast<volatile int*>(best)) atomicMax(best, value);
}

// The launches before this one left their marks on the same words.
__global__ void again(int turn) { data[1][(blockIdx.x * THREADS + threadIdx.x + turn * 131) % ALL] = turn; }

static void show(const char* name, int due) {
  int value = -1, zero = 0;
  cudaError_t error = cudaMemcpyFromSymbol(&value, result, sizeof value);
  printf("%s %d %d\n", name, error == cudaSuccess ? value : -1, due);
  cudaMemcpyToSymbol(result, &zero, sizeof zero);
}

int main() {
  int* sum;
  cudaGetSymbolAddress(reinterpret_cast<void**>(&sum), result);
  tiles<<<BLOCKS, THREADS>>>(), show("tiles", 8 * ALL);
  pairs<<<1, 4>>>(), show("pairs", 6);
  branches<<<1, 32>>>(), show("branches", 80);
  merges<<<62, 32>>>(), show("merges", 62 * 32);
  bytes_apart<<<BLOCKS, THREADS>>>(), show("bytes", 5 * BLOCKS);
  named_barriers<<<1, 64>>>(), show("named", 79 * 40);
  staged<<<BLOCKS, THREADS>>>(), show("staged", 4 * ALL);
  cudaLaunchCooperativeKernel(whole_grid, BLOCKS, THREADS, nullptr), show("grid", 4 * ALL);
  last_block<<<BLOCKS, THREADS>>>(), show("last", 2 * ALL);
  locks<<<3, 40>>>(), show("locks", 120);
  volatile_chain<<<BLOCKS, THREADS>>>(), show("chain", BLOCKS);
  relay<<<BLOCKS, 64>>>(), show("relay", BLOCKS);
  swap_loop<<<2, 48>>>(sum), show("swap", 192);
  largest<<<BLOCKS, THREADS>>>(sum), show("largest", ALL - 1);
  for (int turn = 0; turn < 5; turn++) again<<<BLOCKS, THREADS>>>(turn);
  show("again", 0);
}
