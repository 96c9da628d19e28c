"""What a recorded call pays for its Python frames: `culprit run --device sim -- python python_frames.py`.

It times one of the interposer's functions that records a stack, under few frames and under many. It needs no GPU.
"""

from __future__ import annotations

import ctypes
import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable

CALLS, ROUNDS, FRAMES = 2000, 101, 50

record = ctypes.PyDLL(os.environ["CULPRIT_LIBRARY"]).culprit_block_freed


def measure() -> float:
    start = time.thread_time()
    deque(map(record, [0] * CALLS), maxlen=0)
    return (time.thread_time() - start) / CALLS


def under(frames: int) -> Callable[[], float]:
    """Each frame has code of its own, as in a real program."""
    function = measure
    for number in range(frames):
        function = eval(compile("lambda: inner()", f"layer{number}.py", "eval"), {"inner": function})
    return function


deep = under(FRAMES)
extra = statistics.median(deep() - measure() for _ in range(ROUNDS))
print(f"Python {sys.version.split()[0]}: {FRAMES} frames add {extra * 1e9:.0f} ns to a call")
