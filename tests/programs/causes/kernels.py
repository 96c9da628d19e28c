"""A bad entry in a table of rows, in each framework's own kind of kernel."""

import sys

import numpy as np

ROWS = np.arange(64, dtype=np.int32)
ROWS[41] = 90_000_000


def with_cupy():
    import cupy

    source = 'extern "C" __global__ void mark(const int* rows, float* out) { out[rows[threadIdx.x]] = 1; }'
    rows, out = cupy.asarray(ROWS), cupy.zeros(64, cupy.float32)
    cupy.RawKernel(source, "mark")((1,), (64,), (rows, out))
    cupy.cuda.Device().synchronize()


def with_numba():
    if not hasattr(np, "row_stack"):  # numba-cuda still uses this name
        np.row_stack = np.vstack
    from numba import cuda

    @cuda.jit(lineinfo=True)
    def mark(rows, out):
        out[rows[cuda.threadIdx.x]] = 1

    rows, out = cuda.to_device(ROWS), cuda.device_array(64, np.float32)
    mark[1, 64](rows, out)
    cuda.synchronize()


def with_triton():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def mark(rows, out):
        tl.store(out + tl.load(rows + tl.arange(0, 64)), 1.0)

    rows, out = torch.from_numpy(ROWS).cuda(), torch.empty(64, device="cuda")
    mark[(1,)](rows, out)
    torch.cuda.synchronize()


globals()[f"with_{sys.argv[1]}"]()
