"""Taichi and its fork Quadrants: which of them this process has, and what they call or keep differently."""

from __future__ import annotations

import dataclasses
from types import ModuleType
from typing import Any, NamedTuple


class RuntimeLayout(NamedTuple):
    """Byte offsets: of the `LLVMRuntime` in its allocation, and of members in it."""

    start: int
    error_message: int
    result_buffer: int = 0


class Fork(NamedTuple):
    name: str
    alias: str
    """What programs import it as. Its own functions and environment variables start with that too."""
    layouts: dict[tuple[int, ...], RuntimeLayout]
    """By the versions that culprit knows."""

    @property
    def package(self) -> str:
        return self.name.lower()

    @property
    def possessive(self) -> str:
        return f"{self.name}'" if self.name.endswith("s") else f"{self.name}'s"


TAICHI = Fork("Taichi", "ti", {(1, 6): RuntimeLayout(256, 32896), (1, 7): RuntimeLayout(0, 32912)})
QUADRANTS = Fork("Quadrants", "qd", {(1, 3): RuntimeLayout(0, 57488, result_buffer=59960)})

active = TAICHI
"""The adapter's state is the process's, so it serves whichever is imported first."""


def kernel_being_compiled(ti: ModuleType, context: Any) -> Any:
    return context.global_context.current_kernel if active is QUADRANTS else ti.lang.impl.get_runtime().current_kernel


def place_of(context: Any, node: Any) -> str:
    """The file, the line and its text, as a failed check's message has them."""
    return str(context.memoized_get_pos_info(node) if active is QUADRANTS else context.get_pos_info(node))


def is_static(ti: ModuleType, context: Any, test: Any) -> bool:
    module = ti.lang.ast.ast_transformer
    return bool((module if active is QUADRANTS else module.ASTTransformer).get_decorator(context, test) == "static")


def passed_parameters(kernel: Any) -> list[tuple[int, str]]:
    """The position and name of each parameter that the compiled kernel counts. Empty where that cannot be told."""
    parameters = kernel.arg_metas if active is QUADRANTS else kernel.arguments
    # Quadrants makes parameters of the members of objects, and drops those that are unused or `None`.
    if active is QUADRANTS and (
        any(kernel._struct_ndarray_launch_info_by_key.values())
        or any(kernel._struct_primitive_launch_info_by_key.values())
        or any(it.optional or _varies(it.annotation) for it in parameters)
    ):
        return []
    # Neither counts `self` or templates.
    return [(at, it.name) for at, it in enumerate(parameters) if _type_name(it.annotation) != "Template"]


def _type_name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else type(annotation).__name__


def _varies(annotation: Any) -> bool:
    return dataclasses.is_dataclass(annotation) or _type_name(annotation).startswith(("Tensor", "BufferView"))


def in_users_order(array: Any, stored: list[Any]) -> list[Any]:
    """Quadrants permutes the axes of an array that has a `layout` or an `order`. `stored` has an item for each axis."""
    layout = getattr(array, "__dict__", {}).get("_qd_layout")
    if layout is None or len(stored) < len(layout):
        return stored
    return [*(stored[layout.index(axis)] for axis in range(len(layout))), *stored[len(layout) :]]
