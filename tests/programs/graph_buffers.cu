// Graphs that outlive a buffer which they were made with.
// Usage: graph_buffers SCENARIO [CURE]
#include <cstdio>
#include <cstring>
#include <string>

const int N = 64, BYTES = N * sizeof(int);
std::string cure;
int *device, *staging;
cudaStream_t stream;

__global__ void twice(int *out, const int *in) { out[threadIdx.x] = 2 * in[threadIdx.x]; }  // @kernel

cudaGraph_t capture(void (*work)()) {
  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  work();
  twice<<<1, N, 0, stream>>>(device, device);
  cudaStreamEndCapture(stream, &graph);
  return graph;
}

cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  cudaGraphInstantiate(&executable, graph);
  return executable;
}

void launch(cudaGraphExec_t graph) {
  cudaGraphLaunch(graph, stream);  // @launched
  cudaStreamSynchronize(stream);
}

void allocate() {
  cudaMallocHost(&staging, BYTES);
  memset(staging, 0, BYTES);
}

// The next buffer would usually get the same address.
void replace() {
  if (cure == "keep") return;
  cudaFreeHost(staging);  // @freed
  allocate();
}

void outlive(void (*work)()) {
  cudaGraphExec_t graph = instantiate(capture(work));
  launch(graph);
  replace();
  cudaGraphExecUpdateResultInfo result;
  if (cure == "update") cudaGraphExecUpdate(graph, capture(work), &result);
  launch(graph), launch(graph);
}

void upload() { cudaMemcpyAsync(device, staging, BYTES, cudaMemcpyHostToDevice, stream); }  // @source @early

void source() { outlive(upload); }
void target() { outlive([] { cudaMemcpyAsync(staging + 1, device, 4, cudaMemcpyDeviceToHost, stream); }); }  // @target
void fill() { outlive([] { cudaMemsetAsync(staging, 0, BYTES, stream); }); }  // @fill
void kernel() { outlive([] { twice<<<1, N, 0, stream>>>(device, staging); }); }

void early() {
  cudaGraph_t graph = capture(upload);
  replace();
  launch(instantiate(graph));
}

void built() {
  cudaGraph_t graph = capture([] {});
  cudaGraphNode_t root, node;
  size_t count = 1;
  cudaGraphGetNodes(graph, &root, &count);
  cudaGraphAddMemcpyNode1D(&node, graph, &root, 1, device, staging, BYTES, cudaMemcpyHostToDevice);  // @built
  cudaGraphExec_t executable = instantiate(graph);
  replace();
  if (cure == "node") cudaGraphExecMemcpyNodeSetParams1D(executable, node, device, staging, BYTES, cudaMemcpyHostToDevice);
  launch(executable);
}

void on_device() {
  static int *table;
  cudaMalloc(&table, BYTES);
  auto copy = [] { cudaMemcpyAsync(device, table, BYTES, cudaMemcpyDeviceToDevice, stream); };  // @on_device
  cudaGraphExec_t graph = instantiate(capture(copy));
  if (cure != "keep") cudaFree(table);
  launch(graph);
}

int main(int count, char **words) {
  cure = count > 2 ? words[2] : "";
  cudaMalloc(&device, BYTES);
  cudaStreamCreate(&stream);
  allocate();
#define SCENARIO(name) \
  if (words[1] == std::string(#name)) return name(), puts("went on"), cudaFreeHost(staging);
  SCENARIO(source) SCENARIO(target) SCENARIO(fill) SCENARIO(kernel) SCENARIO(early) SCENARIO(built) SCENARIO(on_device)
  return 2;
}
