"""What finding the first NaN costs a training step, beside PyTorch's own way: `torch_nan.py CULPRIT [MODE...]`."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from overhead import HERE
from turns import medians


def main(culprit: str, *modes: str) -> None:
    for mode in modes or ["llama", "resnet"]:
        program = [sys.executable, "-W", "ignore", str(HERE / "torch_step.py"), mode]
        with tempfile.TemporaryDirectory() as folder:
            check = [culprit, "check", "--for", "nan", "--device", "gpu", "--out", f"{folder}/case", "--", *program]
            commands = {"plain": program, "check --for nan": check, "detect_anomaly": [*program, "detect_anomaly"]}
            times = medians(list(commands.values()))
            assert not json.loads(Path(folder, "case", "report.json").read_text())["findings"]
        for name, taken in zip(commands, times):
            print(f"PyTorch, {mode}, {name}: {taken * 1e3:.2f} ms ({taken / times[0]:.3f}x)")


if __name__ == "__main__":
    main(*sys.argv[1:])
