"""The suite's own machinery: the strict mode, and the cache of compiled programs."""

import os
import subprocess
import sys

import pytest
from harness import ROOT, TIMEOUT, build
from strict import ALLOWED

pytestmark = pytest.mark.sim

SKIPS = {
    "call": "def test(): pytest.skip(REASON)",
    "mark": "@pytest.mark.skipif(True, reason=REASON)\ndef test(): pass",
    "fixture": "@pytest.fixture\ndef tool(): pytest.skip(REASON)\ndef test(tool): pass",
    "collection": "pytest.importorskip('no_such_module', reason=REASON)",
}
WORKERS = pytest.mark.parametrize("workers", [0, 1], ids=["plain", "xdist"])


def run_suite(folder, skips, reason, workers, strict="1"):
    """Runs a file for each skip, and a test that passes, under this suite's `conftest.py`."""
    (folder / "test_passes.py").write_text("def test(): pass")
    for name in skips:
        (folder / f"test_{name}.py").write_text(f"import pytest\nREASON = {reason!r}\n{SKIPS[name]}")
    command = [sys.executable, "-m", "pytest", "-p", "conftest", f"--numprocesses={workers}"]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "CULPRIT_TEST_STRICT": strict}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=TIMEOUT)


@WORKERS
@pytest.mark.parametrize("skip", SKIPS)
def test_a_skip_fails_a_strict_run(tmp_path, skip, workers):
    result = run_suite(tmp_path, [skip], "no tool", workers)
    assert result.returncode != 0 and "does not allow this skip: no tool" in result.stdout


@WORKERS
@pytest.mark.parametrize(("reason", "strict"), [(min(ALLOWED), "1"), ("no tool", "")], ids=["allowed", "lenient"])
def test_other_skips_stay_skips(tmp_path, reason, strict, workers):
    result = run_suite(tmp_path, SKIPS, reason, workers, strict)
    assert result.returncode == 0 and "1 passed, 4 skipped" in result.stdout


def test_every_allowed_reason_is_one_that_a_test_gives():
    text = "".join(file.read_text() for file in (ROOT / "tests").glob("test_*.py"))
    assert [reason for reason in ALLOWED if f'"{reason}"' not in text] == []


def test_a_program_is_built_again_when_a_header_of_a_header_changes(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "main.c").write_text('#include "outer.h"\nint main(void) { return STATUS; }\n')
    (tmp_path / "outer.h").write_text("#include <inner.h>\n")
    for status in [3, 4]:
        (tmp_path / "include" / "inner.h").write_text(f"#define STATUS {status}\n")
        build.cache_clear()
        program = build(tmp_path / "main.c", f"-I{tmp_path / 'include'}", compiler="cc")
        assert subprocess.run([program]).returncode == status
