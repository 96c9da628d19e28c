"""Taichi and Quadrants: kernels and loops by name, fields and ndarrays, the memory pool, and bounds checks."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import library, messages, variables
from .. import Unsupported, version_of
from ..patching import Patches
from . import arrays, asserts, bounds, forks, kernels, pool, session, subscripts

_is_awake = False


def wake(ti: ModuleType) -> None:
    global _is_awake
    if ti.__name__ == "quadrants" and not hasattr(ti, "lang"):
        return  # It is a module of the user's own.
    fork, version = forks.QUADRANTS if ti.__name__ == "quadrants" else forks.TAICHI, version_of(ti)[:2]
    if version not in fork.layouts:
        known = " and ".join(".".join(map(str, each)) for each in fork.layouts)
        raise Unsupported(f"culprit knows {fork.name} {known}, and this is {'.'.join(map(str, version_of(ti)))}")
    if _is_awake:
        raise Unsupported(f"culprit follows only one of Taichi and Quadrants, and {forks.active.name} came first")
    forks.active, _is_awake = fork, True
    patches = Patches()
    misc = ti.lang.misc

    def choose_arch(original: Callable[..., Any], arch: Any, *rest: Any, **keywords: Any) -> Any:
        """`ti.init` calls this once it has read all its settings, and before it uses any."""
        chosen = original(arch, *rest, **keywords)
        with messages.listed_if_it_fails(f"{forks.active.possessive} choice of device"):
            wanted = list(arch) if isinstance(arch, (list, tuple)) else [arch]
            if chosen == ti.cuda and library.is_checking():
                bounds.switch_on(ti)
            elif ti.cuda in wanted and chosen not in wanted:
                _report_fallback()
        return chosen

    def init(original: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        interposer = library.get()
        if interposer is None:
            return original(*arguments, **settings)
        with interposer.observe_calls() as observed:
            result = original(*arguments, **settings)
        with messages.listed_if_it_fails(f"{forks.active.possessive} kernels and fields by name"):
            if _is_on_cuda(ti):
                session.begin(ti, version, interposer, observed, settings)
        return result

    def reset(original: Callable[[], None]) -> None:
        bounds.look()
        session.end()
        original()

    patches.wrap(misc, "adaptive_arch_select", choose_arch)
    patches.wrap(ti.lang.impl, "reset", reset)
    for module in (ti, ti.lang, misc):
        patches.wrap(module, "init", init)
    if library.get():
        for part in (kernels, arrays, bounds, subscripts, asserts):
            part.install(ti, patches)
        # The sums of what needs how much are those of Taichi's runtime.
        if fork is forks.TAICHI:
            pool.install(ti, patches)
    patches.apply()


def _is_on_cuda(ti: ModuleType) -> bool:
    runtime = ti.lang.impl.get_runtime()
    program = runtime._prog if forks.active is forks.QUADRANTS else runtime.prog
    return program is not None and bool(ti.lang.impl.current_cfg().arch == ti.cuda)


def _report_fallback() -> None:
    name, alias, _ = forks.active
    switch = f"{alias.upper()}_ENABLE_CUDA"
    why = (
        f"{switch}=0 is set"
        if os.environ.get(switch, "1") == "0"
        else f"{name} could not load a CUDA driver that it can use"
    )
    messages.report_without_cuda(
        messages.finding(
            "setup",
            f"{name} was asked for CUDA and fell back to the CPU, so nothing runs on the GPU or is checked",
            severity="warning",
            location=variables.users_line(),
            notes=[why],
            help=[
                f"pass enable_fallback=False to {alias}.init to make this an error",
                "`culprit doctor` says what is missing",
            ],
        )
    )
