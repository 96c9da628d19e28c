"""The calls that PyCUDA, pynvml and their like make, from ctypes."""

import json
import sys

import pytest
from harness import NVCC, PROGRAMS, build, marked, place

FOLDER = PROGRAMS / "bindings"
KERNEL = "bindings/old_launches.cu"


def old_launches(mode):
    return sys.executable, FOLDER / "old_launches.py", build(KERNEL, "-ptx", "-lineinfo"), mode


def test_the_deprecated_launch_calls_give_a_kernel_its_shape_and_arguments(culprit):
    def filled(start, count):
        return [start + index / 2 if index < count else 0 for index in range(24)]

    result = culprit.run(*old_launches("grids"))
    assert json.loads(result.stdout) == {"results": [filled(7, 4), filled(7, 24), filled(100, 8)], "current": 0}
    assert (result.status, result.stderr) == (0, "")


def test_a_launch_as_pycuda_makes_it_is_checked(culprit):
    result = culprit("check", "--device", culprit.device, "--out", "case", "--", *old_launches("overflow"))
    assert (result.finding["kind"], place(result.finding["location"])) == ("out-of-bounds", marked(KERNEL, "store"))


@pytest.mark.sim
def test_nvml_shows_the_simulated_cards_and_what_the_program_uses_of_them(culprit):
    total, used = 1 << 30, 4 << 20
    env = {"CULPRIT_SIM_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "1", "CULPRIT_SIM_MEMORY": str(total)}
    result = culprit.run(sys.executable, FOLDER / "nvml_first.py", env=env)
    idle = {"memory": [total, total, 0], "process": None, "utilisation": [0, 0]}
    assert json.loads(result.stdout) == {
        "too early": 1,
        "names": ["H100 (simulated)"] * 2,
        "capability": [9, 0],
        "versions": ["580.65.06", 13000],
        "past the last": 2,
        "no room": 7,
        "temperature": 3,
        "before": [idle, idle],
        "device 0": [1, 1],
        "after": [idle, {**idle, "memory": [total, total - used, used], "process": [True, used]}],
    }
    assert result.finding["kind"] == "invalid-free"


# The program's arguments, the end of the message, and what else the finding must say.
TEXTURES = {
    "pitch": ((0, 101, 50, 404), "a pitch of 404 bytes, which is not a multiple of 32", "each row to 416 bytes"),
    "short": ((0, 128, 50, 128), "a pitch of 128 bytes, and one row takes 512 bytes", "128 × 50 texels of 4 bytes"),
    "address": ((40, 400), "an address that is 40 bytes past a multiple of 512", "100 texels"),
    "height": ((0, 8, 70000, 32), "a height of 70,000 rows, and the limit is 65,000", "several textures"),
    "two": ((4, 131080, 1, 524320), "a width of 131,080 texels, and the limit is 131,072", "4 bytes past a multiple"),
    "no cause": ((0, 128, 50, 512, 9), "failed: invalid argument", "128 × 50 texels"),
}


@pytest.mark.sim
@pytest.mark.parametrize("case", TEXTURES)
def test_a_refused_texture_says_which_number_is_wrong(culprit, case):
    arguments, message, detail = TEXTURES[case]
    result = culprit.run(sys.executable, FOLDER / "texture.py", *arguments)
    assert (result.stdout, result.finding["kind"]) == ("1\n", "api-error")
    assert result.finding["message"].endswith(message)
    assert detail in result.words


def test_machine_code_that_pycuda_compiles_is_checked_with_its_lines(culprit):
    program = sys.executable, PROGRAMS / "bindings/through_pycuda.py", NVCC
    finding = culprit("check", "--device", culprit.device, "--out", "case", "--", *program).finding
    assert (finding["kind"], finding["location"]["source"].strip()) == ("out-of-bounds", "crowd[threadIdx.x] += 1;")
