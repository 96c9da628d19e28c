// What the original kernel would have faulted on, other than a bad address.
#pragma once
#include "report.h"

EXPORTED void __culprit_trap(Place place) { report({TRAP, UNKNOWN, place, 0, {}}); }

// Before a recursive call, when the original's earlier ones would have taken `bytes` of its stack. The instrumented
// kernel's own stack is larger, but not endless, so a thread that is past the limit ends.
EXPORTED void __culprit_check_stack(u32 bytes, Place place) {
  if (bytes <= state().stack_bytes) return;
  report({STACK_OVERFLOW, UNKNOWN, place, 0, {bytes, state().stack_bytes}});
  asm volatile("exit;");
}

// Whether a texture or surface object may be used. If not, it has been reported.
EXPORTED u32 __culprit_judge_texture(u64 handle, Place place) {
  const Texture& entry = reinterpret_cast<const Texture*>(reinterpret_cast<char*>(&state()) + TEXTURES_AT)[handle % TEXTURES];
  const u32 died = peek(entry.died);
  if (!died || int(died - place.epoch) > 0 || peek(entry.handle) != handle) return true;
  report({DEAD_TEXTURE, UNKNOWN, place, 0, {handle}});
  return false;
}
