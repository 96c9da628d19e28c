// The memory checks' slow paths: the bounds of a pointer that was loaded, and an access that failed the quick test.
#pragma once
#include "heap.h"

// Shared and local memory, and the counter that the driver gives a cooperative launch.
INLINE bool is_in_window(u64 address) {
  constexpr u64 COUNTER_BYTES = 64;
  u64 counter;
  asm("{ .reg .b32 low, high; mov.b32 high, %%envreg1; mov.b32 low, %%envreg2; mov.b64 %0, {low, high}; }" : "=l"(counter));
  return __isShared(reinterpret_cast<void*>(address)) || __isLocal(reinterpret_cast<void*>(address)) ||
         (counter >= NULL_PAGES && address - counter < COUNTER_BYTES);
}

EXPORTED Bounds __culprit_bounds(u64 pointer, u32 epoch) {
  if (pointer < NULL_PAGES) return ownerless(pointer);
  if (is_in_window(pointer)) return unbounded();
  Bounds bounds = region_of<false>(pointer, epoch);
  if (bounds.tag == UNKNOWN) bounds = heap_block_of(pointer);
  return bounds.tag == UNKNOWN && known_passable(pointer) ? unbounded() : bounds;
}

struct Question : AccessQuestion {
  __device__ u64 address() const {
    if (form >> 16 == SHARED) return reinterpret_cast<u64>(__cvta_shared_to_generic(u32(base) + offset));
    if (form >> 16 == LOCAL) return reinterpret_cast<u64>(__cvta_local_to_generic(u32(base) + offset));
    return base + offset;
  }
  __device__ Bounds bounds() const { return {low, high, tag}; }
  __device__ void set(Bounds bounds) { low = bounds.low, high = bounds.high, tag = bounds.tag; }
  __device__ bool is_heap() const { return (tag & OWNER) == HEAP_BLOCK || (tag & OWNER) == FREED_HEAP_BLOCK; }
};

INLINE bool holds(Bounds bounds, const Question& question) {
  const i64 address = question.address(), bytes = question.bytes;
  // Code that rounds an address down reads a whole word for the sake of some of its bytes.
  return is_usable(bounds.tag) && (question.place.site & ROUNDED ? address + bytes > bounds.low && address < bounds.high
                                                                 : address >= bounds.low && address <= bounds.high - bytes);
}

// An access that is in no buffer may be to memory that culprit does not track, such as the driver's own.
enum Verdict : u32 { BAD, GOOD, UNTRACKED };

EXPORTED Verdict __culprit_weigh(Question* pointer) {
  Question& question = local(pointer);
  // The host does not know the device's heap.
  if (question.tag == UNKNOWN) question.set(heap_block_of(question.low));
  if (holds(question.bounds(), question)) return GOOD;
  const u64 address = question.address();
  const u32 owner = question.tag & OWNER;
  const bool doubtful = question.place.site & DOUBTFUL;
  // An unchecked kernel may have freed a block that was looked up, and been given its address again.
  const bool is_stale = question.is_heap() && !(question.tag & SURE_BELOW) && has_gap(HEAP_UNTRACKED);
  if (!doubtful && !is_stale && question.tag & (i64(address) < question.low ? SURE_BELOW : SURE_ABOVE)) return BAD;

  // The pointer may have been made from one buffer's address in order to reach another.
  const Bounds landing = is_in_window(address) ? unbounded() : region_of<true>(address, question.place.epoch);
  if (landing.tag != UNKNOWN) {
    if (owner == UNKNOWN) question.set(landing);
    return holds(landing, question) ? GOOD : BAD;
  }
  const bool may_be_heap = owner == HEAP_BLOCK || (owner == FREED_HEAP_BLOCK && i64(address) < question.high) ||
                           (doubtful && peek(state().blocks));
  if (address < NULL_PAGES || !(owner == UNKNOWN || may_be_heap || has_gap(TABLE_INCOMPLETE))) return BAD;
  return known_passable(address) ? GOOD : UNTRACKED;
}

EXPORTED void __culprit_accuse(const Question* pointer, u32 problem, Report* into) {
  const Question& question = local(pointer);
  const u64 address = question.address();
  const u64 start = is_usable(question.tag) || question.high == -FAR ? question.low : question.high;
  const u64 distance = address < start ? start - address : address - start;
  const u64 size = u64(question.form & 0xffff) << 32 | question.bytes;
  local(into) = {problem, question.tag, question.place, distance, {address, size, u64(question.low), u64(question.high)}};
  if (question.is_heap()) local(into).values[4] = sites_of(block_at(start, false));
}

// Ends a thread that keeps branching on refused loads: their zeroes may never let it leave its loop. Once a site has
// been refused very often, its other threads get fewer turns.
EXPORTED void __culprit_count_refusal(u64 frame) {
  constexpr u32 MOST_ALONE = 4096, MOST_AMONG_MANY = 64;
  const Question& question = *static_cast<Question*>(__cvta_local_to_generic(frame));
  Refusals& refusals = *static_cast<Refusals*>(__cvta_local_to_generic(frame + sizeof(Question)));
  u64 owner;
  asm("mov.u64 %0, %%gridid;" : "=l"(owner));
  const auto mix = [&](u32 part) { owner = (owner ^ owner >> 29 ^ part) * 0x9e3779b97f4a7c15ULL + 1; };
  mix(question.place.launch_id), mix(blockIdx.x), mix(blockIdx.y << 16 | blockIdx.z);
  mix(threadIdx.x << 20 | threadIdx.y << 8 | threadIdx.z);
  if (refusals.owner != owner) refusals = {owner, 0};
  if (++refusals.count < MOST_AMONG_MANY) return;
  const Tally* tally = tally_of(key_of(BAD_ACCESS, question.tag, question.place), false);
  if (refusals.count >= MOST_ALONE || (tally && peek(tally->count) >= OFTEN)) {
    poke(mailbox().gaps[THREAD_ENDED], 1);
    asm volatile("exit;");
  }
}

// Whether an access may go ahead. If not, it has been reported. `frame` is a local address.
EXPORTED u32 __culprit_judge(u64 frame) {
  Question& question = *static_cast<Question*>(__cvta_local_to_generic(frame));
  if (question.bytes == 0) return true;
  Verdict verdict = __culprit_weigh(&question);
  // Only the supervisor can tell, and its second answer from now is sure to have been made after the question. A site
  // that has been wrong before does not ask again.
  if (verdict == UNTRACKED && !__culprit_listed(question.address())) {
    const bool may_ask = !tally_of(key_of(BAD_ACCESS, question.tag, question.place), false);
    const bool is_answered = may_ask && __culprit_await(&mailbox().answers, peek(mailbox().answers), 2, &mailbox().asked);
    if (!may_ask || (is_answered && !__culprit_listed(question.address()))) verdict = BAD;
  }
  if (verdict != BAD && (question.address() & ((question.form & 0xffff) - 1)) == 0) return true;
  Report what;
  __culprit_accuse(&question, verdict == BAD ? BAD_ACCESS : MISALIGNED, &what);
  report(what);
  if (question.place.site & STEERS) __culprit_count_refusal(frame);
  return false;
}

EXPORTED void __culprit_bad_call(u64 target, Place place) {
  report({BAD_CALL, UNKNOWN, place, 0, {target}});
}
