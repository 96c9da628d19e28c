"""valgrind and ThreadSanitizer say of a program under culprit what they say of the program."""

import shutil
import subprocess

import pytest
from harness import DEBUG, build
from stress import VERBS

SOURCE = "host_tools/threads.cu"
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full"]
needs_valgrind = pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")
# NVIDIA's driver has reports of its own under both.
pytestmark = pytest.mark.sim


@pytest.fixture
def sanitized():
    """ThreadSanitizer cannot start where the kernel spreads addresses widely, so that is turned off if it can be."""
    fixed = ["setarch", "-R"] if subprocess.run(["setarch", "-R", "true"], check=False).returncode == 0 else []
    return [*fixed, build(SOURCE, *DEBUG, "-Xcompiler", "-fsanitize=thread")]


@pytest.mark.parametrize("verb", [["run"], ["check"], ["check", "--for", "all"]], ids=" ".join)
def test_thread_sanitizer_passes_a_correct_program(culprit, sanitized, verb):
    result = culprit(*verb, "--device", "sim", "--", *sanitized)
    assert (result.status, result.stdout, "ThreadSanitizer" in result.stderr) == (0, "36\n", False)


@pytest.mark.parametrize("mode", ["race", "callback-race"])
def test_thread_sanitizer_still_reports_the_programs_own_race(culprit, sanitized, mode):
    result = culprit("check", "--device", "sim", "--", *sanitized, mode)
    assert result.status == 66
    assert result.stderr.count("WARNING: ThreadSanitizer") == result.stderr.count("global 'counter'") > 0


@needs_valgrind
@pytest.mark.parametrize("verb", VERBS)
def test_valgrind_passes_a_correct_program(culprit, verb):
    result = culprit(verb, "--device", "sim", "--", *VALGRIND, build(SOURCE, *DEBUG))
    assert (result.status, result.stdout, "==" in result.stderr) == (0, "36\n", False)


@needs_valgrind
def test_valgrind_still_reports_the_programs_own_leak(culprit):
    result = culprit("run", "--device", "sim", "--", *VALGRIND, build(SOURCE, *DEBUG), "leak")
    assert (result.status, "5 bytes in 1 blocks are definitely lost" in result.stderr) == (9, True)


def test_address_sanitizer_accepts_the_preloaded_libraries(culprit):
    program = build("runtime/saxpy.cu", "-Xcompiler=-fsanitize=address")
    result = culprit.run(program, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (result.status, result.stdout.split()[-1]) == (0, "ok")
