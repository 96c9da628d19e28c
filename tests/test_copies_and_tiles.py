"""`--for race` follows asynchronous copies to their waits. Tensor cores' tiles count for it, and for `--for init`."""

import pytest
from frameworks import check
from harness import DEBUG, build, marked, place

COPIES, TILES = "threads/copies.cu", "threads/tiles.cu"
AMPERE, HOPPER = (("-arch=compute_80", *DEBUG), ("-arch=compute_90", *DEBUG))
RACE, ALL = ["--for", "race"], ["--for", "race,sync,init"]

# A scenario has its mark's name. Where the order of warps decides between two causes, both have these words.
WAITS = {
    "own": "__pipeline_wait_prior(0)",
    "others": "no wait by that thread for the copy's group",
    "uncommitted": "call __pipeline_commit()",
    "late": "put __syncthreads() after th",
    "no-barrier": "put __syncthreads() ",
    "overwritten": "writes shared array `tile` without waiting",
    "stages": "a count of N leaves the latest N groups",
    "tail": "consumer_wait()",
    "overtaken": "no more stages under way than there are buffers",
    "group": "without waiting for an asynchronous copy to it",
    "block-pipeline": "wait on the copy's barrier",
    "barrier": "wait on the copy's barrier",
    "bulk": "wait on the copy's barrier",
    "one-waits": "if only some threads wait",
    "early": "wait",
    "source": "cp.async.bulk.wait_group.read 0",
    "stored": "with no `.read`",
}


def assert_wait_is_missed(result, scenario):
    finding = result.finding
    assert (result.status, finding["kind"], place(finding["location"])) == (1, "data-race", marked(COPIES, scenario))
    assert WAITS[scenario] in result.words and "started a copy" in result.words


@pytest.mark.parametrize("scenario", WAITS)
@pytest.mark.usefixtures("either_form")
def test_a_use_before_the_wait_is_found(culprit, scenario):
    assert_wait_is_missed(check(culprit, build(COPIES, *HOPPER), scenario, flags=RACE), scenario)


@pytest.mark.parametrize("scenario", [*WAITS, "roles"])
@pytest.mark.usefixtures("either_form")
def test_the_wait_cures_it(culprit, scenario):
    program = build(COPIES, *HOPPER)
    result = check(culprit, program, scenario, "fixed", flags=RACE)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.stdout == culprit.run(program, scenario, "fixed").stdout


@pytest.mark.parametrize("flags", [AMPERE, ("-arch=compute_90", "-g", "-G")], ids=["sm_80", "debug"])
@pytest.mark.parametrize("scenario", ["stages", "tail", "block-pipeline", "bulk"])
def test_pipelines_are_followed_in_other_builds(culprit, scenario, flags):
    program = build(COPIES, *flags)
    assert_wait_is_missed(check(culprit, program, scenario, flags=RACE), scenario)
    (culprit.folder / "case").rename(culprit.folder / "faulty")
    assert check(culprit, program, scenario, "fixed", flags=RACE).findings == []


KINDS = {
    **dict.fromkeys(["filled", "columns", "drained", "rows", "copied"], "data-race"),
    **dict.fromkeys(["short-fill", "blank-sums", "gaps", "half-stored"], "uninitialized-read"),
}


@pytest.mark.parametrize("scenario, kind", KINDS.items())
@pytest.mark.usefixtures("either_form")
def test_a_tile_counts_as_its_bytes(culprit, scenario, kind):
    checks = ["--for", "race" if kind == "data-race" else "init"]
    result = check(culprit, build(TILES, *HOPPER), scenario, flags=checks)
    assert (result.status, result.finding["kind"]) == (1, kind)
    assert place(result.finding["location"]) == marked(TILES, scenario)


@pytest.mark.parametrize("scenario", KINDS)
@pytest.mark.usefixtures("either_form")
def test_tiles_that_are_in_order_get_no_finding(culprit, scenario):
    program = build(TILES, *HOPPER)
    result = check(culprit, program, scenario, "fixed", flags=ALL)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.stdout == culprit.run(program, scenario, "fixed").stdout
