"""Makes a call that fails. With `edit`, it first moves its own lines down."""

import ctypes
import sys
from pathlib import Path

if "edit" in sys.argv:
    Path(__file__).write_text("# one more line\n" + Path(__file__).read_text())
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuMemFree_v2(ctypes.c_uint64(4096))
