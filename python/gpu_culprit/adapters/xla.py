"""Tells the lines of the operations in each of XLA's kernels, which is named after its instruction in the HLO."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .. import library, messages
from .patching import Patches

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?(\S+) = .*? ([a-z][a-z-]*)\(")
_WITHOUT_ARITHMETIC = frozenset(["parameter", "constant", "broadcast", "bitcast", "reshape", "tuple", "slice", "copy"])


def wake(compiler: ModuleType) -> None:
    interposer = library.get()
    if interposer is None or not library.is_checking():
        return

    def compile_program(original: Callable[..., Any], backend: Any, *arguments: Any, **keywords: Any) -> Any:
        with interposer.compiling():
            executable = original(backend, *arguments, **keywords)
        with messages.listed_if_it_fails("the lines of a function that JAX has compiled"):
            for module in executable.hlo_modules() if backend.platform != "cpu" else ():
                for kernel, operations in kernels(module.to_string()):
                    messages.operations(kernel, operations)
        return executable

    patches = Patches()
    patches.wrap(compiler, "compile_or_get_cached", compile_program)
    patches.apply()


def kernels(hlo: str) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Each fusion's kernel, with the operations that have lines."""
    tables = _tables(hlo)
    computations: dict[str, list[dict[str, Any]]] = {}
    operations: list[dict[str, Any]] = []
    for line in hlo.splitlines():
        if start := re.match(r"(?:ENTRY )?%?(\S+) .*\{$", line):
            operations = computations[start.group(1)] = []
        elif instruction := _INSTRUCTION.match(line):
            name, opcode = instruction.groups()
            inner = [each for called in re.findall(r"calls=%?([\w.-]+)", line) for each in computations.get(called, ())]
            if opcode == "fusion":
                operations += inner
                yield re.sub(r"\W", "_", name), inner
            elif opcode not in _WITHOUT_ARITHMETIC and (frames := _frames(line, tables)):
                operations.append({"name": opcode, "frames": frames})


def _tables(hlo: str) -> dict[str, dict[str, str]]:
    """The lists of files, functions, places and frames at the top, each by its rows' numbers."""
    sections = re.findall(r"(?m)^(FileNames|FunctionNames|FileLocations|StackFrames)\n((?:\d+ .*\n)*)", hlo)
    return {title: dict(row.split(" ", 1) for row in rows.splitlines()) for title, rows in sections}


def _frames(instruction: str, tables: dict[str, dict[str, str]]) -> list[dict[str, Any]]:
    if place := re.search(r'source_file="([^"]*)" source_line=(\d+)', instruction):
        return [{"file": place.group(1), "line": int(place.group(2)), "function": "<module>"}]
    found = re.search(r"stack_frame_id=(\d+)", instruction)
    frame = tables.get("StackFrames", {}).get(found.group(1)) if found else None
    if frame is None:
        return []
    fields = dict(re.findall(r"(\w+)=(\d+)", frame))
    fields.update(re.findall(r"(\w+)=(\d+)", tables["FileLocations"][fields["file_location_id"]]))
    file, function = tables["FileNames"][fields["file_name_id"]], tables["FunctionNames"][fields["function_name_id"]]
    return [{"file": file.strip('"'), "line": int(fields["line"]), "function": function.strip('"')}]
