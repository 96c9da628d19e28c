"""Times programs that print one figure for each line on their stdin.

Python's speed varies from one process and one second to the next, so several processes of each sort take short turns.
"""

from __future__ import annotations

import statistics
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack

PROCESSES = 3
TURNS = 8


def ask(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.write(b"\n")


def answer(process: subprocess.Popen[bytes]) -> float:
    assert process.stdout
    for line in process.stdout:
        if line[:1].isdigit():
            return float(line)
    raise RuntimeError(f"{process.args!r} ended early")


def turn(process: subprocess.Popen[bytes]) -> float:
    ask(process)
    return answer(process)


def medians(commands: Sequence[list[str]], processes: int = PROCESSES) -> list[float]:
    """One for each command."""
    with ExitStack() as stack:
        running: list[subprocess.Popen[bytes]] = []
        # The first of each sort fills the compilers' caches for the rest.
        for batch in [list(commands), list(commands) * (processes - 1)]:
            started = [
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for command in batch
            ]
            for process in started:
                ask(stack.enter_context(process))
            for process in started:
                answer(process)
            running += started
        turns = [[turn(process) for process in running] for _ in range(TURNS)]
        # They take seconds to end, which they may as well do together.
        for process in running:
            assert process.stdin
            process.stdin.close()
    sorts = range(len(commands))
    return [statistics.median(time for row in turns for time in row[sort :: len(commands)]) for sort in sorts]
