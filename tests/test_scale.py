"""Very many allocations, launches, threads and processes, and too few descriptors.

CULPRIT_TEST_LAUNCHES=10000000 makes the flood of launches its full size.
"""

import os
import resource

import numpy as np
import pytest
from harness import TIMEOUT, read_until
from processes import status, until_idle
from stress import VERBS, is_the_wild_store, program

LAUNCHES = int(os.environ.get("CULPRIT_TEST_LAUNCHES", 320_000))
FAILED = {"run": (3, "failed"), "check": (1, "done")}


def descriptors(most):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))}


def ending(result):
    return result.status, result.stdout.split()[-1]


@pytest.mark.parametrize("verb", VERBS)
def test_a_hundred_thousand_live_allocations_need_no_descriptors(workspace, verb):
    result = workspace.run(verb, program(), "many", 100_000, "fault", flags=["--save-limit", "64K"], **descriptors(64))
    assert (result.stdout.split()[:3], ending(result)) == (["100000", "100", "7"], FAILED[verb])
    assert is_the_wild_store(result.finding) and result.arrays["x"][1] == 7
    assert (result.case / "report.json").stat().st_size < 1 << 20 and len(result.stderr.splitlines()) < 100
    workspace.assert_tidy()


@pytest.mark.parametrize("verb", VERBS)
def test_virtual_allocations_up_to_the_descriptor_limit(workspace, verb):
    result = workspace.run(verb, program(), "virtual", 100, "fault", **descriptors(64))
    (finding,) = [finding for finding in result.findings if "kernel" in finding]
    assert (ending(result), finding["kernel"]["name"], result.report["unsaved"]) == (FAILED[verb], "wild", [])
    # Mappings that happen to touch are one array.
    assert sum(array.nbytes for array in result.arrays.values()) >> 21 == int(result.stdout.split()[0]) > 40
    workspace.assert_tidy()


@pytest.mark.parametrize("verb", VERBS)
def test_a_program_that_has_used_up_its_descriptors_is_still_rescued(workspace, verb):
    result = workspace.run(verb, program(), "hoard", "fault", **descriptors(64))
    assert (result.finding["severity"], result.report["unsaved"]) == ("error", [])
    # A real driver cannot open its compiler then, nor its dump, and may let the wait succeed.
    if workspace.culprit.device == "sim" or (verb == "check" and not result.report["unchecked"]):
        assert (ending(result), result.finding["kernel"]["name"]) == (FAILED[verb], "wild")
    assert sorted(np.frombuffer(array, np.int32)[1] for array in result.arrays.values()) == [5, 5, 5, 7]


@pytest.mark.sim
@pytest.mark.parametrize("most", range(8, 32, 3))
def test_too_few_descriptors_give_the_right_result_or_a_refusal(workspace, most):
    result = workspace.run("check", program(), "plain", **descriptors(most))
    assert (result.status, result.stdout) in [(0, "7\ndone\n"), (125, "")] and "panicked" not in result.stderr
    assert all(report["findings"] == [] for report in workspace.assert_tidy())


@pytest.mark.sim
def test_more_processes_than_the_supervisor_has_descriptors_for(workspace):
    process = workspace.start(
        "run", "sh", "-c", 'for _ in $(seq 16); do "$0" hold <&3 & done 3<&0; wait', program(), **descriptors(48)
    )
    for _ in range(16):
        read_until(process.stdout, "waiting")
    result = workspace.finish(process, stdin="")
    assert (result.status, sorted(result.stdout.split()), result.findings) == (0, ["7"] * 16 + ["done"] * 16, [])
    assert any("descriptors" in gap["why"] or "open files" in gap["why"] for gap in result.report["unchecked"])


def peaks(workspace, verb, mode, count, sign):
    """The most memory that the supervisor and the program have used, in MiB, and the result of a fault after that."""
    process = workspace.start(verb, program(), mode, count, "fault", out=f"case-{count}")
    read_until(process.stdout, sign, TIMEOUT + count / 1000)
    until_idle(process.pid)
    (child,) = [pid for pid in workspace.processes() if pid != process.pid]
    used = np.array([int(status(pid, "VmHWM")) for pid in [process.pid, child]]) / 1024
    result = workspace.finish(process)
    result.case = workspace.folder / f"case-{count}"
    print(f"{count} {mode}: {used} MiB")
    return used, result


@pytest.mark.parametrize("verb", VERBS)
def test_a_flood_of_launches_from_sixteen_threads_takes_no_more_memory(workspace, verb):
    # By then the ring has been round once, and the supervisor has begun to forget.
    early, _ = peaks(workspace, verb, "flood", 160_000, "160000")
    late, result = peaks(workspace, verb, "flood", LAUNCHES, str(LAUNCHES))
    assert (ending(result), is_the_wild_store(result.finding), result.report["unchecked"]) == (FAILED[verb], True, [])
    # The driver's own queues take more or less, as the threads happen to run.
    assert all(late < early + np.array([16, 64]))
    assert verb == "run" or result.report["coverage"] == {"launches": LAUNCHES + 2, "checked": LAUNCHES + 2}


@pytest.mark.parametrize("verb", VERBS)
def test_threads_that_come_and_go_take_no_more_memory(workspace, verb):
    early, _ = peaks(workspace, verb, "threads", 100, "waiting")
    late, result = peaks(workspace, verb, "threads", 4000, "waiting")
    assert is_the_wild_store(result.finding) and all(late < early + 16)
