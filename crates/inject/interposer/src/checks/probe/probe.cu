// Looks at a launch's buffers before and after it: for a changed canary, and for a new NaN or Inf.
// To make probe.ptx again, run tests/test_generated.py with CULPRIT_BLESS=1.
#include "../../../../../check-abi/layout.h"

constexpr u32 CELLS = 1024, CANARY = 0;
// A changed canary counts as the first.
enum Flaw { NOT_A_NUMBER, INFINITE, FLAWS };

struct Cell {
  // The launch id of the launch whose buffers already had each flaw.
  unsigned had[FLAWS];
  unsigned blocks_done;
  // The complement of the lowest offset with each flaw, so that zero is none.
  u64 first[PROBE_RANGES][FLAWS];
};

__device__ Cell cells[CELLS];

__device__ unsigned size_of(unsigned holds) { return holds == CANARY ? 1 : holds == F32 ? 4 : holds == F64 ? 8 : 2; }

__device__ u64 load(u64 address, unsigned size) {
  if (size == 4) return *(unsigned *)address;
  if (size == 8) return *(u64 *)address;
  return size == 2 ? *(unsigned short *)address : *(unsigned char *)address;
}

// Small negative integers look like NaNs too, so a new one must have bits that arithmetic or a constant gives.
__device__ Flaw flaw_of(u64 bits, unsigned holds, bool is_after) {
  if (holds == CANARY) return bits == CANARY_BYTE ? FLAWS : NOT_A_NUMBER;
  unsigned fraction = holds == F16 ? 10 : holds == BF16 ? 7 : holds == F32 ? 23 : 52;
  u64 unsigned_bits = ~0ull >> (65 - 8 * size_of(holds)), infinity = unsigned_bits >> fraction << fraction;
  u64 magnitude = bits & unsigned_bits;
  if (magnitude <= infinity) return magnitude == infinity ? INFINITE : FLAWS;
  bool is_usual = magnitude == (infinity | 1ull << (fraction - 1)) || (bits == unsigned_bits && holds != F64);
  return is_usual || !is_after ? NOT_A_NUMBER : FLAWS;
}

__device__ void post(const ProbeJob &job, unsigned index, unsigned holds, u64 address) {
  volatile ProbeSlot &slot = job.results->slots[((job.launch_id * 2 + job.is_after) * PROBE_RANGES * FLAWS + index) % (PROBE_SLOTS - 1)];
  if (slot.full) return;
  slot.holds = holds, slot.thread = job.thread, slot.is_after = job.is_after, slot.position = job.position;
  slot.address = address, slot.bits = load(address, size_of(holds));
  __threadfence_system();
  slot.full = 1;
  __threadfence_system();
  *(volatile unsigned *)&job.results->has_news = 1;
}

extern "C" __global__ void culprit_probe(ProbeJob job) {
  Cell &cell = cells[job.launch_id % CELLS];
  for (unsigned index = 0; index < job.count; index++) {
    ProbeRange range = job.ranges[index];
    u64 size = size_of(range.holds), stride = size * gridDim.x * blockDim.x;
    unsigned found = 0;
    for (u64 at = size * (blockIdx.x * blockDim.x + threadIdx.x); at + size <= range.bytes; at += stride) {
      Flaw flaw = flaw_of(load(range.start + at, size), range.holds, job.is_after);
      if (flaw == FLAWS || found >> flaw & 1) continue;
      found |= 1 << flaw;
      if (range.holds != CANARY && !job.is_after) cell.had[flaw] = job.launch_id;
      else atomicMax(&cell.first[index][flaw], ~at);
    }
  }

  // The last block to finish reports.
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(&cell.blocks_done, gridDim.x - 1) == gridDim.x - 1;
  __syncthreads();
  unsigned index = threadIdx.x / FLAWS, flaw = threadIdx.x % FLAWS;
  if (!is_last || index >= job.count) return;
  u64 first = atomicExch(&cell.first[index][flaw], 0);
  ProbeRange range = job.ranges[index];
  bool is_old = range.holds != CANARY && (cell.had[flaw] == job.launch_id || job.given >> flaw & 1);
  if (first == 0 || is_old) return;
  post(job, threadIdx.x, range.holds, range.start + ~first);
  // So that the next launch is not blamed for it.
  for (u64 at = 0; range.holds == CANARY && at < range.bytes; at++) *(unsigned char *)(range.start + at) = CANARY_BYTE;
}
