// The kernels that client.cpp launches. A line that a dump must name is marked with its scene.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>

__device__ int counter = 40;
__constant__ int factors[3] = {2, 3, 5};
__managed__ int total = 7;

__device__ __forceinline__ void put(int* array, long index, int value) {
    array[index] = value;  // store
}

__device__ __noinline__ int descend(int depth) {
    volatile int frame[16];
    frame[depth % 16] = depth;
    return depth == 0 ? 0 : descend(depth - 1) + (frame[depth % 16] == depth);
}

extern "C" {

__global__ void store(int* array, long index, long value) {
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == blockDim.x - 1) put(array, index, value);  // caller
}

__global__ void add(int* array, long value) { atomicAdd(array, (int)value); }

__global__ void use_variables() {
    counter += factors[0];
    total *= factors[2];
}

__global__ void await_flag(volatile int* flag, int* done) {
    while (*flag == 0) {}
    *done = *flag;
}

__global__ void say(long number) { printf("kernel %ld\n", number); }

__global__ void require_first(long allowed) {
    assert(threadIdx.x < allowed);  // assert
}

__global__ void recurse(int* out, long depth) { *out = descend(depth); }

__global__ void stop() { __trap(); }

__global__ void wait_apart() { asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 32)); }

__global__ void index_shared(int* out, long index) {
    __shared__ int tile[32];
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    *out = tile[index];  // shared
}

__global__ void grab(int* successes, long bytes) {
    if (char* piece = (char*)malloc(bytes)) {
        ((volatile char*)piece)[bytes - 1] = 1;
        atomicAdd(successes, 1);
    }
}

__global__ void count_together(int* count, int* least_seen) {
    atomicAdd(count, 1);
    cooperative_groups::this_grid().sync();
    atomicMin(least_seen, *(volatile int*)count);
}

__global__ void sample(int* out, long texture) { asm("txq.width.b32 %0, [%1];" : "=r"(*out) : "l"(texture)); }
}
