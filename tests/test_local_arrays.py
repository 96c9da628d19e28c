"""A local array has bounds of its own, though the compiler puts all of a function's in one frame."""

import os

import pytest
from frameworks import check
from harness import DEBUG, build, marked, place

LOCALS = "memory/locals.cu"
BUILDS = {"optimised": ("-arch=compute_80", *DEBUG), "debug": ("-arch=compute_80", "-g", "-G")}
# A scenario has its mark's name. Each has the array, its bytes, and the offset of the access.
OVERFLOWS = {
    "walk": ("todo", 32, 32),
    "before": ("second", 32, -4),
    "callee": (None, 48, 48),
    "chosen": (None, 16, 16),
    "walker": ("text", 16, 16),
    "neighbour": ("counts", 16, 16),
}


@pytest.mark.parametrize("sort", BUILDS)
@pytest.mark.parametrize("scenario", OVERFLOWS)
@pytest.mark.usefixtures("either_form")
def test_an_overflow_into_the_next_array_is_found(culprit, scenario, sort):
    result = check(culprit, build(LOCALS, *BUILDS[sort]), scenario)
    finding, (name, size, offset) = result.finding, OVERFLOWS[scenario]
    assert (result.status, finding["kind"], place(finding["location"])) == (
        1,
        "out-of-bounds",
        marked(LOCALS, scenario),
    )
    assert (finding["buffer"]["bytes"], finding["access"]["offset"]) == (size, offset)
    assert (f"local array `{name}`" if name and sort == "debug" else "local array") in finding["message"]


@pytest.mark.parametrize("sort", BUILDS)
@pytest.mark.parametrize("scenario", [*OVERFLOWS, "legal"])
def test_code_that_stays_in_its_arrays_computes_the_same_and_gets_no_finding(culprit, scenario, sort):
    program = build(LOCALS, *BUILDS[sort])
    result = check(culprit, program, scenario, "fixed")
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.stdout == culprit.run(program, scenario, "fixed").stdout


@pytest.mark.skipif("CULPRIT_TEST_OLDER_NVCCS" not in os.environ, reason="needs older compilers")
@pytest.mark.parametrize("sort", BUILDS)
@pytest.mark.parametrize("version", ["12.0", "12.9"])
@pytest.mark.parametrize("scenario, kinds", [("legal", []), ("neighbour", ["out-of-bounds"])])
def test_older_compilers_lay_out_frames_alike(culprit, version, sort, scenario, kinds):
    compiler = f"{os.environ['CULPRIT_TEST_OLDER_NVCCS']}/{version}/bin/nvcc"
    result = check(culprit, build(LOCALS, *BUILDS[sort], "-std=c++17", compiler=compiler), scenario)
    assert ([it["kind"] for it in result.findings], result.report["unchecked"]) == (kinds, [])
