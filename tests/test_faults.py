"""Faults on the GPU: the true culprit, and the error that the program gets."""

import subprocess

import numpy as np
import pytest
from harness import DEBUG, build, line, marked, place, read_until

SOURCE = "faults.cu"
WILD = {"illegal-access", "out-of-bounds"}
# The driver gives either of these for one and the same wild access.
BAD_ADDRESS = {"cudaErrorIllegalAddress", "cudaErrorInvalidAddressSpace"}

# Each mode's kinds, kernel, faulting line and error.
FAULTS = {
    "wild": (WILD, "scatter", "scatter", BAD_ADDRESS),
    "load": (WILD, "gather", "lookup", BAD_ADDRESS),
    "host": ({"host-pointer"}, "fill", "fill", BAD_ADDRESS),
    "null": ({"null-pointer"}, "fill", "fill", BAD_ADDRESS),
    "freed": ({"use-after-free"}, "fill", "fill", BAD_ADDRESS),
    "row": ({"host-pointer"}, "fill_rows", "fill_rows", BAD_ADDRESS),
    "misaligned": ({"misaligned"}, "unpack", "unpack", {"cudaErrorMisalignedAddress"}),
    "assert": ({"device-assert"}, "require_small", "require_small", {"cudaErrorAssert"}),
    "assert-many": ({"device-assert"}, "require_small", "require_small", {"cudaErrorAssert"}),
    "stack": ({"stack-overflow"}, "recurse", None, BAD_ADDRESS),
    "shared": ({"out-of-bounds"}, "tile", "tile", BAD_ADDRESS),
    "trap": ({"kernel-fault"}, "give_up", "give_up", {"cudaErrorLaunchFailure"}),
    "graph": (WILD, "scatter", "scatter", BAD_ADDRESS),
    "streams": (WILD, "scatter", "scatter", BAD_ADDRESS),
}


# The simulator's own dump is on by default. Without it, the simulator is as a GPU is by default.
WITH_AND_WITHOUT_DUMPS = [
    pytest.param([], id="default"),
    pytest.param(["--no-core-dump"], id="no dump", marks=pytest.mark.sim),
    pytest.param(["--core-dump"], id="dump", marks=[pytest.mark.gpu, pytest.mark.exclusive]),
]


def run(culprit, mode, **options):
    return culprit.run(build(SOURCE, *DEBUG), mode, **options)


def launches(finding):
    return [finding["launch"]] if "launch" in finding else finding["candidates"]


def values(launch):
    return {argument["name"]: argument.get("buffer", argument["value"]) for argument in launch["arguments"]}


@pytest.mark.repeated
@pytest.mark.parametrize("flags", WITH_AND_WITHOUT_DUMPS)
@pytest.mark.parametrize("mode", FAULTS)
def test_kind_kernel_line_and_error(culprit, mode, flags):
    kinds, kernel, name, errors = FAULTS[mode]
    result = run(culprit, mode, flags=flags)
    finding = result.finding
    assert (finding["kind"] in kinds, finding["severity"], finding["kernel"]["name"]) == (True, "error", kernel)
    if name:
        assert place(finding["location"]) == marked(SOURCE, name)
    else:
        assert line(SOURCE, "descend") <= finding["location"]["line"] <= line(SOURCE, "descend_end")
    first, _, later = result.stdout.split()
    assert (first in errors, later, result.status) == (True, first, 3)
    assert f"error[{finding['kind']}]" in result.stderr


@pytest.mark.parametrize("mode", FAULTS)
def test_with_no_flags_the_kind_and_kernel_remain(culprit, mode):
    kinds, kernel, _, _ = FAULTS[mode]
    finding = culprit.run(build(SOURCE), mode).finding
    assert (finding["kind"] in kinds, finding["kernel"]["name"]) == (True, kernel)
    caller = {"graph": "in_a_graph", "streams": "among_many"}.get(mode, "main")
    assert launches(finding)[0]["location"]["function"] == caller
    # An assert carries its own line.
    assert ("location" in finding) == ("assert" in mode)
    assert "assert" in mode or any("-lineinfo" in help for help in finding["help"])


@pytest.mark.parametrize(
    "flags", [("-O3", *DEBUG), ("-g", "-G"), ("--default-stream=per-thread", *DEBUG)], ids=" ".join
)
def test_other_builds_give_the_same_lines(culprit, flags):
    finding = culprit.run(build(SOURCE, *flags), "host").finding
    assert (finding["kind"], place(finding["location"])) == ("host-pointer", marked(SOURCE, "fill"))
    assert place(finding["launch"]["location"]) == marked(SOURCE, "launch_host")


def test_the_whole_story_of_a_wild_index(culprit):
    result = run(culprit, "wild")
    finding, launch = result.finding, result.finding["launch"]
    assert (finding["kind"], finding["evidence"], finding["thread"]) == ("out-of-bounds", "replayed", [9, 0, 0])
    assert (finding["buffer"]["name"], finding["buffer"]["bytes"]) == ("x", 4000)
    assert place(finding["buffer"]["allocated"]) == marked(SOURCE, "allocate_x")
    assert place(launch["location"]) == marked(SOURCE, "launch_scatter")
    assert (launch["number"], launch["grid"], launch["block"]) == (1, [4, 1, 1], [256, 1, 1])
    assert values(launch) == {"out": "x", "index": "index", "n": "1000"}
    assert place(finding["history"][-1]["location"]) == marked(SOURCE, "before")
    assert finding["surfaced"]["name"] == "cudaDeviceSynchronize"
    assert place(finding["surfaced"]["location"]) == marked(SOURCE, "wait")
    assert "the index came from `index[777]` = 67108864" in result.words
    assert result.arrays["index"][777] == 1 << 26


def test_an_inlined_access_shows_its_chain_and_spares_an_optional_null(culprit):
    finding = run(culprit, "load").finding
    assert [place(site) for site in finding["stack"]] == [marked(SOURCE, "lookup"), marked(SOURCE, "gather")]
    assert (finding["buffer"]["name"], finding["block"]) == ("x", [3, 0, 0])


def test_an_assert_is_told_once(culprit):
    result = run(culprit, "assert")
    finding = result.finding
    assert (finding["assertion"], finding["block"]) == ("index[i] < n - 8", [3, 0, 0])
    assert finding["thread"][0] in [9, *range(224, 232)]


def test_a_freed_buffer_says_where_it_was_freed(culprit):
    buffer = run(culprit, "freed").finding["buffer"]
    assert (buffer["name"], place(buffer["freed"])) == ("gone", marked(SOURCE, "free_gone"))


def test_a_host_pointer_in_a_table_is_found_by_its_row(culprit):
    assert "row 2 of `rows`" in run(culprit, "row").finding["message"]


@pytest.mark.sim
def test_an_address_that_nothing_explains_is_still_given(culprit):
    finding = run(culprit, "row-wild").finding
    assert (finding["kind"], finding["access"]["address"], finding["thread"]) == (
        "illegal-access",
        "0x123400000000",
        [2, 0, 0],
    )


@pytest.mark.sim
def test_another_devices_buffer(culprit):
    finding = run(culprit, "device", env={"CULPRIT_SIM_DEVICES": "2"}).finding
    assert (finding["kind"], finding["buffer"]["name"]) == ("wrong-device", "x")


def test_a_graph_gives_both_host_lines(culprit):
    launch = run(culprit, "graph").finding["launch"]
    assert place(launch["location"]) == marked(SOURCE, "captured")
    assert place(launch["graph"]["location"]) == marked(SOURCE, "graph_launch")


@pytest.mark.repeated
def test_the_bad_launch_among_many_is_found_or_is_a_candidate(culprit):
    candidates = launches(run(culprit, "streams").finding)
    (bad,) = [launch for launch in candidates if values(launch)["n"] == "1000"]
    assert (bad["number"], place(bad["location"])) == (614, marked(SOURCE, "among_many"))


def test_markers_alone_leave_a_few_candidates(culprit):
    candidates = launches(run(culprit, "streams", flags=["--no-core-dump", "--no-replay"]).finding)
    assert len(candidates) <= 4 and 614 in [launch["number"] for launch in candidates]


@pytest.mark.parametrize("mode", ["wild", "host", "misaligned", "assert", "streams", "wild-more"])
def test_without_a_dump_the_kernel_is_still_named(culprit, mode):
    kinds, kernel, _, errors = FAULTS[mode.removesuffix("-more")]
    result = run(culprit, mode, flags=["--no-core-dump", "--no-replay"])
    finding = result.finding
    assert (finding["kind"] in kinds, finding["kernel"]["name"]) == (True, kernel)
    assert len(launches(finding)) <= 2 and (mode == "assert" or "location" not in finding)
    assert result.stdout.split()[0] in errors
    assert result.arrays["index"].view(np.int32)[777] == 1 << 26


@pytest.mark.repeated
@pytest.mark.parametrize("mode", ["wild-copy", "wild-free", "wild-event"])
def test_no_wait_succeeds_after_a_fault(culprit, mode):
    result = run(culprit, mode)
    assert result.stdout.split()[0] in BAD_ADDRESS
    assert "x" in result.arrays


@pytest.mark.repeated
def test_a_fault_after_main_returns_is_caught(culprit):
    result = run(culprit, "wild-exit", flags=["--error-exitcode", "9"])
    assert (result.status, place(result.finding["location"])) == (9, marked(SOURCE, "scatter"))
    assert "x" in result.arrays


def test_arrays_are_as_they_were_at_the_fault(culprit):
    result = run(culprit, "wild-more")
    assert result.finding["kernel"]["name"] == "scatter"
    np.testing.assert_array_equal(result.arrays["y"], np.arange(1000) * 2.0)


@pytest.mark.parametrize("flags", WITH_AND_WITHOUT_DUMPS)
def test_a_program_that_is_busy_elsewhere_is_reported_at_once(culprit, flags):
    flags = [*flags, "--no-replay"]
    process = culprit.start_run(build(SOURCE, *DEBUG), "wild-busy", flags=flags, stdin=subprocess.PIPE)
    read_until(process.stderr, "saved 3 arrays")
    result = culprit.finish(process, stdin="\n")
    assert "of the GPU fault above" in result.stderr
    assert place(result.finding["surfaced"]["location"]) == marked(SOURCE, "wait")


def test_a_blocking_launch_is_its_own_culprit(culprit):
    finding = run(culprit, "host", env={"CUDA_LAUNCH_BLOCKING": "1"}).finding
    assert (finding["kind"], place(finding["launch"]["location"])) == ("host-pointer", marked(SOURCE, "launch_host"))


def test_pending_printf_appears(culprit):
    result = run(culprit, "printf")
    assert (result.status, result.stdout, result.findings) == (0, "last words\n", [])


def test_each_process_of_a_tree_gets_its_finding(culprit):
    program = build(SOURCE, *DEBUG)
    result = culprit.run("sh", "-c", f"{program} host & RANK=4 {program} misaligned; wait")
    found = {finding["kind"]: finding["process"] for finding in result.findings}
    assert (set(found), result.status) == ({"host-pointer", "misaligned"}, 1)
    assert found["misaligned"]["rank"] == 4 and found["host-pointer"]["pid"] != found["misaligned"]["pid"]
    assert len({entry["file"] for entry in result.report["arrays"]}) == 6


def test_the_guilty_launch_is_exact_when_the_host_is_far_ahead(culprit):
    arguments = ["--device", culprit.device, "--out", "case", "--no-core-dump", "--no-replay"]
    launch = culprit("run", *arguments, "--", build("memory/hot.cu", *DEBUG), "queued").finding["launch"]
    assert (launch["kernel"], launch["number"]) == ("dawdle", 150)
