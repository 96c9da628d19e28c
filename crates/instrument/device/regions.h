// Finds the buffer that an address belongs to.
#pragma once
#include "report.h"

INLINE Bounds ownerless(u64 pointer, u32 owner = UNKNOWN) { return {i64(pointer), -FAR, owner}; }
INLINE Bounds unbounded() { return {-FAR, FAR, UNBOUNDED}; }
INLINE bool is_usable(u32 tag) { return (tag & OWNER) >= UNBOUNDED && (tag & OWNER) <= HEAP_BLOCK; }

// The host changes the table while kernels run. A cached line may miss a change, but only one made after the launch.
// A verdict must not rest on a chain that is half stale, so it reads `fresh`.
template <bool fresh, class T> INLINE T table(u32 offset) {
  const T* place = reinterpret_cast<const T*>(reinterpret_cast<const char*>(&state()) + offset);
  return fresh ? __ldcg(place) : *place;
}

// The bounds of the region at or just beside `pointer`, as they stood at the launch's `epoch`.
template <bool fresh> INLINE Bounds region_of(u64 pointer, u32 epoch) {
  const auto field = [=](u32 high, u32 low) { return u32(pointer >> low) % (1 << (high - low)) * 4; };
  if (pointer >> ADDRESS_BITS) return ownerless(pointer);
  u32 link = table<fresh, u32>(TABLE_AT + field(ADDRESS_BITS, DIRECTORY_SHIFT));
  if (link) link = table<fresh, u32>(link + field(DIRECTORY_SHIFT, PAGE_SHIFT));
  if (link & LEAF) link = table<fresh, u32>(link - LEAF + field(PAGE_SHIFT, GRANULE_SHIFT));
  while (link) {
    const ulonglong2 range = table<fresh, ulonglong2>(link);
    const uint4 rest = table<fresh, uint4>(link + 16);
    const Region region = {range.x, range.y, rest.x, rest.y, rest.z, rest.w};
    const u64 zone = region.tag & PADDED ? ZONE : 0;
    if (pointer < region.end + zone) {
      if (pointer < region.start - zone) break;
      // Whatever this launch knew here has been freed behind it in its stream, and the address used again.
      if (int(region.born - epoch) > 0 || (region.tag & OWNER) == UNBOUNDED) return unbounded();
      if (region.died && int(region.died - epoch) <= 0) return {i64(region.end), i64(region.start), FREED_BUFFER};
      if (!is_usable(region.tag)) return {i64(region.end), i64(region.start), region.tag & OWNER};
      return {i64(region.start), i64(region.end), region.tag & (pointer == region.start ? ~PADDED : OWNER | TRACKED)};
    }
    link = region.next;
  }
  return ownerless(pointer);
}

// The ranges that the supervisor has called valid are kept as a first page and a number of pages.
constexpr u32 LENGTH_BITS = 28;

INLINE bool known_passable(u64 address) {
#pragma unroll 1
  for (u32 index = 0; index < PASSABLE; index++) {
    const u64 range = peek(state().passable[index]);
    if (range == 0) break;
    if ((address >> 12) - (range >> LENGTH_BITS) < range % (1 << LENGTH_BITS)) return true;
  }
  return false;
}

// Whether the supervisor's latest list has `address`.
EXPORTED bool __culprit_listed(u64 address) {
  for (;;) {
    const u32 answers = peek(mailbox().answers);
    const Ranges& ranges = mailbox().ranges[answers % 2];
    u32 below = 0;
    for (u32 above = min(peek(ranges.count), u64(RANGES)) * 2; below < above;) {
      const u32 middle = (below + above) / 2;
      if (peek(ranges.edges[middle]) <= address) below = middle + 1; else above = middle;
    }
    const bool inside = below % 2;
    u64 start = inside ? peek(ranges.edges[below - 1]) >> 12 : 0, end = inside ? peek(ranges.edges[below]) >> 12 : 0;
    if (peek(mailbox().answers) != answers) continue;
    if (inside) {
      constexpr u64 HALF = (1 << LENGTH_BITS) / 2 - 1;
      start = max(start, max(address >> 12, HALF) - HALF), end = min(end, (address >> 12) + HALF);
      poke(state().passable[atomicAdd(&state().passable_next, 1) % PASSABLE], start << LENGTH_BITS | (end - start));
    }
    return inside;
  }
}
