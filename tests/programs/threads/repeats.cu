// Races that an earlier launch, or the first blocks, do not have. `bug` decides whether the last launch differs.
#include "../memory/scenario.h"

constexpr int THREADS = 64, BLOCKS = 4, MANY = 300, ALL = THREADS * MANY;
__constant__ int spacing;

struct Layout {
  float scale;
  int stride;
};

__device__ int rank() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void strided(int* x, Layout layout) { x[rank() * layout.stride] = rank() * layout.scale; }  // @strided
__global__ void spaced(int* x) { x[rank() * spacing] = rank(); }  // @spaced
__global__ void wrapped(int* x) { x[rank() % (THREADS * BLOCKS)] = rank(); }  // @wrapped
__global__ void scatter(int* x, const int* to) { x[to[rank()]] = rank(); }  // @scatter
__global__ void shift(int* x, const int* from) { x[rank()] = from[rank() + 1] + 1; }  // @shift
__global__ void last(int* x, const int* from) { *x = from[rank()]; }  // @last

__global__ void select(int* x, const int* wanted) {
  if (wanted[rank()] == 1) *x = rank();  // @select
}

// Nothing in it depends on the data but the store through `to`.
__global__ void mixed(int* x, int* also, const int* to) {
  x[rank()] = 1;
  also[to[rank()]] = 2;  // @mixed
}

__global__ void swap(int* x, const int* waits) {
  __shared__ int tile[THREADS];
  tile[threadIdx.x] = x[rank()];  // @swap
  if (waits[blockIdx.x] != 1) __syncthreads();
  x[rank()] = tile[THREADS - 1 - threadIdx.x];
}

__global__ void one_block(int* x, int which) {
  __shared__ int tile[THREADS];
  tile[blockIdx.x == which ? 0 : threadIdx.x] = threadIdx.x;  // @block
  __syncthreads();
  x[rank()] = tile[0];
}

__global__ void rounds(int* x, const int* counts) {
  __shared__ int tile[2 * THREADS];
  for (int k = 0; k <= (counts[blockIdx.x] == 1); k++) tile[threadIdx.x + k] = threadIdx.x;  // @rounds
  __syncthreads();
  x[rank()] = tile[threadIdx.x];
}

__global__ void mark(int* x, int value, int count) {
  for (int k = 0; k < count; k++) {
    asm volatile("" ::: "memory");
    *x = rank() == 5 ? value : 1;  // @mark
  }
}

static void set(int* element, int value) { cudaMemcpy(element, &value, sizeof value, cudaMemcpyHostToDevice); }

int main(int count, char** words) {
  start(count, words);
  int *x, *y, *numbers, *zeros;
  for (int** each : {&x, &y, &numbers, &zeros}) cudaMalloc(each, (ALL + 1) * sizeof(int)), cudaMemset(*each, 0, (ALL + 1) * sizeof(int));
  count_up(numbers, ALL);
  cudaGraphExec_t step = nullptr;
  cudaGraphNode_t node;
  for (int round = 0; round < 3; round++) {
    const bool is_bad = bug && round == 2;
    const int stride = !is_bad;
    SCENARIO("argument") strided<<<BLOCKS, THREADS>>>(x, {round + 1.f, stride});
    SCENARIO("constant") cudaMemcpyToSymbol(spacing, &stride, sizeof stride), spaced<<<BLOCKS, THREADS>>>(x);
    SCENARIO("shape") wrapped<<<BLOCKS + is_bad, THREADS>>>(x);
    SCENARIO("index") set(numbers + 9, 9 - is_bad), scatter<<<BLOCKS, THREADS>>>(x, numbers);
    SCENARIO("guard") set(numbers + 9, is_bad), select<<<BLOCKS, THREADS>>>(x, numbers);
    SCENARIO("alias") shift<<<BLOCKS, THREADS>>>(x, is_bad ? x : y);
    SCENARIO("mixed") set(numbers + 9, is_bad ? 10 : 9), set(numbers + 10, is_bad ? 9 : 10), mixed<<<BLOCKS, THREADS>>>(x, x, numbers);
    SCENARIO("barrier") set(zeros + 201, is_bad), swap<<<MANY, THREADS>>>(x, zeros);
    SCENARIO("block") one_block<<<MANY, THREADS>>>(x, is_bad ? 201 : -1);
    SCENARIO("loop") set(zeros + 201, is_bad), rounds<<<MANY, THREADS>>>(x, zeros);
    SCENARIO("values") set(zeros + 9, is_bad), last<<<BLOCKS, THREADS>>>(x, zeros);
    // The two values have one digest.
    SCENARIO("often") mark<<<MANY, THREADS>>>(x, is_bad ? 32 : 1, 4);
    SCENARIO("again") if (bug || round == 0) strided<<<1, 2>>>(x, {round + 1.f, 0});
    SCENARIO("node") {
      if (!step) {
        cudaGraph_t graph;
        size_t one = 1;
        cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
        strided<<<BLOCKS, THREADS, 0, cudaStreamPerThread>>>(x, {1, 0});
        cudaStreamEndCapture(cudaStreamPerThread, &graph);
        cudaGraphGetNodes(graph, &node, &one), cudaGraphInstantiate(&step, graph);
      }
      if (round != 1) cudaGraphNodeSetEnabled(step, node, is_bad);
      cudaGraphLaunch(step, 0);
    }
  }
  return finish(x, sizeof(int));
}
