"""A bad index is traced to the data that it came from, and the advice follows from that."""

import re
import shutil

import numpy as np
import pytest
from frameworks import PYTHON, need
from harness import DEBUG, PROGRAMS, build, marked, place

VERBS = pytest.mark.parametrize("verb", ["run", "check"])
RUNAWAY = "a clamp would hide that"


def examine(culprit, verb, *program, flags=()):
    return culprit(verb, "--device", culprit.device, "--out", "case", *flags, "--", *program)


def indices():
    return build("causes/indices.cu", *DEBUG)


def data(finding, field="came_from"):
    return [(it["array"], it["index"], it["value"]) for it in finding.get(field, []) if not it.get("is_argument")]


@VERBS
@pytest.mark.parametrize(
    "mode, first, advice",
    [
        ("vector", [("position", [77], [0.5, 2e6, 0.5]), ("cell_size", [0], 1 / 64)], RUNAWAY),
        ("struct", [("particles", [77], 2e6)], RUNAWAY),
        ("list", [("height", [77], 2e6), ("order", [434], 77)], RUNAWAY),
        ("in-place", [("height", [77], pytest.approx(2e6))], RUNAWAY),
        ("garbage", [("cell", [77], 1 << 28)], "look at what writes `cell`"),
        ("floats", [("height", [0], 0x3E800000)], "seems to hold floats"),
        ("nan", [("level", [77], "NaN")], "find where that NaN starts"),
    ],
)
def test_an_index_is_traced_to_its_data(culprit, verb, mode, first, advice):
    result = examine(culprit, verb, indices(), mode)
    finding = result.finding
    assert data(finding)[: len(first)] == first
    (help,) = finding["help"]
    assert advice in help
    assert finding["notes"][0].startswith("the index came from ") and "32-bit" not in " ".join(finding["notes"])
    assert finding["came_from"][0].get("member_offset") == (8 if mode == "struct" else None)
    assert result.report["arrays"][0]["name"] == first[0][0]


@pytest.mark.parametrize(
    "mode, value, advice",
    [
        ("last", 64, "one past the last element"),
        ("marker", -1, "if -1 marks an empty"),
        ("slots", 63, "hands out slots"),
    ],
)
def test_a_near_miss_gets_its_own_advice(culprit, mode, value, advice):
    finding = examine(culprit, "check", indices(), mode).finding
    assert ("cell", value) in [(array, found) for array, _, found in data(finding)]
    assert advice in finding["help"][0]


def test_the_rest_of_the_array_and_the_arguments_are_given(culprit):
    height, _, *arguments = examine(culprit, "check", indices(), "list").finding["came_from"]
    assert height["usual"] == pytest.approx([0.25, 0.5], abs=0.003)
    # It only ends the loop.
    assert "n" not in [argument["array"] for argument in arguments]


def test_a_nan_is_traced_to_its_operands(culprit):
    finding = examine(culprit, "check", indices(), "division", flags=["--for", "nan"]).finding
    assert sorted(data(finding)) == [("height", [9], 0), ("speed", [9], 0)]


def test_an_index_that_the_kernel_has_overwritten_is_not_guessed(culprit):
    finding = examine(culprit, "check", indices(), "overwritten").finding
    assert (finding["kind"], data(finding)) == ("out-of-bounds", [])


def test_a_product_that_wrapped_is_shown_with_its_operands(culprit):
    finding = examine(
        culprit, "check", build("memory/bounds.cu", *DEBUG), "wrapped", flags=["--save-limit", "0"]
    ).finding
    assert (
        all(it in finding["notes"][0] for it in ("40,000", "65,536", "gave -1673527296"))
        and "64 bits" in finding["help"][0]
    )


def test_a_replay_gives_the_same_origin(culprit):
    first = examine(culprit, "run", indices(), "vector").finding
    again = culprit("replay", "case", "--device", "sim").stdout
    assert again.count(first["notes"][0]) == 1 and again.count("help: ") == 1


@pytest.mark.parametrize("verb, mode", [("run", ""), ("check", ""), ("check", "audit")])
def test_a_taichi_index_is_traced_to_its_particle(culprit, verb, mode):
    need("taichi")
    result = examine(culprit, verb, PYTHON, PROGRAMS / "causes/particles.py", mode)
    (finding,) = [it for it in result.findings if it["kind"] == "out-of-bounds"]
    assert data(finding) == [("position", [205], pytest.approx([3e6, 0.25]))]
    assert data(finding, "beside") == [("speed", [205], [3e6, 0])]
    assert RUNAWAY in finding["help"][0] and "the index came from `position[205]`" in result.stderr
    if not mode:
        assert [array["name"] for array in result.report["arrays"][:3]] == ["position", "speed", "crowd"]


@VERBS
@pytest.mark.parametrize("framework", ["cupy", "numba", "triton"])
def test_each_frameworks_kernels_are_traced(culprit, verb, framework):
    need(framework)
    finding = examine(culprit, verb, PYTHON, PROGRAMS / "causes/kernels.py", framework).findings[0]
    assert data(finding) == [("rows", [41], 90_000_000)]


@VERBS
def test_the_first_screen_is_the_answer_and_verbose_has_the_rest(culprit, verb):
    result = examine(culprit, verb, indices(), "vector")
    brief, whole = (culprit("show", *flags, "case").stdout for flags in ([], ["--verbose"]))
    finding = brief.split("\n\n")[0]
    assert len(finding.splitlines()) <= 15 and len(brief.splitlines()) <= 30
    assert finding in result.stderr and "the index came from `position[77]`" in finding
    assert "int* crowd = " in whole and "int* crowd = " not in brief
    assert "and 2 more" in brief and "more" not in whole.split("\n\n")[1]
    headline = f"culprit: error[out-of-bounds]: {result.finding['message']}, at indices.cu:17"
    assert result.stderr.splitlines()[-1] == headline
    assert "int* crowd = " in examine(culprit, verb, indices(), "vector", flags=["--verbose"]).stderr


def test_the_advised_heap_is_large_enough_the_first_time(culprit):
    program = build("causes/heap.cu")
    (finding,) = [it for it in examine(culprit, "check", program).findings if it["kind"] == "heap-exhausted"]
    (mebibytes,) = re.findall(r"(\d+)ull << 20", " ".join(finding["help"]))
    assert "each of this launch's 20,224 threads" in " ".join(finding["help"])
    assert [it for it in finding["help"] if "-g" in it] == [it for it in finding["help"] if "NVCC_APPEND_FLAGS" in it]
    shutil.rmtree(culprit.folder / "case")
    result = examine(culprit, "run", program, mebibytes)
    assert (result.status, result.findings) == (0, [])


def test_a_plain_build_that_leaks_its_heap_is_told_so_under_run(culprit):
    assert (
        examine(culprit, "run", build("causes/heap.cu"), flags=["--no-core-dump"]).finding["kind"] == "heap-exhausted"
    )


def test_a_taichi_failure_is_exact_however_far_the_host_has_run_ahead(culprit):
    need("taichi")
    result = examine(culprit, "check", PYTHON, PROGRAMS / "causes/springs.py", "stiff", "count", "look")
    blow_up, off_by_one = result.findings
    assert (blow_up["launch"]["kernel"], blow_up["launch"]["number"], blow_up["iteration"]) == ("count", 34, 321)
    assert blow_up["launch"]["location"]["function"] == "simulate"
    assert [site["function"] for site in blow_up["stack"]] == ["enter", "visit", "count"]
    (source,) = blow_up["came_from"]
    assert (source["array"], source["value"]) == ("particles.x", list(result.arrays["particles.x"][321]))
    assert [it["message"].split()[0] for it in blow_up["later"]] == ["`count_columns`"]
    assert (off_by_one["kernel"]["name"], off_by_one["iteration"]) == ("look_right", 15)
    assert "off by one" in off_by_one["help"][0] and result.stderr.count("help: ") == 2
    assert "1 later error may follow from it, as at springs.py" in culprit("show", "case").stdout


def test_a_taichi_assert_is_traced_to_its_data(culprit):
    need("taichi")
    finding = examine(culprit, "check", PYTHON, PROGRAMS / "causes/springs.py", "stiff", "count", "assert").finding
    assert (finding["kind"], finding["iteration"], data(finding)[0][:2]) == (
        "device-assert",
        321,
        ("particles.x", [321]),
    )
    assert float(finding["assertion"].split()[-1]) == pytest.approx(data(finding)[0][2][0])
    assert len(finding["later"]) == 1 and "smaller time step" in finding["help"][0]


def test_a_loop_that_is_longer_than_its_grid_gives_its_iteration(culprit):
    need("taichi")
    (culprit.folder / "long.py").write_text("""if 1:
    import taichi as ti
    ti.init(arch=ti.cuda, saturating_grid_dim=4)
    slot, hits = ti.field(int, 5000), ti.field(int, 8)
    @ti.kernel
    def tally():
        for i in slot:
            hits[slot[i]] += 1
    slot[4321] = 1 << 28
    tally()
    ti.sync()
    """)
    for verb in ["run", "check"]:
        assert examine(culprit, verb, PYTHON, "long.py").finding["iteration"] == 4321
        shutil.rmtree(culprit.folder / "case")


def test_the_arrays_of_a_later_error_are_saved_as_they_were_then(culprit):
    need("taichi")
    result = examine(culprit, "check", PYTHON, PROGRAMS / "causes/particles.py", "audit")
    (snapshot,) = result.report["snapshots"]
    assert [array["name"] for array in snapshot["arrays"]] == ["position", "speed", "crowd"]
    assert np.load(result.case / snapshot["arrays"][1]["file"])[205].tolist() == [3e6, 0]


def test_a_pointer_that_outlived_its_cupy_array_is_a_use_after_free(culprit):
    need("cupy")
    finding = examine(culprit, "check", PYTHON, PROGRAMS / "causes/kept_pointer.py").finding
    assert (finding["kind"], place(finding["buffer"]["allocated"])) == (
        "use-after-free",
        marked("causes/kept_pointer.py", "made"),
    )


def test_a_nan_in_the_output_is_no_lead_for_an_index_that_comes_from_no_float(culprit):
    finding = examine(culprit, "check", build("causes/copies.cu", *DEBUG, "-arch=sm_80")).finding
    assert data(finding) == [("rows", [5], 64)] and "NaN" not in " ".join([*finding["notes"], *finding["help"]])


def test_a_report_that_thousands_of_threads_keep_rewriting_is_not_lost(culprit):
    """Each thread's miss is nearer than the last one's, so each writes the record anew."""
    finding = examine(culprit, "check", build("causes/nearer.cu", *DEBUG)).finding
    assert (finding["kind"], finding["buffer"]["name"]) == ("out-of-bounds", "cells")
