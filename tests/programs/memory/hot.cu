// Kernels that are launched over and over. `until FILE` goes on until that file exists.
#include <unistd.h>

#include <cstdio>
#include <cstring>

#ifndef STEP
#define STEP 1
#endif
constexpr int ROWS = 40, THREADS = 64;

__global__ void advance(int* counter) { *counter += STEP; }

// It has too many accesses to be tuned at once.
__global__ void smooth(const int* in, int* out, int width, int spill) {
  __shared__ int row[THREADS];
  row[threadIdx.x] = threadIdx.x;  // @row
  __syncthreads();
#pragma unroll
  for (int r = 0; r < ROWS; r++) out[r * width + threadIdx.x % THREADS + spill] = in[r * width] + row[r];  // @smooth
}

__global__ void wait_for(volatile int* flag) {
  while (!*flag) {
  }
}

__global__ void dawdle(int* out, long long far) {
  for (const long long start = clock64(); clock64() - start < 100000;) {
  }
  out[far] = 1;
}

__global__ void fill(int* out, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) out[i] = i;
}

__global__ void read_one(const int* in, int at, int* out) { *out = in[at] + 1; }  // @read

__global__ void half_sum(float* out) {
  if (threadIdx.x >= 16) return;
  out[threadIdx.x] = __shfl_down_sync(0xffffffff, 1.0f, 8);
}

int main(int count, char** words) {
  const auto is = [&](const char* name) { return !strcmp(words[1], name); };
  int *in, *out, last = 0;
  cudaMalloc(&in, ROWS * THREADS * sizeof(int)), cudaMalloc(&out, ROWS * THREADS * sizeof(int));
  cudaMemset(in, 0, ROWS * THREADS * sizeof(int)), cudaMemset(out, 0, sizeof(int));
  advance<<<1, 1>>>(out);
  if (is("once") || is("until") || is("blocked")) smooth<<<1, THREADS>>>(in, out, THREADS, 0);
  if (is("until") || is("blocked")) {
    int* flag;
    cudaStream_t apart;
    cudaHostAlloc(&flag, sizeof(int), cudaHostAllocMapped), cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    *flag = !is("blocked");
    wait_for<<<1, 1, 0, apart>>>(flag);
    for (int round = 0; is("blocked") ? round < 3 : access(words[2], F_OK) != 0; round++) {
      usleep(is("blocked") ? 200000 : 2000);
      smooth<<<1, THREADS>>>(in, out, THREADS, 0);
    }
    *flag = 1;
    if (count > 3) smooth<<<1, THREADS>>>(in, out, THREADS, 1), smooth<<<1, THREADS + 1>>>(in, out, THREADS, 0);
  }
  for (int round = 1; is("queued") && round <= 200; round++) dawdle<<<1, 1>>>(out, round == 150 ? 1LL << 34 : 0);
  if (is("shapes")) smooth<<<1, THREADS>>>(in, out, THREADS, 0), smooth<<<1, THREADS + 1>>>(in, out, THREADS, 0);
  if (is("partly-written") || is("written")) {
    constexpr int LENGTH = 1 << 17;
    int* large;
    cudaMalloc(&large, LENGTH * sizeof(int));
    for (int round = 0; round < 5; round++) fill<<<1, 256>>>(large, LENGTH - is("partly-written")), cudaDeviceSynchronize();
    read_one<<<1, 1>>>(large, LENGTH - 1, out);
  }
  for (int round = 0; is("repeats") && round < 3; round++) half_sum<<<10000, 32>>>(reinterpret_cast<float*>(out));
  cudaMemcpy(&last, out + (ROWS - 1) * THREADS + 1, sizeof last, cudaMemcpyDeviceToHost);
  printf("%d\n", last);
}
