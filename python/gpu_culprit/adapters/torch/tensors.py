"""Describes tensors without running a subclass's code or a mode's."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ... import census, messages, variables
from ...messages import Array, Unsaved


def install(torch: ModuleType) -> None:
    # `model.embed` is `model._modules["embed"]`.
    variables.TRANSPARENT.update(["_parameters", "_buffers", "_modules"])
    weights: set[int] = set()

    def find_weights() -> None:
        weights.clear()
        weights.update(_weights(torch))

    def read_marked(name: str, tensor: Any) -> list[Array | Unsaved]:
        is_weights = id(tensor) in weights or id(torch.nn.Parameter) in map(id, variables.bases(tensor))
        arrays = read(torch, name, tensor)
        return [each._replace(is_weights=is_weights) if isinstance(each, Array) else each for each in arrays]

    census.add_step(find_weights, before=True)
    census.add_reader(torch.Tensor, read_marked)


def _weights(torch: ModuleType) -> Iterator[int]:
    """The ids of the tensors, other than parameters, that belong to a model: its buffers, and its optimizers' state."""
    for _, owner in census.find([torch.nn.Module, torch.optim.Optimizer]):
        # Accelerate's optimizer wraps the real one.
        inner = object.__getattribute__(owner, "__dict__").get("optimizer")
        waiting = [owner, *([inner] if id(torch.optim.Optimizer) in map(id, variables.bases(inner)) else [])]
        seen: set[int] = set()
        while waiting:
            members = object.__getattribute__(waiting.pop(), "__dict__")
            state = members.get("state") if "param_groups" in members else None
            groups = [members.get("_buffers"), *(dict.values(state) if isinstance(state, dict) else ())]
            yield from (id(each) for group in groups if isinstance(group, dict) for each in dict.values(group))
            children = [each for each in dict.values(members.get("_modules", {})) if each is not None]
            waiting += [each for each in children if id(each) not in seen]
            seen.update(map(id, children))


def read(torch: ModuleType, name: str, tensor: Any) -> list[Array | Unsaved]:
    """The tensor's own array, and its gradient's."""
    with torch._C.DisableTorchFunction():
        return list(_arrays(torch, name, tensor, depth=0))


def _arrays(torch: ModuleType, name: str, tensor: Any, depth: int) -> Iterator[Array | Unsaved]:
    base = torch.Tensor.__mro__[1]

    def member(name: str) -> Any:
        return getattr(base, name).__get__(tensor)

    keys = torch._C._dispatch_keys(tensor)
    if keys.has(torch._C.DispatchKey.Python) and depth < 3:
        # A subclass such as DTensor has no memory of its own, and keeps its tensors in attributes.
        for key, inner in list(object.__getattribute__(tensor, "__dict__").items()):
            if id(base) in map(id, variables.bases(inner)):
                yield from _arrays(torch, f"{name}.{key}", inner, depth + 1)
    if keys.has(torch._C.DispatchKey.Python) or not member("is_cuda"):
        return
    if member("layout") != torch.strided or member("is_nested") or member("is_quantized"):
        yield Unsaved(name, 0, "it is a sparse, nested or quantized tensor, which culprit does not decode")
    elif base.is_conj(tensor) or base.is_neg(tensor):
        yield Unsaved(name, 0, "it is a conjugated or negated view, whose values are not in memory")
    elif address := _address(base, tensor):
        itemsize, dtype = base.element_size(tensor), str(member("dtype")).rpartition(".")[2]
        strides = [stride * itemsize for stride in base.stride(tensor)]
        yield Array.strided(name, address, dtype, itemsize, base.size(tensor), strides)
    elif _has_lost_storage(base, tensor):
        messages.without_storage(name)
    # Asking any other tensor for its gradient gives a warning.
    if (member("is_leaf") or member("retains_grad")) and depth < 3 and (gradient := member("grad")) is not None:
        yield from _arrays(torch, f"{name}.grad", gradient, depth + 1)


def _has_lost_storage(base: Any, tensor: Any) -> bool:
    try:
        return bool(base.numel(tensor) and base.untyped_storage(tensor).nbytes() == 0)
    except RuntimeError:
        return False


def _address(base: Any, tensor: Any) -> int:
    """Zero when it has no memory, as inside `vmap`, or when FSDP has taken its storage away."""
    try:
        # `data_ptr` would make a copy-on-write tensor copy itself.
        address = getattr(base, "const_data_ptr", base.data_ptr)(tensor)
    except RuntimeError:
        return 0
    return 0 if address == base.storage_offset(tensor) * base.element_size(tensor) else int(address)
