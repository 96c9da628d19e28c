// `--for nan`. A thread remembers the instructions at which it has made a NaN or an Inf, in its frame:
// the first ones in their order, and in the last place the latest.
#pragma once
#include "report.h"

constexpr u32 NAN_ORIGINS = 4;
// A NaN origin's form has these above its operation and types.
constexpr u32 MADE_NAN = 1 << 16, FROM_INF = 1 << 17, MAY_BE_LOST = 1 << 18;
// A store's form has these above its type.
constexpr u32 STORES_NAN = 1 << 8, MAY_BE_RELAYED = 1 << 9, FROM_ANY_SITE = 1 << 12;

struct NanOrigin {
  u32 site, caller, form, reserved;
  u64 operands[3];
};

INLINE u32 sure_bit(const NanOrigin& nan_origin) { return (nan_origin.site + 11 * (nan_origin.form >> 10 & 63)) % 64; }

// A thread is about to store a NaN or an Inf, or with no address to hand one to another thread. `sites` has a bit for
// the low bits of each site whose result can reach the value, and `sure_sites` for those whose result must.
EXPORTED void __culprit_non_finite(u64 frame, u64 sites, u64 sure_sites, u64 address, u32 form, Place place) {
  if (__isLocal(reinterpret_cast<void*>(address))) return;
  const NanOrigin *nan_origins = static_cast<NanOrigin*>(__cvta_local_to_generic(frame)), *first = nullptr;
  constexpr u32 SURE = 3;
  u32 best = 0;
#pragma unroll 1
  for (const NanOrigin* nan_origin = nan_origins; nan_origin < nan_origins + NAN_ORIGINS; nan_origin++) {
    // A NaN never turns into an Inf.
    const bool explains = form & STORES_NAN || !(nan_origin->form & MADE_NAN);
    const bool leads_here = sites >> nan_origin->site % 64 & 1;
    if (!nan_origin->site || !(leads_here || form & FROM_ANY_SITE) || !explains) continue;
    // One from finite operands comes before what it led to, one that must have arrived before one that may have, and
    // among the latter a NaN before an Inf.
    const bool is_sure = leads_here && sure_sites >> sure_bit(*nan_origin) & 1;
    const u32 rank = (nan_origin->form & FROM_INF ? 0 : 4) + (is_sure ? SURE : nan_origin->form & MADE_NAN ? 2 : 1);
    if (rank > best) first = nan_origin, best = rank;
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
