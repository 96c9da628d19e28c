// For the function with which Taichi records a failed check. `src/taichi/failures.rs` makes it call these.
#pragma once
#include "report.h"

// Gives a slot to the first thread that fails with this key. `seen` has `count` keys.
EXPORTED FailedAssertion* __culprit_assertion_begin(Mailbox* mailbox, u64* seen, u32 count, u64 key) {
#pragma unroll 1
  for (u32 probe = 0; mailbox && probe < count; probe++) {
    u64& place = *global(seen + (hash(key) + probe) % count);
    u64 found = peek(place);
    if (found == 0) found = atomicCAS(&place, 0, key);
    if (found == key) break;
    if (found != 0) continue;
    Assertions& all = global(mailbox)->assertions;
    const u32 index = atomicAdd(&all.begun, 1);
    return index < ASSERTIONS ? &all.slots[index] : nullptr;
  }
  return nullptr;
}

// The thread waits until the supervisor has taken the record. That keeps later launches away from the arrays.
EXPORTED void __culprit_assertion_post(Mailbox* mailbox, FailedAssertion* slot) {
  poke(slot->block, blockIdx.x), poke(slot->thread, threadIdx.x);
  __threadfence_system();
  poke(slot->stage, POSTED);
  __threadfence_system();
  const u64 start = now();
  u64 heard = start;
  u32 heartbeat = peek(mailbox->heartbeat);
  while (peek(slot->stage) == POSTED && now() - start < peek(mailbox->assertions.longest_wait)) {
    __nanosleep(200'000);
    if (is_abandoned(*mailbox, heartbeat, heard)) break;
  }
  poke(slot->stage, TAKEN);
}
