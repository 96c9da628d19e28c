"""What `culprit check` costs a Taichi kernel, beside its peers: `taichi_check.py CULPRIT [DEVICE [PARTICLES]]`."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from pathlib import Path

from overhead import HERE
from turns import medians


def main(culprit: str, device: str = "gpu", *size: str) -> None:
    program = [sys.executable, str(HERE / "taichi_neighbours.py"), *size]
    with tempfile.TemporaryDirectory() as folder:
        run = [culprit, "run", "--device", device, "--"]
        check = [culprit, "check", "--device", device, "--out", f"{folder}/case", "--"]
        # The simulator is there only under culprit.
        plain = run if device == "sim" else []
        commands = {
            "plain": [*plain, *program],
            "culprit run": [*run, *program],
            "culprit check": [*check, *program],
            "TI_DEBUG=1": ["env", "TI_DEBUG=1", *plain, *program],
        }
        if device == "gpu" and shutil.which("compute-sanitizer"):
            commands["memcheck"] = ["compute-sanitizer", "--log-file", f"{folder}/log", *program]
        times = medians(list(commands.values()), processes=1)
        report = json.loads(Path(folder, "case", "report.json").read_text())
    for name, time in zip(commands, times):
        print(f"Taichi neighbour-list density, {name}: {time * 1e6:.1f} us ({time / times[0]:.2f}x)")
    coverage = report["coverage"]
    print(f"culprit check checked {coverage['checked'] / coverage['launches']:.1%} of its launches")


if __name__ == "__main__":
    main(*sys.argv[1:])
