"""Runs `stress.cu`, and looks at what a run has left behind."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BINARY, DEBUG, build, marked, place
from processes import until

SOURCE = "stress.cu"
VERBS = ["run", "check"]
MARK = "CULPRIT_TEST_MARK"


def program():
    return build(SOURCE, *DEBUG)


def is_the_wild_store(finding):
    return (finding["kernel"]["name"], place(finding["location"])) == ("wild", marked(SOURCE, "wild"))


def needs_namespaces(*flags):
    """The start of a command line that runs the rest in new namespaces. Skips the test where that is not allowed."""
    command = ["unshare", "--map-root-user", "--mount", *flags]
    try:
        subprocess.run([*command, "mount", "-t", "tmpfs", "none", "/tmp"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("namespaces cannot be made here")
    return command


def needs_unnamed_files(folder):
    """Without them, as on NFS, a kill leaves partial files."""
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("this file system has no O_TMPFILE")


class Workspace:
    """A working folder and a temporary folder, and every process that is started in them."""

    def __init__(self, culprit, cache):
        self.culprit, self.temporary = culprit, culprit.folder / "temporary"
        self.folder = culprit.folder = culprit.folder / "work"
        self.folder.mkdir()
        self.temporary.mkdir()
        self.environment = {**os.environ, MARK: self.folder, "TMPDIR": self.temporary, "XDG_CACHE_HOME": cache}

    def start(self, verb, *command, flags=(), out="case", before=(), env=None, **options):
        """`before` is a command that runs culprit. A variable whose value is None is taken away."""
        own = [BINARY, verb, "--device", self.culprit.device, *(["--out", out] if out else []), *flags, "--"]
        environment = {name: str(value) for name, value in (self.environment | (env or {})).items() if value}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        words = list(map(str, [*before, *own, *command]))
        return subprocess.Popen(words, cwd=self.folder, env=environment, **(pipes | options))

    def finish(self, process, stdin="\n"):
        return self.culprit.finish(process, stdin)

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def processes(self):
        """The command line of each that is alive, by its id."""
        mark, found = f"{MARK}={self.folder}\0".encode(), {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (entry / "environ").read_bytes():
                    found[int(entry.name)] = (entry / "cmdline").read_text().split("\0")
        return found

    def kill(self, is_wanted):
        for pid, command in self.processes().items():
            if is_wanted(command):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def assert_tidy(self):
        """No process and no temporary file is left, and every case opens. Gives their reports."""
        until(lambda: not self.processes())
        assert list(self.temporary.iterdir()) == []
        # A case is a folder with a report. A run that is killed as it makes one may leave the folder empty.
        return [self.opened(case) for case in sorted(self.folder.iterdir()) if list(case.iterdir())]

    def opened(self, case):
        shown = [self.culprit("show", case, "--format", form) for form in ["json", "text", "html"]]
        assert [each.status for each in shown] == [0, 0, 0]
        report = json.loads(shown[0].stdout)
        earlier = [array for snapshot in report.get("snapshots", []) for array in snapshot["arrays"]]
        assert all((case / array["file"]).exists() for array in report["arrays"] + earlier)
        for file in filter(Path.is_file, case.rglob("*")):
            is_known = file.suffix in {".json", ".npy", ".ptx", ".core", ".txt"} or file.name == ".gitignore"
            assert is_known or is_whole_replacement(file), file
            if file.suffix == ".npy":
                np.load(file, mmap_mode="r")
            elif file.suffix == ".json":
                json.loads(file.read_text())
        return report


def is_whole_replacement(file):
    """Replacing a file takes two system calls, and a kill may come between them."""
    return file.suffix == ".partial" and file.with_name(file.name.rsplit(".", 2)[0]).exists()
