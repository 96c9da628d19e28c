// Each faulting line carries a marker that the test looks for.
#include <cassert>

__device__ __forceinline__ void put(float* values, int i) {
    values[i] = 1;  // put
}

__device__ __noinline__ void put_twice(float* values, int i) {
    put(values, i);  // put_twice
    put(values, 0);
}

extern "C" __global__ void overrun_in_call(float* values) {
    put_twice(values, blockIdx.x * blockDim.x + threadIdx.x);  // overrun_in_call
}

extern "C" __global__ void overrun_source(long long skip, float* out, const float* in) {
    out[threadIdx.x] = in[int(threadIdx.x) + int(skip)];  // overrun_source
}

extern "C" __global__ void misalign(char* bytes) {
    atomicAdd(reinterpret_cast<int*>(bytes + 2 * threadIdx.x), 1);  // misalign
}

extern "C" __global__ void index_shared(int i, int* out) {
    __shared__ int values[8];
    values[threadIdx.x] = 1;
    __syncthreads();
    *out = values[i];  // index_shared
}

extern "C" __global__ void index_local(int i, int* out) {
    int values[8] = {};
    values[i] = 1;  // index_local
    *out = values[*out % 8];
}

__device__ __noinline__ int descend(volatile int* above, int depth) {
    volatile int own[16];
    own[depth % 16] = above[0];
    return depth == 0 ? 0 : descend(own, depth - 1) + 1;  // descend
}

extern "C" __global__ void recurse(int depth, int* out) { *out = descend(out, depth); }

extern "C" __global__ void insist(int limit) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    assert(i < limit);  // insist
}

extern "C" __global__ void give_up() {
    if (threadIdx.y == 2) __trap();  // give_up
}

extern "C" __global__ void call(void (*function)()) {
    function();  // call
}

extern "C" __global__ void transpose_if(int wanted, unsigned* matrix, float* out) {
    *out = 5;
    if (!wanted) return;
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix[threadIdx.x]));
}

extern "C" __global__ void wait_apart() {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;");
    else asm volatile("bar.sync 2;");
}

// The blocks before the faulting one wait for it for ever.
extern "C" __global__ void fault_while_awaited(volatile int* flag, int* null) {
    if (blockIdx.x == 3) *flag = *null;
    while (!*flag) {
    }
}

extern "C" __global__ void spin(unsigned* out) {
    for (unsigned x = *out; x != 1; x = x * x * 2) out[1] = x;
}
