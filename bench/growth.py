"""How `culprit check` grows with ten times the job, on the simulator: `growth.py CULPRIT`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Each with its smaller size.
JOBS = {"live": 5000, "pool": 20000, "length": 1000, "sites": 100}


def cost(command: list[str], folder: str) -> tuple[float, float]:
    """Seconds of processor time, and the largest process's MiB."""
    environment = {**os.environ, "XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
    child = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(culprit: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["nvcc", "-O2", "-lineinfo", HERE / "growth.cu", "-ldl", "-o", f"{folder}/growth"], check=True)
        for job, size in JOBS.items():
            for checks in [[], ["--for", "all"]]:
                start = [str(Path(culprit).resolve()), "check", "--device", "sim", *checks, "--", "./growth", job]
                small, large = (cost([*start, str(count)], folder) for count in [size, 10 * size])
                print(
                    f"{job} {size} and {10 * size}, {checks[-1] if checks else 'memory'}: "
                    f"{small[0]:.2f} and {large[0]:.2f} s, {small[1]:.0f} and {large[1]:.0f} MiB"
                )


if __name__ == "__main__":
    main(sys.argv[1])
