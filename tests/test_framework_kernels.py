"""The user's own kernels in Triton, Numba and CuPy, which hand the driver machine code."""

import re

import numpy as np
import pytest
from frameworks import FOLDER, PYTHON, check, mock_kernels, need
from harness import build, marked, place

KERNELS = FOLDER / "own_kernels.py"
MODULES = {"triton": ("torch", "triton"), "numba": ("numba_cuda",), "cupy": ("cupy",)}
VALUES = np.arange(1000, dtype=np.float32) * 0.25 + 1000


@pytest.fixture(params=list(MODULES))
def framework(request):
    need(*MODULES[request.param])
    return request.param


def test_a_fault_has_the_users_line_and_arrays(culprit, framework):
    result = culprit.run(PYTHON, KERNELS, framework, "wild")
    finding = result.finding
    assert (finding["kernel"]["name"], place(finding["location"])) == ("gather", marked(KERNELS, f"{framework}_load"))
    assert place(finding["launch"]["location"]) == marked(KERNELS, f"{framework}_launch")
    buffers = {each["name"]: each["buffer"] for each in finding["launch"]["arguments"] if each.get("buffer")}
    assert buffers == {name: name for name in ["values", "order", "out"]}
    # The allocator's cache is not saved.
    assert sum(array.nbytes for array in result.arrays.values()) < 100_000 and result.arrays["order"][77] == 1 << 36
    np.testing.assert_array_equal(result.arrays["values"], VALUES, strict=True)


def test_the_replay_gives_the_line_the_thread_and_the_index_with_no_dump(culprit, framework):
    finding = culprit.run(PYTHON, KERNELS, framework, "wild", flags=["--no-core-dump"]).finding
    assert (finding["evidence"], place(finding["location"])) == ("replayed", marked(KERNELS, f"{framework}_load"))
    assert (finding["buffer"]["name"], finding["access"]["offset"]) == ("values", 4 << 36)
    assert framework == "triton" or finding["thread"] == [77, 0, 0]


def test_a_missing_mask_is_caught_inside_the_allocators_memory(culprit, framework):
    finding = check(culprit, PYTHON, KERNELS, framework, "overrun").finding
    assert (finding["kind"], place(finding["location"])) == ("out-of-bounds", marked(KERNELS, f"{framework}_store"))
    assert (finding["buffer"]["name"], finding["buffer"]["bytes"]) == ("out", 4000)
    assert place(finding["buffer"]["allocated"]) == marked(KERNELS, f"{framework}_out")
    assert 4000 <= finding["access"]["offset"] < 4096


def test_a_temporary_of_a_graph_has_its_own_bounds(culprit):
    need(*MODULES["triton"])
    finding = check(culprit, PYTHON, KERNELS, "triton", "graph", env=mock_kernels(culprit)).finding
    assert (finding["kind"], place(finding["location"])) == ("out-of-bounds", marked(KERNELS, "triton_store"))
    assert (finding["buffer"]["bytes"], finding["access"]["offset"]) == (4000, 4000)


def test_a_correct_kernel_is_checked_and_unchanged(culprit, framework):
    result = check(culprit, PYTHON, KERNELS, framework, "correct")
    assert (result.status, result.stdout, result.findings, result.report["unchecked"]) == (0, "right\n", [], [])


def test_a_source_string_that_is_in_no_file_keeps_its_text(culprit, tmp_path_factory):
    need("cupy")
    cache = {"CUPY_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    # The second time, the kernel comes from CuPy's cache.
    for attempt in ("first", "second"):
        location = culprit.run(PYTHON, KERNELS, "cupy_built", "wild", env=cache).finding["location"]
        assert (location["line"], location["source"].split(";")[0]) == (4, "  float picked = values[order[i % count]]")
        (culprit.folder / "case").rename(culprit.folder / attempt)


def test_a_compile_error_is_the_one_that_the_users_text_gives(culprit):
    need("cupy")
    program = "import cupy\ntry: cupy.RawKernel('\\n\\nbad', 'k').compile()\nexcept Exception as e: print(e, e.source)"
    result = culprit.run(PYTHON, "-c", program)
    assert ".cu(3): error" in result.stdout and "#line" not in result.stdout and result.findings == []


@pytest.mark.parametrize(
    ("scenario", "allocator"),
    [
        ("sizes", "expandable_segments:False"),
        ("sizes", "expandable_segments:True"),
        ("sizes", "backend:cudaMallocAsync"),
        ("graph", "expandable_segments:False"),
        ("graph", "expandable_segments:True"),
        ("compiled", "expandable_segments:False"),
        ("cupy", ""),
    ],
)
def test_a_busy_allocator_raises_no_false_alarm(culprit, scenario, allocator):
    need(*MODULES["cupy" if scenario == "cupy" else "triton"])
    environment = {**(mock_kernels(culprit) if allocator else {}), "PYTORCH_CUDA_ALLOC_CONF": allocator}
    program = PYTHON, FOLDER / "busy.py", scenario
    plain = culprit.run(*program, env=environment)
    assert (plain.status, plain.findings, plain.report["unchecked"]) == (0, [], [])
    plain.case.rename(culprit.folder / "plain")
    checked = check(culprit, *program, flags=["--skip-kernel", "at::*"], env=environment)
    assert (checked.status, checked.findings, checked.stdout) == (0, [], plain.stdout)
    assert not [gap for gap in checked.report["unchecked"] if not re.search("at::native|cub::", gap["what"])]


def test_guards_go_around_each_tensor(culprit):
    need(*MODULES["triton"])
    # The filter leaves the kernel as one with no PTX would be.
    result = check(culprit, PYTHON, KERNELS, "triton", "overrun", flags=["--guard", "--skip-kernel", "gather"])
    assert (result.finding["kind"], result.finding["buffer"]["bytes"]) == ("out-of-bounds", 4000)
    assert "switches PyTorch's cache off" in result.stderr


def test_a_graph_still_works_with_guards(culprit):
    need(*MODULES["triton"])
    result = check(
        culprit,
        PYTHON,
        FOLDER / "busy.py",
        "graph",
        flags=["--guard", "--skip-kernel", "at::*"],
        env=mock_kernels(culprit),
    )
    assert (result.status, result.findings, result.stdout) == (0, [], "165.0 3\n")


def test_the_matrix_moves_that_triton_uses_are_right(culprit):
    program = build("matrices.cu", "-arch=sm_90")
    result = check(culprit, program)
    assert (result.stdout, result.findings, result.report["unchecked"]) == ("0 wrong\n", [], [])
    assert culprit.run(program).stdout == "0 wrong\n"
