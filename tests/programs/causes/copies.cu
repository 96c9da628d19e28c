// An asynchronous copy with a size in a register, as Triton makes them, reads past its table.
#include <numeric>

__global__ void gather(const int* rows, const float4* table, float4* out, int bytes) {
  __shared__ float4 tile[32];
  const unsigned to = __cvta_generic_to_shared(&tile[threadIdx.x]);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(table + rows[threadIdx.x]), "r"(bytes));
  asm volatile("cp.async.wait_all;");
  out[threadIdx.x] = tile[threadIdx.x];
}

int main() {
  int *rows, first[32];
  float4 *table, *out;
  std::iota(first, first + 32, 0), first[5] = 64;
  cudaMalloc(&rows, sizeof first);
  cudaMalloc(&table, 64 * sizeof(float4));
  cudaMalloc(&out, 64 * sizeof(float4));
  cudaMemcpy(rows, first, sizeof first, cudaMemcpyHostToDevice);
  cudaMemset(table, 0, 64 * sizeof(float4)), cudaMemset(out, 0xff, 64 * sizeof(float4));
  gather<<<1, 32>>>(rows, table, out, 16);
  return cudaDeviceSynchronize();
}
