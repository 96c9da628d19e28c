"""What `culprit run` costs on a GPU, beside the plain run and CUDA_LAUNCH_BLOCKING=1: `overhead.py CULPRIT`."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROUNDS = 3
GIB = 1 << 30


def seconds(command: list[str], **environment: str) -> float:
    output = subprocess.run(command, env={**os.environ, **environment}, stdout=subprocess.PIPE, check=True).stdout
    return float(output.split()[-1])


def compare(name: str, program: list[str], run: list[str]) -> None:
    """Takes turns, so that a drift in the machine's speed falls on both alike."""
    rounds = [(seconds(program), seconds(run + program)) for _ in range(ROUNDS)]
    plain, recorded = (statistics.median(times) for times in zip(*rounds))
    blocking = seconds(program, CUDA_LAUNCH_BLOCKING="1")
    print(
        f"{name}: plain {plain * 1e6:.2f} us, culprit {recorded * 1e6:.2f} us "
        f"({(recorded - plain) * 1e6:+.2f}, {recorded / plain:.3f}x), CUDA_LAUNCH_BLOCKING {blocking / plain:.2f}x"
    )


def resident_mib(pid: int) -> float:
    """The process's and its descendants' resident memory, with shared pages split between their users."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    own = next(int(line.split()[1]) for line in rollup if line.startswith("Pss:")) / 1024
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return own + sum(resident_mib(int(child)) for child in children)


def footprint(command: list[str]) -> tuple[float, int]:
    """Host memory in MiB, and the MiB in use on the GPU, once the program has made many launches."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return resident_mib(process.pid), int(subprocess.check_output(query).split()[0])


def disk_speed(folder: Path) -> float:
    """Bytes a second, by the faster of a direct and a buffered write of 4 GiB."""
    speeds = []
    for flag in ["oflag=direct", "conv=fsync"]:
        start = time.perf_counter()
        command = ["dd", "if=/dev/zero", f"of={folder}/zeros", "bs=16M", "count=256", flag, "status=none"]
        if subprocess.run(command).returncode == 0:
            speeds.append(4 * GIB / (time.perf_counter() - start))
        (folder / "zeros").unlink(missing_ok=True)
    return max(speeds)


def rescue_speed(command: list[str], case: Path) -> float:
    """Bytes a second, from the faulting launch until the program has its error and the arrays are on the disk."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.readline()
        start = time.perf_counter()
        process.stdout.readline()
    arrays = json.loads((case / "report.json").read_text())["arrays"]
    for array in arrays:
        with open(case / array["file"], "rb") as file:
            os.fsync(file.fileno())
    saved: int = sum(array["bytes"] for array in arrays)
    assert saved == 4 * GIB
    return saved / (time.perf_counter() - start)


def main(culprit: str) -> None:
    # In the working folder, so that the disk measured is one that a case would go to.
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        program, run = str(folder / "workloads"), [culprit, "run", "--device", "gpu"]
        nvcc = os.environ.get("CULPRIT_TEST_NVCC", "nvcc")
        subprocess.run([nvcc, "-O3", "-arch=native", "-lineinfo", HERE / "workloads.cu", "-o", program], check=True)

        compare("one launch", [program, "launch"], [*run, "--"])
        compare("kernel-bound saxpy", [program, "kernel"], [*run, "--"])

        plain, recorded = footprint([program, "idle"]), footprint([*run, "--", program, "idle"])
        print(f"extra memory: {recorded[0] - plain[0]:.0f} MiB on the host, {recorded[1] - plain[1]} MiB on the GPU")

        disk = disk_speed(folder)
        rescue = rescue_speed([*run, "--out", str(folder / "case"), "--", program, "crash"], folder / "case")
        print(f"rescue of 4 GiB: {rescue / 1e6:.0f} MB/s, {rescue / disk:.0%} of the disk's {disk / 1e6:.0f} MB/s")


if __name__ == "__main__":
    main(sys.argv[1])
