"""NVIDIA Warp's arrays by name."""

import numpy as np
from frameworks import FOLDER, PYTHON, need


def test_arrays_are_saved_as_numpy_gives_them(culprit):
    need("warp")
    result = culprit.run(PYTHON, FOLDER / "warp_arrays.py")
    expected = np.load(culprit.folder / "expected.npz")
    assert set(result.arrays) == set(expected) and result.report["unchecked"] == []
    for name, values in expected.items():
        np.testing.assert_array_equal(result.arrays[name], values, err_msg=name, strict=True)


def test_a_module_of_the_users_with_a_frameworks_name_is_left_alone(culprit):
    for name in ("warp", "quadrants"):
        (culprit.folder / f"{name}.py").write_text("array = 1\n")
    (everything,) = culprit.run(PYTHON, "-c", "import warp, quadrants").report["unchecked"]
    assert "never used" in everything["why"]
