"""A Taichi neighbour-list density kernel, 512K particles with 32 neighbours each.

For each line on stdin, prints the seconds of one call.
"""

import sys
import time
from typing import Any

import numpy as np
import taichi as ti

PARTICLES, NEIGHBOURS = int(sys.argv[1]) if sys.argv[1:] else 1 << 19, 32
CALLS = 100

ti.init(arch=ti.cuda, enable_fallback=False)
x, density = ti.Vector.field(3, ti.f32, PARTICLES), ti.field(ti.f32, PARTICLES)
neighbours = ti.field(ti.i32, (NEIGHBOURS, PARTICLES))

random = np.random.default_rng(0)
x.from_numpy(random.random((PARTICLES, 3), dtype=np.float32))
near = np.arange(PARTICLES) + random.integers(-64, 64, (NEIGHBOURS, PARTICLES))
neighbours.from_numpy((near % PARTICLES).astype(np.int32))


# Taichi reads annotations, and does not accept `-> None`.
def compute_density():  # type: ignore[no-untyped-def]
    for p in x:
        total = 0.0
        for slot in range(NEIGHBOURS):
            closeness = ti.max(1 - (x[p] - x[neighbours[slot, p]]).norm_sqr(), 0.0)
            total += closeness**3
        density[p] = total


kernel: Any = ti.kernel(compute_density)


def one_call() -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        kernel()
    ti.sync()
    return (time.perf_counter() - start) / CALLS


for _ in sys.stdin:
    print(one_call(), flush=True)
