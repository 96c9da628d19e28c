"""The PTX of the interposer's own kernels is committed, so that building culprit needs no nvcc."""

import os
import subprocess

import pytest
from harness import NVCC, ROOT


@pytest.mark.parametrize("name", ["checks/probe/probe", "snapshots/watch"])
def test_the_ptx_is_current_and_assembles(tmp_path, name):
    source = ROOT / "crates" / "inject" / "interposer" / "src" / f"{name}.cu"
    subprocess.run([NVCC, "-ptx", "-arch=compute_75", source, "-o", tmp_path / "fresh.ptx"], check=True)
    _, body = (tmp_path / "fresh.ptx").read_text().split(".address_size")
    # But for a hint, it needs nothing newer, and so loads on any card and driver that CUDA 10 does.
    body = "".join(line for line in body.splitlines(keepends=True) if "used_bytes_mask" not in line)
    fresh, committed = ".version 6.3\n.target sm_52\n.address_size" + body.rstrip() + "\n", source.with_suffix(".ptx")
    if os.environ.get("CULPRIT_BLESS"):
        committed.write_text(fresh)
    assert committed.read_text() == fresh, "run this with CULPRIT_BLESS=1"
    subprocess.run([NVCC, "-cubin", "-arch=sm_90", committed, "-o", tmp_path / "assembled.cubin"], check=True)
