"""PyTorch 2: tensors and modules by name, the caching allocator's blocks, and running out of memory."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import library, messages
from .. import Unsupported, version_of
from ..patching import Patches
from . import allocator, guard, masking, modules, out_of_memory, scope, tensors


def wake(torch: ModuleType) -> None:
    interposer = library.get()
    if interposer is None or torch.version.cuda is None:
        return
    if version_of(torch)[:1] != (2,):
        raise Unsupported(f"culprit knows PyTorch 2, and this is {torch.__version__}")

    def run_backward(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """PyTorch's own threads do this work, and have no Python frames."""
        if not torch.cuda.is_initialized():
            return original(*arguments, **keywords)
        interposer.delegate(1)
        try:
            return original(*arguments, **keywords)
        finally:
            interposer.delegate(0)

    def on_start() -> None:
        with messages.listed_if_it_fails("the tensors inside PyTorch's allocator"):
            tensors.install(torch)
            modules.install(torch)
            if library.checks("nan"):
                masking.install(torch, interposer)
            if torch.cuda.get_allocator_backend() == "native":
                allocator.install(torch, interposer)
                if library.checks("guard"):
                    guard.install(torch, interposer)
                else:
                    out_of_memory.install(torch)

    scope.install(torch, interposer)
    patches = Patches()
    if hasattr(torch.autograd, "_engine_run_backward"):
        patches.wrap(torch.autograd, "_engine_run_backward", run_backward)
    torch.cuda._lazy_call(on_start)
    patches.apply()
