"""`culprit replay`, and `run` doing it by itself."""

import json
import shutil
import struct
import sys

import pytest
from harness import DEBUG, PROGRAMS, build, marked, place

SOURCE = "replay.cu"
FAR = 1 << 26


def fault(culprit, mode, *flags):
    return culprit.run(build("faults.cu", *DEBUG), mode, flags=flags)


def hard(culprit, mode, *flags):
    return culprit.run(build(SOURCE, *DEBUG), mode, flags=flags)


def replay(culprit, *flags, case="case", device="sim"):
    result = culprit("replay", case, "--device", device, "--format", "json", *flags)
    assert result.status == 0
    return json.loads(result.stdout)


def key_facts(finding):
    access = finding["access"]
    buffer = finding.get("buffer", {}).get("name")
    return finding["kind"], finding["evidence"], buffer, access.get("offset"), finding["block"], finding["thread"]


class Recipe:
    """Edits a case's recipe."""

    def __init__(self, result):
        self.file = result.case / result.finding["replay"]

    def __enter__(self):
        self.json = json.loads(self.file.read_text())
        return self.json

    def __exit__(self, *_):
        self.file.write_text(json.dumps(self.json))


EXACT = {
    "wild": ("out-of-bounds", "replayed", "x", 4 * FAR, [3, 0, 0], [9, 0, 0]),
    "load": ("out-of-bounds", "replayed", "x", 4 * FAR, [3, 0, 0], [9, 0, 0]),
    "graph": ("out-of-bounds", "replayed", "x", 4 * FAR, [3, 0, 0], [9, 0, 0]),
    "streams": ("out-of-bounds", "replayed", "x", 4 * FAR, [3, 0, 0], [9, 0, 0]),
    "row": ("host-pointer", "replayed", None, None, [0, 0, 0], [2, 0, 0]),
}


@pytest.mark.parametrize("mode", EXACT)
def test_run_is_exact_and_the_case_replays_to_the_same_with_no_gpu(culprit, mode):
    original = fault(culprit, mode).finding
    assert key_facts(original) == EXACT[mode]
    assert any("already holds some of its writes" in note for note in original["notes"])
    (again,) = replay(culprit)["findings"]
    assert (key_facts(again), again["message"], again["location"]) == (
        EXACT[mode],
        original["message"],
        original["location"],
    )


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [[], ["--for", "all"]], ids=["memory", "all"])
@pytest.mark.parametrize("mode", EXACT)
def test_a_case_replays_on_a_gpu(culprit, mode, flags):
    fault(culprit, mode, "--no-replay")
    assert key_facts(replay(culprit, *flags, device="gpu")["findings"][0]) == EXACT[mode]


@pytest.mark.gpu
def test_run_replays_on_the_gpu_what_is_too_long_for_the_simulator(culprit):
    result = hard(culprit, "long")
    assert key_facts(result.finding) == ("out-of-bounds", "replayed", "x", 4 * FAR, [0, 0, 0], [77, 0, 0])
    assert "simulator" not in result.words


def test_without_a_dump_the_replay_finds_the_line_and_the_thread(culprit):
    finding = fault(culprit, "wild", "--no-core-dump").finding
    assert (key_facts(finding), place(finding["location"])) == (EXACT["wild"], marked("faults.cu", "scatter"))
    assert f"element {FAR} of 1000" in finding["label"]


def test_a_moved_case_needs_neither_the_program_nor_its_source(culprit, tmp_path):
    (tmp_path / "own").mkdir()
    source = shutil.copy(PROGRAMS / "faults.cu", tmp_path / "own")
    program = shutil.copy(build(source, *DEBUG), tmp_path / "own")
    result = culprit.run(program, "wild", flags=["--no-replay", "--no-core-dump"])
    assert result.finding["evidence"] != "replayed" and "location" not in result.finding
    shutil.rmtree(tmp_path / "own")
    result.case.rename(tmp_path / "-moved")
    shown = culprit("replay", "--error-exitcode", 7, "--", "-moved/report.json")
    assert shown.status == 7 and "out[index[i]] = -1.0f" in shown.stdout and "thread (9,0,0)" in shown.stdout
    assert "<html" in culprit("replay", "--format", "html", "--", "-moved").stdout


@pytest.mark.parametrize("base", [0x7F9E01E00000, 0x302000000, 0x10002000000])
def test_the_simulator_takes_a_gpus_addresses(culprit, base):
    with Recipe(fault(culprit, "wild", "--no-replay")) as recipe:
        lowest = min(int(held["buffer"]["address"], 16) for held in recipe["buffers"])
        for entry in [entry for held in recipe["buffers"] for entry in [held["buffer"], *held["arrays"]]]:
            entry["address"] = hex(int(entry["address"], 16) - lowest + base)
        out, index, count = struct.unpack("QQi", bytes(recipe["trials"][0]["arguments"]))
        recipe["trials"][0]["arguments"] = [*struct.pack("QQi", out - lowest + base, index - lowest + base, count)]
    assert key_facts(replay(culprit)["findings"][0]) == EXACT["wild"]


def test_a_pointer_in_a_struct_in_memory(culprit):
    finding = hard(culprit, "struct").finding
    assert key_facts(finding) == ("out-of-bounds", "replayed", "y", 4 * FAR, [0, 0, 0], [77, 0, 0])


@pytest.mark.exclusive
def test_a_bug_that_did_not_fault_is_not_taken_for_the_one_that_did(culprit):
    for flags in [["--no-core-dump"], ["--core-dump"]]:
        shutil.rmtree(culprit.folder / "case", ignore_errors=True)
        assert place(hard(culprit, "two", *flags).finding["location"]) == marked(SOURCE, "far")
    assert [(place(each["location"]), each["buffer"]["name"]) for each in replay(culprit)["findings"]] == [
        (marked(SOURCE, "far"), "y"),
        (marked(SOURCE, "near"), "x"),
    ]


@pytest.mark.parametrize(
    ("mode", "flags", "why"),
    [
        ("consume", [], "it did not fail"),
        pytest.param("once", ["--replay-limit", "1s"], "it took more than 1 s", marks=pytest.mark.sim),
    ],
)
def test_a_replay_that_proves_nothing_leaves_the_finding_and_says_why(culprit, mode, flags, why):
    result = hard(culprit, mode, *flags)
    assert (result.status, result.finding["evidence"] != "replayed") == (3, True)
    assert why in result.words and why in result.stderr
    if mode != "once":
        report = replay(culprit)
        assert why in report["unchecked"][0]["why"] and "error" not in [each["severity"] for each in report["findings"]]


VARIABLES = {
    "copied": "shifted",
    "written": "shifted",
    "graph": "shifted",
    "constant": "configured",
    "pointer": "aimed",
    "argument": "given",
    "large": "from_large",
    "taken": "taken",
}


@pytest.mark.parametrize(("scenario", "kernel"), VARIABLES.items())
def test_variables_are_as_they_were_at_the_launch(culprit, scenario, kernel):
    original = culprit.run(build("variables.cu", *DEBUG), scenario, flags=["--no-core-dump"]).finding
    for finding in [original, *replay(culprit)["findings"]]:
        assert key_facts(finding) == ("out-of-bounds", "replayed", "x", 4 * FAR, [0, 0, 0], [77, 0, 0])
        assert place(finding["location"]) == marked("variables.cu", kernel)


@pytest.mark.gpu
@pytest.mark.parametrize(("scenario", "kernel"), VARIABLES.items())
def test_so_are_those_of_a_kernel_that_has_only_machine_code(culprit, scenario, kernel):
    finding = culprit.run(build("variables.cu", *DEBUG, "-arch=native"), scenario).finding
    assert key_facts(finding) == ("out-of-bounds", "replayed", "x", 4 * FAR, [0, 0, 0], [77, 0, 0])
    assert place(finding["location"]) == marked("variables.cu", kernel)


@pytest.mark.parametrize("limit", ["0", "10K"])
def test_the_diagnosis_does_not_depend_on_what_is_saved(culprit, limit):
    result = hard(culprit, "struct", "--no-core-dump", "--save-limit", limit)
    assert key_facts(result.finding) == ("out-of-bounds", "replayed", "y", 4 * FAR, [0, 0, 0], [77, 0, 0])
    assert "index" not in result.arrays
    if limit != "0":
        assert "reads `index`, which was not saved" in replay(culprit)["unchecked"][0]["why"]


def test_with_nothing_saved_a_bad_index_still_has_its_value(culprit):
    result = fault(culprit, "wild", "--no-core-dump", "--save-limit", "0")
    assert (key_facts(result.finding), list(result.case.rglob("*.npy"))) == (EXACT["wild"], [])
    assert f"the index came from `index[777]` = {FAR}" in result.words


def test_a_null_in_a_kernel_that_allocates_is_the_heap(culprit):
    finding = hard(culprit, "heap").finding
    # With no dump to go by, the launch is replayed, and the heap runs dry again.
    assert (finding["kind"], finding["evidence"]) == (
        "heap-exhausted",
        "replayed" if culprit.device == "gpu" else "inferred",
    )
    assert place(finding["location"]) == marked(SOURCE, "malloc")


def test_a_program_in_several_parts(culprit):
    finding = culprit.run(build("faults.cu", "-rdc=true", *DEBUG), "wild").finding
    assert key_facts(finding) == EXACT["wild"]


def test_an_assert_replays(culprit):
    fault(culprit, "assert")
    finding = replay(culprit)["findings"][0]
    assert (finding["kind"], finding["evidence"]) == ("device-assert", "replayed")


def test_a_jobs_first_fault_is_the_one_replayed(culprit):
    culprit.run(build("faults.cu", *DEBUG), "wild", flags=["--no-replay"], env={"RANK": "3", "WORLD_SIZE": "4"})
    (finding,) = replay(culprit)["findings"]
    assert (key_facts(finding), finding["process"]["rank"]) == (EXACT["wild"], 3)


def test_a_taichi_field_and_its_index(culprit):
    pytest.importorskip("taichi")
    result = culprit.run(sys.executable, PROGRAMS / "taichi/blowup.py")
    for finding in [result.finding, *(replay(culprit, device=it)["findings"][0] for it in {"sim", culprit.device})]:
        assert key_facts(finding) == ("out-of-bounds", "replayed", "count", 4 << 28, [0, 0, 0], [7, 0, 0])
        assert (finding["access"]["index"], finding["kernel"]["name"]) == ([1 << 28], "bin_particles")


def test_what_cannot_be_replayed_is_refused(culprit):
    culprit.run("true")
    for path, why in [("case", "no launch that faulted"), ("nothing", "No such file"), (".", "report.json")]:
        result = culprit("replay", path)
        assert (result.status, result.stdout, why in result.stderr) == (1, "", True)


@pytest.mark.sim
@pytest.mark.parametrize("flaw", ["path", "link", "code", "short", "outside", "huge", "low"])
def test_a_bad_case_is_refused(culprit, flaw):
    result = fault(culprit, "wild", "--no-replay")
    outside = shutil.copy(result.case / "arrays/x.npy", culprit.folder)
    with Recipe(result) as recipe:
        (held,) = [held for held in recipe["buffers"] if held["buffer"]["name"] == "x"]
        if flaw == "path":
            held["arrays"][0]["file"] = "../x.npy"
        elif flaw == "link":
            (result.case / "arrays/x.npy").unlink()
            (result.case / "arrays/x.npy").symlink_to(outside)
        elif flaw == "code":
            recipe["trials"][0]["code"] = [shutil.copy(result.case / recipe["trials"][0]["code"][0], culprit.folder)]
        elif flaw == "short":
            (result.case / "arrays/x.npy").write_bytes(b"\x93NUMPY")
        elif flaw == "outside":
            held["buffer"]["bytes"] = 8
        else:
            held["buffer"].update({"huge": {"bytes": 1 << 62}, "low": {"address": "0x10"}}[flaw])
    refused = culprit("replay", "case", "--device", "sim")
    assert (refused.status, refused.stdout) == (1, "") and "panicked" not in refused.stderr
    assert flaw not in {"path", "link", "code"} or "outside the case" in refused.stderr


@pytest.mark.sim
def test_a_cases_ptx_cannot_quote_a_file_of_this_machine(culprit):
    result = fault(culprit, "wild", "--no-replay", "--no-core-dump")
    (culprit.folder / "private").write_text("a private line\n" * 200)
    (ptx,) = result.case.glob("replay/*.ptx")
    ptx.write_text(ptx.read_text().replace(str(PROGRAMS / "faults.cu"), str(culprit.folder / "private")))
    shown = culprit("replay", "case").stdout
    assert "private:" in shown and "a private line" not in shown


def test_a_case_from_check_replays(culprit):
    program = build(SOURCE, *DEBUG)
    original = culprit("check", "--device", culprit.device, "--out", "case", "--", program, "two").findings[0]
    again = replay(culprit)["findings"][0]
    assert (again["evidence"], again["location"], again["access"]) == (
        "replayed",
        original["location"],
        original["access"],
    )
