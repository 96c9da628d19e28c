"""Finds the Python that has the frameworks. `scripts/setup` installs them, and a GPU machine may have its own."""

import functools
import os
import subprocess
import sys

import pytest
from harness import PROGRAMS, build

FOLDER = PROGRAMS / "frameworks"
PYTHON = os.environ.get("CULPRIT_TEST_PYTHON", sys.executable)


@functools.cache
def has(module):
    look = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return subprocess.run([PYTHON, "-c", look], check=False).returncode == 0


def need(*modules):
    for module in modules:
        if not has(module):
            pytest.skip(f"{module} is not installed; CULPRIT_TEST_PYTHON may name a Python that has it")


def mock_kernels(culprit, kernel=None, assertion=None):
    """The environment in which PyTorch's own kernels do nothing on the simulator, but for one that fails an assert."""
    if culprit.device == "gpu":
        return {}
    library = build("frameworks/mock_kernels.c", "-shared", "-fPIC", compiler="cc")
    return {"LD_PRELOAD": str(library), **({"MOCK_KERNEL": kernel, "MOCK_ASSERTION": assertion} if kernel else {})}


def check(culprit, *program, flags=(), **options):
    return culprit("check", "--device", culprit.device, "--out", "case", *flags, "--", *program, **options)
