"""Stands in for PyTorch, so that any interpreter can have its modules and its local tensors read."""

import ctypes
import os
import struct

from gpu_culprit import census, library, messages
from gpu_culprit.adapters.torch.scope import Layout

PTX = b""".version 7.0
.target sm_70
.address_size 64
.visible .entry k(.param .u64 p) { .reg .b64 %a; ld.param.u64 %a, [p]; st.global.u32 [%a], 1; ret; }"""
driver, interposer = ctypes.CDLL("libcuda.so.1"), library.get()
context, image, kernel, memory = (ctypes.c_void_p() for _ in range(4))
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxSetCurrent(context)
driver.cuModuleLoadData(ctypes.byref(image), PTX)
driver.cuModuleGetFunction(ctypes.byref(kernel), image, b"k")
driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4096))


class Tensor(float):
    """Its value's bits are the address of its implementation."""


class Module:
    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)


class Layer(Module):
    def forward(self, offset):
        storage = (ctypes.c_uint64 * 1)(memory.value)
        words = (ctypes.c_uint64 * 15)(ctypes.addressof(storage), 2, 2, 3, 0, 0, 0, 3, 1, 0, 0, 0, 0, 6, 6)
        hidden = Tensor(*struct.unpack("d", struct.pack("Q", ctypes.addressof(words))))
        pointer = ctypes.c_void_p(memory.value + offset)
        driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, ctypes.byref(ctypes.pointer(pointer)), None)
        return hidden


class Model(Module):
    def forward(self, offset):
        return layer(0), layer(offset)


model, layer = Model(), Layer()
layout = Layout(module_call=Module.__call__.__code__, home=os.devnull)
layout.tensor_types[0], layout.offsets[:] = id(Tensor), [16, 0, 8, 0]
interposer.describe_torch(ctypes.byref(layout))
interposer.block_allocated(memory, 24)
census.add_step(
    lambda: messages.modules([(id(model), "model", "Model"), (id(layer), "model.layer", "Layer")]), before=True
)
for offset in (0, 0, 22):
    model(offset)
driver.cuCtxSynchronize()
