"""Lists the program's GPU arrays when the supervisor asks, which it does before it saves them.

An array scan runs on whichever thread can get the GIL, perhaps inside a driver call, and the GPU is dead by then. So
what an adapter registers here must not call the driver, launch anything, import anything, or wait for a lock that the
framework holds around its driver calls.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Callable, Iterable, Union  # noqa: UP035 (Python 3.8 can subscript only these)

from . import library, messages, variables
from .messages import Array, Unsaved, listed_if_it_fails

Reader = Callable[[str, Any], Iterable[Union[Array, Unsaved]]]
"""From a name and an object to its arrays: none if it is not on the GPU, several if it has members or a gradient."""

_readers: dict[int, tuple[type, Reader]] = {}
_before: list[Callable[[], None]] = []
_after: list[Callable[[], None]] = []
_at_pause: list[Callable[[], None]] = []
_by_hand: dict[int, tuple[str, weakref.ref[Any]]] = {}
_lock = threading.Lock()
_listening = False


def add_reader(cls: type, reader: Reader) -> None:
    """Has each array scan give `reader` the instances of `cls` that it finds in the program's variables."""
    _readers[id(cls)] = cls, reader
    _listen()


def add_step(step: Callable[[], None], *, before: bool) -> None:
    """Runs `step` in each array scan: before the readers, to tell of blocks, or after, for what they did not find."""
    (_before if before else _after).append(step)
    _listen()


def add_pause(look: Callable[[], None]) -> None:
    """Runs `look` when the program pauses, as at the end of a notebook's cell. Unlike a step, it may use the GPU."""
    _at_pause.append(look)


def pause() -> None:
    for look in _at_pause:
        look()


def find(classes: Iterable[type]) -> Iterator[tuple[str, object]]:
    """The instances of `classes`, under the names that an array scan would give them."""
    named = [(name, reference()) for name, reference in list(_by_hand.values())]
    return variables.find(classes, named)


def name_by_hand(value: Any, name: str) -> None:
    if _reader_of(value) is None:
        described = _from_interface(name, value)
        if described is not None:
            return messages.array(described, found=False)
    key = id(value)
    try:
        # Also for what holds arrays, such as a model.
        _by_hand[key] = name, weakref.ref(value, lambda _: _by_hand.pop(key, None))
    except TypeError:
        reader = _reader_of(value)
        for each in reader(name, value) if reader else ():
            messages.array(each, found=False)


def _reader_of(value: object) -> Reader | None:
    return next((_readers[id(base)][1] for base in variables.bases(value) if id(base) in _readers), None)


def _from_interface(name: str, value: object) -> Array | None:
    """Any library's array, by the protocol that they share. That runs its code, so an array scan does not use it."""
    try:
        interface = value.__cuda_array_interface__  # type: ignore[attr-defined]
        order, letter, itemsize = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:])
        kind = {"i": "int", "u": "uint", "f": "float", "c": "complex"}.get(letter) if order != ">" else None
        dtype = "bool" if letter == "b" else f"{kind}{8 * itemsize}"
        return Array.strided(name, interface["data"][0], dtype, itemsize, interface["shape"], interface.get("strides"))
    except Exception:
        return None


def _take() -> None:
    messages.begin_array_scan()
    for step in _before:
        with listed_if_it_fails("some of a framework's memory"):
            step()
    with listed_if_it_fails("the names of some arrays"):
        for name, value in find(cls for cls, _ in _readers.values()) if _readers else ():
            with listed_if_it_fails(f"the array `{name}`"):
                reader = _reader_of(value)
                for each in reader(name, value) if reader else ():
                    messages.array(each)
    for step in _after:
        with listed_if_it_fails("some of a framework's arrays"):
            step()


def _on_request(number: int) -> None:
    # Two threads may be asked. The second must wait here, or it would go back to the driver with the GIL.
    with _lock:
        interposer = library.get()
        if interposer is None or not interposer.array_scan_is_due(number):
            return
        # A finaliser would call the driver, and so would another thread if it got its turn.
        was_collecting, interval = gc.isenabled(), sys.getswitchinterval()
        gc.disable()
        sys.setswitchinterval(1)
        try:
            _take()
        finally:
            sys.setswitchinterval(interval)
            if was_collecting:
                gc.enable()
            interposer.array_scan_done(number)


_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(_on_request)


def _listen() -> None:
    global _listening
    if not _listening and (interposer := library.get()):
        _listening = True
        interposer.on_array_scan(ctypes.cast(_CALLBACK, ctypes.c_void_p))
        # Last first: a kernel that nobody waited for may fault, and after this its arrays would have no names.
        atexit.register(interposer.on_array_scan, None)
        atexit.register(interposer.settle)
