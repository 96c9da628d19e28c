"""The part of `check --for race` that looks at streams."""

import pytest
from harness import DEBUG, build, line, marked, place

SOURCE = "stream_races.cu"
# Each with its buffer, and the offset of the first byte that both touch.
ERRORS = {
    "copies": ("data", 3996),
    "rows": ("data", 124),
    "staging": ("pinned", 0),
    "download": ("data", 0),
    "non_blocking": ("data", 0),
    "early_event": ("data", 0),
    "threads": ("data", 0),
    "chunks": ("data", 4096),
    "large": ("large", 1200004),
    "interleaved": ("data", 400),
    "in_struct": ("data", 240),
    "freed": ("scratch", 0),
    "branches": ("data", 0),
    "after_graph": ("data", 0),
    "overwritten": ("data", 0),
}
WARNINGS = {"same_value": "same values", "conditional": "depends on the data", "scattered": "which bytes"}
VARIABLES_SOURCE = "variable_races.cu"
VARIABLES = {
    "shared": "gain",
    "rewritten": "gain",
    "not_arrived": "offsets",
    "kernels": "last",
    "before_any_launch": "gain",
    "before_first_launch": "gain",
}


def check(culprit, *arguments, built=DEBUG, flags=("--for", "race"), source=SOURCE):
    program = build(source, *built)
    return culprit("check", "--device", culprit.device, "--out", "case", *flags, "--", program, *arguments)


def test_both_launches_and_both_accesses_are_named(culprit):
    result = check(culprit, "kernels")
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (1, "data-race", "error")
    assert (place(finding["location"]), finding["kernel"]["name"]) == (marked(SOURCE, "consume"), "wave")
    assert all(f"{SOURCE}:{line(SOURCE, name)}" in result.words for name in ["produce", "written", "waved"])
    assert "cudaStreamWaitEvent" in result.words


@pytest.mark.parametrize("scenario", ERRORS)
def test_unordered_accesses_to_the_same_bytes_are_an_error(culprit, scenario):
    finding = check(culprit, scenario).finding
    assert (finding["kind"], finding["severity"]) == ("data-race", "error")
    assert place(finding["location"]) == marked(SOURCE, scenario)
    assert (finding["buffer"]["name"], finding["access"]["offset"]) == ERRORS[scenario]


@pytest.mark.parametrize("scenario", WARNINGS)
def test_a_race_that_is_not_certain_to_matter_is_a_warning(culprit, scenario):
    result = check(culprit, scenario)
    assert (result.status, result.finding["kind"], result.finding["severity"]) == (0, "data-race", "warning")
    assert place(result.finding["location"]) == marked(SOURCE, scenario)
    assert WARNINGS[scenario] in result.words


@pytest.mark.parametrize("built", [DEBUG, ("-g", "-G")], ids=["optimised", "debug"])
@pytest.mark.parametrize("scenario", ["kernels", *ERRORS, *WARNINGS, "ordered"])
def test_the_fixed_version_is_clean(culprit, scenario, built):
    result = check(culprit, scenario, "fixed", built=built)
    launches_nothing = scenario in ("copies", "rows", "staging", "freed")
    assert (result.status, result.findings) == (125 if launches_nothing else 0, [])


@pytest.mark.parametrize("scenario", ["download", "in_struct", "chunks"])
def test_a_debug_build_is_as_certain(culprit, scenario):
    finding = check(culprit, scenario, built=("-g", "-G")).finding
    assert (finding["severity"], finding["access"]["offset"]) == ("error", ERRORS[scenario][1])


def test_a_kernel_that_cannot_be_read_gives_only_a_warning(culprit):
    result = check(culprit, "download", flags=("--for", "race", "--skip-kernel", "fill"))
    assert (result.finding["severity"], place(result.finding["location"])) == ("warning", marked(SOURCE, "download"))


def test_streams_are_looked_at_only_when_asked_for(culprit):
    assert check(culprit, "copies", flags=()).findings == []


@pytest.mark.parametrize("scenario", VARIABLES)
def test_a_variable_that_two_streams_use_is_one_error(culprit, scenario):
    finding = check(culprit, scenario, source=VARIABLES_SOURCE).finding
    assert (finding["kind"], finding["severity"]) == ("data-race", "error")
    assert place(finding["location"]) == marked(VARIABLES_SOURCE, scenario)
    assert finding["buffer"]["name"] == VARIABLES[scenario]
    assert all(advice in "\n".join(finding["help"]) for advice in ["cudaStreamWaitEvent", "kernel argument"])


@pytest.mark.parametrize("words", [*(f"{name} order" for name in VARIABLES), "shared argument", "apart"])
def test_a_variable_that_is_used_in_order_or_by_parts_is_clean(culprit, words):
    result = check(culprit, *words.split(), source=VARIABLES_SOURCE)
    assert (result.status, result.findings) == (0, [])
