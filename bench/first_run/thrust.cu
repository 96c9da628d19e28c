// A short program of Thrust's large kernels.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>
#include <thrust/unique.h>

struct Scramble {
    __device__ unsigned operator()(unsigned index) const { return index * 2654435761u >> 20; }
};

int main() {
    thrust::device_vector<unsigned> keys(50000);
    thrust::tabulate(keys.begin(), keys.end(), Scramble());
    thrust::sort(keys.begin(), keys.end());
    return thrust::reduce(keys.begin(), thrust::unique(keys.begin(), keys.end())) != 4095 * 4096 / 2;
}
