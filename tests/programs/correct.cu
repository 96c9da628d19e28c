// A correct program that leans on what the interposer must not disturb. It prints what it sees, for comparing.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define CHECK(call) \
  if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(1)

const int N = 4096;

__global__ void add(int* x, int amount) { x[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

int first(const int* x, cudaStream_t stream) {
  int value;
  CHECK(cudaMemcpyAsync(&value, x, sizeof value, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaStreamSynchronize(stream));
  return value;
}

int many_launches(int amount) {
  cudaStream_t stream;
  int* x;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMallocAsync(&x, N * sizeof(int), stream));
  CHECK(cudaMemsetAsync(x, 0, N * sizeof(int), stream));
  for (int i = 0; i < 500; i++) add<<<N / 256, 256, 0, stream>>>(x, amount);
  int total = first(x, stream);
  CHECK(cudaFreeAsync(x, stream));
  CHECK(cudaStreamDestroy(stream));
  return total;
}

// Captures while another thread waits, allocates and frees, as PyTorch's threads do.
int captured() {
  std::atomic<bool> done{false};
  std::thread other([&] {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    CHECK(cudaThreadExchangeStreamCaptureMode(&mode));
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    while (!done) {
      int* scratch;
      CHECK(cudaMalloc(&scratch, N * sizeof(int)));
      add<<<N / 256, 256, 0, stream>>>(scratch, 1);
      CHECK(cudaStreamSynchronize(stream));
      CHECK(cudaFree(scratch));
    }
  });
  cudaStream_t stream;
  int *x, *scratch;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMalloc(&x, N * sizeof(int)));
  CHECK(cudaMemsetAsync(x, 0, N * sizeof(int), stream));
  for (int round = 0; round < 10; round++) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMallocAsync(&scratch, N * sizeof(int), stream));
    for (int i = 0; i < 40; i++) add<<<N / 256, 256, 0, stream>>>(i % 2 ? x : scratch, 1);
    usleep(5000);
    CHECK(cudaFreeAsync(scratch, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
  }
  done = true;
  other.join();
  return first(x, stream);
}

void pool_statistics() {
  cudaMemPool_t pool;
  void* memory;
  unsigned long long before, during, after;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
  CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &before));
  CHECK(cudaMallocAsync(&memory, 64 << 20, 0));
  CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &during));
  CHECK(cudaFreeAsync(memory, 0));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemPoolTrimTo(pool, 0));
  CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &after));
  printf("pool: %llu used, %llu kept\n", during - before, after);
}

int main() {
  std::vector<int> totals(8);
  std::vector<std::thread> threads;
  for (int t = 0; t < 8; t++) threads.emplace_back([&, t] { totals[t] = many_launches(t); });
  for (std::thread& thread : threads) thread.join();
  for (int t = 0; t < 8; t++) printf(t ? " %d" : "%d", totals[t]);
  printf("\ncaptured: %d\n", captured());
  pool_statistics();

  fflush(stdout);
  int status;
  if (!fork()) _exit(5);
  wait(&status);
  printf("child: %d\n", WEXITSTATUS(status));

  CHECK(cudaDeviceReset());
  printf("after a reset: %d\n", many_launches(3));
}
