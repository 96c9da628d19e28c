"""Warp's arrays of every sort, written to `expected.npz` as `numpy()` gives them. Then a fault.

The simulator cannot run the CUDA runtime inside Warp, so the driver makes the memory and the launch in its place.
"""

import ctypes

import numpy as np
import warp as wp

PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry stop()\n{\ntrap;\n}\n"
wp.config.kernel_cache_dir = "warp-cache"


@wp.struct
class Body:
    kind: wp.int8
    position: wp.vec3
    mass: wp.float64


wp.init()
driver, context, expected = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), {}
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxSetCurrent(context)


def make(name, dtype, shape):
    host = wp.zeros(shape, dtype=dtype, device="cpu")
    values, address, size = host.numpy(), ctypes.c_uint64(), ctypes.c_size_t(host.capacity)
    for key, part in [(f"{name}.{key}", values[key]) for key in values.dtype.names or ()] or [(name, values)]:
        part[...] = np.arange(part.size).reshape(part.shape)
        expected[key] = part.copy()
    driver.cuMemAlloc_v2(ctypes.byref(address), size)
    driver.cuMemcpyHtoD_v2(address, ctypes.c_void_p(host.ptr), size)
    return wp.array(ptr=address.value, dtype=dtype, shape=shape, device="cuda:0")


crowd, position = make("crowd", int, 16), make("position", wp.vec3, 5)
stress, flags, half = make("stress", wp.mat22d, (2, 3)), make("flags", wp.bool, 3), make("half", wp.float16, 4)
pose, bodies = make("pose", wp.transform, 2), make("bodies", Body, 3)
turned = make("turned", float, (2, 3)).transpose()
expected["turned"] = expected["turned"].T
position.grad = make("position.grad", wp.vec3, 5)
on_the_host = wp.zeros(3, device="cpu")
np.savez("expected.npz", **expected)

module, function = ctypes.c_void_p(), ctypes.c_void_p()
driver.cuModuleLoadData(ctypes.byref(module), PTX)
driver.cuModuleGetFunction(ctypes.byref(function), module, b"stop")
driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, None, None)
driver.cuCtxSynchronize()
