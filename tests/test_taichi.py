"""Real Taichi programs. CULPRIT_TEST_TAICHIS lists interpreters with other versions of it, separated by colons."""

import importlib.util
import os
import re
import sys

import numpy as np
import pytest
from harness import PROGRAMS, marked, place

FOLDER = PROGRAMS / "taichi"
PYTHONS = [sys.executable] * bool(importlib.util.find_spec("taichi"))
PYTHONS += filter(None, os.environ.get("CULPRIT_TEST_TAICHIS", "").split(":"))
FIELDS = {f"ps.{name}" for name in ["cell_count", "cell_particles", "x", "v", "density", "mass"]}
pytestmark = pytest.mark.parametrize("python", PYTHONS)


def test_a_fault_gives_the_kernel_the_loop_and_every_field(culprit, python):
    result = culprit.run(python, FOLDER / "sph.py")
    finding = result.finding
    assert (finding["kernel"]["name"], place(finding["location"])) == ("bin_particles", marked("taichi/sph.py", "loop"))
    launch = finding.get("launch") or finding["candidates"][0]
    assert place(launch["location"]) == marked("taichi/sph.py", "launch")
    assert set(result.arrays) == FIELDS and result.report["unsaved"] == result.report["unchecked"] == []
    np.testing.assert_array_equal(result.arrays["ps.mass"], np.arange(144, dtype=np.float32) / 144 + 1)
    assert result.arrays["ps.x"].shape == (144, 2) and result.arrays["ps.x"].min() < 0


@pytest.mark.parametrize("flags", [[], ["--no-core-dump"]])
def test_every_dense_layout_is_saved_as_to_numpy_gives_it(culprit, python, flags):
    result = culprit.run(python, FOLDER / "layouts.py", flags=flags)
    assert place(result.finding["location"]) == marked("taichi/layouts.py", "loop")
    expected = np.load(culprit.folder / "expected.npz")
    assert set(result.arrays) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(result.arrays[name], values, err_msg=name, strict=True)
    (unsaved,) = result.report["unsaved"]
    assert unsaved["name"] == "sparse" and "sparse field" in unsaved["why"]


@pytest.mark.parametrize("source", ["argument", "environment"])
def test_an_exhausted_pool_gives_a_setting_that_works(culprit, python, source):
    # Taichi 1.6 keeps its own state in the pool too.
    program, variable = [python, FOLDER / "pool.py", 300], "TI_DEVICE_MEMORY_GB"
    by_argument = source == "argument"
    result = culprit.run(*program, *["0.25"] * by_argument, env={} if by_argument else {variable: "0.25"})
    assert (result.finding["kind"], result.finding["kernel"]["name"]) == ("pool-exhausted", "fill")
    origin = f"pool.py:{marked('taichi/pool.py', 'init')[1]}" if by_argument else f"{variable}=0.25"
    assert all(part in result.words for part in ["256 MiB", "`voxels`", "free", origin])
    assert f"declared at pool.py:{marked('taichi/pool.py', 'declaration')[1]}" in result.words
    assert "makes later are not counted" in result.finding["help"][1]
    setting = re.search(r"device_memory_GB=([\d.]+)", result.finding["help"][0])[1]
    again = culprit("run", "--device", culprit.device, "--", *program, setting)
    assert (again.status, again.stdout.split()[-1]) == (0, "filled")


def test_a_fall_back_to_the_cpu_is_reported(culprit, python):
    program = culprit.folder / "program.py"
    program.write_text("import taichi as ti\nti.init(arch=ti.cpu)\nti.init(arch=ti.cuda)\n")
    # With no driver at all, culprit has no interposer in the process.
    for device in {"auto", culprit.device}:
        result = culprit("run", "--device", device, "--out", device, "--", python, program, env={"TI_ENABLE_CUDA": "0"})
        result.case = culprit.folder / device
        finding = result.finding
        assert (result.status, finding["kind"], finding["severity"]) == (0, "setup", "warning")
        assert place(finding["location"]) == ("program.py", 3) and "TI_ENABLE_CUDA" in result.words


def check(culprit, *program, **options):
    return culprit("check", "--device", culprit.device, "--out", "case", "--", *program, **options)


def test_check_gives_the_field_the_index_and_the_line(culprit, python):
    result = check(culprit, python, FOLDER / "sph.py")
    finding = result.finding
    assert (result.status, finding["kind"], finding["kernel"]["name"]) == (1, "out-of-bounds", "bin_particles")
    assert (finding["buffer"]["name"], place(finding["location"])) == (
        "ps.cell_count",
        marked("taichi/sph.py", "access"),
    )
    assert set(result.arrays) == FIELDS
    # The arrays are those that the index came from.
    cells = np.floor(result.arrays["ps.x"] * 16).astype(int).tolist()
    assert finding["access"]["index"] in cells and finding["access"]["index"][0] < 0


def test_check_sees_indices_that_land_in_other_data(culprit, python):
    result = check(culprit, python, FOLDER / "indices.py")
    found = [(place(each["location"]), each["buffer"]["name"], each["access"]["index"]) for each in result.findings]
    expected = [("neighbour", "first", [8]), ("guarded", "rows", [4, 0]), ("member", "points", [4])]
    expected += [("row", "rows", [1, 4]), ("offset", "shifted", [2])]
    expected += [("ndarray", "samples", [5]), ("python", "first", [9]), ("last", "second", [-1])]
    assert found == [(marked("taichi/indices.py", mark), name, index) for mark, name, index in expected]
    # `rows` is full of NaN, but the first index comes from no array.
    assert result.stdout.split()[-1] == "0" and "notes" not in result.findings[0]


def test_check_reports_what_taichis_own_debug_mode_raises(culprit, python):
    result = check(culprit, python, FOLDER / "indices.py", env={"TI_DEBUG": "1"})
    assert place(result.finding["location"]) == marked("taichi/indices.py", "neighbour")
    assert "TaichiAssertionError" in result.stderr


@pytest.mark.parametrize("debug", [[], ["debug"]], ids=["plain", "debug"])
def test_a_failed_assert_has_its_own_line(culprit, python, debug):
    result = check(culprit, python, FOLDER / "asserts.py", *debug)
    found = [(place(each["location"]), each["kernel"]["name"], each["assertion"]) for each in result.findings]
    expected = [("first", "bad stage"), ("second", "bad stage"), ("inner", "a mass of 2")]
    assert found == [(marked("taichi/asserts.py", mark), "audit", words) for mark, words in expected]
    if debug:
        assert result.stdout.splitlines()[-3:] == [repr(words) for _, words in expected]


@pytest.mark.parametrize("program", ["sph.py --walls", "fluid.py", "dense.py", "sparse.py"])
def test_a_correct_program_is_unchanged_by_check(culprit, python, program):
    if python != sys.executable and program in ("dense.py", "sparse.py"):
        pytest.skip("it is written for the current Taichi")
    name, *arguments = program.split()
    result = check(culprit, python, FOLDER / name, *arguments)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.report["coverage"]["checked"] == result.report["coverage"]["launches"]
    # The others compare their results with the CPU's themselves.
    if arguments:
        assert (
            result.stdout == culprit("run", "--device", culprit.device, "--", python, FOLDER / name, *arguments).stdout
        )


@pytest.mark.sim
def test_a_pool_that_no_setting_can_make_large_enough_says_so(culprit, python):
    program = culprit.folder / "program.py"
    program.write_text(
        """import taichi as ti
ti.init(arch=ti.cuda, device_memory_GB=0.25)
grids = [ti.field(ti.f64, (1 << 15, 1 << 15)) for _ in range(12)]
ti.sync()
"""
    )
    result = culprit.run(python, program)
    # Where dense fields do not come from the pool, it is an ordinary failed allocation.
    if result.finding["kind"] == "out-of-memory":
        assert place(result.finding["location"]) == ("program.py", 4) and "96 GiB" in result.words
    else:
        assert place(result.finding["location"]) == ("program.py", 3)
        parts = ["about 96.2 GiB", "`grids[0]`, declared at program.py:3: 8 GiB", "no setting will do"]
        assert all(part in result.words for part in parts)


def test_a_constant_bad_index_ends_the_program_when_asked(culprit, python):
    program = culprit.folder / "program.py"
    program.write_text(
        """import taichi as ti
ti.init(arch=ti.cuda)
x = ti.field(ti.f32, 4)
@ti.kernel
def poke():
    x[4] = 1
poke()
print("went on")
"""
    )
    result = culprit("check", "--device", culprit.device, "--out", "case", "--stop-at-first", "--", python, program)
    assert place(result.finding["location"]) == ("program.py", 6) and list(result.arrays) == ["x"]
    assert result.status != 0 and "went on" not in result.stdout


@pytest.mark.parametrize("real", ["f32", "f64"])
def test_a_nan_names_its_field_and_a_bad_index_is_no_race(culprit, python, real):
    flags = ["--device", culprit.device, "--out", "case", "--for", "nan,race"]
    nan, index = culprit("check", *flags, "--", python, FOLDER / "pressure.py", real).findings
    assert (nan["kind"], nan["buffer"]["name"], index["kind"]) == ("non-finite", "pressure", "out-of-bounds")
    assert place(nan["location"]) == marked("taichi/pressure.py", "loop")
    assert "-0.25 to a power" in nan["label"] and "element [2, 5] of `pressure`" in " ".join(nan["notes"])
    assert [(it["array"], it["index"], it["value"]) for it in nan["came_from"]] == [("density", [2, 5], -0.25)]


@pytest.mark.parametrize("real", ["f32", "f64"])
def test_a_clamped_density_gets_no_finding(culprit, python, real):
    flags = ["--device", culprit.device, "--out", "case", "--for", "nan,race"]
    result = culprit("check", *flags, "--", python, FOLDER / "pressure.py", real, "fixed")
    assert (result.status, result.findings, result.stdout.splitlines()[-1]) == (0, [], "20.84 16")


@pytest.mark.parametrize("more", [[], ["--for", "all"]], ids=["memory", "all"])
def test_the_index_checks_misalign_no_vector(culprit, python, more):
    result = culprit("check", "--device", culprit.device, "--out", "case", *more, "--", python, FOLDER / "handover.py")
    assert (result.status, result.findings, result.stdout.splitlines()[-1]) == (0, [], "5.0 10.0 160.0")
