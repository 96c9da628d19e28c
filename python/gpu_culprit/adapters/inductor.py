"""`torch.compile` loads most of its Triton kernels by itself, from the files in Triton's cache."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import library, messages
from .patching import Patches


def wake(launcher: ModuleType) -> None:
    interposer = library.get()
    if interposer is None:
        return

    def load(original: Callable[..., Any], kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        # A kernel whose PTX is gone is reported as not checked when it is launched.
        with messages.listed_if_it_fails("a kernel of torch.compile"), suppress(OSError):
            if kernel.function is None and kernel.cubin_path:
                path = Path(kernel.cubin_path)
                interposer.attach_ptx(path.read_bytes(), path.with_suffix(".ptx").read_bytes())
        return original(kernel, *arguments, **keywords)

    patches = Patches()
    cls = getattr(launcher, "StaticallyLaunchedTritonKernel", None) or launcher.StaticallyLaunchedCudaKernel
    patches.wrap(cls, "load_kernel", load)
    patches.apply()
