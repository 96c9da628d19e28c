"""`check` claims no more than it checked, and keeps hold of every process that it can."""

import os
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest
from frameworks import check
from harness import BINARY, DEBUG, build, marked, place

SOURCE = "verdict.cu"
INCONCLUSIVE = 125


def program():
    return build(SOURCE, *DEBUG)


def last_line(result):
    return result.stderr.splitlines()[-1]


def lost(result):
    return [gap for gap in result.report["unchecked"] if gap.get("lost")]


def test_a_run_that_was_all_checked_says_so_last(culprit):
    result = check(culprit, program(), "two", "fixed")
    assert (result.status, last_line(result)) == (0, "culprit: checked 2 launches: no findings")


@pytest.mark.parametrize("command", [["true"], ["no-launch"], ["launch", "fixed"]], ids=["no CUDA", "none", "skipped"])
def test_checking_no_launch_is_inconclusive_in_every_view(culprit, command):
    command = command if command == ["true"] else [program(), *command]
    result = check(culprit, *command, flags=["--skip-kernel", "put", "--junit", "junit.xml"])
    assert (result.status, result.findings, result.report["coverage"]["inconclusive"]) == (INCONCLUSIVE, [], True)
    assert "inconclusive" in last_line(result) and "to check more, " in last_line(result)
    verdict = last_line(result).removeprefix("culprit: ")
    assert ET.parse(culprit.folder / "junit.xml").find("*/*/error").get("message") == verdict
    for view in [result.stderr, *(culprit("show", "case", "--format", it).stdout for it in ["text", "html"])]:
        assert "inconclusive" in view and "no findings" not in view.lower()


def test_allowing_it_gives_the_programs_status_and_still_claims_nothing(culprit):
    result = check(culprit, program(), "no-launch", flags=["--allow-unchecked", "--junit", "junit.xml"])
    assert (result.status, "no findings" in result.stderr) == (0, False)
    assert ET.parse(culprit.folder / "junit.xml").getroot().get("errors") == "0"


def test_the_programs_failure_and_an_error_come_first(culprit):
    assert check(culprit, "sh", "-c", "exit 7").status == 7
    assert check(culprit, program(), "two", flags=["--skip-kernel", "other"]).status == 1
    assert culprit.run("true").status == 0


def test_a_skipped_kernel_is_listed_and_fails_nothing(culprit):
    result = check(culprit, program(), "two", "fixed", flags=["--skip-kernel", "other"])
    assert (result.status, lost(result), result.report["unchecked"][0]["what"]) == (0, [], "kernel `other`")
    assert last_line(result).endswith("checked 1 of 2 launches: no findings; to check more, run without --skip-kernel")


def test_a_kernel_that_could_not_be_checked_is_a_loss(culprit):
    parent = build("runtime/children.cu", "-rdc=true")
    result = check(culprit, "sh", "-c", f"{program()} launch fixed && {parent}")
    assert (result.status, result.findings, len(lost(result)) > 0) == (INCONCLUSIVE, [], True)


@pytest.mark.gpu
def test_a_program_that_has_only_machine_code_passes(culprit):
    opaque = build(SOURCE, "-arch=compute_90", "-code=sm_90")
    result = check(culprit, "sh", "-c", f"{program()} launch fixed && {opaque} launch fixed")
    assert (result.status, lost(result)) == (0, [])


def test_a_launch_into_another_contexts_stream_is_checked(culprit):
    result = check(culprit, program(), "other-context", "fixed")
    assert (result.status, result.stdout) == (0, "cudaSuccess\n" * 2)
    assert result.report["coverage"] == {"launches": 2, "checked": 2}


WAYS_ROUND = {
    "library path": "LD_LIBRARY_PATH=/usr/local/cuda/lib64 {0} launch {1}",
    "unset": "unset LD_LIBRARY_PATH LD_PRELOAD; {0} launch {1}",
    "env -i": "env -i {0} launch {1}",
    "twice": "env -i /bin/sh -c 'env -i {0} launch {1}'",
    "python": sys.executable + " -c 'import subprocess, sys; subprocess.run(sys.argv[1:], env={{}})' {0} launch {1}",
    **{call: f"{{0}} {call} {{1}}" for call in ["execve", "execle", "execl", "system", "spawn"]},
}


@pytest.mark.parametrize("way", WAYS_ROUND.values(), ids=WAYS_ROUND)
def test_a_process_with_a_new_environment_is_still_checked(culprit, way):
    script = f"{way.format(program(), 'fixed')}; {way.format(program(), '')}"
    result = check(culprit, "sh", "-c", script)
    assert (result.status, result.stdout) == (1, "cudaSuccess\n" * 2)
    assert place(result.finding["location"]) == marked(SOURCE, "put")
    assert (result.report["coverage"], lost(result)) == ({"launches": 2, "checked": 2}, [])


def test_what_a_script_puts_on_the_library_path_stays_there(culprit):
    result = culprit.run("sh", "-c", "LD_LIBRARY_PATH=/mine:/ours OWN=1 /usr/bin/env")
    variables = dict(line.partition("=")[::2] for line in result.stdout.splitlines())
    assert variables["LD_LIBRARY_PATH"].endswith(":/mine:/ours") and variables["OWN"] == "1"


@pytest.mark.parametrize("way", ["_exit", "_Exit", "quick_exit", "exec"])
def test_a_kernel_in_flight_is_waited_for_however_the_process_leaves(culprit, way):
    result = check(culprit, program(), f"leave-by-{way}")
    assert (result.status, place(result.finding["location"])) == (1, marked(SOURCE, "put"))


def test_a_launch_that_was_cut_off_is_a_loss(culprit):
    result = check(culprit, program(), "leave-by-syscall")
    assert (result.status, result.findings) == (INCONCLUSIVE, []) and "had not finished" in lost(result)[0]["why"]


def test_a_forked_worker_is_checked_to_its_end(culprit):
    library = build("runners/kernels.cu", *DEBUG, "-shared", "-Xcompiler=-fPIC")
    work = f"lambda: ctypes.CDLL('{library}').launch(1000, 1)"
    script = f"import ctypes, multiprocessing; multiprocessing.get_context('fork').Process(target={work}).start()"
    result = check(culprit, sys.executable, "-c", script)
    assert (result.status, result.finding["kind"]) == (1, "out-of-bounds")


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="only root can act as another user")
def test_a_process_of_another_user_is_a_loss_and_may_have_used_cuda(culprit):
    other = "setpriv --reuid 65534 --regid 65534 --clear-groups /bin/sh -c 'echo ran'"
    result = check(culprit, "sh", "-c", f"{program()} launch fixed; {other}")
    assert (result.status, result.stdout) == (INCONCLUSIVE, "cudaSuccess\nran\n")
    assert "user 65534" in lost(result)[0]["why"] and "ld.so" not in result.stderr
    assert "never used" not in culprit.run("sh", "-c", other).stderr


def test_a_process_that_outlives_the_program_is_a_loss(culprit):
    os.mkfifo(gate := culprit.folder / "gate")
    result = check(culprit, "sh", "-c", f"{program()} launch fixed; (read go < gate; true) > /dev/null 2>&1 &")
    gate.write_text("\n")
    assert (result.status, "`sh`" in lost(result)[0]["why"]) == (INCONCLUSIVE, True)


def test_a_program_under_a_second_culprit_may_have_used_cuda(culprit):
    result = culprit.run(BINARY, "check", "--device", culprit.device, "--", program(), "launch", "fixed")
    assert (result.status, "checked 1 launch: no findings" in result.stderr) == (0, True)
    assert "another culprit" in lost(result)[0]["why"] and "never used" not in result.stderr


def many_sites(culprit, count):
    stores = "".join(f"  out[{32 + number % 32}] = {number};\n" for number in range(count))
    (source := culprit.folder / "sites.cu").write_text(
        f"__global__ void vendor(volatile int* out) {{\n{stores}}}\n"
        "__global__ void mine(int* out) { out[32] = 1; }\n"
        "int main() { int* out; cudaMalloc(&out, 128);\n"
        "vendor<<<1, 1>>>(out); mine<<<1, 1>>>(out); cudaDeviceSynchronize(); }\n"
    )
    (culprit.folder / "rules").write_text("* kernel=vendor\n")
    return check(culprit, build(source, "-lineinfo"), flags=["--suppressions", "rules"])


@pytest.mark.sim
def test_hundreds_of_suppressed_sites_hide_no_other(culprit):
    result = many_sites(culprit, 520)
    assert (result.status, result.finding["kernel"]["name"]) == (1, "mine")


@pytest.mark.sim
def test_a_full_table_of_sites_is_no_all_clear(culprit):
    result = many_sites(culprit, 2100)
    assert result.status in (1, INCONCLUSIVE) and "too many to list" in lost(result)[0]["why"]


@pytest.mark.sim
def test_nvidias_libraries_are_listed_and_left_as_they_are(culprit):
    library = shutil.copy(
        build("runners/kernels.cu", *DEBUG, "-shared", "-Xcompiler=-fPIC"), culprit.folder / "libcusolver.so.12"
    )
    call = f"{sys.executable} -c \"import ctypes; ctypes.CDLL('{library}').launch(0, 1)\""
    result = check(culprit, "sh", "-c", f"{call} && {program()} launch fixed")
    (gap,) = result.report["unchecked"]
    assert (result.status, result.report["coverage"], "cuSOLVER" in gap["why"]) == (
        0,
        {"launches": 2, "checked": 1},
        True,
    )
    assert check(culprit, "sh", "-c", call).status == INCONCLUSIVE


def test_a_run_lists_what_its_checks_cannot_see(culprit):
    result = check(culprit, build("memory/locals.cu", "-arch=compute_80", *DEBUG), "legal")
    limit = result.report["limits"][0]
    assert (result.status, "local array" in limit, "`swapped`" in limit, limit in result.stderr) == (
        0,
        True,
        True,
        True,
    )


@pytest.mark.sim
def test_a_run_lists_where_the_simulator_is_more_forgiving_than_a_gpu(culprit):
    result = check(culprit, build("memory/heap.cu", "-arch=compute_80", *DEBUG), "block", "fixed")
    assert any("a GPU's heap runs out" in limit for limit in result.report["limits"])


@pytest.mark.skipif(not shutil.which("cargo"), reason="Cargo is not on PATH")
def test_a_cargo_test_with_no_cuda_in_it_passes(culprit):

    (crate := culprit.folder / "crate" / "src").mkdir(parents=True)
    (crate / "lib.rs").write_text("#[test] fn adds() { assert_eq!(1 + 1, 2) }")
    (crate.parent / "Cargo.toml").write_text('[package]\nname = "plain"\nedition = "2021"\n[workspace]\n')
    environment = {name: value for name, value in os.environ.items() if name not in ("RUSTFLAGS", "CARGO_TARGET_DIR")}
    environment["CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER"] = f"{BINARY} check --device {culprit.device} --"
    ran = subprocess.run(
        ["cargo", "test", "--offline", "--lib"], cwd=crate, env=environment, capture_output=True, text=True
    )
    assert (ran.returncode, "1 passed" in ran.stdout, "CUDA was never used" in ran.stderr) == (0, True, True), (
        ran.stderr
    )
