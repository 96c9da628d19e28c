// Faults that are hard to replay, one for each mode: `replay MODE`. `@name` marks a line that the tests look for.
#include <cstdio>
#include <cstring>

const int N = 256, FAR = 1 << 26;

// It clears the bad index before it uses it.
__global__ void consume(volatile int* index, float* out) {
  int at = index[threadIdx.x];
  index[threadIdx.x] = 0;
  __syncthreads();
  out[at] = 1.0f;
}

__global__ void grow(int bytes) {
  int* block = (int*)malloc(bytes);  // @malloc
  __syncthreads();
  block[threadIdx.x] = 1;  // @use
}

__global__ void two_bugs(float* near, float* far, const int* index) {
  near[threadIdx.x + 1] = 1.0f;    // @near
  far[index[threadIdx.x]] = 2.0f;  // @far
}

struct Mesh {
  const int* index;
  float* values;
};

__global__ void through_struct(const Mesh* mesh) { mesh->values[mesh->index[threadIdx.x]] = 3.0f; }

// The second time, it finds its own mark and never ends.
__global__ void once(volatile int* index, float* out) {
  while (index[0] == -1) __nanosleep(1000);
  index[0] = -1;
  __threadfence_system();
  out[index[77]] = 1.0f;
}

// A GPU takes a fraction of a second over this, and the simulator far longer.
__global__ void laborious(const int* index, float* out, int rounds) {
  float value = threadIdx.x;
  for (int round = 0; round < rounds; round++) value = value * 0.5f + 1.0f;
  out[index[threadIdx.x]] = value;
}

int main(int, char** argv) {
  auto is = [&](const char* mode) { return !strcmp(argv[1], mode); };
  int host_index[N], *index;
  for (int i = 0; i < N; i++) host_index[i] = i == 77 ? FAR : i;
  float *x, *y;
  cudaMalloc(&x, N * sizeof(float));
  cudaMalloc(&y, N * sizeof(float));
  cudaMalloc(&index, is("struct") ? 64 << 10 : sizeof host_index);
  cudaMemcpy(index, host_index, sizeof host_index, cudaMemcpyHostToDevice);

  if (is("consume")) consume<<<1, N>>>(index, x);
  if (is("heap")) grow<<<1, 32>>>(64 << 20);
  if (is("heap-filled")) grow<<<1, 32>>>(200 << 10), cudaDeviceSynchronize(), grow<<<1, 32>>>(200 << 10);
  if (is("two")) two_bugs<<<1, N>>>(x, y, index);
  if (is("long")) laborious<<<1, N>>>(index, x, 50'000'000);
  if (is("once")) once<<<1, 1>>>(index, x);
  if (is("struct")) {
    Mesh host_mesh = {index, y}, *mesh;
    cudaMalloc(&mesh, sizeof host_mesh);
    cudaMemcpy(mesh, &host_mesh, sizeof host_mesh, cudaMemcpyHostToDevice);
    through_struct<<<1, N>>>(mesh);
  }
  return cudaDeviceSynchronize() ? 3 : 0;
}
