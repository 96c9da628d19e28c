"""The cost of a `transformers` training step, and how much of it is checked: `torch_check.py CULPRIT [MODE...]`."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from overhead import HERE
from turns import medians

PROGRAM = HERE.parent / "tests" / "programs" / "frameworks" / "training.py"
MODES = ("eager", "compiled", "graphs")


def main(culprit: str, *modes: str) -> None:
    modes = modes or MODES
    with tempfile.TemporaryDirectory() as folder:
        commands = []
        for mode in modes:
            program = [sys.executable, "-W", "ignore", str(PROGRAM), mode, "--timed"]
            check = [culprit, "check", "--device", "gpu", "--out", f"{folder}/{mode}", "--"]
            commands += [program, [culprit, "run", "--device", "gpu", "--", *program], check + program]
        times = medians(commands)
        reports = [json.loads(Path(folder, mode, "report.json").read_text()) for mode in modes]
    for mode, report, plain, run, checked in zip(modes, reports, times[::3], times[1::3], times[2::3]):
        launches, twins = report["coverage"]["launches"], report["coverage"]["checked"]
        print(
            f"transformers training step, {mode}: plain {plain * 1e3:.2f} ms, run {run / plain:.3f}x, "
            f"check {checked / plain:.3f}x with {twins / launches:.0%} of {launches:,} launches checked"
        )
    assert not [report["findings"] for report in reports if report["findings"]]


if __name__ == "__main__":
    main(*sys.argv[1:])
