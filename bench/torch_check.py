"""What `run` and `check` cost a PyTorch training step, and how much is checked: `torch_check.py CULPRIT [MODE...]`."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from overhead import HERE
from turns import medians


def compare(culprit: str, mode: str) -> None:
    program = [sys.executable, "-W", "ignore", str(HERE / "torch_step.py"), mode]
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "plain": program,
            "culprit run": [culprit, "run", "--device", "gpu", "--", *program],
            "culprit check": [culprit, "check", "--device", "gpu", "--out", f"{folder}/case", "--", *program],
            "CUDA_LAUNCH_BLOCKING=1": ["env", "CUDA_LAUNCH_BLOCKING=1", *program],
        }
        times = medians(list(commands.values()))
        for name, time in zip(commands, times):
            print(f"PyTorch training step, {mode}, {name}: {time * 1e3:.2f} ms ({time / times[0]:.3f}x)")
        report = json.loads(Path(folder, "case", "report.json").read_text())
    coverage = report["coverage"]
    print(f"culprit check checked {coverage['checked'] / coverage['launches']:.1%} of its launches")
    assert not report["findings"]


def main(culprit: str, *modes: str) -> None:
    for mode in modes or ("eager", "compiled"):
        compare(culprit, mode)


if __name__ == "__main__":
    main(*sys.argv[1:])
