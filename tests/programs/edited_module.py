"""Loads `put` of edited.cuh from the file that it is given, and has it write far past a buffer."""

import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")
context, module, put, buffer = (ctypes.c_void_p() for _ in range(4))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuModuleLoad(ctypes.byref(module), sys.argv[1].encode())
cuda.cuModuleGetFunction(ctypes.byref(put), module, b"_Z3putPii")
cuda.cuMemAlloc_v2(ctypes.byref(buffer), 256)
index = ctypes.c_int(1 << 30)
arguments = (ctypes.c_void_p * 2)(ctypes.addressof(buffer), ctypes.addressof(index))
cuda.cuLaunchKernel(put, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
cuda.cuCtxSynchronize()
