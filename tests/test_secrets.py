"""The secrets of the command line are in nothing that culprit writes. The crate's tests have each form of them."""

import json
import xml.etree.ElementTree as ET

import pytest
from harness import DEBUG, build
from stress import VERBS

SECRETS = ["swordfish", "t0ken-of-the-test", "p4ss/word", "zq9"]
GIVEN = ["--password=swordfish", "--hf-token", SECRETS[1], "https://me:p4ss/word@host/a", "API_KEY=zq9"]
MASKED = ["--password=***", "--hf-token", "***", "https://me:***@host/a", "API_KEY=***"]
HARMLESS = ["--tokenizer", "bert", "--max-tokens", "100"]


@pytest.mark.parametrize("verb", VERBS)
def test_the_program_gets_them_and_nobody_else(culprit, verb):
    flags = ["--device", culprit.device, "--out", "case", "--junit", "results.xml"]
    result = culprit(verb, *flags, "--", build("secret.cu", *DEBUG), *GIVEN, *HARMLESS)
    assert (result.stdout.split(), result.report["command"][1:]) == (GIVEN + HARMLESS, MASKED + HARMLESS)
    assert '*"***", *"***"' in result.stderr and "x" in result.arrays
    shown = [culprit("show", "case", *view).stdout for view in [[], ["--calls"], ["--format", "html"]]]
    files = [file for file in culprit.folder.rglob("*") if file.is_file() and file.suffix != ".core"]
    for text in [result.stderr, *shown, *(file.read_text(errors="replace") for file in files)]:
        assert text and [secret for secret in SECRETS if secret in text] == []
    assert len([json.loads(file.read_text()) for file in files if file.suffix == ".json"]) > 1


def test_a_clean_runs_xml_names_the_masked_command(culprit):
    culprit.run("sh", "-c", "TOKEN='a<b&c' true --secret x", flags=["--junit", "results.xml"])
    name = ET.parse(culprit.folder / "results.xml").find("*/testcase").get("name")
    assert "***" in name and "a<b" not in name and "--secret ***" in name


def test_an_assignment_that_is_taken_for_the_program_is_masked(culprit):
    result = culprit("run", "--junit", "results/", "--", "PASSWORD=swordfish", "true")
    (file,) = (culprit.folder / "results").iterdir()
    assert result.status == 127 and "swordfish" not in result.stderr + file.name + file.read_text()
