"""cuBLAS's matrix products are checked as they are called. On the simulator, a stand-in takes cuBLAS's place."""

import os
import uuid

import pytest
from frameworks import check
from harness import DEBUG, build, marked, place

SOURCE = "products.cu"


@pytest.fixture
def program(culprit):
    if culprit.device == "gpu":
        return build(SOURCE, *DEBUG, "-lcublas", "-lcublasLt")
    built = build("stand_in_cublas.cu", "-arch=compute_80", "-shared", "-Xcompiler", "-fPIC")
    # culprit knows the library by its file's name.
    library, partial = built.with_name("libcublas.so"), built.with_name(uuid.uuid4().hex)
    if not library.exists():
        os.link(built, partial)
        partial.replace(library)
    return build(SOURCE, *DEBUG, f"-L{built.parent}", "-lcublas", "-Xlinker", f"-rpath={built.parent}")


CASES = {
    "short": ("out-of-bounds", "`B` of `cublasSgemm` reaches past the end of `b`", 0),
    "refused": ("api-error", "`lda` is 8, but `A` as it is stored needs at least `k` = 24", None),
    "factor": ("uninitialized-read", "its `B`, before anything wrote there", 4 * 571),
    "sum": ("uninitialized-read", "make `beta` zero", 0),
    "band": ("uninitialized-read", "`cublasGemmStridedBatchedEx_64` read from", 2 * (7 * 24 + 16)),
    "bias": ("uninitialized-read", "its `bias`", 4 * 23),
    "twice": ("uninitialized-read", "`twice` read from", 4 * 575),
    "overflow": ("non-finite", "a half holds at most 65,504", 2 * 24),
    "cancel": ("non-finite", "`cublasSgemm` made a NaN", 0),
    "streams": ("data-race", "while `cublasSgemm` reads it in another stream", 4 * 5),
    "halves": ("data-race", "writes it in another stream", 2 * 8),
}


@pytest.mark.parametrize("scenario", CASES)
def test_a_mistake_is_found_at_its_call(culprit, program, scenario):
    kind, words, offset = CASES[scenario]
    result = check(culprit, program, scenario, flags=["--for", "init,nan,race"])
    finding = result.finding
    assert (finding["kind"], finding["severity"], place(finding["location"])) == (
        kind,
        "error",
        marked(SOURCE, scenario),
    )
    assert words in result.words.replace("\n", " ") and finding.get("access", {}).get("offset") == offset


@pytest.mark.parametrize("scenario", [*CASES, "innocent"])
def test_its_fix_is_clean(culprit, program, scenario):
    result = check(culprit, program, scenario, "fixed", flags=["--for", "init,nan,race", "--allow-unchecked"])
    assert (result.status, result.findings) == (0, [])


def test_run_reports_a_refused_product_too(culprit, program):
    assert place(culprit.run(program, "refused").finding["location"]) == marked(SOURCE, "refused")
