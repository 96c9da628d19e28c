"""What `check` can say of kernels that it cannot rewrite: `--guard`, and the scans of `--for nan`."""

import importlib.util
import sys

import numpy as np
import pytest
from harness import DEBUG, PROGRAMS, build, marked, place

SOURCE = "unchecked.cu"
GUARD, NAN = ("--guard",), ("--for", "nan")


def check(culprit, flags, *arguments, **options):
    program = build(SOURCE, *DEBUG)
    flags = "--skip-kernel", "opaque_*", "--allow-unchecked", *flags
    return culprit("check", "--device", culprit.device, "--out", "case", *flags, "--", program, *arguments, **options)


@pytest.mark.parametrize(("scenario", "offset"), [("slack", 4000), ("before", -4), ("graph", 4000)])
def test_a_write_into_the_slack_names_its_buffer_and_launch(culprit, scenario, offset):
    result = check(culprit, GUARD, scenario)
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (1, "out-of-bounds", "error")
    assert (finding["buffer"]["name"], finding["buffer"]["bytes"], finding["access"]["offset"]) == (
        "data",
        4000,
        offset,
    )
    assert (finding["kernel"]["name"], place(finding["location"])) == ("opaque_count", marked(SOURCE, scenario))


def test_each_bad_launch_is_counted_and_its_neighbours_are_not_blamed(culprit):
    finding = check(culprit, GUARD, "slack").finding
    assert (finding["count"], finding["launch"]["number"]) == (3, 2)


def test_a_write_through_a_loaded_pointer_is_found_at_the_free(culprit):
    finding = check(culprit, GUARD, "indirect").finding
    assert (finding["buffer"]["name"], finding["access"]["offset"], "kernel" in finding) == ("data", 4008, False)
    assert "opaque_indirect" in finding["history"][-1]["what"]


@pytest.mark.exclusive
def test_a_read_past_the_end_faults_and_the_buffers_are_saved(culprit):
    result = check(culprit, [*GUARD, "--core-dump"], "page")
    finding = result.finding
    assert (finding["kernel"]["name"], place(finding["launch"]["location"])) == ("opaque_fetch", marked(SOURCE, "page"))
    assert finding["buffer"]["name"] == "data"
    assert np.array_equal(result.arrays["data"], np.arange(1024, dtype=np.float32))
    assert np.array_equal(result.arrays["result"], [0])


def test_without_a_dump_that_read_is_replayed_or_says_what_would_tell_more(culprit):
    result = check(culprit, [*GUARD, "--no-core-dump"], "page")
    assert place(result.finding["launch"]["location"]) == marked(SOURCE, "page")
    if culprit.device == "gpu":
        assert "--core-dump" in result.stderr
    else:
        assert (result.finding["evidence"], result.finding["buffer"]["name"]) == ("replayed", "data")


@pytest.mark.sim
def test_an_address_in_a_buffers_guard_names_that_buffer(culprit):
    finding = check(culprit, GUARD, "far").finding
    assert (finding["kind"], finding["buffer"]["name"], finding["access"]["offset"]) == ("out-of-bounds", "data", 6000)


def test_a_freed_buffer_stays_unmapped(culprit):
    finding = check(culprit, GUARD, "stale").finding
    assert (finding["kind"], finding["buffer"]["name"]) == ("use-after-free", "data")


@pytest.mark.parametrize("scenario", ["slack", "before", "page", "far", "indirect", "graph", "stale", "lend"])
def test_the_fixed_version_is_clean_and_the_cost_is_told(culprit, scenario):
    result = check(culprit, GUARD, scenario, "fixed")
    assert (result.status, result.stdout, result.findings) == (0, "", [])
    assert "MiB of GPU memory" in result.stderr


def test_without_guards_the_overflow_goes_unseen(culprit):
    assert check(culprit, (), "slack").findings == []


def test_calls_behave_as_without_guards(culprit):
    plain = culprit.run(build(SOURCE, *DEBUG), "calls")
    messages = [finding["message"] for finding in plain.findings]
    (culprit.folder / "case").rename(culprit.folder / "plain")
    guarded = check(culprit, GUARD, "calls")
    assert (guarded.stdout, len(messages)) == (plain.stdout, 4)
    assert [finding["message"] for finding in guarded.findings] == messages


@pytest.mark.sim
def test_a_peer_reaches_buffers_from_before_and_after_it_was_enabled(culprit):
    result = check(culprit, GUARD, "peer", env={"CULPRIT_SIM_DEVICES": "2"})
    assert (result.status, result.stdout, result.findings) == (0, "", [])


@pytest.mark.sim
def test_guards_give_way_when_memory_is_short(culprit):
    result = check(culprit, GUARD, "crowded", env={"CULPRIT_SIM_MEMORY": str(128 << 20)})
    assert (result.status, result.findings) == (0, [])
    assert any("short of memory" in gap["why"] for gap in result.report["unchecked"])


@pytest.mark.parametrize(
    ("scenario", "severity", "buffer", "offset"),
    [
        ("nan_made", "error", "roots", 0),
        ("halves", "error", "small", 12),
        ("infinite", "warning", "inverses", 32),
    ],
)
def test_the_first_launch_that_leaves_a_nan_is_named(culprit, scenario, severity, buffer, offset):
    finding = check(culprit, NAN, scenario).finding
    assert (finding["kind"], finding["severity"], "count" in finding) == ("non-finite", severity, False)
    assert (finding["buffer"]["name"], finding["access"]["offset"]) == (buffer, offset)
    assert place(finding["location"]) == marked(SOURCE, scenario)
    assert finding["launch"]["number"] == (3 if scenario == "nan_made" else 1)


@pytest.mark.parametrize("scenario", ["nan_made", "halves", "untyped", "infinite", "innocent"])
def test_old_values_constants_and_unknown_types_raise_no_alarm(culprit, scenario):
    result = check(culprit, (*NAN, *GUARD), scenario, "fixed")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy", "numba", "triton"])
def test_a_correct_framework_program_is_unchanged(culprit, framework):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    program = [sys.executable, PROGRAMS / "frameworks" / "correct.py", framework]
    result = culprit(
        "check", "--device", "gpu", "--out", "case", *GUARD, "--for", "nan,leak", "--allow-unchecked", "--", *program
    )
    assert (result.status, [finding for finding in result.findings if finding["severity"] == "error"]) == (0, [])
    assert result.stdout == culprit.usual_output(*program)
