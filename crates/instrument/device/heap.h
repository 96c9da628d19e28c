// In-kernel malloc and free. The blocks are the driver's own, of the size that was asked for, so the heap holds as
// much as it would unchecked. What is known of them is in a hash table beside it.
#pragma once
#include "regions.h"

enum BlockStage : u32 { GONE, LIVE, QUARANTINED };

// An entry keeps its address for good, since a heap hands out the same ones again.
INLINE Block* block_at(u64 start, bool make) {
  constexpr u32 PROBES = 64;
  Block* blocks = peek(state().blocks);
  if (!blocks || start < NULL_PAGES) return nullptr;
#pragma unroll 1
  for (u32 probe = 0; probe < PROBES; probe++) {
    Block& block = global(blocks)[(hash(start) + probe) & (peek(state().block_count) - 1)];
    u64 found = peek(block.start);
    if (found == 0 && !make) break;
    if (found == 0) found = atomicCAS(&block.start, 0, start);
    if (found == 0 || found == start) return &block;
  }
  return nullptr;
}

// A pointer to a block's start could also be the end of the block below it.
INLINE Bounds heap_block_of(u64 pointer) {
  const Block* block = block_at(pointer, false);
  const u32 stage = block ? peek(block->stage) : GONE;
  if (stage == GONE) return ownerless(pointer);
  const i64 end = pointer + peek(block->bytes);
  return stage == LIVE ? Bounds{i64(pointer), end, HEAP_BLOCK | SURE_ABOVE} : Bounds{end, i64(pointer), FREED_HEAP_BLOCK};
}

INLINE u64 sites_of(const Block* block) {
  return block ? u64(peek(block->allocated)) << 32 | (peek(block->stage) == LIVE ? 0 : peek(block->freed)) : 0;
}

INLINE void account(u32 site, i64 blocks, i64 bytes) {
#pragma unroll 1
  for (u32 probe = 0; probe < HOLDINGS; probe++) {
    HeapUsage& holding = state().holdings[(hash(site) + probe) % HOLDINGS];
    u64 found = peek(holding.site);
    if (found == 0) found = atomicCAS(&holding.site, 0, site);
    if (found == 0 || found == site) {
      atomicAdd(&holding.blocks, blocks), atomicAdd(&holding.bytes, bytes);
      return;
    }
  }
}

// Puts a block, or nothing, into a place of the quarantine, and really frees what was there.
EXPORTED void __culprit_exchange(u32 index, u64 start) {
  const u64 old = atomicExch(&state().quarantine[index % QUARANTINE], start);
  if (Block* block = block_at(old, false)) {
    atomicAdd(&state().quarantined_bytes, -i64(peek(block->bytes)));
    poke(block->stage, GONE);
    __threadfence();
    free(reinterpret_cast<void*>(old));
    __threadfence();
    atomicSub(&state().quarantined_blocks, 1);
  }
}

INLINE void report_exhaustion(u64 bytes, Place place) {
  u64 all_bytes = 0, most_bytes = 0, most = 0;
  // Only the first report of a site is described, and the sum is slow.
  const Tally* tally = tally_of(key_of(HEAP_EXHAUSTED, UNKNOWN, place), false);
  const bool is_described = tally && peek(tally->record);
#pragma unroll 1
  for (u32 index = 0; index < HOLDINGS && !is_described; index++) {
    const HeapUsage& holding = state().holdings[index];
    const u64 held = max(i64(peek(holding.bytes)), 0LL);
    all_bytes += held;
    if (held > most_bytes) most_bytes = held, most = peek(holding.blocks) << 24 | peek(holding.site);
  }
  // The fuller the heap, the better the account: other threads may not have booked their blocks yet.
  const u64 distance = is_described ? ~0ULL : ~0ULL - all_bytes;
  report({HEAP_EXHAUSTED, UNKNOWN, place, distance, {bytes, peek(state().heap_bytes), all_bytes, most_bytes, most}});
}

EXPORTED u64 __culprit_malloc(u64 bytes, Place place) {
  constexpr u32 TRIES = 8;
  u64 start;
  // The quarantine must never be why a malloc fails.
#pragma unroll 1
  for (u32 attempt = 0;; attempt++) {
    const bool holds_some = peek(state().quarantined_blocks) != 0;
    start = reinterpret_cast<u64>(malloc(bytes));
    if (start || attempt == TRIES || !(holds_some || peek(state().quarantined_blocks))) break;
#pragma unroll 1
    for (u32 index = 0; index < QUARANTINE; index++) {
      if (peek(state().quarantine[index])) __culprit_exchange(index, 0);
    }
    __nanosleep(10'000);
  }
  if (!start) {
    if (bytes) report_exhaustion(bytes, place);
  } else if (Block* block = bytes >> 32 ? nullptr : block_at(start, true)) {
    // An unchecked kernel has freed the block that was here.
    if (peek(block->stage) == LIVE) account(peek(block->allocated), -1, -i64(peek(block->bytes)));
    poke(block->bytes, bytes), poke(block->allocated, blamed(place)), poke(block->freed, 0);
    __threadfence();
    poke(block->stage, LIVE);
    account(blamed(place), 1, bytes);
  } else {
    poke(mailbox().gaps[HEAP_UNTRACKED], 1);
  }
  return start;
}

// `bounds` are those of the pointer, which tell what it is when it is not a block.
EXPORTED void __culprit_free(u64 start, Bounds bounds, Place place) {
  if (!start) return;
  Block* block = block_at(start, false);
  if (block && atomicCAS(&block->stage, LIVE, QUARANTINED) == LIVE) {
    const u64 bytes = peek(block->bytes), room = peek(state().heap_bytes) / 16;
    poke(block->freed, blamed(place));
    account(peek(block->allocated), -1, -i64(bytes));
    atomicAdd(&state().quarantined_blocks, 1);
    const bool fits = atomicAdd(&state().quarantined_bytes, bytes) + bytes <= room;
    const u32 index = atomicAdd(&state().quarantine_next, 1);
    __threadfence();
    __culprit_exchange(index, start);
    // An unchecked kernel's malloc would not know to empty the quarantine.
    if (!fits || (index % 64 == 0 && has_gap(HEAP_UNTRACKED))) __culprit_exchange(index, 0);
    return;
  }
  if (__isShared(reinterpret_cast<void*>(start))) bounds.tag = SHARED;
  if (__isLocal(reinterpret_cast<void*>(start))) bounds.tag = LOCAL;
  const Bounds region = region_of<true>(start, place.epoch);
  if ((region.tag & OWNER) > UNBOUNDED) bounds = region;
  const u32 owner = bounds.tag & OWNER;
  const bool is_inside = owner == HEAP_BLOCK && i64(start) > bounds.low && i64(start) < bounds.high;
  const bool is_no_block = (region.tag & OWNER) > UNBOUNDED || owner == SHARED || owner == LOCAL || is_inside;
  const bool is_held = block && peek(block->stage) == QUARANTINED;
  if (!is_no_block && !is_held && (has_gap(UNCHECKED_RAN) || has_gap(HEAP_UNTRACKED))) {
    return free(reinterpret_cast<void*>(start));
  }
  if (block && !is_no_block) bounds = {i64(start + peek(block->bytes)), i64(start), FREED_HEAP_BLOCK};
  const u64 sites = sites_of(is_inside ? block_at(bounds.low, false) : block);
  report({BAD_FREE, bounds.tag, place, 0, {start, 0, u64(bounds.low), u64(bounds.high), sites}});
}
