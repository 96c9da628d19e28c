"""The user's own kernels in each framework: `own_kernels.py FRAMEWORK SCENARIO`.

Each gathers `values[order[i]]` into `out`. `wild` has an index that is far outside, `overrun` lacks its mask and stays
inside the allocator's memory, `graph` does so for a temporary in a CUDA graph, and `correct` is.
"""

import sys

import numpy as np

COUNT = 1000
VALUES = np.arange(COUNT, dtype=np.float32) * 0.25 + 1000


def indices(scenario):
    order = np.arange(COUNT, dtype=np.int64)[::-1].copy()
    order[77] = 1 << 36 if scenario == "wild" else order[77]
    return order


def run_triton(scenario):
    global tl
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def gather(values, order, out, count, written, block: tl.constexpr):
        i = tl.program_id(0) * block + tl.arange(0, block)
        found = tl.load(values + tl.load(order + i, mask=i < count, other=0))  # @triton_load
        tl.store(out + i, found, mask=i < written)  # @triton_store

    values, order = torch.from_numpy(VALUES).cuda(), torch.from_numpy(indices(scenario)).cuda()
    if scenario == "graph":
        gather[(4,)](values, order, torch.empty(COUNT, device="cuda"), COUNT, COUNT, 256)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for count in [2 * COUNT, COUNT]:
                gather[(4,)](values, order, torch.empty(count, device="cuda"), COUNT, count // 2 + 512, 256)
        graph.replay()
    out = torch.empty(COUNT, device="cuda")  # @triton_out
    gather[(4,)](values, order, out, COUNT, 1024 if scenario == "overrun" else COUNT, 256)  # @triton_launch
    return out.cpu().numpy()


def run_numba(scenario):
    if not hasattr(np, "row_stack"):  # numba-cuda still uses this name
        np.row_stack = np.vstack
    from numba import cuda

    @cuda.jit
    def gather(values, order, out, written):
        i = cuda.grid(1)
        found = values[order[i % COUNT]]  # @numba_load
        if i < written:
            out[i] = found  # @numba_store

    values, order = cuda.to_device(VALUES), cuda.to_device(indices(scenario))
    out = cuda.device_array(COUNT, np.float32)  # @numba_out
    gather[4, 256](values, order, out, 1024 if scenario == "overrun" else COUNT)  # @numba_launch
    return out.copy_to_host()


SOURCE = r"""
extern "C" __global__ void gather(const float* values, const long long* order, float* out, int count, int written) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float found = values[order[i % count]];  // @cupy_load
  if (i < written) out[i] = found;         // @cupy_store
}
"""


def run_cupy(scenario, source=SOURCE):
    import cupy as cp

    values, order = cp.asarray(VALUES), cp.asarray(indices(scenario))
    out = cp.empty(COUNT, cp.float32)  # @cupy_out
    counts = np.int32(COUNT), np.int32(1024 if scenario == "overrun" else COUNT)
    cp.RawKernel(source, "gather")((4,), (256,), (values, order, out, *counts))  # @cupy_launch
    return out.get()


def run_cupy_built(scenario):
    """The text is in no file."""
    return run_cupy(scenario, SOURCE.replace("found", "picked"))


result = globals()[f"run_{sys.argv[1]}"](sys.argv[2])
print("right" if np.array_equal(result, VALUES[indices("correct")]) else "wrong")
