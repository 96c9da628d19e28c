// A correct program that uses CUDA from several threads, with host functions. An argument gives it a host-side bug.
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

constexpr int THREADS = 3, COUNT = 1 << 15;
int counter;

__global__ void fill(int* x, int value) { x[blockIdx.x * blockDim.x + threadIdx.x] = value; }

struct Job {
  int* values;
  int step, total;
};

void add(void* data) {
  Job& job = *static_cast<Job*>(data);
  job.total += job.values[COUNT - 1] * job.step;
}

void count(void*) { counter++; }

int work(bool races) {
  int* x;
  Job job = {};
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMalloc(&x, COUNT * sizeof(int));
  cudaMallocHost(&job.values, COUNT * sizeof(int));
  if (races) counter++;
  for (job.step = 1; job.step <= 3; job.step++) {
    memset(job.values, 0, COUNT * sizeof(int));
    // The stub that nvcc writes for `<<<...>>>` has a race of its own.
    int value = 2;
    void* arguments[] = {&x, &value};
    cudaLaunchKernel(fill, COUNT / 256, 256, arguments, 0, stream);
    cudaMemcpyAsync(job.values, x, COUNT * sizeof(int), cudaMemcpyDeviceToHost, stream);
    cudaLaunchHostFunc(stream, add, &job);
    cudaStreamSynchronize(stream);
  }
  cudaFreeHost(job.values);
  cudaFree(x);
  cudaStreamDestroy(stream);
  return job.total;
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  int totals[THREADS];
  std::vector<std::thread> threads;
  for (int& total : totals) threads.emplace_back([&] { total = work(!strcmp(mode, "race")); });
  for (std::thread& thread : threads) thread.join();
  if (!strcmp(mode, "leak")) cudaLaunchHostFunc(0, [](void*) { (void)!strdup("lost"); }, nullptr), cudaDeviceSynchronize();
  if (!strcmp(mode, "callback-race")) {
    cudaLaunchHostFunc(0, count, nullptr);
    counter++;
    cudaDeviceSynchronize();
  }
  printf("%d\n", totals[0] + totals[1] + totals[2]);
}
