"""Gives CuPy's kernels line tables that lead to the user's text, and passes on the PTX of their machine code."""

from __future__ import annotations

import hashlib
import linecache
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from ... import messages, variables
from ...library import Library
from ..patching import Patches

_LINE_OPTIONS = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}
# Every kernel that CuPy writes from a template has this.
_GENERATED = "#include <cupy/carray.cuh>"


def install(cupy: ModuleType, interposer: Library, patches: Patches) -> None:
    compiler = cupy.cuda.compiler
    home = os.path.dirname(str(cupy.__file__))
    latest = threading.local()

    def compile_module(original: Callable[..., Any], source: str, options: Any, *rest: Any, **keywords: Any) -> Any:
        placed = source
        with messages.listed_if_it_fails("the lines of a CuPy kernel"):
            placed = with_place(source, home)
        latest.ptx = None
        try:
            lines = () if _LINE_OPTIONS.intersection(options) else ("-lineinfo",)
            return original(placed, (*options, *lines), *rest, **keywords)
        except (compiler.CompileException, compiler.JitifyException):
            pass
        # The program gets the error that its own text gives.
        return original(source, options, *rest, **keywords)

    def compile_program(original: Callable[..., Any], program: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(program, *arguments, **keywords)
        with messages.listed_if_it_fails("a CuPy kernel"):
            if program.method == "cubin":
                latest.ptx = compiler.nvrtc.getPTX(program.ptr)
                interposer.attach_ptx(result[0], latest.ptx)
        return result

    class Cache:
        """CuPy's cache of machine code, with each entry's PTX beside it."""

        def __init__(self, inner: Any) -> None:
            self.inner = inner

        def __getattr__(self, name: str) -> Any:
            return getattr(self.inner, name)

        def save(self, name: str, payload: bytes, source: str) -> None:
            self.inner.save(name, payload, source)
            self.inner.save(f"{name}.ptx", getattr(latest, "ptx", None) or b"", source)

        def load(self, name: str) -> bytes | None:
            ptx: bytes | None = self.inner.load(f"{name}.ptx")
            payload: bytes | None = None if ptx is None else self.inner.load(name)
            # The names of a template's instances may come before the code.
            if ptx and payload and (start := payload.find(b"\x7fELF")) >= 0:
                interposer.attach_ptx(payload[start:], ptx)
            return payload

    patches.wrap(compiler, "_compile_with_cache_cuda", compile_module)
    patches.wrap(compiler._NVRTCProgram, "compile", compile_program)
    if hasattr(compiler, "_kernel_cache_backend"):
        patches.replace(compiler, "_kernel_cache_backend", Cache(compiler._kernel_cache_backend))
    else:
        # Before CuPy 14 the cache cannot be asked for PTX, so each kernel is compiled afresh.
        def read_flag(original: Callable[..., bool], name: str, default: bool) -> bool:
            return name == "CUPY_CACHE_IN_MEMORY" or original(name, default)

        patches.wrap(compiler, "_get_bool_env_variable", read_flag)


def with_place(source: str, home: str) -> str:
    """`source` after a `#line` that says where it is: in the user's file, or else in one that the supervisor keeps."""
    # A text that asks for its own line numbers must get the same ones.
    place = None if "__LINE__" in source else _find_literal(source)
    if place is None:
        digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:8]
        is_cupys = _GENERATED in source or _is_asked_by_library()
        place = os.path.join(home if is_cupys else "/source-strings", f"kernel-{digest}.cu"), 1
        messages.source(place[0], source)
    path, line = place
    return source if set(path) & set('"\\\n') else f'#line {line} "{path}"\n{source}'


def _is_asked_by_library() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and any(part in frame.f_code.co_filename for part in ("/gpu_culprit/", "/cupy/cuda/compiler.py")):
        frame = frame.f_back
    return frame is None or variables.is_library(frame.f_code.co_filename)


def _find_literal(source: str) -> tuple[str, int] | None:
    """The file and line at which the user's code spells out this text, if it does so just once."""
    files = [vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType]
    places = []
    for file in {os.path.abspath(file) for file in files if type(file) is str and not variables.is_library(file)}:
        text = "".join(linecache.getlines(file)) if file.endswith(".py") else ""
        if source.strip() and source in text:
            places += [(file, text.count("\n", 0, text.index(source)) + 1)] * text.count(source)
    return places[0] if len(places) == 1 else None
