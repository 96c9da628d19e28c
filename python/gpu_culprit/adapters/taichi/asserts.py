"""Under `culprit check`: gives a line to each failed `assert` in a kernel.

Taichi keeps only the message of one. So each message ends in a number of ours, which is taken off again before
anybody sees it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from ... import library
from ..patching import Patches
from . import forks, session

_NUMBER = re.compile(r"\nculprit's assert (\d+)\.")


class Assert(NamedTuple):
    kernel: str
    file: str
    line: int
    function: str


def identify(current: session.Session, text: str) -> tuple[str, Assert | None]:
    """A failure's text as the program wrote it, and the statement if it is one of the program's."""
    found = _NUMBER.search(text)
    if found is None or int(found[1]) >= len(current.asserts):
        return text, None
    return text[: found.start()] + text[found.end() :], current.asserts[int(found[1])]


def install(ti: ModuleType, patches: Patches) -> None:
    if not library.is_checking():
        return
    # An assert's test may call a function that has another.
    open_statements: list[Assert] = []

    def build(original: Callable[..., Any], context: Any, node: Any) -> Any:
        kernel, function = forks.kernel_being_compiled(ti, context).func.__name__, context.func.func.__name__
        open_statements.append(Assert(kernel, context.file, node.lineno + context.lineno_offset, function))
        try:
            return original(context, node)
        finally:
            open_statements.pop()

    def number(original: Callable[..., Any], test: Any, message: str, *rest: Any) -> Any:
        if open_statements and (current := session.current):
            if open_statements[-1] not in current.asserts:
                current.asserts.append(open_statements[-1])
            message += f"\nculprit's assert {current.asserts.index(open_statements[-1])}."
        return original(test, message, *rest)

    patches.wrap(ti.lang.ast.ast_transformer.ASTTransformer, "build_Assert", build)
    patches.wrap(ti.lang.impl, f"{forks.active.alias}_assert", number)
