"""SIGKILL at a random moment. Whenever it lands, the outcome must hold. `--repeat` tries more moments."""

import random
import signal
import time

import pytest
from harness import read_until
from processes import until
from stress import VERBS, needs_unnamed_files, program

STEPS = 60
OUTPUT = ["working", str(STEPS), "347"]
REWIND = ["--rewind", "1ms"]
# The flags, what shows that the phase has come, and the longest to wait after that, in seconds.
PHASES = {
    "start": ([], "", 0.1),
    "running": ([], "working", 0.1),
    "snapshot": (REWIND, "working", 0.1),
    "rescue": ([], "arrays", 0.05),
    "snapshot-files": (REWIND, "snapshots", 0.03),
    "replay": ([], "replay/*.json", 0.3),
}
# That replay's kernel never ends, which is not for a real GPU.
REPLAY = pytest.param("run", "replay", marks=pytest.mark.sim)
CASES = [*((verb, phase) for verb in VERBS for phase in PHASES if phase != "replay"), REPLAY]

# On a real GPU, these kills could cost some other process its work.
pytestmark = [pytest.mark.repeated, pytest.mark.exclusive]


@pytest.fixture
def reach(workspace, request):
    """Starts the program, and returns at a moment that the test's name decides."""
    needs_unnamed_files(workspace.folder)

    def reach(verb, phase, replay_limit):
        flags, sign, longest = PHASES[phase]
        flags = [*flags, "--replay-limit", replay_limit]
        process = workspace.start(
            verb, program(), "steps", STEPS, "endless" if phase == "replay" else "fault", flags=flags
        )
        if sign == "working":
            read_until(process.stdout, sign)
        elif sign:
            until(lambda: list(workspace.folder.glob(f"case/{sign}")) or process.poll() is not None)
        time.sleep(random.Random(request.node.name).uniform(0, longest))
        return process

    return reach


def is_a_helper(command):
    return "rescue-worker" in command or "replay-program" in command


@pytest.mark.parametrize(("verb", "phase"), CASES)
def test_the_program_outlives_its_supervisor(workspace, reach, verb, phase):
    process = reach(verb, phase, "1h")
    process.kill()
    output = workspace.finish(process).stdout.split()
    # A kernel that was already rewritten keeps its checks, and so does not fault.
    endings = [[*OUTPUT[1:], last] for last in (["failed", "done"] if verb == "check" else ["failed"])]
    assert output[-3:] in endings or (phase, output) == ("start", [])
    for report in workspace.assert_tidy():
        assert "exit" in report or "the rest of the run" in [gap["what"] for gap in report["unchecked"]]
        assert PHASES[phase][1] in ["", "working"] or report["findings"][0]["kernel"]["name"] == "wild"


@pytest.mark.parametrize(("verb", "phase"), CASES)
def test_the_supervisor_outlives_its_program(workspace, reach, verb, phase):
    process = reach(verb, phase, "1s")
    workspace.kill(lambda command: command[0] == str(program()))
    result = workspace.finish(process)
    assert result.status in [-signal.SIGKILL, 3 if verb == "run" else 1] and "panicked" not in result.stderr
    (report,) = workspace.assert_tidy()
    assert "exit" in report and [finding["kernel"]["name"] for finding in report["findings"]] in [[], ["wild"]]
    assert PHASES[phase][1] in ["", "working"] or report["findings"]


@pytest.mark.parametrize(("verb", "phase"), [("run", "rescue"), ("check", "rescue"), REPLAY])
def test_both_outlive_a_helper(workspace, reach, verb, phase):
    process = reach(verb, phase, "1s")
    workspace.kill(is_a_helper)
    result = workspace.finish(process)
    assert (result.status, result.stdout.split()[:3]) == (3 if verb == "run" else 1, OUTPUT)
    (report,) = workspace.assert_tidy()
    assert result.finding["kernel"]["name"] == "wild" and len(report["arrays"] + report["unsaved"]) == 2
