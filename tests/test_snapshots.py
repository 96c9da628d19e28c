"""Who wrote an input, `--rewind` and `--save-at`."""

import sys

import numpy as np
import pytest
from harness import DEBUG, PROGRAMS, ROOT, build, marked, place

sys.path.insert(0, str(ROOT / "python"))
import gpu_culprit  # noqa: E402

SOURCE = "inspection.cu"


def run(culprit, mode, *flags):
    return culprit.run(build(SOURCE, *DEBUG), mode, flags=flags)


def snapshots(result):
    """Each snapshot's arrays, oldest first."""
    return {
        snapshot["name"]: {array["name"]: np.load(result.case / array["file"]) for array in snapshot["arrays"]}
        for snapshot in result.report.get("snapshots", [])
    }


def test_each_input_has_its_last_writer(culprit):
    result = run(culprit, "writer")
    writers = {writer["buffer"]: writer for writer in result.finding["writers"]}
    assert (writers["cell"]["kernel"], place(writers["cell"]["location"])) == ("locate", marked(SOURCE, "locate"))
    assert place(writers["weight"]["location"]) == marked(SOURCE, "clear_weight")
    assert "`cell` may last have been written by launch 1 of `locate`" in result.words


@pytest.mark.parametrize("mode", ["nan", "nan-abort"])
def test_rewind_keeps_both_sides_of_a_nan_that_came_long_before_the_crash(culprit, mode):
    result = run(culprit, mode, "--rewind", "20ms")
    taken = snapshots(result)
    (change,) = [each for each in result.finding["changes"] if (each["array"], each["what"]) == ("x", "non-finite")]
    before, after = taken[change["last_good"]]["x"], taken[change["snapshot"]]["x"]
    assert (before.dtype, np.isnan(before).any(), list(np.flatnonzero(np.isnan(after)))) == (np.float32, False, [77])
    assert len(taken) <= 5 and before[0] <= after[0] <= list(taken.values())[-1]["x"][0]
    assert "`x` held no NaN or Inf in snapshot" in result.stderr
    assert f"snapshot {change['snapshot']}" in culprit("show", "case").stdout
    if mode == "nan":
        assert all(set(arrays) == set(result.arrays) for arrays in taken.values())


@pytest.mark.repeated
def test_a_snapshot_is_of_one_moment_in_every_stream(culprit):
    taken = snapshots(run(culprit, "streams", "--rewind", "10ms"))
    assert len(taken) >= 3
    for arrays in taken.values():
        assert set(arrays["x"] - arrays["y"]) in [{0}, {1}]


@pytest.mark.repeated
def test_rewind_disturbs_no_capture_and_leaves_nothing_after_a_success(culprit):
    result = run(culprit, "captures", "--rewind", "1ms")
    assert (result.status, result.stdout, result.findings) == (0, "0 failures, 0 lost\n", [])
    assert not (result.case / "snapshots").exists() and "snapshots" not in result.report


def test_rewind_gives_way_to_a_kernel_that_waits_for_the_host(culprit):
    result = run(culprit, "persistent", "--rewind", "10ms")
    assert (result.status, result.findings) == (0, [])


def test_rewind_stays_within_its_memory(culprit):
    result = run(culprit, "streams-small", "--rewind", "10ms", "--rewind-memory", "8K")
    for snapshot in result.report["snapshots"]:
        assert {array["name"] for array in snapshot["arrays"]} <= {"x", "y"}
        assert "--rewind-memory" in snapshot["unsaved"][0]["why"]
    assert len(result.report["snapshots"]) <= 3


def test_save_at_gives_one_launch_before_and_after(culprit):
    result = run(culprit, "steps", "--save-at", "advance:5", "--save-at", "advance:6", "--save-at", "advance:21")
    values = {name: {array: set(it) for array, it in arrays.items()} for name, arrays in snapshots(result).items()}
    assert values == {
        "advance-5-before": {"x": {2}},
        "advance-5-after": {"x": {3}},
        "advance-6-before": {"y": {200}},
        "advance-6-after": {"y": {300}},
    }
    assert (result.status, result.findings) == (0, [])
    assert [gap["what"] for gap in result.report["unchecked"]] == ["--save-at advance:21"]


def test_save_at_follows_the_rows_of_a_table(culprit):
    before, after = snapshots(run(culprit, "rows", "--save-at", "grid::scale_rows")).values()
    assert set(before) == set(after) == {"rows", "row", "row-2", "row-3"}
    for name in set(before) - {"rows"}:
        assert (before[name].dtype, set(before[name]), set(after[name])) == (np.float32, {1}, {3})


def test_save_at_the_launch_that_faults_needs_no_out(culprit):
    result = culprit("run", "--device", culprit.device, "--save-at", "bin", "--", build(SOURCE, *DEBUG), "writer")
    (result.case,) = culprit.folder.iterdir()
    ((name, arrays),) = snapshots(result).items()
    assert (name, arrays["cell"][77], result.finding["kernel"]["name"]) == ("bin-1-before", 1 << 26, "bin")


def test_taichis_fields_are_in_the_snapshots_by_name(culprit):
    pytest.importorskip("taichi")
    flags = ["--rewind", "50ms", "--save-at", "bin_particles"]
    result = culprit.run(sys.executable, PROGRAMS / "taichi/blowup.py", "--rewind", flags=flags)
    case = gpu_culprit.load(result.case)
    taken = {snapshot.name: snapshot for snapshot in case.snapshots}
    (change,) = [each for each in result.finding["changes"] if each["what"] == "non-finite"]
    before = taken[change["last_good"]]["position"]
    assert (change["array"], before.shape, before.dtype) == ("position", (32, 2), np.float32)
    assert not np.isnan(before).any() and np.isnan(case["position"][7, 1])
    assert taken["bin_particles-1-before"]["position"][0, 0] >= 600 and case["position"][7, 0] == 0
