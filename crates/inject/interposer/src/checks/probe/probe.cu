// Looks at memory before and after unchecked work: for a changed canary, a new NaN or Inf, or an unwritten byte.
// To make probe.ptx again, run tests/test_generated.py with CULPRIT_BLESS=1.
#include "../../../../../instrument/device/shadow.h"

// A thread takes a piece of a row at a time.
constexpr u32 CELLS = 1024, PIECE = 16;
// A changed canary and an unwritten byte count as the first.
enum Flaw { NOT_A_NUMBER, INFINITE, FLAWS };

struct Cell {
  // The launch id of the launch whose buffers already had each flaw.
  unsigned had[FLAWS];
  unsigned blocks_done;
  // The complement of the lowest offset with each flaw, so that zero is none.
  u64 first[PROBE_RANGES][FLAWS];
};

__device__ Cell cells[CELLS];
__device__ unsigned is_waiting;

__device__ bool is_float(unsigned holds) { return holds != PROBE_CANARY && holds != PROBE_UNWRITTEN; }
__device__ unsigned size_of(unsigned holds) { return !is_float(holds) ? 1 : holds == F32 ? 4 : holds == F64 ? 8 : 2; }
__device__ unsigned fraction_of(unsigned holds) { return holds == F16 ? 10 : holds == BF16 ? 7 : holds == F32 ? 23 : 52; }

__device__ u64 load(u64 address, unsigned size) {
  if (size == 4) return *(unsigned *)address;
  if (size == 8) return *(u64 *)address;
  return size == 2 ? *(unsigned short *)address : *(unsigned char *)address;
}

// The bits of the bytes from `address` to the end of their word.
__device__ u32 unwritten_from(const u64 *shadow, u64 address) {
  const u32 *page = shadow_of<u32>(shadow, address);
  return page ? page[address % PAGE_BYTES / 32] >> address % 32 : 0;
}

// A quick test of a whole piece, which most pass.
__device__ bool is_sound(const ProbeJob &job, u64 address, unsigned holds) {
  if (address % PIECE != 0 || holds == PROBE_CANARY) return false;
  if (holds == PROBE_UNWRITTEN) return unwritten_from(job.shadow, address) % (1 << PIECE) == 0;
  // Adding one to an exponent that is all ones carries into the sign.
  const u64 each = holds == F64 ? 1 : holds == F32 ? 0x100000001 : 0x1000100010001;
  const u64 signs = each << (8 * size_of(holds) - 1), ones = each << fraction_of(holds);
  const ulonglong2 words = *(const ulonglong2 *)address;
  return ((((words.x & ~signs) + ones) | ((words.y & ~signs) + ones)) & signs) == 0;
}

// Small negative integers look like NaNs too, so a new one must have bits that arithmetic or a constant gives.
__device__ Flaw flaw_of(u64 bits, unsigned holds, bool is_after) {
  if (holds == PROBE_CANARY) return bits == CANARY_BYTE ? FLAWS : NOT_A_NUMBER;
  unsigned fraction = fraction_of(holds);
  u64 unsigned_bits = ~0ull >> (65 - 8 * size_of(holds)), infinity = unsigned_bits >> fraction << fraction;
  u64 magnitude = bits & unsigned_bits;
  if (magnitude <= infinity) return magnitude == infinity ? INFINITE : FLAWS;
  bool is_usual = magnitude == (infinity | 1ull << (fraction - 1)) || (bits == unsigned_bits && holds != F64);
  return is_usual || !is_after ? NOT_A_NUMBER : FLAWS;
}

__device__ void post(const ProbeJob &job, unsigned index, unsigned holds, u64 address) {
  // The supervisor saves the inputs of the first, which later work would overwrite.
  const bool waits = is_float(holds) && job.mailbox && !peek(job.mailbox->first_non_finite.full) && !atomicExch(&is_waiting, 1);
  const u32 place = ((job.launch_id * 2 + job.is_after) * PROBE_RANGES * FLAWS + index) % (PROBE_SLOTS - 1);
  volatile ProbeSlot &slot = waits ? job.mailbox->first_non_finite : job.results->slots[place];
  if (slot.full) return;
  slot.holds = holds, slot.thread = job.thread, slot.is_after = job.is_after, slot.position = job.position;
  slot.address = address, slot.bits = load(address, size_of(holds));
  __threadfence_system();
  slot.full = POSTED;
  __threadfence_system();
  *(volatile unsigned *)&job.results->has_news = 1;
  if (!waits) return;
  const u64 start = now();
  u64 heard = start;
  u32 heartbeat = peek(job.mailbox->heartbeat);
  while (slot.full == POSTED && now() - start < job.longest_wait && !is_abandoned(*job.mailbox, heartbeat, heard)) {}
  atomicExch(&is_waiting, 0);
}

extern "C" __global__ void culprit_probe(ProbeJob job) {
  Cell &cell = cells[job.launch_id % CELLS];
  for (unsigned index = 0; index < job.count; index++) {
    ProbeRange range = job.ranges[index];
    const u64 size = size_of(range.holds), pieces = (range.width + PIECE - 1) / PIECE, lines = range.rows * range.layers;
    unsigned found = 0;
    for (u64 piece = blockIdx.x * blockDim.x + threadIdx.x; piece < pieces * lines; piece += gridDim.x * blockDim.x) {
      const u64 line = lines == 1 ? 0 : piece / pieces, column = (piece - line * pieces) * PIECE;
      const u64 first = column + (lines == 1 ? 0 : line / range.rows * range.layer_pitch + line % range.rows * range.row_pitch);
      const u64 bytes = min(range.width - column, u64(PIECE));
      if (bytes == PIECE && is_sound(job, range.start + first, range.holds)) continue;
#pragma unroll 1
      for (u64 at = first; at + size <= first + bytes; at += size) {
        Flaw flaw = range.holds != PROBE_UNWRITTEN                     ? flaw_of(load(range.start + at, size), range.holds, job.is_after)
                    : unwritten_from(job.shadow, range.start + at) & 1 ? NOT_A_NUMBER
                                                                       : FLAWS;
        if (flaw == FLAWS || found >> flaw & 1) continue;
        found |= 1 << flaw;
        if (is_float(range.holds) && !job.is_after) cell.had[flaw] = job.launch_id;
        else atomicMax(&cell.first[index][flaw], ~at);
      }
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
  bool is_old = is_float(range.holds) && (cell.had[flaw] == job.launch_id || job.given >> flaw & 1);
  if (first == 0 || is_old) return;
  post(job, threadIdx.x, range.holds, range.start + ~first);
  // So that the next launch is not blamed for it.
  for (u64 at = 0; range.holds == PROBE_CANARY && at < range.width; at++) *(unsigned char *)(range.start + at) = CANARY_BYTE;
}
