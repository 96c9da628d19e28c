__device__ int primes[3] = {2, 3, 5};

extern "C" __global__ void __launch_bounds__(128) tiled(float* x) {
    __shared__ float tile[100];
    tile[threadIdx.x] = x[0];
    __syncthreads();
    x[1] = tile[3] + primes[threadIdx.x];
}
