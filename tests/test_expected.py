"""Whole reports, word for word. Each is kept beside its program, and `scripts/bless` writes it again."""

import difflib
import json
import os
import re
import shlex
from dataclasses import dataclass

import pytest
from frameworks import PYTHON, mock_kernels, need
from harness import DEBUG, PROGRAMS, ROOT, build
from test_check import OPTIMISED

pytestmark = pytest.mark.sim


@dataclass
class Case:
    source: str
    name: str
    command: str
    """culprit's arguments, in which `PROGRAM` stands for the program."""
    built: tuple = DEBUG
    replay: bool = False
    """Whether the file also has what `culprit replay` makes of the saved case."""
    needs: tuple = ()
    mocked: tuple = ()
    """The kernel of PyTorch's that fails, and its assertion."""

    @property
    def file(self):
        return (PROGRAMS / self.source).with_suffix(f".{self.name}.expected")


def run(source, mode, flags="", name=None, **options):
    return Case(source, name or mode.replace(" ", "-"), f"run {flags} -- PROGRAM {mode}", **options)


def check(source, mode, flags="", name=None, **options):
    return Case(source, name or mode.replace(" ", "-"), f"check {flags} -- PROGRAM {mode}", **options)


NO_DUMP = "--no-core-dump"
KERNELS = "frameworks/own_kernels.py"
TAICHI = {"needs": ("taichi",)}
RACES = {"built": ("-arch=compute_80", *DEBUG)}
CASES = [
    # Faults, and their replays.
    run("faults.cu", "wild", replay=True),
    run("faults.cu", "wild", name="wild-no-lines", built=(), replay=True),
    run("faults.cu", "load", NO_DUMP, name="load-no-dump"),
    run("faults.cu", "wild", f"{NO_DUMP} --no-replay", name="wild-no-replay"),
    run("faults.cu", "row", NO_DUMP, replay=True),
    run("faults.cu", "freed", replay=True),
    run("faults.cu", "null", replay=True),
    run("faults.cu", "misaligned", NO_DUMP),
    run("faults.cu", "assert", replay=True),
    run("faults.cu", "stack", NO_DUMP),
    run("faults.cu", "graph"),
    run("replay.cu", "heap"),
    run("replay.cu", "heap", NO_DUMP, name="heap-no-dump", replay=True),
    run("replay.cu", "heap-filled", NO_DUMP),
    run("replay.cu", "two", NO_DUMP, replay=True),
    run("replay.cu", "consume", replay=True),
    run("replay.cu", "struct", f"{NO_DUMP} --save-limit 10K", replay=True),
    run("annotations.cu", "fault", replay=True),
    # Calls that fail.
    run("calls.cu", "direction"),
    run("calls.cu", "threads"),
    run("calls.cu", "twice"),
    run("calls.cu", "memory"),
    # Rank 0 faults, and then rank 1 aborts.
    Case("calls.cu", "job", "run -- sh -c 'RANK=0 $0 long; RANK=1 $0 abort' PROGRAM"),
    # Checks.
    check("memory/bounds.cu", "bump", built=OPTIMISED, replay=True),
    check("memory/bounds.cu", "failed", built=OPTIMISED),
    check("memory/bounds.cu", "graph-stale", built=OPTIMISED),
    check("memory/bounds.cu", "shared", built=OPTIMISED),
    check("memory/heap.cu", "dry", built=OPTIMISED),
    check("memory/heap.cu", "leak", built=OPTIMISED),
    check("memory/hidden.cu", "divisor", "--for nan"),
    check("memory/hidden.cu", "index"),
    check("memory/hidden.cu", "assert"),
    check("memory/values.cu", "short-copy", "--for init"),
    check("memory/values.cu", "divide", "--for nan"),
    check("threads/races.cu", "barrier", "--for race", **RACES),
    check("threads/barriers.cu", "warps", "--for sync", **RACES),
    check("stream_races.cu", "kernels", "--for race"),
    check("managed.cu", "other_stream", "--for managed"),
    check("leaks.cu", "leaky", "--for leak"),
    # Python.
    run("taichi/blowup.py", "", name="run", replay=True, **TAICHI),
    run("taichi/blowup.py", "", f"{NO_DUMP} --no-replay", name="no-replay", **TAICHI),
    check("taichi/pressure.py", "f32", "--for nan", **TAICHI),
    run(KERNELS, "cupy wild", replay=True, needs=("cupy",)),
    run(KERNELS, "numba wild", NO_DUMP, replay=True, needs=("numba_cuda",)),
    check(KERNELS, "triton overrun", needs=("torch", "triton")),
    run("frameworks/torch_indices.py", "loss", needs=("torch",), mocked=("nll_loss", "t >= 0 && t < n_classes")),
]


@pytest.fixture(autouse=True)
def one_processor():
    """The simulator then runs a launch's blocks in order, so the same thread is always the first to fail."""
    allowed = sorted(os.sched_getaffinity(0))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    os.sched_setaffinity(0, [allowed[worker % len(allowed)]])
    yield
    os.sched_setaffinity(0, allowed)


def masked(text, folder):
    """The text without what differs between runs, machines and checkouts."""
    for path, mask in [(folder, "."), (PROGRAMS, "PROGRAMS"), (ROOT, "ROOT")]:
        text = text.replace(str(path), mask)
    for pattern, mask in [
        (r"stream 0x\w+", "stream HANDLE"),
        (r"0x[0-9a-f]{9,}|\b\d{14,}", "ADDRESS"),
        (r"process \d+(.*) on \S+", r"process PID\1 on HOST"),
        # Bytes of an unknown type may be parts of addresses.
        (r"(uint8\[\d+\] +)\d+ to \d+", r"\1RANGE"),
    ]:
        text = re.sub(pattern, mask, text)
    return text


def report(culprit, *command):
    """A report as text, and then whatever its findings say that the text leaves out."""
    shown = culprit(*command)
    parts = [f"$ culprit {' '.join(command)}", (shown.stdout + shown.stderr).rstrip(), ""]
    if shown.status == 0:
        flat = " ".join(shown.stdout.split())
        for finding in json.loads(culprit(*command, "--format", "json").stdout)["findings"]:
            parts.append("json: {severity}, {kind}, {evidence}".format(**finding))
            for key in ["notes", "help"]:
                parts += [f"  {key}: {text}" for text in finding.get(key, []) if " ".join(text.split()) not in flat]
    return "\n".join([*parts, ""])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.file.stem)
def test_the_report_is_the_expected_one(culprit, case):
    need(*case.needs)
    program = [PYTHON, PROGRAMS / case.source] if case.needs else [build(case.source, *case.built)]
    verb, *words = shlex.split(case.command)
    words = [part for word in words for part in (program if word == "PROGRAM" else [word])]
    env = mock_kernels(culprit, *case.mocked) if case.mocked else {}
    result = culprit(verb, "--device", "sim", "--out", "case", *words, env=env)
    assert result.findings, "a program that did not start must not be blessed"

    parts = [
        f"$ culprit {' '.join(case.command.split())}\nstatus {result.status}\n",
        report(culprit, "show", "--verbose", "case"),
    ]
    if case.replay:
        parts.append(report(culprit, "replay", "--verbose", "case", "--device", "sim"))
    actual = masked("\n".join(parts), culprit.folder)

    if os.environ.get("CULPRIT_BLESS"):
        case.file.write_text(actual)
    lines = [text.splitlines(keepends=True) for text in [case.file.read_text(), actual]]
    if difference := "".join(difflib.unified_diff(*lines, case.file.name, "this run")):
        pytest.fail(f"{difference}\nIf that is meant, run scripts/bless.", pytrace=False)


def test_every_expected_report_has_its_case():
    assert sorted(PROGRAMS.rglob("*.expected")) == sorted(case.file for case in CASES)
