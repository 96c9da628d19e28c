"""`compile` has the parameters of PyCUDA's."""

import subprocess
import tempfile
from pathlib import Path

DEFAULT_NVCC_FLAGS = []


def compile(source, nvcc="nvcc", options=None, keep=False, arch="sm_90", code=None, target="cubin"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(f'extern "C" {{\n{source}\n}}\n')
        subprocess.run([nvcc, f"--{target}", "-arch", arch, *(options or []), "kernel.cu"], cwd=folder, check=True)
        return Path(folder, f"kernel.{target}").read_bytes()
