"""culprit's own failures are visible: in the debug log, and in the report."""

import sys

import pytest
from harness import build
from test_other_drivers import gaps, install_loader, simulator

pytestmark = pytest.mark.sim
INSTANTIATE = """
from ctypes import CDLL, byref, c_uint64, c_void_p
cuda, (context, graph, executable) = CDLL("libcuda.so.1"), (c_void_p() for _ in range(3))
print(cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context),
      cuda.cuGraphCreate(byref(graph), 0), cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0)))
"""


@pytest.mark.parametrize("verb, status", [("run", 0), ("check", 125)])
def test_a_panic_in_the_interposer_is_in_the_report_and_the_program_runs_on(culprit, verb, status):
    env = install_loader(culprit.folder, "drivers/lying.c", simulator())
    result = culprit(verb, "--device", "gpu", "--out", "case", "--", sys.executable, "-c", INSTANTIATE, env=env)
    assert (result.status, result.stdout) == (status, "0 0 0 0 0\n")
    assert "culprit caught a failure of its own: it panicked at " in gaps(result)
    assert "capacity overflow" in gaps(result)
    assert "RUST_BACKTRACE" not in result.stderr
    assert all(gap["lost"] for gap in result.report["unchecked"] if "panicked" in gap["why"])


def test_the_log_is_off_unless_asked_for_and_changes_no_finding(culprit):
    command = ("run", "--out", "case", "--", build("faults.cu", "-g", "-lineinfo"), "wild")
    quiet, debug, trace = (culprit(*command, env={"CULPRIT_LOG": level}) for level in ("", "debug", "trace"))
    assert "culprit: [" not in quiet.stderr
    for step in ("has connected", "has faulted", "replaying launch 0", "is no longer followed"):
        assert step in debug.stderr
    assert "cuLaunchKernel" in trace.stderr and "Launched" in trace.stderr and "Launched" not in debug.stderr
    assert len({result.findings[0]["message"] for result in (quiet, debug, trace)}) == 1


def test_the_log_has_the_calls_of_culprits_own_that_failed(culprit):
    env = install_loader(culprit.folder, "drivers/loader.c", simulator(), without="cuGraphGetNodes")
    command = ("run", "--device", "gpu", "--", sys.executable, "-c", INSTANTIATE)
    result = culprit(*command, env=env | {"CULPRIT_LOG": "culprit_interposer=debug"})
    assert "culprit's own cuGraphGetNodes gave CUDA_ERROR_NOT_SUPPORTED" in result.stderr
    assert "has connected" not in result.stderr
