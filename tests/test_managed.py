"""`check --for managed`, and `run` on a device without concurrent managed access."""

import signal

import numpy as np
import pytest
from harness import DEBUG, build, marked, place

pytestmark = pytest.mark.sim

SOURCE = "managed.cu"
JETSON = {"CULPRIT_SIM_CONCURRENT_MANAGED_ACCESS": "0"}
# Each with its buffer, and the kernel that has not been waited for.
FAULTS = {
    "unrelated": ("other", "twice"),
    "variable": ("limit", "count"),
    "other_stream": ("data", "idle"),
    "stale_event": ("data", "idle"),
    "attached": ("data", "twice"),
    "attached_to_host": ("data", "twice"),
    "destroyed_stream": ("data", "idle"),
    "device_copy": ("data", "twice"),
    "graph": ("data", "twice"),
    "callback": ("data", "idle"),
    "library_call": ("data", "idle"),
    "system_call": ("data", "twice"),
    "freed_not_waited": ("fresh", "twice"),
    "own_handler": ("data", "idle"),
}
WARNINGS = ["misattached", "prefetch"]


def check(culprit, *arguments, source=SOURCE, flags=("--for", "managed"), **options):
    program = build(source, *DEBUG)
    return culprit("check", "--device", culprit.device, "--out", "case", *flags, "--", program, *arguments, **options)


def clean(scenario):
    """The status with no error. A run that launches no kernel is inconclusive."""
    return 125 if scenario == "prefetch" else 0


def test_a_read_before_the_wait_is_named_and_the_program_goes_on(culprit):
    result = check(culprit, "unsynchronised")
    finding = result.finding
    assert (result.status, result.stdout) == (1, "went on\n")
    assert (finding["kind"], finding["severity"], finding["kernel"]["name"]) == ("managed-access", "error", "twice")
    assert place(finding["location"]) == marked(SOURCE, "read")
    assert place(finding["launch"]["location"]) == marked(SOURCE, "launch")
    assert place(finding["buffer"]["allocated"]) == marked(SOURCE, "allocated")
    assert (finding["buffer"]["name"], finding["buffer"]["bytes"]) == ("data", 8192)
    assert (finding["access"]["offset"], finding["access"]["operation"]) == (28, "read")
    assert all(fix in result.words for fix in ["cudaDeviceSynchronize", "cudaStreamAttachMemAsync", "plain cudaMalloc"])


@pytest.mark.parametrize("scenario", FAULTS)
def test_a_forbidden_access_is_an_error(culprit, scenario):
    result = check(culprit, scenario)
    finding = result.finding
    assert (result.status, result.stdout) == (1, "went on\n")
    assert (finding["kind"], finding["severity"]) == ("managed-access", "error")
    assert place(finding["location"]) == marked(SOURCE, scenario)
    assert (finding["buffer"]["name"], finding["kernel"]["name"]) == FAULTS[scenario]


@pytest.mark.parametrize("scenario", WARNINGS)
def test_what_such_a_device_does_not_support_is_a_warning(culprit, scenario):
    result = check(culprit, scenario)
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"]) == (clean(scenario), "managed-access", "warning")
    assert place(result.finding["location"]) == marked(SOURCE, scenario)


@pytest.mark.parametrize("scenario", ["unsynchronised", *FAULTS, *WARNINGS, "legal"])
def test_the_fixed_version_is_clean(culprit, scenario):
    result = check(culprit, scenario, "fixed")
    assert (result.status, result.stdout, result.findings) == (clean(scenario), "went on\n", [])
    assert "--for managed" not in result.stderr


def test_a_loop_is_one_finding(culprit):
    assert check(culprit, "unrelated").finding["count"] == 3


def test_the_report_says_why_a_free_and_a_new_buffer_do_not_help(culprit):
    words = check(culprit, "freed_not_waited").words
    assert "does not count a free" in words and "allocated after that launch" in words


def test_todays_thrust_waits_so_its_loop_is_clean(culprit):
    result = check(culprit, source="managed_thrust.cu")
    assert (result.status, result.findings) == (0, [])


def test_the_loop_fails_in_its_second_round_when_thrust_does_not_wait(culprit):
    finding = check(culprit, "unwaited", source="managed_thrust.cu").finding
    assert place(finding["location"]) == marked("managed_thrust.cu", "filled")
    assert place(finding["launch"]["location"]) == marked("managed_thrust.cu", "unwaited")
    assert (finding["buffer"]["name"], "count" in finding) == ("weights", False)


def test_another_crash_is_still_a_crash(culprit):
    result = check(culprit, "crash")
    assert (result.status, result.finding["kind"]) == (-signal.SIGSEGV, "host-crash")
    assert place(result.finding["location"]) == marked(SOURCE, "crash")


def test_managed_memory_is_saved_while_the_gpu_owns_it(culprit):
    result = check(culprit, "wild")
    assert result.findings[0]["kind"] == "null-pointer"
    assert np.array_equal(result.arrays["data"], 2 * np.arange(2048))


def test_the_memory_checks_still_see_managed_buffers(culprit):
    result = check(culprit, "out_of_bounds")
    assert {finding["kind"] for finding in result.findings} == {"use-after-free", "out-of-bounds", "managed-access"}
    assert {finding["buffer"]["bytes"] for finding in result.findings} == {8192}


def test_check_mentions_the_option_and_run_does_not(culprit):
    result = check(culprit, "unsynchronised", flags=())
    assert (result.status, result.findings, result.stderr.count("--for managed")) == (0, [], 1)
    assert "--for managed" not in culprit.run(build(SOURCE, *DEBUG), "unsynchronised", "fixed").stderr


@pytest.mark.parametrize("scenario", ["unrelated", "variable", "attached", "graph", "freed_not_waited"])
def test_run_explains_the_signal_on_such_a_device(culprit, scenario):
    result = culprit.run(build(SOURCE, *DEBUG), scenario, env=JETSON)
    finding = result.finding
    assert (result.status, result.stdout, finding["kind"]) == (-signal.SIGSEGV, "", "managed-access")
    assert place(finding["location"]) == marked(SOURCE, scenario)
    assert (finding["buffer"]["name"], finding["kernel"]["name"]) == FAULTS[scenario]
    assert "died of SIGSEGV" in result.words and "plain cudaMalloc" in result.words


@pytest.mark.parametrize("scenario", ["unsynchronised", *FAULTS, *WARNINGS, "legal"])
def test_the_fixed_version_runs_on_such_a_device(culprit, scenario):
    result = culprit.run(build(SOURCE, *DEBUG), scenario, "fixed", env=JETSON)
    assert (result.status, result.stdout, result.findings) == (0, "went on\n", [])


def test_such_a_device_does_not_explain_every_crash(culprit):
    assert culprit.run(build(SOURCE, *DEBUG), "crash", env=JETSON).finding["kind"] == "host-crash"


def test_a_signal_that_the_program_handles_gets_a_pointer_to_the_check(culprit):
    result = culprit.run(build(SOURCE, *DEBUG), "handled", env=JETSON)
    assert result.finding["kind"] == "host-crash" and "--for managed" in result.stderr


def test_the_check_lets_the_program_go_on_even_on_such_a_device(culprit):
    result = check(culprit, "unsynchronised", env=JETSON)
    assert (result.stdout, result.finding["kind"]) == ("went on\n", "managed-access")
