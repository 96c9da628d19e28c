"""PyTorch, unmodified. On the simulator its own kernels are mocks that get the real ones' arguments."""

import numpy as np
import pytest
from frameworks import FOLDER, PYTHON, check, mock_kernels, need
from harness import marked, place

ALLOCATORS = ["expandable_segments:False", "expandable_segments:True", "backend:cudaMallocAsync"]
SMALL_INDEX = "indexSelectSmallIndex", "srcIndex < srcSelectDimSize"


@pytest.fixture(autouse=True)
def has_torch():
    need("torch")


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_tensors_are_saved_by_name(culprit, allocator):
    program = FOLDER / "torch_tensors.py"
    environment = {**mock_kernels(culprit, *SMALL_INDEX), "PYTORCH_CUDA_ALLOC_CONF": allocator}
    result = culprit.run(PYTHON, program, env=environment)
    assert (result.finding["kind"], place(result.finding["location"])) == ("device-assert", marked(program, "embed"))
    assert result.report["unchecked"] == [] and "culprit ran" not in result.stderr
    for name, expected in np.load(culprit.folder / "expected.npz").items():
        np.testing.assert_array_equal(result.arrays[name], expected, name, strict=True)
    assert not {"on_host", "nothing"} & set(result.arrays)


IN_BOUNDS = '-sizes[i] <= index && index < sizes[i] && "index out of bounds"'
IN_CLASSES = "t >= 0 && t < n_classes"
# The kernel that fails, its assertion, and what the report should say.
OPERATORS = {
    "embedding": (*SMALL_INDEX, "`tokens[1]` is 100, and valid indices are 0 to 99"),
    "embedding_batch": ("vectorized_gather", IN_BOUNDS, "`tokens[2, 5]` is -1, and valid indices are 0 to 99"),
    "embedding_narrow": ("scatter_gather", IN_BOUNDS, "`tokens[4, 1]` is 250, and valid indices are 0 to 99"),
    "temporary": (*SMALL_INDEX, "`indices[2]` is 100, and valid indices are 0 to 99"),
    "bag": ("EmbeddingBag_update", "input_idx < numRows", "`tokens[5, 6]` is 100, and valid indices are 0 to 99"),
    "loss": ("nll_loss", IN_CLASSES, "`labels[42]` is 16, and valid targets are 0 to 15, or the ignore_index, -100"),
    "loss_each": ("nll_loss", IN_CLASSES, "`labels[7]` is -1, and valid targets are 0 to 15"),
    "loss_one": ("nll_loss", IN_CLASSES, "`labels` is 16, and valid targets are 0 to 15"),
    "loss_image": ("nll_loss2d_forward_kernel", IN_CLASSES, "`labels[1, 4, 6]` is 255, and valid targets are 0 to 8"),
    "loss_pixels": ("nll_loss2d", IN_CLASSES, "`labels[1, 2, 3]` is 255, and valid targets are 0 to 8"),
    "subscript": ("gpu_index_kernel", IN_BOUNDS, "`columns[3]` is -4, and valid indices are -3 to 2"),
    "assign": ("gpu_index_kernel", IN_BOUNDS, "`rows[4]` is 100, and valid indices are -100 to 99"),
    "gather": ("scatter_gather", IN_BOUNDS, "`columns[99, 1]` is 16, and valid indices are 0 to 15"),
    "scatter": ("scatter_gather", IN_BOUNDS, "`columns[3, 0]` is 17, and valid indices are 0 to 15"),
    "add": ("indexFunc", "dstIndex < dstAddDimSize", "`rows[49]` is 100, and valid indices are 0 to 99"),
    "copy": ("index_copy", IN_BOUNDS, "`rows[2]` is -1, and valid indices are 0 to 99"),
    "fill": ("index_fill", IN_BOUNDS, "`rows[2]` is -101, and valid indices are -100 to 99"),
    "compiled": (None, None, "`tokens[1]` is 100, and valid indices are -100 to 99"),
}


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_bad_index_reads_like_an_index_error(culprit, operator):
    program, (kernel, assertion, expected) = FOLDER / "torch_indices.py", OPERATORS[operator]
    result = culprit.run(PYTHON, program, operator, env=mock_kernels(culprit, kernel, assertion))
    assert (result.finding["kind"], place(result.finding["location"])) == ("device-assert", marked(program, operator))
    assert result.finding["message"].startswith("IndexError: ") and expected in result.words


@pytest.mark.parametrize("checked", [False, True])
def test_running_out_of_memory_says_who_holds_it(culprit, checked):
    program = FOLDER / "torch_memory.py"
    result = check(culprit, PYTHON, program, "leak") if checked else culprit.run(PYTHON, program, "leak")
    finding, (file, line) = result.finding, marked(program, "take")
    assert (finding["kind"], finding["severity"], place(finding["location"])) == (
        "out-of-memory",
        "error",
        (file, line),
    )
    assert "`history` holds" in result.words and "`weights` holds 200 MiB" in result.words
    by_line = [note for note in finding["notes"] if f"at {file}:" in note]
    assert f"{file}:{line}" in by_line[0] and by_line[1].startswith("200 MiB")


@pytest.mark.exclusive
def test_running_out_is_no_error_when_the_program_gets_over_it(culprit):
    program = FOLDER / "torch_memory.py"
    result = culprit.run(PYTHON, program, "cached")
    assert (result.status, result.findings) == (0, [])
    result.case.rename(culprit.folder / "cached")
    result = culprit.run(PYTHON, program, "caught")
    assert (result.status, result.finding["severity"]) == (0, "warning")


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["eager", "compiled", "graphs"])
@pytest.mark.parametrize("checked", [False, True])
def test_a_transformer_trains_with_no_finding(culprit, mode, checked):
    need("transformers")
    program = PYTHON, FOLDER / "training.py", mode
    result = check(culprit, *program, timeout=300) if checked else culprit.run(*program)
    assert (result.status, result.stdout, result.findings) == (0, "learns\n", [])


@pytest.mark.sim
def test_a_fault_in_the_backward_pass_has_a_line_and_names_although_the_allocator_is_locked(culprit):
    program, environment = FOLDER / "torch_backward.py", mock_kernels(culprit, "threshold", "mock")
    result = culprit.run(PYTHON, program, env=environment, flags=["--save-limit", "10M"])
    assert place(result.finding["location"]) == marked(program, "backward")
    assert result.arrays["weights"].tolist() == [1] * 8


PROGRAMS = FOLDER / "torch_programs.py"


def large_model(culprit, *flags):
    result = culprit.run(PYTHON, PROGRAMS, "large_model", env=mock_kernels(culprit, *SMALL_INDEX), flags=flags)
    assert "`tokens[1]` is 100, and valid indices are 0 to 99" in result.words
    return result


def test_a_large_models_weights_are_left_out_but_for_those_of_the_launch(culprit):
    result = large_model(culprit)
    assert set(result.arrays) >= {"tokens", "field", "model.0.weight"}
    assert sum(array.nbytes for array in result.arrays.values()) < 17 << 20
    spared = [it for it in result.report["unsaved"] if "weights" in it["why"]]
    assert (len(spared), all("--save-limit" in it["why"] for it in spared)) == (12, True)


def test_an_explicit_limit_saves_the_weights(culprit):
    assert large_model(culprit, "--save-limit", "1G").arrays["model.8.weight"].shape == (2048, 2048)


def test_with_nothing_saved_the_index_and_its_value_remain(culprit):
    assert large_model(culprit, "--save-limit", "0").arrays == {}


@pytest.mark.gpu
def test_scores_that_are_no_probabilities_are_named_and_no_workspace_is_saved(culprit):
    result = culprit.run(PYTHON, PROGRAMS, "probabilities")
    assert place(result.finding["location"]) == marked(PROGRAMS, "probabilities")
    assert "`scores" in result.words and "binary_cross_entropy_with_logits" in result.words
    assert sum(array.nbytes for array in result.arrays.values()) < 4 << 20


@pytest.mark.gpu
def test_starting_nccl_gives_no_warning(culprit):
    finding = culprit.run(PYTHON, PROGRAMS, "distributed").finding
    assert (finding["kind"], place(finding["location"])) == ("device-assert", marked(PROGRAMS, "distributed"))


@pytest.mark.gpu
def test_a_product_of_a_tensor_that_is_not_all_written_is_found(culprit):
    finding = check(culprit, PYTHON, PROGRAMS, "unwritten", flags=["--for", "init"]).finding
    assert (finding["kind"], place(finding["location"])) == ("uninitialized-read", marked(PROGRAMS, "unwritten"))
    assert finding["access"]["offset"] == 95 * 64 * 4


@pytest.mark.gpu
def test_a_solvers_kernels_are_not_rewritten(culprit):
    result = check(culprit, PYTHON, PROGRAMS, "cholesky")
    assert (result.status, result.stdout, result.findings) == (0, "24.0\n", [])
    assert any("cuSOLVER" in gap["why"] for gap in result.report["unchecked"])
