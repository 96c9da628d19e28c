__global__ void fill(float *x, int n) {
    if (threadIdx.x <= n) x[threadIdx.x] = 1;  // @overrun
}

int main() {
    float *x;
    cudaMalloc(&x, 100 * sizeof(float));
    fill<<<1, 128>>>(x, 100);
    return cudaDeviceSynchronize();
}
