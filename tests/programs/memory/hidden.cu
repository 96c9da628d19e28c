// Faults that a rewritten kernel could hide, and bad loads whose zero could cause more trouble than the load.
#include <cassert>

#include "scenario.h"

__device__ __noinline__ int descend(int depth) {  // @descend
  volatile int room[16];
  room[depth & 15] = depth;
  return depth ? descend(depth - 1) + room[depth & 15] : 0;
}  // @descend_end
__global__ void recurse(int* out, int depth) { *out = descend(depth); }

__global__ void shade(cudaTextureObject_t texture, float* out) {
  out[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x);  // @fetch
}

__global__ void paint(cudaSurfaceObject_t surface) {
  surf2Dwrite(1.0f, surface, 4 * threadIdx.x, 0);  // @paint
}

__global__ void give_up(int* out, int why) {
  if (why) __trap();  // @trap
  *out = 1;
}

__global__ void search(const int* marks, int* found) {
  int at = 0;
  while (marks[at] == 0) at++;  // @search
  *found = at;
}

__global__ void stride(const int* steps, int from, int* out) {
  int at = 0;
  while (at < 100) at += ((const volatile int*)steps)[from];  // @stride
  *out = at;
}

__global__ void ratio(const float* table, float* out, int by) {
  const float next = table[threadIdx.x + by];  // @divisor
  out[threadIdx.x] = table[threadIdx.x] / next;
}

__global__ void previous(const int* ends, int at, float* out) {
  const int end = ends[at];  // @end
  out[end - 1] = 1.0f;
}

__global__ void insist(const int* counts, int at, int* out) {
  const int count = counts[at];  // @count
  assert(count > 0);
  *out = count;
}

// The zero explains nothing here: the divisor is the program's own.
__global__ void unrelated(const float* table, float* out, int by, float divisor) {
  out[0] = table[by];           // @stray
  out[1] = table[1] / divisor;  // @own
}

int main(int count, char** words) {
  start(count, words);
  float *table, *out;
  int *numbers, *zeros, *found;
  cudaMalloc(&table, 64 * sizeof(float));
  cudaMalloc(&out, N * sizeof(float));
  cudaMalloc(&numbers, 32 * sizeof(int));
  cudaMalloc(&zeros, 32 * sizeof(int));
  cudaMalloc(&found, sizeof(int));
  const std::vector<float> twos(64, 2.0f);
  cudaMemcpy(table, twos.data(), 64 * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemset(out, 0, N * sizeof(float));
  cudaMemset(zeros, 0, 32 * sizeof(int));
  count_up(numbers, 32);

  SCENARIO("stack") recurse<<<1, 1>>>(found, bug ? 25 : 5);
  SCENARIO("raised-stack") {
    cudaDeviceSetLimit(cudaLimitStackSize, 4096);
    recurse<<<1, 32>>>(found, bug ? 100 : 25);
  }
  SCENARIO("trap") give_up<<<1, 1>>>(found, bug);
  if (strncmp(chosen, "texture", 7) == 0) {
    float* texels;
    cudaMalloc(&texels, 4 << 20);
    cudaMemset(texels, 0, 4 << 20);
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {texels, cudaCreateChannelDesc<float>(), 4 << 20};
    const cudaTextureDesc reading = {};
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &resource, &reading, nullptr);
    if (bug && strcmp(chosen, "texture-memory") != 0) cudaDestroyTextureObject(texture);
    if (bug && strcmp(chosen, "texture-object") != 0) cudaFree(texels);
    shade<<<1, 256>>>(texture, out);
  }
  SCENARIO("surface") {
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaMallocArray(&resource.res.array.array, &format, 32, 32, cudaArraySurfaceLoadStore);
    cudaSurfaceObject_t surface;
    cudaCreateSurfaceObject(&surface, &resource);
    if (bug) cudaDestroySurfaceObject(surface);
    paint<<<1, 32>>>(surface);
  }
  SCENARIO("search") search<<<1, 1>>>(bug ? zeros : numbers, found);
  SCENARIO("stride") stride<<<1, 1>>>(numbers, bug ? 1 << 28 : 3, found);
  SCENARIO("divisor") ratio<<<1, 64>>>(table, out, bug);
  SCENARIO("index") previous<<<1, 1>>>(numbers, 31 + bug, out);
  SCENARIO("assert") insist<<<1, 1>>>(numbers, 31 + bug, found);
  SCENARIO("unrelated") unrelated<<<1, 1>>>(table, out, 63 + bug, bug ? 0.0f : 1.0f);
  return finish(out, N * sizeof(float));
}
