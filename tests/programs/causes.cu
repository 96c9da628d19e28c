// Faults whose cause is easily mistaken, one for each scenario.
#include <unistd.h>

#include <atomic>

#include "memory/scenario.h"

__global__ void pick(float** rows, float* out) { *out = rows[10][1]; }

__global__ void pick_any(float** rows, const int* which, float* out) { *out = rows[*which][1]; }

__global__ void twice(float* x) {
  x[blockIdx.x * blockDim.x + threadIdx.x] *= 2;  // @twice
}

struct Plan {
  float* partial;
};

__global__ void attend(const Plan* plan) {
  plan->partial[threadIdx.x] = 1.0f;  // @attend
}

struct Workspace {
  float* memory = nullptr;
  float* grow(size_t count) {
    cudaFree(memory), cudaMalloc(&memory, count * sizeof(float));
    return memory;
  }
};

template <class T> T* upload(const T& value) {
  T* copy;
  cudaMalloc(&copy, sizeof value);
  cudaMemcpy(copy, &value, sizeof value, cudaMemcpyHostToDevice);
  return copy;
}

int main(int count, char** words) {
  start(count, words);
  float* out;
  cudaMalloc(&out, sizeof(float));
  if (strstr(chosen, "rows")) {
    float *table[12], **rows;
    for (float*& row : table) row = strstr(chosen, "null") ? nullptr : (float*)calloc(3, sizeof(float));
    cudaMalloc(&rows, sizeof table);
    cudaMemcpy(rows, table, sizeof table, cudaMemcpyHostToDevice);
    if (strstr(chosen, "any")) pick_any<<<1, 1>>>(rows, upload(10), out);
    else pick<<<1, 1>>>(rows, out);
  }
  SCENARIO("freed-in-another-stream") {
    cudaStream_t home, side;
    cudaStreamCreateWithFlags(&home, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    float* x;
    cudaMallocAsync(&x, 4096, home);
    cudaMemsetAsync(x, 0, 4096, home), cudaStreamSynchronize(home);
    // So that the free always wins the race.
    static std::atomic<bool> is_freed;
    cudaLaunchHostFunc(side, [](void*) { while (!is_freed) usleep(1000); }, nullptr);
    twice<<<4, 256, 0, side>>>(x);
    cudaFreeAsync(x, home), cudaStreamSynchronize(home);
    is_freed = true;
  }
  SCENARIO("workspace") {
    Workspace workspace;
    Plan* plan = upload(Plan{workspace.grow(1 << 20)});
    workspace.grow(64 << 20);
    attend<<<1, 256>>>(plan);
  }
  return finish(out, 0);
}
