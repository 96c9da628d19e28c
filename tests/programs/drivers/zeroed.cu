// Shared memory that only `st.bulk` has written.
#include <cstdio>

__global__ void zeroed(int *out) {
    __shared__ alignas(16) int tile[64];
    const unsigned start = __cvta_generic_to_shared(tile);
    if (threadIdx.x == 0) asm volatile("st.bulk.weak.shared::cta [%0], 256, 0;" ::"r"(start) : "memory");
    __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x] ? 1 : 2;
}

int main() {
    int *out, last = 0;
    cudaMalloc(&out, 64 * sizeof(int));
    zeroed<<<1, 64>>>(out);
    cudaMemcpy(&last, out + 63, sizeof last, cudaMemcpyDeviceToHost);
    printf("%d\n", last);
}
