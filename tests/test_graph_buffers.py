"""Plain `check` on a graph that outlives one of its buffers."""

import pytest
from harness import DEBUG, build, line, marked, place

SOURCE = "graph_buffers.cu"
COPIES = ["source", "target", "fill", "early", "built", "on_device"]


def check(culprit, *arguments):
    return culprit("check", "--device", culprit.device, "--out", "case", "--", build(SOURCE, *DEBUG), *arguments)


@pytest.mark.parametrize("scenario", COPIES)
def test_a_copy_of_freed_memory_is_found_at_its_line_and_the_driver_survives(culprit, scenario):
    result = check(culprit, scenario)
    finding = result.finding
    assert (result.status, result.stdout) == (1, "went on\n")
    assert (finding["kind"], finding["severity"]) == ("use-after-free", "error")
    assert place(finding["location"]) == marked(SOURCE, scenario)
    assert finding["buffer"]["name"] == ("table" if scenario == "on_device" else "staging")
    assert f"{SOURCE}:{line(SOURCE, 'launched')}" in result.words
    assert "keep the buffer" in result.words and "cudaGraphExecUpdate" in result.words


def test_a_kernel_is_found_though_the_address_would_have_been_used_again(culprit):
    finding = check(culprit, "kernel").finding
    assert (finding["kind"], place(finding["location"])) == ("use-after-free", marked(SOURCE, "kernel"))
    assert place(finding["buffer"]["freed"]) == marked(SOURCE, "freed")


@pytest.mark.parametrize(
    "scenario, cure",
    [*((name, "keep") for name in [*COPIES, "kernel"]), ("source", "update"), ("kernel", "update"), ("built", "node")],
)
def test_the_advice_cures_it(culprit, scenario, cure):
    result = check(culprit, scenario, cure)
    assert (result.status, result.stdout, result.findings) == (0, "went on\n", [])
