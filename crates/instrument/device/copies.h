// Finds a use of an asynchronous copy's memory that is not ordered after a wait for that copy.
//
// Each word of shared memory has a record of the latest copy to it or from it. That names a batch of its thread's
// copies, or an epoch of an mbarrier. A wait leaves its thread's clock with the batch or the epoch, and a later access
// asks `order.h` whether that lies behind it. So it does not matter when the bytes really arrive.
//
// All of this is kept in cells of the arena, which another block may take. Each cell names the thread that wrote it, and
// one that is not this block's makes the answer "over". So forgetting only ever loses a finding.
#pragma once
#include "race.h"

// How many of a thread's latest batches are known, of a block's mbarriers, and of its latest copies to global memory.
constexpr u32 RING = 8, MBARRIERS = LANES, STORE_ROWS = 8;
constexpr u32 LAST_BATCH = (1 << 15) - 1, EPOCH_BITS = 13, LAST_EPOCH = (1 << EPOCH_BITS) - 1;
constexpr u32 SHARED_BYTES = 256 << 10;
constexpr MissingWait OVER = MissingWait(0);

// 33 bits and their writer. They leave out a `Mark`'s part, so neither is ever taken for the other.
struct Entry {
  u64 bits;

  static MEMBER Entry of(const Thread& me, u64 value) {
    return {(me.first_serial + me.index) % SERIALS | value % (1 << 27) << 28 | value >> 27 << 58};
  }
  MEMBER u64 value() const { return (bits >> 28) % (1 << 27) | bits >> 58 << 27; }
  MEMBER u32 writer(const Thread& me) const { return (u32(bits) - u32(me.first_serial)) % SERIALS; }
  MEMBER bool is_known(const Thread& me) const { return bits && !Mark{bits}.part() && writer(me) - me.block < me.stride; }
};

// A batch's state is the clock of the wait for it, or one of these. `TIED` comes with a tie: an mbarrier's slot above
// its epoch.
enum BatchState : u32 { OPEN = 1 << CLOCK_BITS, TIED = OPEN | 1 << 18, FORGOTTEN = OPEN | 2 << 18, TIE = (1 << 18) - 1 };
constexpr u32 STATE_BITS = CLOCK_BITS + 1;

// A word's record has the copy's site above its sort, and that above its batch or tie.
enum CopySort : u32 { INTO_BY_BATCH = 1, INTO_BY_MBARRIER, OUT_OF };
// Beside a batch: the copy that was there before had not been waited for.
constexpr u32 OVERTAKES = LAST_BATCH + 1;

INLINE u32 record_of(u32 site, CopySort sort, u32 batch) { return site % MARK_SITES << 20 | sort << 18 | batch & TIE; }
INLINE CopySort sort_of(u32 record) { return CopySort(record >> 18 & 3); }

INLINE u32 shared_offset(u64 address) { return u32(__cvta_generic_to_shared(reinterpret_cast<void*>(address))) % SHARED_BYTES; }

// A block's cells.
struct Ledger {
  Thread& me;
  u32 first;

  MEMBER u32 words_at() const { return MBARRIERS + 3 * STORE_ROWS + (1 + COPY_QUEUES * RING) * me.stride; }
  MEMBER Ledger(u64 state) : me(in_frame<Thread>(state)) {
    // Shared addresses may start at 1,024.
    u32 bytes;
    asm("mov.u32 %0, %%total_smem_size;" : "=r"(bytes));
    first = hash(me.first_serial) + ARENA_CELLS / 2 + u32(block_rank()) % 8192 * (words_at() + 256 + bytes / 4);
  }

  MEMBER u64& cell(u32 number) const { return scratch().arena[(first + number) % ARENA_CELLS]; }
  MEMBER u64& mbarrier(u32 slot) const { return cell(slot); }
  MEMBER u64& store_row(u32 row, u32 column) const { return cell(MBARRIERS + 3 * row + column); }
  // The latest epoch of an mbarrier that a warp has seen begin, above the clock at which it first did.
  MEMBER u64& sighting(u32 warp, u32 slot) const { return cell(MBARRIERS + 3 * STORE_ROWS + warp * LANES + slot); }
  MEMBER u64& batch(u32 queue, u32 index, u32 number) const {
    return cell(MBARRIERS + 3 * STORE_ROWS + (1 + queue * RING + number % RING) * me.stride + index - me.block);
  }
  MEMBER u64& record(u32 offset) const { return cell(words_at() + offset / 4); }
  MEMBER void write(u64& cell, u64 value) const { poke(cell, Entry::of(me, value).bits); }

  MEMBER void set_batch(u32 queue, u32 number, u32 state) const {
    write(batch(queue, me.index, number), u64(number / RING) << STATE_BITS | state);
  }
  MEMBER u32 batch_state(u32 queue, u32 index, u32 number) const {
    const Entry entry = {peek(batch(queue, index, number))};
    const bool is_it = entry.is_known(me) && entry.writer(me) == index && entry.value() >> STATE_BITS == number / RING;
    return is_it ? entry.value() % (1 << STATE_BITS) : FORGOTTEN;
  }
};

// An mbarrier's epoch ends at the first wait that succeeds after a copy was tied to it. That may be a wait for an earlier
// phase, which can only hide a finding.
struct Mbarrier {
  Entry entry;

  static MEMBER u32 slot_of(u32 offset) { return offset / 8 % MBARRIERS; }
  static MEMBER u64 value_of(u32 offset, u32 epoch, bool has_copies) { return (offset / 8 << EPOCH_BITS | epoch) << 1 | has_copies; }
  MEMBER bool is_at(const Thread& me, u32 offset) const { return entry.is_known(me) && entry.value() >> EPOCH_BITS + 1 == offset / 8; }
  MEMBER u32 epoch() const { return entry.value() >> 1 & LAST_EPOCH; }
  MEMBER bool has_copies() const { return entry.value() & 1; }
};

// Says whether copies are tied to an mbarrier, and gives its tie then, with `TIED`. Otherwise `FORGOTTEN`.
INLINE u32 set_copies(const Ledger& ledger, u64 address, bool has_copies) {
  if (!__isShared(reinterpret_cast<void*>(address))) return FORGOTTEN;
  const u32 offset = shared_offset(address), slot = Mbarrier::slot_of(offset);
  for (Mbarrier old = {peek(ledger.mbarrier(slot))}; old.is_at(ledger.me, offset) && old.epoch() < LAST_EPOCH;) {
    if (old.has_copies() == has_copies) return TIED | slot << EPOCH_BITS | old.epoch();
    const Entry next = Entry::of(ledger.me, Mbarrier::value_of(offset, old.epoch() + !has_copies, has_copies));
    const u64 found = atomicCAS(&ledger.mbarrier(slot), old.entry.bits, next.bits);
    old = {found == old.entry.bits ? next.bits : found};
  }
  return FORGOTTEN;
}

// `queues` has a bit for each that the kernel uses.
EXPORTED void __culprit_start_copies(u64 state, u64 copier, u32 queues) {
  const Ledger ledger(state);
  in_frame<Copier>(copier) = {};
  if (ledger.me.is_idle()) return;
#pragma unroll 1
  for (u32 queue = 0; queue < COPY_QUEUES; queue++) {
    if (queues >> queue & 1) ledger.set_batch(queue, 0, OPEN);
  }
  const u32 rank = thread_rank();
#pragma unroll 1
  for (u32 slot = rank % LANES; slot < MBARRIERS; slot += __popc(lanes_of_warp())) ledger.write(ledger.sighting(rank / LANES, slot), 0);
}

// A slot stays with the first mbarrier that has it, and that one's epochs go on if it is made again.
EXPORTED void __culprit_make_mbarrier(u64 state, u64 address) {
  const Ledger ledger(state);
  if (ledger.me.is_idle() || !__isShared(reinterpret_cast<void*>(address))) return;
  u64& cell = ledger.mbarrier(Mbarrier::slot_of(shared_offset(address)));
  const Entry old = {peek(cell)};
  if (!old.is_known(ledger.me)) atomicCAS(&cell, old.bits, Entry::of(ledger.me, Mbarrier::value_of(shared_offset(address), 0, false)).bits);
}

// After a wait that has succeeded.
EXPORTED void __culprit_pass_mbarrier(u64 state, u64 address) {
  const Ledger ledger(state);
  const u32 tie = ledger.me.is_idle() ? FORGOTTEN : set_copies(ledger, address, false), epoch = tie & LAST_EPOCH;
  if (tie == FORGOTTEN) return;
  u64& cell = ledger.sighting(thread_rank() / LANES, (tie & TIE) >> EPOCH_BITS);
  for (Entry old = {peek(cell)}; old.is_known(ledger.me) && old.value() >> CLOCK_BITS < epoch;) {
    const u64 found = atomicCAS(&cell, old.bits, Entry::of(ledger.me, u64(epoch) << CLOCK_BITS | ledger.me.clock).bits);
    if (found == old.bits) break;
    old = {found};
  }
}

INLINE u32 first_in_ring(const Batches& own) { return max(own.waited, own.current - min(own.current, RING - 1)); }

INLINE void end_batch(const Ledger& ledger, u32 queue, Batches& own, bool is_commit) {
  if (own.current == LAST_BATCH) return;
  own.commits = own.commits << 1 | is_commit;
  if (++own.current < LAST_BATCH) return ledger.set_batch(queue, own.current, OPEN);
#pragma unroll 1
  for (u32 number = 0; number < RING; number++) ledger.set_batch(queue, number, FORGOTTEN);
  own.waited = LAST_BATCH;
}

EXPORTED void __culprit_commit_copies(u64 state, u64 copier, u32 queue) {
  const Ledger ledger(state);
  if (!ledger.me.is_idle()) end_batch(ledger, queue, in_frame<Copier>(copier).queues[queue], true);
}

// Before `cp.async.mbarrier.arrive`, which ties all of the thread's earlier copies to the mbarrier.
EXPORTED void __culprit_tie_copies(u64 state, u64 copier, u64 address) {
  const Ledger ledger(state);
  Batches& own = in_frame<Copier>(copier).queues[LOADS];
  if (ledger.me.is_idle()) return;
  const u32 tie = set_copies(ledger, address, true);
#pragma unroll 1
  for (u32 number = first_in_ring(own); number <= own.current; number++) {
    if (ledger.batch_state(LOADS, ledger.me.index, number) == OPEN) ledger.set_batch(LOADS, number, tie);
  }
  end_batch(ledger, LOADS, own, false);
  __threadfence_block();
}

// At a wait for all groups but the latest `spared`.
EXPORTED void __culprit_await_copies(u64 state, u64 copier, u32 queue, u32 spared) {
  const Ledger ledger(state);
  Batches& own = in_frame<Copier>(copier).queues[queue];
  u64 commits = own.commits;
#pragma unroll 1
  for (; spared && commits; spared--) commits &= commits - 1;
  if (!commits || ledger.me.is_idle()) return;
  const u32 end = own.current + 1 - __ffsll(commits);
  // A batch that is tied too can now be known to be over in two ways, and there is room for one.
#pragma unroll 1
  for (u32 number = first_in_ring(own); number < end; number++) {
    ledger.set_batch(queue, number, ledger.batch_state(queue, ledger.me.index, number) == OPEN ? ledger.me.clock : FORGOTTEN);
  }
  own.waited = max(own.waited, end);
}

INLINE bool follows_wait(Thread& me, u32 waiter, u32 clock) {
  return __culprit_order(__cvta_generic_to_local(&me), waiter, clock) < FENCE_TOO_NARROW;
}

// A wait by any lane of its own warp counts, since only one lane's is kept.
INLINE bool is_tie_over(const Ledger& ledger, u32 tie) {
  Thread& me = ledger.me;
  const u32 slot = (tie & TIE) >> EPOCH_BITS, next = (tie & LAST_EPOCH) + 1, warps = me.stride / LANES;
  const Mbarrier now = {peek(ledger.mbarrier(slot))};
  if (!now.entry.is_known(me) || now.epoch() > next || now.epoch() == LAST_EPOCH) return true;
#pragma unroll 1
  for (u32 turn = 0; turn < warps && now.epoch() == next; turn++) {
    const Entry seen = {peek(ledger.sighting((thread_rank() / LANES + turn) % warps, slot))};
    if (!seen.is_known(me)) return true;
    const u32 epoch = seen.value() >> CLOCK_BITS, clock = seen.value() % (1 << CLOCK_BITS);
    if (epoch > next || (epoch == next && (turn == 0 || follows_wait(me, seen.writer(me), clock)))) return true;
  }
  return false;
}

// The copying thread may have run ahead to a later wait. So a missing barrier is blamed only if this thread has passed
// the same wait, as `has_waited` says.
INLINE MissingWait judge_batch(const Ledger& ledger, u32 queue, u32 index, u32 number, bool has_waited) {
  u32 state = ledger.batch_state(queue, index, number);
  if (state == FORGOTTEN || (state < OPEN && follows_wait(ledger.me, index, state))) return OVER;
  if (queue != LOADS) return queue == SOURCES ? NO_SOURCE_WAIT : NO_STORE_WAIT;
  if (state < OPEN) return has_waited ? NO_BARRIER_AFTER_WAIT : NO_GROUP_WAIT;
  if (state == OPEN) return ledger.batch_state(queue, index, number + 1) == FORGOTTEN ? NO_COMMIT : NO_GROUP_WAIT;
  // The mbarriers of its later batches cover this one too.
#pragma unroll 1
  for (; (state & ~TIE) == TIED; state = ledger.batch_state(queue, index, ++number)) {
    if (is_tie_over(ledger, state)) return OVER;
  }
  return state == OPEN ? NO_MBARRIER_WAIT : OVER;
}

INLINE MissingWait judge_record(const Ledger& ledger, const Copier& own, Entry record) {
  const u32 value = record.value(), number = value & LAST_BATCH;
  if (sort_of(value) == INTO_BY_MBARRIER) return is_tie_over(ledger, value) ? OVER : NO_MBARRIER_WAIT;
  const u32 queue = sort_of(value) == OUT_OF ? SOURCES : LOADS;
  const MissingWait missing = judge_batch(ledger, queue, record.writer(ledger.me), number, own.queues[queue].waited > number);
  return missing == NO_GROUP_WAIT && value & OVERTAKES ? OVERTAKING : missing;
}

INLINE bool keep_missing(Thread& me, MissingWait missing, Entry copy, u32 site, u32 usage, u64 address) {
  if (!missing) return false;
  me.finding = missing << MISSING_WAIT_AT | CERTAIN | PLAIN << 4 | UNORDERED;
  me.other = Mark::of(u32(copy.bits), usage, site, 0).bits, me.address = address;
  return true;
}

// Before an access to shared memory. One copy may follow another to the same place. Says whether the thread now has a
// finding.
EXPORTED u32 __culprit_use_shared(u64 state, u64 copier, u64 address, u32 bytes, u32 modifies, u32 is_copy) {
  const Ledger ledger(state);
  Thread& me = ledger.me;
  if (!me.count || !__isShared(reinterpret_cast<void*>(address))) return false;
  u64 judged = 0;
#pragma unroll 1
  for (u32 at = 0; at < bytes; at += 4) {
    const Entry record = {peek(ledger.record(shared_offset(address) + at))};
    if (record.bits == judged || !record.is_known(me)) continue;
    judged = record.bits;
    const u32 value = record.value(), sort = sort_of(value);
    if (sort == OUT_OF ? !modifies : modifies && is_copy) continue;
    const MissingWait missing = judge_record(ledger, in_frame<Copier>(copier), record);
    if (keep_missing(me, missing, record, value >> 20, sort == OUT_OF ? READ : WRITE, address + at)) return true;
  }
  return false;
}

// The same for a read of global memory, which only the block's latest bulk copies are held against.
EXPORTED u32 __culprit_use_global(u64 state, u64 address) {
  const Ledger ledger(state);
  Thread& me = ledger.me;
#pragma unroll 1
  for (u32 row = 0; me.count && row < STORE_ROWS; row++) {
    const Entry start = {peek(ledger.store_row(row, 0))};
    const u64 into = (address / 16 - start.value()) % (1ULL << 33);
    if (!start.is_known(me) || into >= SHARED_BYTES / 16) continue;
    __threadfence_block();
    const Entry length = {peek(ledger.store_row(row, 1))}, copy = {peek(ledger.store_row(row, 2))};
    __threadfence_block();
    const auto is_its = [&](Entry other) { return other.is_known(me) && other.writer(me) == start.writer(me); };
    if (into >= length.value() || !is_its(length) || !is_its(copy) || peek(ledger.store_row(row, 0)) != start.bits) continue;
    const MissingWait missing = judge_batch(ledger, STORES, start.writer(me), copy.value() & LAST_BATCH, false);
    if (keep_missing(me, missing, copy, copy.value() >> 20, WRITE, address)) return true;
  }
  return false;
}

EXPORTED void __culprit_tell_race(u64 state, u32 form, Bounds bounds, Place place) {
  tell_race(in_frame<Thread>(state), form, bounds, place);
}

INLINE void record_copy(const Ledger& ledger, u64 address, u32 bytes, u32 record) {
  const u32 start = shared_offset(address);
  const u64 bits = Entry::of(ledger.me, record).bits;
#pragma unroll 1
  for (u32 at = 0; at < min(bytes, SHARED_BYTES); at += 4) __stcg(&ledger.record(start + at), bits);
}

// Before `cp.async`.
EXPORTED void __culprit_copy(u64 state, u64 copier, u64 address, u32 bytes, u32 site) {
  const Ledger ledger(state);
  if (!ledger.me.count) return;
  const Batches& own = in_frame<Copier>(copier).queues[LOADS];
  const Entry old = {peek(ledger.record(shared_offset(address)))};
  const bool is_own = old.is_known(ledger.me) && old.writer(ledger.me) == ledger.me.index && sort_of(old.value()) == INTO_BY_BATCH;
  const bool overtakes = is_own && (old.value() & LAST_BATCH) >= own.waited && own.waited + RING > own.current;
  record_copy(ledger, address, bytes, record_of(site, INTO_BY_BATCH, own.current | overtakes * OVERTAKES));
}

// One thread makes a whole bulk copy, and would take milliseconds to judge each word. So it takes some, evenly spread.
// They get marks as any access does, which finds the threads that come before the copy.
INLINE bool sample_copy(u64 state, u64 copier, u64 address, u32 bytes, u32 site, RaceUsage usage) {
  constexpr u32 SAMPLES = 32;
  Thread& me = in_frame<Thread>(state);
  // The readers poll the copy's mbarrier. Unless this thread has met one since its barrier, that tells it nothing.
  const u32 traits = me.traits;
  if (me.mates_known <= me.phase()) me.traits &= ~(HAS_MET | HAS_POLLED);
#pragma unroll 1
  for (u32 at = 0; at < bytes && !me.finding; at += (bytes / 4 + SAMPLES - 1) / SAMPLES * 4) {
    __culprit_follow(state, address + at, site, 4 << 16 | usage, ANY_DIGEST, 0, nullptr);
    if (!me.finding) __culprit_use_shared(state, copier, address + at, 4, usage == WRITE, true);
  }
  me.traits = traits;
  return me.finding;
}

// Before a bulk copy to shared memory. Its mbarrier hands the bytes over, so it releases.
EXPORTED u32 __culprit_copy_in(u64 state, u64 copier, u64 address, u32 bytes, u32 site, u64 mbarrier) {
  const Ledger ledger(state);
  if (!ledger.me.count || bytes < 16) return false;
  const bool has_finding = sample_copy(state, copier, address, bytes, site, WRITE);
  const u32 tie = set_copies(ledger, mbarrier, true);
  if (tie != FORGOTTEN) record_copy(ledger, address, bytes, record_of(site, INTO_BY_MBARRIER, tie));
  __culprit_release(state, OF_BLOCK);
  return has_finding;
}

// Before one from shared memory to `target`.
EXPORTED u32 __culprit_copy_out(u64 state, u64 copier, u64 address, u32 bytes, u32 site, u64 target, u32 target_site) {
  const Ledger ledger(state);
  if (!ledger.me.count || bytes < 16) return false;
  const bool has_finding = sample_copy(state, copier, address, bytes, site, READ);
  const Batches* own = in_frame<Copier>(copier).queues;
  record_copy(ledger, address, bytes, record_of(site, OUT_OF, own[SOURCES].current));
  const u32 row = hash(target) % STORE_ROWS;
  poke(ledger.store_row(row, 0), 0);
  __threadfence_block();
  ledger.write(ledger.store_row(row, 1), bytes / 16);
  ledger.write(ledger.store_row(row, 2), record_of(target_site, OUT_OF, own[STORES].current));
  __threadfence_block();
  ledger.write(ledger.store_row(row, 0), target / 16 % (1ULL << 33));
  return has_finding;
}
