// Programs that are hard on the machine or on culprit, one for each mode: `stress MODE [COUNT] [fault|endless]`.
// With `fault`, a wild store comes last. With `endless`, it is one whose replay never ends.
#include <cuda.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

const int N = 64, THREADS = 16;

__global__ void add(int* x, int by) { x[threadIdx.x] += by; }

__global__ void mix(int* x) { x[threadIdx.x] = (x[threadIdx.x] * 31 + threadIdx.x) % 1009; }

// With `once`, it finds its own mark the second time and waits for ever.
__global__ void wild(volatile int* x, int far, bool once) {
  while (once && x[0] == -1) __nanosleep(100000);
  x[0] = -1;
  __threadfence_system();
  x[far] = 1;  // @wild
}

#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

int* zeroed(size_t bytes) {
  int* x = nullptr;
  cudaMalloc(&x, bytes);
  cudaMemset(x, 0, bytes);
  return x;
}

int first(const int* x) {
  int value = -1;
  cudaMemcpy(&value, x, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}

// Null when the driver refuses.
int* map_virtual(size_t bytes) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle physical;
  CUdeviceptr start;
  if (DRIVER(cuMemAddressReserve)(&start, bytes, 0, 0, 0) || DRIVER(cuMemCreate)(&physical, bytes, &properties, 0) ||
      DRIVER(cuMemMap)(start, bytes, 0, physical, 0) || DRIVER(cuMemSetAccess)(start, bytes, &access, 1))
    return nullptr;
  DRIVER(cuMemRelease)(physical);
  return (int*)start;
}

// Each thread has a stream and a counter of its own.
long flood(long launches) {
  std::vector<std::thread> threads;
  long totals[THREADS], sum = 0;
  for (long& total : totals)
    threads.emplace_back([&total, launches] {
      cudaStream_t stream;
      cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
      int* counter = zeroed(sizeof(int));
      cudaStreamSynchronize(0);
      for (long i = 0; i < launches / THREADS; i++) add<<<1, 1, 0, stream>>>(counter, 1);
      cudaStreamSynchronize(stream);
      total = first(counter);
    });
  for (int i = 0; i < THREADS; i++) threads[i].join(), sum += totals[i];
  return sum;
}

int status_of(pid_t child) {
  int status;
  waitpid(child, &status, 0);
  return status;
}

// How many of culprit's descriptors this process has.
int inherited() {
  int count = 0;
  DIR* folder = opendir("/proc/self/fd");
  while (dirent* entry = readdir(folder)) {
    char target[256] = "";
    if (atoi(entry->d_name) > 2 && readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0)
      count += strstr(target, "culprit") || strstr(target, "socket:");
  }
  return closedir(folder), count;
}

// Starts this program again in each way that there is, while another thread is inside the driver.
void spawn(char* self, int* x, long rounds) {
  volatile bool done = false;
  std::thread busy([&] {
    while (!done) add<<<1, N>>>(x, 0), cudaDeviceSynchronize();
  });
  char* command[] = {self, (char*)"child", nullptr};
  int failures = 0;
  for (long round = 0; round < rounds; round++) {
    pid_t child = fork();
    if (!child) _exit(0);
    failures += status_of(child) != 0;
    if (!(child = fork())) execv(self, command), _exit(9);
    failures += status_of(child) != 0;
    if (!(child = vfork())) execv(self, command), _exit(9);
    failures += status_of(child) != 0;
    posix_spawn(&child, self, nullptr, nullptr, command, environ);
    failures += status_of(child) != 0;
  }
  done = true;
  busy.join();
  printf("%d failures\n", failures);
}

// Puts sockets of its own in the place of every descriptor that it knows nothing of, and sees that they stay its own.
void take_descriptors(int* x, long launches) {
  std::vector<int> taken;
  for (int descriptor = 3; descriptor < 4096; descriptor++) {
    char path[32], target[256] = "";
    sprintf(path, "/proc/self/fd/%d", descriptor);
    // CUDA cannot go on without the driver's.
    if (readlink(path, target, sizeof target - 1) > 0 && !strstr(target, "culprit-sim")) taken.push_back(descriptor);
  }
  int pair[2], harmed = 0;
  char byte;
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair);
  send(pair[1], "x", 1, 0);
  for (int descriptor : taken) dup2(pair[0], descriptor);
  for (long i = 0; i < launches; i++) add<<<1, N>>>(x, 1);
  printf("%d\n", first(x));
  pid_t child = fork();
  for (int descriptor : taken) harmed += fcntl(descriptor, F_GETFD) < 0;
  if (!child) _exit(harmed);
  harmed += status_of(child) != 0;
  wild<<<1, 1>>>(x, 1 << 28, false);
  cudaDeviceSynchronize();
  harmed += recv(pair[0], &byte, 1, 0) != 1;
  harmed += recv(pair[1], &byte, 1, 0) != -1;
  printf("%d harmed\n", harmed);
}

int main(int argc, char** argv) {
  auto is = [&](const char* mode) { return !strcmp(argv[1], mode); };
  auto ends = [&](const char* way) { return !strcmp(argv[argc - 1], way); };
  const long count = argc > 2 ? atol(argv[2]) : 0;
  setvbuf(stdout, nullptr, _IOLBF, 0);
  if (is("child") && inherited()) return 8;
  if (is("close-first")) closefrom(3);
  if (is("mute")) {
    close(0), close(1), close(2);
    DRIVER(cuInit)(0);
    for (int descriptor = 0; descriptor < 3; descriptor++)
      if (open("/dev/null", O_RDWR) != descriptor) return 8;
  }
  if (is("daemon")) {
    if (fork()) return 0;
    setsid();
    if (fork()) return 0;
    closefrom(3);
  }
  if (is("daemon") || is("late")) puts("waiting"), getchar();
  if (is("flood")) printf("%ld\n", flood(count)), getchar();

  int* x = zeroed(N * sizeof(int));
  add<<<1, N>>>(x, 7);
  if (is("child")) return first(x) != 7;
  if (is("steps")) {
    int* large = zeroed(16 << 20);
    puts("working");
    for (long step = 0; step < count; step++) {
      mix<<<1, N>>>(x), add<<<1, N>>>(large, 1);
      cudaDeviceSynchronize(), usleep(1000);
    }
    printf("%d\n", first(large));
  }
  if (is("many") || is("virtual")) {
    std::vector<int*> all;
    for (long i = 0; i < count; i++) {
      int* each = nullptr;
      if (is("virtual")) each = map_virtual(2 << 20);
      else cudaMalloc(&each, 256);
      if (!each) break;
      all.push_back(each);
    }
    long sum = 0;
    for (size_t i = 0; i < all.size(); i += all.size() / 100 + 1)
      cudaMemset(all[i], 0, 256), add<<<1, N>>>(all[i], 1), sum += first(all[i]);
    printf("%zu %ld\n", all.size(), sum);
  }
  if (is("hoard")) {
    int *pinned, *pooled, *mapped = map_virtual(2 << 20);
    cudaMallocHost(&pinned, N * sizeof(int));
    cudaMallocAsync(&pooled, N * sizeof(int), 0);
    for (int* each : {pinned, pooled, mapped}) cudaMemset(each, 0, N * sizeof(int)), add<<<1, N>>>(each, 5);
    cudaDeviceSynchronize();
    while (dup(1) >= 0) continue;
  }
  if (is("threads"))
    for (long i = 0; i < count; i++) std::thread([&] { add<<<1, N>>>(x, 0), cudaDeviceSynchronize(); }).join();
  if (is("threads") || is("hold")) puts("waiting"), getchar();
  if (is("spawn")) spawn(argv[0], x, count);
  if (is("take")) return take_descriptors(x, count), getchar(), 0;
  printf("%d\n", first(x));

  if (ends("fault") || ends("endless")) wild<<<1, 1>>>(x, (1 << 28) + is("again"), ends("endless"));
  const bool failed = cudaDeviceSynchronize();
  puts(failed ? "failed" : "done");
  if (is("again")) execl(argv[0], argv[0], "plain", argv[argc - 1], nullptr);
  return failed ? 3 : 0;
}
