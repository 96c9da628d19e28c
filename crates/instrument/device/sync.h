// Finds barriers that part of a block misses, and warp masks that are not the lanes that come.
//
// It waits only where the program is about to, and for the same threads.
#pragma once
#include "scratch.h"

INLINE void report_divergence(bool is_certain, DivergenceKind how, Place place, u64 first, u64 second, u64 other_site = 0) {
  const Problem problem = is_certain ? DIVERGENCE : DOUBTFUL_DIVERGENCE;
  if (is_well_known(problem, UNKNOWN, place)) return;
  const u64 rank = block_rank() * 1024 + thread_rank();
  report({problem, UNKNOWN, place, rank, {how, first, second, other_site}});
}

// How many of the block's threads bring `true`. They may do so at different instructions.
INLINE u32 count_at_barrier(bool vote) {
  u32 count;
  asm volatile("{ .reg .pred vote; setp.ne.u32 vote, %1, 0; barrier.red.popc.u32 %0, 0, vote; }" : "=r"(count) : "r"(u32(vote)));
  return count;
}

// The least of the `sites` that the threads which `take_part` bring.
INLINE u32 least_site(u32 site, bool takes_part) {
  u32 least = 0;
#pragma unroll 1
  for (u32 bit = (SITE + 1) / 2; bit; bit /= 2) {
    if (!count_at_barrier(takes_part && !(site & bit))) least |= bit;
    takes_part &= (site & bit) == (least & bit);
  }
  return least;
}

// Every thread that is left comes here if they are not all at one barrier. `code` tells its barrier from others, and
// `is_aligned` says that PTX requires the whole block to run that very instruction.
EXPORTED void __culprit_miss_barrier(u64 state, u32 code, u32 is_aligned, Place place) {
  SyncThread& party = in_frame<SyncThread>(state);
  if (party.parted_block == 2) return;
  const u32 left = count_at_barrier(true);
  bool is_here = true;
  u32 here = left;
#pragma unroll 1
  for (u32 bit = 1; bit < 8; bit *= 2) {
    const u32 without = count_at_barrier(is_here && !(code & bit));
    if (without && without != here) here = without, is_here &= !(code & bit);
  }
  if (here == left) {
    if (party.parted_block == 0) report_divergence(false, EXITED_BLOCK, place, left, block_threads());
    party.parted_block = 1;
    return;
  }
  // The earlier barrier is the one that the others skipped. A build without lines may have one site for both.
  const u32 site = place.caller ? place.caller : place.site, first = least_site(site, true);
  if (count_at_barrier(site != first)) is_here = site == first;
  const u32 other = least_site(site, !is_here), count = count_at_barrier(is_here);
  const bool is_certain = count_at_barrier(is_aligned) == left;
  if (is_here) report_divergence(is_certain, OTHER_BARRIER, place, count, block_threads(), numbered(other));
  party.parted_block = 2;
}

// Before a barrier for more threads than the block has.
EXPORTED void __culprit_overcount(u32 threads, Place place) {
  report_divergence(true, COUNT_TOO_LARGE, place, threads, block_threads());
}

INLINE Note exited_lanes(const SyncThread& party) {
  return Note(EXITED, party.first_serial + block_rank() * block_stride() + thread_rank());
}

// Before a lane exits that others of its warp may outlive.
EXPORTED void __culprit_leave(u64 state, u32 here) {
  const SyncThread& party = in_frame<SyncThread>(state);
  if (!is_numbered(party.first_serial) || here == lanes_of_warp()) return;
  // One lane speaks for all, and the others stay until it has.
  if (thread_rank() % LANES == __ffs(here) - 1) {
    const Note note = exited_lanes(party);
    for (u64 found = peek(*note.word), old; note.value_of(found) != Note::LOST; found = old) {
      if ((old = atomicCAS(note.word, found, note.key + (note.value_of(found) | here))) == found) break;
    }
    __threadfence_block();
  }
  __syncwarp(here);
}

// Before a warp operation, unless the whole warp is there with a full mask.
EXPORTED void __culprit_muster(u64 state, u32 mask, u32 here, u32 operation, Place place) {
  SyncThread& party = in_frame<SyncThread>(state);
  const u32 lane = thread_rank() % LANES, beside = mask & here | 1 << lane;
  const u32 lowest = __shfl_sync(here, mask, __ffs(beside) - 1), highest = __shfl_sync(here, mask, 31 - __clz(beside));
  const u32 expected = mask & lanes_of_warp(), site = place.caller ? place.caller : place.site;
  u32 how = ~0u, detail = 0, other_site = 0;
  if (!(mask >> lane & 1)) {
    how = OUTSIDE_MASK, detail = lane;
  } else if (expected & ~here) {
    // Each lane of the mask finds some of the others missing, so all that come at all come here.
    const u32 present = __ballot_sync(mask, true), absent = expected & ~present;
    if (absent) {
      __threadfence_block();
      const u32 running = is_numbered(party.first_serial) ? absent & ~u32(exited_lanes(party).value()) : 0;
      how = running ? ABSENT : EXITED_WARP, detail = running ? running : absent;
    }
    if (!absent) {
      const u32 alike = __ballot_sync(mask, operation == __shfl_sync(mask, operation, __ffs(present) - 1));
      const u32 others = present & (alike >> lane & 1 ? ~alike : alike);
      other_site = __shfl_sync(mask, site, others ? __ffs(others) - 1 : lane);
      if (others && site <= other_site) how = OTHER_OPERATION, detail = others;
      if (others && site > other_site) party.parted_warp = 2;
    }
  }
  if (how != OUTSIDE_MASK && ((lowest ^ mask) | (highest ^ mask)) & lanes_of_warp()) {
    how = OTHER_MASK, detail = lowest != mask ? lowest : highest;
  }
  const u32 gravity = how == ~0u ? 0 : how == EXITED_WARP ? 1 : 2;
  if (gravity > party.parted_warp) {
    party.parted_warp = gravity;
    report_divergence(gravity == 2, DivergenceKind(how), place, mask, detail, numbered(other_site));
  }
}
