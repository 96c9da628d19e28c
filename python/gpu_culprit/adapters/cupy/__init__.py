"""CuPy 12 and later: arrays by name, the memory pool's blocks, and kernels at the lines of their source strings."""

from __future__ import annotations

from types import ModuleType

from ... import library
from .. import Unsupported, version_of
from ..patching import Patches
from . import arrays, kernels, pool


def wake(cupy: ModuleType) -> None:
    interposer = library.get()
    if interposer is None or cupy.cuda.runtime.is_hip:
        return
    if version_of(cupy) < (12,):
        raise Unsupported(f"culprit knows CuPy from version 12 on, and this is {cupy.__version__}")
    patches = Patches()
    kernels.install(cupy, interposer, patches)
    if library.is_checking():
        pool.follow(cupy, interposer, patches)
    arrays.install(cupy, with_blocks=not library.is_checking())
    patches.apply()
