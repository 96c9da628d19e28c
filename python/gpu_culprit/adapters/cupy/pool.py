"""Follows the blocks of CuPy's memory pools as they come and go.

A pool gives a freed block to the very next array of its size, and a pointer that was kept then reads that array with no
error. So the last few freed blocks are passed over. They stay free, and the pool's count of used bytes stays the same.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from ...library import Library
from ..patching import Patches

# CuPy makes an atomic on a half or a byte out of one on the word that holds it.
_WORD = 4
# Each costs the next allocation of its size about two microseconds, and the pool that much more memory.
_PASSED_OVER = 4
_LARGEST_PASSED_OVER = 16 << 20


def follow(cupy: ModuleType, interposer: Library, patches: Patches) -> None:
    memory = cupy.cuda.memory
    threads = threading.local()
    freed: deque[int] = deque(maxlen=_PASSED_OVER)

    class Hook(cupy.cuda.MemoryHook):  # type: ignore[misc, name-defined]
        name = "gpu_culprit"

        def malloc_postprocess(self, **block: int) -> None:
            address = block["mem_ptr"]
            if threads.is_choosing and address in freed:
                threads.spares.add(address)
            elif address:
                interposer.block_allocated(address, -(-block["size"] // _WORD) * _WORD)

        def free_postprocess(self, **block: int) -> None:
            if (address := block["mem_ptr"]) in threads.spares:
                threads.spares.remove(address)
                return
            interposer.block_freed(address)
            if block["mem_size"] <= _LARGEST_PASSED_OVER:
                freed.append(address)

    def hook_this_thread() -> None:
        """A hook hears of one thread. A block that went unheard would be taken for the freed one before it."""
        if not hasattr(threads, "hook"):
            threads.is_choosing, threads.spares = False, set()
            threads.hook = Hook().__enter__()

    class Hooking:
        def __init__(self, allocate: Callable[[int], Any]) -> None:
            self.allocate = allocate

        def __call__(self, size: int) -> Any:
            hook_this_thread()
            threads.is_choosing = size <= _LARGEST_PASSED_OVER
            try:
                with suppress(memory.OutOfMemoryError):
                    return self.choose(size)
            finally:
                threads.is_choosing = False
            return self.allocate(size)

        def choose(self, size: int) -> Any:
            held = [self.allocate(size)]
            while held[-1].ptr in threads.spares:
                held.append(self.allocate(size))
            return held[-1]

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
