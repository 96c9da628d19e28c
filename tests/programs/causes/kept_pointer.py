"""A plan keeps the address of an array that is then freed. The pool would give that memory to the next array."""

import cupy
import numpy as np

source = 'extern "C" __global__ void total(const int* cells, int* sum) { atomicAdd(sum, cells[threadIdx.x]); }'
result = cupy.zeros(1, "int32")
kept = cupy.arange(128, dtype="int32").data.ptr  # @made
others = [cupy.ones(128, "int32") for _ in range(20)]
assert cupy.get_default_memory_pool().used_bytes() == 21 * 512
cupy.RawKernel(source, "total")((1,), (128,), (np.uint64(kept), result))
print(result.get())
