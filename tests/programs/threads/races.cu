// Data races, each with a fixed version. `bug` is an argument, so that both are one kernel.
#include "../memory/scenario.h"

constexpr int THREADS = 128;
__device__ int flag, lock, total;

__global__ void reverse(int* x, int bug) {
  __shared__ int tile[THREADS];
  int t = threadIdx.x, i = blockIdx.x * THREADS + t;
  tile[t] = x[i];  // @fill
  if (!bug) __syncthreads();
  x[i] = tile[THREADS - 1 - t];  // @reverse
}

// The barrier that is missing is the one before the tile is filled again, and only after many rounds.
__global__ void rounds(int* x, int count, int bug) {
  __shared__ int tile[THREADS];
  int t = threadIdx.x, sum = 0;
  for (int round = 0; round < count; round++) {
    tile[t] = round + t;  // @refill
    __syncwarp();
    __syncthreads();
    sum += tile[(t + 32) % THREADS];  // @consume
    if (!bug || round != count - 2) __syncthreads();
  }
  x[t] = sum;
}

// The two warps wait at different barriers, so one is already reading while the other has yet to write.
__global__ void roles(int* x, int bug) {
  __shared__ int tile[32];
  int t = threadIdx.x;
  if (t < 32) {
    if (!bug) tile[t] = x[t];
    asm volatile("barrier.sync 0; // fills" ::: "memory");
    if (bug) tile[t] = x[t + 1];  // @late
    asm volatile("barrier.sync 0; // has filled" ::: "memory");
  } else {
    asm volatile("barrier.sync 0; // drains" ::: "memory");
    x[t + 32] = tile[t - 32];  // @drain
    asm volatile("barrier.sync 0; // has drained" ::: "memory");
  }
}

// A barrier that a predicate skips.
__global__ void skipped(int* x, int bug) {
  __shared__ int tile[THREADS];
  int t = threadIdx.x;
  tile[t] = x[t];  // @stock
  asm volatile("{ .reg .pred p; setp.eq.s32 p, %0, 0; @p bar.sync 0; }" ::"r"(bug) : "memory");
  x[t] = tile[THREADS - 1 - t];  // @fetch
}

__global__ void lanes(int* x, unsigned mask) {
  extern __shared__ int room[];
  int t = threadIdx.x;
  room[t] = x[t];  // @lane
  if (mask) __syncwarp(mask >> t % 32 & 1 ? mask : ~mask);
  x[t] = room[t ^ 16];  // @partner
}

__global__ void letters(int* x, int bug) {
  __shared__ char text[THREADS];
  int t = threadIdx.x;
  text[t] = x[t];  // @letter
  if (!bug) __syncthreads();
  x[t] = text[THREADS - 1 - t];  // @spell
}

// Everybody reads the element, and then its first reader writes it.
__global__ void pivot(int* x, int bug) {
  int first = x[0];  // @pivot
  if (!bug) __syncthreads();
  x[threadIdx.x] += first + 1;  // @shift
}

__global__ void count(int* x, int bug) {
  if (bug) x[7] += 1;  // @count
  else atomicAdd(&x[7], 1);
}

// Right only for a launch of one row, and of one block.
__global__ void row(int* x) {
  x[threadIdx.x] += 1;  // @row
}

__global__ void last_wins(int* x, int bug) {
  if (threadIdx.x == 0) x[bug ? 3 : blockIdx.x] = blockIdx.x;  // @wins
}

__global__ void smooth(const int* in, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i + THREADS >= N) return;
  int next = in[i + THREADS];  // @next
  out[i] = next;  // @smooth
}

__global__ void wide(int4* x, int bug) {
  if (blockIdx.x == 0) x[1] = {bug, 2, 3, 4};  // @wide
  else total = reinterpret_cast<int*>(x)[bug ? 6 : 8];  // @narrow
}

// A block reads what it wrote, after a barrier, and so does a block that the barrier does not hold.
__global__ void broadcast(int* x, int bug) {
  if (threadIdx.x == 0 && (!bug || blockIdx.x == 0)) x[blockIdx.x] = 5;  // @announce
  __syncthreads();
  x[8 + blockIdx.x * blockDim.x + threadIdx.x] = x[bug ? 0 : blockIdx.x];  // @listen
}

__global__ void tally(int* x, int bug) {
  __shared__ int sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, x[threadIdx.x]);  // @tally
  if (!bug) __syncthreads();
  if (threadIdx.x == 0) total = sum;  // @early
}

__global__ void scoped(int* x, int bug) {
  if (bug) atomicAdd_block(x, 1);  // @scoped
  else atomicAdd(x, 1);
}

enum Fence { NONE, BLOCK, DEVICE };

__device__ __forceinline__ void fence(int which) {
  if (which == BLOCK) __threadfence_block();
  if (which == DEVICE) __threadfence();
}

__global__ void hand_over(int* x, int release, int acquire) {
  if (blockIdx.x == 0) {
    x[2] = 42;  // @produce
    fence(release);
    atomicExch(&flag, 1);
  } else {
    while (atomicAdd(&flag, 0) == 0) {}
    fence(acquire);
    x[3] = x[2];  // @take
  }
}

__global__ void locked(int* x, int release) {
  while (atomicCAS(&lock, 0, 1) != 0) {}
  __threadfence();
  x[1] += 1;  // @locked
  fence(release);
  atomicExch(&lock, 0);
}

__global__ void found(int* x, int bug) {
  if (bug || threadIdx.x + blockIdx.x == 0) x[5] = 1;  // @found
}

__global__ void in_step(int* x, int bug) {
  __shared__ volatile int partial[64];
  int t = threadIdx.x;
  partial[t] = x[t], partial[t + 32] = 0;
  __syncwarp();
  for (int stride = 16; stride > 0; stride /= 2) {
    int other = partial[t + stride];  // @ahead
    if (!bug) __syncwarp();
    partial[t] += other;  // @step
    __syncwarp();
  }
  x[t] = partial[t];
}

__device__ __noinline__ void put(int* place, int value) {
  *place = value;  // @put
}

__global__ void through(int* x, int bug) {
  __shared__ int slots[THREADS];
  put(&slots[bug ? threadIdx.x % 64 : threadIdx.x], threadIdx.x);
  __syncthreads();
  x[threadIdx.x] = slots[threadIdx.x % 64];
}

__global__ void sparsely(int* large) { large[(blockIdx.x * blockDim.x + threadIdx.x) * 1024] = blockIdx.x; }

int main(int argc, char** argv) {
  start(argc, argv);
  int *x, *y;
  cudaMalloc(&x, N * sizeof(int));
  cudaMalloc(&y, N * sizeof(int));
  count_up(x, N), count_up(y, N);
  SCENARIO("barrier") reverse<<<4, THREADS>>>(x, bug);
  SCENARIO("rounds") rounds<<<1, THREADS>>>(x, 600, bug);
  SCENARIO("roles") roles<<<1, 64>>>(x, bug);
  SCENARIO("skipped") skipped<<<1, THREADS>>>(x, bug);
  SCENARIO("warp") lanes<<<1, 64, 256>>>(x, bug ? 0 : ~0u);
  SCENARIO("halves") lanes<<<1, 64, 256>>>(x, bug ? 0xffff : 0xff00ff);
  SCENARIO("bytes") letters<<<1, THREADS>>>(x, bug);
  SCENARIO("pivot") pivot<<<1, THREADS>>>(x, bug);
  SCENARIO("count") count<<<4, THREADS>>>(x, bug);
  SCENARIO("rows") row<<<1, dim3(32, bug ? 8 : 1)>>>(x);
  SCENARIO("blocks") row<<<bug ? 4 : 1, 32>>>(x);
  SCENARIO("writes") last_wins<<<2, 32>>>(x, bug);
  SCENARIO("in-place") smooth<<<8, THREADS>>>(bug ? x : y, x);
  SCENARIO("vector") wide<<<2, 1>>>(reinterpret_cast<int4*>(x), bug);
  SCENARIO("broadcast") broadcast<<<2, 64>>>(x, bug);
  SCENARIO("tally") tally<<<1, THREADS>>>(x, bug);
  SCENARIO("scope") scoped<<<2, 32>>>(x, bug);
  SCENARIO("release") hand_over<<<2, 1>>>(x, bug ? NONE : DEVICE, DEVICE);
  SCENARIO("fence") hand_over<<<2, 1>>>(x, bug ? BLOCK : DEVICE, DEVICE);
  SCENARIO("acquire") hand_over<<<2, 1>>>(x, DEVICE, bug ? NONE : DEVICE);
  SCENARIO("lock") locked<<<4, 1>>>(x, bug ? NONE : DEVICE);
  SCENARIO("same") found<<<4, THREADS>>>(x, bug);
  SCENARIO("volatile") in_step<<<1, 32>>>(x, bug);
  SCENARIO("function") through<<<1, THREADS>>>(x, bug);
  SCENARIO("large") {
    int* large;
    cudaMalloc(&large, 8 << 20);
    sparsely<<<16, THREADS>>>(large);
  }
  SCENARIO("graph") {
    cudaStream_t streams[2];
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&streams[0]), cudaStreamCreate(&streams[1]);
    cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
    smooth<<<8, THREADS, 0, streams[0]>>>(x, y);
    smooth<<<8, THREADS, 0, streams[0]>>>(bug ? x : y, x);
    reverse<<<4, THREADS, 0, streams[0]>>>(x, 0);
    cudaStreamEndCapture(streams[0], &graph);
    cudaGraphInstantiate(&executable, graph, 0);
    for (int round = 0; round < 4; round++) cudaGraphLaunch(executable, streams[round % 2]);
  }
  return finish(x, N * sizeof(int));
}
