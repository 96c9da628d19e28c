"""The usual ways in which something of the host's reaches the GPU each get their own advice."""

import pytest
from harness import DEBUG, ROOT, build

CASES = {
    "virtual": ("host-pointer", "virtual functions of `Shape`", "must be made in a kernel"),
    "variable": ("host-pointer", "host's variable `totals`", "cudaGetSymbolAddress"),
    "copy": ("invalid-copy", "host's variable `totals`", "cudaMemcpyToSymbol"),
    "reference": ("host-pointer", "through `value`, which points to host memory"),
    "capture": ("api-error", "`cudaMalloc` failed", "captur"),
}


@pytest.mark.parametrize("command", ["run", "check", "run --no-core-dump", "check --no-core-dump"])
@pytest.mark.parametrize("mode", CASES)
def test_the_mistake_is_named_once(culprit, command, mode):
    result = culprit(
        *command.split(), "--device", culprit.device, "--out", "case", "--", build("host_things.cu", *DEBUG), mode
    )
    kind, *words = CASES[mode]
    assert result.finding["kind"] == kind
    assert [text for text in words if text not in result.words] == []


def test_the_rows_of_a_table_are_saved_with_its_type(culprit):
    arrays = culprit.run(build(ROOT / "examples/rows.cu", *DEBUG)).arrays
    assert [arrays[name].tolist() for name in ["table", "table-2", "table-3"]] == [[1.0] * 8] * 3
