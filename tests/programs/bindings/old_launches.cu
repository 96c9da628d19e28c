// For old_launches.py. Each block passes its result through dynamic shared memory.
extern "C" __global__ void fill(float* out, int start, float step) {
  extern __shared__ float row[];
  int thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
  int index = (blockIdx.y * gridDim.x + blockIdx.x) * threads + thread;
  row[thread] = start + step * index;
  __syncthreads();
  out[index] = row[thread];  // @store
}
