"""culprit from Python: read a saved case, name an array, or watch a notebook.

Every interpreter under `culprit run` imports this, so each function imports what it needs when it is called.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from .case import Case

    T = TypeVar("T")

__all__ = ["enable", "load", "name"]


def load(case: str | os.PathLike[str]) -> Case:
    """Opens a case folder, or its `report.json`."""
    from .case import Case

    return Case(case)


def name(array: T, label: str) -> T:
    """Gives a GPU array the name that reports should use, and returns it. Does nothing when culprit is absent."""
    if os.environ.get("CULPRIT_LIBRARY"):
        from . import census

        census.name_by_hand(array, str(label))
    return array


def enable(*, device: str | None = None, check: bool = False, out: str | os.PathLike[str] | None = None) -> None:
    """Puts this process under culprit, where nobody can start it with `culprit run`. Call it before CUDA starts.

    `check` is for `culprit check`; `device` and `out` are those commands' options, and default to
    CULPRIT_DEVICE and CULPRIT_OUT.
    """
    from . import notebook

    notebook.enable(device or os.environ.get("CULPRIT_DEVICE", "auto"), check, out)


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext gpu_culprit`."""
    enable()
