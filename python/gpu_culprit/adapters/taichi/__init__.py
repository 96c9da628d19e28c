"""Taichi 1.6 and 1.7: kernels and loops by name, fields and ndarrays, the memory pool, and bounds checks."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import library, messages, variables
from .. import Unsupported, version_of
from ..patching import Patches
from . import arrays, asserts, bounds, kernels, pool, session, subscripts


def wake(ti: ModuleType) -> None:
    version = version_of(ti)[:2]
    if version not in session.RUNTIME_LAYOUTS:
        raise Unsupported(f"culprit knows Taichi 1.6 and 1.7, and this is {'.'.join(map(str, version_of(ti)))}")
    patches = Patches()
    misc = ti.lang.misc

    def choose_arch(original: Callable[..., Any], arch: Any, *rest: Any, **keywords: Any) -> Any:
        """`ti.init` calls this once it has read all its settings, and before it uses any."""
        chosen = original(arch, *rest, **keywords)
        with messages.listed_if_it_fails("Taichi's choice of device"):
            wanted = list(arch) if isinstance(arch, (list, tuple)) else [arch]
            if chosen == ti.cuda and library.is_checking():
                bounds.switch_on(ti.lang.impl.default_cfg())
            elif ti.cuda in wanted and chosen not in wanted:
                _report_fallback()
        return chosen

    def init(original: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        interposer = library.get()
        if interposer is None:
            return original(*arguments, **settings)
        with interposer.observe_calls() as observed:
            result = original(*arguments, **settings)
        with messages.listed_if_it_fails("Taichi's kernels and fields by name"):
            if ti.lang.impl.get_runtime().prog is not None and ti.lang.impl.current_cfg().arch == ti.cuda:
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
        for part in (kernels, arrays, pool, bounds, subscripts, asserts):
            part.install(ti, patches)
    patches.apply()


def _report_fallback() -> None:
    switched_off = os.environ.get("TI_ENABLE_CUDA", "1") == "0"
    why = "TI_ENABLE_CUDA=0 is set" if switched_off else "Taichi could not load a CUDA driver that it can use"
    messages.report_without_cuda(
        messages.finding(
            "setup",
            "Taichi was asked for CUDA and fell back to the CPU, so nothing runs on the GPU or is checked",
            severity="warning",
            location=variables.users_line(),
            notes=[why],
            help=[
                "pass enable_fallback=False to ti.init to make this an error",
                "`culprit doctor` says what is missing",
            ],
        )
    )
