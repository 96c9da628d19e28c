"""The pytest plugin of `CULPRIT_TEST_STRICT=1`, under which a skip is a failure."""

import pytest

# The reasons for which a test may still be skipped.
ALLOWED = {
    # The dumps hold other projects' code, so they are not in the repository, and no script can fetch them.
    "CULPRIT_TEST_CORES names no folder of recorded dumps",
    # These tests are about machines that lack something, and nothing can be installed to take it away.
    "this machine has a GPU",
    "this machine has a driver",
}


def judged(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        file, line, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if reason not in ALLOWED:
            report.outcome = "failed"
            report.longrepr = f"{file}:{line}: CULPRIT_TEST_STRICT=1 does not allow this skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return judged((yield))
