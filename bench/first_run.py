"""Wall time with empty caches, beside the plain run and compute-sanitizer: `first_run.py CULPRIT [PROGRAM...]`.

Each program takes no arguments. With none, it builds the two that are here. For fewer cores, run this under `taskset`.
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from checks import HERE, wait_for_compilers


def seconds(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        empty = {**os.environ, "XDG_CACHE_HOME": f"{folder}/cache", "CUDA_CACHE_PATH": f"{folder}/driver"}
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=empty, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        taken = time.perf_counter() - start
        wait_for_compilers()
    return taken


def build(source: Path, folder: str) -> str:
    program = f"{folder}/{source.stem}"
    subprocess.run(["nvcc", "-O2", "-lineinfo", "-arch=native", source, "-o", program], check=True)
    return program


def main(culprit: str, *given: str) -> None:
    check = [str(Path(culprit).resolve()), "check", "--device", "gpu"]
    tools = {"check": [*check, "--"], "all": [*check, "--for", "all", "--"]}
    if shutil.which("compute-sanitizer"):
        tools["memcheck"] = ["compute-sanitizer"]
    ratios: dict[str, list[float]] = {name: [] for name in tools}
    with tempfile.TemporaryDirectory() as folder:
        for program in given or [build(source, folder) for source in sorted((HERE / "first_run").glob("*.cu"))]:
            program = str(Path(program).resolve())
            plain, figures = seconds([program]), []
            for name, tool in tools.items():
                ratios[name].append(seconds([*tool, program]) / plain)
                figures.append(f"{name} {ratios[name][-1] * plain:.2f} s")
            print(f"{Path(program).name}: plain {plain:.2f} s, {', '.join(figures)}", flush=True)
    means = (f"{name} {statistics.geometric_mean(each):.2f}x" for name, each in ratios.items())
    print(f"geometric mean against the plain run, on {len(os.sched_getaffinity(0))} cores:", ", ".join(means))


if __name__ == "__main__":
    main(*sys.argv[1:])
