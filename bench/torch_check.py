"""What `run` and `check` cost PyTorch, cold and warm: `torch_check.py CULPRIT [MODE...]`."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
import time

from checks import wait_for_compilers
from overhead import HERE
from side_by_side import compare
from turns import TURNS, turn

MODES = {
    "eager": "torch",
    "compiled": "torch",
    "generate": "transformers",
    "llama": "transformers",
    "resnet": "torchvision",
}


def ten_steps(command: list[str]) -> float:
    """From the program's start."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        turn(process)
        taken = time.perf_counter() - start
        # Every kernel gets to be tuned.
        for _ in range(TURNS):
            turn(process)
        process.communicate()
    wait_for_compilers()
    return taken


def main(culprit: str, *modes: str) -> None:
    for mode in modes or [mode for mode, module in MODES.items() if importlib.util.find_spec(module)]:
        program = [sys.executable, "-W", "ignore", str(HERE / "torch_step.py"), mode]
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            check = [culprit, "check", "--device", "gpu", "--out", f"{folder}/case", "--", *program]
            # The first plain run reads the libraries from the disk.
            _, plain, first, later = map(ten_steps, [program, program, check, check])
            print(f"PyTorch, {mode}, ten steps: plain {plain:.1f} s, first check {first:.1f} s, later {later:.1f} s")
            result = compare(culprit, "gpu", program, {"CUDA_LAUNCH_BLOCKING=1": ["env", "CUDA_LAUNCH_BLOCKING=1"]})
        for name, taken in result.seconds.items():
            print(f"PyTorch, {mode}, {name}: {taken * 1e3:.2f} ms ({result.ratio(name):.3f}x)")
        print(result.coverage())
        assert not result.check_report["findings"]


if __name__ == "__main__":
    main(*sys.argv[1:])
