// A program with its own allocator and generated kernels, which tells culprit of them. The argument picks a scenario.
#include "../../include/culprit.h"
#include <cstdio>
#include <string>
#include <vector>

__global__ void generated_17(float *x, long far) { x[far] += 1; }

struct Arena {
  char *start;
  size_t used = 0;
  Arena() { cudaMalloc(&start, 1 << 20); }
  float *take(size_t count, float first) {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; i++) values[i] = first + i;
    float *block = (float *)(start + used);
    used += 4 * count;
    cudaMemcpy(block, values.data(), 4 * count, cudaMemcpyHostToDevice);
    culprit_block_allocated(block, 4 * count);
    return block;
  }
};

int main(int, char **argv) {
  std::string scenario = argv[1];
  Arena arena;
  float *gone = arena.take(64, 0);
  float *grid = arena.take(12, 100); // @grid
  arena.take(32, 200);
  culprit_block_freed(gone);
  int64_t shape[] = {4, 3}, strides[] = {4, 16}, huge[] = {1 << 30};
  culprit_name_array("grid", grid, "float32", 2, shape, strides);

  if (scenario == "nonsense") {
    culprit_name_array("on host", shape, "int64", 1, shape, nullptr);
    culprit_name_array("typeless", grid, "float", 1, shape, nullptr);
    culprit_name_array("overlong", grid, "float32", 1, huge, nullptr);
    culprit_name_array("shapeless", grid, "float32", 2, nullptr, nullptr);
    culprit_name_array(nullptr, nullptr, nullptr, -1, nullptr, nullptr);
    culprit_block_allocated(shape, 16);
    culprit_block_freed(nullptr);
    culprit_name_launches(nullptr, nullptr, -1);
  } else if (scenario == "findings") {
    culprit_not_checked("the halo", "it is another node's");
    for (int i = 0; i < 3; i++) culprit_finding("mass-lost", 1, "the mass changed", "shorten the step"); // @finding
  } else if (scenario == "graph" || scenario == "graph-fixed") {
    // Two temporaries take turns at one address, and both are gone before the graph runs.
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (long count : {10, 30}) {
      culprit_block_allocated(gone, 4 * count);
      generated_17<<<1, 1, 0, stream>>>(gone, count == 10 && scenario == "graph" ? 10 : count - 1);
      culprit_block_freed(gone);
    }
    generated_17<<<1, 1, 0, stream>>>(grid, 11);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    arena.take(4, 0);
    culprit_block_allocated(gone, 4);
    cudaGraphLaunch(executable, stream);
  } else if (scenario == "reused") {
    culprit_block_allocated(gone, 16);
    generated_17<<<1, 1>>>(gone, 2);
  } else if (scenario == "fault") {
    culprit_name_launches("relax", __FILE__, __LINE__); // @label
    generated_17<<<1, 1>>>(grid, 1L << 38);
    culprit_name_launches(nullptr, nullptr, 0);
  }
  std::printf("%d\n", cudaDeviceSynchronize() != cudaSuccess);
}
