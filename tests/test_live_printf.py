"""`culprit check --live-printf`."""

import pytest
from harness import DEBUG, build, read_until


def start(culprit, mode, *flags):
    program = build("printing.cu", *DEBUG)
    return culprit.start("check", "--device", culprit.device, "--out", "case", *flags, "--", program, mode)


def test_every_format_prints_as_it_does_without(culprit):
    live, usual = [culprit.finish(start(culprit, "formats", *flags)) for flags in [["--live-printf"], []]]
    # A line that is too long goes the usual way, and may lose its place.
    assert (live.status, sorted(live.stdout.splitlines()), live.findings) == (0, sorted(usual.stdout.splitlines()), [])
    assert "pi=3.142 1.000000e-30      right| 34359738368\n" in live.stdout and "x" * 2000 in live.stdout


def test_no_line_is_lost_or_out_of_place(culprit):
    first, *lines, last = culprit.finish(start(culprit, "many", "--live-printf")).stdout.splitlines()
    assert (first, sorted(lines), last) == ("before", sorted(f"thread {number}" for number in range(512)), "after")


@pytest.mark.sim
def test_a_kernel_that_never_ends_is_heard(culprit):
    process = start(culprit, "endless", "--live-printf")
    read_until(process.stdout, "waiting on 120")
    process.terminate()
    assert "after" not in culprit.finish(process).stdout
