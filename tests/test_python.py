"""Python lines, arrays by name, and the `gpu_culprit` package.

CULPRIT_TEST_PYTHONS lists more interpreters to try, separated by colons. They need no packages.
"""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import BINARY, PROGRAMS, ROOT, marked, place

sys.path.insert(0, str(ROOT / "python"))
import gpu_culprit  # noqa: E402

FOLDER = PROGRAMS / "python"
LIBRARY = {"PYTHONPATH": str(FOLDER / "site-packages"), "PYTHONDONTWRITEBYTECODE": "1"}
OTHERS = ":".join(os.environ.get(name, "") for name in ["CULPRIT_TEST_OLDEST_TAICHI", "CULPRIT_TEST_PYTHONS"])
PYTHONS = [sys.executable, *filter(None, OTHERS.split(":"))]


@pytest.mark.parametrize("python", PYTHONS)
def test_failed_calls_point_at_the_users_line(culprit, python):
    result = culprit.run(python, FOLDER / "lines.py", env=LIBRARY)
    names = ["module", "function", "generator", "coroutine", "constructor", "deep", "thread"]
    expected = [marked("python/lines.py", name) for name in names] + [("cell.py", line) for line in (1, 2, 3)]
    assert [place(finding["location"]) for finding in result.findings] == expected
    assert result.report["unchecked"] == []
    stack = result.findings[1]["stack"]
    assert [place(site) for site in stack] == [expected[1], marked("python/lines.py", "caller")]
    assert stack[0]["function"] == "größe_数" and "tensor.poke" in stack[0]["source"]


@pytest.mark.parametrize("python", PYTHONS)
def test_modules_their_calls_and_local_tensors_are_read_from_the_frames(culprit, python):
    command = "check", "--device", culprit.device, "--for", "init", "--out", "case", "--", python, FOLDER / "modules.py"
    result = culprit(*command)
    counts_calls = subprocess.run([python, "-c", "import sys; sys.exit(sys.version_info < (3, 14))"]).returncode
    operator = result.finding["operator"]
    assert (operator["module"], operator["model"], operator.get("call")) == (
        "model.layer",
        "model",
        3 if counts_calls else None,
    )
    assert result.arrays["hidden"].shape == (2, 3)


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_package_is_a_library_wherever_it_was_installed(culprit, tmp_path, is_installed):
    (tmp_path / "libs/minigpu").mkdir(parents=True)
    shutil.copy(FOLDER / "site-packages/minigpu.py", tmp_path / "libs/minigpu/__init__.py")
    (tmp_path / "libs" / ("MiniGPU-1.0.dist-info" if is_installed else "minigpu.egg-info")).mkdir()
    result = culprit.run(sys.executable, FOLDER / "lines.py", env={"PYTHONPATH": str(tmp_path / "libs")})
    assert place(result.findings[0]["location"])[0] == ("lines.py" if is_installed else "__init__.py")


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("doing", ["holding", "waiting", "launching", "loading", "computing", "exiting"])
def test_arrays_are_saved_by_name_whatever_the_program_is_doing(culprit, python, doing):
    result = culprit.run(python, FOLDER / "arrays.py", doing, env=LIBRARY)
    assert (result.status, result.report["unchecked"], result.report["unsaved"]) == (1, [], [])
    assert place(result.finding["location"]) == marked("python/arrays.py", "launch")
    assert result.finding["launch"]["arguments"][0]["buffer"] == "labels"

    firsts = {"model.embed.weight": 100, "labels": 200, "hostile[0]": 300, "hostile.hidden": 400}
    firsts |= {"state['pair'].left": 500, "base": 600, "by hand": 700}
    expected = {name: np.arange(first, first + 12, dtype=np.float32) for name, first in firsts.items()}
    expected |= {
        "foreign": np.arange(800, 812, dtype=np.float32).reshape(2, 6),
        "transposed": expected["base"].reshape(3, 4).T,
        "backwards": expected["base"][:6:-2],
        "repeated": np.float32([[600, 601], [600, 601]]),
        "brain": np.float32([1, -2.5]),
        "tiny": np.float32([1, -448]),
        "odd": np.arange(6, dtype=np.uint8).reshape(2, 3),
    }
    case = gpu_culprit.load(result.case)
    assert sorted(case) == sorted(expected) and case.findings == result.findings
    for name, values in expected.items():
        np.testing.assert_array_equal(case[name], values, strict=True)
    entries = {entry["name"]: entry for entry in result.report["arrays"]}
    assert entries["brain"]["widened_from"] == "bfloat16" and "widened from float8_e4m3fn" in result.stderr
    assert place(entries["labels"]["allocated"]) == marked("python/arrays.py", "allocated")


@pytest.mark.parametrize("python", PYTHONS)
def test_the_users_own_sitecustomize_still_runs(culprit, python, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "sitecustomize.py").write_text("print('theirs')\nmark = 5\n")
    program = [python, "-c", "import sitecustomize, sys; print(sitecustomize.mark, sorted(sys.modules))"]
    environment = {"PYTHONPATH": str(tmp_path / "theirs")}
    plain = subprocess.run(program, env=environment, capture_output=True, text=True).stdout
    for wrapper in [[], [BINARY, "run", "--device", culprit.device, "--"]]:
        output = culprit.run(*wrapper, *program, env=environment).stdout
        assert output.startswith("theirs\n5 ")
        # A module that is loaded early would hide the user's own of that name.
        loaded = {name.split(".")[0] for name in set(output.split("'")) - set(plain.split("'"))}
        assert loaded <= {"gpu_culprit", "__future__"}


@pytest.mark.parametrize("body", ["__version__ = (9, 0, 0)", "__version__ = (1, 7, 9)", "pass"])
def test_an_adapter_steps_aside_from_a_version_that_it_does_not_know(culprit, tmp_path, body):
    (tmp_path / "taichi.py").write_text(body)
    result = culprit.run(sys.executable, "-c", "import taichi; print('on')")
    assert (result.status, result.stdout, result.findings) == (0, "on\n", [])
    taichi, everything = result.report["unchecked"]
    assert "Taichi" in taichi["what"] and "never used" in everything["why"]


def test_naming_does_nothing_without_culprit():
    array = object()
    assert gpu_culprit.name(array, "x") is array


def test_ranks_load_as_one_case(tmp_path):
    for rank in range(2):
        (tmp_path / f"rank{rank}").mkdir()
        np.save(tmp_path / f"rank{rank}" / "x.npy", [rank])
        arrays = [{"name": "x", "file": "x.npy", "pid": pid} for pid in (7, 8)]
        unsaved = [{"name": "y", "why": "it is sparse"}]
        report = {"format": 1, "findings": [{"kind": "new"}], "arrays": arrays, "unsaved": unsaved}
        (tmp_path / f"rank{rank}" / "report.json").write_text(json.dumps(report))
    case = gpu_culprit.load(tmp_path)
    assert list(case) == ["rank0/x", "rank0/x@8", "rank1/x", "rank1/x@8"] and len(case.findings) == 2
    assert isinstance(case["rank1/x"], np.memmap) and case.arrays["rank1/x"][0] == 1
    with pytest.raises(KeyError, match="sparse"):
        gpu_culprit.load(tmp_path / "rank0" / "report.json")["y"]


@pytest.mark.parametrize(
    "text, why",
    [
        (None, "no report.json"),
        ("{", "not a culprit report"),
        ("[]", "not a culprit report"),
        ('{"format": 2}', "upgrade"),
        ('{"format": 1, "arrays": [{"name": "x", "file": "../x.npy"}]}', "outside the case"),
    ],
)
def test_what_is_no_case_is_refused(tmp_path, text, why):
    if text:
        (tmp_path / "report.json").write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=why):
        gpu_culprit.load(tmp_path)


def test_a_native_thread_gets_the_line_of_the_thread_that_waits_for_it(culprit):
    program = culprit.folder / "program.py"
    program.write_text(
        """import ctypes, minigpu, gpu_culprit.library
libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
for on in (1, 0):
    gpu_culprit.library.get().delegate(on)
    libc.pthread_create(ctypes.byref(thread), None, minigpu.driver.cuMemFree_v2, ctypes.c_void_p(8))
    libc.pthread_join(thread, None)
"""
    )
    lent, own = culprit.run(sys.executable, program, env=LIBRARY).findings
    assert place(lent["location"]) == ("program.py", 4) and "location" not in own


@pytest.mark.parametrize("flag, allocates, is_missed", [("-I", True, True), ("-B", True, False), ("-I", False, False)])
def test_an_interpreter_without_the_adapters_still_gets_lines(culprit, flag, allocates, is_missed):
    start = "cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0); out = ctypes.byref(ctypes.c_void_p())"
    calls = (
        start + "; cuda.cuCtxCreate_v2(out, 0, 0); cuda.cuMemAlloc_v2(out, 8)" * allocates + "; cuda.cuMemFree_v2(8)"
    )
    code = f"import ctypes, os\nif not os.fork():\n    {calls}\nelse: os.wait()"
    result = culprit.run(sys.executable, flag, "-c", code)
    assert place(result.finding["location"]) == ("<string>", 3)
    assert ["PYTHONPATH" in gap["why"] for gap in result.report["unchecked"]] == [True] * is_missed
