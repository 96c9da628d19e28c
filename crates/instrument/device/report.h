// Tells the supervisor of a problem, through host memory that survives a fault.
#pragma once
#include "../../check-abi/layout.h"

constexpr u32 SITE = (1 << SITE_BITS) - 1;
constexpr u64 COUNTED_EXACTLY = 1 << 16, OFTEN = 2 * COUNTED_EXACTLY;

// The rewriter defines this in each instrumented kernel.
extern "C" {
extern __constant__ Constants __culprit_instrumented;
}

#define EXPORTED extern "C" __device__ __noinline__
#define INLINE static __device__ __forceinline__

template <class T> INLINE T peek(const T& place) { return *static_cast<const volatile T*>(&place); }
template <class T, class U> INLINE void poke(T& place, U value) { *static_cast<volatile T*>(&place) = value; }

// Saying that an address is global spares each access the test of its window.
template <class T> INLINE T* global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

INLINE State& state() { return *global(__culprit_instrumented.state); }
INLINE Mailbox& mailbox() { return *global(state().mailbox); }
INLINE bool has_gap(Gap gap) { return peek(mailbox().gaps[gap]); }
INLINE u32 hash(u64 key) { return key * 0x9e3779b97f4a7c15ULL >> 32; }

// An instrumented kernel numbers its sites from one. This gives a number that holds for the whole process.
INLINE u32 numbered(u32 site) { return site & SITE ? ((site & SITE) + u32(__culprit_instrumented.first_site)) & SITE : 0; }

// The user's line behind a place.
INLINE u32 blamed(Place place) { return numbered(place.caller ? place.caller : place.site); }

INLINE u64 now() {
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

// Whether the supervisor is gone. The caller keeps the last heartbeat, and when it was heard.
INLINE bool is_abandoned(const Mailbox& mailbox, u32& heartbeat, u64& heard) {
  constexpr u64 SILENCE = 10'000'000'000;
  if (peek(mailbox.heartbeat) == heartbeat) return heartbeat >> 31 || now() - heard > SILENCE;
  heartbeat = peek(mailbox.heartbeat);
  heard = now();
  return false;
}

// Waits for `word` to have grown by `steps` from `from`. It fails when the supervisor is gone or takes too long.
// `bell`, if any, is kept ringing.
EXPORTED bool __culprit_await(const u32* word, u32 from, u32 steps, u32* bell) {
  const u64 start = now();
  u64 heard = start;
  u32 heartbeat = peek(mailbox().heartbeat);
  while (peek(*global(word)) - from < steps) {
    if (peek(state().alone) || now() - start > state().longest_wait) return false;
    if (bell) poke(*global(bell), 1);
    __nanosleep(200'000);
    if (is_abandoned(mailbox(), heartbeat, heard)) poke(state().alone, 1);
  }
  return true;
}

INLINE u64 key_of(u32 problem, u32 tag, Place place) {
  return u64(problem) << 56 | u64(tag & OWNER) << 48 | u64(numbered(place.caller)) << 24 | numbered(place.site);
}

INLINE Tally* tally_of(u64 key, bool make) {
#pragma unroll 1
  for (u32 probe = 0; probe < TALLIES; probe++) {
    Tally& tally = state().tallies[(hash(key) + probe) % TALLIES];
    u64 found = peek(tally.key);
    if (found == 0 && !make) break;
    if (found == 0) found = atomicCAS(&tally.key, 0, key);
    if (found == 0 || found == key) return &tally;
  }
  return nullptr;
}

// Whether a problem has been counted so often, in earlier launches, that one more occurrence tells nothing. A stale copy
// of the tally will do, so this reads through the cache, where threads do not queue for one line.
INLINE bool is_well_known(u32 problem, u32 tag, Place place) {
  const u64 key = key_of(problem, tag, place);
#pragma unroll 1
  for (u32 probe = 0; probe < TALLIES; probe++) {
    const Tally& tally = state().tallies[(hash(key) + probe) % TALLIES];
    if (tally.key == key) return tally.count >= OFTEN && tally.record && tally.launch_id != place.launch_id;
    if (tally.key == 0) break;
  }
  return false;
}

// The runtime's functions hand each other their work in local memory, and read it as they go. They run seldom, and each
// register that they use is one that every thread of the kernel pays for.
template <class T> INLINE T& local(T* pointer) {
  __builtin_assume(__isLocal(pointer));
  return *pointer;
}

struct Report {
  u32 problem, tag;
  Place place;
  u64 distance, values[VALUES];
};

INLINE void describe(Record& record, const Report& report) {
  const u32 version = peek(record.version);
  poke(record.version, version + 1);
  __threadfence_system();
  poke(record.problem, report.problem), poke(record.tag, report.tag), poke(record.launch_id, report.place.launch_id);
  poke(record.site, numbered(report.place.site)), poke(record.caller, numbered(report.place.caller));
  poke(record.block[0], blockIdx.x), poke(record.block[1], blockIdx.y), poke(record.block[2], blockIdx.z);
  poke(record.thread[0], threadIdx.x), poke(record.thread[1], threadIdx.y), poke(record.thread[2], threadIdx.z);
#pragma unroll 1
  for (u32 index = 0; index < VALUES; index++) poke(record.values[index], report.values[index]);
  __threadfence_system();
  poke(record.version, version + 2);
}

// Each site has one record for each problem. It counts every occurrence, and describes the one of its first launch
// that has the least `distance`, so that a report does not depend on which thread came first. Gives the record to the
// thread that made it.
EXPORTED Record* __culprit_post(const Report* pointer) {
  const Report& report = local(pointer);
  constexpr u64 STRIDE = 1 << 10;
  if (is_well_known(report.problem, report.tag, report.place)) return nullptr;
  Tally* tally = tally_of(key_of(report.problem, report.tag, report.place), true);
  if (!tally) return nullptr;
  const u64 count = atomicAdd(&global(tally)->count, 1) + 1;
  Record* first = nullptr;
  // The work is inside the loop, because before Volta a warp cannot leave a spin while one of its threads stays in it.
  for (bool done = false; !done;) {
    const u32 number = peek(tally->record);
    const auto is_nearer = [&] {
      return peek(tally->launch_id) == report.place.launch_id && report.distance < peek(tally->distance);
    };
    const bool is_news = peek(tally->published) < count && (count <= COUNTED_EXACTLY || count % STRIDE == 0);
    done = number > RECORDS || (number != 0 && !is_news && !is_nearer());
    if (!done && peek(tally->lock) == 0 && atomicCAS(&tally->lock, 0, 1) == 0) {
      __threadfence();
      const bool is_first = peek(tally->record) == 0;
      const u32 index = is_first ? atomicAdd(&mailbox().posted[state().partition], 1) : peek(tally->record) - 1;
      if (index < RECORDS) {
        Record& record = mailbox().records[state().partition][index];
        if (is_first || is_nearer()) {
          describe(record, report);
          poke(tally->launch_id, report.place.launch_id), poke(tally->distance, report.distance);
        }
        const u64 total = peek(tally->count);
        poke(record.count, total), poke(tally->published, total);
        if (is_first) poke(record.stage, POSTED), first = &record;
      }
      __threadfence_system();
      poke(tally->record, index + 1);
      __threadfence();
      atomicExch(&tally->lock, 0);
      done = true;
    }
  }
  return first;
}

// The first thread waits until the supervisor has taken the record. That keeps later launches away from the arrays.
INLINE void report(const Report& what) {
  if (const Record* first = __culprit_post(&what)) __culprit_await(&first->stage, POSTED, TAKEN - POSTED, nullptr);
}
