"""Triton hands the driver machine code, and keeps its PTX and the names of its parameters."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import library, messages
from .patching import Patches


def wake(compiler: ModuleType) -> None:
    interposer = library.get()
    if interposer is None:
        return

    def load(original: Callable[[Any], Any], kernel: Any) -> Any:
        with messages.listed_if_it_fails("a Triton kernel"):
            if kernel.module is None and "ptx" in kernel.asm and "cubin" in kernel.asm:
                interposer.attach_ptx(kernel.asm["cubin"], kernel.asm["ptx"])
                messages.parameters(kernel.name, _parameters(kernel))
        return original(kernel)

    patches = Patches()
    patches.wrap(compiler.CompiledKernel, "_init_handles", load)
    patches.apply()


def _parameters(kernel: Any) -> list[str]:
    """A tuple or a tensor descriptor is several parameters, and the list is then too short to be used."""
    names = [name for name, kind in kernel.src.signature.items() if isinstance(name, str) and kind != "constexpr"]
    return names + [name for name in ("global_scratch", "profile_scratch") if hasattr(kernel.metadata, f"{name}_size")]
