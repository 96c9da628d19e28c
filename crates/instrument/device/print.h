// `printf` that shows while the kernel runs. `crates/inject/interposer/src/checks/console.rs` reads what this writes.
#pragma once
#include <cstdio>

#include "report.h"

// The device's `vprintf` cannot be declared beside the host's. The call of `printf` declares it in the PTX.
INLINE int print_later(const char* format, const char* arguments) {
  if (!arguments) return printf(format);
  int count;
  asm volatile(
      "{\n.param .b64 format;\n.param .b64 arguments;\n.param .b32 count;\n"
      "st.param.b64 [format], %1;\nst.param.b64 [arguments], %2;\n"
      "call (count), vprintf, (format, arguments);\nld.param.b32 %0, [count];\n}"
      : "=r"(count)
      : "l"(format), "l"(arguments)
      : "memory");
  return count;
}

// Counts the bytes of a line, and writes them too if there is somewhere to.
struct LineWriter {
  char* out;
  u32 bytes;

  __device__ __forceinline__ void put(char byte) {
    if (out && bytes < LINE_BYTES) poke(out[bytes], byte);
    bytes++;
  }

  __device__ __forceinline__ void put_text(const char* text) {
#pragma unroll 1
    do put(*text);
    while (*text++ && bytes <= LINE_BYTES);
  }
};

// Packs the format, and then each argument: a string's text, or eight bytes. Gives the size and the number of
// arguments.
EXPORTED u64 __culprit_pack(const char* format, const char* arguments, char* out) {
  LineWriter writer = {out, 0};
  u32 offset = 0, count = 0;
  bool converts = false, is_wide = false;
  writer.put_text(format);
#pragma unroll 1
  for (char letter; (letter = *format); format++) {
    if (!converts) {
      converts = letter == '%', is_wide = false;
      continue;
    }
    const bool is_letter = (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
    if (letter == 'l' || letter == 'z' || letter == 'j' || letter == 't') is_wide = true;
    else if (letter == '%') converts = false;
    else if (letter == '*' || (is_letter && letter != 'h' && letter != 'L')) {
      const bool is_real = (letter | 0x20) == 'a' || ((letter | 0x20) >= 'e' && (letter | 0x20) <= 'g');
      const u32 size = letter != '*' && letter != 'c' && (is_wide || is_real || letter == 'p' || letter == 's') ? 8 : 4;
      offset = (offset + size - 1) & -size;
      if (!arguments) return LINE_BYTES + 1;
      u64 value = size == 8 ? *reinterpret_cast<const u64*>(arguments + offset) : *reinterpret_cast<const u32*>(arguments + offset);
      offset += size, count++, converts = letter == '*';
      if (letter == 's' && !value) return LINE_BYTES + 1;
      if (letter == 's') writer.put_text(reinterpret_cast<const char*>(value));
#pragma unroll 1
      for (u32 byte = 0; byte < 8 && letter != 's'; byte++, value >>= 8) writer.put(value);
    }
  }
  return u64(count) << 32 | writer.bytes;
}

// What does not fit in a line, or finds nobody listening, goes the usual way and appears later.
EXPORTED int __culprit_print(const char* format, const char* arguments) {
  constexpr u32 BEHIND = 1 << 30;
  Console& console = mailbox().consoles[state().partition];
  const u64 packed = format ? __culprit_pack(format, arguments, nullptr) : LINE_BYTES + 1;
  if (u32(packed) <= LINE_BYTES && !peek(console.broken)) {
    const u32 number = atomicAdd(&console.begun, 1);
    if (__culprit_await(&console.printed, number - BEHIND, BEHIND - LINES + 1, nullptr)) {
      Line& line = console.lines[number % LINES];
      __culprit_pack(format, arguments, line.bytes);
      __threadfence_system();
      poke(line.written, number + 1);
      return packed >> 32;
    }
    poke(console.broken, 1);
  }
  return print_later(format, arguments);
}
