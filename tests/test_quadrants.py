"""Quadrants shares Taichi's adapter, so it runs Taichi's programs, with only their import changed."""

import importlib.util
import sys

import numpy as np
import pytest
from harness import PROGRAMS, marked, place

FOLDER = PROGRAMS / "taichi"
# Quadrants seeds a generator for every thread that the GPU could run.
SMALL_GRID = {"QD_SATURATING_GRID_DIM": "4"}
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("quadrants"), reason="Quadrants is not installed")


def ported(culprit, name):
    program = culprit.folder / name
    program.write_text((FOLDER / name).read_text().replace("import taichi as ti", "import quadrants as ti"))
    return program


def named(result):
    """Quadrants has two flags of eight bytes in pinned memory, which have no names."""
    return {name for name, array in result.arrays.items() if not name.startswith("buffer_") or array.nbytes > 8}


def check(culprit, *program):
    return culprit("check", "--device", culprit.device, "--out", "case", "--", sys.executable, *program, env=SMALL_GRID)


def test_a_fault_gives_the_loop_and_every_dense_layout(culprit):
    result = culprit.run(sys.executable, ported(culprit, "layouts.py"), env=SMALL_GRID)
    assert result.finding["kernel"]["name"] == "wild"
    assert place(result.finding["location"]) == marked("taichi/layouts.py", "loop")
    expected = np.load(culprit.folder / "expected.npz")
    assert named(result) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(result.arrays[name], values, err_msg=name, strict=True)


def test_check_sees_indices_that_land_in_other_data(culprit):
    result = check(culprit, ported(culprit, "indices.py"))
    found = [(place(each["location"]), each["buffer"]["name"], each["access"]["index"]) for each in result.findings]
    expected = [("neighbour", "first", [8]), ("guarded", "rows", [4, 0]), ("member", "points", [4])]
    expected += [("row", "rows", [1, 4]), ("offset", "shifted", [2])]
    expected += [("ndarray", "samples", [5]), ("python", "first", [9]), ("last", "second", [-1])]
    assert found == [(marked("taichi/indices.py", mark), name, index) for mark, name, index in expected]
    assert result.report["unchecked"] == []


def test_indices_and_arrays_are_in_the_users_order_of_axes(culprit):
    result = check(culprit, FOLDER / "quadrants_only.py")
    marks = [marked("taichi/quadrants_only.py", mark) for mark in ("field", "array", "member", "assert", "vectors")]
    assert [(place(each["location"]), each["message"]) for each in result.findings] == [
        (marks[0], "`into_field` indexed `field` at [2, 1, 3], outside its shape [2, 3, 4]"),
        (marks[1], "`into_array` indexed `array` (its parameter `target`) at [2, 1, 3], outside its shape [2, 3, 4]"),
        (marks[2], "`step` indexed one of its ndarrays at [4], outside its shape"),
        (marks[3], "`audit` failed an assertion: a total of 5"),
        (marks[4], "`into_vectors` indexed `vectors` at [3, 4], outside its shape [3, 5]"),
    ]
    assert named(result) == {"field", "array", "vectors", "spare", "solver.cells"}
    for name, shape in [("field", (2, 3, 4)), ("array", (2, 3, 4)), ("vectors", (3, 5, 2))]:
        np.testing.assert_array_equal(result.arrays[name], np.arange(np.prod(shape)).reshape(shape), err_msg=name)
