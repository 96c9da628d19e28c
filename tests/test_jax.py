"""JAX's arrays by name, and the lines of its kernels."""

import numpy as np
import pytest
from frameworks import FOLDER, PYTHON, check, need
from harness import marked, place

PROGRAM = FOLDER / "jax_arrays.py"
LOSS = FOLDER / "jax_loss.py"


def test_arrays_are_described_as_they_lie_in_memory(culprit):
    need("jax")
    result = culprit.run(PYTHON, PROGRAM, "describe", env={"JAX_PLATFORMS": "cpu"})
    assert sorted(result.stdout.splitlines()) == [
        "half bfloat16 [2, 3, 4] True",
        "state['grid'] float32 [2, 3, 4] True",
        "state['step'] int32 [] True",
        "state['turned'] float32 [4, 3, 2] True",
    ]
    assert "JAX" not in result.stderr


@pytest.mark.gpu
def test_arrays_are_saved_and_the_rest_of_the_reserve_is_not(culprit):
    need("jax", "cupy")
    result = culprit.run(PYTHON, PROGRAM, "fault", env={"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05"})
    grid = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for name, expected in {"half": grid, "state['turned']": grid.T, "state['step']": np.int32(7)}.items():
        np.testing.assert_array_equal(result.arrays[name], expected, strict=True)
    assert sum(array.nbytes for array in result.arrays.values()) < 100 << 20


def test_a_kernels_operations_have_their_lines(culprit):
    need("jax")
    result = culprit.run(PYTHON, LOSS, "describe", env={"JAX_PLATFORMS": "cpu"})
    assert result.stdout == f"{marked(LOSS, 'log')[1]}\n"


@pytest.mark.gpu
def test_a_nan_has_its_line_and_those_of_autotuning_are_none(culprit):
    need("jax")
    options = {"flags": ["--for", "nan"], "env": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}}
    finding = check(culprit, PYTHON, LOSS, "70", **options).finding
    assert (place(finding["location"]), finding["operator"]["name"]) == (marked(LOSS, "log"), "log")
    (culprit.folder / "case").rename(culprit.folder / "faulty")
    assert check(culprit, PYTHON, LOSS, "50", **options).findings == []
