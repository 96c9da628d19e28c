"""Kernels that have only machine code get the findings, and give the results, that they do from PTX."""

import functools
import itertools
import os
import re
import subprocess
from pathlib import Path

import pytest
import test_came_from
import test_check
import test_copies_and_tiles
import test_race_advice
import test_races
import test_values
from frameworks import FOLDER, PYTHON, need
from harness import DEBUG, NVCC, ROOT, build, marked, place
from test_check import BOUNDS, HEAP, check

ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]
# Each is a version of CUDA and an architecture.
TARGETS = [f"{version}-sm_{sm}" for version in ["13", "12.9"] for sm in ARCHITECTURES]
SWEEP = FOLDER / "torch_sweep.py"


def marks_of(case):
    """The simulator will not put a kernel that has no PTX into a graph."""
    return [pytest.mark.gpu] if case.id.startswith("graph") else case.marks


def spread(cases):
    """Gives each case the next target. A GPU runs what is lifted from any of them."""
    pairs = zip(cases, itertools.cycle(TARGETS))
    return [pytest.param(it, *case.values, id=f"{case.id}-{it}", marks=marks_of(case)) for case, it in pairs]


def machine_code(target, source, runs_on=(), ptx="compute_75"):
    version, architecture = target.split("-")
    if version != "13" and "CULPRIT_TEST_OLDER_NVCCS" not in os.environ:
        pytest.skip("CULPRIT_TEST_OLDER_NVCCS names no folder of older compilers")
    compiler = NVCC if version == "13" else f"{os.environ['CULPRIT_TEST_OLDER_NVCCS']}/{version}/bin/nvcc"
    return build(
        source,
        f"-arch={ptx}",
        "-code=" + ",".join(dict.fromkeys([architecture, *runs_on])),
        *DEBUG,
        compiler=compiler,
    )


@functools.cache
def gpu_architecture():
    listed = subprocess.check_output(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"], text=True)
    return "sm_" + listed.split()[0].replace(".", "")


def lifted(culprit, target, source, *arguments, flags=(), ptx="compute_75"):
    environment = {"CULPRIT_TEST_LIFT": target.split("_")[1], **test_check.TWO_DEVICES}
    # A GPU loads a program only if that has code for it, though what then runs is lifted from the target's.
    runs_on = [gpu_architecture()] if culprit.device == "gpu" else []
    return check(culprit, machine_code(target, source, runs_on, ptx), *arguments, flags=flags, env=environment)


def is_whole(result):
    return result.report["coverage"]["checked"] == result.report["coverage"]["launches"] > 0


# A call through a pointer is refused, and one shared array may overflow into the next.
ACCESSES = [
    case
    for case in test_check.CASES
    if case.values[0] in (BOUNDS, HEAP) and case.id not in ("virtual", "no-object", "shared")
]


@pytest.mark.parametrize("target, source, scenario, kind, mark, buffer, offset, words", spread(ACCESSES))
def test_a_bad_access_is_found(culprit, target, source, scenario, kind, mark, buffer, offset, words):
    finding = lifted(culprit, target, source, scenario).finding
    assert (finding["kind"], finding["severity"], place(finding["location"])) == (kind, "error", marked(source, mark))
    if buffer:
        assert finding["buffer"]["name"] == ("shared memory" if scenario in ("dynamic", "generic") else buffer)
    assert offset is None or finding["access"]["offset"] == offset


def test_a_kernel_that_is_not_understood_runs_as_it_is_and_its_form_is_named(culprit):
    result = lifted(culprit, "13-sm_90", HEAP, "virtual", "fixed")
    assert (result.status, result.findings) == (125, [])
    assert any("`pick`" in gap["what"] and "`CALL" in gap["why"] for gap in result.report["unchecked"])


# The compiler has one lane make all of `tally`'s atomics.
@pytest.mark.parametrize(
    "target, scenario, mark, other, buffer, words, severity",
    spread(case for case in test_races.RACE_CASES if case.id != "tally"),
)
def test_a_race_is_found(culprit, target, scenario, mark, other, buffer, words, severity):
    finding = lifted(culprit, target, test_races.RACES, scenario, flags=test_races.RACE).finding
    assert (finding["kind"], place(finding["location"])) == ("data-race", marked(test_races.RACES, mark))
    # Machine code need not keep a `__syncwarp`, so a race within a warp is only suspected.
    assert finding["severity"] == ("warning" if scenario in ("warp", "halves") else severity)


@pytest.mark.parametrize("scenario", ["take", "own", "peak", "tallest", "histogram"])
def test_an_update_in_two_steps_needs_an_atomic(culprit, scenario):
    result = lifted(culprit, "13-sm_90", test_race_advice.ADVICE, scenario, flags=test_races.RACE)
    test_race_advice.assert_atomic_is_advised(result, scenario)


@pytest.mark.parametrize("scenario", ["own", "others", "stages", "tail"])
@pytest.mark.parametrize("version", [[], ["fixed"]], ids=["faulty", "fixed"])
def test_a_copy_is_followed_to_its_wait(culprit, scenario, version):
    source, arguments = test_copies_and_tiles.COPIES, [scenario, *version]
    result = lifted(culprit, "13-sm_90", source, *arguments, flags=test_races.RACE, ptx="compute_80")
    assert [place(it["location"]) for it in result.findings] == ([] if version else [marked(source, scenario)])
    assert is_whole(result)


@pytest.mark.parametrize("target", ["13-sm_75", "13-sm_90", "13-sm_120", "12.9-sm_86"])
def test_threads_that_are_in_order_get_no_finding_and_the_right_sums(culprit, target):
    result = lifted(culprit, target, test_races.ORDERED, flags=test_races.BOTH)
    assert ([it for it in result.findings if it["severity"] == "error"], is_whole(result)) == ([], True)
    rows = [row.split() for row in result.stdout.splitlines()]
    assert len(rows) > 10 and all(row[1] == row[2] for row in rows)


@pytest.mark.parametrize("target", ["13-sm_80", "13-sm_90", "13-sm_120", "12.9-sm_100", "12.0-sm_80", "12.0-sm_90"])
def test_the_compilers_own_warp_operations_get_the_right_lanes(culprit, target):
    result = lifted(culprit, target, "memory/votes.cu", flags=["--for", "sync"])
    assert (result.findings, is_whole(result)) == ([], True)
    assert result.stdout == culprit.run(build("memory/votes.cu", *DEBUG)).stdout


@pytest.mark.parametrize(
    "target, scenario, mark, words, severity", spread(case for case in test_races.SYNC_CASES if case.id != "gone")
)
def test_a_missed_meeting_is_found(culprit, target, scenario, mark, words, severity):
    finding = lifted(culprit, target, test_races.BARRIERS, scenario, flags=test_races.SYNC).finding
    assert (finding["kind"], finding["severity"]) == ("barrier-divergence", severity)
    assert place(finding["location"]) == marked(test_races.BARRIERS, mark)


@pytest.mark.parametrize("target", ["13-sm_89", "12.0-sm_90"])
def test_a_mask_that_the_compiler_dropped_is_not_taken_to_name_exited_lanes(culprit, target):
    result = lifted(culprit, target, test_races.BARRIERS, "gone", "fixed", flags=test_races.SYNC)
    assert (result.findings, is_whole(result)) == ([], True)
    assert any("warp mask" in limit for limit in result.report["limits"])


@pytest.mark.parametrize("whose, severities", [("own", ["error", "warning"]), ("theirs", ["warning"])])
def test_the_program_is_not_blamed_for_the_inside_of_a_librarys_kernel(culprit, whose, severities):
    program = build("memory/prebuilt.cu", "-arch=compute_90", "-code=sm_90")
    result = check(culprit, program, whose, flags=["--for", "race"], env={"CULPRIT_TEST_LIFT": "90"})
    assert sorted(finding["severity"] for finding in result.findings) == severities
    assert ("PyTorch's own code" in result.stderr, "your code gave" in result.stderr) == (whose == "theirs", False)


@pytest.mark.parametrize(
    "target, mode, first",
    spread(
        pytest.param(mode, first, id=mode)
        for mode, first in [
            ("vector", [("position", [77], [0.5, 2e6, 0.5]), ("cell_size", [0], 1 / 64)]),
            ("struct", [("particles", [77], 2e6)]),
            ("list", [("height", [77], 2e6), ("order", [434], 77)]),
            ("in-place", [("height", [77], pytest.approx(2e6))]),
            ("overwritten", []),
        ]
    ),
)
def test_an_index_is_traced_to_its_data(culprit, target, mode, first):
    assert test_came_from.data(lifted(culprit, target, "causes/indices.cu", mode).finding) == first


VALUES = [
    "short-copy",
    "short-kernel",
    "count",
    "shared",
    "divide",
    "root",
    "log",
    "grow",
    "half",
    "relay",
    "exp",
    "buried",
]


@pytest.mark.parametrize("target, scenario", spread(pytest.param(name, id=name) for name in VALUES))
def test_an_unwritten_or_non_finite_value_is_found_and_its_fix_is_clean(culprit, target, scenario):
    source, (extra, mark, _, _) = test_values.VALUES, test_values.CASES[scenario]
    finding = lifted(culprit, target, source, scenario, flags=["--for", extra]).finding
    assert (finding["kind"], place(finding["location"])) == (test_values.KINDS[extra], marked(source, mark))
    (culprit.folder / "case").rename(culprit.folder / "faulty")
    fixed = lifted(culprit, target, source, scenario, "fixed", flags=["--for", "all"])
    assert (fixed.status, fixed.findings, is_whole(fixed)) == (0, [], True)
    if extra == "init":
        assert fixed.stdout == culprit.run(build(source, *DEBUG), scenario, "fixed").stdout


def test_a_sigmoid_is_not_called_the_cause_of_a_nan_that_its_kernel_was_given(culprit):
    result = lifted(culprit, "13-sm_90", test_values.VALUES, "gated", flags=["--for", "nan"])
    assert (result.status, result.finding["severity"]) == (0, "warning") and "was given" in result.words


@pytest.mark.parametrize("route, count", [("pass", 1), ("stage-float4", 1), ("integers", 0)])
def test_a_nan_is_followed_through_shared_memory_and_an_integer_is_not(culprit, route, count):
    findings = lifted(culprit, "13-sm_90", "memory/routes.cu", route, flags=["--for", "nan"]).findings
    assert [place(it["location"]) for it in findings] == [marked("memory/routes.cu", "made")] * count


FUNCTIONS = "memory/functions.cu"
MADE = {
    "log 0 1": "log(0.0) is Inf",
    "log64 0 1": "log(0.0) is Inf in f64",
    "log64 -1 1": "log(-1.0) is NaN in f64",
    "divide 0 0": "0.0 / 0.0 is NaN",
    "pow -1 .5": "-1.0 to a power that is not whole",
}
HARMLESS = ["sigmoid -200 1", "masked -1 1", "divide inf 2", "divide nan 0"]


@pytest.mark.parametrize("call", [*MADE, *HARMLESS])
def test_a_function_of_the_maths_library_is_named_with_its_operands(culprit, call):
    findings = lifted(culprit, "13-sm_90", FUNCTIONS, *call.split(), flags=["--for", "nan"]).findings
    assert [it["label"].startswith(MADE[call]) for it in findings] == [True] * (call in MADE)


def test_an_election_picks_one_lane_of_its_mask(culprit):
    program = build("threads/elect.cu", "-arch=sm_90")
    result = check(culprit, program, flags=["--for", "all"], env={"CULPRIT_TEST_LIFT": "90"})
    assert (result.stdout, result.findings, is_whole(result)) == ("1 1\n", [], True)


@pytest.mark.sim
def test_a_sample_of_pytorchs_kernels_lifts_and_assembles():
    need("torch")
    find = "import importlib.util; print(importlib.util.find_spec('torch').submodule_search_locations[0])"
    library = Path(subprocess.check_output([PYTHON, "-c", find], text=True).strip(), "lib", "libtorch_cuda.so")
    tools = [Path(NVCC).with_name(name) for name in ["nvdisasm", "ptxas"]]
    said = subprocess.check_output([ROOT / "target/debug/examples/coverage", *tools, library, "90", "25"], text=True)
    lifted, tried = map(int, re.search(r"(\d+) of (\d+) kernels", said).groups())
    assert lifted >= 0.9 * tried > 20


@pytest.mark.sim
def test_the_simulator_neither_runs_machine_code_nor_replays_what_was_lifted(culprit):
    case = lifted(culprit, "13-sm_90", BOUNDS, "store").case.rename(culprit.folder / "lifted")
    replayed = culprit("replay", "--device", "sim", case)
    assert "only on an NVIDIA GPU" in replayed.stderr and "out-of-bounds" not in replayed.stderr
    result = check(culprit, machine_code("13-sm_90", BOUNDS), "store")
    assert (result.status, result.report["coverage"]["checked"]) == (125, 0)


def digests(output):
    return dict(re.findall(r"(?m)^digest (\S+) (\w+)$", output))


@pytest.mark.gpu
@pytest.mark.parametrize("work", ["generate", "resnet", "9/104"])
def test_pytorchs_own_kernels_are_checked_and_give_the_same_bits(culprit, work):
    need("torch", "transformers", "torchvision")
    result = check(culprit, PYTHON, SWEEP, work, timeout=300)
    assert digests(result.stdout) == digests(culprit.usual_output(PYTHON, SWEEP, work)) != {}
    assert result.findings == [] and result.report["coverage"]["checked"] > 0
