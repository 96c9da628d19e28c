// `--for nan`. A thread remembers the instructions at which it has made a NaN or an Inf, in its frame:
// the first ones in their order, and in the last place the latest.
#pragma once
#include "report.h"

INLINE u32 sure_bit(const NanOrigin& origin) { return (origin.site + 11 * (origin.form >> 10 & 63)) % 64; }

// A thread is about to store a NaN or an Inf, or with no address to hand one to another thread. `sites` has a bit for
// the low bits of each site whose result can reach the value, and `sure_sites` for those whose result must.
EXPORTED void __culprit_non_finite(u64 frame, u64 sites, u64 sure_sites, u64 address, u32 form, Place place) {
  if (__isLocal(reinterpret_cast<void*>(address))) return;
  const NanOrigin *origins = static_cast<NanOrigin*>(__cvta_local_to_generic(frame)), *first = nullptr;
  constexpr u32 SURE = 3;
  u32 best = 0;
#pragma unroll 1
  for (const NanOrigin* origin = origins; origin < origins + NAN_ORIGINS; origin++) {
    // A NaN never turns into an Inf.
    const bool explains = form & STORES_NAN || !(origin->form & MADE_NAN);
    const bool leads_here = sites >> origin->site % 64 & 1;
    if (!origin->site || !(leads_here || form & FROM_ANY_SITE) || !explains) continue;
    // One from finite operands comes before what it led to, one that must have arrived before one that may have, and
    // among the latter a NaN before an Inf.
    const bool is_sure = leads_here && sure_sites >> sure_bit(*origin) & 1;
    const u32 rank = (origin->form & FROM_INF ? 0 : 4) + (is_sure ? SURE : origin->form & MADE_NAN ? 2 : 1);
    if (rank > best) first = origin, best = rank;
  }
  const bool stays_in_block = !address || __isShared(reinterpret_cast<void*>(address));
  const u64 store = u64(form) << 32 | blamed(place);
  if (first) {
    const Place born = {place.launch_id, place.epoch, first->site, first->caller};
    const u64* operands = first->operands;
    report({stays_in_block ? NON_FINITE_SHARED : NON_FINITE, UNKNOWN, born, address,
            {address, store, first->form | (best % 4 == SURE ? 0 : MAY_BE_LOST), operands[0], operands[1], operands[2]}});
  } else if (form & MAY_BE_RELAYED && !stays_in_block) {
    report({NON_FINITE_RELAYED, UNKNOWN, place, address, {address, store}});
  }
}
