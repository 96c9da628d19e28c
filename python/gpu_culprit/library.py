"""The interposer's C interface: `include/culprit.h`, and the few functions that are for this package alone."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p

# In the supervisor's `Checks`.
_BITS = {"nan": 1 << 4, "guard": 1 << 7}


class Library:
    def __init__(self, path: str) -> None:
        # Calls through `quick` keep the GIL. Those through `slow` wait for the supervisor, which may need it.
        quick, slow = ctypes.PyDLL(path), ctypes.CDLL(path)
        self.driver = slow
        """Also every function of the CUDA driver."""

        def function(
            library: ctypes.CDLL, name: str, result: type | None, *arguments: type
        ) -> ctypes._NamedFuncPointer:
            found = library[f"culprit_{name}"]
            found.restype, found.argtypes = result, arguments or None  # type: ignore[assignment]
            return found

        self.block_allocated = function(quick, "block_allocated", None, c_void_p, c_size_t)
        self.block_freed = function(quick, "block_freed", None, c_void_p)
        # These come with each launch, and take only bytes, `None` and small numbers, which go faster undeclared.
        self.name_launches = function(quick, "name_launches", None)
        self.name_loops = function(quick, "name_loops", None)
        self.tell = function(quick, "tell", None, c_char_p, c_int)
        self.tell_slowly = function(slow, "tell", None, c_char_p, c_int)
        self.delegate = function(quick, "delegate", None, c_int)
        self.save = function(slow, "save", None)
        self.mark_self_checked = function(quick, "mark_self_checked", None, c_char_p)
        self.next_failure = function(quick, "next_failure", c_int, c_void_p, c_void_p, c_void_p)
        self.settle = function(slow, "settle", c_int)
        self.take_names = function(quick, "take_names", c_int)
        self.on_array_scan = function(quick, "on_array_scan", None, c_void_p)
        self.array_scan_is_due = function(quick, "array_scan_is_due", c_int, c_size_t)
        self.array_scan_done = function(quick, "array_scan_done", None, c_size_t)
        self._overhear = function(quick, "observe_calls", c_size_t, c_void_p, c_size_t)
        self.follow_torch = function(slow, "follow_torch", None, c_void_p, c_void_p, c_int)
        self.use_torch_pool = function(quick, "use_torch_pool", None, c_int)
        self.describe_torch = function(quick, "describe_torch", None, c_void_p)
        self.masking_functions = function(quick, "masking_functions", None, c_void_p, c_size_t)
        self._compiling = function(quick, "compiling", None, c_int)
        self._attach_ptx = function(slow, "attach_ptx", None, c_char_p, c_size_t, c_char_p)

    def attach_ptx(self, image: bytes, ptx: str | bytes) -> None:
        """Says what this machine code was compiled from, before it is loaded."""
        self._attach_ptx(image, len(image), encode(ptx) if isinstance(ptx, str) else ptx)

    def current_context(self) -> int:
        context = c_void_p()
        self.driver.cuCtxGetCurrent(ctypes.byref(context))
        return context.value or 0

    @contextmanager
    def in_context(self, context: int) -> Iterator[None]:
        """For an adapter's own driver calls, on a thread whose context the framework may not have set."""
        pushed = self.driver.cuCtxPushCurrent_v2(c_void_p(context)) == 0
        try:
            yield
        finally:
            if pushed:
                self.driver.cuCtxPopCurrent_v2(ctypes.byref(c_void_p()))

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """A compiler may time its kernels on made-up data, whose NaNs are no finding."""
        self._compiling(1)
        try:
            yield
        finally:
            self._compiling(-1)

    @contextmanager
    def observe_calls(self) -> Iterator[ObservedCalls]:
        """Lists the first allocations and fills that this thread makes meanwhile."""
        observed = ObservedCalls()
        self._overhear(observed.room, len(observed.room) // 3)
        try:
            yield observed
        finally:
            self._overhear(None, 0)


class ObservedCalls:
    """Each as its address and its bytes. It can be read while it grows."""

    def __init__(self) -> None:
        self.room = (c_uint64 * (3 * 32))()

    def _of(self, fill: int) -> list[tuple[int, int]]:
        words = list(self.room)
        entries = zip(words[::3], words[1::3], words[2::3])
        return [(address, size) for sort, address, size in entries if sort == fill and address]

    @property
    def allocations(self) -> list[tuple[int, int]]:
        return self._of(0)

    @property
    def fills(self) -> list[tuple[int, int]]:
        return self._of(1)


_loaded: Library | None = None


def get() -> Library | None:
    """Absent when this process is not under culprit, or the machine has no driver. Loading it does not start CUDA."""
    global _loaded
    if _loaded is None and (path := os.environ.get("CULPRIT_LIBRARY")):
        try:
            _loaded = Library(path)
        except (OSError, AttributeError):
            return None
    return _loaded


def is_checking() -> bool:
    """Whether this is `culprit check`."""
    return os.environ.get("CULPRIT_CHECKS", "0") not in ("", "0")


def checks(name: str) -> bool:
    """Whether `culprit check` was asked for this."""
    return int(os.environ.get("CULPRIT_CHECKS") or 0) & _BITS[name] != 0


def encode(text: str) -> bytes:
    return text.encode(errors="replace")
