"""fork, exec and daemons, programs that close descriptors, and culprit as a container's first process."""

import json
import os
import signal
import sys

import pytest
from harness import read_until
from processes import until, until_idle
from stress import VERBS, is_the_wild_store, needs_namespaces, program

# The status when part of a run was lost.
LOST = {"run": 0, "check": 125}


@pytest.mark.parametrize("verb", VERBS)
def test_children_are_started_in_every_way_while_another_thread_launches(workspace, verb):
    result = workspace.run(verb, program(), "spawn", 4, "fault")
    assert (result.stdout.splitlines()[:2], result.report["unchecked"]) == (["0 failures", "7"], [])
    assert is_the_wild_store(result.finding)
    workspace.assert_tidy()


def test_a_process_that_faults_before_and_after_an_exec_keeps_both_apart(workspace):
    result = workspace.run("run", program(), "again", "fault")
    assert (result.status, result.stdout.split(), result.report["unchecked"]) == (3, ["7", "failed"] * 2, [])
    assert [finding["access"]["offset"] for finding in result.findings] == [(4 << 28) + 4, 4 << 28]
    assert len({finding["replay"] for finding in result.findings}) == len(list(result.case.glob("calls-*"))) == 2
    replayed = json.loads(workspace.culprit("replay", "case", "--device", "sim", "--format", "json").stdout)
    assert replayed["findings"][0]["access"]["offset"] == (4 << 28) + 4
    workspace.assert_tidy()


def test_a_daemon_is_watched_while_the_program_runs(workspace):
    # `cat` ends when the daemon closes its output.
    result = workspace.run("run", "sh", "-c", '"$0" daemon fault | cat', program())
    assert (result.status, result.stdout.split(), is_the_wild_store(result.finding)) == (
        1,
        ["waiting", "7", "failed"],
        True,
    )
    workspace.assert_tidy()


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_process_that_outlives_the_program_runs_on_and_the_report_says_so(workspace, verb, when):
    """`when` it first uses CUDA."""
    # It ends once the other has said that it waits.
    script = 'exec 3<&0; exec 4< <("$0" "$1" <&3); read _ <&4; cat <&4 &'
    process = workspace.start(verb, "bash", "-c", script, program(), "hold" if when == "before" else "late")
    until(lambda: process.poll() is not None)
    result = workspace.finish(process)
    assert (result.status, result.stdout.split(), result.findings) == (LOST[verb], ["7", "done"], [])
    assert "still running" in result.report["unchecked"][0]["why"] and "never used" not in result.stderr
    workspace.assert_tidy()


@pytest.mark.parametrize("mode", ["close-first", pytest.param("mute", marks=pytest.mark.sim)])
def test_a_program_that_closes_its_descriptors_first_is_recorded(workspace, mode):
    result = workspace.run("run", program(), mode, "fault")
    assert (result.status, is_the_wild_store(result.finding), result.arrays["x"][1]) == (3, True, 7)


@pytest.mark.sim
@pytest.mark.parametrize("verb", VERBS)
def test_descriptors_that_the_program_has_taken_over_are_left_alone(workspace, verb):
    process = workspace.start(verb, program(), "take", 1000)
    assert [read_until(process.stdout, "") for _ in range(2)] == ["1007\n", "0 harmed\n"]
    until_idle(process.pid)
    result = workspace.finish(process)
    assert (result.status, result.findings) == (LOST[verb], [])
    assert any("closed" in gap["why"] for gap in result.report["unchecked"])
    workspace.assert_tidy()


@pytest.mark.parametrize("number", [signal.SIGRTMIN + 3, signal.SIGPWR, signal.SIGWINCH])
def test_a_containers_own_stop_signal_is_passed_on(workspace, number):
    code = f"from signal import *; pthread_sigmask(0, [{number:d}]); print('ready'); sigwait([{number:d}]); exit(17)"
    process = workspace.start("run", sys.executable, "-uc", code)
    read_until(process.stdout, "ready")
    process.send_signal(number)
    assert workspace.finish(process).status == 17


@pytest.fixture
def container():
    """Options that make culprit process 1, with Docker's `/dev/shm`."""
    script = 'mount -t tmpfs -o size=64m,noexec none /dev/shm && exec "$@"'
    return {"before": [*needs_namespaces("--pid", "--kill-child", "--mount-proc"), "sh", "-c", script, "sh"]}


@pytest.mark.parametrize("verb", VERBS)
def test_in_a_container_snapshots_and_arrays_need_no_room_in_dev_shm(workspace, container, verb):
    script = 'echo $PPID; cat /dev/zero > /dev/shm/full 2> /dev/null; exec "$0" steps 20 fault'
    result = workspace.run(verb, "sh", "-c", script, program(), flags=["--save-at", "add:5"], **container)
    assert (result.stdout.split()[0], is_the_wild_store(result.finding)) == ("1", True)
    assert (result.arrays["large"][0], len(result.report["snapshots"]), result.report["unsaved"]) == (20, 2, [])
    workspace.assert_tidy()


def test_in_a_container_orphans_are_reaped(workspace, container):
    script = "for _ in $(seq 20); do id=$(true & echo $!); while [ -e /proc/$id ]; do sleep 0.01; done; done; exit 5"
    assert workspace.run("run", "sh", "-c", script, **container).status == 5


def test_in_a_container_sigterm_ends_the_program_and_shows_in_the_status(workspace, container):
    process = workspace.start("run", program(), "hold", **container)
    read_until(process.stdout, "waiting")
    (first,) = [pid for pid, command in workspace.processes().items() if command[1] == "run"]
    os.kill(first, signal.SIGTERM)
    until(lambda: process.poll() is not None)
    result = workspace.finish(process)
    assert (result.status, result.report["exit"]) == (128 + signal.SIGTERM, {"signal": signal.SIGTERM})
    workspace.assert_tidy()
