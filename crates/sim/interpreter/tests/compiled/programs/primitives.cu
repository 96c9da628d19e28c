// CUB's building blocks, and the kernels behind its device-wide algorithms.
#include <cub/cub.cuh>

constexpr int THREADS = 128, ITEMS = 4;

extern "C" __global__ void sort_tiles(float* keys) {
    using Sort = cub::BlockRadixSort<float, THREADS, ITEMS>;
    using Load = cub::BlockLoad<float, THREADS, ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    __shared__ union {
        Sort::TempStorage sort;
        Load::TempStorage load;
    } storage;
    float own[ITEMS], *tile = keys + blockIdx.x * THREADS * ITEMS;
    Load(storage.load).Load(tile, own);
    __syncthreads();
    Sort(storage.sort).Sort(own);
    cub::StoreDirectBlockedVectorized(threadIdx.x, tile, own);
}

extern "C" __global__ void sum_tiles(const unsigned long long* in, unsigned long long* total) {
    using Reduce = cub::BlockReduce<unsigned long long, THREADS>;
    __shared__ Reduce::TempStorage storage;
    unsigned long long sum = Reduce(storage).Sum(in[blockIdx.x * THREADS + threadIdx.x]);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

// On the device this is one pointer to the tiles' descriptors.
using State = cub::ScanTileState<unsigned long long>;

extern "C" __global__ void clear_state(State state, int tiles) { state.InitializeStatus(tiles); }

extern "C" __global__ void scan_with_look_back(State state, unsigned long long* values) {
    using Scan = cub::BlockScan<unsigned long long, THREADS>;
    using Sum = cuda::std::plus<>;
    using LookBack = cub::TilePrefixCallbackOp<unsigned long long, Sum, State>;
    __shared__ Scan::TempStorage scan;
    __shared__ LookBack::TempStorage look_back;
    unsigned long long &value = values[blockIdx.x * THREADS + threadIdx.x], total;
    if (blockIdx.x == 0) {
        Scan(scan).InclusiveSum(value, value, total);
        if (threadIdx.x == 0) state.SetInclusive(0, total);
    } else {
        LookBack prefix(state, look_back, Sum());
        Scan(scan).InclusiveSum(value, value, prefix);
    }
}

void instantiate(void* scratch, size_t bytes, int* in, int* out, int n) {
    cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, n);
    cub::DeviceReduce::Sum(scratch, bytes, in, out, n);
}
