// Finds data races. Each word of memory has a cell with the mark of one access: the last write, or one of the reads or
// atomics since. A mark names its thread by a serial number that no recent launch has used, so cells need no clearing.
//
// Two more marks may be in the overflow table, which keeps only the most recent of all cells: the write that a read
// displaced, and a second reader. The cell's flags say that they exist, which is often enough for a finding without
// them.
//
// The cells of shared memory are in shared memory too if the launch has room for them, and otherwise in the arena.
//
// Forgetting a mark only ever loses a finding.
#pragma once
#include "order.h"
#include "shadow.h"

constexpr Conflict NO_CONFLICT = Conflict(0);

INLINE bool modifies(u32 usage) { return usage != READ && usage != VOLATILE_READ && usage != POLL; }
INLINE bool is_store(u32 usage) { return usage == WRITE || usage == VOLATILE_WRITE; }
INLINE bool is_flag(u32 usage) { return usage == POLL || usage == SIGNAL; }

constexpr u32 SERIALS = 1 << 28,  LAST_STAMP = (1 << STAMP_BITS) - 1, WHOLE = 7;

// A store's flags are a digest of its value, and that another thread stored the same. The others' start with the widest
// `CommonScope` between the threads that share the word.
enum Flag : u32 { DIGEST = ANY_DIGEST, AGREED = 32, SPREAD = 3, DISPLACED = 4, DISPLACED_PLAIN = 8, NARROW = 16 };

struct Mark {
  // The lowest are the low bits of the serial number.
  u64 bits;

  // nvcc would put a constant in a global variable, which instrumented kernels do not get.
  static MEMBER Mark none(u64 zero = 0) { return {zero}; }
  static MEMBER Mark of(u32 serial, u32 usage, u32 site, u32 stamp) {
    return {serial % SERIALS | u64(usage) << 28 | u64(site % MARK_SITES) << 31 | u64(stamp) << 40};
  }
  MEMBER u32 usage() const { return u32(bits) >> 28 & 7; }
  MEMBER u32 site() const { return bits >> 31 & 511; }
  MEMBER u32 stamp() const { return bits >> 40 & LAST_STAMP; }
  // One of the word's bytes, from 1; one of its halves, from 5; or all of it. An empty cell has none.
  MEMBER u32 part() const { return bits >> 55 & 7; }
  MEMBER u32 flags() const { return bits >> 58; }
  MEMBER Mark with_part(u32 part) const { return {bits | u64(part) << 55}; }
  MEMBER Mark with_flags(u32 flags) const { return {bits & ~(63ULL << 58) | u64(flags) << 58}; }
  MEMBER Mark with_usage(u32 usage) const { return {bits & ~(7ULL << 28) | u64(usage) << 28}; }
  MEMBER bool overlaps(Mark other) const { return 0xfc384210u >> 4 * part() & 0xfc384210u >> 4 * other.part() & 15; }
};

INLINE bool outranks(u32 finding, u32 other) { return finding && (!other || (finding ^ ANONYMOUS) > (other ^ ANONYMOUS)); }

// Whether two accesses to the same bytes need an order.
INLINE Conflict conflict_of(Mark earlier, Mark later, CommonScope distance) {
  const u32 first = earlier.usage(), second = later.usage(), low = min(first, second), high = max(first, second);
  if (!modifies(first) && !modifies(second)) return NO_CONFLICT;
  if (low >= POLL) return (earlier.flags() | later.flags()) & NARROW && distance == SAME_GRID ? SCOPE_TOO_NARROW : NO_CONFLICT;
  // Whoever reads a flag's last value knows that the others are done with it.
  if (is_flag(first)) return NO_CONFLICT;
  if (is_store(low) && is_store(high)) {
    const u32 one = earlier.flags() & DIGEST, other = later.flags() & DIGEST;
    if (one == other || max(one, other) == ANY_DIGEST) return SAME_VALUE;
  }
  if (low == READ) return high == SIGNAL || high == UPDATE ? STALE_READ : PLAIN;
  if (low == WRITE) return PLAIN;
  return high == VOLATILE_WRITE || (low == VOLATILE_WRITE && high >= UPDATE) ? VOLATILE : NO_CONFLICT;
}

// One thread at one cell.
struct Visit {
  Thread& thread;
  u64* cell;
  Mark mine;
  bool is_shared;

  MEMBER Thread& me() const { return thread; }
  MEMBER u32 index_of(Mark mark) const { return (u32(mark.bits) - u32(me().first_serial)) % SERIALS; }
  // Shared memory moves to other cells whenever the stamps start again. In global memory they stop.
  MEMBER u32 clock_of(Mark mark) const { return mark.stamp() | (is_shared ? me().clock & ~LAST_STAMP : 0); }
  MEMBER bool matters(Mark mark) const {
    return mark.part() && (is_shared ? index_of(mark) - me().block < me().stride && clock_of(mark) >= me().phase()
                                     : index_of(mark) < me().count);
  }
  MEMBER u64 filter_bit() const { return 1ULL << (u32(reinterpret_cast<u64>(cell)) * 0x9e3779b1 >> 26); }

  // All blocks have the same addresses in shared memory.
  MEMBER u64 key() const { return reinterpret_cast<u64>(cell) + (is_shared ? (1ULL << 62) + (u64(me().block) << 22) : 0); }
  // The key is mixed with the mark, so that half of one entry and half of another are no entry.
  MEMBER ulonglong2* shelf(u32 which) const {
    const u64 number = key() / sizeof(u64);
    return &scratch().overflow[which][(number + hash(number / OVERFLOW_ROWS) / LANES * LANES) % OVERFLOW_ROWS];
  }
  MEMBER void shelve(u32 which, Mark mark) const { __stcg(shelf(which), {mark.bits, mark.bits ^ key()}); }
  MEMBER Mark shelved(u32 which) const {
    const ulonglong2 entry = __ldcg(shelf(which));
    return {(entry.x ^ entry.y) == key() ? entry.x : 0};
  }

  MEMBER u32 keep(Conflict conflict, MissingSync order, Mark other, u32 more = 0) const {
    const u32 finding = (conflict >= SCOPE_TOO_NARROW && order >= FENCE_TOO_NARROW ? CERTAIN : 0) | conflict << 4 | order | more;
    if (outranks(finding, me().finding)) me().finding = finding, me().other = other.bits;
    return finding;
  }

  MEMBER u32 weigh(Mark other) const {
    if (!matters(other) || !other.overlaps(mine)) return 0;
    const CommonScope distance = distance_to(me(), index_of(other));
    const Conflict conflict = conflict_of(other, mine, distance);
    if (!conflict || is_behind(me(), distance, clock_of(other))) return 0;
    // It reads what it stored itself, whoever else did.
    if (is_store(other.usage()) && other.flags() & AGREED && !modifies(mine.usage()) && me().written & filter_bit()) {
      return SAME_VALUE << 4;
    }
    const MissingSync order = __culprit_order(__cvta_generic_to_local(&thread), index_of(other), clock_of(other));
    return order == ORDERED ? 0 : keep(conflict, order, other);
  }

  // How far apart the threads are that share the word, unless a barrier has put them behind this one.
  MEMBER CommonScope open_spread(Mark old, CommonScope distance) const {
    const u32 spread = old.flags() & SPREAD, clock = clock_of(old);
    const bool is_open = spread == SAME_GRID || (spread == SAME_BLOCK ? clock >= me().phase()
                                                 : distance == SAME_THREAD && clock >= max(me().phase(), me().mates_known));
    return is_open ? CommonScope(spread) : SAME_THREAD;
  }

  // What `follow` would give, where that is plain to see. Otherwise nothing.
  MEMBER Mark follow_quickly(Mark old) const {
    const CommonScope distance = distance_to(me(), index_of(old));
    const bool is_own_store = old.usage() == WRITE && distance == SAME_THREAD;
    const bool is_alone = is_own_store ? !(old.flags() & AGREED) : old.usage() == READ && distance == SAME_THREAD && !old.flags();
    if (is_store(mine.usage())) return {is_alone && mine.usage() == WRITE ? mine.bits : 0};
    if (is_own_store && old.stamp() == mine.stamp() && mine.usage() == READ) return old;
    // An atomic on a word that only this thread has read.
    if (mine.usage() >= UPDATE && distance == SAME_THREAD && !modifies(old.usage()) && !is_flag(old.usage()) && !old.flags()) return mine;
    // One more reader or adder.
    if (old.usage() != mine.usage() || old.part() != mine.part() || old.flags() > SPREAD || mine.flags()) return Mark::none();
    if (old.stamp() != mine.stamp() && (distance != SAME_GRID || me().traits & RELEASES)) return Mark::none();
    if (distance <= old.flags()) return old;
    if (is_behind(me(), distance, clock_of(old))) return Mark::none();
    return shelve(1, mine), old.with_flags(distance);
  }

  // Judges the access against all that the cell knows, and gives what the cell should hold then.
  MEMBER Mark follow(Mark old) const {
    const CommonScope distance = distance_to(me(), index_of(old));
    const bool behind = is_behind(me(), distance, clock_of(old)), only_barriers = !(me().traits & RELEASES);
    const u32 before = old.usage(), flags = is_store(before) ? 0 : old.flags();
    u32 found = 0;
#pragma unroll 1
    for (u32 source = 0; source < 3; source++) {
      const CommonScope spread = source == 2 && flags & SPREAD ? open_spread(old, distance) : SAME_THREAD;
      const Conflict conflict = source == 1 ? PLAIN : conflict_of(old, mine, spread);
      if (source == 1 ? !(flags & DISPLACED) || behind : source == 2 && !(flags & SPREAD && conflict)) continue;
      const u32 finding = weigh(source == 0 ? old : shelved(source - 1));
      if (source == 0) found = finding;
      if (source == 0 || finding || found || !only_barriers || !old.overlaps(mine)) continue;
      if (source == 2 && spread) keep(conflict, UNORDERED, old.with_flags(spread), ANONYMOUS);
      if (source == 1 && flags & DISPLACED_PLAIN && distance == SAME_GRID) {
        keep(is_store(mine.usage()) ? SAME_VALUE : PLAIN, UNORDERED, old.with_usage(WRITE).with_flags(SAME_GRID), ANONYMOUS);
      }
    }

    Mark next = mine;
    if (is_flag(before) && mine.usage() != WRITE) {
      if (!modifies(mine.usage())) return old;
      next = mine.with_usage(SIGNAL).with_flags(is_store(mine.usage()) ? 0 : mine.flags());
    }
    if (is_store(next.usage())) return found >> 4 == SAME_VALUE ? next.with_flags(next.flags() | AGREED) : next;

    const bool is_repeat = distance == SAME_THREAD && old.stamp() == mine.stamp(), same_part = old.part() == mine.part();
    const u32 kept = next.flags() | flags & (same_part && distance != SAME_GRID ? DISPLACED | DISPLACED_PLAIN : DISPLACED);
    if (before == next.usage() && same_part) {
      if (is_repeat) return old;
      if (behind) return next.with_flags(kept | open_spread(old, distance));
      if (distance > (flags & SPREAD)) return shelve(1, next), old.with_flags(flags & ~SPREAD | distance);
      // Past a hand-over, the latest readers are the ones that can race.
      if (!only_barriers && mine.stamp() > old.stamp()) return shelve(1, old), next.with_flags(kept | distance);
      return old;
    }
    if (is_flag(next.usage()) && before != WRITE) return next.with_flags(kept);
    if (found || (!behind && !old.overlaps(mine)) || (is_repeat && modifies(before) && !is_flag(next.usage()))) return old;
    if (!modifies(before)) return next.with_flags(kept);
    shelve(0, old);
    const bool covers = before == WRITE && behind && (same_part || old.part() == WHOLE);
    return next.with_flags(next.flags() | DISPLACED | (covers ? DISPLACED_PLAIN : 0));
  }
};

// What is about to happen, as the rewriter says it. `form` has the usage, whether the scope is only the block, and the
// bytes, a byte apart. `digests` has one for each word that is stored.
struct Touch {
  Thread& me;
  u64 address;
  u32 site, form;
  u64 digests;

  MEMBER u32 usage() const { return form & 7; }
  MEMBER u32 bytes() const { return form >> 16; }
  MEMBER bool is_shared() const { return __isShared(reinterpret_cast<void*>(address)); }

  // The cell of its first word, if it is watched.
  MEMBER u64* cells(bool is_shared) const {
    constexpr u32 WINDOW_BYTES = 256 << 10, CELLS_APART = ARENA_CELLS >> (CLOCK_BITS - STAMP_BITS);
    if (!me.count) return nullptr;
    if (is_shared) {
      const u32 word = u32(__cvta_generic_to_shared(reinterpret_cast<void*>(address))) % WINDOW_BYTES / 4;
      u32 first = me.first_cell;
      if (first & IN_SHARED) {
        // The room starts where the program's own bytes end.
        const u32 room = first - IN_SHARED, words = room % WINDOW_BYTES / 4;
        if (me.clock <= LAST_STAMP) return word < words ? static_cast<u64*>(__cvta_shared_to_generic(room + 8 * word)) : nullptr;
        first = u32(me.first_serial) + u32(block_rank()) % 8192 * words;
      }
      return &scratch().arena[(first + (me.clock >> STAMP_BITS) * CELLS_APART + word) % ARENA_CELLS];
    }
    u64* page = shadow_of<u64>(__culprit_instrumented.race_table, address);
    return page ? page + address % PAGE_BYTES / 4 : nullptr;
  }

  MEMBER Visit visit(u64* cells, u32 word, bool is_shared) const {
    const u32 stamp = is_shared ? me.clock & LAST_STAMP : min(me.clock, LAST_STAMP);
    const u32 part = bytes() >= 4 ? WHOLE : bytes() == 2 ? 5 + address % 4 / 2 : 1 + address % 4;
    const u32 flags = is_store(usage()) ? digests >> word * DIGEST_BITS & DIGEST : form >> 8 & 1 ? NARROW : 0;
    const Mark mark = Mark::of(me.first_serial + me.index, usage(), site, stamp).with_part(part).with_flags(flags);
    return {me, cells + word, mark, is_shared};
  }
};

// Updates a cell to what `decide` makes of it, unless that gives nothing.
template <class Decide> INLINE bool update(const Visit& visit, Decide decide) {
  Mark old;
  // Only this block's multiprocessor writes the cells of its shared memory, so its own cache will do.
  const bool is_near = visit.is_shared && __isShared(visit.cell);
  const u64 cell = is_near ? __cvta_generic_to_shared(visit.cell) : __cvta_generic_to_global(visit.cell);
  if (is_near) asm volatile("ld.volatile.shared.u64 %0, [%1];" : "=l"(old.bits) : "l"(cell));
  else if (visit.is_shared) asm volatile("ld.global.ca.u64 %0, [%1];" : "=l"(old.bits) : "l"(cell));
  else asm volatile("ld.global.cg.u64 %0, [%1];" : "=l"(old.bits) : "l"(cell));
  if (is_store(visit.mine.usage())) visit.me().written |= visit.filter_bit();
  for (;;) {
    const Mark next = visit.matters(old) ? decide(old) : visit.mine;
    if (!next.bits || next.bits == old.bits) return next.bits;
    u64 found;
    if (is_near) asm volatile("atom.shared.cas.b64 %0, [%1], %2, %3;" : "=l"(found) : "l"(cell), "l"(old.bits), "l"(next.bits) : "memory");
    else asm volatile("atom.global.cas.b64 %0, [%1], %2, %3;" : "=l"(found) : "l"(cell), "l"(old.bits), "l"(next.bits) : "memory");
    if (found == old.bits) return true;
    old = {found};
  }
}

INLINE bool holds(u64 address, u32 bytes, u32 value) {
  if (bytes == 1) return peek(*reinterpret_cast<unsigned char*>(address)) == value % (1 << 8);
  if (bytes == 2) return peek(*reinterpret_cast<unsigned short*>(address)) == value % (1 << 16);
  return peek(*reinterpret_cast<u32*>(address)) == value;
}

// What is known of the races at a site once they have been counted often enough. A kernel that races in its inner loop
// then has no need of the slow path.
enum Counted : u32 { AS_WARNINGS, AS_ERRORS, NOT_COUNTED };

INLINE u32& counted_entry(u32 site) { return state().counted[numbered(site) % TALLIES]; }
INLINE Counted counted(u32 site) { return Counted(min(counted_entry(site) ^ 2 * numbered(site), NOT_COUNTED)); }

INLINE bool is_agreed(Mark mark) { return is_store(mark.usage()) && mark.flags() & AGREED; }

// What the cell should hold if meeting `old` can only give another finding like those that have been counted. Otherwise nothing.
INLINE Mark follow_again(const Touch& touch, const Visit& visit, Mark old) {
  const Counted so_far = counted(touch.site);
  if (so_far != AS_WARNINGS) return so_far == AS_ERRORS ? old : Mark::none();
  const CommonScope distance = distance_to(touch.me, visit.index_of(old));
  if (touch.me.traits & RELEASES || is_behind(touch.me, distance, visit.clock_of(old))) return Mark::none();
  const Conflict conflict = conflict_of(old, visit.mine, distance);
  if (conflict == SAME_VALUE) {
    if (touch.bytes() > 4 || !holds(touch.address, touch.bytes(), touch.digests >> 32)) return Mark::none();
    return is_agreed(old) ? old : visit.mine.with_flags(visit.mine.flags() | AGREED);
  }
  return conflict && conflict < SCOPE_TOO_NARROW && (is_store(old.usage()) || !(old.flags() & DISPLACED_PLAIN)) ? old : Mark::none();
}

// The common cases, in which no other thread is in the way. It calls nothing, so it has no registers to save. If one
// lane needs `__culprit_settle` all go there, so that code which counts on its lanes staying together still can. The
// result is then one more than the number of words that this lane has settled, and otherwise zero.
INLINE u32 touch_quickly(const Touch& touch, bool is_shared, u32 here) {
  const Thread& me = touch.me;
  u64* cells = touch.cells(is_shared);
  bool is_settled = !me.unfenced || touch.usage() >= POLL;
  u32 word = 0;
#pragma unroll 1
  for (; cells && is_settled && 4 * word < touch.bytes(); word++) {
    const Visit visit = touch.visit(cells, word, is_shared);
    is_settled = update(visit, [&](Mark old) {
      const Mark next = visit.follow_quickly(old);
      return next.bits ? next : follow_again(touch, visit, old);
    });
  }
  return __any_sync(here, !is_settled) ? max(word + is_settled, 1u) : 0;
}

struct Touched {
  u64 written;
  u32 is_open;
};

// Before an access. These are for plain ones in a known space, and the last for any. Each has a form for a `Brief`.
#define TOUCH(name, form_used, is_shared)                                                               \
  EXPORTED u32 name(u64 state, u64 address, u32 site, u32 form, u64 digests, u32 here) {                \
    const Touch touch = {in_frame<Thread>(state), address, site, form_used, digests};                   \
    return touch_quickly(touch, is_shared, here);                                                       \
  }                                                                                                     \
  EXPORTED Touched name##_briefly(Brief brief, u32 clock, u64 written, u64 address, u32 site, u32 form, \
                                  u64 digests, u32 here) {                                              \
    Thread me = unfolded(brief, clock, written);                                                        \
    const Touch touch = {me, address, site, form_used, digests};                                        \
    const u32 is_open = touch_quickly(touch, is_shared, here);                                          \
    return {me.written, is_open};                                                                       \
  }
TOUCH(__culprit_read_shared, form & ~0xffff | READ, true)
TOUCH(__culprit_write_shared, form & ~0xffff | WRITE, true)
TOUCH(__culprit_read_global, form & ~0xffff | READ, false)
TOUCH(__culprit_write_global, form & ~0xffff | WRITE, false)
TOUCH(__culprit_read_shared_word, 4 << 16 | READ, true)
TOUCH(__culprit_write_shared_word, 4 << 16 | WRITE, true)
TOUCH(__culprit_read_global_word, 4 << 16 | READ, false)
TOUCH(__culprit_write_global_word, 4 << 16 | WRITE, false)
TOUCH(__culprit_touch, form, touch.is_shared())

// Goes on from the word `first`. Going over a settled word again could find a thread that has come since, and that one
// already has this thread for its conflicting access. Gives a bit for each word that is stored with the digest of its
// `conflicting_accesses` mark.
EXPORTED u32 __culprit_follow(u64 state, u64 address, u32 site, u32 form, u64 digests, u32 first, u64* conflicting_accesses) {
  Thread& me = in_frame<Thread>(state);
  const Touch touch = {me, address, site, form, digests};
  u64* cells = touch.cells(touch.is_shared());
  if (cells && me.unfenced && touch.usage() < POLL) note_unfenced(me);
  u32 doubts = 0;
#pragma unroll 1
  for (u32 word = first; cells && 4 * word < touch.bytes(); word++) {
    const Visit visit = touch.visit(cells, word, touch.is_shared());
    const u32 so_far = me.finding;
    const u64 other_so_far = me.other;
    me.finding = 0;
    update(visit, [&](Mark old) {
      const Mark next = visit.follow(form & GUARDS && old.usage() == SIGNAL ? old.with_usage(UPDATE) : old);
      // Otherwise all the threads that store one value would queue to put their marks here.
      return is_agreed(next) && is_agreed(old) && counted(site) != NOT_COUNTED ? old : next;
    });
    const Mark other = {me.other};
    // Only a plain store is made early, and the other must have written all of these bytes.
    const bool can_compare = other.usage() == WRITE && (other.flags() & DIGEST) != ANY_DIGEST &&
                             (other.part() == WHOLE || other.part() == visit.mine.part());
    if (conflicting_accesses && can_compare && me.finding >> 4 == SAME_VALUE && me.finding % 16 >= FENCE_TOO_NARROW) {
      doubts |= 1 << word, (&local(conflicting_accesses))[word] = other.bits;
    }
    if (outranks(me.finding, so_far)) me.address = address + 4 * word; else me.finding = so_far, me.other = other_so_far;
  }
  return doubts;
}

// Whether the finding is of equal stores, and the other thread has one of its own at this site. Memory then holds the
// value of some earlier thread, which the other's may differ from.
INLINE bool is_echo(const Thread& me, Place place) {
  const Mark other = {me.other};
  return me.finding & COMPARED && other.flags() & AGREED && other.site() == (place.caller ? place.caller : place.site) % 512;
}

INLINE void tell_race(Thread& me, u32 form, Bounds bounds, Place place) {
  const Mark other = {me.other};
  const u32 index = (u32(other.bits) - u32(me.first_serial)) % SERIALS, block = index / me.stride, thread = index % me.stride;
  const u64 distance = me.finding & ANONYMOUS ? other.flags() : distance_to(me, index);
  const u64 how = me.finding | distance << 12 | (form & 7) << 16 | other.usage() << 20 | u64(other.site()) << 32;
  const u64 their_thread =
      thread % blockDim.x | u64(thread / blockDim.x % blockDim.y) << 32 | u64(thread / blockDim.x / blockDim.y) << 48;
  const u64 their_block =
      block % gridDim.x | u64(block / gridDim.x % gridDim.y) << 32 | u64(block / gridDim.x / gridDim.y) << 48;
  // The first element tells the most, and one with both threads known more still.
  const u64 rank = u64(me.finding & ANONYMOUS || is_echo(me, place)) << 63 | (me.address - bounds.low) << 16 >> 1;
  const u32 problem = me.finding & CERTAIN ? RACE : DOUBTFUL_RACE;
  const u32 site = place.caller ? place.caller : place.site, group = form >> GROUP_AT & GROUPS;
  u32& doubted = state().doubted[__culprit_instrumented.first_site % DOUBTED];
  if (group && (me.finding >> 4 & 7) == SAME_VALUE && !(peek(doubted) >> (group - 1) & 1)) atomicOr(&doubted, 1 << (group - 1));
  me.finding = 0;
  const Tally* tally = tally_of(key_of(problem, bounds.tag, place), false);
  if (tally && peek(tally->count) >= COUNTED_EXACTLY) {
    // Each multiprocessor that comes here stores it again, which also renews the copy in its own cache.
    const u32 entry = 2 * numbered(site) + (problem == RACE), old = peek(counted_entry(site));
    return poke(counted_entry(site), old / 2 == entry / 2 ? old | entry : entry);
  }
  report({problem, bounds.tag, place, rank,
          {me.address, form >> 16, u64(bounds.low), u64(bounds.high), 0, how, their_thread, their_block}});
}

// `open` is what the quick function gave.
EXPORTED void __culprit_settle(u64 state, u64 address, u32 form, u64 digests, u32 here, u32 open, Bounds bounds, Place place) {
  __culprit_follow(state, address, place.caller ? place.caller : place.site, form, digests, open - 1, nullptr);
  if (in_frame<Thread>(state).finding) tell_race(in_frame<Thread>(state), form, bounds, place);
  __syncwarp(here);
}

// Equal digests do not make equal values. The earlier store's value is in memory, or is about to be, so the later
// thread holds its own store back and waits to see its value there. If that never comes, the two differ.
enum Comparison : u32 { EQUAL, DIFFERENT, NOT_COMPARED };

// A store of less than a word has its value in the low bits.
struct Stored {
  u32 words[MOST_WORDS];
};

INLINE void store(u64 address, u32 bytes, u32 value) {
  if (bytes == 1) poke(*reinterpret_cast<unsigned char*>(address), value);
  else if (bytes == 2) poke(*reinterpret_cast<unsigned short*>(address), value);
  else poke(*reinterpret_cast<u32*>(address), value);
}

// Whether some thread waits for the supervisor, and so may be late with a store.
INLINE bool is_any_held() {
  const u32 posted = min(peek(mailbox().posted[state().partition]), RECORDS);
#pragma unroll 1
  for (u32 index = 0; index < posted; index++) {
    if (peek(mailbox().records[state().partition][index].stage) != TAKEN) return !peek(state().alone);
  }
  return false;
}

// `race` is the key of the site's error, after which there is nothing more to learn. Memory may hold the value from
// before, so until the site has a finding the other store gets a moment to arrive.
EXPORTED Comparison __culprit_compare(u64 address, u32 bytes, u32 value, u64 race, bool is_first, u64 conflicting_access) {
  // A range takes both time and looks, since the whole GPU may be paused.
  constexpr u64 SPAN = 100'000'000;
  constexpr u32 LOOKS = 64, FIRST_LOOKS = 8, QUIET_SPANS = 3, MOST_SPANS = 100;
  u32 quiet = 0;
#pragma unroll 1
  for (u32 span = 0; span < MOST_SPANS; span++) {
    const u64 start = now();
#pragma unroll 1
    for (u32 look = 0; look < LOOKS || now() - start < SPAN; look++) {
      if (holds(address, bytes, value) && (!is_first || span || look >= FIRST_LOOKS)) return EQUAL;
      if (tally_of(race, false)) return NOT_COMPARED;
      __nanosleep(500 << min(look, 11u));
    }
    quiet = is_any_held() ? 0 : quiet + 1;
    // A conflicting access that had a doubt of its own may hold the same value as this thread, so it gets to report
    // first.
    if (quiet == QUIET_SPANS * (Mark{conflicting_access}.flags() & AGREED ? 2 : 1)) return DIFFERENT;
  }
  return NOT_COMPARED;
}

// All that `__culprit_settle_store` needs after a call is here, in local memory, so that it holds no registers
// meanwhile.
struct Settling {
  u64 conflicting_accesses[MOST_WORDS], state, address;
  Stored stored;
  Bounds bounds;
  Place place;
  u32 form, here, doubts;

  MEMBER Thread& me() const { return in_frame<Thread>(state); }
  MEMBER u64 key(Problem problem) const { return key_of(problem, bounds.tag, place); }
};

// Makes the thread's finding an error if a doubted word differs, and says that it is of equal values if none does.
INLINE void resolve_doubts(const Settling& it) {
  const bool is_first = it.doubts && !tally_of(it.key(DOUBTFUL_RACE), false);
  Comparison comparison = it.doubts && !(it.me().finding & CERTAIN) ? EQUAL : NOT_COMPARED;
#pragma unroll 1
  for (u32 word = 0; it.doubts >> word && comparison == EQUAL; word++) {
    if (!(it.doubts >> word & 1)) continue;
    comparison = __culprit_compare(it.address + 4 * word, it.form >> 16, it.stored.words[word], it.key(RACE), is_first,
                                   it.conflicting_accesses[word]);
    if (comparison != DIFFERENT) continue;
    Thread& me = it.me();
    me.finding = CERTAIN | PLAIN << 4 | me.finding % 16, me.other = it.conflicting_accesses[word], me.address = it.address + 4 * word;
  }
  Thread& me = it.me();
  if (me.finding >> 4 != SAME_VALUE) return;
  if (comparison == EQUAL && it.doubts >> (me.address - it.address) / 4 & 1) me.finding |= COMPARED;
  // Beside an error, the warning adds nothing. An echo only adds to the count.
  if (tally_of(it.key(RACE), false) || (is_first && is_echo(me, it.place))) me.finding = 0;
}

// Like `__culprit_settle`, for a store whose value is known.
EXPORTED void __culprit_settle_store(u64 state, u64 address, u32 form, u64 digests, u32 here, u32 open, Bounds bounds,
                                     Place place, Stored stored) {
  Settling it;
  it.state = state, it.address = address, it.stored = stored, it.bounds = bounds, it.place = place, it.form = form, it.here = here;
  it.doubts = __culprit_follow(state, address, place.caller ? place.caller : place.site, form, digests, open - 1, it.conflicting_accesses);
  if (!__any_sync(it.here, it.me().finding)) return;
  // This warp may now wait a long time, and others for its values.
#pragma unroll 1
  for (u32 word = 0; (it.form & 7) == WRITE && 4 * word < it.form >> 16; word++) {
    if (!(it.doubts >> word & 1)) store(it.address + 4 * word, it.form >> 16, it.stored.words[word]);
  }
  __syncwarp(it.here);
  resolve_doubts(it);
  if (it.me().finding) tell_race(it.me(), it.form, it.bounds, it.place);
  __syncwarp(it.here);
}
