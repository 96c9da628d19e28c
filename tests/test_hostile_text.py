"""Text from the program stays text on the terminal. `test_html.py` and `test_junit.py` cover the other formats."""

import json

import pytest
from harness import DEBUG, PROGRAMS, build

COMMANDS = "\x1b]0;owned\x07\x9b2J\u202e"


def is_text(output):
    return "owned" in output and not set(output) & set("\x1b\x07\x9b\u202e")


def test_a_source_line_and_a_programs_name(culprit):
    source = (PROGRAMS / "faults.cu").read_text().replace("@scatter", COMMANDS)
    (culprit.folder / "faults.cu").write_text(source)
    (program := culprit.folder / f"-{COMMANDS} $(x)").symlink_to(build(culprit.folder / "faults.cu", *DEBUG))
    assert is_text(culprit("run", "--device", culprit.device, "--", program, "wild").stderr)
    (case,) = culprit.folder.glob("culprit-*")
    assert case.name.replace("-", "").replace("_", "").isalnum() and case.name.isascii()


def test_the_command_to_show_a_case_can_be_pasted(culprit):
    result = culprit("run", "--device", culprit.device, "--out", "it's $(x)", "--", build("calls.cu", *DEBUG), "long")
    assert "culprit show --verbose 'it'\\''s $(x)/'" in result.stderr


@pytest.mark.parametrize("format", ["text", "json"])
def test_a_log_that_explain_quotes(culprit, format):
    (culprit.folder / "log").write_text("RuntimeError: owned\x9b\u202e CUDA error: out of memory\n")
    output = culprit("explain", "log", "--format", format).stdout
    assert is_text(output) and (format == "text" or json.loads(output))
