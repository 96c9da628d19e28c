"""PyCUDA: the PTX and lines of the machine code that it has nvcc make."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import library, messages
from .cupy.kernels import with_place
from .patching import Patches


def wake(compiler: ModuleType) -> None:
    interposer = library.get()
    if interposer is None:
        return
    signature, home = inspect.signature(compiler.compile), os.path.dirname(str(compiler.__file__))

    def compile_twice(original: Callable[..., bytes], *arguments: Any, **keywords: Any) -> bytes:
        image = original(*arguments, **keywords)
        with messages.listed_if_it_fails("a PyCUDA kernel"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            given = signature.bind(*arguments, **keywords).arguments
            if given.get("target", "cubin") == "cubin":
                options = compiler.DEFAULT_NVCC_FLAGS if given.get("options") is None else given["options"]
                given.update(source=with_place(given["source"], home), options=[*options, "-lineinfo"])
                given.update(keep=False, code=None, target="ptx")
                interposer.attach_ptx(image, original(**given))
        return image

    patches = Patches()
    patches.wrap(compiler, "compile", compile_twice)
    patches.apply()
