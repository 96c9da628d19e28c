"""Numba's CUDA target: line tables for every kernel, the PTX of its machine code, and device arrays by name."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .. import census, library, messages
from ..messages import Array
from . import numpy_types
from .patching import Patches


def wake(dispatcher: ModuleType) -> None:
    interposer = library.get()
    if interposer is None:
        return

    def compile_with_lines(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        # Debug information has them already, and the two cannot be combined.
        if "lineinfo" in options and not options.get("debug"):
            options["lineinfo"] = True
        return original(*arguments, **options)

    def get_cubin(original: Callable[..., Any], code: Any, *arguments: Any, **keywords: Any) -> Any:
        cubin = original(code, *arguments, **keywords)
        with messages.listed_if_it_fails("a Numba kernel"):
            if (ptx := _ptx_of(code, *arguments, **keywords)) is not None:
                interposer.attach_ptx(bytes(getattr(cubin, "code", cubin)), ptx)
        return cubin

    def bind(original: Callable[[Any], Any], kernel: Any) -> Any:
        with messages.listed_if_it_fails("the names of a Numba kernel's parameters"):
            arguments = zip(kernel.fndesc.args, kernel.signature.args)
            messages.parameters(kernel.entry_name, [part for each in arguments for part in _parameters(*each)])
        return original(kernel)

    patches = Patches()
    patches.wrap(dispatcher._Kernel, "bind", bind)
    patches.wrap(dispatcher, "compile_cuda", compile_with_lines)
    patches.wrap(sys.modules["numba.cuda.codegen"].CUDACodeLibrary, "get_cubin", get_cubin)
    census.add_reader(sys.modules["numba.cuda.cudadrv.devicearray"].DeviceNDArrayBase, _read)
    patches.apply()


def _parameters(name: str, kind: Any) -> list[str]:
    """The parameters that an argument becomes. Any other that is several makes the list too short to be used."""
    if type(kind).__name__ != "Array":
        return [name]
    axes = [f"{name}.{what}[{axis}]" for what in ("shape", "strides") for axis in range(kind.ndim)]
    return [*(f"{name}.{what}" for what in ("meminfo", "parent", "size", "itemsize")), name, *axes]


def _ptx_of(code: Any, cc: Any = None) -> str | None:
    """All of the kernel's code as one text, if there is such a thing."""
    if not code._linking_files:
        texts = code.get_asm_strs(cc) if hasattr(code, "get_asm_strs") else [code.get_asm_str(cc)]
        return "\n".join(texts) if len(texts) == 1 else None
    if not getattr(code, "_lto", False):
        return None
    with warnings.catch_warnings(record=True) as left_out:
        warnings.simplefilter("always")
        ptx: str = code.get_lto_ptx(cc)
    return None if left_out else ptx


def _read(name: str, array: Any) -> Iterator[Array]:
    members = object.__getattribute__(array, "__dict__")
    if members.get("gpu_data") is not None and (address := members["gpu_data"].device_ctypes_pointer.value):
        yield from numpy_types.arrays(name, address, members["dtype"], members["shape"], members["strides"])
