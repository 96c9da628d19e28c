// Moves four 8x8 matrices through registers with ldmatrix and stmatrix, and checks each step against the PTX manual.
#include <cstdio>

__global__ void move(unsigned* plain, unsigned* turned, unsigned short* stored) {
  __shared__ __align__(16) unsigned short in[32][8], out[2][32][8];
  unsigned lane = threadIdx.x, *p = plain + 4 * lane, *t = turned + 4 * lane;
  for (int column = 0; column < 8; column++) in[lane][column] = 8 * lane + column;
  __syncwarp();
  unsigned row = __cvta_generic_to_shared(in[lane]);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(p[0]), "=r"(p[1]), "=r"(p[2]), "=r"(p[3]) : "r"(row) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(t[0]), "=r"(t[1]), "=r"(t[2]), "=r"(t[3]) : "r"(row) : "memory");
  row = __cvta_generic_to_shared(out[0][lane]);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
               :: "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(row) : "memory");
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4+512], {%0, %1, %2, %3};"
               :: "r"(t[0]), "r"(t[1]), "r"(t[2]), "r"(t[3]), "r"(row) : "memory");
  __syncwarp();
  for (int i = lane; i < 512; i += 32) stored[i] = (&out[0][0][0])[i];
}

int main() {
  unsigned *plain, *turned, wrong = 0;
  unsigned short* stored;
  cudaMallocHost(&plain, 512), cudaMallocHost(&turned, 512), cudaMallocHost(&stored, 1024);
  move<<<1, 32>>>(plain, turned, stored);
  cudaDeviceSynchronize();
  for (unsigned lane = 0; lane < 32; lane++) {
    for (unsigned matrix = 0; matrix < 4; matrix++) {
      unsigned along = 64 * matrix + 2 * lane, down = 64 * matrix + 16 * (lane % 4) + lane / 4;
      wrong += plain[4 * lane + matrix] != (along | (along + 1) << 16);
      wrong += turned[4 * lane + matrix] != (down | (down + 8) << 16);
    }
  }
  for (unsigned i = 0; i < 512; i++) wrong += stored[i] != i % 256;
  printf("%u wrong\n", wrong);
}
