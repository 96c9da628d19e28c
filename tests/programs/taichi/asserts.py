"""Three failed asserts, two of them with the same words. With an argument, in Taichi's debug mode."""

import sys

import taichi as ti

ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False, debug=bool(sys.argv[1:]))
mass = ti.field(ti.i32, 4)


@ti.func
def checked(value):
    assert value != 2, f"a mass of {value}"  # @inner
    return value


@ti.kernel
def audit(stage: ti.i32):
    assert stage != 0, "bad stage"  # @first
    assert checked(stage + mass[0]) != 1, "bad stage"  # @second


for stage in range(4):
    try:
        audit(stage)
    except AssertionError as error:
        print(repr(str(error).strip()))
