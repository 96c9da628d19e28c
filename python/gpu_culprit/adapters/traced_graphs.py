"""Tells the lines of the operations that `torch.compile` traces, which it does in each run despite its caches."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import library, messages
from .patching import Patches


def wake(output_graph: ModuleType) -> None:
    interposer = library.get()
    if interposer is None or sys.modules["torch"].version.cuda is None:
        return

    def compile_graph(original: Callable[..., Any], output: Any, module: Any, *arguments: Any, **keywords: Any) -> Any:
        if sys.modules["torch"].cuda.is_initialized():
            with messages.listed_if_it_fails("the lines of a function that torch.compile has compiled"):
                code = output.root_tx.f_code
                nodes = (node for node in module.graph.nodes if node.op.startswith("call_") and node.stack_trace)
                messages.operations(f"{code.co_filename}:{code.co_name}", map(_describe, nodes))
        with interposer.compiling():
            return original(output, module, *arguments, **keywords)

    patches = Patches()
    patches.wrap(output_graph.OutputGraph, "call_user_compiler", compile_graph)
    patches.apply()


def _describe(node: Any) -> dict[str, Any]:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    name, module = name.split(".")[0], None
    for path, cls in node.meta.get("nn_module_stack", {}).values():
        inside = re.sub(r"\._modules\['([^']*)'\]", r".\1", path).partition("L['self']")[2]
        module = (inside, getattr(cls, "__name__", str(cls))) if inside else None
    if node.op == "call_module" and module:
        name = module[1]
    values = (each.meta.get("example_value") for each in node.all_input_nodes)
    tensors = [value for value in values if isinstance(value, sys.modules["torch"].Tensor)]
    if name == "pow" and type(node.args[-1]) is int and node.args[-1] > 0:
        name = "square" if node.args[-1] == 2 else "mul"
    elif name in ("getitem", "setitem") and len(tensors) < 2:
        name = "slice"
    tables = [tensor for tensor in tensors if tensor.dtype.is_floating_point] or tensors
    extents = [extent for tensor in tables for extent in tensor.shape]
    # The weights of a module that was not traced into are no inputs of its node.
    is_known = node.op != "call_module" and name != "one_hot" and all(type(extent) is int for extent in extents)
    place = {"frames": _frames(node.stack_trace), "module": module}
    return {"node": node.name, "name": name, **place, "extents": extents if is_known else None}


@functools.lru_cache(maxsize=4096)
def _frames(trace: str) -> list[dict[str, Any]]:
    frames = re.findall(r'(?m)^\s*File "(.*)", line (\d+), in (.*)$', trace)
    return [{"file": file, "line": int(line), "function": function} for file, line, function in reversed(frames)]
