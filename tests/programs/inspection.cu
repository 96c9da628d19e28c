// Programs to look at while they run, one for each mode: `inspection MODE`. `@name` marks a line for the tests.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <thread>

const int N = 256;

__global__ void advance(float* x, float by) { x[threadIdx.x] += by; }

__global__ void spoil(float* x) { x[77] = sqrtf(-1.0f - x[77]); }

__global__ void locate(const float* x, int* cell) { cell[threadIdx.x] = x[threadIdx.x] >= 0 ? threadIdx.x : 1 << 26; }

__global__ void bin(const int* cell, const float* weight, float* count) {
  count[cell[threadIdx.x]] += weight[threadIdx.x];
}

__global__ void await(volatile int* cell) {
  while (cell[0] == 0) __nanosleep(1000);
}

// The same for a real GPU, which must not be left with a kernel that never ends.
__global__ void await_briefly(volatile int* cell) {
  for (int turn = 0; turn < 1 << 23 && cell[0] == 0; turn++) __nanosleep(1000);
}

namespace grid {
__global__ void scale_rows(float** rows, float by) { rows[blockIdx.x][threadIdx.x] *= by; }
}

// How many snapshots culprit has made room for. With two, the first has been taken.
int slots() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("culprit-snapshot") != line.npos;
  return count;
}

// Goes on for this long at least, and until there are that many slots.
template <typename Step>
void repeat(int milliseconds, int wanted, Step step) {
  auto start = std::chrono::steady_clock::now();
  auto within = [&](int limit) { return std::chrono::steady_clock::now() - start < std::chrono::milliseconds(limit); };
  while (within(milliseconds) || (slots() < wanted && within(60000))) step(), usleep(500);
}

// Returns once a thread that has announced a wait is inside it. A driver either sleeps there or spins.
void until_waiting(const std::atomic<int>& announced) {
  while (!announced) usleep(1000);
  long first_ticks = -1;
  for (int asleep = 0; asleep < 20; usleep(5000)) {
    std::ifstream stat("/proc/self/task/" + std::to_string(announced) + "/stat");
    std::string fields[15];
    for (std::string& field : fields) stat >> field;
    const long ticks = std::stol(fields[13]) + std::stol(fields[14]);
    if (first_ticks < 0) first_ticks = ticks;
    if (ticks > first_ticks + 10) return;
    asleep = fields[2] == "S" ? asleep + 1 : 0;
  }
}

std::atomic<int> main_waits, second_waits;

void wait_for(cudaStream_t stream) {
  second_waits = gettid();
  cudaStreamSynchronize(stream);  // @second_thread
}

int main(int, char** argv) {
  auto is = [&](const char* mode) { return !strcmp(argv[1], mode); };
  if (is("hang-deaf")) signal(SIGTERM, SIG_IGN);
  if (is("quit-handled")) signal(SIGQUIT, [](int) { _exit(0); });
  cudaFree(0);  // @start
  float *x, *y, *weight, *count;
  int* cell;
  cudaMalloc(&x, N * sizeof(float));
  cudaMalloc(&y, N * sizeof(float));
  cudaMalloc(&weight, N * sizeof(float));
  cudaMalloc(&count, N * sizeof(float));
  cudaMalloc(&cell, N * sizeof(int));
  for (void* each : {(void*)x, (void*)y, (void*)count, (void*)cell}) cudaMemset(each, 0, N * 4);
  cudaMemset(weight, 0, N * sizeof(float));  // @clear_weight
  cudaStream_t streams[2];
  for (cudaStream_t& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaDeviceSynchronize();
  auto step = [&] { advance<<<1, N>>>(x, 1); };
  auto crash = [&] {
    locate<<<1, N>>>(x, cell);  // @locate
    step();
    bin<<<1, N>>>(cell, weight, count);
    cudaMemsetAsync(cell, 0, N * sizeof(int));
  };

  if (!strncmp(argv[1], "hang", 4) || is("quit-handled")) {
    advance<<<1, N, 0, streams[0]>>>(x, 5);
    cudaStreamSynchronize(streams[0]);
    await<<<1, 1, 0, streams[0]>>>(cell);  // @await
    advance<<<1, N, 0, streams[0]>>>(x, 1);
    std::thread(wait_for, streams[0]).detach();
    until_waiting(second_waits);
    std::thread([] { until_waiting(main_waits), puts("waiting"), fflush(stdout); }).detach();
  }
  if (is("slow")) {
    advance<<<1, N, 0, streams[0]>>>(x, 5);
    await_briefly<<<1, 1, 0, streams[0]>>>(cell);  // @slow
    cudaStreamSynchronize(streams[0]);
  }
  if (is("idle")) step(), usleep(1500000);
  if (is("stuck")) {
    step(), cudaDeviceSynchronize();
    puts("waiting"), fflush(stdout);
    for (;;) pause();  // @pause
  }
  if (is("fork") || is("fork-quietly")) {
    if (!fork()) {
      if (is("fork")) cudaMalloc(&y, 4);
      if (is("fork")) cudaMemset(x, 0, 4);  // @in_child
      if (is("fork")) cudaMemset(y, 0, 4);
      exit(cudaFree(x) * 0);
    }
    wait(nullptr);
  }
  if (is("writer")) spoil<<<1, 1>>>(x), crash();
  if (is("nan") || is("nan-abort")) {
    repeat(0, 2, step);
    spoil<<<1, 1>>>(x);
    repeat(1000, slots() + 2, step);
    if (is("nan-abort")) abort();
    crash();
  }
  if (is("streams") || is("streams-small")) {
    // Each stream waits for the other, so at any one moment `x` is equal to `y` or one ahead.
    cudaEvent_t done;
    cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
    repeat(300, is("streams") ? 4 : 2, [&] {
      for (int turn = 0; turn < 40; turn++) {
        advance<<<1, N, 0, streams[turn % 2]>>>(turn % 2 ? y : x, 1);
        cudaEventRecord(done, streams[turn % 2]);
        cudaStreamWaitEvent(streams[1 - turn % 2], done);
      }
    });
    return cudaDeviceSynchronize(), 5;
  }
  if (is("captures")) {
    int steps = 0, failures = 0;
    repeat(500, 3, [&] {
      cudaGraph_t graph;
      cudaGraphExec_t executable;
      failures += cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal) != cudaSuccess;
      advance<<<1, N, 0, streams[0]>>>(x, 1);
      usleep(500);
      failures += cudaStreamEndCapture(streams[0], &graph) != cudaSuccess;
      cudaGraphInstantiate(&executable, graph, 0);
      cudaGraphLaunch(executable, streams[0]), steps++;
      cudaStreamSynchronize(streams[0]);
      cudaGraphExecDestroy(executable), cudaGraphDestroy(graph);
    });
    float last;
    cudaMemcpy(&last, x, 4, cudaMemcpyDeviceToHost);
    printf("%d failures, %d lost\n", failures, steps - (int)last);
  }
  if (is("persistent")) {
    // The kernel ends only after a later call, so the GPU is never idle before that.
    await_briefly<<<1, 1, 0, streams[0]>>>(cell);
    usleep(300000);
    cudaMemsetAsync(cell, 1, 4, streams[1]);
  }
  if (is("steps")) {
    for (int number = 1; number <= 10; number++) step(), advance<<<1, N>>>(y, 100);
  }
  if (is("rows")) {
    float ones[N], *row[3], **rows;
    for (float& one : ones) one = 1;
    for (int i = 0; i < 3; i++) {
      cudaMalloc(&row[i], sizeof ones);
      cudaMemcpy(row[i], ones, sizeof ones, cudaMemcpyHostToDevice);
    }
    cudaMalloc(&rows, sizeof row);
    cudaMemcpy(rows, row, sizeof row, cudaMemcpyHostToDevice);
    grid::scale_rows<<<3, N>>>(rows, 3);
  }
  main_waits = gettid();
  return cudaDeviceSynchronize() ? 3 : 0;  // @wait
}
