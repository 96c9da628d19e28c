// Finds the least and the greatest value of each segment. `check-abi/src/watch.rs` says what the keys are.
// To make watch.ptx again, run tests/test_generated.py with CULPRIT_BLESS=1.
#include "../../../../check-abi/layout.h"

struct Cell {
  u64 keys[WATCH_SEGMENTS][2];
  u32 blocks_done;
};

// Samples in different streams may be taken at once.
__device__ Cell cells[WATCH_SAMPLES];

extern "C" __global__ void __launch_bounds__(WATCH_THREADS) culprit_watch(WatchJob job) {
  u32 number = 0;
#pragma unroll 1
  for (u32 step = WATCH_SEGMENTS / 2; step; step /= 2) {
    if (job.segments[number + step].first_block <= blockIdx.x) number += step;
  }
  const WatchSegment segment = job.segments[number];
  const u64 start = u64(blockIdx.x - segment.first_block) * WATCH_CHUNK;
  const u32 end = min(start + WATCH_CHUNK, u64(segment.count));
  u64 least = 0, greatest = 0;
  const auto take = [&](u32 bits, u32 index) {
    const u32 sorted = bits ^ (int(bits) >> 31 | 1u << 31);
    least = max(least, u64(~sorted) << 32 | ~index), greatest = max(greatest, u64(sorted) << 32 | ~index);
  };
  if (segment.row == segment.count && !segment.is_half) {
#pragma unroll 8
    for (u32 index = start + threadIdx.x; index < end; index += WATCH_THREADS) {
      take(__ldg((const u32 *)(segment.address + u64(index) * segment.stride)), index);
    }
  } else {
#pragma unroll 2
    for (u32 index = start + threadIdx.x; index < end; index += WATCH_THREADS) {
      const u32 row = index / segment.row;
      const u64 address = segment.address + u64(row) * segment.row_stride + u64(index - row * segment.row) * segment.stride;
      take(segment.is_half ? u32(__ldg((const unsigned short *)address)) << 16 : __ldg((const u32 *)address), index);
    }
  }
  for (u32 lanes = 16; lanes; lanes /= 2) {
    least = max(least, __shfl_xor_sync(~0u, least, lanes)), greatest = max(greatest, __shfl_xor_sync(~0u, greatest, lanes));
  }
  Cell &cell = cells[job.number % WATCH_SAMPLES];
  if (threadIdx.x % 32 == 0 && greatest) atomicMax(&cell.keys[number][0], least), atomicMax(&cell.keys[number][1], greatest);

  // The last block to finish reports.
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(&cell.blocks_done, gridDim.x - 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  static_assert(WATCH_THREADS == 2 * WATCH_SEGMENTS);
  volatile WatchSample &sample = job.results[job.number % WATCH_SAMPLES];
  sample.keys[threadIdx.x / 2][threadIdx.x % 2] = atomicExch(&cell.keys[threadIdx.x / 2][threadIdx.x % 2], 0);
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) sample.number = job.number;
}
