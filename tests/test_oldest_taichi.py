"""Taichi 1.6 on Python 3.8, where dense fields come from the pool. CULPRIT_TEST_OLDEST_TAICHI is the interpreter."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import PROGRAMS, marked, place

PYTHON = os.environ.get("CULPRIT_TEST_OLDEST_TAICHI")
pytestmark = pytest.mark.skipif(not PYTHON, reason="CULPRIT_TEST_OLDEST_TAICHI names no interpreter")


def test_the_package_imports():
    # The others need a framework, or pytest, as soon as they are imported.
    names = ["case", "notebook", "census", "adapters.taichi", "adapters.numba", "adapters.triton", "adapters.jax"]
    program = "; ".join(f"import gpu_culprit.{name}" for name in names)
    subprocess.run([PYTHON, "-B", "-c", program], cwd=Path(__file__).parents[1] / "python", check=True)


def test_no_with_statement_is_in_parentheses():
    """The formatter writes a long one so, and Python 3.8 takes it for a tuple, which fails only when it runs."""
    files = (Path(__file__).parents[1] / "python").rglob("*.py")
    assert [file.name for file in files if re.search(r"^ *with \($", file.read_text(), re.MULTILINE)] == []


def test_a_full_pool_points_at_the_declaration_and_saves_only_small_fields(culprit):
    source = "taichi/stages.py"
    result = culprit.run(PYTHON, PROGRAMS / source, "0.5")
    finding = result.finding
    assert (finding["kind"], place(finding["location"])) == ("pool-exhausted", marked(source, "contacts"))
    assert f"`grains`, declared at stages.py:{marked(source, 'grains')[1]}: 76.3 MiB" in finding["notes"]
    assert {name: array.tolist() for name, array in result.arrays.items()} == {"steps": [0, 7, 0, 0]}
    assert [each["name"] for each in result.report["unsaved"]] == ["grains"]
    assert "fields and ndarrays that the program makes later are not counted" in finding["help"][1]
    setting = re.search(r"device_memory_GB=([\d.]+)", finding["help"][0])[1]
    assert culprit("run", "--device", culprit.device, "--", PYTHON, PROGRAMS / source, setting).status == 0


def test_check_gives_the_field_and_the_line(culprit):
    result = culprit("check", "--device", culprit.device, "--out", "case", "--", PYTHON, PROGRAMS / "taichi/sph.py")
    assert result.finding["buffer"]["name"] == "ps.cell_count"
    assert place(result.finding["location"]) == marked("taichi/sph.py", "access")
