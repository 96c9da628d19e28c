"""Says who holds the memory when PyTorch is about to raise `OutOfMemoryError`.

The driver's own refusals say less: PyTorch empties its cache after one and tries again, and a limit on its share of the
card causes none.
"""

from __future__ import annotations

import bisect
import os
import re
from collections import Counter
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ... import census, messages, system, variables
from ...messages import Array, size
from . import autograd, tensors

_VARIABLES_SHOWN = 5
# A search for the largest batch that fits runs out again and again, and must not be slowed for long.
_MOST_REPORTS = 8


def install(torch: ModuleType) -> None:
    # With no cache there is no second try, and the driver's refusal says it all.
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"):
        return
    reported: set[object] = set()

    def observe(device: int, asked: int, allowed: int, free: int) -> None:
        with messages.listed_if_it_fails("who held the memory when PyTorch ran out"):
            line = repr(variables.users_line())
            if line not in reported and len(reported) < _MOST_REPORTS:
                reported.add(line)
                messages.report(_describe(torch, device, asked, allowed, free))

    torch._C._cuda_attach_out_of_memory_observer(observe)
    messages.reports_out_of_memory(system.library_file("c10_cuda"))


def _describe(torch: ModuleType, device: int, asked: int, allowed: int, free: int) -> dict[str, Any]:
    total = torch.cuda.get_device_properties(device).total_memory
    used, reserved = torch.cuda.memory_allocated(device), torch.cuda.memory_reserved(device)
    notes = [f"tensors take {size(used)}, and PyTorch has {size(reserved - used)} more in its cache"]
    holders, hoarder = _holders(torch, device, used)
    notes += holders
    why = f"{size(free)} of the card's {size(total)} are free"
    is_limited = allowed < total and reserved + asked > allowed
    if is_limited:
        why = f"the program has limited it to {size(allowed)} of the card"
    if hoarder:
        advice = f"store .item() or .detach() in `{hoarder}`, and run what needs no gradient under torch.no_grad()"
    elif is_limited:
        advice = "raise the limit that set_per_process_memory_fraction gives, or use less"
    elif asked > total:
        advice = "that is more than the whole card has: check the shapes on this line, where broadcasting may multiply"
    elif reserved - used + free >= asked:
        advice = "there is enough in pieces: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
    else:
        advice = "use a smaller batch, keep results with .item() or .detach(), and evaluate under torch.no_grad()"
    message = f"PyTorch could not allocate {size(asked)}: {why}"
    return messages.finding("out-of-memory", message, severity="warning", notes=notes, help=[advice])


class _Blocks:
    """The allocator's live blocks, each of which counts once."""

    def __init__(self, torch: ModuleType, device: int) -> None:
        self.torch = torch
        self.sizes: dict[int, int] = {}
        for segment in torch.cuda.memory_snapshot():
            address = segment["address"]
            for block in segment["blocks"]:
                if segment["device"] == device and block["state"] == "active_allocated":
                    self.sizes[address] = block["size"]
                address += block["size"]
        self.starts = sorted(self.sizes)

    def take(self, name: str, tensor: Any) -> Iterator[int]:
        """The sizes of those of the tensor and its gradient that have not been counted."""
        for array in tensors.read(self.torch, name, tensor):
            if isinstance(array, Array) and (after := bisect.bisect(self.starts, array.lanes[0].address)):
                start = self.starts[after - 1]
                if array.lanes[0].address - start < self.sizes.get(start, 0):
                    yield self.sizes.pop(start)


def _holders(torch: ModuleType, device: int, used: int) -> tuple[list[str], str | None]:
    """Notes on the variables that hold the most. A list's items, and a model's tensors, count together.

    Also gives the variable whose autograd graph holds most of the memory, if that graph spans many passes.
    """
    blocks = _Blocks(torch, device)
    seen: set[Any] = set()
    found = [(re.split(r"(?<!^self)[.\[]", name)[0], tensor) for name, tensor in census.find([torch.Tensor])]
    tallies: list[Counter[str]] = [Counter() for _ in range(4)]
    held, count, kept, passes = tallies
    for variable, tensor in found:
        for amount in blocks.take(variable, tensor):
            held[variable] += amount
            count[variable] += 1
    uses: dict[str, Counter[Any]] = {}
    for variable, node in autograd.roots(torch, found):
        for each in autograd.nodes(node, seen, uses.setdefault(variable, Counter())):
            kept[variable] += sum(amount for saved in autograd.saved(torch, each) for amount in blocks.take("", saved))
        passes[variable] = max(uses[variable].values(), default=0)

    def describe(variable: str) -> str:
        own = f"`{variable}` holds {size(held[variable])}"
        own += f" in {count[variable]:,} tensors" if count[variable] > 1 else ""
        graph = f", and keeps {size(kept[variable])} alive through its autograd graph" if kept[variable] else ""
        return own + graph + (f", which uses a parameter {passes[variable]:,} times" if passes[variable] > 2 else "")

    notes = [describe(variable) for variable, _ in (held + kept).most_common(_VARIABLES_SHOWN)]
    if (rest := used - sum((held + kept).values())) > used // 20:
        notes.append(f"{size(rest)} are in no variable: those are temporaries, and what autograd keeps for backward()")
    return notes, next((it for it, amount in kept.most_common(1) if amount > used // 2 and passes[it] > 2), None)
