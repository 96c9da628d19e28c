// Each mode makes a bad index out of one wrong element of data.
#include <cmath>
#include <cstring>
#include <vector>

constexpr int N = 512, CELLS = 64, GUILTY = 77;

struct Particle {
  float mass, x, y;
  int kind;
};

__device__ float cell_size = 1.0f / CELLS;

__global__ void count(const float3* position, int* crowd) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&crowd[int(floorf(position[i].y / cell_size))], 1);
}

__global__ void count_structs(const Particle* particles, int* crowd) {
  atomicAdd(&crowd[int(particles[blockIdx.x * blockDim.x + threadIdx.x].y * CELLS)], 1);
}

// One thread takes many particles, in the order of a list.
__global__ void count_in_order(const int* order, const float* height, int* crowd, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) atomicAdd(&crowd[int(height[order[i]] * CELLS)], 1);
}

__global__ void move_and_count(float* height, const float* speed, int* crowd) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  height[i] += speed[i];
  atomicAdd(&crowd[int(height[i] * CELLS)], 1);
}

__global__ void count_cells(const int* cell, int* crowd) { atomicAdd(&crowd[cell[blockIdx.x * blockDim.x + threadIdx.x]], 1); }

__global__ void count_doubles(const double* height, int* crowd) {
  atomicAdd(&crowd[int(height[blockIdx.x * blockDim.x + threadIdx.x] * CELLS)], 1);
}

__global__ void enlist(const int* cell, int* filled, int* members) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, slot = atomicAdd(&filled[cell[i]], 1);
  members[cell[i] * (N / CELLS) + slot] = i;
}

__global__ void consume(int* cell, int* crowd) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, own = cell[i];
  cell[i] = 3;
  __threadfence();
  atomicAdd(&crowd[own], 1);
}

__global__ void touch(float* height) { height[0] *= 1.0f; }

__global__ void divide(const float* height, const float* speed, float* time) { time[threadIdx.x] = height[threadIdx.x] / speed[threadIdx.x]; }

template <class T> T* upload(const std::vector<T>& values) {
  T* copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

int main(int, char** argv) {
  const auto is = [&](const char* mode) { return !strcmp(argv[1], mode); };
  std::vector<float> heights(N), speeds(N, 0.001f);
  std::vector<double> doubles(N, 0.5);
  std::vector<float3> positions(N);
  std::vector<Particle> structs(N);
  std::vector<int> cells(N), backwards(N);
  for (int i = 0; i < N; i++) {
    const float y = i == GUILTY && !is("in-place") && !is("floats") ? 2e6f : 0.25f + i / 2048.0f;
    heights[i] = y, positions[i] = {0.5f, y, 0.5f}, structs[i] = {1, 0.5f, y, 0};
    cells[i] = i % CELLS, backwards[i] = N - 1 - i;
  }
  doubles[GUILTY] = NAN;
  if (is("in-place")) speeds[GUILTY] = 2e6f;
  if (is("division")) speeds[9] = heights[9] = 0;
  cells[GUILTY] = is("garbage") || is("overwritten") ? 1 << 28 : is("last") ? CELLS : is("marker") ? -1 : is("slots") ? CELLS - 1 : 0;

  int* crowd = upload(std::vector<int>(CELLS));
  float* height = upload(heights);
  float* speed = upload(speeds);
  float3* position = upload(positions);
  Particle* particles = upload(structs);
  int* order = upload(backwards);
  int* cell = upload(cells);
  double* level = upload(doubles);
  int* members = upload(std::vector<int>(N));
  float* time = upload(std::vector<float>(32));
  touch<<<1, 1>>>(height);
  if (is("vector")) count<<<4, 128>>>(position, crowd);
  if (is("struct")) count_structs<<<4, 128>>>(particles, crowd);
  if (is("list")) count_in_order<<<1, 32>>>(order, height, crowd, N);
  if (is("in-place")) move_and_count<<<4, 128>>>(height, speed, crowd);
  if (is("garbage") || is("last") || is("marker")) count_cells<<<4, 128>>>(cell, crowd);
  if (is("overwritten")) consume<<<4, 128>>>(cell, crowd);
  if (is("floats")) count_cells<<<1, 1>>>(reinterpret_cast<int*>(height), crowd);
  if (is("nan")) count_doubles<<<4, 128>>>(level, crowd);
  if (is("slots")) enlist<<<4, 128>>>(cell, crowd, members);
  if (is("division")) divide<<<1, 32>>>(height, speed, time);
  return cudaDeviceSynchronize() != cudaSuccess;
}
