"""Builds the test programs, runs culprit on them, and reads what it leaves."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import re
import select
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "tests" / "programs"
BINARY = Path(os.environ.get("CULPRIT_TEST_BINARY", ROOT / "target" / "release" / "culprit")).resolve()
NVCC = os.environ.get("CULPRIT_TEST_NVCC", "nvcc")
DEBUG = ("-g", "-lineinfo")
TIMEOUT = 180


def with_headers(source, folders):
    """A file, and the headers that it includes from beside itself or from `folders`."""
    files = [source.resolve()]
    for file in files:
        for name in re.findall(r'#\s*include\s*["<](.+?)[">]', file.read_text(errors="replace")):
            places = [(folder / name).resolve() for folder in [file.parent, *folders]]
            files += [header for header in filter(Path.is_file, places) if header not in files][:1]
    return files


@functools.cache
def build(source, *flags, compiler=NVCC):
    """Compiles a file in `programs`, or anywhere, once for all tests and runs."""
    source = PROGRAMS / source
    files = with_headers(source, [Path(flag[2:]) for flag in map(str, flags) if flag.startswith("-I")])
    contents = [(str(file), file.read_bytes()) for file in files]
    key = hashlib.sha256(repr((compiler, flags, contents)).encode()).hexdigest()[:16]
    output = ROOT / "target" / "test-programs" / key / source.stem
    output.parent.mkdir(parents=True, exist_ok=True)
    with open(output.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            partial = output.with_suffix(".partial")
            subprocess.run([compiler, source, *flags, "-o", partial], check=True)
            partial.rename(output)
        # A checkout gives the same sources new dates, and culprit quotes none that is newer than its program.
        if any(file.stat().st_mtime_ns > output.stat().st_mtime_ns for file in files):
            output.touch()
    return output


def line(source, name):
    """The number of the line that has the comment `@name`."""
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = [number for number, text in enumerate(lines, 1) if re.search(rf"@{name}\b", text)]
    return number


def place(site):
    return Path(site["file"]).name, site["line"]


def marked(source, name):
    return Path(source).name, line(source, name)


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    case: Path

    @functools.cached_property
    def report(self):
        return json.loads((self.case / "report.json").read_text())

    @property
    def findings(self):
        return self.report["findings"]

    @property
    def finding(self):
        """The one finding that there should be."""
        assert len(self.findings) == 1, self.stderr
        return self.findings[0]

    @property
    def words(self):
        """Everything that the one finding says."""
        return "\n".join([self.finding["message"], *self.finding.get("notes", []), *self.finding["help"]])

    @functools.cached_property
    def arrays(self):
        """Each array by name, checked against what the report says of it."""
        arrays = {}
        for entry in self.report["arrays"]:
            array = arrays[entry["name"]] = np.load(self.case / entry["file"], mmap_mode="r")
            assert (array.dtype.name, list(array.shape)) == (entry["dtype"], entry["shape"])
        return arrays

    def holds(self, values):
        """Whether these values lie, one after another, in some array."""
        files = [self.case / entry["file"] for entry in self.report["arrays"] if entry["bytes"] < 1 << 28]
        return any(values.tobytes() in file.read_bytes() for file in files)


@dataclass
class Culprit:
    folder: Path
    device: str

    def start(self, *arguments, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        command = [BINARY, *map(str, arguments)]
        environment = {**os.environ, **(env or {})}
        return subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **{**pipes, **options})

    def finish(self, process, stdin=None, timeout=TIMEOUT):
        try:
            stdout, stderr = process.communicate(stdin, timeout=timeout)
        except subprocess.TimeoutExpired as late:
            said = (late.stdout or b"") + (late.stderr or b"")
            print(said.decode(errors="replace"), *threads_of(process.pid), sep="\n")
            raise
        finally:
            process.kill()
        print(stdout, stderr, sep="\n")
        return Result(process.returncode, stdout, stderr, self.folder / "case")

    def __call__(self, *arguments, timeout=TIMEOUT, **options):
        return self.finish(self.start(*arguments, **options), timeout=timeout)

    def start_run(self, *program, flags=(), **options):
        return self.start("run", "--device", self.device, "--out", "case", *flags, "--", *program, **options)

    def run(self, *program, **options):
        return self.finish(self.start_run(*program, **options))

    def usual_output(self, *program):
        """What the program prints on a GPU without culprit."""
        assert self.device == "gpu"
        command = list(map(str, program))
        return subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT).stdout


def threads_of(pid):
    """A line for each thread of a process and of its descendants, with what it waits in."""
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            yield " ".join([str(pid), *((thread / part).read_text().strip() for part in ["comm", "wchan"])])
            for child in (thread / "children").read_text().split():
                yield from threads_of(child)


def read_until(stream, text, timeout=TIMEOUT):
    """Reads up to the end of the line that holds `text`. Unbuffered, so that `finish` gets all the rest."""
    each = b""
    while select.select([stream], [], [], timeout)[0] and (byte := os.read(stream.fileno(), 1)):
        each += byte
        if byte == b"\n":
            print(each.decode(), end="")
            if text in each.decode():
                return each.decode()
            each = b""
    raise AssertionError(f"{text!r} never came")
