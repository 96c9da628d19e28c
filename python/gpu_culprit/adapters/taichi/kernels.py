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
from . import bounds, forks, session

_LOOPS = ("range", "ndrange", "grouped_ndrange", "struct", "mesh")


class _Loops:
    """Follows the compiler through a kernel and the functions that it inlines. Each outermost loop becomes a launch."""

    def __init__(self, ti: ModuleType) -> None:
        self.ti = ti
        self.loop_depth = self.branch_depth = 0
        self.next_is_serial = False

    def serialise(self, original: Callable[[int], None], threads: int) -> None:
        self.next_is_serial = threads == 1
        original(threads)

    def loop(self, original: Callable[..., Any], context: Any, node: Any, *rest: Any, **keywords: Any) -> Any:
        kernel = getattr(forks.kernel_being_compiled(self.ti, context), "kernel_cpp", None)
        if self.loop_depth == 0 and not self.next_is_serial and session.current:
            # A loop under an `if` is serial, unless the condition turns out to be constant.
            doubt = "?" if self.branch_depth or context.is_real_function else ""
            place = f"{doubt}{node.lineno + context.lineno_offset} {context.file}"
            session.current.loops.setdefault(kernel, []).append(place)
        self.next_is_serial = False
        return self.serial_loop(original, context, node, *rest, **keywords)

    def serial_loop(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.loop_depth += 1
        try:
            return original(*arguments, **keywords)
        finally:
            self.loop_depth -= 1

    def while_loop(self, original: Callable[..., Any], context: Any, node: Any) -> Any:
        """The loops inside Quadrants' `graph.do_while` are still launches."""
        transformer = self.ti.lang.ast.ast_transformer.ASTTransformer
        if forks.active is forks.QUADRANTS and transformer._is_graph_do_while_call(node.test) is not None:
            return original(context, node)
        return self.serial_loop(original, context, node)

    def branch(self, original: Callable[..., Any], context: Any, node: Any) -> Any:
        is_dynamic = not forks.is_static(self.ti, context, node.test)
        self.branch_depth += is_dynamic
        try:
            return original(context, node)
        finally:
            self.branch_depth -= is_dynamic

    def label(self, current: session.Session, kernel: Any, compiled: Any) -> tuple[bytes, bytes, int, bytes | None]:
        code, loops, name = kernel.func.__code__, current.loops.pop(compiled, []), kernel.func.__name__
        if kernel.autodiff_mode == self.ti._lib.core.AutodiffMode.REVERSE:
            name, loops = f"{name}.grad", loops[::-1]
        # For one of Taichi's own kernels, such as the one behind `fill`, the user's line is the call.
        file = "" if variables.is_library(code.co_filename) else code.co_filename
        # Quadrants does not read the body of a kernel that it finds in its cache of sources.
        is_unread = forks.active is forks.QUADRANTS and not loops and kernel.src_ll_cache_observations.cache_loaded
        return (
            library.encode(name),
            library.encode(file),
            variables.definition_line(code),
            None if is_unread else library.encode("\n".join(loops)),
        )


def install(ti: ModuleType, patches: Patches) -> None:
    loops, transformer, kernel_class = (
        _Loops(ti),
        ti.lang.ast.ast_transformer.ASTTransformer,
        ti.lang.kernel_impl.Kernel,
    )
    for kind in _LOOPS:
        patches.wrap(transformer, f"build_{kind}_for", loops.loop)
    patches.wrap(transformer, "build_While", loops.while_loop)
    patches.wrap(transformer, "build_If", loops.branch)
    patches.wrap(ti.lang.misc, "_parallelize", loops.serialise)
    checking = library.is_checking()
    compiled_at, arguments_at = (1, 3) if forks.active is forks.QUADRANTS else (0, 1)

    def labelled(launch: Callable[..., Any]) -> Callable[..., Any]:
        def launch_kernel(kernel: Any, *given: Any, **keywords: Any) -> Any:
            current = session.current
            if current is None:
                return launch(kernel, *given, **keywords)
            compiled = given[compiled_at]
            if (label := current.labels.get(compiled)) is None:
                label = current.labels[compiled] = loops.label(current, kernel, compiled)
            current.call = kernel, given[arguments_at:]
            if keywords and keywords.get("qd_stream") is not None:
                current.has_streams = True
            if label[3] is None:
                current.interposer.name_launches(*label[:3])
            else:
                current.interposer.name_loops(*label)
            try:
                if not checking:
                    return launch(kernel, *given, **keywords)
                bounds.before_call(kernel)
                result = launch(kernel, *given, **keywords)
                bounds.after_call()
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
