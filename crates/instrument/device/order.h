// Keeps track of what orders one thread's accesses before another's.
//
// Each thread has a clock, with which its accesses are stamped. The high bits count the block's barriers, and are its
// phase. The low bits tick at each fence and each meeting of a warp. That settles barriers whatever the timing.
//
// A hand-over through a flag or a lock is judged by this run. A fence releases all that its warp has stamped, at a moment
// that a counter gives it. A thread that later reads a flag has seen that moment, and its next fence acquires it. Which
// flag it read is not kept, so this can take a race for a hand-over, but never the reverse.
#pragma once
#include "scratch.h"

constexpr Scope NO_SCOPE = Scope(2);
// The third kind of release: a block's earlier phases, to the device.
constexpr u32 OF_PHASES = 2;
constexpr u32 CLOCK_BITS = 20, LAST_CLOCK = (1 << CLOCK_BITS) - 2, LAST_MOMENT = 1 << 19, NEVER = ~0u;

struct Thread : RaceThread {
  MEMBER u32 phase() const { return clock & ~ticks; }
  MEMBER Note note(u32 column, u32 of) const { return Note(column, first_serial + of); }
  MEMBER void tick_past(u32 latest) { clock = min(min(latest + 1, clock | ticks), LAST_CLOCK); }
  MEMBER bool is_idle() const { return first_serial == 0; }
};

INLINE void begin(Thread& me, u64 first_serial, u32 ticks, u32 traits) {
  me = {};
  if (!is_numbered(first_serial)) return;
  u32 shared_bytes;
  asm("mov.u32 %0, %%total_smem_size;" : "=r"(shared_bytes));
  const u64 blocks = u64(gridDim.x) * gridDim.y * gridDim.z;
  me.stride = block_stride(), me.block = block_rank() * me.stride, me.index = me.block + thread_rank();
  me.count = min(min(blocks, u64(MOST_THREADS)) * me.stride, u64(MOST_THREADS));
  me.ticks = ticks, me.traits = traits, me.first_serial = first_serial;
  // Few blocks are running at once, so going round a small part of the arena keeps it in the cache.
  me.first_cell = hash(first_serial) / LANES * LANES + u32(block_rank()) % 8192 * ((shared_bytes + 127) / 128 * LANES);
}

EXPORTED void __culprit_begin(u64 state, u64 first_serial, u32 ticks, u32 traits) {
  begin(in_frame<Thread>(state), first_serial, ticks, traits);
}

// Where only barriers order a kernel's threads, this and the clock are all of a `Thread` that the quick cases need. They
// stay in registers, because writing a frame for each thread takes longer than most kernels do.
struct Brief {
  u32 first_serial, index, block, count, first_cell;
};

EXPORTED Brief __culprit_brief(u64 first_serial) {
  Thread me;
  begin(me, first_serial, 0, 0);
  return {u32(me.first_serial), me.index, me.block, me.count, me.first_cell};
}

INLINE void set_phase(Thread& me, u32 clock, u64 written) {
  me.clock = min(clock, LAST_CLOCK), me.written = written;
  if (clock >= LAST_CLOCK) me.count = 0;
}

INLINE Thread unfolded(Brief brief, u32 clock, u64 written) {
  Thread me = {brief.index, brief.block, brief.count, block_stride()};
  me.first_serial = brief.first_serial, me.first_cell = brief.first_cell;
  set_phase(me, clock, written);
  return me;
}

// Writes the frame of such a thread after all, for the slow cases.
EXPORTED void __culprit_unfold(u64 state, u64 first_serial, u32 traits, u32 clock, u64 written, u32 first_cell) {
  begin(in_frame<Thread>(state), first_serial, 0, traits);
  in_frame<Thread>(state).first_cell = first_cell;
  set_phase(in_frame<Thread>(state), clock, written);
}

// After a barrier of the whole block.
EXPORTED void __culprit_next_phase(u64 state) {
  Thread& me = in_frame<Thread>(state);
  me.clock = min((me.clock | me.ticks) + 1, LAST_CLOCK);
  me.mates = 0, me.written = 0, me.traits |= HAS_MET;
  if (me.clock == LAST_CLOCK) me.count = 0;
}

INLINE void finish_meeting(Thread& me, u32 latest) {
  me.mates_known = latest + 1;
  if (me.mates == lanes_of_warp()) me.warp_known = latest + 1, me.mates = 0;
  me.tick_past(latest);
}

// Before the lanes in `mask` meet. They go on with the latest of their clocks. If they are not here together with the same
// one, they compare through memory, and this asks for `__culprit_met`.
EXPORTED u32 __culprit_meet(u64 state, u32 mask, u32 here) {
  Thread& me = in_frame<Thread>(state);
  const bool agree = __all_sync(here, me.clock == __shfl_sync(here, me.clock, __ffs(here) - 1));
  if (me.is_idle()) return false;
  mask &= lanes_of_warp();
  // It passes on what it knows of lanes outside the mask.
  const bool tangles = me.mates & ~mask, is_plain = agree && !(mask & ~here);
  me.mates |= mask, me.traits |= HAS_MET;
  if (tangles) me.note(TANGLED, me.index).raise(1);
  if (is_plain) finish_meeting(me, me.clock); else me.note(WARP_CLOCK, me.index).raise(me.clock);
  if (tangles || !is_plain) __threadfence_block();
  return !is_plain;
}

EXPORTED void __culprit_met(u64 state) {
  Thread& me = in_frame<Thread>(state);
  __threadfence_block();
  finish_meeting(me, min(me.note(WARP_CLOCK, me.index).value(), u64(me.clock | me.ticks)));
}

INLINE Note moments(const Thread& me, u32 scope) { return me.note(MOMENT + scope, scope == OF_BLOCK ? me.block : 0); }

// What one thread of a block has learnt counts for all that may have met it since.
INLINE u32 learnt(const Thread& me, u32 column, u32 own) {
  return me.traits & (HAS_MET | HAS_POLLED) ? max(own, u32(min(me.note(column, me.block).value(), u64(LAST_MOMENT)))) : own;
}

// Notes that the stamps below `end` are released. The note keeps the latest end and its moment, and another the end before.
INLINE void release(const Thread& me, u32 kind, u32 of, u32 end) {
  const Note latest = me.note(RELEASE + kind, of), counter = moments(me, min(kind, u32(OF_DEVICE)));
  u32 moment = 0;
  for (u64 found = peek(*latest.word), known; (known = latest.value_of(found) >> CLOCK_BITS) < end;) {
    if (!moment) {
      counter.raise(0);
      const u64 count = counter.value() < LAST_MOMENT ? counter.value_of(atomicAdd(counter.word, 1)) : counter.value();
      moment = count == Note::LOST ? 1 : min(count + 1, u64(LAST_MOMENT));
    }
    if (known) me.note(EARLIER_RELEASE + kind, of).raise(known), __threadfence();
    const u64 old = atomicCAS(latest.word, found, latest.key + (u64(end) << CLOCK_BITS | moment));
    if (old == found) break;
    found = old;
  }
}

// The moment by which a stamp was released, or an earlier one.
INLINE u32 released_at(const Thread& me, u32 kind, u32 of, u32 stamp) {
  const u64 latest = me.note(RELEASE + kind, of).value();
  if (stamp >= latest >> CLOCK_BITS) return NEVER;
  __threadfence();
  return latest == Note::LOST || stamp < me.note(EARLIER_RELEASE + kind, of).value() ? 1 : latest % (1 << CLOCK_BITS);
}

// Before a fence, or anything else that releases.
EXPORTED void __culprit_release(u64 state, u32 scope) {
  Thread& me = in_frame<Thread>(state);
  if (me.is_idle()) return;
#pragma unroll 1
  for (u32 kind = OF_BLOCK; kind <= (scope == OF_BLOCK ? OF_BLOCK : OF_PHASES); kind++) {
    release(me, kind, kind == OF_PHASES ? me.block : me.index, kind == OF_PHASES ? me.phase() : me.clock + 1);
  }
  // It also releases what the other warps of its block have handed to it.
  if (scope == OF_DEVICE) me.note(RELAYED, me.block).raise(learnt(me, SEEN + OF_BLOCK, me.seen[OF_BLOCK]));
  me.tick_past(me.clock);
  __threadfence();
}

EXPORTED void __culprit_acquire(u64 state, u32 scope) {
  Thread& me = in_frame<Thread>(state);
  if (me.is_idle()) return;
#pragma unroll 1
  for (u32 each = OF_BLOCK; each <= scope; each++) {
    const u32 seen = learnt(me, SEEN + each, me.seen[each]);
    if (seen > me.acquired[each]) me.note(ACQUIRED + each, me.block).raise(me.acquired[each] = seen);
    me.unfenced &= ~(1 << each);
  }
  __threadfence_block();
}

// After a read that can tell the thread of another's progress. `lock` is its address if it may take a lock, or zero.
EXPORTED void __culprit_observe(u64 state, u64 lock) {
  Thread& me = in_frame<Thread>(state);
  if (me.is_idle()) return;
  __threadfence();
  me.traits |= HAS_POLLED;
#pragma unroll 1
  for (u32 scope = OF_BLOCK; scope <= OF_DEVICE; scope++) {
    const u32 moment = min(moments(me, scope).value(), u64(LAST_MOMENT));
    if (moment > me.seen[scope]) me.note(SEEN + scope, me.block).raise(me.seen[scope] = moment);
  }
  if (lock) me.lock = hash(lock) >> 16 | 1, me.unfenced = 1 << OF_BLOCK | 1 << OF_DEVICE;
  __threadfence_block();
}

// Whoever takes the lock next can then say that this thread's fence was missing, although it came first this time.
INLINE void note_unfenced(const Thread& me) {
#pragma unroll 1
  for (u32 scope = OF_BLOCK; scope <= OF_DEVICE; scope++) {
    if (me.unfenced >> scope & 1) me.note(UNFENCED + scope, me.index).raise(u64(me.clock) << 16 | me.lock);
  }
}

INLINE CommonScope distance_to(const Thread& me, u32 index) {
  if (index - me.block >= me.stride) return SAME_GRID;
  return index == me.index ? SAME_THREAD : index / LANES == me.index / LANES ? SAME_WARP : SAME_BLOCK;
}

// The quick test, of barriers alone.
INLINE bool is_behind(const Thread& me, CommonScope distance, u32 stamp) {
  return distance == SAME_THREAD || (distance <= SAME_BLOCK && stamp < me.phase()) ||
         (distance == SAME_WARP && stamp < me.warp_known);
}

constexpr MissingSync ORDERED = MissingSync(0);

// How the access that thread `index` stamped stands to this thread's next.
EXPORTED MissingSync __culprit_order(u64 state, u32 index, u32 stamp) {
  const Thread& me = in_frame<Thread>(state);
  const CommonScope distance = distance_to(me, index);
  if (is_behind(me, distance, stamp)) return ORDERED;
  if (distance == SAME_WARP && stamp < me.mates_known &&
      (me.mates >> index % LANES & 1 || me.note(TANGLED, me.index).value())) {
    return ORDERED;
  }
  if (!(me.traits & RELEASES)) return me.traits & HAS_POLLED ? UNRELEASED : UNORDERED;

  const u32 scope = distance == SAME_GRID ? OF_DEVICE : OF_BLOCK, block = index - index % me.stride;
  const u32 in_block = released_at(me, OF_BLOCK, index, stamp);
  u32 moment = in_block;
  if (scope == OF_DEVICE) {
    moment = min(released_at(me, OF_DEVICE, index, stamp), released_at(me, OF_PHASES, block, stamp));
    // When it was relayed is not known.
    if (in_block != NEVER && in_block <= me.note(RELAYED, block).value()) moment = 1;
  }
  if (moment == NEVER && me.traits & HAS_POLLED) return in_block == NEVER ? UNRELEASED : FENCE_TOO_NARROW;
  if (moment > learnt(me, SEEN + scope, me.seen[scope])) return UNORDERED;
  if (moment > learnt(me, ACQUIRED + scope, me.acquired[scope])) return UNACQUIRED;
  return me.lock && me.note(UNFENCED + scope, index).value() == (u64(stamp) << 16 | me.lock) ? OTHER_UNACQUIRED : ORDERED;
}
