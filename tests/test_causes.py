"""A report gives the true cause, or says that it is guessing."""

import pytest
from frameworks import check
from harness import DEBUG, build, marked, place

SOURCE = "causes.cu"
KINDS = {"host": "host-pointer", "null": "null-pointer"}


@pytest.mark.parametrize("built", [(), DEBUG], ids=["plain", "debug"])
@pytest.mark.parametrize("flags", [[], ["--no-core-dump"]], ids=["default", "no-dump"])
@pytest.mark.parametrize("rows", KINDS)
def test_of_many_bad_rows_the_one_that_was_read_is_named(culprit, rows, flags, built):
    finding = culprit.run(build(SOURCE, *built), f"{rows}-rows", flags=flags).finding
    assert (finding["kind"], "row 10 of " in finding["message"]) == (KINDS[rows], True)


@pytest.mark.parametrize("rows", KINDS)
def test_a_row_that_data_chose_is_right_or_is_called_a_guess(culprit, rows):
    result = culprit.run(build(SOURCE, *DEBUG), f"any-{rows}-rows")
    assert result.finding["kind"] == KINDS[rows]
    assert "row 10 of " in result.finding["message"] or "guess" in result.words


@pytest.mark.sim
def test_memory_that_another_stream_freed_is_not_blamed_on_an_index(culprit):
    result = culprit.run(build(SOURCE, *DEBUG), "freed-in-another-stream")
    assert (result.finding["kind"], place(result.finding["location"])) == ("use-after-free", marked(SOURCE, "twice"))
    assert "cudaFreeAsync" in result.words and "index" not in result.words


def test_a_buffer_is_not_named_after_the_result_of_an_outer_call(culprit):
    result = check(culprit, build(SOURCE, *DEBUG), "workspace")
    assert (result.finding["kind"], place(result.finding["location"])) == ("use-after-free", marked(SOURCE, "attend"))
    assert "memory" in result.finding["buffer"]["name"] and "plan" in result.arrays
