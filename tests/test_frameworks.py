"""Real frameworks, unmodified. Those that are not installed are skipped."""

import numpy as np
import pytest
from frameworks import FOLDER, PYTHON, check, need

MARKED = np.arange(5000, dtype=np.float32) * 0.25 + 1000


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy", "numba", "triton", "jax", "taichi"])
def test_a_correct_program_is_unchanged(culprit, framework, monkeypatch):
    need(framework)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.05")
    program = [PYTHON, FOLDER / "correct.py", framework]
    result = culprit.run(*program)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.stdout == culprit.usual_output(*program)
    result.case.rename(culprit.folder / "plain")
    checked = check(culprit, *program)
    assert (checked.status, checked.findings, checked.stdout) == (0, [], result.stdout)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "allocator", ["expandable_segments:False", "expandable_segments:True", "backend:cudaMallocAsync"]
)
def test_a_bad_token_is_blamed_on_the_embedding(culprit, allocator):
    need("torch")
    result = culprit.run(PYTHON, FOLDER / "bad_embedding.py", env={"PYTORCH_CUDA_ALLOC_CONF": allocator})
    finding = result.findings[0]
    assert (finding["kind"], finding["kernel"]["library"]) == ("device-assert", "PyTorch")
    assert "indexSelect" in finding["kernel"]["name"] or "gather" in finding["kernel"]["name"]
    assert len(result.findings) == 1
    assert result.holds(MARKED) and result.holds(np.array([3, 100, 7], dtype=np.int64))


def test_a_wild_field_index_is_blamed_on_its_taichi_kernel(culprit):
    need("taichi")
    result = culprit.run(PYTHON, FOLDER / "wild_field.py")
    assert result.finding["kind"] in {"illegal-access", "out-of-bounds"}
    assert result.finding["kernel"]["name"].startswith("bin_particles")
    assert result.holds(MARKED)
