"""culprit replaces no file that it did not write, and its cases stay out of git."""

import subprocess
import xml.etree.ElementTree as ET

import pytest
from frameworks import check
from harness import Result
from stress import is_the_wild_store, program

THEIRS = '{"accuracy": 0.9}\n'
WAIT = "until [ -e case/report.json ]; do sleep 0.01; done"
WAYS = {
    "in place": 'echo "$1" > case/report.json',
    "by renaming": 'echo "$1" > new; mv new case/report.json',
    "in a new folder": 'rm -rf case; mkdir -p case; echo "$1" > case/report.json',
}


def untracked(folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    return subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=folder, text=True).split()


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("order", ['{write}; "$0" plain fault', '"$0" plain fault; {write}'], ids=["before", "after"])
def test_the_programs_own_report_survives_and_the_case_moves(culprit, way, order):
    script = f"{WAIT}; " + order.format(write=WAYS[way])
    first = culprit.run("sh", "-c", script, program(), THEIRS.strip())
    result = Result(first.status, first.stdout, first.stderr, culprit.folder / "case-2")
    assert (first.case / "report.json").read_text() == THEIRS and "case-2" in first.stderr
    assert is_the_wild_store(result.finding) and "exit" in result.report
    assert [file.name for file in first.case.iterdir()] == ["report.json"]
    assert untracked(culprit.folder) == ["case/report.json"]
    if "rm -rf" not in script.split("fault")[1]:
        assert result.arrays["x"][1] == 7 and "`wild` wrote" in culprit("replay", "case-2", "--device", "sim").stdout


def test_files_that_were_there_or_that_the_program_writes_are_kept(culprit):
    files = {"case/suppressions.txt": "leak\n", "case/.gitignore": "*.log\n"}
    put(culprit.folder, files)
    script = f'{WAIT}; mkdir case/arrays; echo theirs > case/arrays/x.npy; exec "$0" plain fault'
    result = check(culprit, "sh", "-c", script, program())
    for name, text in {**files, "case/arrays/x.npy": "theirs\n"}.items():
        assert (culprit.folder / name).read_text() == text
    assert result.arrays["x"][1] == 7 and "did not write the suppressions.txt" in result.stderr


@pytest.mark.parametrize("out", [[], ["--out", "new/case"], ["--out", "empty"]], ids=str)
def test_a_case_ignores_itself(culprit, out):
    (culprit.folder / "empty").mkdir()
    culprit("check", "--device", culprit.device, *out, "--", program(), "plain", "fault")
    (rules,) = culprit.folder.rglob(".gitignore")
    assert "*" in rules.read_text().split() and list(rules.parent.glob("arrays/*"))
    assert untracked(culprit.folder) == []


@pytest.mark.parametrize("rank", [{}, {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0"}], ids=["alone", "rank"])
@pytest.mark.parametrize("when", ["before", "during", "never"])
def test_the_users_files_beside_a_case_are_not_hidden(culprit, when, rank):
    put(culprit.folder, {"case/notes.txt": ""} if when == "before" else {})
    script = '"$0" plain fault' + "; touch case/notes.txt" * (when == "during")
    result = culprit.run("sh", "-c", script, program(), env=rank)
    assert list(result.case.glob("rank-0/arrays/x.npy" if rank else "arrays/x.npy"))
    assert untracked(culprit.folder) == ["case/notes.txt"] * (when != "never")


def test_a_folder_that_was_emptied_with_a_star_hides_nothing_new(culprit):
    culprit.run("true")
    (culprit.folder / "case/report.json").unlink()
    culprit.run("touch", "case/notes.txt")
    assert untracked(culprit.folder) == ["case/notes.txt"]


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_test_runners_own_xml_is_kept(culprit, when):
    theirs = '<?xml version="1.0"?><testsuites name="pytest tests"/>'
    put(culprit.folder, {"results.xml": theirs} if when == "before" else {})
    script = 'printf %s "$0" > results.xml' if when == "during" else ":"
    for _ in range(2):
        result = culprit.run("sh", "-c", script, theirs, flags=["--junit", "results.xml"])
        assert "results-2.xml" in result.stderr and (culprit.folder / "results.xml").read_text() == theirs
    assert ET.parse(culprit.folder / "results-2.xml").getroot().get("errors") == "0"
    assert len(list(culprit.folder.glob("*.xml"))) == 2


def test_an_empty_file_for_the_xml_is_used(culprit):
    (file := culprit.folder / "results.xml").touch()
    result = culprit.run("true", flags=["--junit", file])
    assert (ET.parse(file).getroot().get("name"), result.report["exit"]) == ("culprit", {"code": 0})
