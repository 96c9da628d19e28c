"""Has nvcc, the argument, make machine code through PyCUDA's compiler."""

import sys
from ctypes import addressof, c_void_p

from driver import allocate, cuda, made, new_context, ok
from pycuda import compiler

SOURCE = """__global__ void count(int* crowd) {
    crowd[threadIdx.x] += 1;
}"""

new_context()
kernel = made(cuda.cuModuleGetFunction, made(cuda.cuModuleLoadData, compiler.compile(SOURCE, sys.argv[1])), b"count")
crowd = allocate(64)
ok(cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, (c_void_p * 1)(addressof(crowd)), None))
cuda.cuCtxSynchronize()
