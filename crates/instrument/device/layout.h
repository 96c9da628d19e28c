// What checked kernels share with the host. `crates/journal/src/checks` says the same in Rust, with the reasons.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

enum Owner : u32 {
  UNKNOWN, UNBOUNDED, BUFFER, SHARED, LOCAL, HEAP_BLOCK, FREED_BUFFER, FOREIGN_BUFFER, FREED_HEAP_BLOCK, FAILED_MALLOC,
};
constexpr u32 OWNER = 0xf, SURE_ABOVE = 0x10, SURE_BELOW = 0x20, PADDED = 0x40, TRACKED = 0x80;
constexpr i64 FAR = 1LL << 62;
constexpr u64 ZONE = 256, NULL_PAGES = 64 << 10;

struct Bounds {
  i64 low, high;
  u32 tag;
};

// A site's number, and above it what the rewriter knows of its address.
constexpr u32 SITE = (1 << 24) - 1, DOUBTFUL = 1 << 24, ROUNDED = 1 << 25, STEERS = 1 << 26;

// Where a thread is: which launch, which instruction, and from which of the user's lines.
struct Place {
  u32 launch_id, epoch, site, caller;
};

enum Problem : u32 {
  BAD_ACCESS, MISALIGNED, BAD_CALL, HEAP_EXHAUSTED, BAD_FREE,
  UNWRITTEN, NON_FINITE, NON_FINITE_SHARED, NON_FINITE_RELAYED,
  RACE, DOUBTFUL_RACE, DIVERGENCE, DOUBTFUL_DIVERGENCE,
  TRAP, STACK_OVERFLOW, DEAD_TEXTURE,
};
enum Stage : u32 { EMPTY, POSTED, TAKEN };
constexpr u32 VALUES = 8, PARTITIONS = 16, RECORDS = 2048, RANGES = 2048;

struct Record {
  u32 stage, version, problem, site, caller, launch_id, tag, reserved;
  u32 block[3], thread[3];
  u64 count, values[VALUES];
};

struct Ranges {
  u64 count, edges[2 * RANGES];
};

enum Gap : u32 { UNCHECKED_RAN, HEAP_UNTRACKED, TABLE_INCOMPLETE, THREAD_ENDED, INNER_POINTER };

constexpr u32 LINES = 32, LINE_BYTES = 1020;

struct Line {
  u32 written;
  char bytes[LINE_BYTES];
};

struct Console {
  u32 begun, printed, broken, reserved;
  Line lines[LINES];
};

struct Mailbox {
  u32 heartbeat, asked, answers, gaps[5];
  u32 posted[PARTITIONS];
  Ranges ranges[2];
  Record records[PARTITIONS][RECORDS];
  Console consoles[PARTITIONS];
};

struct alignas(16) Region {
  u64 start, end;
  u32 next, tag, born, died;
};

enum BlockStage : u32 { GONE, LIVE, QUARANTINED };

struct Block {
  u64 start;
  u32 stage, bytes, allocated, freed;
};

struct HeapUsage {
  u64 site, blocks, bytes;
};

struct Tally {
  u64 key, count, published, distance;
  u32 lock, record, launch_id, reserved;
};

constexpr u32 HOLDINGS = 1024, TALLIES = 4096, PASSABLE = 32, QUARANTINE = 1024;

struct State {
  // The host writes these.
  Mailbox* mailbox;
  u64 partition, longest_wait;
  Block* blocks;
  u64 block_count, heap_bytes, stack_bytes;
  // The host reads these.
  HeapUsage holdings[HOLDINGS];
  // These are the device's own.
  u32 alone, passable_next, quarantine_next, quarantined_blocks;
  u64 quarantined_bytes;
  u64 passable[PASSABLE];
  u64 quarantine[QUARANTINE];
  Tally tallies[TALLIES];
};

struct Texture {
  u64 handle;
  u32 died, reserved;
};

// The tables of textures and of regions follow the state. The latter's links are offsets from the state's start.
constexpr u32 TEXTURES_AT = 384 << 10, TEXTURES = 4096;
constexpr u32 DIRECTORY_AT = 512 << 10, LEAF = 1;
constexpr u32 DIRECTORY_SHIFT = 34, PAGE_SHIFT = 21, GRANULE_SHIFT = 12, ADDRESS_BITS = 48;

// How an instrumented kernel's own table of constants begins.
struct InstrumentedKernel {
  State* state;
  u64 first_site;
  const u64 *init_table, *race_table;
};

static_assert(sizeof(Record) == 128 && sizeof(Region) == 32 && sizeof(Block) == 24 && sizeof(State) <= TEXTURES_AT);
