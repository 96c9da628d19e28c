"""Says who holds the memory when PyTorch is about to raise `OutOfMemoryError`.

The driver's own refusals say less: PyTorch empties its cache after one and tries again, and a limit on its share of the
card causes none.
"""

from __future__ import annotations

import bisect
import os
import re
from collections import Counter
from types import ModuleType
from typing import Any

from ... import census, messages, system, variables
from ...messages import Array, size
from . import tensors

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
    notes += _holders(torch, device, used)
    why = f"{size(free)} of the card's {size(total)} are free"
    if allowed < total and reserved + asked > allowed:
        why = f"the program has limited it to {size(allowed)} of the card"
        advice = "raise the limit that set_per_process_memory_fraction gives, or use less"
    elif asked > total:
        advice = "that is more than the whole card has: check the shapes on this line, where broadcasting may multiply"
    elif reserved - used + free >= asked:
        advice = "there is enough in pieces: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
    else:
        advice = "use a smaller batch, keep results with .item() or .detach(), and evaluate under torch.no_grad()"
    message = f"PyTorch could not allocate {size(asked)}: {why}"
    return messages.finding("out-of-memory", message, severity="warning", notes=notes, help=[advice])


def _holders(torch: ModuleType, device: int, used: int) -> list[str]:
    """The variables that hold the most. A list's items, and a model's tensors, count together."""
    starts = {}
    for segment in torch.cuda.memory_snapshot():
        address = segment["address"]
        for block in segment["blocks"]:
            if segment["device"] == device and block["state"] == "active_allocated":
                starts[address] = block["size"]
            address += block["size"]
    ordered = sorted(starts)
    held: Counter[str] = Counter()
    count: Counter[str] = Counter()
    for name, tensor in census.find([torch.Tensor]):
        for array in tensors.read(torch, name, tensor):
            at = bisect.bisect(ordered, array.lanes[0].address) - 1 if isinstance(array, Array) else -1
            if (
                isinstance(array, Array)
                and at >= 0
                and array.lanes[0].address - ordered[at] < starts.get(ordered[at], 0)
            ):
                variable = re.split(r"(?<!^self)[.\[]", name)[0]
                held[variable] += starts.pop(ordered[at])
                count[variable] += 1
    notes = [
        f"`{variable}` holds {size(amount)}" + (f" in {count[variable]:,} tensors" if count[variable] > 1 else "")
        for variable, amount in held.most_common(_VARIABLES_SHOWN)
    ]
    if (rest := used - sum(held.values())) > used // 20:
        notes.append(f"{size(rest)} are in no variable: those are temporaries, and what autograd keeps for backward()")
    return notes
