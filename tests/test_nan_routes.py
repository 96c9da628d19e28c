"""`--for nan` follows a value from the thread that made it to its buffer, however it gets there."""

import pytest
from harness import build, marked, place
from test_check import BUILDS, check
from test_values import check_triton

ROUTES, TRITON = "memory/routes.cu", "frameworks/triton_values.py"
CUDA_ROUTES = [
    *["shuffle", "shuffle-f64", "pass", "pass-f64", "pass-f16", "pass-bf16", "cub", "cub-f64", "group", "atomic"],
    *["stage-f16", "stage-half2", "stage-float2", "stage-float4", "stage-bf16x2"],
    *["pack", "array", "call", "beside-harmless"],
]
TRITON_ROUTES = [
    *["total:float32", "columns:float32", "columns:bfloat16", "rows:float32", "running:float32", "added:float32"],
    *["turned:float32", "turned:float16", "turned:float64", "narrowed:float16"],
    *["typed:float64", "typed:float16", "turned:bfloat16"],
    *[pytest.param(f"product:{dtype}", marks=pytest.mark.gpu) for dtype in ["float32", "bfloat16"]],
]


def cuda(culprit, *arguments, sort="optimised"):
    return check(culprit, build(ROUTES, *BUILDS[sort]), *arguments, flags=["--for", "nan"])


def triton(culprit, *arguments):
    return check_triton(culprit, "triton_values.py", *arguments)


def summary(finding):
    return finding["kind"], finding["severity"], place(finding["location"]), finding["buffer"]["name"]


@pytest.mark.parametrize("route", CUDA_ROUTES)
def test_the_line_and_buffer_are_found(culprit, route):
    finding = cuda(culprit, route).finding
    assert summary(finding) == ("non-finite", "error", marked(ROUTES, "made"), "out")
    assert "sqrt(-0.5) is NaN" in finding["label"] and "thread (7,0,0)" in finding["label"]


@pytest.mark.parametrize("route", ["shuffle", "cub", "atomic", "array", "call", "beside-harmless"])
def test_they_are_found_in_a_debug_build(culprit, route):
    assert summary(cuda(culprit, route, sort="debug").finding) == ("non-finite", "error", marked(ROUTES, "made"), "out")


@pytest.mark.parametrize("route", CUDA_ROUTES)
def test_the_fixed_version_gets_no_finding(culprit, route):
    assert cuda(culprit, route, "fixed").findings == []


@pytest.mark.parametrize("scenario", ["integers", "given"])
@pytest.mark.parametrize("sort", BUILDS)
def test_what_the_kernel_did_not_make_is_no_finding(culprit, scenario, sort):
    assert cuda(culprit, scenario, sort=sort).findings == []


@pytest.mark.parametrize("route", TRITON_ROUTES)
def test_tritons_line_and_buffer_are_found(culprit, route):
    finding = triton(culprit, route).finding
    assert summary(finding) == ("non-finite", "error", marked(TRITON, route.split(":")[0]), "out")


@pytest.mark.parametrize("route", TRITON_ROUTES)
def test_tritons_fixed_version_gets_no_finding(culprit, route):
    fixed = triton(culprit, route, "fixed")
    assert (fixed.findings, fixed.stdout) == ([], "True\n")


@pytest.mark.parametrize("real", ["float32", "float64"])
def test_the_operand_is_that_of_the_one_bad_element_among_a_threads_several(culprit, real):
    findings = check_triton(culprit, "triton_functions.py", real).findings
    said = {place(finding["location"]): finding["label"].split(" is ")[0] for finding in findings}
    expected = {"log": "log(-2.5)", "log10": "log(-2.5)", "pow": "-2.5 to a power that", "exp": "exp(1000.0)"}
    assert said == {marked("frameworks/triton_functions.py", mark): words for mark, words in expected.items()}


def test_tritons_integers_are_not_taken_for_floats(culprit):
    result = triton(culprit, "indices:int32")
    assert (result.findings, result.report["coverage"]["checked"]) == ([], 1)


@pytest.mark.gpu
@pytest.mark.parametrize("fixed", [False, True])
def test_a_compiled_loss_gets_its_one_harmful_logarithm(culprit, fixed):
    result = check_triton(culprit, "compiled_loss.py", *["fixed"] * fixed)
    assert result.stdout == f"{fixed}\n"
    assert [finding["label"].startswith("log(-0.") for finding in result.findings] == [True] * (not fixed)
