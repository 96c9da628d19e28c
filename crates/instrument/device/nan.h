// `--for nan`. A thread remembers the instructions at which it has made a NaN or an Inf, in its frame:
// the first ones in their order, and in the last place the latest.
#pragma once
#include "report.h"

INLINE u32 sure_bit(const NanOrigin& origin) { return (origin.site + 11 * (origin.form >> 10 & 63)) % 64; }

enum Finiteness : u32 { FINITE, INFINITE, NOT_A_NUMBER };

// `real` numbers the types as `Real` does. Of a pair, this gives the worse.
INLINE Finiteness finiteness(u64 bits, u32 real) {
  const u32 low = u32(bits) & 0x7fff, high = real % 2 ? u32(bits) >> 16 & 0x7fff : 0;
  // The low word of a double matters only as far as it is not zero.
  const u32 size = real == 5 ? u32(bits >> 32) & 0x7fffffff | (u32(bits) != 0) : real == 4 ? u32(bits) & 0x7fffffff : max(low, high);
  const u32 infinity = real == 5 ? 0x7ff00000 : real == 4 ? 0x7f800000 : real >= 2 ? 0x7f80 : 0x7c00;
  return Finiteness((size >= infinity) + (size > infinity));
}

// Keeps the instruction of each line whose result is worse than all of its operands.
EXPORTED void __culprit_note_origins(u64 frame, u64 values, u64 steps, u32 caller) {
  const auto value = [=](const NanStep* step, u32 which) { return static_cast<u64*>(__cvta_local_to_generic(values))[step->places[which]]; };
  const NanStep *step = static_cast<NanStep*>(__cvta_global_to_generic(steps)), *maker = nullptr;
#pragma unroll 1
  for (u32 form = 0;; step++) {
    const u32 real = step->code >> 4 & 15;
    u32 given = FINITE, made = finiteness(value(step, 0), step->code & 15);
#pragma unroll 1
    for (u32 which = step->code >> 8 & 3; which; which--) given = max(given, finiteness(value(step, which), real));
    const double first = real == 5 ? __longlong_as_double(value(step, 1)) : __uint_as_float(value(step, 1));
    if ((step->flags & IS_POWER && !(first < 0)) || (step->flags & IS_LOGARITHM && !(first <= 0))) made = FINITE;
    if (given == FINITE && made >= (step->flags & IS_ABSORBED ? NOT_A_NUMBER : INFINITE)) {
      maker = step, form = step->code | (made == NOT_A_NUMBER ? MADE_NAN : 0);
    } else if (!form && made == NOT_A_NUMBER && given != NOT_A_NUMBER) {
      // An Inf that turns into a NaN on the same line was the first.
      maker = step, form = step->code | MADE_NAN | FROM_INF;
    }
    if (step->flags & ENDS_LINE && form) {
      // The site's own place, or the first free one, or else the last.
      NanOrigin* origin = static_cast<NanOrigin*>(__cvta_local_to_generic(frame));
#pragma unroll 1
      for (u32 left = NAN_ORIGINS - 1; left && origin->site && origin->site != step->site; left--) origin++;
      if (origin->site != step->site || !(form & FROM_INF)) {
        origin->site = step->site, origin->caller = step->flags & HAS_CALLER ? caller : 0, origin->form = form;
#pragma unroll 1
        for (u32 which = 0; which < 3; which++) origin->operands[which] = value(maker, which + 1);
      }
      form = 0;
    }
    if (step->flags & IS_LAST) return;
  }
}

INLINE u32 opcode_of(const NanOrigin& origin) { return origin.form >> 10 & 63; }

// Whether it would not have happened to smaller gradients.
INLINE bool is_overflow(const NanOrigin& origin) {
  const bool divides = opcode_of(origin) >= FIRST_DIVISION && opcode_of(origin) <= LAST_DIVISION;
  return origin.form & FROM_INF || !(origin.form & MADE_NAN || divides);
}

// Whether a float is what programs mask with, with a score added at most. That is the lowest float or bfloat. What is
// narrowed may also be the lowest half, or two of those, or a round number from -1e9 down.
INLINE bool is_mask(float value, bool is_narrowed) {
  constexpr float LOWEST_BFLOAT = -3.3895314e38f, LOWEST_HALF = -65504, LARGEST_SCORE = 1024;
  if (value <= LOWEST_BFLOAT) return isfinite(value);
  bool is_low = fabsf(value - LOWEST_HALF + LARGEST_SCORE / 2) <= LARGEST_SCORE / 2 || fabsf(value - 2 * LOWEST_HALF) <= LARGEST_SCORE;
#pragma unroll 1
  for (float round = -1e9f; round > LOWEST_BFLOAT; round *= 10) is_low |= fabsf(value - round) <= round * -1e-5f;
  return is_low && is_narrowed;
}

// Whether it took a mask lower still. Halves may be added as floats, and then converted, perhaps two at once.
INLINE bool may_be_mask(const NanOrigin& origin) {
  constexpr u32 F32_OPERANDS = 4;
  constexpr float FIRST_TOO_LARGE = 65520;
  constexpr u32 LOWEST_HALF = 0xfbff, LOWEST_BFLOAT = 0xff7f;
  const u32 real = origin.form >> 4 & 15, lowest = real < 2 ? LOWEST_HALF : LOWEST_BFLOAT;
  const bool is_narrowed = opcode_of(origin) == CONVERSION, is_to_half = is_narrowed && (origin.form & 15) < 2;
  bool has_mask = false, has_overflow = false;
#pragma unroll 1
  for (u32 which = origin.form >> 8 & 3; which--;) {
    const u32 bits = origin.operands[which];
    const float value = __uint_as_float(bits);
    if (real < F32_OPERANDS) has_mask |= (bits & 0xffff) == lowest || (real % 2 && bits >> 16 == lowest);
    else if (is_mask(value, is_narrowed)) has_mask = true;
    else has_overflow |= is_to_half && isfinite(value) && fabsf(value) >= FIRST_TOO_LARGE;
  }
  return has_mask && !has_overflow && real <= F32_OPERANDS;
}

// A thread is about to store a NaN or an Inf, or with no address to hand one to another thread. `sites` has a bit for
// the low bits of each site whose result can reach the value, and `sure_sites` for those whose result must.
EXPORTED void __culprit_non_finite(u64 frame, u64 sites, u64 sure_sites, u64 address, u32 form, Place place) {
  if (__isLocal(reinterpret_cast<void*>(address)) || place.launch_id & QUIET_LAUNCH) return;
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
  if (place.launch_id & SCALED_LAUNCH && (!first || is_overflow(*first))) return;
  if (first) {
    const Place born = {place.launch_id, place.epoch, first->site, first->caller};
    const u64* operands = first->operands;
    const u32 problem = stays_in_block ? NON_FINITE_SHARED : !(form & STORES_NAN) && may_be_mask(*first) ? NON_FINITE_MASK : NON_FINITE;
    report({problem, UNKNOWN, born, address,
            {address, store, first->form | (best % 4 == SURE ? 0 : MAY_BE_LOST), operands[0], operands[1], operands[2]}});
  } else if (!stays_in_block) {
    const bool is_relayed = form & MAY_BE_RELAYED;
    const bool is_computed = sites && (form & (STORES_NAN | MAY_BE_MEANT | MAY_BE_NO_FLOAT)) == STORES_NAN;
    if (is_relayed || (is_computed && !peek(state().has_passed_nan) && !atomicExch(&state().has_passed_nan, 1))) {
      report({is_relayed ? NON_FINITE_RELAYED : NON_FINITE_PASSED, UNKNOWN, place, address, {address, store}});
    }
  }
}
