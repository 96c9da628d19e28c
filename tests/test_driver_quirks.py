"""What a real driver does around a fault, as the mock driver imitates it. No GPU does these things on request."""

import os
import signal
import subprocess

import pytest
from frameworks import check
from harness import NVCC, ROOT, build, marked, place, read_until
from processes import status, until_idle

pytestmark = pytest.mark.sim
DRIVER = ROOT / "target" / "debug" / "libculprit_mock_driver.so"
KERNELS = ROOT / "crates" / "testing" / "mock-driver" / "kernels.cu"


@pytest.fixture
def scripted(culprit, tmp_path):
    """Starts `scripted.c` under culprit, with the mock driver as the machine's driver."""
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver" / "libcuda.so.1").symlink_to(DRIVER)
    plan = subprocess.run([NVCC, "--dryrun", "-c", KERNELS], capture_output=True, text=True).stderr
    include = plan.split('INCLUDES="')[1].split('"')[0]
    program = build("scripted.c", "-g", include, str(DRIVER), compiler="gcc")
    cubin = build(KERNELS, "-cubin", "-arch=sm_90", "-lineinfo")
    culprit.device = "gpu"

    def start(*arguments, before=(), flags=("--core-dump",), stdin=subprocess.DEVNULL, **variables):
        env = {"LD_LIBRARY_PATH": str(tmp_path / "driver"), **variables}
        return culprit.start_run(*before, program, cubin, *arguments, flags=flags, env=env, stdin=stdin)

    start.program = program
    return start


@pytest.fixture
def run(culprit, scripted):
    return lambda *arguments, **options: culprit.finish(scripted(*arguments, **options))


def test_a_wait_that_the_dump_turned_into_success_gives_the_error(run):
    result = run("wild")
    assert (result.stdout, result.finding["kind"]) == ("700\n", "out-of-bounds")
    assert (result.finding["evidence"], result.finding["access"]["offset"]) == ("inferred", 4 << 26)
    assert result.finding["surfaced"]["error"]["name"] == "CUDA_ERROR_ILLEGAL_ADDRESS"


def test_the_saved_dump_can_be_shown_by_itself(culprit, run):
    (dump,) = run("wild").case.glob("gpu-*.core")
    assert "out[target] = 1;" in culprit("show", dump).stdout


def test_by_default_there_is_no_dump_and_the_finding_says_what_one_would_give(run):
    result = run("wild", flags=[])
    assert (result.stdout, result.finding["kernel"]["name"], list(result.case.glob("*.core"))) == (
        "700\n",
        "scatter",
        [],
    )
    assert "--core-dump" in result.words and result.arrays["index"][777] == 1 << 26


@pytest.mark.parametrize("dump", ["whole", "silent", "unsupported"])
def test_an_assert_keeps_its_code_text_and_line(run, dump):
    result = run("assert", **({} if dump == "whole" else {"CULPRIT_TEST_DUMP": dump}))
    assert (result.finding["assertion"], result.finding["thread"]) == ("index[i] < n", [9, 0, 0])
    assert result.finding["location"]["source"].strip() == "assert(index[i] < n);"
    assert (result.stdout, result.finding["surfaced"]["error"]["code"]) == ("710\n", 710)


@pytest.mark.parametrize(("mode", "output"), [("wild", "700\n"), ("free", "700\n"), ("exit", "")])
def test_a_kernel_that_seems_to_finish_is_caught(run, mode, output):
    result = run(mode, CULPRIT_TEST_DUMP="no-warps")
    assert (result.stdout, result.status, result.finding["kernel"]["name"]) == (output, 1, "scatter")
    assert (result.finding["location"]["source"].strip(), result.arrays["x"][999]) == ("out[target] = 1;", 499.5)


@pytest.mark.parametrize(
    ("dump", "why"), [("truncated", "truncated"), ("silent", "wrote no"), ("unsupported", "not available")]
)
def test_with_no_dump_to_be_had_the_kernel_and_the_arrays_remain(run, dump, why):
    result = run("wild", CULPRIT_TEST_DUMP=dump)
    assert (result.stdout, result.finding["kernel"]["name"], why in result.words) == ("700\n", "scatter", True)
    assert result.arrays["index"][777] == 1 << 26


def test_the_users_own_dump_settings_are_left_alone(run):
    assert "where you asked" in run("wild", CUDA_ENABLE_COREDUMP_ON_EXCEPTION="1").words


@pytest.mark.parametrize(("code", "kind"), [(702, "watchdog"), (214, "hardware"), (220, "hardware")])
def test_the_machines_failures_are_not_blamed_on_an_index(run, code, kind):
    result = run("raise", code)
    assert (result.stdout, result.finding["kind"]) == (f"{code}\n", kind)
    assert "index" not in result.words and "location" not in result.finding


def test_unknown_calls_pass_through_and_missing_ones_stay_missing(run):
    assert run("unknown").stdout == "42 absent\n"


def test_a_driver_api_failure_has_the_drivers_names(run):
    call = run("copy").finding["call"]
    assert (call["name"], call["error"]["name"]) == ("cuMemcpyHtoD", "CUDA_ERROR_INVALID_VALUE")
    assert place(call["location"]) == marked("scripted.c", "copy")


@pytest.mark.parametrize(("code", "severity"), [(0, "warning"), (1, "error")])
def test_a_driver_that_cannot_start(run, code, severity):
    finding = run("wild", code, CULPRIT_TEST_INIT_ERROR="803").finding
    assert (finding["kind"], finding["severity"]) == ("setup", severity)


def test_code_for_another_card_lists_both_architectures(culprit, scripted, tmp_path):
    other = build(KERNELS, "-cubin", "-arch=sm_75")
    result = culprit.finish(scripted("wild", before=["sh", "-c", f'"$0" {other} wild']))
    assert (result.finding["kind"], result.finding["severity"]) == ("setup", "error")
    assert "sm_90" in result.finding["message"] and "machine code for sm_75" in result.words


def test_a_kernel_that_never_ends_does_not_keep_the_program(run):
    result = run("spin", -1)
    assert (result.status, result.findings) == (0, [])
    assert "still running" in result.report["unchecked"][0]["why"]


def test_a_program_that_is_given_the_drivers_own_folder_is_still_recorded(run, tmp_path):
    assert run("wild", before=["env", f"LD_LIBRARY_PATH={tmp_path / 'driver'}"]).finding["kernel"]["name"] == "scatter"


def test_a_program_that_gets_round_the_interposer_is_told(culprit, scripted, tmp_path):
    before = ["/lib64/ld-linux-x86-64.so.2", "--library-path", tmp_path / "driver"]
    process = scripted("churn", 1, before=before, stdin=subprocess.PIPE)
    read_until(process.stderr, "got round culprit")
    result = culprit.finish(process, stdin="\n")
    assert (result.finding["kind"], result.finding["severity"], result.status) == ("setup", "warning", 0)
    assert "never used" not in result.stderr


def test_memory_stays_bounded(culprit, scripted):
    peaks = []
    for rounds in [100_000, 500_000]:
        process = scripted("churn", rounds, stdin=subprocess.PIPE)
        read_until(process.stdout, "churned")
        until_idle(process.pid)
        peaks.append(int(status(process.pid, "VmHWM")))
        assert "`scatter` wrote outside `x`" in culprit.finish(process, stdin="\n").stderr
    assert peaks[1] < peaks[0] + 4096 and peaks[1] < 64 << 10


def test_a_stopped_supervisor_does_not_stop_the_program(culprit, scripted):
    process = scripted("pause", 100_000, stdin=subprocess.PIPE)
    read_until(process.stdout, "paused")
    os.kill(process.pid, signal.SIGSTOP)
    try:
        print(file=process.stdin, flush=True)
        read_until(process.stdout, "churned")
    finally:
        os.kill(process.pid, signal.SIGCONT)
    until_idle(process.pid)
    result = culprit.finish(process, stdin="\n")
    assert (result.stdout, result.finding["kernel"]["name"]) == ("700\n", "scatter")
    assert "lost" in result.report["unchecked"][0]["why"]


def test_a_crash_of_the_drivers_compiler_is_not_blamed_on_the_program(culprit, scripted):
    program = [scripted.program, build(KERNELS, "-fatbin", "-arch=sm_90"), "unknown"]
    env = {"LD_LIBRARY_PATH": str(culprit.folder / "driver"), "CULPRIT_TEST_COMPILER_CRASHES": "1"}
    crashed = check(culprit, *program, env=env)
    assert (crashed.status, crashed.finding["kind"]) == (-signal.SIGABRT, "setup")
    assert "no fault of the program's" in crashed.words and "--skip-kernel fill" in crashed.words
    assert check(culprit, *program, env=env, flags=["--skip-kernel", "fill", "--allow-unchecked"]).status == 0
