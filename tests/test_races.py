"""`--for race` within a launch, and `--for sync`: each fault is found, and code that is in order gets no finding."""

import importlib.util
import re
import sys

import pytest
from frameworks import PYTHON, check, need
from harness import DEBUG, PROGRAMS, build, line, marked, place

RACES, ORDERED, BARRIERS = (f"threads/{name}.cu" for name in ["races", "ordered", "barriers"])
OPTIMISED = ("-arch=compute_80", *DEBUG)
BUILDS = {"optimised": OPTIMISED, "debug": ("-arch=compute_80", "-g", "-G")}
RACE, SYNC, BOTH = ["--for", "race"], ["--for", "sync"], ["--for", "race,sync"]
# Taichi seeds a generator for every thread that the GPU could run.
SMALL_GRID = {"TI_SATURATING_GRID_DIM": "64"}


def race(scenario, mark, other, buffer, words, severity="error"):
    return pytest.param(scenario, mark, other, buffer, words, severity, id=scenario)


RACE_CASES = [
    race("barrier", "fill", "reverse", "tile", "put __syncthreads() between lines"),
    race("rounds", "refill", "consume", "tile", "two warps of one block"),
    race("roles", "late", "drain", "tile", "two warps of one block"),
    race("skipped", "stock", "fetch", "tile", "__syncthreads()"),
    race("warp", "lane", "partner", "room", "__syncwarp()"),
    race("halves", "lane", "partner", "room", "two threads of one warp"),
    race("bytes", "letter", "spell", "text", "__syncthreads()"),
    race("pivot", "shift", "pivot", "x", "element 0 of 1000"),
    race("count", "count", "count", "x", "atomicAdd"),
    race("rows", "row", "row", "x", "differ only in threadIdx.y, which the kernel never reads"),
    race("blocks", "row", "row", "x", "use blockIdx.x in the index"),
    race("writes", "wins", "wins", "x", "element 3 of 1000"),
    race("in-place", "smooth", "next", "x", "second buffer"),
    race("vector", "wide", "narrow", "x", "two blocks"),
    race("broadcast", "announce", "listen", "x", "does not order blocks"),
    race("tally", "tally", "early", "sum", "atomically"),
    race("scope", "scoped", "scoped", "x", "`_block` scope"),
    race("release", "produce", "take", "x", "call __threadfence() before"),
    race("fence", "produce", "take", "x", "does not reach other blocks"),
    race("lock", "locked", "locked", "x", "call __threadfence() before"),
    race("function", "put", "put", "slots", "an element of its own"),
    race("graph", "smooth", "next", "x", "two blocks"),
    race("acquire", "take", "produce", "x", "without an acquire fence", "warning"),
    race("same", "found", "found", "x", "the same value", "warning"),
    race("volatile", "step", "ahead", "partial", "`volatile` orders nothing", "warning"),
]


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
@pytest.mark.parametrize("scenario, mark, other, buffer, words, severity", RACE_CASES)
@pytest.mark.usefixtures("either_form")
def test_a_race_is_found_with_both_of_its_lines(culprit, flags, scenario, mark, other, buffer, words, severity):
    result = check(culprit, build(RACES, *flags), scenario, flags=RACE)
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (severity == "error", "data-race", severity)
    assert (place(finding["location"]), finding["buffer"]["name"]) == (marked(RACES, mark), buffer)
    assert f"races.cu:{line(RACES, other)}" in result.words and words in result.words + finding["label"]
    assert result.stdout.startswith("cudaSuccess")


TYPES = ["int", "zero", "char", "short", "double", "vector"]
STORES = [
    *((kind, *shape) for kind in TYPES for shape in [(1, 2), (2, 1), (40, 96)]),
    *[("shared", 1, 2), ("shared", 3, 128), ("crossed", 8, 64)],
]


def stores(culprit, kind, values, *shape):
    return check(culprit, build("threads/values.cu", *OPTIMISED), kind, values, *shape, flags=RACE)


@pytest.mark.repeated
@pytest.mark.parametrize("kind, blocks, threads", STORES)
def test_different_values_with_one_digest_are_an_error(culprit, kind, blocks, threads):
    result = stores(culprit, kind, "differ", blocks, threads)
    assert result.status == 1 and any("race on" in finding["message"] for finding in result.findings)
    # Among more threads, some do store the same.
    assert blocks * threads > 2 or "same value" not in result.stderr


@pytest.mark.repeated
def test_the_threads_that_are_said_to_agree_do(culprit):
    """Odd blocks store one value, and even blocks the other."""
    result = stores(culprit, "turns", "differ", 3, 1)
    assert result.status == 1
    for finding in result.findings:
        first, second = (int(re.search(r"block \((\d)", note)[1]) for note in finding["notes"][:2])
        assert first % 2 == second % 2 or "same value" not in finding["message"]


@pytest.mark.repeated
@pytest.mark.parametrize("kind, blocks, threads", STORES)
def test_equal_values_are_a_warning(culprit, kind, blocks, threads):
    result = stores(culprit, kind, "equal", blocks, threads)
    assert (result.status, result.stdout) == (0, "cudaSuccess\n")
    assert {"write the same value" in finding["message"] for finding in result.findings} == {True}


def test_values_that_were_not_compared_are_not_called_the_same(culprit):
    result = stores(culprit, "volatile", "differ", 1, 2)
    assert "could not compare" in result.words and "same value" not in result.words


def divergence(scenario, mark, words, severity="error", hangs=False):
    return pytest.param(scenario, mark, words, severity, id=scenario, marks=[pytest.mark.sim] * hangs)


SYNC_CASES = [
    divergence("warps", "skipped", "64 of 128 threads came here"),
    divergence("lanes", "skipped", "5 of 32 threads came here", hangs=True),
    divergence("loop", "loop", "another barrier", hangs=True),
    divergence("count", "counted", "waits for 96 threads", hangs=True),
    divergence("outside", "outside", "leaves out lane 16"),
    divergence("unequal", "unequal", "came with the mask 0x0000ffff"),
    divergence("absent", "absent", "lanes 16-31 did not come", hangs=True),
    divergence("crossed", "crossed", "another kind of warp operation", hangs=True),
    divergence("exited", "early", "150 of 250 threads", "warning"),
    divergence("gone", "gone", "lanes 20-31 exited", "warning"),
]


@pytest.mark.parametrize("scenario, mark, words, severity", SYNC_CASES)
@pytest.mark.usefixtures("either_form")
def test_a_missed_meeting_is_found(culprit, scenario, mark, words, severity):
    result = check(culprit, build(BARRIERS, *OPTIMISED), scenario, flags=SYNC)
    finding = result.finding
    assert (finding["kind"], finding["severity"]) == ("barrier-divergence", severity)
    assert place(finding["location"]) == marked(BARRIERS, mark) and words in result.words + finding["label"]


SCENARIOS = [(RACES, case.id) for case in RACE_CASES] + [(BARRIERS, case.id) for case in SYNC_CASES]


@pytest.mark.parametrize("source, scenario", SCENARIOS)
def test_the_fixed_version_computes_the_same_and_gets_no_finding(culprit, source, scenario):
    program = build(source, *OPTIMISED)
    # Warps that wait at different barriers get a warning from `sync`.
    result = check(culprit, program, scenario, "fixed", flags=RACE if scenario == "roles" else BOTH)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.stdout == culprit.run(program, scenario, "fixed").stdout


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
@pytest.mark.usefixtures("either_form")
def test_every_way_of_ordering_threads_is_understood(culprit, flags):
    result = check(culprit, build(ORDERED, *flags), flags=BOTH)
    findings = [it for it in result.findings if flags == OPTIMISED or it["severity"] == "error"]
    assert (result.status, findings, result.report["unchecked"]) == (0, [], [])
    rows = [row.split() for row in result.stdout.splitlines()]
    assert len(rows) == 15 and all(value == due for _, value, due in rows)


def test_the_words_of_a_large_buffer_are_told_apart(culprit):
    result = check(culprit, build(RACES, *OPTIMISED), "large", flags=RACE)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])


@pytest.mark.parametrize("flags", [OPTIMISED, pytest.param((), marks=pytest.mark.sim)], ids=["sm_80", "default"])
def test_thrust_raises_no_error_under_any_check(culprit, flags):
    # A real driver takes minutes to compile these instrumented kernels.
    result = check(culprit, build("runtime/thrust.cu", *flags), flags=["--for", "all"], timeout=900)
    assert (result.status, result.stdout) == (0, "ok\n")
    assert result.report["coverage"]["checked"] == result.report["coverage"]["launches"]


@pytest.mark.skipif(not importlib.util.find_spec("taichi"), reason="Taichi is not installed")
def test_a_taichi_loop_that_updates_in_place_races(culprit):
    program = [sys.executable, PROGRAMS / "taichi/races.py"]
    finding = check(culprit, *program, flags=RACE, env=SMALL_GRID).finding
    assert (finding["kind"], finding["kernel"]["name"], finding["buffer"]["name"]) == ("data-race", "diffuse", "heat")
    assert place(finding["location"]) == marked("taichi/races.py", "loop")


@pytest.mark.skipif(not importlib.util.find_spec("taichi"), reason="Taichi is not installed")
def test_threads_that_fail_a_taichi_index_check_together_do_not_race(culprit):
    result = check(culprit, sys.executable, PROGRAMS / "taichi/races.py", "stray", flags=RACE, env=SMALL_GRID)
    assert result.finding["kind"] == "out-of-bounds"


@pytest.mark.skipif(not importlib.util.find_spec("taichi"), reason="Taichi is not installed")
@pytest.mark.parametrize("program", [["races.py", "fixed"], ["sparse.py"]], ids=["fixed", "sparse"])
def test_correct_taichi_programs_raise_no_error(culprit, program):
    result = check(culprit, sys.executable, PROGRAMS / "taichi" / program[0], *program[1:], flags=BOTH, env=SMALL_GRID)
    # Kernels over sparse fields call through pointers from another module, and cannot be rewritten.
    assert (result.status, "error[" in result.stderr) == (125 if program == ["sparse.py"] else 0, False)


@pytest.mark.gpu
@pytest.mark.parametrize("fixed", [False, True])
def test_triton_programs_that_share_a_total_race(culprit, fixed):
    need("torch", "triton")
    result = check(culprit, PYTHON, PROGRAMS / "threads/triton_sums.py", *["fixed"] * fixed, flags=BOTH)
    errors = [(it["kind"], place(it["location"])) for it in result.findings if it["severity"] == "error"]
    assert errors == ([] if fixed else [("data-race", marked("threads/triton_sums.py", "add"))])
