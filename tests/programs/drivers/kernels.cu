// The kernels that `client.c` launches.
extern "C" {
__global__ void bump(int *x) {
    // The newest PTX has volatile accesses to local memory, which older drivers refuse.
    volatile int steps[2] = {1, 1};
    const int step = steps[threadIdx.x % 2];
    x[threadIdx.x] += step;  // @bump
}

__global__ void fill(int *x) { x[threadIdx.x] = 1; }

__global__ void fill_rows(int **rows) { rows[blockIdx.x][threadIdx.x] = 1; }

__global__ void point(int **rows, int *row) { rows[0] = row; }

__global__ void halve(double *x, int *count) {
    x[threadIdx.x] = threadIdx.x / 2.0;
    count[0] = 1;
}
}
