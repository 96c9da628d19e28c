"""Says which Python kernel each launch belongs to, and where its parallel loops are.

The names that Taichi gives the driver cannot be trusted: kernels with the same body share one, and a cached kernel
keeps the name that it had in another program.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import library, variables
from ..patching import Patches
from . import bounds, session

_LOOPS = ("range", "ndrange", "grouped_ndrange", "struct", "mesh")


class _Loops:
    """Follows the compiler through a kernel and the functions that it inlines. Each outermost loop becomes a launch."""

    def __init__(self, ti: ModuleType) -> None:
        self.ti = ti
        self.found: dict[Any, list[str]] = {}
        self.loop_depth = self.branch_depth = 0
        self.next_is_serial = False

    def serialise(self, original: Callable[[int], None], threads: int) -> None:
        self.next_is_serial = threads == 1
        original(threads)

    def loop(self, original: Callable[..., Any], context: Any, node: Any, *rest: Any, **keywords: Any) -> Any:
        kernel = getattr(self.ti.lang.impl.get_runtime().current_kernel, "kernel_cpp", None)
        if self.loop_depth == 0 and not self.next_is_serial and session.current:
            # A loop under an `if` is serial, unless the condition turns out to be constant.
            doubt = "?" if self.branch_depth or context.is_real_function else ""
            self.found.setdefault(kernel, []).append(f"{doubt}{node.lineno + context.lineno_offset} {context.file}")
        self.next_is_serial = False
        return self.serial_loop(original, context, node, *rest, **keywords)

    def serial_loop(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.loop_depth += 1
        try:
            return original(*arguments, **keywords)
        finally:
            self.loop_depth -= 1

    def branch(self, original: Callable[..., Any], context: Any, node: Any) -> Any:
        is_dynamic = self.ti.lang.ast.ast_transformer.ASTTransformer.get_decorator(context, node.test) != "static"
        self.branch_depth += is_dynamic
        try:
            return original(context, node)
        finally:
            self.branch_depth -= is_dynamic

    def label(self, kernel: Any, compiled: Any) -> tuple[bytes, bytes, int, bytes]:
        code, loops, name = kernel.func.__code__, self.found.pop(compiled, []), kernel.func.__name__
        if kernel.autodiff_mode == self.ti._lib.core.AutodiffMode.REVERSE:
            name, loops = f"{name}.grad", loops[::-1]
        # For one of Taichi's own kernels, such as the one behind `fill`, the user's line is the call.
        file = "" if variables.is_library(code.co_filename) else code.co_filename
        return (
            library.encode(name),
            library.encode(file),
            variables.definition_line(code),
            library.encode("\n".join(loops)),
        )


def install(ti: ModuleType, patches: Patches) -> None:
    loops, transformer, kernel_class = (
        _Loops(ti),
        ti.lang.ast.ast_transformer.ASTTransformer,
        ti.lang.kernel_impl.Kernel,
    )
    for kind in _LOOPS:
        patches.wrap(transformer, f"build_{kind}_for", loops.loop)
    patches.wrap(transformer, "build_While", loops.serial_loop)
    patches.wrap(transformer, "build_If", loops.branch)
    patches.wrap(ti.lang.misc, "_parallelize", loops.serialise)
    checking = library.is_checking()

    def labelled(launch: Callable[..., Any]) -> Callable[..., Any]:
        def launch_kernel(kernel: Any, compiled: Any, *arguments: Any) -> Any:
            current = session.current
            if current is None:
                return launch(kernel, compiled, *arguments)
            label = current.labels.get(compiled) or current.labels.setdefault(compiled, loops.label(kernel, compiled))
            current.call = kernel, arguments
            current.interposer.name_loops(*label)
            try:
                result = launch(kernel, compiled, *arguments)
                if checking:
                    bounds.after_call(kernel)
                return result
            except AssertionError as error:
                if checking:
                    bounds.taichi_raised(kernel, error)
                raise
            finally:
                current.interposer.name_launches(None, None, 0)
                current.call = None

        return launch_kernel

    def get_function_body(original: Callable[..., Any], kernel: Any, compiled: Any) -> Callable[..., Any]:
        body = original(kernel, compiled)
        return functools.partial(labelled(lambda _kernel, _compiled, *arguments: body(*arguments)), kernel, compiled)

    if hasattr(kernel_class, "launch_kernel"):
        patches.replace(kernel_class, "launch_kernel", labelled(kernel_class.launch_kernel))
    else:
        patches.wrap(kernel_class, "get_function_body", get_function_body)
