"""PyTorch's device-side asserts read like the CPU's IndexError. These kernels are mocks, so PyTorch is not needed."""

import pytest
from harness import DEBUG, build, marked, place

SOURCE = "indices.cu"


@pytest.mark.parametrize(
    ("scenario", "message", "note"),
    [
        ("strided", "index 100 is out of bounds for a dimension with size 100", "`indices[2]` is 100"),
        ("loss", "target -1 is out of bounds for 10 classes", "`labels[2]` is -1, and valid targets are 0 to 9, or"),
        ("subscript", "index -3 is out of bounds for a dimension with size 2", "[2]` is -3, and valid indices are -2"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--no-core-dump"], ["--save-limit", "0"]], ids=" ".join)
def test_the_bad_index_is_found_in_the_rescued_memory(culprit, scenario, message, note, flags):
    result = culprit.run(build(SOURCE, *DEBUG, "-std=c++17"), scenario, flags=flags)
    assert (result.finding["kind"], result.finding["message"]) == ("device-assert", f"IndexError: {message}")
    assert note in result.words
    assert place(result.finding["location"]) == marked(SOURCE, scenario)
    assert (result.finding["buffer"]["name"] in result.arrays) == ("0" not in flags)


def test_another_assertion_of_the_same_kernel_is_not_put_down_to_an_index(culprit):
    result = culprit.run(build(SOURCE, *DEBUG, "-std=c++17"), "other")
    assert "input != nullptr" in result.finding["message"] and "IndexError" not in result.stderr
