"""Puts a process that is already running under culprit.

It starts `culprit run` on a placeholder, which hands over the environment that culprit gave it and lasts as long as
this process does. To the supervisor, this process is then one more of that program's.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from typing import IO, Any

from . import adapters, census, library, messages, system

_PLACEHOLDER = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"
_RESTART = "culprit: this process cannot use the GPU again: restart the kernel\n"

# Held, because closing its stdin would end the placeholder.
_supervisor: subprocess.Popen[bytes] | None = None
_cells: _Cells | None = None


def enable(device: str, check: bool, out: str | os.PathLike[str] | None) -> None:
    global _cells
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    log = None
    # Under `culprit run`, or after an earlier call, there is a supervisor already.
    if library.get() is None:
        # A kernel's own stderr is the server's terminal.
        log = tempfile.TemporaryFile(mode="a+b") if shell else None  # noqa: SIM115
        _attach(["check" if check else "run", "--device", device, *(["--out", os.fspath(out)] if out else [])], log)
    if shell and _cells is None:
        _cells = _Cells(log)
        shell.events.register("post_run_cell", _cells.after)
        _cells.follow(shell.compile)


def _binary() -> str:
    beside = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(sys.executable)])
    found = os.environ.get("CULPRIT_BINARY") or shutil.which("culprit", path=beside) or shutil.which("culprit")
    if not found:
        raise RuntimeError("gpu_culprit cannot find the `culprit` program: put it on PATH, or set CULPRIT_BINARY")
    return found


def _attach(options: list[str], log: IO[bytes] | None) -> None:
    global _supervisor
    if system.is_loaded("cuda"):
        raise RuntimeError(
            "this process has loaded the CUDA driver already, so culprit cannot get in front of it: "
            "restart it, and enable gpu_culprit before importing any GPU library"
        )
    command = [_binary(), *options, "--", sys.executable, "-I", "-S", "-c", _PLACEHOLDER]
    # In a session of its own, so that interrupting a cell does not end it.
    pipe = subprocess.PIPE
    variables = os.environ | ({"CULPRIT_NOTEBOOK": "1"} if log else {})
    supervisor = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True, env=variables)
    assert supervisor.stdout is not None
    environment: dict[str, str] = json.loads(supervisor.stdout.readline() or "{}")
    if "CULPRIT_LIBRARY" not in environment:
        supervisor.communicate()
        said = _read(log, 0).decode(errors="replace")
        raise RuntimeError(f"culprit has no GPU to watch: CULPRIT_DEVICE=sim simulates one\n{said}".strip())
    # The loader has read its own variables long ago. They are for the programs that this process starts.
    ours = ("CULPRIT_", "PYTHONPATH", *system.LOADER_VARIABLES)
    os.environ.update({name: value for name, value in environment.items() if name.startswith(ours)})
    _supervisor = supervisor
    interposer = library.get()
    if interposer is None:
        raise RuntimeError(f"gpu_culprit cannot use {environment['CULPRIT_LIBRARY']}: are their versions the same?")
    if not interposer.take_names():
        what = f"libraries that open {system.library_file('cuda')}, such as Taichi"
        messages.not_checked(what, "the loader finds another of that name")
    adapters.install()


def _read(log: IO[bytes] | None, start: int) -> bytes:
    return os.pread(log.fileno(), 1 << 24, start) if log else b""


class _Cells:
    """Gives the supervisor each cell's text, and shows what it says under the cell."""

    def __init__(self, log: IO[bytes] | None) -> None:
        self.log, self.shown, self.faulted = log, 0, False

    def follow(self, compiler: Any) -> None:
        """A cell's file is made up, and is named only when IPython caches its text for tracebacks."""
        import linecache

        cache = compiler.cache

        def tell(name: str) -> None:
            title = getattr(compiler, "format_code_name", lambda _: None)(name)
            messages.source(name, "".join(linecache.getlines(name)), " ".join(title) if title else None)

        def cache_and_tell(*arguments: Any, **keywords: Any) -> Any:
            name = cache(*arguments, **keywords)
            tell(name)
            return name

        compiler.cache = cache_and_tell
        # Cells that ran earlier may define what later ones call.
        for name, entry in list(linecache.cache.items()):
            if len(entry) == 4 and entry[1] is None:
                tell(name)

    def after(self, _result: object) -> None:
        census.pause()
        interposer = library.get()
        # Without this wait, a fault would appear under whichever cell next touched the GPU.
        faulted = bool(interposer and interposer.settle())
        news = _read(self.log, self.shown)
        self.shown += len(news)
        text = news.decode(errors="replace")
        if faulted and not self.faulted:
            text += _RESTART
        with suppress(OSError, ValueError):
            sys.stderr.write(text)
            sys.stderr.flush()
        self.faulted = faulted
