"""Sparse blocks that do not fit in the pool. The arguments are the blocks, and any `device_memory_GB`."""

import sys

import taichi as ti

settings = {"device_memory_GB": float(sys.argv[2])} if sys.argv[2:] else {}
ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False, **settings)  # @init
blocks = int(sys.argv[1])
voxels = ti.field(ti.f32)  # @declaration
ti.root.pointer(ti.i, blocks).dense(ti.j, 1 << 18).place(voxels)


@ti.kernel
def fill():
    for block in range(blocks):
        voxels[block, 0] = 1.0


fill()
ti.sync()
print("filled")
