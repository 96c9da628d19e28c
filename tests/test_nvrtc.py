"""Kernels that a program compiles from strings get line tables, and keep their text."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from frameworks import PYTHON, need
from harness import NVCC, PROGRAMS, build

TOOLKIT = Path(shutil.which(NVCC) or NVCC).resolve().parent.parent
LIBRARY = next(TOOLKIT.glob("lib*/libnvrtc.so.13"), None)
# NVRTC looks for its built-in library on this path.
SEARCH = {"LD_LIBRARY_PATH": str(LIBRARY and LIBRARY.parent)}
BY_PATH = [sys.executable, PROGRAMS / "bindings" / "nvrtc_by_path.py", LIBRARY]

pytestmark = pytest.mark.skipif(LIBRARY is None, reason="NVRTC 13 is not beside nvcc")


@pytest.mark.parametrize(("form", "linked"), [("ptx", None), ("cubin", None), ("ptx", "lazy"), ("cubin", "now")])
def test_a_fault_is_at_its_line_of_the_right_string(culprit, form, linked):
    flags = ("-DLINKED", str(LIBRARY), f"-Wl,-z,{linked}") if linked else ()
    program = build("compiles.c", f"-I{TOOLKIT}/include", *flags, compiler="cc")
    result = culprit.run(program, form, env=SEARCH)
    location = result.finding["location"]
    assert (location["line"], location["source"].strip()) == (3, "data[far] = data[0];")
    assert [argument["name"] for argument in result.finding["launch"]["arguments"]] == ["data", "far"]
    assert "version information" not in result.stderr


def test_a_cubin_from_an_nvrtc_that_was_opened_by_its_path_is_checked_at_its_line(culprit):
    result = culprit("check", "--device", culprit.device, "--out", "case", "--", *BY_PATH, "fault", env=SEARCH)
    location = result.finding["location"]
    assert (result.stdout, result.finding["kind"]) == ("ELF\n", "out-of-bounds")
    assert (location["line"], location["source"].strip()) == (2, "crowd[threadIdx.x] += 1;")


def test_the_compilers_log_is_the_one_that_the_program_gets_without_culprit(culprit):
    usual = subprocess.run([*BY_PATH, "log"], stdout=subprocess.PIPE, text=True, check=True, env=SEARCH).stdout
    assert usual.count("cells.cu(1): error") >= 2
    assert culprit.run(*BY_PATH, "log", env=SEARCH).stdout == usual


def test_a_program_that_a_library_makes_privately_gets_no_option_of_ours(culprit):
    script = """if 1:
    import ctypes, sys
    nvrtc, program = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
    for create in [nvrtc.nvrtcCreateProgram, nvrtc.createPrivately]:
        create(ctypes.byref(program), b"", b"own.cu", 0, None, None)
        nvrtc.nvrtcCompileProgram(program, 0, None)
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    """
    library = build("drivers/libnvrtc.c", "-shared", "-fPIC", compiler="cc")
    assert culprit.run(PYTHON, "-c", script, library).stdout == "1 options\n0 options\n"


@pytest.mark.gpu
def test_cudnn_still_compiles_its_attention(culprit):
    need("torch")
    script = """if 1:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    ones = torch.ones(2, 4, 64, 64, device="cuda", dtype=torch.bfloat16)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        print(torch.nn.functional.scaled_dot_product_attention(ones, ones, ones).mean().item())
    """
    result = culprit.run(PYTHON, "-c", script)
    assert (result.status, result.stdout) == (0, "1.0\n")
