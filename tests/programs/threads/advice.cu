// Races whose cure depends on what the code does. Each fixed version is what the finding's advice says, and no more.
#include <cuda/atomic>

#include "../memory/scenario.h"

constexpr int THREADS = 64;
#define KERNEL(name) template <bool BUG> __global__ void name(int* x, const int* in)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)
template <class T> using Shared = cuda::atomic_ref<T, cuda::thread_scope_device>;

template <class Change> __device__ __forceinline__ void swap_loop(int* word, Change change) {
  for (int old = *word, assumed = ~old; old != assumed;) assumed = old, old = atomicCAS(word, assumed, change(assumed));
}

// A read before an atomic.

KERNEL(take) {
  if (!BUG) {
    if (atomicSub(&x[10], 1) <= 0) atomicAdd(&x[10], 1);
  } else if (x[10] > 0) {
    atomicSub(&x[10], 1);  // @take
  }
}

// One thread of each block, and a fence that makes any atomic look like a ticket.
KERNEL(append) {
  if (threadIdx.x > 0 || (BUG && x[0] >= 8)) return;
  int slot = atomicAdd(&x[0], 1);  // @append
  if (BUG || slot < 8) x[16 + slot] = 1;
  __threadfence();
}

KERNEL(drain) {
  if (!BUG) {
    if (atomicSub(&x[10], 1) <= 0) atomicAdd(&x[10], 1);
  } else if (*static_cast<volatile int*>(&x[10]) > 0) {
    atomicSub(&x[10], 1);  // @drain
  }
}

KERNEL(own) {
  int* owner = &x[in[I] / 128];
  if (!BUG) atomicCAS(owner, 0, I + 1);
  else if (*owner == 0) atomicExch(owner, I + 1);  // @own
}

KERNEL(visit) {
  if (BUG && x[0] & 4) return;
  int old = atomicOr(&x[0], 4);  // @visit
  if (BUG || !(old & 4)) atomicAdd(&x[1], 1);
}

KERNEL(lift) {
  if (!BUG) atomicMax(x, in[I]);
  else if (in[I] > *x) atomicExch(x, in[I]);  // @lift
}

KERNEL(once) {
  if (!BUG) return swap_loop(x, [](int old) { return old + 2; });
  int old = *x;
  atomicCAS(x, old, old + 2);  // @once
}

KERNEL(peak) {
  if (!BUG || in[I] > x[0]) atomicMax(x, in[I]);  // @peak
}

KERNEL(trough) {
  if (in[I] < (BUG ? x[500] : Shared<int>(x[500]).load(cuda::memory_order_relaxed))) atomicMin(&x[500], in[I]);  // @trough
}

KERNEL(mark) {
  if (!BUG || x[0] == 0) atomicExch(x, 1);  // @mark
}

// The test only spares work once some thread has met a bad value.
KERNEL(give_up) {
  if (BUG ? x[0] : Shared<int>(x[0]).load(cuda::memory_order_relaxed)) return;
  const int own = in[I];
  if (own % 50 == 7) atomicExch(x, 1);  // @give-up
  x[1 + I] = own;
}

// A read before a store.

KERNEL(tallest) {
  if (!BUG) atomicMax(x, in[I]);
  else if (*x < in[I])
    *x = in[I];  // @tallest
}

KERNEL(shortest) {
  __shared__ int least;
  if (threadIdx.x == 0) least = N;
  __syncthreads();
  if (!BUG) atomicMin(&least, in[I]);
  else if (!(in[I] >= least))
    least = in[I];  // @shortest
  __syncthreads();
  x[I] = least;
}

// The result is in the same array as the candidates.
KERNEL(in_front) {
  if (!BUG) atomicMax(x, x[1 + I]);
  else if (x[1 + I] > x[0])
    x[0] = x[1 + I];  // @in-front
}

KERNEL(hottest) {
  float *best = reinterpret_cast<float*>(x), own = in[I];
  if (!BUG) Shared<float>(*best).fetch_max(own, cuda::memory_order_relaxed);
  else if (own > *best) *best = own;  // @hottest
}

KERNEL(coldest) {
  float *best = reinterpret_cast<float*>(x), own = -in[I];
  if (!BUG) Shared<float>(*best).fetch_min(own, cuda::memory_order_relaxed);
  else if (own < *best) *best = own;  // @coldest
}

KERNEL(where) {
  if (!BUG) {
    atomicMax(reinterpret_cast<unsigned long long*>(x), static_cast<unsigned long long>(in[I]) << 32 | I);
  } else if (in[I] > x[0]) {
    atomicMax(x, in[I]);
    x[1] = I;  // @where
  }
}

KERNEL(histogram) {
  int* bin = &x[in[I] % 4];
  if (!BUG) return void(atomicAdd(bin, 1));
  int count = *bin;
  *bin = count + 1;  // @histogram
}

KERNEL(fresh_count) {
  if (!BUG) atomicAdd(x, in[I] / N + 1);
  else *static_cast<volatile int*>(x) += in[I] / N + 1;  // @fresh-count
}

KERNEL(fresh_peak) {
  volatile int* best = x;
  if constexpr (!BUG) atomicMax(x, in[I]);
  else if (*best < in[I]) *best = in[I];  // @fresh-peak
}

KERNEL(sell) {
  if (!BUG) {
    if (atomicSub(&x[40], 1) <= 0) atomicAdd(&x[40], 1);
  } else if (x[40] > 0) {
    x[40] -= 1;  // @sell
  }
}

KERNEL(claim) {
  if (!BUG) atomicCAS(x, 0, in[I] + 1);
  else if (*x == 0) *x = in[I] + 1;  // @claim
}

KERNEL(set_bits) {
  if (BUG) x[0] |= 1 << in[I] % 31;  // @set-bits
  else atomicOr(x, 1 << in[I] % 31);
}

KERNEL(clear_bits) {
  if (BUG) x[255] &= in[I] + 1;  // @clear-bits
  else atomicAnd(&x[255], in[I] + 1);
}

KERNEL(parity) {
  if (BUG) x[0] ^= in[I];  // @parity
  else atomicXor(x, in[I]);
}

KERNEL(product) {
  const int factor = in[I] | 1;
  if (BUG) x[1] *= factor;  // @product
  else swap_loop(&x[1], [=](int old) { return old * factor; });
}

// Where a barrier is the cure.

KERNEL(scale) {
  __shared__ int most;
  if (threadIdx.x == 0) most = 1;
  __syncthreads();
  atomicMax(&most, in[I]);  // @scale
  if (!BUG) __syncthreads();
  x[I] = in[I] * 100 / most;
}

KERNEL(branch) {
  __shared__ int tile[2 * THREADS];
  const int t = threadIdx.x;
  if (t < 48) {
    tile[t] = in[I];  // @branch
    if (BUG) x[I] = tile[47 - t];
  }
  if (BUG) return;
  __syncthreads();
  if (t < 48) x[I] = tile[47 - t];
}

KERNEL(refill) {
  __shared__ int tile[THREADS];
  int sum = 0;
#pragma unroll 1
  for (int round = 0; round < blockDim.x / 16; round++) {
    tile[threadIdx.x] = in[I + round];  // @refill
    __syncthreads();
    sum += tile[threadIdx.x ^ 32];
    if (!BUG) __syncthreads();
  }
  x[I] = sum;
}

KERNEL(unfenced) {
  __shared__ int tile[THREADS];
  int sum = 0;
#pragma unroll 1
  for (int round = 0; round < blockDim.x / 16; round++) {
    tile[threadIdx.x] = in[I + round];  // @unfenced
    if (!BUG) __syncthreads();
    sum += tile[threadIdx.x ^ 32];
    if (!BUG) __syncthreads();
  }
  x[I] = sum;
}

// Each thread adds to its own element, so an atomic would not do.
KERNEL(scan) {
  __shared__ int sums[THREADS];
  const int t = threadIdx.x;
  sums[t] = in[I];
  __syncthreads();
  for (int step = 1; step < blockDim.x; step *= 2) {
    if (BUG) {
      if (t >= step) sums[t] += sums[t - step];  // @scan
    } else {
      const int lower = t >= step ? sums[t - step] : 0;
      __syncthreads();
      sums[t] += lower;
    }
    __syncthreads();
  }
  x[I] = sums[t];
}

// The name that Triton gives its shared memory.
extern __shared__ int global_smem[];

KERNEL(namesake) {
  global_smem[BUG ? threadIdx.x % 32 : threadIdx.x] = in[I];  // @namesake
  __syncthreads();
  x[I] = global_smem[threadIdx.x % 32];
}

// Reads that are only guesses.

__global__ void look_before_locking(int* x) {
  for (bool done = threadIdx.x > 0; !done;) {
    if (x[0] == 0 && atomicExch(x, 1) == 0) {
      __threadfence();
      x[1] += 1;
      __threadfence();
      atomicExch(x, 0);
      done = true;
    }
    __threadfence();
  }
}

__global__ void make_once(int* x) {
  if (threadIdx.x > 0 || x[2] != 2) return;
  while (atomicCAS(x, 0, 1) != 0) {}
  __threadfence();
  if (x[2] == 2) atomicExch(&x[2], I + 3);
  __threadfence();
  atomicExch(x, 0);
}

__global__ void look_first(int* x, const int* in) {
  if (x[30] > 0 && atomicSub(&x[30], 1) > 0) atomicAdd(&x[31], 1);
  if (x[in[I] % 4 + 32] < 100 && atomicExch(&x[in[I] % 4 + 32], 100) < 100) atomicAdd(&x[31], 1);
  if (x[40] == 40) atomicCAS(&x[40], 40, 0);
  if (in[I] > *static_cast<volatile int*>(&x[41])) atomicMax(&x[41], in[I]);
}

int main(int argc, char** argv) {
  start(argc, argv);
  int *x, *in;
  cudaMalloc(&x, N * sizeof(int));
  cudaMalloc(&in, N * sizeof(int));
  count_up(x, N), count_up(in, N);
#define RUN(name, kernel, blocks) SCENARIO(name)(bug ? kernel<true> : kernel<false>)<<<blocks, THREADS, 4 * THREADS>>>(x, in);
  RUN("take", take, 4) RUN("append", append, 4) RUN("drain", drain, 4) RUN("own", own, 2) RUN("visit", visit, 2)
  RUN("lift", lift, 2) RUN("once", once, 2) RUN("peak", peak, 2) RUN("trough", trough, 2) RUN("mark", mark, 2)
  RUN("tallest", tallest, 1) RUN("shortest", shortest, 1) RUN("hottest", hottest, 2) RUN("coldest", coldest, 2)
  RUN("where", where, 1) RUN("histogram", histogram, 1) RUN("fresh-count", fresh_count, 2)
  RUN("fresh-peak", fresh_peak, 2) RUN("sell", sell, 1) RUN("claim", claim, 1) RUN("set-bits", set_bits, 1)
  RUN("clear-bits", clear_bits, 1) RUN("parity", parity, 1) RUN("product", product, 1) RUN("scale", scale, 1)
  RUN("branch", branch, 1) RUN("refill", refill, 1) RUN("unfenced", unfenced, 1) RUN("scan", scan, 1)
  RUN("namesake", namesake, 1) RUN("in-front", in_front, 1) RUN("give-up", give_up, 2)
  SCENARIO("look-before-locking") look_before_locking<<<4, 32>>>(x);
  SCENARIO("make-once") make_once<<<4, 32>>>(x);
  SCENARIO("look-first") look_first<<<2, THREADS>>>(x, in);
  return finish(x, N * sizeof(int));
}
