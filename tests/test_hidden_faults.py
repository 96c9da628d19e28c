"""`check` finds whatever `run` finds, and the zero that it gives for a refused load causes nothing further."""

import json

import pytest
from frameworks import check
from harness import DEBUG, build, line, marked, place
from test_faults import FAULTS

SOURCE = "memory/hidden.cu"
SCENARIOS = "stack raised-stack trap texture texture-object texture-memory surface search stride divisor index assert"


def program():
    return build(SOURCE, *DEBUG)


@pytest.mark.parametrize("mode", FAULTS)
def test_each_fault_of_run_is_an_error_of_check(culprit, mode):
    kinds, kernel, _, _ = FAULTS[mode]
    finding = check(culprit, build("faults.cu", *DEBUG), mode).findings[0]
    assert (finding["kind"] in kinds, finding["severity"], finding["kernel"]["name"]) == (True, "error", kernel)


@pytest.mark.parametrize("checked", [False, True], ids=["run", "check"])
@pytest.mark.parametrize("scenario", ["stack", "raised-stack"])
def test_a_stack_that_overflows_by_a_little(culprit, scenario, checked):
    result = check(culprit, program(), scenario) if checked else culprit.run(program(), scenario)
    assert (result.status, result.finding["kind"], result.finding["kernel"]["name"]) == (1, "stack-overflow", "recurse")
    assert line(SOURCE, "descend") <= result.finding["location"]["line"] <= line(SOURCE, "descend_end")


@pytest.mark.parametrize(
    ("scenario", "mark"),
    [("texture", "fetch"), ("texture-object", "fetch"), ("texture-memory", "fetch"), ("surface", "paint")],
)
def test_a_texture_or_a_surface_that_is_gone(culprit, scenario, mark):
    result = check(culprit, program(), scenario)
    assert (result.status, result.finding["kind"]) == (1, "use-after-free")
    assert place(result.finding["location"]) == marked(SOURCE, mark)
    assert (
        "cudaFree" if scenario == "texture-memory" else "cudaDestroy"
    ) in result.words and "index" not in result.words


@pytest.mark.sim
def test_run_does_not_blame_an_index_for_a_texture_that_is_gone(culprit):
    result = culprit.run(program(), "texture")
    assert (result.finding["kind"], result.finding["kernel"]["name"]) == ("use-after-free", "shade")
    assert "index" not in result.words and "texture_" not in result.finding.get("location", {}).get("file", "")


@pytest.mark.parametrize("scenario", ["search", "stride"])
def test_a_loop_on_a_refused_load_ends(culprit, scenario):
    checked = check(culprit, program(), scenario)
    assert (checked.status, checked.finding["kind"], checked.stdout[:11]) == (1, "out-of-bounds", "cudaSuccess")
    assert place(checked.finding["location"]) == marked(SOURCE, scenario)
    checked.case.rename(culprit.folder / "checked")
    if scenario == "search" and culprit.device == "gpu":
        return  # There the search stops at whatever lies behind the buffer.

    finding = culprit.run(program(), scenario).finding
    assert (finding["evidence"], place(finding["location"])) == ("replayed", marked(SOURCE, scenario))
    (again,) = json.loads(culprit("replay", "case", "--device", culprit.device, "--format", "json").stdout)["findings"]
    assert again["location"] == finding["location"]


def test_a_thread_that_was_ended_is_a_loss_even_if_its_read_is_suppressed(culprit):
    (culprit.folder / "rules").write_text("out-of-bounds kernel=stride\n")
    result = check(culprit, program(), "stride", flags=["--suppressions", "rules"])
    assert (result.status, result.findings) == (125, []) and "the rest of some threads" in result.stderr


@pytest.mark.parametrize(("scenario", "mark"), [("divisor", "divisor"), ("index", "end"), ("assert", "count")])
def test_culprits_own_zero_causes_no_second_finding(culprit, scenario, mark):
    finding = check(culprit, program(), scenario, flags=["--for", "nan"]).finding
    assert (finding["kind"], place(finding["location"])) == ("out-of-bounds", marked(SOURCE, mark))


def test_what_may_come_of_a_suppressed_read_is_listed(culprit):
    (culprit.folder / "rules").write_text(f"out-of-bounds line={line(SOURCE, 'divisor')}\n")
    result = check(culprit, program(), "divisor", flags=["--for", "nan", "--suppressions", "rules"])
    assert (result.status, result.findings) == (0, [])
    assert any("made an Inf" in gap["what"] for gap in result.report["unchecked"])


def test_what_the_zero_did_not_cause_is_still_found(culprit):
    findings = check(culprit, program(), "unrelated", flags=["--for", "nan"]).findings
    assert [(it["kind"], place(it["location"])) for it in findings] == [
        ("out-of-bounds", marked(SOURCE, "stray")),
        ("non-finite", marked(SOURCE, "own")),
    ]


@pytest.mark.parametrize("scenario", SCENARIOS.split())
def test_the_fixed_version_computes_the_same_and_is_clean(culprit, scenario):
    result = check(culprit, program(), scenario, "fixed", flags=["--for", "nan"])
    assert (result.status, result.findings) == (0, [])
    assert result.stdout == culprit.run(program(), scenario, "fixed").stdout
