"""A source file that is not the one that the program was made from gives no text and no names."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from frameworks import check
from harness import DEBUG, NVCC, PROGRAMS, build

STORE = "  p[n] = 1;"
BUILDS = {"cubin": DEBUG, "ptx": ("-arch=compute_80", *DEBUG), "no host lines": ("-lineinfo",)}


def compiled(folder, flags, date=None):
    for name in ["edited.cu", "edited.cuh"]:
        os.utime(shutil.copy(PROGRAMS / name, folder), date and (date, date))
    subprocess.run([NVCC, *flags, "edited.cu", "-o", "edited"], cwd=folder, check=True)
    return folder / "edited"


def swap(file, first):
    """Two lines change places, and the size stays."""
    lines = file.read_text().splitlines(keepends=True)
    lines[first - 1 : first + 1] = lines[first], lines[first - 1]
    file.write_text("".join(lines))


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
def test_each_edited_file_is_withheld_and_named(culprit, flags):
    program = compiled(culprit.folder, flags, time.time() - 60)
    # So that an edit is later, however coarse the file system's clock is.
    os.utime(program, (time.time() - 30,) * 2)
    fresh = check(culprit, program)
    assert fresh.finding["location"]["source"] == STORE and "so no line" not in fresh.words
    assert ("labels" in fresh.arrays) == ("-g" in flags)

    shutil.rmtree(fresh.case)
    swap(culprit.folder / "edited.cuh", 2)
    header = check(culprit, program)
    assert (header.finding["location"]["line"], "source" in header.finding["location"]) == (3, False)
    assert "edited.cuh is newer than the program" in header.words and header.arrays.keys() == fresh.arrays.keys()

    shutil.rmtree(header.case)
    swap(culprit.folder / "edited.cu", 5)
    both = check(culprit, program)
    assert not {"weights", "labels"} & both.arrays.keys()
    assert not any("p[0] = 0" in file.read_text() for file in both.case.rglob("*.json"))
    assert ("edited.cu is newer than the program" in both.words) == ("-g" in flags)


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("form", ["-ptx", "-fatbin"])
def test_a_module_that_is_loaded_from_a_file(culprit, form, command):
    module = compiled(culprit.folder, (form, "-lineinfo"), time.time() - 60)
    os.utime(module, (time.time() - 30,) * 2)
    program = (sys.executable, PROGRAMS / "edited_module.py", module.name)

    def result():
        return check(culprit, *program) if command == "check" else culprit.run(*program)

    fresh = result()
    assert fresh.finding["location"]["source"] == STORE and "so no line" not in fresh.words
    shutil.rmtree(fresh.case)
    swap(culprit.folder / "edited.cuh", 2)
    edited = result()
    assert (edited.finding["location"]["line"], "source" in edited.finding["location"]) == (3, False)
    assert "edited.cuh is newer than the program" in edited.words


def test_an_edit_from_before_the_link_shows_in_the_size(culprit):
    program, header = compiled(culprit.folder, DEBUG), culprit.folder / "edited.cuh"
    header.write_text("// one more line\n" + header.read_text())
    program.touch()
    result = check(culprit, program)
    assert "source" not in result.finding["location"] and "edited.cuh has changed since" in result.words


@pytest.mark.parametrize("oddity", ["sources from the future", "a program from 1970"])
def test_odd_dates_do_not_make_a_fresh_build_stale(culprit, oddity):
    program = compiled(culprit.folder, DEBUG, time.time() + 3600 if "future" in oddity else None)
    os.utime(program, (1, 1) if "1970" in oddity else None)
    assert check(culprit, program).finding["location"]["source"] == STORE


@pytest.mark.parametrize("mode", ["leave", "edit"])
def test_a_script_that_is_edited_as_it_runs(culprit, mode):
    result = culprit.run(sys.executable, shutil.copy(PROGRAMS / "edited.py", culprit.folder), mode)
    text = result.finding["location"].get("source")
    assert text == (None if mode == "edit" else "cuda.cuMemFree_v2(ctypes.c_uint64(4096))")
    assert ("edited.py has changed since the program started" in result.words) == (mode == "edit")


def test_a_script_that_the_job_writes_first_is_current(culprit):
    result = culprit.run("sh", "-c", 'cp "$1" made.py; exec "$0" made.py', sys.executable, PROGRAMS / "edited.py")
    assert "cuMemFree_v2" in result.finding["location"]["source"]


def test_the_tests_own_cache_follows_headers_and_dates(culprit):
    source, header = (culprit.folder / name for name in ["edited.cu", "edited.cuh"])
    for file in [source, header]:
        shutil.copy(PROGRAMS / file.name, file)
    first = build(source, *DEBUG)
    os.utime(first, (time.time() - 30,) * 2)
    assert build.__wrapped__(source, *DEBUG) == first and first.stat().st_mtime >= header.stat().st_mtime
    swap(header, 2)
    assert build.__wrapped__(source, *DEBUG) != first
