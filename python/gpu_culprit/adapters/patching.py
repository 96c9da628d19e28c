"""Wraps a framework's functions without changing what they do."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any


class Patches:
    """Gathers wrappers and then applies them all, so that a version that lacks one function gets none."""

    def __init__(self) -> None:
        self._pending: list[tuple[object, str, object]] = []

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the original function, and then the call's arguments. A second one goes around the first."""
        earlier = [value for *key, value in self._pending if key[0] is owner and key[1] == name]
        original: Any = earlier[-1] if earlier else getattr(owner, name)
        if isinstance(original, staticmethod):
            original = original.__func__

        @functools.wraps(original)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        self.replace(owner, name, staticmethod(wrapped) if is_static else wrapped)

    def replace(self, owner: object, name: str, value: object) -> None:
        self._pending.append((owner, name, value))

    def apply(self) -> None:
        for owner, name, value in self._pending:
            setattr(owner, name, value)
