// Kernel time, for `checks.py`, of kernels that race and of the same kernels on data with which they do not.
#include <numeric>
#include <vector>

#include "timed.cuh"

constexpr int N = 1 << 22, BLOCK = 256, SHARING = 64;

// Each of these is built once for each use, so that the races of one do not count for another.
template <int USE> __global__ void add(const int* to, int* sums) { sums[to[blockIdx.x * BLOCK + threadIdx.x]] += threadIdx.x; }
template <int USE> __global__ void mark(const int* to, int* marks) { marks[to[blockIdx.x * BLOCK + threadIdx.x]] = 1; }

template <int USE> __global__ void lower(const int* to, int* least) {
    int* own = &least[to[blockIdx.x * BLOCK + threadIdx.x]];
    if (int(threadIdx.x % 2) <= *own) atomicMin(own, threadIdx.x % 2);
}

static int* uploaded(const std::vector<int>& values) {
    int* copy;
    cudaMalloc(&copy, N * sizeof(int));
    cudaMemcpy(copy, values.data(), N * sizeof(int), cudaMemcpyHostToDevice);
    return copy;
}

int main() {
    std::vector<int> indices(N);
    int* out = uploaded(indices);
    std::iota(indices.begin(), indices.end(), 0);
    const int* apart = uploaded(indices);
    for (int& index : indices) index %= N / SHARING;
    const int* shared = uploaded(indices);
    time("add_apart", [&] { add<0><<<N / BLOCK, BLOCK>>>(apart, out); });
    time("add_racing", [&] { add<1><<<N / BLOCK, BLOCK>>>(shared, out); });
    time("mark_apart", [&] { mark<0><<<N / BLOCK, BLOCK>>>(apart, out); });
    time("mark_racing", [&] { mark<1><<<N / BLOCK, BLOCK>>>(shared, out); });
    time("lower_apart", [&] { lower<0><<<N / BLOCK, BLOCK>>>(apart, out); });
    time("lower_racing", [&] { lower<1><<<N / BLOCK, BLOCK>>>(shared, out); });
}
