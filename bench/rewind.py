"""What snapshots of 1 GiB every 10 s add to `culprit run` on a GPU: `rewind.py CULPRIT`. The target is 2%."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from overhead import HERE, seconds

# Just long enough for four snapshots, three of which pay for pinning their memory.
SECONDS = 42
BASELINE_LAUNCHES = "5000"


def main(culprit: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        program, run = str(Path(folder) / "rewind"), [culprit, "run", "--device", "gpu"]
        nvcc = os.environ.get("CULPRIT_TEST_NVCC", "nvcc")
        subprocess.run([nvcc, "-O3", "-arch=native", HERE / "rewind.cu", "-o", program], check=True)
        plain, recorded = (seconds([*prefix, program, BASELINE_LAUNCHES]) for prefix in [[], [*run, "--"]])
        rewound = seconds([*run, "--rewind", "10s", "--", program, str(round(SECONDS / plain))])
    print(f"--rewind 10s of 1 GiB: {rewound / recorded:.3f}x `culprit run`, {rewound / plain:.3f}x the plain run")


if __name__ == "__main__":
    main(sys.argv[1])
