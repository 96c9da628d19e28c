// Local arrays that overflow into their neighbours, and ways of using a frame that only look as if they did.
#include "scenario.h"

#pragma nv_diag_suppress 170
#define T int(threadIdx.x)

__global__ void walk(int* x, int depth) {
  int todo[8];
  float costs[16];
  for (int i = 0; i < 16; i++) costs[x[i] % 16] = i;
  for (int top = 0; top < depth; top++) todo[x[top]] = top;  // @walk
  x[100 + T] = todo[x[T] % 8] + costs[x[T] % 16];
}

__global__ void before(int* x, int shift) {
  int first[8], second[8];
  for (int i = 0; i < 8; i++) first[x[i]] = i, second[x[i]] = -i;
  const int own = first[x[T] % 8];
  x[100 + T] = own + second[x[T] % 8 - shift];  // @before
}

__device__ __noinline__ void fill(int* array, int count) {
  for (int i = 0; i < count; i++) array[i] = i;  // @callee
}

__global__ void callee(int* x, int count) {
  int keys[12], values[12];
  fill(values, 12), fill(keys, count);
  x[100 + T] = keys[x[T] % 12] + values[x[T] % 12];
}

__global__ void chosen_one(int* x, int index) {
  int small[4], large[12], last[4];
  fill(small, 4), fill(large, 12), fill(last, 4);
  int* array = T % 2 ? small : large;
  array[T % 2 ? index : 11] = 7;  // @chosen
  x[100 + T] = small[x[T] % 4] + large[x[T] % 12] + last[x[T] % 4];
}

__global__ void walker(int* x, int count) {
  char text[16], rest[16];
  for (int i = 0; i < 16; i++) rest[x[i]] = i;
  char* end = text;
#pragma unroll 1
  for (int i = 0; i < count; i++) *end++ = x[i];  // @walker
  x[100 + T] = text[x[T] % 16] + rest[x[T] % 16];
}

// The code of a debug build never takes the address of `limits`.
__global__ void fixed_neighbour(int* x, int index) {
  int counts[4], limits[2];
  limits[0] = x[1], limits[1] = x[2];
  fill(counts, 4);
  counts[index] = 9;  // @neighbour
  x[100 + T] = counts[x[T] % 4] + limits[0] + limits[1];
}

// All that follows is legal.

struct Record {
  int head;
  int body[6];
  short tail[4];
};

__device__ __noinline__ int around(const int* middle, int reach) { return middle[-reach] + middle[reach - 1]; }
__device__ __noinline__ int backwards(const int* end, int count) { return count ? end[-count] : 0; }
__device__ __noinline__ int owner_of(const int* body) { return reinterpret_cast<const Record*>(body - 1)->tail[3]; }

__global__ void middles(int* x, int reach) {
  int values[16], others[16];
  fill(values, 16), fill(others, 16);
  const int* middle = values + 8;
  int sum = around(values + 8, reach) + around(&others[reach], reach) + backwards(values + 16, 2 * reach);
  for (int i = -reach; i < reach; i++) sum += middle[i];
  for (const int* at = values + 16; at != values + 8 - reach;) sum += *--at;
  const int* from_one = others - 1;
  x[100 + T] = sum + from_one[1 + x[T] % 16];
}

__global__ void members(int* x) {
  Record records[2], one;
  union {
    int words[8];
    unsigned char bytes[32];
    struct { int low[4], high[4]; } halves;
  } mixed;
  int grid[4][4];
  for (int i = 0; i < 8; i++) reinterpret_cast<int*>(&one)[x[i]] = i;
  fill(mixed.halves.low, 4), fill(mixed.halves.high, 4), fill(grid[0], 16);
  records[0] = records[1] = one;
  fill(records[1].body, 6);
  x[100 + T] = owner_of(one.body) + records[x[T] % 2].body[x[T] % 6] + mixed.bytes[x[T]] + mixed.words[x[T] % 8] +
               grid[2][x[T] % 4] + one.tail[x[T] % 4] + around(grid[2], 8);
}

// Debug information has names for parts of these.
__global__ void aliases(int* x) {
  struct Pair { int first[4], second[4]; } pair;
  union { int all[8]; struct { int front[4], back[4]; }; };
  int other[4];
  fill(pair.first, 4), fill(pair.second, 4), fill(all, 8), fill(other, 4);
  auto [left, right] = pair;
  int(&alias)[4] = pair.second;
  x[100 + T] = left[x[T] % 4] + right[x[T] % 4] + back[x[T] % 4] + all[x[T] % 8] + alias[x[T] % 4] + other[x[T] % 4];
}

// A pointer is led from one array into another by their distance.
__global__ void led(int* x) {
  int one[8], other[8];
  fill(one, 8), fill(other, 8);
  x[100 + T] = one[(other - one) * (x[T] % 2) + x[T] % 8];
}

// The compiler may give arrays that are never in use together one place.
template <int COUNT> __device__ __forceinline__ int scoped(const int* x) {
  int values[COUNT];
  for (int i = 0; i < COUNT; i++) values[x[i]] = i;
  return values[COUNT - 1 - x[T] % 4];
}

__global__ void scopes(int* x) {
  int kept[4];
  fill(kept, 4);
  int sum = scoped<8>(x) + scoped<40>(x);
  if (x[T] % 2) sum += scoped<24>(x) + scoped<4>(x);
  if (sum < 0) printf("%d %d\n", sum, kept[1]);
  x[100 + T] = sum + kept[x[T] % 4];
}

__global__ void swapped(int* x, int rounds) {
  int even[8], odd[24], *from = even, *to = odd, *both[2] = {even, odd};
  fill(even, 8), fill(odd, 24);
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < 8; i++) to[x[i]] = from[i] + 1;
    int* spare = from;
    from = to, to = spare;
  }
  x[100 + T] = from[x[T] % 8] + both[x[T] % 2][x[T] % 2 * 16 + 7];
}

int main(int count, char** words) {
  start(count, words);
  int* x;
  cudaMalloc(&x, N * sizeof(int));
  count_up(x, N);
  SCENARIO("walk") walk<<<1, 32>>>(x, 8 + bug);
  SCENARIO("before") before<<<1, 32>>>(x, bug);
  SCENARIO("callee") callee<<<1, 32>>>(x, 12 + bug);
  SCENARIO("chosen") chosen_one<<<1, 32>>>(x, 3 + bug);
  SCENARIO("walker") walker<<<1, 32>>>(x, 16 + bug);
  SCENARIO("neighbour") fixed_neighbour<<<1, 32>>>(x, 3 + bug);
  SCENARIO("legal") {
    middles<<<1, 32>>>(x, 8), members<<<1, 32>>>(x), scopes<<<1, 32>>>(x), swapped<<<1, 32>>>(x, 3);
    aliases<<<1, 32>>>(x), led<<<1, 32>>>(x);
  }
  return finish(x, N * sizeof(int));
}
