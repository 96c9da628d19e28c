"""One particle's speed runs away, and takes its index with it."""

import sys

import taichi as ti

ti.init(arch=ti.cuda)
spare = [ti.field(float, 300) for _ in range(9)]
position, speed = ti.Vector.field(2, float, 300), ti.Vector.field(2, float, 300)
crowd = ti.field(int, (16, 16))


@ti.kernel
def start():
    for p in position:
        position[p], speed[p] = [p / 1000, 0.25], [1e-4, 1e-4]


@ti.kernel
def move():
    for p in position:
        position[p] += speed[p]


@ti.kernel
def count():
    for p in position:
        crowd[int(position[p] * 16)] += 1


@ti.kernel
def audit():
    assert crowd[0, 0] < 0, "an earlier error"


start()
if "audit" in sys.argv:
    audit()
    ti.sync()
speed[205] = [3e6, 0]
move()
count()
ti.sync()
