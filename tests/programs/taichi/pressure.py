"""A pressure that is a power of a density which has gone negative, in the type that the argument names.

With `fixed`, the density is clamped, and `count` keeps within its field.
"""

import sys

import taichi as ti

ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False, default_fp=getattr(ti, sys.argv[1]))
density, pressure = ti.field(float), ti.field(float)
ti.root.dense(ti.ij, (4, 8)).place(density, pressure)
crowd = ti.field(ti.i32, 4)
FIXED = "fixed" in sys.argv


@ti.kernel
def squeeze(exponent: float):
    for i, j in density:  # @loop
        base = ti.max(density[i, j], 0) if ti.static(FIXED) else density[i, j]
        pressure[i, j] = ti.pow(base, exponent) + ti.pow(density[i, j] + 9, 1.4)


@ti.kernel
def count():
    for i in range(64):
        crowd[i % 4 if ti.static(FIXED) else i] += 1


density.fill(2)
density[2, 5] = -0.25
squeeze(1.5)
count()
print(round(pressure[2, 5], 2), crowd[0])
