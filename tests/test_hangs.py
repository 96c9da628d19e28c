"""`--hang-after` and SIGQUIT."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from harness import DEBUG, PROGRAMS, build, marked, place, read_until

SOURCE = "inspection.cu"


def program():
    return build(SOURCE, *DEBUG)


def waits(finding):
    calls = [thread["call"] for thread in finding["threads"] if "call" in thread]
    return {call["name"]: place(call["location"]) for call in calls}


def both_waits():
    return {"cudaDeviceSynchronize": marked(SOURCE, "wait"), "cudaStreamSynchronize": marked(SOURCE, "second_thread")}


def no_core_file():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def start_waiting(culprit, mode):
    process = culprit.start_run(program(), mode, start_new_session=True, preexec_fn=no_core_file)
    read_until(process.stdout, "waiting")
    return process


@pytest.mark.sim
def test_an_endless_kernel_gives_its_report_and_arrays(culprit):
    result = culprit.run(program(), "hang", flags=["--hang-after", "2s", "--error-exitcode", "9"])
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (9, "hang", "error")
    assert (finding["kernel"]["name"], place(finding["location"])) == ("await", marked(SOURCE, "await"))
    assert waits(finding) == both_waits()
    assert list(result.arrays)[0] == "cell"
    np.testing.assert_array_equal(result.arrays["x"], 5)


@pytest.mark.gpu
def test_a_kernel_that_outlasts_the_limit_gives_its_report_and_arrays(culprit):
    result = culprit.run(program(), "slow", flags=["--hang-after", "2s"])
    finding = result.finding
    assert (finding["kind"], finding["kernel"]["name"]) == ("hang", "await_briefly")
    assert place(finding["location"]) == marked(SOURCE, "slow")
    np.testing.assert_array_equal(result.arrays["x"], 5)


@pytest.mark.sim
def test_a_hung_child_that_ignores_sigterm_is_still_ended(culprit):
    result = culprit.run("sh", "-c", f"{program()} hang-deaf; true", flags=["--hang-after", "1s"])
    status = Path(f"/proc/{result.finding['process']['pid']}/status")
    assert result.status == 1 and (not status.exists() or "zombie" in status.read_text())


def test_a_program_that_has_not_waited_for_its_kernel_does_not_hang(culprit):
    result = culprit.run(program(), "idle", flags=["--hang-after", "1s"])
    assert (result.status, result.findings) == (0, [])


@pytest.mark.sim
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigquit_reports_before_it_ends_the_program(culprit, send):
    process = start_waiting(culprit, "hang")
    send(process.pid, signal.SIGQUIT)
    result = culprit.finish(process)
    finding = result.finding
    assert (result.status, finding["kind"], finding["kernel"]["name"]) == (-signal.SIGQUIT, "hang", "await")
    assert waits(finding) == both_waits()
    np.testing.assert_array_equal(result.arrays["x"], 5)


def test_sigquit_with_an_idle_gpu_blames_no_kernel(culprit):
    process = start_waiting(culprit, "stuck")
    process.send_signal(signal.SIGQUIT)
    finding = culprit.finish(process).finding
    assert (finding["kind"], "kernel" in finding, finding["threads"][0]["stack"][0]["function"]) == (
        "hang",
        False,
        "main",
    )


@pytest.mark.sim
def test_a_program_with_its_own_use_for_sigquit_keeps_its_status(culprit):
    process = start_waiting(culprit, "quit-handled")
    process.send_signal(signal.SIGQUIT)
    result = culprit.finish(process)
    assert (result.status, result.finding["severity"]) == (0, "warning")


@pytest.mark.parametrize("flags", [["--hang-after", "soon"], ["--rewind", "0"], ["--save-at", "step:0"]])
def test_a_bad_option_is_a_usage_error(culprit, flags):
    result = culprit.run("true", flags=flags)
    assert result.status == 2 and flags[0] in result.stderr


@pytest.mark.sim
def test_a_taichi_kernel_that_never_ends(culprit):
    pytest.importorskip("taichi")
    source = "taichi/blowup.py"
    process = culprit.start_run(sys.executable, PROGRAMS / source, "--hang", preexec_fn=no_core_file)
    read_until(process.stdout, "waiting")
    time.sleep(0.5)
    process.send_signal(signal.SIGQUIT)
    result = culprit.finish(process)
    assert (result.finding["kernel"]["name"], place(result.finding["location"])) == ("wait", marked(source, "wait"))
    assert place(result.finding["threads"][0]["stack"][0])[0] == "blowup.py"
    assert result.arrays["position"].shape == (32, 2)
