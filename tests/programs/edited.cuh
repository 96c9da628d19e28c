__global__ void put(int* p, int n) {
  p[0] = 0;
  p[n] = 1;
}
