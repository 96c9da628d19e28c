"""What correct programs do that looks like a fault. None of it may fail a job."""

import pytest
from frameworks import check
from harness import DEBUG, build, marked, place

IDIOMS = "idioms.cu"


def run(culprit, scenario):
    result = check(culprit, build(IDIOMS, "-arch=compute_80", *DEBUG), scenario, flags=["--for", "all"])
    # That one launches nothing.
    assert result.status == (125 if scenario == "pools" else 0)
    return result


@pytest.mark.parametrize("scenario", ["look-first", "wide-tiles"])
def test_there_is_no_finding(culprit, scenario):
    result = run(culprit, scenario)
    assert (result.stdout, result.findings) == ("30\n", [])


@pytest.mark.parametrize(
    "scenario, kind, mark", [("scan", "uninitialized-read", "scanned"), ("pools", "api-error", "tried")]
)
def test_there_is_only_a_warning(culprit, scenario, kind, mark):
    finding = run(culprit, scenario).finding
    assert (finding["kind"], finding["severity"], place(finding["location"])) == (kind, "warning", marked(IDIOMS, mark))
