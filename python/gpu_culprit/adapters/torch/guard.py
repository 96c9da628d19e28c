"""Under `--guard`, switches PyTorch's cache off, so that each tensor is an allocation with guards of its own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import messages
from ...library import Library
from ..patching import Patches

_COST = (
    "culprit: --guard switches PyTorch's cache off: each tensor takes at least 2 MiB, each free waits for the GPU, "
    "memory_allocated() does not count them, and they cannot be sent to another process"
)


def install(torch: ModuleType, interposer: Library) -> None:
    if not hasattr(torch.cuda.memory, "caching_allocator_enable"):
        messages.not_checked("guards around each of PyTorch's tensors", "this version cannot switch its cache off")
        return
    enable_cache = torch._C._cuda_cudaCachingAllocator_enable
    capturing: set[int] = set()

    def use_cache(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """A graph's memory, and a `MemPool`'s, can only come from the cache."""
        enable_cache(True)
        why = "a CUDA graph or a memory pool needs PyTorch's cache, so it was switched on again"
        messages.not_checked("guards around the tensors that were made later", why)
        return original(*arguments, **keywords)

    def begin(original: Callable[..., Any], graph: Any, *arguments: Any, **keywords: Any) -> Any:
        result = use_cache(original, graph, *arguments, **keywords)
        capturing.add(id(graph))
        interposer.driver.culprit_postpone_frees(1)
        return result

    def end(original: Callable[[Any], Any], graph: Any) -> Any:
        try:
            return original(graph)
        finally:
            if id(graph) in capturing:
                capturing.remove(id(graph))
                interposer.driver.culprit_postpone_frees(0)

    patches = Patches()
    patches.wrap(torch.cuda.CUDAGraph, "capture_begin", begin)
    patches.wrap(torch.cuda.CUDAGraph, "capture_end", end)
    for name in [name for name in vars(torch.cuda.memory) if name.startswith("_cuda_beginAllocate")]:
        patches.wrap(torch.cuda.memory, name, use_cache)
    patches.apply()
    enable_cache(False)
    print(_COST, file=sys.stderr)
