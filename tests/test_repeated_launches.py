"""`--for race` passes over what an equal launch or block has shown, and over nothing else."""

import pytest
from frameworks import check
from harness import DEBUG, build, marked, place

REPEATS = "threads/repeats.cu"
MARKS = {
    "argument": "strided",
    "constant": "spaced",
    "shape": "wrapped",
    "index": "scatter",
    "guard": "select",
    "alias": "shift",
    "mixed": "mixed",
    "barrier": "swap",
    "block": "block",
    "loop": "rounds",
    "values": "last",
    "often": "mark",
    "node": "strided",
}


def errors(culprit, *arguments, **options):
    result = check(culprit, build(REPEATS, "-arch=compute_80", *DEBUG), *arguments, flags=["--for", "race"], **options)
    assert result.stdout.startswith("cudaSuccess")
    assert result.report["coverage"]["checked"] == result.report["coverage"]["launches"]
    return [it for it in result.findings if it["severity"] == "error"]


@pytest.mark.parametrize("scenario", MARKS)
@pytest.mark.usefixtures("either_form")
def test_a_race_that_only_the_last_launch_has_is_found(culprit, scenario):
    assert {place(it["location"]) for it in errors(culprit, scenario)} == {marked(REPEATS, MARKS[scenario])}


@pytest.mark.parametrize("scenario", MARKS)
def test_the_launches_before_it_have_no_error(culprit, scenario):
    assert errors(culprit, scenario, "fixed") == []


# A GPU may change to the kernel's tuned form, whose first launch is watched too.
@pytest.mark.sim
@pytest.mark.parametrize("variables, count", [({}, 1), ({"CULPRIT_TEST_NO_REPEATS": "1"}, 3)])
def test_an_equal_launch_is_not_watched_again(culprit, variables, count):
    assert [it.get("count", 1) for it in errors(culprit, "again", env=variables)] == [count]
