"""What `culprit check` costs a Taichi kernel, beside its peers: `taichi_check.py CULPRIT [DEVICE [PARTICLES]]`."""

from __future__ import annotations

import shutil
import sys
import tempfile

from overhead import HERE
from side_by_side import compare


def main(culprit: str, device: str = "gpu", *size: str) -> None:
    program = [sys.executable, str(HERE / "taichi_neighbours.py"), *size]
    with tempfile.TemporaryDirectory() as folder:
        peers = {"TI_DEBUG=1": ["env", "TI_DEBUG=1"]}
        if device == "gpu" and shutil.which("compute-sanitizer"):
            peers["memcheck"] = ["compute-sanitizer", "--log-file", f"{folder}/log"]
        result = compare(culprit, device, program, peers, processes=1)
    for name, time in result.seconds.items():
        print(f"Taichi neighbour-list density, {name}: {time * 1e6:.1f} us ({result.ratio(name):.2f}x)")
    print(result.coverage())


if __name__ == "__main__":
    main(*sys.argv[1:])
