// Kernels that the tests keep culprit from rewriting, as if they had no PTX. Usage: unchecked SCENARIO [fixed]
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cuda_fp16.h>
#include <string>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#define CHECK(condition) \
  if (!(condition)) printf("line %d: %s is false\n", __LINE__, #condition), exit(3)
#define OK(call) CHECK((call) == cudaSuccess)

bool fixed;
char *program;

__global__ void opaque_count(float *out, int first, int end) {
  int i = first + int(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < end) out[i] = i;
}
__global__ void opaque_fetch(float *out, const float *in, int index) { out[0] = in[index]; }
__global__ void opaque_indirect(float **rows, int index) { rows[0][index] = 1; }
__global__ void opaque_set(float *out, float value) { out[threadIdx.x] = value; }
__global__ void opaque_root(float *out, const float *in, float shift) { out[threadIdx.x] = sqrtf(in[threadIdx.x] - shift); }
__global__ void opaque_invert(double *out, double shift) { out[threadIdx.x] = 1 / (threadIdx.x - shift); }
__global__ void opaque_halves(__half *out, const float *in) { out[threadIdx.x] = sqrtf(5 - in[threadIdx.x]); }
__global__ void opaque_bits(int *flags, float *packed) { flags[threadIdx.x] = 0x7fffffff, packed[threadIdx.x] = __int_as_float(-1); }

struct Problem {
  int count;
  void *out;
};
extern "C" __global__ void opaque_gemm(Problem problem, float zero) { ((float *)problem.out)[3] = zero / zero; }


float *counted(int count) {
  float *values;
  OK(cudaMalloc(&values, count * sizeof(float)));  // @allocated
  opaque_count<<<(count + 255) / 256, 256>>>(values, 0, count);
  return values;
}

void slack() {
  float *data = counted(1000);
  for (int round = 0; round < 3; round++) {
    opaque_count<<<4, 256>>>(data, 0, fixed ? 1000 : 1001);  // @slack
    opaque_fetch<<<1, 1>>>(data, data, 5);
  }
}

void before() {
  float *data = counted(1000);
  opaque_count<<<1, 32>>>(data, fixed ? 0 : -1, 10);  // @before
}

void page() {
  float *data = counted(1024);
  float *result = counted(1);
  opaque_fetch<<<1, 1>>>(result, data, fixed ? 1023 : 1024);  // @page
}

void far() {
  float *data = counted(1024), **rows;
  float *next = counted(1024);
  cudaMalloc(&rows, sizeof data);
  cudaMemcpy(rows, &data, sizeof data, cudaMemcpyHostToDevice);
  opaque_indirect<<<1, 1>>>(rows, fixed ? 7 : 1500);
}

void indirect() {
  float *data = counted(1000), **rows;
  cudaMalloc(&rows, sizeof data);
  cudaMemcpy(rows, &data, sizeof data, cudaMemcpyHostToDevice);
  opaque_indirect<<<1, 1>>>(rows, fixed ? 999 : 1002);
  cudaFree(data);
}

void graph() {
  float *data = counted(1000);
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  opaque_count<<<4, 256, 0, stream>>>(data, 0, fixed ? 1000 : 1001);  // @graph
  OK(cudaStreamEndCapture(stream, &captured));
  OK(cudaGraphInstantiate(&executable, captured));
  OK(cudaGraphLaunch(executable, stream));
}

void stale() {
  float *data = counted(1000);
  if (!fixed) cudaFree(data);
  float *result = counted(1000);
  opaque_fetch<<<1, 1>>>(result, data, 0);
}

// Prints what the calls that guards could disturb give, to be compared with a run without them.
void calls() {
  float *data = counted(1000), *rows, host[1001];
  size_t pitch;
  cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, data + 5));
  printf("%d %d %d\n", attributes.type, attributes.devicePointer == data + 5, int((size_t)data % 512));
  printf("%d\n", cudaMemcpy(host, data, 4004, cudaMemcpyDeviceToHost));
  printf("%d\n", cudaMemset(data + 999, 0, 8));
  printf("%d\n", cudaFree(data + 1));
  OK(cudaMemcpy(host, data, 4000, cudaMemcpyDeviceToHost));
  OK(cudaMallocPitch(&rows, &pitch, 400, 10));
  OK(cudaMemcpy2D(rows, pitch, data, 400, 400, 10, cudaMemcpyDeviceToDevice));
  OK(cudaMemcpy(host, (char *)rows + 9 * pitch, 4, cudaMemcpyDeviceToHost));
  printf("%zu %g %g\n", pitch, host[0], host[999]);
  printf("%d\n", cudaFree(data));
  printf("%d\n", cudaFree(data));
  for (int round = 0; round < 20; round++) OK(cudaFree(counted(100 + round)));
  OK(cudaDeviceReset());
  counted(10);
}

void peer() {
  float *early = counted(1000), host;
  OK(cudaSetDevice(1));
  OK(cudaDeviceEnablePeerAccess(0, 0));
  float *result = counted(2);
  OK(cudaSetDevice(0));
  float *late = counted(1000);
  OK(cudaDeviceSynchronize());
  OK(cudaSetDevice(1));
  opaque_fetch<<<1, 1>>>(result, early, 7);
  opaque_fetch<<<1, 1>>>(result + 1, late, 8);
  OK(cudaMemcpy(&host, result + 1, 4, cudaMemcpyDeviceToHost));
  CHECK(host == 8);
  OK(cudaFree(early));
}

void lend() {
  float *data = counted(1000), host;
  cudaIpcMemHandle_t handle;
  int ends[2], status;
  OK(cudaDeviceSynchronize());
  OK(cudaIpcGetMemHandle(&handle, data));
  CHECK(pipe(ends) == 0 && write(ends[1], &handle, sizeof handle) == sizeof handle);
  if (fork() == 0) dup2(ends[0], 0), execl(program, program, "borrow", nullptr), _exit(9);
  CHECK(wait(&status) > 0 && status == 0);
  OK(cudaMemcpy(&host, data, 4, cudaMemcpyDeviceToHost));
  CHECK(host == 999);
}

void borrow() {
  cudaIpcMemHandle_t handle;
  float *data;
  CHECK(read(0, &handle, sizeof handle) == sizeof handle);
  OK(cudaIpcOpenMemHandle((void **)&data, handle, cudaIpcMemLazyEnablePeerAccess));
  opaque_fetch<<<1, 1>>>(data, data, 999);
  OK(cudaDeviceSynchronize());
  OK(cudaIpcCloseMemHandle(data));
}

// Many small buffers, and then most of what is left.
void crowded() {
  size_t free, total;
  void *large;
  counted(1);
  OK(cudaMemGetInfo(&free, &total));
  for (int buffer = 0; buffer < 100; buffer++) counted(10);
  OK(cudaMalloc(&large, free / 4 * 3));
}

void nan_made() {
  float *input = counted(32);
  float *roots = counted(32);
  float *later = counted(32);
  for (int step = 0; step < 4; step++) {
    opaque_root<<<1, 32>>>(roots, input, fixed ? -step : step - 1.5f);  // @nan_made
    opaque_fetch<<<1, 1>>>(later, roots, 0);
  }
}

void infinite() {
  double *inverses;
  cudaMalloc(&inverses, 32 * sizeof(double));
  cudaMemset(inverses, 0, 32 * sizeof(double));
  opaque_invert<<<1, 32>>>(inverses, fixed ? 4.5 : 4);  // @infinite
}

void halves() {
  __half *small;
  cudaMalloc(&small, 64);
  cudaMemset(small, 0, 64);
  opaque_halves<<<1, fixed ? 6 : 32>>>(small, counted(32));  // @halves
}

// A kernel with no signature says nothing of its buffer's type.
void untyped() { opaque_gemm<<<1, 1>>>({32, counted(32)}, 0); }

// None of these is a NaN or an Inf that a kernel made.
void innocent() {
  float *given = counted(32), *out = counted(32), *mask = counted(32), *packed = counted(32), missing = NAN;
  int *flags;
  cudaMalloc(&flags, 128);
  cudaMemcpy(given + 3, &missing, 4, cudaMemcpyHostToDevice);
  opaque_root<<<1, 32>>>(out, given, 0);
  opaque_set<<<1, 32>>>(mask, -INFINITY);
  opaque_set<<<1, 32>>>(mask, NAN);
  opaque_bits<<<1, 32>>>(flags, packed);
}

int main(int count, char **words) {
  fixed = count > 2, program = words[0];
#define SCENARIO(name) \
  if (words[1] == std::string(#name)) return name(), cudaDeviceSynchronize()
  SCENARIO(slack);
  SCENARIO(before);
  SCENARIO(page);
  SCENARIO(far);
  SCENARIO(indirect);
  SCENARIO(graph);
  SCENARIO(stale);
  SCENARIO(calls);
  SCENARIO(peer);
  SCENARIO(lend);
  SCENARIO(borrow);
  SCENARIO(crowded);
  SCENARIO(nan_made);
  SCENARIO(infinite);
  SCENARIO(halves);
  SCENARIO(untyped);
  SCENARIO(innocent);
  return 2;
}
