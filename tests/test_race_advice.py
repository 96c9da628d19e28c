"""What the code does with a word decides how grave a race on it is, and what cures it. Each cure gets a clean run."""

import pytest
from frameworks import check
from harness import DEBUG, build, line, marked, place

ADVICE = "threads/advice.cu"
OPTIMISED, UNOPTIMISED = ("-arch=compute_80", *DEBUG), ("-arch=compute_80", "-g", "-G")
RACE, BOTH = ["--for", "race"], ["--for", "race,sync"]
TEST_THE_SUM = "test the old value that atomicAdd or atomicSub returns"

# A scenario has its mark's name.
ATOMICS = {
    "take": TEST_THE_SUM,
    "append": TEST_THE_SUM,
    "drain": TEST_THE_SUM,
    "own": "go on only if the old value that it returns passes the test",
    "visit": "go on only if the old value that it returns passes the test",
    "lift": "atomicMax if one fits",
    "once": "in a loop with atomicCAS",
    "peak": "call the atomic without the test",
    "trough": "cuda::atomic_ref's load",
    "mark": "call the atomic without the test",
    "give-up": "cuda::atomic_ref's load",
    "tallest": "one step with atomicMax",
    "shortest": "one step with atomicMin",
    "in-front": "one step with atomicMax",
    "hottest": "fetch_max",
    "coldest": "fetch_min",
    "where": "one 64-bit word",
    "histogram": "one step with atomicAdd",
    "fresh-count": "one step with atomicAdd",
    "fresh-peak": "one step with atomicMax",
    "sell": TEST_THE_SUM,
    "claim": "one step with atomicCAS",
    "set-bits": "one step with atomicOr",
    "clear-bits": "one step with atomicAnd",
    "parity": "one step with atomicXor",
    "product": "in a loop with atomicCAS",
    "namesake": "an element of its own",
}
WARNINGS = ["peak", "trough", "mark", "give-up"]
OUTSIDE = "outside any branch"
BARRIERS = {
    "scale": (f"between lines {line(ADVICE, 'scale')} and", False),
    "branch": (f"between lines {line(ADVICE, 'branch')} and", True),
    "refill": (f"before the loop comes back to line {line(ADVICE, 'refill')}", False),
    "unfenced": ("another at the end of the loop's body", False),
    "scan": ("between the read and the write, and another", True),
}


def finding_at(result, mark):
    (finding,) = [it for it in result.findings if place(it["location"]) == marked(ADVICE, mark)]
    return finding


def assert_atomic_is_advised(result, scenario):
    finding, is_error = finding_at(result, scenario), scenario not in WARNINGS
    assert (result.status, finding["kind"], finding["severity"] == "error") == (is_error, "data-race", is_error)
    assert ATOMICS[scenario] in " ".join(finding["help"]) and "__sync" not in " ".join(finding["help"])


@pytest.mark.parametrize("flags", [OPTIMISED, UNOPTIMISED], ids=["optimised", "debug"])
@pytest.mark.parametrize("scenario", ATOMICS)
def test_an_update_in_two_steps_needs_an_atomic(culprit, scenario, flags):
    assert_atomic_is_advised(check(culprit, build(ADVICE, *flags), scenario, flags=RACE), scenario)


@pytest.mark.parametrize("scenario", BARRIERS)
def test_a_barrier_is_advised_where_every_thread_reaches_it(culprit, scenario):
    result = check(culprit, build(ADVICE, *OPTIMISED), scenario, flags=RACE)
    finding, (words, may_diverge) = finding_at(result, scenario), BARRIERS[scenario]
    assert (result.status, finding["severity"]) == (1, "error")
    assert words in " ".join(finding["help"]) and (OUTSIDE in " ".join(finding["help"])) == may_diverge


@pytest.mark.parametrize("scenario", [*ATOMICS, *BARRIERS])
def test_the_advice_cures_it(culprit, scenario):
    result = check(culprit, build(ADVICE, *OPTIMISED), scenario, "fixed", flags=BOTH)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.stdout.startswith("cudaSuccess")


@pytest.mark.parametrize("flags", [OPTIMISED, UNOPTIMISED], ids=["optimised", "debug"])
@pytest.mark.parametrize("scenario", ["look-before-locking", "make-once", "look-first"])
def test_a_guess_that_an_atomic_confirms_is_no_race(culprit, scenario, flags):
    result = check(culprit, build(ADVICE, *flags), scenario, flags=RACE)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
