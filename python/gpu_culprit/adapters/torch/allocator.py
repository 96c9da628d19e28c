"""The blocks of PyTorch's caching allocator: listed at a fault, and under `check` followed as they come and go."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import census, library, messages, system
from ...library import Library
from .. import Unsupported, symbols
from ..patching import Patches
from . import headers

_NAMESPACE = "_ZN3c104cuda20CUDACachingAllocator"
_ATTACH = f"{_NAMESPACE}6Native22NativeCachingAllocator27attachAllocatorTraceTracker"
_CURRENT = f"{_NAMESPACE}9allocatorE"
# What the interposer takes a `TraceEntry` to be.
_ACTIONS = "enum Action { ALLOC, FREE_REQUESTED, FREE_COMPLETED,"
_MEMBERS = (
    r"Action action_; c10::DeviceIndex device_; size_t addr_; std::shared_ptr<GatheredContext> context_; "
    r"(void\*|cudaStream_t) stream_(\{\})?; size_t size_;(?P<pool> MempoolId_t mempool_;)?"
)


def install(torch: ModuleType, interposer: Library) -> None:
    # Last of all, since this waits if the fault has stopped a thread inside the allocator.
    census.add_step(lambda: _list_blocks(torch), before=False)
    if library.is_checking():
        try:
            _follow(torch, interposer)
        except (Unsupported, OSError) as error:
            messages.not_checked("the bounds of each tensor inside PyTorch's allocator", str(error))


def _list_blocks(torch: ModuleType) -> None:
    for segment in torch.cuda.memory_snapshot():
        address = segment["address"]
        messages.segment(address)
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                # There are frames only if the program records the allocator's history.
                frames = [(it["filename"], it["line"], it["name"]) for it in block.get("frames", ())]
                size = block.get("requested_size", block["size"])
                messages.block(address, size, [frame for frame in frames if frame[0].endswith(".py")])
            address += block["size"]


def describe_entries(home: str) -> re.Match[str] | None:
    """Absent unless this PyTorch's allocator's events are as the interposer expects."""
    entry = rf"struct TraceEntry \{{ {re.escape(_ACTIONS)}[^}}]*\}}; TraceEntry\([^}}]*\}} {_MEMBERS}"
    return re.search(entry, headers.read(home, "c10/*/*Caching*Allocator.h"))


def _follow(torch: ModuleType, interposer: Library) -> None:
    home = os.path.dirname(str(torch.__file__))
    if not (entries := describe_entries(home)):
        raise Unsupported("this version's allocator describes its blocks in a way that culprit does not know")
    path = os.path.join(home, "lib", system.library_file("c10_cuda"))
    current = ctypes.c_void_p.in_dll(ctypes.CDLL(path, os.RTLD_NOLOAD), _CURRENT)
    found = symbols.find(path, [_CURRENT, _ATTACH])
    if len(found) < 2:
        raise Unsupported("this build of PyTorch has been stripped of its symbols")
    if not entries["pool"]:
        _follow_pools(torch, interposer)
    attach = ctypes.addressof(current) - found[_CURRENT] + found[_ATTACH]
    interposer.follow_torch(attach, current.value, bool(entries["pool"]))


def _follow_pools(torch: ModuleType, interposer: Library) -> None:
    """`torch.compile` warms a graph up in its private pool, before it captures anything."""

    def switch(change: int, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        interposer.use_torch_pool(change)
        return result

    patches = Patches()
    for owner in (torch._C, torch.cuda.memory):
        for name in list(vars(owner)):
            if found := re.fullmatch(r"_cuda_(begin|end)Allocate\w*ToPool", name):
                patches.wrap(owner, name, functools.partial(switch, 1 if found[1] == "begin" else -1))
    patches.apply()
