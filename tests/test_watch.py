"""`--watch` names the array that ran away first, its element, the kernel and the call."""

import pytest
from frameworks import PYTHON, need
from harness import DEBUG, PROGRAMS, build

SPRINGS = PYTHON, PROGRAMS / "causes/springs.py"


def watch(culprit, *program, verb="run", flags=()):
    return culprit(verb, "--watch", "--device", culprit.device, "--out", "case", *flags, "--", *program)


def heat():
    return build("causes/heat.cu", *DEBUG)


def summary(finding):
    launch = finding["launch"]
    return finding["buffer"]["name"], finding["access"]["index"], launch["kernel"], launch["number"]


@pytest.mark.parametrize(
    "mode, dtype, value",
    [
        ("kick", "float", "-3.00e7"),
        ("kick", "double", "-3.00e7"),
        ("kick", "bfloat16", "-3.00e7"),
        ("nan", "half", "NaN"),
    ],
)
def test_a_blow_up_that_does_not_crash_is_named(culprit, mode, dtype, value):
    result = watch(culprit, heat(), mode, dtype)
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (0, "runaway", "warning")
    assert summary(finding) == ("rod", [12345], "heat", 40)
    assert f"became {value}" in finding["label"] and "heat<<<" in finding["location"]["source"]
    assert "`next` in launch 41 of `conduct`" in result.words and finding["message"] in result.stderr
    assert [(it["array"], it["runaway"]) for it in result.report["ranges"]] == [("rod", 80), ("next", 81)]


@pytest.mark.parametrize("verb", ["run", "check"])
def test_an_instability_is_dated_to_its_start(culprit, verb):
    finding = watch(culprit, heat(), "unstable", "float", verb=verb).finding
    name, (index,), kernel, number = summary(finding)
    assert (name, kernel) == ("next", "conduct") and abs(index - 12345) < 3 and 40 <= number <= 43
    assert "smaller time step" in finding["help"][0]


def test_a_copy_is_not_blamed_on_the_next_kernel_alone(culprit):
    assert "or `cudaMemcpy` at heat.cu" in watch(culprit, heat(), "copy", "float").finding["message"]


@pytest.mark.parametrize("mode", ["steady", "churn"])
def test_a_start_from_rest_and_memory_that_is_used_again_are_no_runaway(culprit, mode):
    result = watch(culprit, heat(), mode, "float")
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert "and saw no runaway" in result.stderr
    (rod,) = [it["points"] for it in result.report["ranges"] if it["array"] == "rod"]
    assert rod[-1][1] == [0, pytest.approx(9.4, abs=0.1)]


@pytest.mark.parametrize("verb", ["run", "check"])
def test_an_error_says_when_the_blow_up_began(culprit, verb):
    result = watch(culprit, heat(), "crash", "float", verb=verb)
    error, warning = result.findings
    assert any(it.startswith("`rod` ran away first, in launch 40 of `heat`") for it in error["notes"])
    assert error["help"][0].endswith("try a smaller time step, or look at `heat`")
    assert summary(warning) == ("rod", [12345], "heat", 40)
    assert "warning[runaway]" not in result.stderr + culprit("show", "case").stdout
    assert "warning[runaway]" in culprit("show", "--verbose", "case").stdout


def test_with_no_float_array_it_says_so(culprit):
    result = watch(culprit, heat(), "steady", "none")
    assert "found none" in result.stderr and "saw no runaway" not in result.stderr


def test_a_runaway_keeps_the_snapshots_of_a_rewind(culprit):
    need("taichi")
    result = watch(culprit, *SPRINGS, "stiff", flags=["--rewind", "10ms"])
    assert result.finding["kind"] == "runaway"
    assert "particles.v" in [array["name"] for array in result.report["snapshots"][-1]["arrays"]]


def test_taichis_fields_are_watched_by_name(culprit):
    need("taichi")
    finding = watch(culprit, *SPRINGS, "stiff").finding
    assert summary(finding) == ("particles.v", [321], "pull", 100)
    assert finding["message"] == "`particles.v` ran away in call 100 of `pull`"
    assert finding["location"]["source"].strip() == "for p in particles:"
    assert watch(culprit, *SPRINGS).stderr.count("watched 3 arrays, and saw no runaway") == 1


def test_an_assignment_from_python_is_named_by_its_line(culprit):
    need("taichi")
    finding = watch(culprit, *SPRINGS, "assign").finding
    assert finding["message"].startswith("`particles.stiffness` ran away in the assignment at springs.py:")


@pytest.mark.parametrize("verb", ["run", "check"])
def test_a_taichi_fault_leads_to_the_field_that_went_first(culprit, verb):
    need("taichi")
    error, _ = watch(culprit, *SPRINGS, "stiff", "count", verb=verb).findings
    assert (error["came_from"][0]["array"], error["came_from"][0]["index"]) == ("particles.x", [321])
    assert any(it.startswith("`particles.v` ran away first, in call 100 of `pull`") for it in error["notes"])


def test_a_cupy_array_that_is_updated_in_place_is_watched(culprit):
    need("cupy")
    program = """if 1:
        import cupy
        speed = cupy.ones(500, "float32")
        gain = cupy.ones(500, "float32")
        for step in range(60):
            if step == 30:
                gain[7:8] = 4
            speed *= gain
            cupy.full(500, 1e12 if step > 20 else 1, "float32")
    """
    finding = watch(culprit, PYTHON, "-c", program).finding
    assert summary(finding) == ("speed", [7], "cupy_multiply__float32_float32_float32", 31)
