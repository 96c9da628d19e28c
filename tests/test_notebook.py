"""`%load_ext gpu_culprit` in a real kernel."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from harness import BINARY, PROGRAMS, ROOT, TIMEOUT

manager = pytest.importorskip("jupyter_client.manager")
PATH = f"{ROOT / 'python'}:{PROGRAMS / 'python' / 'site-packages'}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")


def environment(culprit):
    ours = {"PYTHONPATH": PATH, "CULPRIT_BINARY": str(BINARY), "CULPRIT_DEVICE": culprit.device}
    return {**os.environ, **ours, "PYTHONDONTWRITEBYTECODE": "1", "IPYTHONDIR": str(culprit.folder / "ipython")}


@contextmanager
def notebook(culprit):
    """Gives a function that runs a cell, and returns all that appears under it."""
    kernel = manager.KernelManager(transport="ipc", ip=str(culprit.folder / "kernel"))
    kernel.start_kernel(cwd=culprit.folder, env=environment(culprit))
    client = kernel.client()

    def cell(code):
        shown = []

        def collect(message):
            shown.append(message["content"].get("text") or message["content"].get("evalue", ""))

        client.execute_interactive(code, output_hook=collect, timeout=TIMEOUT)
        print(code, *shown, sep="\n")
        return "".join(shown)

    try:
        client.start_channels()
        client.wait_for_ready(TIMEOUT)
        yield cell
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_a_taichi_fault_appears_under_its_cell(culprit):
    pytest.importorskip("taichi")
    with notebook(culprit) as cell:
        assert cell("%load_ext gpu_culprit") == ""
        cell("import taichi as ti\nti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False)")
        kernel = "@ti.kernel\ndef scatter(far: ti.i32):\n    for i in x:\n        x[i * far] = i\n"
        assert cell(f"x = ti.field(ti.f32, 8)\n{kernel}scatter(1)") == ""
        # It does not wait for its kernel.
        shown = cell("far = 1 << 27\nscatter(far)")
        assert all(
            part in shown
            for part in ["`scatter`", "Cell In[3]:4", "4 | for i in x:", "float32[8]", "restart the kernel"]
        )
        load = re.search(r"gpu_culprit.load\(.*\)", shown)[0]
        loaded = cell(f"import gpu_culprit\nprint({load}['x'].sum())")
        # A slow replay has its say under a later cell.
        assert "28.0" in loaded.splitlines()


def test_failed_calls_quote_their_cells(culprit):
    with notebook(culprit) as cell:
        cell("def early(tensor):\n    tensor.poke(threads=5000)")
        cell("import gpu_culprit\ngpu_culprit.enable()\ngpu_culprit.enable()")
        cell("import minigpu\ntensor = minigpu.Tensor(bytes(4), 'int32', 4, [1])")
        shown = cell("tensor.poke(threads=2000)\ntensor.poke(threads=3000)\nearly(tensor)")
        lines = ["1 | tensor.poke(threads=2000)", "2 | tensor.poke(threads=3000)", "2 | tensor.poke(threads=5000)"]
        assert all(shown.count(line) == 1 for line in lines) and "restart" not in shown


def test_enabling_too_late_says_so(culprit, tmp_path):
    # Any library of the driver's name will do.
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libcuda.so.1"], check=True)
    code = f"import ctypes, gpu_culprit; ctypes.CDLL('{tmp_path}/libcuda.so.1'); gpu_culprit.enable()"
    result = subprocess.run([sys.executable, "-c", code], env=environment(culprit), capture_output=True, text=True)
    assert result.returncode == 1 and "loaded the CUDA driver already" in result.stderr
