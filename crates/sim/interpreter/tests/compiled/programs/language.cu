// What C++ compiles to: calls, parameters, the stack, variables and the driver's functions.
#include <cuda_fp16.h>

#include <cassert>
#include <cstdio>

__device__ int index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

extern "C" __global__ void recurse(int* out) { out[index()] = fibonacci(index() % 13); }

struct Shape {
    __device__ virtual ~Shape() {}
    __device__ virtual int area() const = 0;
};

struct Square : Shape {
    int side;
    __device__ Square(int side) : side(side) {}
    __device__ int area() const override { return side * side; }
};

struct alignas(64) Strip : Shape {
    int length;
    __device__ Strip(int length) : length(length) {}
    __device__ int area() const override { return reinterpret_cast<size_t>(this) % 64 == 0 ? 2 * length : -1; }
};

extern "C" __global__ void make_shapes(Shape** shapes) {
    int i = index();
    if (i % 3) shapes[i] = new Square(i);
    else shapes[i] = new (__nv_aligned_device_malloc(sizeof(Strip), 64)) Strip(i);
}

extern "C" __global__ void use_shapes(Shape** shapes, int* out) {
    out[index()] = shapes[index()]->area();
    if (index() % 3) delete shapes[index()];
}

struct Mixed {
    char tag;
    double weight;
    short parts[5];
};

__device__ __noinline__ Mixed bump(Mixed value, int part, signed char by) {
    value.parts[part] += by;
    value.weight *= 2;
    value.tag++;
    return value;
}

extern "C" __global__ void pass_structs(int* out) {
    int i = index();
    Mixed value = {char(i % 100), i + 0.5, {1, 2, 3, 4, 5}};
    value = bump(bump(value, i % 5, -7), 2, 3);
    out[i] = value.tag + int(value.weight) + 1000 * value.parts[i % 5];
}

__device__ int table[4] = {10, 20, 30};
__device__ int* into_table = &table[1];
__constant__ double scales[2][2] = {{1, 2}, {3}};
__managed__ int managed = 7;
__device__ int twice(int x) { return 2 * x; }
__device__ int negate(int x) { return -x; }
__device__ int (*operations[2])(int) = {twice, negate};

struct Bytes {
    unsigned char each[8];
};

extern "C" __global__ void read_variables(int* out, const __grid_constant__ Bytes bytes) {
    int i = index();
    out[i] = operations[i % 2](into_table[i % 3]) + int(scales[i / 2 % 2][i % 2]) + managed + bytes.each[i % 8];
}

__device__ __noinline__ void add_one(int* anywhere) { ++*anywhere; }

// One generic store reaches three spaces at once.
extern "C" __global__ void mix_spaces(int* out) {
    __shared__ int shared[64];
    int i = threadIdx.x, local = 100;
    shared[i] = 200;
    out[i] = 300;
    int* pointers[3] = {&local, &shared[i], &out[i]};
    add_one(pointers[i % 3]);
    int* own = pointers[i % 3];
    out[i] = *own + 1000 * (__isLocal(own) + 2 * __isShared(own) + 4 * __isGlobal(own));
}

__device__ __noinline__ int sum_of_squares(int count) {
    int* squares = static_cast<int*>(alloca(count * sizeof(int)));
    for (int i = 0; i < count; i++) squares[i] = i * i;
    int sum = 0;
    for (int i = count; i-- > 0;) sum += squares[i];
    return sum;
}

extern "C" __global__ void allocate_on_stack(int* out) {
    out[index()] = sum_of_squares(index() % 40 + 1) + sum_of_squares(3);
}

extern "C" __global__ void wander(int* out) {
    int steps = 0;
    for (unsigned n = index() + 1; n != 1; steps++) {
        switch (n % 8) {
            case 0: n /= 8, steps += 2; continue;
            case 2: n /= 2; break;
            case 4: n /= 4, steps++; break;
            case 6: n >>= 1; break;
            default: n = 3 * n + 1;
        }
        if (steps > 100) break;
    }
    out[index()] = steps;
}

extern "C" __global__ void use_library(float* out) {
    float x = (index() + 1) / 16.0f;
    float* own = out + 8 * index();
    own[0] = expf(x), own[1] = logf(x), own[2] = sinf(x * 1e6f), own[3] = powf(x, 1.5f);
    own[4] = float(cos(double(x) * 1e12)), own[5] = float(pow(double(x), -2.5)), own[6] = roundf(x);
    own[7] = __half2float(__hdiv(__hfma(__float2half(x), __float2half(4), __float2half(1)), __float2half(2)));
}

extern "C" __global__ void print() {
    printf("%d|%5.2f|%-4s|%c|%llx|%hhu|%*d|%%|%.2s|%g\n", -3 - index(), 1.5f, "ab", 'z', 1ull << 40, 257, 3, 7, "xyz",
           1e20);
    printf("%d\n", printf("%s%s", "", ""));
}

extern "C" __global__ void exhaust_heap(int* count) {
    while (malloc(1 << 16)) atomicAdd(count, 1);
}
