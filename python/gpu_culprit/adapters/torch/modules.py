"""Gives each module its path, such as `model.layers.2.mlp`, during an array scan."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ... import census, messages


def install(torch: ModuleType) -> None:
    census.add_step(lambda: messages.modules(paths(list(census.find([torch.nn.Module])))), before=True)


def paths(variables: list[tuple[str, Any]]) -> Iterator[tuple[int, str, str]]:
    """Each module's `id`, path and class. A variable that holds only a part of a model does not name that part."""
    parts: set[int] = set()
    for name, module in variables:
        for child_name, child in _children(name, module):
            list(_walk(child_name, child, parts))
    seen: set[int] = set()
    for name, module in sorted(variables, key=lambda variable: id(variable[1]) in parts):
        yield from _walk(name, module, seen)


def _children(path: str, module: Any) -> list[tuple[str, Any]]:
    children = dict.items(object.__getattribute__(module, "__dict__").get("_modules", {}))
    # The wrappers of `torch.compile`, FSDP and checkpointing pass their attributes through.
    hidden = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
    return [(path if name in hidden else f"{path}.{name}", child) for name, child in children if child is not None]


def _walk(path: str, module: Any, seen: set[int]) -> Iterator[tuple[int, str, str]]:
    waiting = [(path, module)]
    while waiting:
        path, module = waiting.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield id(module), path, type(module).__name__
            waiting += reversed(_children(path, module))
