"""Saving the arrays."""

import os
import re
import signal
import stat
import subprocess

import numpy as np
import pytest
from harness import DEBUG, build, read_until
from processes import start_held_rescue, until_idle


def program():
    return build("rescue.cu", *DEBUG)


def counting(count):
    return np.arange(count) % 2000


def unsaved(result):
    return {entry["name"]: entry["why"] for entry in result.report["unsaved"]}


def files(result):
    return sorted(path.name for path in (result.case / "arrays").iterdir())


def test_every_kind_of_memory_is_saved_with_its_type(culprit):
    result = culprit.run(program(), "kinds")
    arrays = result.arrays
    assert list(arrays)[:2] == ["position", "cells"], "the source of the index comes first, and then the target"
    for name, dtype in [("pooled", "float64"), ("pinned", "int16"), ("halves", "float16")]:
        assert arrays[name].dtype == dtype
        np.testing.assert_array_equal(arrays[name], counting(1000))
    assert arrays["pitched"].shape[0] == 8
    np.testing.assert_array_equal(arrays["pitched"].ravel(), counting(arrays["pitched"].size))
    (mapped,) = [array for array in arrays.values() if array.nbytes == 4 << 20]
    np.testing.assert_array_equal(mapped, counting(1 << 20))
    assert arrays["particles"].dtype == np.uint8
    np.testing.assert_array_equal(arrays["particles"].view(np.int32)[1::2], np.arange(1000))
    assert "gone" not in arrays and "gone" not in unsaved(result)


@pytest.mark.sim
def test_managed_memory_is_saved(culprit):
    np.testing.assert_array_equal(culprit.run(program(), "managed").arrays["managed"], counting(1000))


def test_summaries_reach_the_finding(culprit):
    result = culprit.run(program(), "plain")
    (entry,) = [entry for entry in result.report["arrays"] if entry["name"] == "position"]
    summary = entry["summary"]
    assert (entry["shape"], summary["nan"], summary["inf"], summary["first_bad"]) == ([1000, 3], 12, 1, 777 * 3 + 1)
    assert (summary["min"]["value"], summary["max"]["value"]) == (0, 999)
    assert re.search(r"the index came from `position\[7\d\d\]` = \(.*(NaN|Inf)", result.words)


def test_a_large_array_is_whole_and_the_case_is_private(culprit):
    result = culprit.run(program(), "plain", 100)
    np.testing.assert_array_equal(result.arrays["large"], counting((100 << 18) + 1))
    for path in [result.case, *result.case.rglob("*")]:
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), path


def test_the_budget_goes_to_the_launchs_own_buffers(culprit):
    result = culprit.run(program(), "plain", 2, flags=["--save-limit", "13K"])
    assert files(result) == ["cells.npy", "position.npy"]
    assert set(unsaved(result)) == {"particles", "large"} and "--save-limit" in unsaved(result)["large"]


@pytest.mark.exclusive
def test_a_card_that_is_nearly_full(culprit):
    result = culprit.run(program(), "full", flags=["--save-limit", "100M"])
    assert (result.arrays["position"][5, 0], set(unsaved(result))) == (5, {"ballast"})


@pytest.mark.parametrize(("mode", "status"), [("abort", -signal.SIGABRT), ("exit", 7)])
def test_another_thread_that_ends_the_program_waits(culprit, mode, status):
    process = start_held_rescue(culprit, program(), mode, 1, stdin=subprocess.PIPE)
    print(file=process.stdin, flush=True)
    read_until(process.stdout, "ending")
    result = culprit.finish(process)
    assert (result.status, result.finding["kernel"]["name"], unsaved(result)) == (status, "bin", {})
    assert result.arrays["large"][-1] == counting((1 << 18) + 1)[-1]


def test_a_schedulers_sigterm_lets_the_rescue_finish(culprit):
    process = start_held_rescue(culprit, program(), "linger", 1, start_new_session=True)
    os.killpg(process.pid, signal.SIGTERM)
    until_idle(process.pid)
    result = culprit.finish(process)
    assert (result.status, unsaved(result)) == (-signal.SIGTERM, {})
    assert result.arrays["position"][5, 0] == 5 and "large" in result.arrays


def test_an_interrupt_skips_the_rest_and_leaves_no_half_file(culprit):
    process = start_held_rescue(culprit, program(), "linger", 1)
    process.send_signal(signal.SIGINT)
    until_idle(process.pid)
    result = culprit.finish(process)
    assert (result.status, result.finding["kernel"]["name"]) == (-signal.SIGINT, "bin")
    assert "told to stop" in unsaved(result)["large"]
    assert files(result) == sorted(f"{name}.npy" for name in result.arrays)


@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_killed_supervisor_leaves_the_program_its_error(culprit, moment):
    delay = "read go; " if moment == "before" else ""
    process = culprit.start_run("sh", "-c", f"echo started; {delay}{program()} plain 50; echo $?", stdin=-1)
    read_until(process.stdout, "started")
    if moment == "during":
        read_until(process.stderr, "saving")
    process.kill()
    process.wait()
    result = culprit.finish(process, stdin="go\n")
    *_, error, status = result.stdout.split()
    assert (error in {"cudaErrorIllegalAddress", "cudaErrorInvalidAddressSpace"}, status) == (True, "3")
    if moment == "during":
        assert result.finding["kernel"]["name"] == "bin"
        for file in result.case.glob("arrays/*.npy"):
            np.load(file)
