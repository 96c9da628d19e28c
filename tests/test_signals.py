"""The program gets each signal once, however it was sent, and ignores what it would ignore without culprit."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PROGRAMS, read_until
from processes import until, until_idle


def with_children(pid):
    """A process and its children."""
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def to_the_group(culprit, _program, number):
    os.killpg(culprit, number)


def to_culprit(culprit, _program, number):
    os.kill(culprit, number)


def to_each(culprit, _program, number):
    for pid in with_children(culprit):
        os.kill(pid, number)


def to_each_backwards(culprit, _program, number):
    for pid in reversed(with_children(culprit)):
        os.kill(pid, number)


def by_name(culprit, program, number):
    """To whatever `pkill`, `pkill -f` or `pidof` would take for culprit."""
    for pid in set(with_children(culprit)) - {program}:
        process = Path(f"/proc/{pid}")
        names = [(process / "comm").read_text(), (process / "cmdline").read_text(), (process / "exe").readlink().name]
        if "culprit" in "".join(names):
            os.kill(pid, number)


def as_timeout_does(culprit, _program, number):
    # Stopped, so that no pause of this test's comes between the two.
    os.kill(culprit, signal.SIGSTOP)
    os.kill(culprit, number)
    os.killpg(culprit, number)
    os.kill(culprit, signal.SIGCONT)


def total_after(workspace, name, senders, *mode):
    process = workspace.start("run", sys.executable, PROGRAMS / "signals.py", name, *mode, start_new_session=True)
    program = int(read_until(process.stdout, "ready").split()[1])
    for send in senders:
        send(process.pid, program, getattr(signal, name))
        read_until(process.stdout, "got one")
        until_idle(process.pid)
    # It goes through culprit, and so comes after any second copy.
    process.send_signal(signal.SIGRTMAX)
    total = int(workspace.finish(process).stdout.split()[-1])
    workspace.assert_tidy()
    return total


@pytest.mark.parametrize("name", ["SIGTERM", "SIGQUIT", "SIGRTMIN"])
@pytest.mark.parametrize("send", [to_the_group, to_culprit, to_each, to_each_backwards, by_name, as_timeout_does])
def test_a_signal_arrives_once(workspace, send, name):
    assert total_after(workspace, name, [send]) == 1


@pytest.mark.parametrize("send", [to_the_group, to_culprit, to_each])
def test_a_program_that_has_left_the_group_gets_it_once(workspace, send):
    assert total_after(workspace, "SIGRTMIN", [send], "apart") == 1


def test_a_signal_to_the_group_does_not_swallow_the_next(workspace):
    senders = [to_the_group, to_culprit, to_the_group, to_the_group, to_culprit]
    assert total_after(workspace, "SIGUSR1", senders) == len(senders)


@pytest.mark.parametrize("names", [[], ["SIGPIPE"], ["SIGCHLD"], ["SIGHUP", "SIGINT", "SIGXFSZ", "SIGRTMIN"]], ids=str)
def test_what_was_ignored_or_blocked_stays_so(culprit, names):
    def prepare():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        for name in names:
            signal.signal(getattr(signal, name), signal.SIG_IGN)

    command = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
    bare = subprocess.check_output(command, preexec_fn=prepare, text=True)
    result = culprit.run(*command, preexec_fn=prepare)
    assert (result.status, result.stdout) == (0, bare)


def test_nothing_outlives_a_culprit_that_is_killed(workspace):
    process = workspace.start("run", "sh", "-c", "echo ready; read _")
    read_until(process.stdout, "ready")
    process.kill()
    until(lambda: [command[0] for command in workspace.processes().values()] == ["sh"])
    assert workspace.finish(process).status == -signal.SIGKILL
