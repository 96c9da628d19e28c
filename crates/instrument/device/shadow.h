// Finds a shadow map's shadow of global memory. `shadow_map.rs` in `check-abi` describes the table.
#pragma once
#include "report.h"

constexpr u64  PAGE_BYTES = 1 << PAGE_SHIFT;

// The shadow of the page that holds `address`, or null.
template <class T> INLINE T* shadow_of(const u64* table, u64 address) {
  const u64 page = address >> PAGE_SHIFT, entry = global(table)[page % SHADOW_SLOTS];
  return entry % SHADOW_ALIGNMENT == page / SHADOW_SLOTS + 1 ? reinterpret_cast<T*>(entry & -SHADOW_ALIGNMENT) : nullptr;
}
