"""Follows the blocks of CuPy's memory pools as they come and go."""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ...library import Library
from ..patching import Patches

# CuPy makes an atomic on a half or a byte out of one on the word that holds it.
_WORD = 4


def follow(cupy: ModuleType, interposer: Library, patches: Patches) -> None:
    memory = cupy.cuda.memory
    threads = threading.local()

    class Hook(cupy.cuda.MemoryHook):  # type: ignore[misc, name-defined]
        name = "gpu_culprit"

        def malloc_postprocess(self, **block: int) -> None:
            if block["mem_ptr"]:
                interposer.block_allocated(block["mem_ptr"], -(-block["size"] // _WORD) * _WORD)

        def free_postprocess(self, **block: int) -> None:
            interposer.block_freed(block["mem_ptr"])

    def hook_this_thread() -> None:
        """A hook hears of one thread. A block that went unheard would be taken for the freed one before it."""
        if not hasattr(threads, "hook"):
            threads.hook = Hook().__enter__()

    class Hooking:
        def __init__(self, allocate: Callable[[int], Any]) -> None:
            self.allocate = allocate

        def __call__(self, size: int) -> Any:
            hook_this_thread()
            return self.allocate(size)

    def set_allocator(original: Callable[[Any], None], allocator: Any = None) -> None:
        original(allocator and Hooking(allocator))

    def get_allocator(original: Callable[[], Any]) -> Any:
        allocator = original()
        return allocator.allocate if isinstance(allocator, Hooking) else allocator

    def set_for_thread(original: Callable[[Any], None], allocator: Any) -> None:
        hook_this_thread()
        original(allocator)

    for module in (cupy.cuda, memory):
        patches.wrap(module, "set_allocator", set_allocator)
        patches.wrap(module, "get_allocator", get_allocator)
    patches.wrap(memory, "_set_thread_local_allocator", set_for_thread)
    hook_this_thread()
    memory.set_allocator(Hooking(memory.get_allocator()))
