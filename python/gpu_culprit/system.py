"""What the adapters need to know of the operating system."""

from __future__ import annotations

import ctypes

LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
_RTLD_DL_SYMENT = 1


def library_file(name: str) -> str:
    return f"lib{name}.so"


def is_loaded(name: str) -> bool:
    with open("/proc/self/maps", errors="replace") as maps:
        return any(f"/{library_file(name)}" in line for line in maps)


def function_range(function: ctypes._NamedFuncPointer) -> tuple[int, int]:
    """Where the code of an exported function starts and ends."""
    start, about, symbol = ctypes.cast(function, ctypes.c_void_p), (ctypes.c_void_p * 4)(), ctypes.c_void_p()
    ctypes.CDLL(None).dladdr1(start, about, ctypes.byref(symbol), _RTLD_DL_SYMENT)
    # An `Elf64_Sym` ends with the size.
    return start.value or 0, (start.value or 0) + (ctypes.c_uint64 * 3).from_address(symbol.value or 0)[2]
