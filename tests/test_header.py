"""`include/culprit.h`: what a C or C++ program can tell culprit."""

import subprocess

import numpy as np
import pytest
from frameworks import check
from harness import DEBUG, ROOT, build, marked, place

SOURCE = "annotations.cu"


@pytest.fixture
def program():
    return build(SOURCE, *DEBUG)


def test_a_fault_speaks_of_the_block_and_the_label(culprit, program):
    result = culprit.run(program, "fault")
    finding = result.finding
    assert finding["kernel"]["name"] == finding["launch"]["kernel"] == "relax"
    argument = finding["launch"]["arguments"][0]
    assert (argument["buffer"], argument["offset"]) == ("grid", 0) and "48 bytes" in argument["meaning"]
    # Neither the arena nor the block that it took back.
    grid, other = sorted(result.arrays.values(), key=len)
    np.testing.assert_array_equal(grid, np.arange(100, 112).reshape(3, 4).T)
    np.testing.assert_array_equal(other.view(np.float32), np.arange(200, 232))


def test_a_graph_has_the_bounds_of_the_blocks_that_it_was_captured_with(culprit, program):
    finding = check(culprit, program, "graph").finding
    assert (finding["kind"], finding["buffer"]["bytes"], finding["access"]["offset"]) == ("out-of-bounds", 40, 40)
    (culprit.folder / "case").rename(culprit.folder / "faulty")
    assert check(culprit, program, "graph-fixed").findings == []


def test_a_block_starts_as_unwritten_whatever_its_last_owner_left(culprit, program):
    finding = check(culprit, program, "reused", flags=["--for", "init"]).finding
    assert (finding["kind"], finding["buffer"]["bytes"], finding["access"]["offset"]) == ("uninitialized-read", 16, 8)


def test_a_kernel_with_no_lines_gets_its_labels(culprit):
    result = culprit.run(build(SOURCE, "-g"), "fault")
    assert place(result.finding["location"]) == marked(SOURCE, "label")


def test_the_programs_own_findings_are_reported(culprit, program):
    result = culprit.run(program, "findings")
    finding = result.finding
    assert (result.status, finding["kind"], finding["count"]) == (1, "mass-lost", 3)
    assert (place(finding["location"]), finding["help"]) == (marked(SOURCE, "finding"), ["shorten the step"])
    assert result.report["unchecked"] == [{"what": "the halo", "why": "it is another node's"}]


def test_nonsense_is_listed_and_does_no_harm(culprit, program):
    result = culprit.run(program, "nonsense")
    assert (result.status, result.stdout, result.findings) == (0, "0\n", [])
    listed = " ".join(gap["what"] for gap in result.report["unchecked"])
    assert all(name in listed for name in ["on host", "typeless", "overlong", "shapeless", "blocks"])


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-xc++", "-std=c++11"]])
def test_without_culprit_it_does_nothing(tmp_path, compiler):
    source = tmp_path / "alone.c"
    source.write_text('#include "culprit.h"\nint main(void) { culprit_not_checked("a", "b"); return 7; }\n')
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{ROOT / 'include'}"]
    subprocess.run([*compiler, *flags, source, "-o", tmp_path / "alone"], check=True)
    for environment in [{}, {"CULPRIT_LIBRARY": str(tmp_path / "missing.so")}]:
        assert subprocess.run([tmp_path / "alone"], env=environment).returncode == 7
