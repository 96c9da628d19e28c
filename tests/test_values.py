"""`--for init` and `--for nan`."""

import pytest
from frameworks import FOLDER, PYTHON, mock_kernels, need
from harness import DEBUG, build, marked, place
from test_check import check

VALUES = "memory/values.cu"
BUILDS = {"optimised": DEBUG, "debug": ("-g", "-G")}
KINDS = {"init": "uninitialized-read", "nan": "non-finite"}
CASES = {
    "short-copy": ("init", "read", "fresh", "element 999 of 1000"),
    "short-fill": ("init", "read", "fresh", "the first 3 bytes"),
    "short-kernel": ("init", "read", "fresh", "element 990 of 1000"),
    "copied": ("init", "copy", "fresh", "element 999 of 1000"),
    "count": ("init", "count", "fresh", "atomic"),
    "shared": ("init", "shared", "part", "shared array `part`"),
    "pooled": ("init", "read", "pooled", "element 999 of 1000"),
    "divide": ("nan", "divide", "out", "0.0 / 0.0 is NaN"),
    "root": ("nan", "root", "out", "sqrt(-0.25) is NaN in f64"),
    "log": ("nan", "log", "out", "log(0.0) is Inf"),
    "power": ("nan", "power", "out", "-0.5 to a power that is not whole is NaN in f32"),
    "power-f64": ("nan", "power", "out", "-0.5 to a power that is not whole is NaN in f64"),
    "gamma": ("nan", "gamma", "out", "-0.5 to a power"),
    "unrolled-log": ("nan", "unrolled", "out", "log(-2.5) is NaN"),
    "unrolled-power": ("nan", "unrolled", "out", "-2.5 to a power"),
    "exp": ("nan", "exponential", "out", "exp(100.5) is Inf"),
    "exp-far": ("nan", "exponential", "out", "exp(300.0) is Inf"),
    "exp-f64": ("nan", "exponential", "out", "exp(800.0) is Inf"),
    "grow": ("nan", "grow", "out", "* 10.0 is Inf"),
    "half": ("nan", "half", "out", "66000.0 as f16"),
    "relay": ("nan", "relay", "out", "1 / 0.0 is Inf"),
    "softmax": ("nan", "softmax", "out", "exp2(130.0) is Inf"),
    "standardise": ("nan", "standardise", "out", "1 / 0.0 is Inf"),
    "crowded": ("nan", "crowded", "out", "3.0 / 0.0 is Inf"),
    "buried": ("nan", "buried", "out", "3.0 / 0.0 is Inf"),
}


# A debug build hides the library's constants, and the type of a half.
HIDDEN = ["log", "half", "power", "power-f64", "gamma", "exp-f64", "unrolled-log", "unrolled-power"]
FOUND = [(name, sort) for name in CASES for sort in BUILDS if sort == "optimised" or name not in HIDDEN]


@pytest.mark.parametrize("scenario, sort", FOUND)
@pytest.mark.usefixtures("either_form")
def test_the_line_is_found(culprit, scenario, sort):
    extra, mark, buffer, words = CASES[scenario]
    result = check(culprit, build(VALUES, *BUILDS[sort]), scenario, flags=["--for", extra])
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (1, KINDS[extra], "error")
    assert (place(finding["location"]), finding["buffer"]["name"]) == (marked(VALUES, mark), buffer)
    assert words in result.words + finding["label"]


@pytest.mark.parametrize("scenario", [*CASES, "padding", "harmless"])
def test_the_fixed_version_gets_no_finding_from_any_check(culprit, scenario):
    program = build(VALUES, *DEBUG)
    result = check(culprit, program, scenario, "fixed", flags=["--for", "all"])
    assert (result.status, result.findings) == (0, [])
    # The last bits of these depend on which products the compiler fuses.
    if culprit.device == "sim" or CASES.get(scenario, ["init"])[0] == "init" and scenario != "harmless":
        assert result.stdout == culprit.run(program, scenario, "fixed").stdout


@pytest.mark.parametrize("scenario", ["padding", "harmless"])
def test_a_debug_build_raises_no_false_alarm(culprit, scenario):
    assert check(culprit, build(VALUES, *BUILDS["debug"]), scenario, flags=["--for", "init,nan"]).findings == []


def test_a_sigmoid_is_not_blamed_for_a_nan_that_its_kernel_was_given(culprit):
    assert check(culprit, build(VALUES, *DEBUG), "gated", flags=["--for", "nan"]).findings == []


@pytest.mark.parametrize(
    "scenario, evidence", [("divide", "observed"), ("crowded", "observed"), ("clamped", "inferred")]
)
def test_a_cause_that_a_clamp_could_have_ended_is_only_inferred(culprit, scenario, evidence):
    finding = check(culprit, build(VALUES, *DEBUG), scenario, flags=["--for", "nan"]).finding
    assert (place(finding["location"]), finding["evidence"]) == (marked(VALUES, scenario), evidence)


def test_an_unchecked_kernel_is_taken_to_write_what_it_is_given(culprit):
    result = check(culprit, build(VALUES, *DEBUG), "short-kernel", flags=["--for", "init", "--skip-kernel", "fill"])
    assert result.findings == [] and "`fill`" in result.report["unchecked"][0]["what"]


def check_triton(culprit, name, *arguments):
    need("torch", "triton")
    return check(culprit, PYTHON, FOLDER / name, *arguments, flags=["--for", "nan"], env=mock_kernels(culprit))


def test_a_triton_kernel_that_overflows_gets_the_first_line_and_its_buffer(culprit):
    finding = check_triton(culprit, "triton_softmax.py").finding
    assert (finding["kind"], finding["severity"], finding["buffer"]["name"]) == ("non-finite", "error", "weights")
    assert place(finding["location"]) == marked("frameworks/triton_softmax.py", "exp")


def test_its_fixed_version_gets_no_finding_for_its_mask_of_infinities(culprit):
    result = check_triton(culprit, "triton_softmax.py", "fixed")
    assert (result.status, result.findings, result.stdout) == (0, [], "1.0\n")
    assert result.report["coverage"]["checked"] == 1
