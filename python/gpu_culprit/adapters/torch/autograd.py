"""Walks the graph behind a tensor, to find what it keeps for the backward pass. It runs none of the program's hooks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

_MOST_NODES = 200_000
_saved_attributes: dict[type, list[str]] = {}


def roots(torch: ModuleType, found: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The node of each variable's tensor, newest first: a sum of losses has the graphs of all its terms."""
    with torch._C.DisableTorchFunction():
        pairs = [(variable, torch.Tensor.grad_fn.__get__(tensor)) for variable, tensor in found]
    return sorted((pair for pair in pairs if pair[1] is not None), key=lambda pair: -pair[1]._sequence_nr())


def nodes(root: Any, seen: set[Any], uses: Counter[Any]) -> Iterator[Any]:
    """Those that are not yet `seen`. `uses` counts how often each parameter is reached."""
    waiting = [root]
    while waiting and len(seen) < _MOST_NODES:
        node = waiting.pop()
        if type(node).__name__ == "AccumulateGrad":
            uses[node] += 1
        elif node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [inner for inner, _ in node.next_functions]


def saved(torch: ModuleType, node: Any) -> Iterator[Any]:
    if type(node) not in _saved_attributes:
        _saved_attributes[type(node)] = [name for name in dir(type(node)) if name.startswith("_raw_saved_")]
    for name in _saved_attributes[type(node)]:
        try:
            found = getattr(node, name)
        except RuntimeError:
            # A backward pass has been through it, and released them.
            continue
        for each in found if isinstance(found, tuple) else [found]:
            if isinstance(tensor := getattr(each, "data", None), torch.Tensor):
                yield tensor
