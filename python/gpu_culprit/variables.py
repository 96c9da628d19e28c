"""Finds the objects of some classes in the program's variables, each under its plainest name.

The program may be stopped anywhere, and its GPU may be dead. So this calls nothing that a class can override: no
property, `__getattr__`, `__iter__`, `__hash__` or `repr`.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import linecache
import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

TRANSPARENT: set[str] = set()
"""Attributes that are dictionaries of more attributes, which users reach without naming the dictionary."""
WRAPPED: dict[int, str] = {}
"""By the `id` of a class that only wraps an array: the attribute that holds it, which takes the wrapper's name."""

_MOST_OBJECTS = 300_000
_MOST_ITEMS = 20_000
_SECONDS = 2.0

# What a step adds to a name's cost. The cheapest name wins.
_ATTRIBUTE, _ITEM, _PRIVATE, _SELF, _LIBRARY = 2, 3, 6, 5, 40

_BARREN = frozenset(map(id, [int, float, complex, bool, str, bytes, type(None), range, type(len), type(lambda: 0)]))
_LOCALS = ("dict", "FrameLocalsProxy")
_mro = type.__dict__["__mro__"].__get__
_class_members = type.__dict__["__dict__"].__get__
_module_members = vars(ModuleType)["__dict__"].__get__
_HERE = os.path.dirname(__file__) + os.sep


def is_library(file: str) -> bool:
    parts = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_")
    return (
        file.startswith(("<frozen", _HERE))
        or any(part in file for part in parts)
        or _is_installed(os.path.dirname(file))
    )


@functools.lru_cache(maxsize=4096)
def _is_installed(folder: str) -> bool:
    """Whether it is in a package that has an installer's record beside it, as after `pip install --target`."""
    parent, name = os.path.split(folder)
    if not name or not os.path.isfile(os.path.join(folder, "__init__.py")):
        return False
    try:
        beside = [entry.lower() for entry in os.listdir(parent)]
    except OSError:
        return False
    return any(entry.startswith(name.lower()) and entry.endswith(".dist-info") for entry in beside) or _is_installed(
        parent
    )


def bases(value: object) -> tuple[type, ...]:
    result: tuple[type, ...] = _mro(type(value))
    return result


def _is_users(module: object) -> bool:
    if not issubclass(type(module), ModuleType):
        return False
    members = _module_members(module)
    file = members.get("__file__")
    return not is_library(file) if type(file) is str else members.get("__name__") == "__main__"


class _Class:
    """How to read the instances of one class."""

    def __init__(self, cls: type) -> None:
        self.keep = cls
        self.wrapped = next((WRAPPED[id(base)] for base in _mro(cls) if id(base) in WRAPPED), None)
        members = [_class_members(base) for base in _mro(cls)]
        descriptors = (each.get("__dict__") for each in members)
        self.dictionary = next(
            (it for it in descriptors if type(it) in (GetSetDescriptorType, MemberDescriptorType)), None
        )
        self.slots = [
            (name, slot)
            for each in members
            if "__slots__" in each
            for name, slot in each.items()
            if type(slot) is MemberDescriptorType
        ]
        fields = next((each["_fields"] for each in members if "_fields" in each), None)
        self.fields = fields if issubclass(cls, tuple) and type(fields) is tuple else ()

    def attributes(self, value: object) -> Iterator[tuple[object, object]]:
        if self.dictionary is not None and type(members := self.dictionary.__get__(value)) is dict:
            yield from list(members.items())
        for name, slot in self.slots:
            try:
                yield name, slot.__get__(value)
            except AttributeError:
                continue


class _Search:
    def __init__(self) -> None:
        # Each entry: the cost, a tie-breaker, the name, what to put before it if it is taken, and the object.
        self.queue: list[tuple[int, int, str, str, object]] = []
        self.order = itertools.count()
        self.classes: dict[int, _Class] = {}

    def add(self, cost: int, name: str, scope: str, value: object) -> None:
        if id(type(value)) not in _BARREN:
            heapq.heappush(self.queue, (cost, next(self.order), name, scope, value))

    def add_members(self, cost: int, prefix: str, scope: str, members: Iterable[tuple[object, object]]) -> None:
        for name, value in members:
            if type(name) is not str or (name.startswith("__") and name.endswith("__")):
                continue
            if prefix and name in TRANSPARENT and issubclass(type(value), dict):
                self.add_members(cost, prefix, scope, list(dict.items(value)))  # type: ignore[arg-type]
            else:
                # IPython's `_` and `Out` hold whatever a cell showed.
                is_private = name.startswith("_") or (not prefix and name == "Out")
                extra = _PRIVATE if is_private else _SELF if not prefix and name in ("self", "cls") else 0
                self.add(cost + extra, prefix + name, scope, value)

    def add_roots(self) -> None:
        main = sys.modules.get("__main__")
        if issubclass(type(main), ModuleType):
            self.add_members(0, "", "", list(_module_members(main).items()))
        stacks = [_stack(frame) for frame in sys._current_frames().values()]
        traceback, raised = getattr(sys, "last_traceback", None), []
        while traceback is not None:
            raised.append(traceback.tb_frame)
            traceback = traceback.tb_next
        seen = {id(_module_members(main))} if issubclass(type(main), ModuleType) else set()
        for frame in itertools.chain(*stacks, raised):
            code = frame.f_code
            library = is_library(code.co_filename)
            if not library and id(frame.f_globals) not in seen:
                seen.add(id(frame.f_globals))
                self.add_members(
                    1, "", os.path.splitext(os.path.basename(code.co_filename))[0], list(frame.f_globals.items())
                )
            is_function = code.co_flags & 1
            if is_function and type(names := frame.f_locals).__name__ in _LOCALS:
                prefix = f"{code.co_name}." if library else ""
                self.add_members(_LIBRARY if library else 0, prefix, code.co_name, list(names.items()))
                # Before 3.13 the frame keeps this copy, which would keep alive what the program goes on to delete.
                if type(names) is dict and sys.getrefcount(names) == 3:
                    for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                        names.pop(name, None)
        for name, module in list(sys.modules.items()):
            if type(name) is str and module is not main and _is_users(module):
                self.add(_ATTRIBUTE, name, "", module)

    def open(self, cost: int, name: str, scope: str, value: Any) -> None:
        cls = type(value)
        if issubclass(cls, ModuleType):
            if _is_users(value):
                self.add_members(cost + _ATTRIBUTE, f"{name}.", scope, list(_module_members(value).items()))
            return
        if issubclass(cls, type):
            members = _class_members(value)
            if type(home := members.get("__module__")) is str and _is_users(sys.modules.get(home)):
                self.add_members(cost + _ATTRIBUTE, f"{name}.", scope, list(members.items()))
            return
        if id(cls) not in self.classes:
            self.classes[id(cls)] = _Class(cls)
        known = self.classes[id(cls)]
        if known.wrapped:
            return self.add(cost, name, scope, dict(known.attributes(value)).get(known.wrapped))
        self.add_members(cost + _ATTRIBUTE, f"{name}.", scope, known.attributes(value))
        if known.fields:
            self.add_members(cost + _ATTRIBUTE, f"{name}.", scope, zip(known.fields, tuple.__iter__(value)))
        elif issubclass(cls, dict):
            for index, (key, item) in enumerate(list(itertools.islice(dict.items(value), _MOST_ITEMS))):
                if id(type(item)) not in _BARREN:
                    self.add(cost + _ITEM, f"{name}[{_key(key, index)}]", scope, item)
        for base in (list, tuple, deque, set, frozenset):
            if issubclass(cls, base) and not known.fields:
                for index, item in enumerate(list(itertools.islice(base.__iter__(value), _MOST_ITEMS))):
                    if id(type(item)) not in _BARREN:
                        self.add(cost + _ITEM, f"{name}[{index}]", scope, item)


def _stack(frame: FrameType | None) -> list[FrameType]:
    """Outermost first: a caller's name for an array is more its own than a parameter's.

    Our own frames are left out. One that held itself would keep all that it had found until the next collection.
    """
    frames = []
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_HERE):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _key(key: object, index: int) -> str:
    is_plain = type(key) is str or (type(key) is int and abs(key) < 1 << 64)
    return repr(key)[:80] if is_plain else f"#{index}"


def find(classes: Iterable[type], first: Iterable[tuple[str, object]] = ()) -> Iterator[tuple[str, object]]:
    """The instances of `classes`, best names first and no name twice. The names in `first` beat any other."""
    wanted, search = {id(cls) for cls in classes}, _Search()
    for name, value in first:
        search.add(-1000, name, "", value)
    search.add_roots()
    seen: dict[int, object] = {}
    taken: set[str] = set()
    # Of this thread's own time, so that a busy machine gets the same names.
    deadline = time.thread_time() + _SECONDS
    while search.queue and len(seen) < _MOST_OBJECTS and time.thread_time() < deadline:
        cost, _, name, scope, value = heapq.heappop(search.queue)
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if wanted.isdisjoint(map(id, bases(value))):
            try:
                search.open(cost, name, scope, value)
            except (RuntimeError, TypeError, AttributeError):
                # Another thread has changed it, or it is half made.
                continue
        else:
            scoped = [f"{scope}.{name}"] if scope.isidentifier() else []
            choices = itertools.chain([name], scoped, (f"{name}-{number}" for number in itertools.count(2)))
            name = next(choice for choice in choices if choice not in taken)
            taken.add(name)
            yield name, value


def users_line() -> dict[str, Any] | None:
    """Where the user's code on this thread is, as a finding's `location`."""
    for frame in reversed(_stack(sys._getframe())):
        if not is_library(frame.f_code.co_filename):
            file, line = frame.f_code.co_filename, frame.f_lineno
            return {"file": file, "line": line, "source": linecache.getline(file, line).rstrip() or None}
    return None


def definition_line(code: CodeType) -> int:
    """A decorated function's code starts at its first decorator. This is the line of its `def`."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :][:20]
    return code.co_firstlineno + next((at for at, text in enumerate(lines) if text.lstrip().startswith("def ")), 0)
