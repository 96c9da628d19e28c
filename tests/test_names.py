"""Names and lines in CUDA C++ that calls CUDA through helpers of its own."""

import pytest
from harness import DEBUG, build, marked, place


@pytest.mark.parametrize("flag", ["-O0", "-O3", "--default-stream=per-thread"])
def test_a_buffer_from_a_helper_has_its_callers_name(culprit, flag):
    result = culprit.run(build("wrappers.cu", flag, *DEBUG))
    assert set(result.arrays) == {"heights", "later", "d_pressure", "grabbed", "data", "made", "scratch"}


@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_a_helpers_last_call_has_its_own_line_in_an_optimised_build(culprit, runtime):
    fault, fill = culprit.run(build("wrappers.cu", "-O3", "-cudart", runtime, *DEBUG)).findings[::-1]
    assert place(fill["location"]) == marked("wrappers.cu", "clear")
    assert [site["function"] for site in fill["stack"]] == ["clear", "prepare", "main"]
    assert place(fault["launch"]["location"]) == marked("wrappers.cu", "launch")


def test_with_no_host_lines_and_no_dump_a_buffer_has_its_parameters_name(culprit):
    result = culprit.run(build("faults.cu", "-lineinfo"), "wild", flags=["--no-core-dump"])
    (argument, *_) = result.finding["launch"]["arguments"]
    assert result.finding["buffer"]["name"] == argument["buffer"] == argument["name"]
    assert argument["name"] in result.arrays
