// `--for init`. The shadow has a bit for each byte, which is set while nothing has written it.
#pragma once
#include "regions.h"
#include "shadow.h"

// Sets or clears the bits of a range. The host queues this before each copy and after each allocation.
extern "C" __global__ void __culprit_mark(const u64* table, u64 start, u64 bytes, bool unwritten, u32* found, u32 number) {
  const u64 end = start + bytes, stride = 32ULL * gridDim.x * blockDim.x;
  bool is_any_set = false;
  for (u64 at = start / 32 * 32 + 32ULL * (blockIdx.x * blockDim.x + threadIdx.x); at < end; at += stride) {
    u32* page = shadow_of<u32>(table, at);
    if (!page) continue;
    u32* word = global(page) + at % PAGE_BYTES / 32;
    const u32 mask = (at < start ? ~0u << (start - at) : ~0u) & (end - at < 32 ? (1u << (end - at)) - 1 : ~0u);
    if (found) is_any_set |= *word & mask;
    else if (mask == ~0u) *word = unwritten ? mask : 0;
    else if (unwritten) atomicOr(word, mask);
    else atomicAnd(word, ~mask);
  }
  if (found && __syncthreads_or(is_any_set) && threadIdx.x == 0) poke(*found, number);
}

// What the rewriter knows of a read. `needed` has the bits of the bytes whose values are used. The rest are only copied
// or picked apart, as a struct's padding is, so they count only if the bytes from `below` under the address to `above`
// over it are all unwritten. The shadow of shared memory is at `room`, and covers the addresses below `span`.
struct Read {
  u32 needed, below, above, bytes, room, span;
};

// The word with the bits of `address`, or null.
INLINE u32* word_of(u64 address, const Read& read) {
  if (__isShared(reinterpret_cast<void*>(address))) {
    const u32 own = u32(__cvta_generic_to_shared(reinterpret_cast<void*>(address))) % (1 << 24);
    return own < read.span ? static_cast<u32*>(__cvta_shared_to_generic(read.room)) + own / 32 : nullptr;
  }
  u32* page = __culprit_instrumented.init_table ? shadow_of<u32>(__culprit_instrumented.init_table, address) : nullptr;
  return page ? page + address % PAGE_BYTES / 32 : nullptr;
}

// One of some reads that seem to be of unwritten bytes, perhaps only in a stale copy of their bits. `bounds` are those
// of its shared array, if that is known.
EXPORTED void __culprit_unwritten(u64 address, Read read, Bounds bounds, Place place) {
  u32* word = word_of(address, read);
  if (!word) return;
  u32 missing = peek(*word) >> address % 32 & read.needed;
  if (!missing) {
    if (read.above == 0 || (address - read.below) / PAGE_BYTES != (address + read.above - 1) / PAGE_BYTES) return;
#pragma unroll 1
    for (int bit = int(address % 32 - read.below); bit < int(address % 32 + read.above); bit++) {
      if (!(peek(word[bit >> 5]) >> (bit & 31) & 1)) return;
    }
    missing = 1;
  }
  if (!__isShared(reinterpret_cast<void*>(address))) {
    bounds = region_of<true>(address, place.epoch);
    // The bits are left over from another buffer, or something has written this one unseen.
    if (!(bounds.tag & TRACKED)) return poke(*word, 0);
  } else if ((bounds.tag & OWNER) != SHARED) {
    bounds = {0, 0, SHARED};
  }
  const u64 first = address + __ffs(missing) - 1;
  const u64 low = bounds.low, high = bounds.high;
  report({UNWRITTEN, bounds.tag, place, first - low, {address, read.bytes, low, high, first, place.site & DOUBTFUL}});
}
