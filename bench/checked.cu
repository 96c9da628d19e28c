// Kernel time, for `checks.py`: `checked LAUNCHES [SHRINK]` prints each kernel's name and its seconds for one launch.
// SHRINK, a power of four, divides the amount of data. The last line is the GPU memory in use.
#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "six_kernels.cuh"
#include "timed.cuh"

struct Node {
    const Node* next;
    int value;
};

extern "C" __global__ void chase(int n, const Node* nodes, int steps, int* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
    if (i >= n) return;
    for (const Node* node = nodes + i; steps-- > 0; node = node->next) sum += node->value;
    out[i] = sum;
}

// The histogram as it is written for a GPU. The plainer one of the six counts in global memory.
extern "C" __global__ void block_histogram(int n, const int* values, int* bins) {
    __shared__ int own[BINS];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) atomicAdd(&own[values[i] & (BINS - 1)], 1);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

// With so many bins that its atomics seldom meet, which would hide the cost of any check.
extern "C" __global__ void wide_histogram(int n, const int* values, int* bins) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&bins[values[i] & (min(n, 1 << 16) - 1)], 1);
}

// The list is stored by columns, so this is bound by instructions and not by memory.
extern "C" __global__ void column_density(int n, const float* positions, const int* neighbours, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < NEIGHBOURS; k++) sum += weight(positions, i, neighbours[k * n + i]);
    out[i] = sum;
}

// Which elements of its shared memory it writes depends on the data.
extern "C" __global__ void block_sort(const int* values, int* out) {
    __shared__ int tile[2 * BLOCK];
    const int t = threadIdx.x, first = 2 * BLOCK * blockIdx.x;
    tile[t] = values[first + t], tile[t + BLOCK] = values[first + t + BLOCK];
    for (int size = 2; size <= 2 * BLOCK; size *= 2) {
        for (int stride = size / 2; stride > 0; stride /= 2) {
            __syncthreads();
            const int at = 2 * t - (t & (stride - 1)), low = tile[at], high = tile[at + stride];
            if ((low > high) == !(at & size)) tile[at] = high, tile[at + stride] = low;
        }
    }
    __syncthreads();
    out[first + t] = tile[t], out[first + t + BLOCK] = tile[t + BLOCK];
}

static std::mt19937 bits;

template <class T, class Fill> static thrust::device_vector<T> filled(int n, Fill fill) {
    std::vector<T> values(n);
    for (int i = 0; i < n; i++) values[i] = fill(i);
    return {values.begin(), values.end()};
}

template <class T> static T* raw(thrust::device_vector<T>& vector) { return vector.data().get(); }

int main(int count, char** words) {
    launches = atoi(words[1]);
    const int shrink = count > 2 ? atoi(words[2]) : 1, side = int(std::lround(std::sqrt(shrink)));
    const int n = (1 << 24) / shrink, wide = 4096 / side, square = 1024 / side, few = (1 << 19) / shrink;
    const auto fraction = [](int) { return bits() % 1024 / 1024.0f; };
    auto x = filled<float>(n, fraction), y = filled<float>(n, fraction), z = filled<float>(n, fraction);
    auto values = filled<int>(n, [](int) { return bits(); }), keys = values, out = filled<int>(n, [](int) { return 0; });
    auto neighbours = filled<int>(few * NEIGHBOURS, [&](int entry) { return (entry / NEIGHBOURS + bits() % 512) % few; });
    // Consecutive neighbours, so that a warp's loads of positions hit the cache.
    auto nearest = filled<int>(few * NEIGHBOURS, [&](int entry) { return (entry % few + entry / few) % few; });
    thrust::device_vector<Node> nodes(few);
    std::vector<Node> links(few);
    for (int i = 0; i < few; i++) links[i] = {raw(nodes) + bits() % few, i};
    thrust::copy(links.begin(), links.end(), nodes.begin());

    const dim3 tile(TILE, TILE);
    time("saxpy", [&] { saxpy<<<n / BLOCK, BLOCK>>>(n, 2.5f, raw(x), raw(y)); });
    time("stencil", [&] { stencil<<<dim3(wide / TILE, wide / TILE), tile>>>(wide, raw(x), raw(y)); });
    time("matmul", [&] { matmul<<<dim3(square / TILE, square / TILE), tile>>>(square, raw(x), raw(z), raw(y)); });
    time("density", [&] { density<<<(few + BLOCK - 1) / BLOCK, BLOCK>>>(few, raw(x), raw(neighbours), raw(y)); });
    time("histogram", [&] { block_histogram<<<(n / BLOCK + 15) / 16, BINS>>>(n, raw(values), raw(out)); });
    time("global_histogram", [&] { wide_histogram<<<n / BLOCK, BLOCK>>>(n, raw(values), raw(out)); });
    time("cached_density", [&] { column_density<<<(few + BLOCK - 1) / BLOCK, BLOCK>>>(few, raw(x), raw(nearest), raw(y)); });
    time("reduction", [&] { reduction<<<n / BLOCK, BLOCK>>>(n, raw(x), raw(y)); });
    time("sort", [&] { keys = values, thrust::sort(keys.begin(), keys.end()); });
    time("block_sort", [&] { block_sort<<<n / 8 / BLOCK, BLOCK>>>(raw(values), raw(out)); });
    time("chase", [&] { chase<<<(few + BLOCK - 1) / BLOCK, BLOCK>>>(few, raw(nodes), 32, raw(out)); });

    size_t free_bytes, total;
    cudaMemGetInfo(&free_bytes, &total);
    printf("memory %zu\n", total - free_bytes);
}
