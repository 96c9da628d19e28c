"""What `culprit check` costs in kernel time, beside the plain run and compute-sanitizer: `checks.py CULPRIT [sim]`."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
KERNELS = ["saxpy", "stencil", "matmul", "density", "histogram", "reduction", "global_histogram", "cached_density"]
# Each check, with the peer's tool for it.
PEERS = {"memory": "memcheck", "init": "initcheck", "sync": "synccheck", "nan": None, "race": "racecheck"}
# racecheck gets less data, which can only flatter it.
SHRINK = {"racecheck": "64"}
MOST_WARM_UPS = 8


def measure(command: list[str]) -> dict[str, float]:
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    pairs = (line.split() for line in output.splitlines() if not line.startswith("="))
    return {name: float(figure) for name, figure in pairs}


def wait_for_compilers() -> bool:
    """A hot kernel's compiler may go on after the run that started it. Says whether one has."""
    waited = False
    while subprocess.run(["pgrep", "-f", "compile-worker$"], stdout=subprocess.DEVNULL).returncode == 0:
        waited = True
        time.sleep(0.05)
    return waited


def warm_up(command: list[str]) -> None:
    for _ in range(MOST_WARM_UPS):
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        if not wait_for_compilers():
            return


def show(title: str, figures: dict[str, float], plain: dict[str, float]) -> float:
    ratios = {name: figures[name] / plain[name] for name in figures if name != "memory"}
    mean = statistics.geometric_mean(ratios[name] for name in KERNELS)
    each = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    print(f"{title}: {mean:.2f}x over the eight ({each}), {(figures['memory'] - plain['memory']) / 2**20:+.0f} MiB")
    return mean


def races(check: list[str], unchecked: list[str], command: list[str], plain: dict[str, float], racing: str) -> None:
    """The race check without what it gains from equal launches, and on kernels that race."""
    show("culprit, race, each launch as the first", measure(["env", "CULPRIT_TEST_NO_REPEATS=1", *command]), plain)
    command = [*check, "--for", "race", "--error-exitcode", "0", "--", racing]
    warm_up(command)
    base, checked = measure([*unchecked, racing]), measure(command)
    print("kernels that race:", ", ".join(f"{name} {checked[name] / base[name]:.2f}" for name in base))


def start_up(command: list[str]) -> float:
    """The least time of a run that does next to nothing, with the caches warm."""

    def once() -> float:
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start

    return min(once() for _ in range(4))


def main(culprit: str, device: str = "gpu") -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        program, on_gpu = f"{folder}/checked", device == "gpu"
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader", "--id=0"]
        sm = subprocess.check_output(query, text=True).strip().replace(".", "") if on_gpu else "90"
        for name in ["checked", "racing"]:
            subprocess.run(["nvcc", "-O3", "-lineinfo", f"-arch=sm_{sm}", HERE / f"{name}.cu", "-o", name], check=True)
        size = ["20"] if on_gpu else ["2", "64"]
        unchecked = [] if on_gpu else [culprit, "run", "--device", device, "--"]
        check = [culprit, "check", "--device", device]
        plain = measure([*unchecked, program, *size])
        print("plain:", ", ".join(f"{name} {plain[name] * 1e6:.0f} us" for name in plain if name != "memory"))
        tiny = [program, "0", "4096"]
        print(f"a second run adds {start_up([*check, '--', *tiny]) - start_up([*unchecked, *tiny]):.2f} s of start-up")
        for name, tool in PEERS.items():
            command = [*check, *["--for", name] * (name != "memory"), "--", program, *size]
            warm_up(command)
            ours = show(f"culprit, {name}", measure(command), plain)
            if name == "race":
                races(check, unchecked, command, plain, f"{folder}/racing")
            if tool and on_gpu and shutil.which("compute-sanitizer"):
                shrink = SHRINK.get(tool, "1")
                peer = ["compute-sanitizer", "--tool", tool, *["--kernel-name-exclude", "kns=cub"] * (name != "memory")]
                base = plain if shrink == "1" else measure([program, "20", shrink])
                theirs = show(tool, measure([*peer, program, "2", shrink]), base)
                print(f"  culprit is {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), *sys.argv[2:])
