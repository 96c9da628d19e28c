// The kernels that the test driver knows by name. It acts them out in Rust (src/script.rs) and reads this code only to
// place a fault, so each keeps one access per line.
#include <cassert>

__global__ void fill(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    x[i] = i * 0.5f;
}

__global__ void scatter(float* out, const int* index, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int target = index[i];
    out[target] = 1;
}

__global__ void gather(const float* table, const int* index, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int source = index[i];
    float value = table[source];
    out[i] = value;
}

__global__ void fill_rows(float** rows, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float* row = rows[i];
    row[0] = 1;
}

__global__ void require_small(const int* index, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    assert(index[i] < n);
}

// Stands for a failure that no code causes, such as a watchdog time-out or an ECC error.
__global__ void raise_error(int code) {
    if (code != 0) __trap();
}

// A negative time means forever.
__global__ void spin(int milliseconds) {
    for (long long waited = 0; milliseconds < 0 || waited < milliseconds; waited++) __nanosleep(1000000);
}
