"""`check --for leak`."""

import sys

import pytest
from harness import DEBUG, PROGRAMS, build, marked, place

SOURCE = "leaks.cu"
# Largest first.
LINES = [marked(SOURCE, name) for name in ["loop", "helper", "pinned", "managed", "pooled"]]


def program(culprit, *flags):
    """Managed memory is tested on the simulator alone."""
    return build(SOURCE, *flags, *["-DUNMANAGED"] * (culprit.device == "gpu"))


def check(culprit, *command, flags=("--for", "leak")):
    return culprit("check", "--device", culprit.device, "--out", "case", *flags, "--", *command)


@pytest.mark.parametrize(("mode", "status"), [("leaky", 0), ("fails", 4)])
def test_leaks_are_warnings_by_line(culprit, mode, status):
    result = check(culprit, program(culprit, *DEBUG), mode)
    assert result.status == status
    assert {(finding["kind"], finding["severity"]) for finding in result.findings} == {("leak", "warning")}
    assert [place(finding["location"]) for finding in result.findings] == LINES
    loop, helper, pinned, *_ = result.findings
    assert (loop["count"], loop["buffer"]["name"], "36,000 bytes" in loop["message"]) == (9, "frame", True)
    assert "2 places" in helper["notes"][0]
    assert (pinned["buffer"]["name"], pinned["buffer"]["bytes"]) == ("staging", 300)
    assert "cudaFreeHost" in pinned["help"][0]


def test_a_reset_does_not_hide_them(culprit):
    result = check(culprit, program(culprit, *DEBUG), "reset")
    assert set(LINES) <= {place(finding["location"]) for finding in result.findings}
    assert "cudaDeviceReset" in result.findings[0]["notes"][0]


def test_the_fixed_version_is_clean(culprit):
    result = check(culprit, program(culprit, *DEBUG), "fixed")
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])


def test_they_are_listed_only_when_asked_for(culprit):
    assert check(culprit, program(culprit, *DEBUG), "leaky", flags=()).findings == []


def test_a_crash_is_no_leak(culprit):
    result = check(culprit, program(culprit, *DEBUG), "crashes")
    assert result.finding["kind"] == "host-crash"
    assert [gap["what"] for gap in result.report["unchecked"]] == ["leaks"]


def test_a_program_without_lines_still_has_its_calls_told_apart(culprit):
    result = check(culprit, program(culprit), "leaky")
    assert len(result.findings) >= len(LINES)
    assert all("-g" in finding["help"][-1] for finding in result.findings)


def test_a_frameworks_memory_is_no_leak(culprit):
    result = check(culprit, sys.executable, PROGRAMS / "taichi" / "dense.py")
    assert (result.status, result.findings) == (0, [])
