"""Dense fields, made in two stages, that do not fit in the pool of Taichi 1.6. The argument is `device_memory_GB`."""

import sys

import taichi as ti

ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False, device_memory_GB=float(sys.argv[1]))
steps = ti.field(ti.i32, 4)
grains = ti.field(ti.f64, 10_000_000)  # @grains
steps[1] = 7
contacts = ti.Vector.field(3, ti.f64, 40_000_000)  # @contacts
flags = ti.field(ti.i32, 16)
flags[0] = 1
