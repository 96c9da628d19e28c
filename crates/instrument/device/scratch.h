// The room that the race and sync checks have in each context. `crates/check-abi/src/scratch.rs` says how large it
// is, and how the host numbers threads.
#pragma once
#include "report.h"

// An instrumented kernel gets only the exported functions, so the rest must be inlined.
#define MEMBER __device__ __forceinline__

constexpr u32 LANES = 32, ALL_LANES = ~0u, WARP_ROWS = 1 << 16, OVERFLOW_ROWS = 1 << 19, ARENA_CELLS = 1 << 23;
constexpr u32 MOST_THREADS = MOST_NUMBERED;

// What is noted of a warp. A block uses the row of its first warp, and a launch that of its first block. Where there
// are two of a column, they are for the scope of a block and for that of the device.
enum Column : u32 {
  RELEASE, EARLIER_RELEASE = 3, MOMENT = 6, SEEN = 8, ACQUIRED = 10, UNFENCED = 12, RELAYED = 14, WARP_CLOCK, TANGLED, EXITED,
  COLUMNS,
};

struct Scratch {
  u64 notes[COLUMNS][WARP_ROWS];
  ulonglong2 overflow[2][OVERFLOW_ROWS];
  u64 arena[ARENA_CELLS];
};

INLINE Scratch& scratch() { return *global(reinterpret_cast<Scratch*>(reinterpret_cast<char*>(&state()) + SCRATCH_AT)); }

// One value that only grows. Warps far apart share a word, and the later one takes it over, since its key is larger. So
// nothing is ever cleared, and the earlier warp can tell that its value is lost.
struct Note {
  static constexpr u64 VALUE = (1ULL << 40) - 1, LOST = VALUE;
  u64* word;
  u64 key;

  MEMBER Note(u32 column, u64 serial)
      : word(&scratch().notes[column][serial / LANES % WARP_ROWS]), key((serial / LANES / WARP_ROWS + 1) << 40) {}
  MEMBER u64 value_of(u64 found) const { return found < key ? 0 : min(found - key, LOST); }
  MEMBER u64 value() const { return value_of(peek(*word)); }
  MEMBER void raise(u64 value) const {
    if (peek(*word) < key + value) atomicMax(word, key + value);
  }
};

template <class T> INLINE T& in_frame(u64 address) { return local(static_cast<T*>(__cvta_local_to_generic(address))); }

INLINE u32 block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
INLINE u32 block_stride() { return (block_threads() + LANES - 1) / LANES * LANES; }
INLINE u32 thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
INLINE u64 block_rank() { return (u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
INLINE bool is_numbered(u64 first_serial) {
  return first_serial && block_rank() < MOST_THREADS && (block_rank() + 1) * block_stride() <= MOST_THREADS;
}

// A function that waits for lanes is told which made the call, as `here`. It must not ask for itself: lanes that come
// from different calls can join inside it, and ptxas takes a mask from `__activemask` to be the same in all that are
// together.

// The last warp of a block may be short.
INLINE u32 lanes_of_warp() {
  const u32 left = block_threads() - thread_rank() / LANES * LANES;
  return left < LANES ? (1u << left) - 1 : ALL_LANES;
}

static_assert(sizeof(Scratch) == NOTES_BYTES + MARKS_BYTES);
