"""Choosing the simulator, what it runs, and what it owns up to."""

import importlib.util
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PROGRAMS, build

no_gpu = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")


@pytest.mark.parametrize("flags", [[], ["--no-core-dump"]])
def test_the_demo_is_diagnosed_like_any_program(culprit, flags):
    result = culprit("demo", "--device", culprit.device, "--out", "case", *flags)
    (finding,) = [finding for finding in result.findings if finding["severity"] == "error"]
    assert (result.status, finding["kernel"]["name"], finding["buffer"]["name"]) == (0, "bin_particles", "cell_count")
    assert "atomicAdd(&cell_count[cell], 1);" in result.stdout
    assert np.isnan(result.arrays["position"]).any() and result.arrays["velocity"].shape == (400, 2)
    assert result.report["device"]["simulated"] == (culprit.device == "sim")


@no_gpu
def test_with_no_hardware_an_executable_is_simulated_and_told_so(culprit):
    result = culprit("run", "--", build("faults.cu"), "printf")
    assert (result.status, result.stdout, "simulator" in result.stderr) == (0, "last words\n", True)


@no_gpu
def test_a_script_is_never_offered_a_gpu_unasked(culprit):
    result = culprit("run", "--", sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')")
    assert (result.status, "OSError" in result.stderr, "--device sim" in result.stderr) == (1, True, True)


@no_gpu
def test_asking_for_a_gpu_that_is_not_there(culprit):
    result = culprit("run", "--device", "gpu", "--", "true")
    assert (result.status, "cannot load the NVIDIA driver" in result.stderr) == (125, True)


@pytest.mark.sim
def test_machine_code_is_culprits_limit_even_inside_a_script(culprit):
    program = build("faults.cu", "-gencode=arch=compute_90,code=sm_90")
    result = culprit.run("sh", "-c", f"{program} wild; exit 0")
    assert (result.status, result.findings) == (125, [])
    assert "fill" in result.report["unchecked"][0]["why"] and "the simulator cannot run" in result.stderr


@pytest.mark.sim
def test_a_stripped_static_program_is_told_how_to_build(culprit):
    result = culprit.run(build("faults.cu", "-Xlinker", "-s"), "wild")
    assert (result.status, result.findings, "-cudart shared" in result.stderr) == (125, [], True)


def test_the_shared_runtime_gives_the_same_finding(culprit):
    libraries = Path(shutil.which("nvcc") or "").resolve().parent.parent / "lib64"
    program = build("faults.cu", "-cudart", "shared", "-g", "-lineinfo", "-Xlinker", f"-rpath={libraries}")
    finding = culprit.run(program, "host").finding
    assert (finding["kind"], finding["surfaced"]["name"]) == ("host-pointer", "cudaDeviceSynchronize")
    assert finding["launch"]["location"]["function"] == "main"


@pytest.mark.parametrize("name", ["dense", "sparse", "fluid"])
def test_taichi_computes_right_results(culprit, name):
    if not importlib.util.find_spec("taichi"):
        pytest.skip("taichi is not installed")
    result = culprit.run(sys.executable, PROGRAMS / "taichi" / f"{name}.py")
    assert (result.status, result.stdout.split()[-1], result.findings) == (0, "ok", [])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["errors", "graphs", "launches", "memory", "saxpy", "streams"])
def test_the_runtimes_test_programs_hold_on_a_real_gpu(culprit, name):
    """NVIDIA's runtime is the oracle for ours."""
    assert culprit.usual_output(build(f"runtime/{name}.cu")).split()[-1:] == ["ok"]


def test_thrust_computes_right_results(culprit):
    result = culprit.run(build("runtime/thrust.cu"))
    assert (result.status, result.stdout, result.findings) == (0, "ok\n", [])
