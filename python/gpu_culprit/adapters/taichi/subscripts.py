"""Under `culprit check`: gives each bad index its line, and the calls of functions that led to it.

Taichi checks indices into fields of vectors or matrices too, but its compiler has lost their lines by then. So each
such subscript gets a check of ours just before it, whose message has the line. A check is a statement, and must not go
before a subscript that may never be evaluated, such as the right side of an `and`. Those are left to Taichi, and their
lines kept as candidates.
"""

from __future__ import annotations

import ast
import inspect
import numbers
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import library, messages
from ..patching import Patches
from . import forks, session

_LONGEST_CHAIN = 1000


class _Subscripts:
    def __init__(self, ti: ModuleType) -> None:
        self.ti, self.impl = ti, ti.lang.impl
        self.conditions = 0
        self.calls: list[tuple[Any, str]] = []
        """The calls that are being compiled, outermost first: each one's function, and its place."""

    def place(self, original: Callable[..., Any], snode: Any, *fields: Any, offset: Any = None, **more: Any) -> Any:
        """Taichi 1.6 does not tell a field's offset afterwards."""
        for field in (field for field in fields if isinstance(field, self.ti.Field)):
            for member in field._get_field_members():
                member.culprit_offset = offset
        return original(snode, *fields, offset=offset, **more)

    def conditional(self, original: Callable[..., Any], context: Any, node: Any) -> Any:
        # A single comparison always evaluates both its sides.
        counts = not isinstance(node, ast.Compare) or len(node.ops) > 1
        self.conditions += counts
        try:
            return original(context, node)
        finally:
            self.conditions -= counts

    def call(self, original: Callable[..., Any], context: Any, node: Any) -> Any:
        for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
            while isinstance(argument, (ast.Subscript, ast.Attribute)):
                vars(argument)["culprit_callee"] = node.func
                argument = argument.value
        line, function = node.lineno + context.lineno_offset, context.func.func.__name__
        self.calls.append((context, f'File "{context.file}", line {line}, in {function}:\n'))
        try:
            return original(context, node)
        finally:
            self.calls.pop()

    def place_of(self, context: Any, node: Any) -> str:
        """After the calls of functions that led to it, as far as a check's message has room."""
        # A call whose arguments are being compiled has not been entered. Of one function's, only the last has.
        entered = {id(caller): place for caller, place in self.calls if caller is not context}
        places = list(entered.values())
        while sum(map(len, places)) > _LONGEST_CHAIN:
            del places[0]
        return "".join(places) + forks.place_of(context, node)

    def subscript(self, original: Callable[..., Any], context: Any, node: Any) -> Any:
        with self.impl.get_runtime().src_info_guard(self.place_of(context, node)):
            result = original(context, node)
        if session.current and type(node.value.ptr) in (self.ti.MatrixField, self.ti.StructField):
            with messages.listed_if_it_fails(f"the lines of some of {forks.active.possessive} indices"):
                self.check(session.current, context, node)
        return result

    def may_be_passed_by_reference(self, node: Any) -> bool:
        callee = getattr(vars(node).get("culprit_callee"), "ptr", None)
        if not callable(callee) or not hasattr(callee, f"_is_{forks.active.package}_function"):
            return False
        parameters = inspect.signature(callee).parameters.values()
        return any(
            each.annotation is self.ti.template or isinstance(each.annotation, (self.ti.template, str))
            for each in parameters
        )

    def indices(self, builder: Any, given: Any) -> list[Any] | None:
        """One for each axis, unless one of them is of a sort that only Taichi understands."""
        flat = []
        for index in given:
            if isinstance(index, self.ti.Matrix):
                flat += index.to_list()
            elif isinstance(index, self.impl.Expr) and index.is_tensor():
                flat += [self.impl.subscript(builder, index, axis) for axis in range(index.get_shape()[0])]
            else:
                flat.append(index)
        return flat if all(isinstance(index, (int, self.impl.Expr)) for index in flat) else None

    def check(self, current: session.Session, context: Any, node: Any) -> None:
        ti, field, kernel = self.ti, node.value.ptr, forks.kernel_being_compiled(self.ti, context)
        snodes, place = [member.ptr.snode() for member in field._get_field_members()], self.place_of(context, node)
        # In the order of storage, as the indices are by now.
        shape = [snodes[0].get_shape_along_axis(axis) for axis in range(snodes[0].num_active_indices())]
        offset = getattr(field._get_field_members()[0], "culprit_offset", None)
        given: Any = () if offset is None else (offset,) if isinstance(offset, numbers.Number) else offset
        offsets = [int(start) for start in given] or [0] * len(shape)
        is_known = all(hasattr(member, "culprit_offset") for member in field._get_field_members())
        is_plain = kernel.autodiff_mode == ti._lib.core.AutodiffMode.NONE and not self.impl.current_cfg().debug
        is_lazy = self.conditions or context.is_in_static_scope() or self.may_be_passed_by_reference(node)
        is_even = len({tuple(map(it.get_shape_along_axis, range(it.num_active_indices()))) for it in snodes}) == 1
        can_check = is_known and is_plain and is_even and not is_lazy
        indices = self.indices(context.ast_builder, node.slice.ptr) if can_check else None
        if not indices or len(indices) != len(shape):
            for snode in snodes:
                current.unchecked_subscripts.setdefault((kernel.func.__name__, snode.id), {})[place] = None
            return
        values = [self.impl.expr_init(ti.cast(self.impl.Expr(index), ti.i32)) for index in indices]
        tests = [(value >= start) & (value < start + size) for value, start, size in zip(values, offsets, shape)]
        inside = tests[0]
        for test in tests[1:]:
            inside = inside & test
        # As Taichi words it.
        message = (
            f"(kernel={kernel.func.__name__}_c0_0) Accessing {'struct' if type(field) is ti.StructField else 'field'} "
            f"(S{snodes[0].id}place) of size {list(shape)} offset {offsets} with indices {['%d'] * len(shape)}"
        ).translate({ord("["): "(", ord("]"): ")", ord("'"): None})
        core = ti._lib.core
        source = [core.DebugInfo(place)] if hasattr(core, "DebugInfo") else []
        getattr(self.impl, f"{forks.active.alias}_assert")(
            inside, f"{message}\n{place}", [value.ptr for value in values], *source
        )


def install(ti: ModuleType, patches: Patches) -> None:
    if not library.is_checking():
        return
    subscripts, transformer = _Subscripts(ti), ti.lang.ast.ast_transformer.ASTTransformer
    for kind in ("BoolOp", "IfExp", "Compare", "Assert"):
        patches.wrap(transformer, f"build_{kind}", subscripts.conditional)
    patches.wrap(ti.SNode, "place", subscripts.place)
    patches.wrap(transformer, "build_Call", subscripts.call)
    patches.wrap(transformer, "build_Subscript", subscripts.subscript)
