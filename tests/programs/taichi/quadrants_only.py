"""What Quadrants has and Taichi has not: permuted layouts, tensors, ndarrays in objects, and streams."""

import numpy as np
import quadrants as qd

qd.init(arch=qd.cuda, enable_fallback=False)
field = qd.tensor(qd.i32, (2, 3, 4), backend=qd.Backend.FIELD, layout=(1, 2, 0))
array = qd.tensor(qd.i32, (2, 3, 4), backend=qd.Backend.NDARRAY, layout=(2, 0, 1))
vectors = qd.Vector.field(2, qd.i32, (3, 5), order="ji")
spare = qd.ndarray(qd.i32, 9)
field[0, 0, 0] = 1
for each in (field, array):
    each.from_numpy(np.arange(24, dtype=np.int32).reshape(2, 3, 4))
vectors.from_numpy(np.arange(30, dtype=np.int32).reshape(3, 5, 2))


@qd.data_oriented
class Solver:
    def __init__(self):
        self.cells = qd.ndarray(qd.i32, 4)

    @qd.kernel
    def step(self, other: qd.types.ndarray(), at: qd.i32):
        self.cells[at] = other[0]  # @member


@qd.kernel
def into_field(target: qd.template(), at: qd.i32):
    target[at, 1, 3] = 1  # @field


@qd.kernel
def into_array(target: qd.types.ndarray(), at: qd.i32):
    target[at, 1, 3] = 1  # @array


@qd.kernel
def into_vectors(at: qd.i32):
    vectors[at, 4] = [8, 9]  # @vectors


@qd.kernel
def audit(total: qd.i32):
    assert total < 0, f"a total of {total}"  # @assert


solver = Solver()
into_vectors(0)
into_field(field, 2)
into_array(array, 2)
solver.step(spare, 4)
audit(5)
into_vectors(3, qd_stream=qd.create_stream())
