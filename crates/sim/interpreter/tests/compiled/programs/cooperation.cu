// Threads that meet or wait for each other.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>

namespace cg = cooperative_groups;

extern "C" __global__ void count_under_lock(int* lock, volatile int* count) {
    while (atomicCAS(lock, 0, 1) != 0) {
    }
    __threadfence();
    *count = *count + 1;
    __threadfence();
    atomicExch(lock, 0);
}

// Each thread waits for the one after it, which is the opposite of the order in which they start.
extern "C" __global__ void pass_backwards(volatile int* turn, int* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, rank = gridDim.x * blockDim.x - 1 - i;
    while (*turn != rank) {
    }
    out[i] = rank;
    *turn = rank + 1;
}

extern "C" __global__ void wait_together(volatile unsigned char* flag, int* out) {
    __shared__ int seen;
    do {
        __syncthreads();
        if (threadIdx.x == 0) seen = *flag;
        __syncthreads();
    } while (!seen);
    atomicAdd(out, seen);
}

extern "C" __global__ void raise_flag(volatile unsigned char* flag) { *flag = 2; }

extern "C" __global__ void rotate_grid(int* values, int rounds) {
    cg::grid_group grid = cg::this_grid();
    for (int round = 0; round < rounds; round++) {
        int next = values[(grid.thread_rank() + 100) % grid.size()];
        grid.sync();
        values[grid.thread_rank()] = next;
        grid.sync();
    }
}

__device__ __noinline__ int swap_with_neighbour(int value) { return __shfl_xor_sync(~0u, value, 1); }

extern "C" __global__ void meet_apart(int* out) {
    int i = threadIdx.x, got;
    if (i % 2) got = swap_with_neighbour(10 * i) + 1;
    else got = 2 * swap_with_neighbour(i);
    out[i] = got;
}

extern "C" __global__ void reconverge(unsigned* out, const int* trips) {
    unsigned sum = 0;
    for (int trip = 0; trip < trips[threadIdx.x]; trip++) {
        if (trips[trip] % 3 == 0) continue;
        sum += trips[trip];
    }
    out[32 + threadIdx.x] = sum;
    out[threadIdx.x] = __activemask();
}

extern "C" __global__ void leave_early(int* out) {
    if (threadIdx.x % 7 == 0 || threadIdx.x / 32 == 1) return;
    out[threadIdx.x] = __syncthreads_count(threadIdx.x % 2);
}

extern "C" __global__ void use_groups(int* out) {
    __shared__ cg::block_tile_memory<128> scratch;
    cg::thread_block block = cg::this_thread_block(scratch);
    int i = block.thread_rank();
    out[i] = cg::reduce(cg::tiled_partition<64>(block), i, cg::plus<int>());
    out[i] += cg::reduce(cg::tiled_partition<8>(block), i, cg::greater<int>());
    if (i % 4 == 1) out[i] += cg::coalesced_threads().size();
}

extern "C" __global__ void reverse_asynchronously(const int* in, int* out) {
    extern __shared__ int4 storage[];
    int* staged = reinterpret_cast<int*>(storage);
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    cg::thread_block block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    block.sync();
    cuda::memcpy_async(block, staged, in, cuda::aligned_size_t<16>(blockDim.x * sizeof(int)), barrier);
    barrier.arrive_and_wait();
    out[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
    barrier.arrive_and_wait();
    __pipeline_memcpy_async(staged + threadIdx.x, in + threadIdx.x, sizeof(int), threadIdx.x % 2 ? 3 : 0);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[threadIdx.x] += staged[threadIdx.x];
}

extern "C" __global__ void wait_for_clock(long long* waited) {
    long long start = clock64();
    __nanosleep(20000);
    while (clock64() - start < 1000000) {
    }
    *waited = clock64() - start;
}

// The last block to finish adds up what the others left, and every thread reads back its own atomic.
extern "C" __global__ void count_and_collect(unsigned* bins, unsigned* finished, unsigned* total, unsigned* own) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(&bins[i * 7 % 64], 1);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0 && atomicInc(finished, ~0u) == gridDim.x - 1)
        for (int bin = 0; bin < 64; bin++) *total += bins[bin];
    if (own) {
        atomicAdd(&own[i], i);
        own[i] *= 2;
    }
}
