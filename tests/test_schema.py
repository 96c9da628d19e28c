"""The published schema, against real reports. `crates/report/src/schema.rs` checks that it is current."""

import json

import pytest
from harness import DEBUG, ROOT, build

# A GPU machine's own Python may lack it.
jsonschema = pytest.importorskip("jsonschema")

SCHEMA = json.loads((ROOT / "docs" / "report.schema.json").read_text())
FINDING = {"kind": "out-of-bounds", "severity": "error", "evidence": "observed", "message": "m"}


def closed(schema):
    """The schema with no room for a field that it does not describe."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return {**inner, "additionalProperties": False} if "properties" in schema else inner


@pytest.mark.parametrize(
    ("verb", "source", "mode"),
    [
        *[("run", "faults.cu", mode) for mode in ["wild", "freed", "assert", "graph", "streams", "printf"]],
        *[("run", "calls.cu", mode) for mode in ["long", "threads", "memory", "crash"]],
        ("check", "faults.cu", "wild"),
    ],
)
def test_real_reports_are_described_in_full(culprit, verb, source, mode):
    result = culprit(verb, "--device", culprit.device, "--out", "case", "--", build(source, *DEBUG), mode)
    assert result.findings or mode == "printf"
    validator = jsonschema.Draft202012Validator(closed(SCHEMA))
    errors = [error.message[-200:] for error in validator.iter_errors(result.report)]
    assert not errors, "if the types have changed, run: CULPRIT_BLESS=1 cargo test --package culprit-report schema"


def test_a_later_report_is_valid():
    later = {**FINDING, "kind": "gremlin", "evidence": "dreamt", "novel": 1, "buffer": {"colour": "red"}}
    jsonschema.validate({"format": 1, "findings": [later], "weather": {}}, SCHEMA)


@pytest.mark.parametrize("finding", [{}, {**FINDING, "kind": 3}, {**FINDING, "location": {"line": "7"}}])
def test_a_damaged_report_is_not(finding):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"format": 1, "findings": [finding]}, SCHEMA)
