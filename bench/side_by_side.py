"""Times one program plain, under `run`, under `check`, and under its peers."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turns import PROCESSES, medians


@dataclass
class Comparison:
    seconds: dict[str, float]
    check_report: dict[str, Any]

    def ratio(self, name: str) -> float:
        return self.seconds[name] / self.seconds["plain"]

    def coverage(self) -> str:
        counts = self.check_report["coverage"]
        return f"culprit check checked {counts['checked'] / counts['launches']:.1%} of its launches"


def compare(
    culprit: str, device: str, program: list[str], peers: dict[str, list[str]], processes: int = PROCESSES
) -> Comparison:
    """Each peer is the words that go before the plain command."""
    with tempfile.TemporaryDirectory() as folder:
        run = [culprit, "run", "--device", device, "--", *program]
        check = [culprit, "check", "--device", device, "--out", f"{folder}/case", "--", *program]
        # The simulator is there only under culprit.
        plain = run if device == "sim" else program
        commands = {"plain": plain, "culprit run": run, "culprit check": check}
        commands |= {name: words + plain for name, words in peers.items()}
        times = medians(list(commands.values()), processes)
        return Comparison(dict(zip(commands, times)), json.loads(Path(folder, "case", "report.json").read_text()))
