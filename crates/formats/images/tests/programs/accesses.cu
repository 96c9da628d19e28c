// One of each form of global access, to hold the decoder against nvdisasm.
#include <cuda_fp16.h>

struct alignas(32) Wide {
    float parts[8];
};

extern "C" {
__global__ void wide(Wide *out, const Wide *in) {
    const int i = threadIdx.x;
    out[i] = in[i];
    out[i + 100000] = in[i - 3000];
    out[i - 77] = in[i + 50001];
}

__global__ void sizes(char *bytes, short *shorts, double *doubles, float4 *quads) {
    const int i = threadIdx.x;
    bytes[i + 1] += 1, shorts[i - 2] += 1, doubles[i + 3] += 1, quads[i] = quads[i + 9];
}

__global__ void atomics(int *ints, float *floats, double *doubles, __half2 *pairs, float **loaded, float *out) {
    const int i = threadIdx.x;
    out[i] = atomicAdd(ints + i + 2, 1) + atomicAdd(floats + i - 1, 2.f) + atomicAdd(doubles + i + 1, 1.) +
             atomicAdd(loaded[i] + 3, 1.f) + __low2float(atomicAdd(pairs + 2 * i - 7, pairs[0]));
    atomicAdd(floats + 2 * i + 7, 1.f), atomicMax(ints + 3 * i + 4, i), atomicAdd(pairs + i + 1, pairs[0]);
}
}
