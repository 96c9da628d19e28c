"""NVIDIA's libraries on a GPU."""

import pytest
from frameworks import check
from harness import DEBUG, build, marked, place

SOURCE = "libraries.cu"
pytestmark = pytest.mark.gpu


def program():
    return build(SOURCE, *DEBUG, "-lcublas", "-lcusolver", "-lcuda")


def test_a_fault_in_a_library_is_at_the_users_call(culprit):
    result = culprit.run(program(), "product")
    assert (result.status, result.finding["kind"], result.finding["kernel"]["library"]) == (
        3,
        "illegal-access",
        "cuBLAS",
    )
    assert place(result.finding["location"]) == marked(SOURCE, "product")
    assert "leading dimension" in result.words and "--core-dump" in result.words
    assert "coredump" not in result.stderr and sum(it.nbytes for it in result.arrays.values()) < 9 << 20


def test_a_matrix_that_reaches_past_its_buffer_is_found_before_the_fault(culprit):
    finding = check(culprit, program(), "product").findings[0]
    assert (finding["kind"], place(finding["location"])) == ("out-of-bounds", marked(SOURCE, "product"))


def test_a_refused_product_names_its_parameter(culprit):
    finding = culprit.run(program(), "refused").finding
    assert (finding["kind"], place(finding["location"])) == ("api-error", marked(SOURCE, "refused"))
    assert "lda" in finding["message"]
    (culprit.folder / "case").rename(culprit.folder / "faulty")
    assert culprit.run(program(), "refused", "fixed").findings == []


def test_a_tensor_map_is_held_to_its_buffer(culprit):
    finding = check(culprit, program(), "tensor-map").finding
    assert (finding["kind"], place(finding["location"])) == ("out-of-bounds", marked(SOURCE, "tensor-map"))
    (culprit.folder / "case").rename(culprit.folder / "faulty")
    assert check(culprit, program(), "tensor-map", "fixed").findings == []


def test_a_librarys_kernels_are_listed_and_fail_nothing(culprit):
    result = check(culprit, program(), "factor")
    assert (result.status, result.findings, result.report["coverage"]["checked"]) == (0, [], 1)
    assert any("cuSOLVER" in gap["why"] for gap in result.report["unchecked"])


def test_what_a_library_writes_through_a_table_of_pointers_counts_as_written(culprit):
    result = check(culprit, program(), "batched", flags=["--for", "init"])
    assert (result.status, result.findings) == (0, [])
