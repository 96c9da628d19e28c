"""Wakes each framework's adapter when the framework has been imported.

An adapter is a module here with a function `wake(framework)`. It checks the version, raising `Unsupported` before it
changes anything, and then uses `census` for arrays, `messages` for findings, and `library` for blocks and launches.

Every interpreter under culprit imports this file at start-up, so it imports nothing that is not loaded by then.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# The module that wakes an adapter, the adapter's module here, and what a report lacks without it.
ADAPTERS = {
    "_pytest.config": ("pytest", "which test each finding belongs to"),
    "taichi": ("taichi", "Taichi's kernels and fields by name"),
    "quadrants": ("taichi", "Quadrants' kernels and fields by name"),
    "torch": ("torch", "PyTorch's tensors by name"),
    "torch._dynamo.trace_rules": ("dynamo", "PyTorch's backward pass inside torch.compile"),
    "torch._dynamo.output_graph": ("traced_graphs", "the lines inside torch.compile"),
    "torch._inductor.runtime.static_cuda_launcher": ("inductor", "the kernels of torch.compile"),
    "torch._inductor.runtime.static_triton_launcher": ("inductor", "the kernels of torch.compile"),
    "triton.compiler.compiler": ("triton", "Triton's kernels"),
    "cupy": ("cupy", "CuPy's kernels, and its arrays by name"),
    "numba.cuda.dispatcher": ("numba", "Numba's kernels, and its arrays by name"),
    "pycuda.compiler": ("pycuda", "PyCUDA's kernels"),
    "jax": ("jax", "JAX's arrays by name"),
    "jax._src.compiler": ("xla", "the lines inside JAX's kernels"),
    "warp": ("warp", "Warp's arrays by name"),
}

_woken: set[str] = set()


class Unsupported(Exception):
    """The adapter does not understand this version of its framework. The message says which it does."""


def version_of(framework: ModuleType) -> tuple[int, ...]:
    """`(2, 8, 0)` for `2.8.0+cu128`."""
    import re

    version = framework.__version__
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    found = re.match(r"\d+(\.\d+)*", text)
    return tuple(map(int, found.group().split("."))) if found else ()


def install() -> None:
    """Wakes the adapters of the frameworks that are imported already, and the others when they are."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        _sign_in()
        os.register_at_fork(after_in_child=_sign_in)
    for name in [name for name in ADAPTERS if name in sys.modules]:
        _wake(name)


def _sign_in() -> None:
    """The interposer reports an interpreter that starts CUDA without having done this."""
    os.putenv("CULPRIT_ADAPTED", str(os.getpid()))


def _wake(name: str) -> None:
    if name in _woken:
        return
    _woken.add(name)
    adapter, lacking = ADAPTERS[name]
    try:
        __import__(f"{__name__}.{adapter}", fromlist=["wake"]).wake(sys.modules[name])
    except Exception as error:
        from .. import messages

        failure = f"the adapter does not fit this version ({type(error).__name__}: {error})"
        messages.not_checked(lacking, str(error) if isinstance(error, Unsupported) else failure)


class _Finder:
    """Finds a framework as the other finders would, and follows the running of its module."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another hook like this one may ask all the finders in its turn.
        if name not in ADAPTERS or name in _woken or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        # A folder that only shares the framework's name has no file to run.
        if spec is not None and spec.origin is not None and hasattr(spec.loader, "exec_module"):
            _follow(name, spec.loader)
        return spec


def _follow(name: str, loader: object) -> None:
    """The loader stays the same object, since libraries look at its class. It may serve other modules too."""
    run = loader.exec_module  # type: ignore[attr-defined]

    def exec_module(module: ModuleType) -> None:
        run(module)
        if module.__name__ == name and name in sys.modules:
            loader.exec_module = run  # type: ignore[attr-defined]
            _wake(name)

    if hasattr(loader, "__dict__") and not isinstance(loader, type):
        loader.exec_module = exec_module  # type: ignore[attr-defined]
