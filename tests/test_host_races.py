"""The part of `check --for race` that looks at the host's own accesses and frees."""

import pytest
from harness import DEBUG, build, line, marked, place

SOURCE = "host_races.cu"
OPTIMISED = (*DEBUG, "-O2")
# Each with its buffer, the offset that the host touched first if that is sure, and the line that queued the work.
ERRORS = {
    "read_early": ("pinned", 1020, "download"),
    "finished_long_ago": ("pinned", 0, "download"),
    "overwritten": ("pinned", None, "download"),
    "other_stream": ("pinned", 4, "download"),
    "early_event": ("pinned", 8, "download"),
    "one_too_far": ("pinned", 400, "download"),
    "rows": ("pinned", 256, None),
    "registered": ("plain", 16396, "download"),
    "registered_start": ("plain", 0, "download"),
    "converged": ("pinned", 0, "download"),
    "other_thread": ("pinned", 16, "download"),
    "saved": ("pinned", 0, "download"),
    "loaded": ("pinned", 8000, "download"),
    "host_function": ("pinned", 20, "download"),
    "mapped": ("pinned", 16380, "produce"),
    "mapped_input": ("pinned", 252, None),
    "middle": ("large", 1200004, "produce"),
    "total": ("pinned", 0, None),
    "graph_copy": ("pinned", 24, "download"),
    "graph_kernel": ("pinned", 28, "produce"),
    "pool": ("scratch", None, "produce"),
    "after_pool_free": ("pinned", 32, "download"),
    "blocked": ("pinned", 52, "download"),
    "managed_result": ("shared", 36, "produce"),
    "managed_input": ("shared", 40, None),
    "managed_overlap": ("shared", 12000, "produce"),
    "managed_variable": ("large_count", 0, None),
}
REWRITTEN_SOURCES = ["refilled", "graph_source"]
WARNINGS = {
    "freed": "does not promise",
    "conditional": "depends on the data",
    "scattered": "which bytes",
    "held_back": "a host function comes before",
    "peeked": "may be watching",
}
CORRECT = [
    *["double_buffered", "both_read", "waits", "host_functions", "flags", "gate", "other_elements", "managed_parts"],
    *["system_calls", "neighbours", "registered_for_kernels", "signals", "forked"],
]


def cases(scenarios):
    """Managed memory is used only on the simulator. So is a fork, since a driver may keep its pages from the child."""
    return [pytest.param(name, marks=[pytest.mark.sim] * name.startswith(("managed", "forked"))) for name in scenarios]


def check(culprit, *arguments, built=DEBUG, flags=("--for", "race")):
    built += ("-DMANAGED_VARIABLES",) * (arguments[0] == "managed_variable")
    result = culprit(
        "check", "--device", culprit.device, "--out", "case", *flags, "--", build(SOURCE, *built), *arguments
    )
    assert result.stdout == "went on\n"
    return result


def names(result, mark):
    return f"{SOURCE}:{line(SOURCE, mark)}" in result.words


@pytest.mark.parametrize("scenario", cases(ERRORS))
def test_an_access_before_the_wait_is_an_error_at_the_hosts_line(culprit, scenario):
    result, (buffer, offset, queued) = check(culprit, scenario), ERRORS[scenario]
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (1, "data-race", "error")
    assert place(finding["location"]) == marked(SOURCE, scenario)
    assert finding["buffer"]["name"] == buffer
    assert offset is None or finding["access"]["offset"] == offset
    assert queued is None or names(result, queued)


@pytest.mark.parametrize("scenario", REWRITTEN_SOURCES)
def test_a_source_that_is_rewritten_is_an_error_at_the_copy(culprit, scenario):
    result = check(culprit, scenario)
    assert (result.status, result.finding["kind"], result.finding["buffer"]["name"]) == (1, "data-race", "pinned")
    assert place(result.finding["location"]) == marked(SOURCE, "upload")
    assert names(result, scenario)


def test_a_source_with_no_page_of_its_own_is_found_by_what_has_changed(culprit):
    finding = check(culprit, "registered_small").finding
    assert (finding["severity"], place(finding["location"])) == ("error", marked(SOURCE, "upload"))
    assert (finding["buffer"]["name"], finding["access"]["offset"]) == ("plain", 12)


def test_a_kernels_own_line_is_named(culprit):
    result = check(culprit, "mapped")
    assert result.finding["kernel"]["name"] == "fill" and names(result, "written")


@pytest.mark.parametrize("scenario", WARNINGS)
def test_what_is_not_certain_is_a_warning(culprit, scenario):
    result = check(culprit, scenario)
    assert (result.status, result.finding["kind"], result.finding["severity"]) == (0, "data-race", "warning")
    assert place(result.finding["location"]) == marked(SOURCE, scenario)
    assert WARNINGS[scenario] in result.words


@pytest.mark.parametrize("scenario", cases([*ERRORS, *REWRITTEN_SOURCES, "registered_small", *WARNINGS]))
def test_the_version_that_waits_is_clean(culprit, scenario):
    result = check(culprit, scenario, "wait")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.parametrize(
    "scenario, advice, cure",
    [
        ("read_early", "cudaStreamSynchronize", "wait"),
        ("read_early", "cudaEventSynchronize", "event"),
        ("refilled", "in another buffer", "another"),
        ("host_function", "queue the host function after", "stream"),
        ("pool", "cudaFreeAsync", "stream"),
    ],
)
def test_the_advice_cures_it(culprit, scenario, advice, cure):
    assert advice in "\n".join(check(culprit, scenario).finding["help"])
    (culprit.folder / "case").rename(culprit.folder / "before")
    result = check(culprit, scenario, cure)
    assert (result.status, result.findings) == (0, [])


@pytest.mark.parametrize("built", [DEBUG, OPTIMISED], ids=["plain", "optimised"])
@pytest.mark.parametrize("scenario", cases(CORRECT))
def test_a_correct_program_runs_as_it_does_alone_and_is_clean(culprit, scenario, built):
    result = check(culprit, scenario, built=built)
    assert (result.status, result.findings) == (0, [])


def test_data_that_is_read_after_a_look_at_its_flag_is_no_error(culprit):
    result = check(culprit, "after_a_peek")
    assert (result.status, {finding["severity"] for finding in result.findings}) == (0, {"warning"})


def test_pages_that_were_left_open_are_admitted(culprit):
    gaps = check(culprit, "blocked", "wait").report["unchecked"]
    assert any("blocks SIGSEGV" in gap["why"] for gap in gaps)


def test_all_includes_it_and_a_plain_check_does_not(culprit):
    assert check(culprit, "read_early", flags=()).findings == []
    (culprit.folder / "case").rename(culprit.folder / "before")
    errors = [it for it in check(culprit, "read_early", flags=("--for", "all")).findings if it["severity"] == "error"]
    assert [place(error["location"]) for error in errors] == [marked(SOURCE, "read_early")]


@pytest.mark.sim
def test_with_the_managed_check_too_both_rules_are_reported(culprit):
    findings = check(culprit, "managed_result", flags=("--for", "race,managed")).findings
    assert sorted(finding["kind"] for finding in findings) == ["data-race", "managed-access"]


@pytest.mark.sim
def test_a_program_with_system_wide_atomics_keeps_its_managed_memory(culprit):
    result = culprit(
        "check", "--device", "sim", "--out", "case", "--for", "race", "--", build("system_atomics.cu", *DEBUG)
    )
    assert (result.status, result.findings, result.stdout) == (0, [], "512\n")
    assert "need real managed memory" in str(result.report["unchecked"])
