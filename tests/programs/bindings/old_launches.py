"""Makes the deprecated calls that PyCUDA does: `old_launches.py PTX grids|overflow`."""

import json
import sys
from ctypes import addressof, byref, c_float, c_int, c_uint64, c_void_p

from driver import allocate, cuda, made, new_context, ok

context = new_context()
fill = made(cuda.cuModuleGetFunction, made(cuda.cuModuleLoad, sys.argv[1].encode()), b"fill")
out, values = allocate(4 * 24), (c_float * 24)()


def after(code):
    ok(code)
    ok(cuda.cuCtxSynchronize())
    ok(cuda.cuMemcpyDtoH_v2(values, out, c_uint64(4 * 24)))
    ok(cuda.cuMemsetD32_v2(out, 0, c_uint64(24)))
    return list(values)


ok(cuda.cuMemsetD32_v2(out, 0, c_uint64(24)))
if sys.argv[2] == "overflow":
    arguments = [out, c_int(0), c_float(1)]
    ok(cuda.cuFuncSetBlockShape(fill, 32, 1, 1))
    after(cuda.cuLaunchKernel(fill, 1, 1, 1, 32, 1, 1, 128, None, (c_void_p * 3)(*map(addressof, arguments)), None))
else:
    ok(cuda.cuFuncSetBlockShape(fill, 2, 2, 1))
    ok(cuda.cuFuncSetSharedSize(fill, 16))
    ok(cuda.cuParamSetf(fill, 12, c_float(0.5)))
    ok(cuda.cuParamSetv(fill, 0, byref(out), 8))
    ok(cuda.cuParamSeti(fill, 8, 7))
    ok(cuda.cuParamSetSize(fill, 16))
    results = [after(cuda.cuLaunch(fill)), after(cuda.cuLaunchGrid(fill, 3, 2))]
    ok(cuda.cuParamSeti(fill, 8, 100))
    # The context outlives a user that is not its last.
    ok(cuda.cuCtxDetach(made(cuda.cuCtxAttach, 0)))
    results.append(after(cuda.cuLaunchGridAsync(fill, 2, 1, made(cuda.cuStreamCreate, 0))))
    ok(cuda.cuCtxDetach(context))
    print(json.dumps({"results": results, "current": made(cuda.cuCtxGetCurrent).value}))
