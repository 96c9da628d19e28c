// Streams, events and callbacks. Build it with and without `--default-stream per-thread`.
#include <thread>
#include <vector>

#include "check.h"

__global__ void append(int *number, int digit) { *number = *number * 10 + digit; }
__global__ void wait_for(volatile int *flag) {
  for (int turn = 0; turn < 1 << 24 && !*flag; turn++) __nanosleep(1000);
}

static void ordering() {
  int *number = zeroed<int>(1), *seen, least, greatest, priority;
  unsigned flags;
  cudaStream_t first, second;
  cudaEvent_t start, end;
  OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  OK(cudaStreamCreate(&first));
  OK(cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, greatest));
  OK(cudaStreamGetFlags(second, &flags));
  OK(cudaStreamGetPriority(second, &priority));
  CHECK(flags == cudaStreamNonBlocking && priority == greatest);
  OK(cudaEventCreate(&start));
  OK(cudaEventCreateWithFlags(&end, cudaEventBlockingSync));
  OK(cudaMallocHost(&seen, sizeof(int)));

  append<<<1, 1, 0, first>>>(number, 1);
  OK(cudaEventRecord(start, first));
  OK(cudaStreamWaitEvent(second, start));
  append<<<1, 1, 0, second>>>(number, 2);
  OK(cudaMemcpyAsync(seen, number, sizeof(int), cudaMemcpyDeviceToHost, second));
  OK(cudaLaunchHostFunc(second, [](void *seen) { *(int *)seen *= 10; }, seen));
  auto add_three = [](cudaStream_t, cudaError_t code, void *seen) { *(int *)seen += 3 + code; };
  OK(cudaStreamAddCallback(second, add_three, seen, 0));
  OK(cudaEventRecord(end, second));
  OK(cudaEventSynchronize(end));
  float milliseconds = -1;
  OK(cudaEventElapsedTime(&milliseconds, start, end));
  CHECK(*seen == 123 && milliseconds >= 0);

  // Not being ready is no error to remember.
  *seen = 0;
  wait_for<<<1, 1, 0, first>>>(seen);
  GIVES(cudaErrorNotReady, cudaStreamQuery(first));
  OK(cudaGetLastError());
  *(volatile int *)seen = 1;
  OK(cudaStreamSynchronize(first));
  OK(cudaStreamQuery(first));
  OK(cudaEventDestroy(start));
  OK(cudaStreamDestroy(first));
}

static void default_stream() {
  unsigned long long zero, legacy, own;
  OK(cudaStreamGetId(0, &zero));
  OK(cudaStreamGetId(cudaStreamLegacy, &legacy));
  OK(cudaStreamGetId(cudaStreamPerThread, &own));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  CHECK(zero == own && zero != legacy);
  // Only the thread's own stream can be captured, so the node shows where the launch went.
  cudaGraph_t graph;
  size_t nodes;
  OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal));
  append<<<1, 1>>>(NULL, 0);
  OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  OK(cudaGraphGetNodes(graph, NULL, &nodes));
  CHECK(nodes == 1);
#else
  CHECK(zero == legacy && zero != own);
#endif
}

int main() {
  // The threads race to start the runtime and to load the kernel.
  std::vector<std::thread> threads;
  for (int digit = 1; digit <= 4; digit++) {
    threads.emplace_back([digit] {
      int *number = zeroed<int>(1);
      for (int i = 0; i < 3; i++) append<<<1, 1>>>(number, digit);
      CHECK(fetch(number) == 111 * digit);
    });
  }
  for (std::thread &thread : threads) thread.join();
  ordering();
  default_stream();
  puts("ok");
}
