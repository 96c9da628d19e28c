"""Calls that fail, whether or not the program looks."""

import signal

import pytest
from harness import DEBUG, build, line, marked, place

SOURCE = "calls.cu"
GPU = pytest.mark.gpu

# Each mode's kind and call, and what its finding must say.
FAILURES = {
    "direction": ("invalid-copy", "cudaMemcpy", ["wrong direction", "cudaMemcpyHostToDevice", "host memory"]),
    "long": ("invalid-copy", "cudaMemcpy", ["4,004 bytes", "`x`", "4,000 bytes"]),
    "threads": ("invalid-launch", "cudaLaunchKernel", ["2,048 threads", "limit is 1,024", "2 blocks"]),
    "empty": ("invalid-launch", "cudaLaunchKernel", ["empty grid"]),
    "grid": ("invalid-launch", "cudaLaunchKernel", ["70,000 along y", "65,535"]),
    "shared": ("invalid-launch", "cudaLaunchKernel", ["100,000 bytes", "49,152 bytes", "cudaFuncSetAttribute"]),
    "bounds": ("invalid-launch", "cudaLaunchKernel", ["256 threads", "__launch_bounds__ allow 128"]),
    "registers": ("invalid-launch", "cudaLaunchKernel", ["registers × 1,024 threads", "65,536", "largest block"]),
    "interior": ("invalid-free", "cudaFree", ["4 bytes into `x`"]),
    "host": ("invalid-free", "cudaFree", ["host memory"]),
    "twice": ("invalid-free", "cudaFree", ["second time", f"calls.cu:{line(SOURCE, 'first_free')}"]),
    "device": ("api-error", "cudaSetDevice", []),
}
# The simulator does not allocate registers.
MODES = [pytest.param(mode, marks=[GPU] if mode == "registers" else []) for mode in FAILURES]


def run(culprit, *arguments):
    return culprit.run(build(SOURCE, *DEBUG), *arguments)


def check(result, mode):
    kind, call, phrases = FAILURES[mode]
    finding = result.finding
    assert (finding["kind"], finding["severity"], finding["call"]["name"]) == (kind, "error", call)
    assert place(finding["location"]) == marked(SOURCE, mode)
    assert [phrase for phrase in phrases if phrase not in result.words] == []
    assert result.stdout == "{name} {code} {text}\n".format(**finding["call"]["error"])
    assert result.status == 1


@pytest.mark.parametrize("mode", MODES)
def test_the_line_the_error_and_the_numbers(culprit, mode):
    check(run(culprit, mode), mode)


@pytest.mark.gpu
@pytest.mark.repeated
@pytest.mark.parametrize("mode", ["direction", "threads"])
def test_the_answer_is_the_same_every_time(culprit, mode):
    check(run(culprit, mode), mode)


def test_with_no_flags_the_calling_function_remains(culprit):
    result = culprit.run(build(SOURCE), "direction")
    assert (result.finding["kind"], "location" in result.finding) == ("invalid-copy", False)
    assert "the second `cudaMemcpy` in `main`" in result.stderr and "-g" in result.words


def test_with_no_flags_a_launch_keeps_its_kernel(culprit):
    finding = culprit.run(build(SOURCE), "threads").finding
    assert (finding["kind"], finding["kernel"]["name"]) == ("invalid-launch", "fill")
    assert finding["call"]["location"]["function"] == "main"


def test_a_stripped_program_is_not_taken_for_a_library(culprit):
    flags = ["-cudart", "shared"] if culprit.device == "sim" else []
    result = culprit.run(build(SOURCE, "-Xlinker", "-s", *flags), "long")
    assert (result.finding["kind"], result.finding["severity"], result.status) == ("invalid-copy", "error", 1)


def test_a_failure_in_a_loop_is_one_finding(culprit):
    result = run(culprit, "loop")
    assert (result.finding["count"], result.stderr.count("\nerror[")) == (5000, 1)


@pytest.mark.parametrize(("status", "severity"), [(0, "warning"), (4, "error")])
def test_out_of_memory_is_an_error_only_if_the_program_fails(culprit, status, severity):
    result = run(culprit, "memory", status)
    finding = result.finding
    assert (finding["kind"], finding["severity"], result.status) == ("out-of-memory", severity, status)
    assert place(finding["location"]) == marked(SOURCE, "memory")
    assert "1 TiB" in finding["message"]
    assert f"256 MiB in 1 buffer, allocated by `cudaMalloc` at calls.cu:{line(SOURCE, 'reserve')}" in result.words


@pytest.mark.gpu
def test_out_of_memory_names_the_other_processes(culprit):
    holder = build("rescue.cu", *DEBUG)
    script = f"{holder} linger 300 > ready & until [ -s ready ]; do sleep 0.1; done; {build(SOURCE, *DEBUG)} memory"
    findings = culprit.run("sh", "-c", script + "; kill $!", flags=["--save-limit", "0"]).findings
    (finding,) = [finding for finding in findings if finding["kind"] == "out-of-memory"]
    assert any("another process" in note and "(rescue)" in note for note in finding["notes"])


@pytest.mark.gpu
def test_code_for_another_card(culprit):
    # The card under test is taken not to be an sm_120.
    result = culprit.run(build(SOURCE, *DEBUG, "-gencode=arch=compute_120,code=sm_120"), "launch")
    assert (result.finding["kind"], result.finding["severity"]) == ("setup", "error")
    assert "machine code for sm_120" in result.words and "no PTX" in result.words and "-arch=sm_" in result.words
    assert place(result.finding["location"]) == marked(SOURCE, "launch")


@pytest.mark.gpu
def test_a_call_after_shutdown_is_a_warning(culprit):
    result = run(culprit, "shutdown")
    assert "late cudaErrorCudartUnloading" in result.stdout
    assert (result.finding["severity"], result.status) == ("warning", 0)
    assert "shut down" in result.words and place(result.finding["location"]) == marked(SOURCE, "late")


def test_queries_are_no_finding(culprit):
    result = run(culprit, "queries")
    assert (result.findings, result.status, result.stderr) == ([], 0, "")


def test_a_host_crash_comes_with_the_gpus_activity(culprit):
    result = run(culprit, "crash")
    finding = result.finding
    assert (finding["kind"], result.status) == ("host-crash", -signal.SIGSEGV)
    assert (place(finding["location"]), finding["buffer"]["name"]) == (marked(SOURCE, "crash"), "x")
    assert finding["history"][-1]["what"] == "`fill`"
