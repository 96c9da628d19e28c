// One long kernel, most of which is the maths library's.
__global__ void series(const double* angle, double* sum) {
    double total = 0;
#pragma unroll
    for (int term = 1; term <= 32; term++) total += sin(term * angle[threadIdx.x]) * exp(-term / (2 + angle[threadIdx.x]));
    sum[threadIdx.x] = total;
}

int main() {
    double* values;
    cudaMalloc(&values, 128 * sizeof(double));
    cudaMemset(values, 0, 128 * sizeof(double));
    series<<<1, 64>>>(values, values + 64);
    return cudaDeviceSynchronize();
}
