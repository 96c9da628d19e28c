// Memory that the host uses while queued work has it.
// Usage: host_races SCENARIO [CURE]. Each cure follows one sort of advice, and `wait` works for all.
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <string>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

const int N = 4096, BYTES = N * sizeof(int);
std::string cure;
int *device, *pinned, *spare, seen;
cudaStream_t one, two;
cudaEvent_t event;

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: not %s\n", __LINE__, #condition), exit(3)

__global__ void fill(int *out, int value, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = value;  // @written
}

__global__ void twice(int *out, const int *in) { out[threadIdx.x] = 2 * in[threadIdx.x]; }
__global__ void add_up(int *sum, const int *in) { atomicAdd(sum, in[threadIdx.x]); }
__global__ void scatter(int *out, const int *places) { out[places[threadIdx.x] + threadIdx.x] = 1; }

__global__ void keep_large(int *out, const int *in) {
  if (in[threadIdx.x] > 100) out[threadIdx.x] = 1;
}

// Only the simulator is given managed memory, and a program has its variables from the start.
#ifdef MANAGED_VARIABLES
__managed__ int large_count, limits[2];
__global__ void count_large() { atomicAdd(&large_count, threadIdx.x > limits[0]); }
#endif

__global__ void fill_alone(int *out, int count) {
  for (int i = 0; i < count; i++) out[i] = i;
}

__global__ void publish(int *out, volatile int *done) {
  out[0] = 42;
  __threadfence_system();
  *done = 1;
}

__global__ void await_input(int *out, const int *in, volatile int *ready) {
  while (!*ready) {}
  __threadfence_system();
  out[0] = in[0];
}

void produce(int *out, int count = N) { fill<<<(count + 255) / 256, 256, 0, one>>>(out, 7, count); }  // @produce
void download(int *to, int count = N) { cudaMemcpyAsync(to, device, count * 4, cudaMemcpyDeviceToHost, one); }  // @download
void upload(int *from, int count = N) { cudaMemcpyAsync(device, from, count * 4, cudaMemcpyHostToDevice, one); }  // @upload

void wait() {
  if (cure == "wait") cudaStreamSynchronize(one);
  if (cure == "event") cudaEventRecord(event, one), cudaEventSynchronize(event);
}

cudaGraphExec_t capture(void (*work)()) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
  work();
  cudaStreamEndCapture(one, &graph);
  cudaGraphInstantiate(&executable, graph);
  return executable;
}

int *managed(int count = N) {
  int *shared;
  cudaMallocManaged(&shared, count * sizeof(int));
  memset(shared, 0, count * sizeof(int));
  return shared;
}

void read_early() {
  download(pinned);
  wait();
  seen = pinned[255];  // @read_early
}

void finished_long_ago() {
  download(pinned);
  usleep(200000);
  wait();
  for (int i = 0; i < N; i++) seen += pinned[i];  // @finished_long_ago
}

void refilled() {
  upload(pinned);
  wait();
  int *next = cure == "another" ? spare : pinned;
  for (int i = 0; i < N; i++) next[i] = 2;  // @refilled
}

void overwritten() {
  download(pinned);
  wait();
  memset(pinned + 8, 1, 64);  // @overwritten
}

void other_stream() {
  download(pinned);
  cudaStreamSynchronize(two);
  wait();
  seen = pinned[1];  // @other_stream
}

void early_event() {
  cudaEventRecord(event, one);
  download(pinned);
  cudaEventSynchronize(event);
  wait();
  seen = pinned[2];  // @early_event
}

void one_too_far() {
  download(pinned + 100, 100);
  wait();
  for (int i = 0; i <= 100; i++) ((volatile int *)pinned)[i] = i;  // @one_too_far
}

void rows() {
  cudaMemcpy2DAsync(pinned, 256, device, 128, 128, 16, cudaMemcpyDeviceToHost, one);
  seen = pinned[40];
  wait();
  seen = pinned[64];  // @rows
}

void registered() {
  int *plain = (int *)malloc(4 * BYTES);
  cudaHostRegister(plain, 4 * BYTES, cudaHostRegisterDefault);
  download(plain + N);
  wait();
  seen = plain[N + 3];  // @registered
}

// `malloc` gives a block of over 32 MiB pages of its own, whatever the driver has freed before.
void registered_start() {
  int *plain = (int *)calloc(2100, BYTES);
  cudaHostRegister(plain, 2100 * BYTES, cudaHostRegisterDefault);
  download(plain);
  wait();
  seen = plain[0];  // @registered_start
}

void registered_small() {
  int *plain = (int *)calloc(16, 4);
  cudaHostRegister(plain, 64, cudaHostRegisterDefault);
  upload(plain, 16);
  wait();
  plain[3] = 1;
}

void converged() {
  int rounds = 0;
  do {
    download(pinned, 1);
    wait();
    if (++rounds == 3) break;
  } while (*pinned != 5);  // @converged
}

void other_thread() {
  download(pinned);
  wait();
  std::thread([] { seen = pinned[4]; }).join();  // @other_thread
}

void saved() {
  download(pinned);
  wait();
  FILE *file = tmpfile();
  EXPECT(fwrite(pinned, 4, N, file) == N);  // @saved
  fclose(file);
}

void loaded() {
  download(pinned + 2000, 10);
  wait();
  EXPECT(read(open("/dev/zero", O_RDONLY), pinned, BYTES) == BYTES);  // @loaded
}

void host_function() {
  download(pinned);
  cudaLaunchHostFunc(cure.empty() ? two : one, [](void *) { seen = pinned[5]; }, nullptr);  // @host_function
  cudaStreamSynchronize(two);
}

void mapped() {
  produce(pinned);
  wait();
  seen = pinned[N - 1];  // @mapped
}

void mapped_input() {
  twice<<<1, 64, 0, one>>>(device, pinned);
  seen = pinned[3];
  pinned[64] = 1;
  wait();
  pinned[63] = 1;  // @mapped_input
}

void middle() {
  int *large;
  cudaMallocHost(&large, 4 << 19);
  produce(large, 1 << 19);
  wait();
  seen = large[300001];  // @middle
}

void total() {
  add_up<<<1, 64, 0, one>>>(pinned, device);
  wait();
  seen = *pinned;  // @total
}

void graph_copy() {
  cudaGraphLaunch(capture([] { download(pinned); }), one);
  wait();
  seen = pinned[6];  // @graph_copy
}

void graph_source() {
  cudaGraphExec_t graph = capture([] { upload(pinned); });
  for (int step = 0; step < 3; step++) {
    pinned[0] = step;  // @graph_source
    cudaGraphLaunch(graph, one);
    wait();
  }
}

void graph_kernel() {
  cudaGraphLaunch(capture([] { produce(pinned); }), one);
  wait();
  seen = pinned[7];  // @graph_kernel
}

void pool() {
  int *scratch;
  cudaMallocAsync(&scratch, BYTES, one);
  // The kernel may finish first. Nothing makes sure of that.
  produce(scratch);
  usleep(200000);
  wait();
  cure == "stream" ? cudaFreeAsync(scratch, one) : cudaFree(scratch);  // @pool
}

void after_pool_free() {
  int *scratch;
  cudaMallocAsync(&scratch, BYTES, two);
  cudaStreamSynchronize(two);
  download(pinned);
  cudaFree(scratch);
  wait();
  seen = pinned[8];  // @after_pool_free
}

void managed_result() {
  int *shared = managed();
  produce(shared);
  wait();
  seen = shared[9];  // @managed_result
}

void managed_input() {
  int *shared = managed();
  twice<<<1, 64, 0, one>>>(device, shared);
  wait();
  shared[10] = 1;  // @managed_input
}

void managed_overlap() {
  int *shared = managed();
  produce(shared + 3000, 1000);
  wait();
  for (int i = 0; i <= 3000; i++) ((volatile int *)shared)[i] = i;  // @managed_overlap
}

void managed_variable() {
#ifdef MANAGED_VARIABLES
  count_large<<<1, 64, 0, one>>>();
  limits[1] = limits[0];
  wait();
  seen = large_count;  // @managed_variable
#endif
}

void held_back() {
  static std::atomic<bool> may_go;
  cudaLaunchHostFunc(one, [](void *) { while (!may_go) std::this_thread::yield(); }, nullptr);
  download(pinned);
  if (!cure.empty()) may_go = true;
  wait();
  seen = pinned[14];  // @held_back
  may_go = true;
}

void freed() {
  download(spare);
  wait();
  cudaFreeHost(spare);  // @freed
}

void conditional() {
  keep_large<<<1, 64, 0, one>>>(pinned, device);
  wait();
  seen = pinned[11];  // @conditional
}

void scattered() {
  scatter<<<1, 64, 0, one>>>(pinned, device);
  wait();
  seen = pinned[12];  // @scattered
}

void peeked() {
  download(pinned, 1);
  wait();
  seen = *(volatile int *)pinned;  // @peeked
}

// The rest are correct.

void after_a_peek() {
  download(pinned), download(spare, 1);
  if (*(volatile int *)spare != 0) return;
  seen = pinned[0];
}

void double_buffered() {
  cudaEvent_t done[2];
  cudaEventCreate(&done[0]), cudaEventCreate(&done[1]);
  for (int count : {16, 1000}) {
    for (int step = 0; step < 40; step++) {
      int *in = pinned + step % 2 * count, *out = pinned + (2 + step % 2) * count;
      cudaEventSynchronize(done[step % 2]);
      for (int i = 0; i < count; i++) {
        EXPECT(step < 2 || out[i] == step - 2 + i);
        in[i] = step + i;
      }
      upload(in, count), download(out, count);
      cudaEventRecord(done[step % 2], one);
    }
    cudaStreamSynchronize(one);
  }
}

void both_read() {
  upload(pinned);
  twice<<<1, 64, 0, one>>>(device, pinned);
  for (int i = 0; i < N; i++) seen += pinned[i];
  cudaMemcpy(spare, pinned, BYTES, cudaMemcpyHostToHost);
}

void waits() {
  std::atomic<bool> done{false};
  auto round = [&](auto wait) {
    produce(device), download(pinned);
    wait();
    EXPECT(pinned[N - 1] == 7);
    pinned[N - 1] = 0;
  };
  round([] { while (cudaStreamQuery(one) == cudaErrorNotReady) {} });
  round([] {
    cudaEventRecord(event, one);
    while (cudaEventQuery(event) == cudaErrorNotReady) {}
  });
  round([] { cudaEventRecord(event, one), cudaStreamWaitEvent(two, event), cudaStreamSynchronize(two); });
  round([] { cudaEventRecord(event, one), cudaStreamWaitEvent(0, event), cudaMemcpy(&seen, device, 4, cudaMemcpyDefault); });
  round([] { cudaMemcpyAsync(&seen, device, 4, cudaMemcpyDeviceToHost, one); });
  round([] { std::thread(cudaDeviceSynchronize).join(); });
  round([] {
    void *other;
    cudaMalloc(&other, 4), cudaFree(other);
  });
  round([&] {
    cudaStreamAddCallback(one, [](cudaStream_t, cudaError_t, void *it) { *(std::atomic<bool> *)it = true; }, &done, 0);
    while (!done) std::this_thread::yield();
  });
}

void host_functions() {
  auto steps = [] {
    for (int step = 0; step < 4; step++) {
      cudaLaunchHostFunc(one, [](void *) { pinned[0] = seen + 1; }, nullptr);
      upload(pinned, 1), download(pinned + 1, 1);
      cudaLaunchHostFunc(one, [](void *) { seen = pinned[1]; }, nullptr);
    }
  };
  cudaMemcpyAsync(pinned + 2, device + 2, 4, cudaMemcpyDeviceToHost, two);
  steps();
  cudaGraphLaunch(capture(steps), one);
  cudaStreamSynchronize(one);
  EXPECT(seen == 8);
}

void flags() {
  volatile int *flag = spare;
  publish<<<1, 1, 0, one>>>(pinned, flag);
  while (!*flag) cudaStreamQuery(two);
  EXPECT(pinned[0] == 42);
  cudaStreamSynchronize(one);

  *flag = 0;
  produce(device), download(pinned), download(spare, 1);
  while (*flag == 0) {}
  EXPECT(pinned[N - 1] == 7);
}

void gate() {
  volatile int *flag = spare;
  await_input<<<1, 1, 0, one>>>(device, pinned, flag);
  pinned[0] = 5;
  *flag = 1;
  download(pinned + 1, 1);
  cudaStreamSynchronize(one);
  EXPECT(pinned[1] == 5);
}

void own_part(int *all, int count) {
  fill_alone<<<1, 1, 0, one>>>(all, count / 2);
  for (int i = count / 2; i < count; i++) all[i] = i;
  cudaStreamSynchronize(one);
  produce(all + count / 2 + 1, count / 2 - 1);
  for (int i = 0; i <= count / 2; i++) EXPECT(all[i]++ == i);
}

void other_elements() {
  int *large;
  cudaMallocHost(&large, 4 << 19);
  own_part(pinned, 100), own_part(large, 1 << 19);
}

void managed_parts() {
  own_part(managed(), 100), own_part(managed(1 << 19), 1 << 19);
  managed()[0] = 1;
}

void system_calls() {
  int ends[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  FILE *file = tmpfile();
  for (int i = 0; i < 2000; i++) pinned[i] = i;
  download(pinned + 2000, 10);
  iovec parts[2] = {{pinned, 4}, {pinned + 1999, 4}};
  EXPECT(write(ends[0], pinned + 1990, 40) == 40 && recv(ends[1], pinned + 2010, 40, 0) == 40);
  EXPECT(writev(ends[0], parts, 2) == 8 && read(ends[1], pinned + 2020, 8) == 8);
  EXPECT(fwrite(pinned, 4, 2000, file) == 2000 && fseek(file, 0, SEEK_SET) == 0);
  EXPECT(fread(pinned + 2030, 4, 2000, file) == 2000);
  EXPECT(pinned[2010] == 1990 && pinned[2021] == 1999 && pinned[4029] == 1999);
}

void neighbours() {
  int *small[4], *plain = (int *)malloc(3 * BYTES);
  for (int *&each : small) cudaMallocHost(&each, 16);
  download(small[1], 4);
  small[0][3] = small[2][0] = 1;
  cudaHostRegister(plain + 10, BYTES, cudaHostRegisterDefault);
  download(plain + 10);
  plain[9] = plain[10 + N] = 1;
  cudaMemcpyAsync(device + 100, plain + 10 + N, 4, cudaMemcpyHostToDevice, one);
  cudaStreamSynchronize(one);
  upload(plain + 10, 16), produce(device), download(plain + 10, 16);
  cudaStreamSynchronize(one);
  cudaHostUnregister(plain + 10);
  memset(plain, 0, 3 * BYTES);

  download(pinned, 4);
  cudaMemcpy(pinned + 8, &seen, 4, cudaMemcpyHostToHost);
  cudaGetDevice(pinned + 9);
  strcpy((char *)(pinned + 10), "next to it");
  EXPECT(strlen((char *)(pinned + 10)) == 10);
}

void registered_for_kernels() {
  int *plain = (int *)calloc(64, BYTES), on_stack[N];
  cudaHostRegister(plain, 64 * BYTES, cudaHostRegisterMapped);
  cudaHostRegister(on_stack, BYTES, cudaHostRegisterMapped);
  produce(plain, 32 * N), produce(on_stack);
  plain[32 * N] = 1;
  cudaStreamSynchronize(one);
  EXPECT(plain[32 * N - 1] == 7 && on_stack[N - 1] == 7);
  cudaHostUnregister(plain), cudaHostUnregister(on_stack);
  free(plain);
}

void signals() {
  download(pinned, 4);
  std::thread([] {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, nullptr);
    pinned[4] = 1;
  }).join();
  std::thread([] {
    static char room[16384];
    stack_t small = {room, 0, sizeof room};
    sigaltstack(&small, nullptr);
    pinned[5] = 1;
  }).join();
  signal(SIGSEGV, [](int) { _exit(4); });
  pinned[6] = 1;
}

void forked() {
  int *plain = (int *)aligned_alloc(4096, BYTES), status;
  cudaHostRegister(plain, BYTES, cudaHostRegisterDefault);
  download(plain, 4);
  if (fork() == 0) plain[8] = 1, _exit(0);
  EXPECT(::wait(&status) > 0 && status == 0);
}

// A thread that has blocked every signal since before CUDA started works next to a copy.
std::atomic<int> turn;
void deaf_thread() {
  sigset_t all;
  sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (turn = 1; turn != 2;) std::this_thread::yield();
  pinned[2000] = 1;
  turn = 3;
}

void blocked() {
  download(pinned, 2000);
  for (turn = 2; turn != 3;) std::this_thread::yield();
  wait();
  seen = pinned[13];  // @blocked
}

int main(int count, char **words) {
  cure = count > 2 ? words[2] : "";
  if (words[1] == std::string("blocked")) {
    for (std::thread(deaf_thread).detach(); turn != 1;) std::this_thread::yield();
  }
  cudaMalloc(&device, BYTES);
  cudaMallocHost(&pinned, BYTES);
  cudaHostAlloc(&spare, BYTES, cudaHostAllocMapped);
  memset(pinned, 0, BYTES), memset(spare, 0, BYTES);
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
  cudaEventCreate(&event);
  fill<<<N / 256, 256>>>(device, 0, N);
  cudaDeviceSynchronize();
#define SCENARIO(name) \
  if (words[1] == std::string(#name)) return name(), puts("went on"), cudaDeviceSynchronize();
  SCENARIO(read_early) SCENARIO(finished_long_ago) SCENARIO(refilled) SCENARIO(overwritten) SCENARIO(other_stream)
  SCENARIO(early_event) SCENARIO(one_too_far) SCENARIO(rows) SCENARIO(registered) SCENARIO(converged)
  SCENARIO(other_thread) SCENARIO(saved) SCENARIO(loaded) SCENARIO(host_function) SCENARIO(mapped)
  SCENARIO(mapped_input) SCENARIO(middle) SCENARIO(total) SCENARIO(graph_copy) SCENARIO(graph_source)
  SCENARIO(graph_kernel) SCENARIO(pool) SCENARIO(after_pool_free) SCENARIO(managed_result) SCENARIO(managed_input)
  SCENARIO(managed_overlap) SCENARIO(freed) SCENARIO(conditional) SCENARIO(scattered) SCENARIO(peeked)
  SCENARIO(double_buffered) SCENARIO(both_read) SCENARIO(waits) SCENARIO(host_functions) SCENARIO(flags)
  SCENARIO(gate) SCENARIO(other_elements) SCENARIO(managed_parts) SCENARIO(system_calls) SCENARIO(neighbours)
  SCENARIO(signals) SCENARIO(forked) SCENARIO(blocked) SCENARIO(registered_start) SCENARIO(registered_small)
  SCENARIO(managed_variable) SCENARIO(held_back) SCENARIO(after_a_peek) SCENARIO(registered_for_kernels)
  return 2;
}
