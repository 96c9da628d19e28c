"""Under `culprit check`: has Taichi check each index, and reads the verdict without making it wait.

Fields share one buffer, so no check on addresses sees an index that lands in the next field. Taichi can compile a
check of each axis, which ends the thread and leaves the first failure in its state on the GPU. `debug=True` reads that
after every task, which is most of what it costs. culprit has the failing thread post its record and wait instead, and
the supervisor then asks for an array scan, in which this words it. Taichi's own record is read only now and then, for
the kernels that could not be made to post.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import math
import os
import re
import struct
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ... import census, library, messages, variables
from ..patching import Patches
from . import arrays, asserts, forks, session
from .trees import itemsize

# A look waits for the GPU, and leaves it idle for some tens of microseconds.
_INTERVAL = 0.1
# Until there have been this many, each call gets one. The arguments of a call that fails are then still known.
_EAGER_LOOKS = 256
_NOBODY = 0xFFFFFFFF

# The bits of `--for race,init,sync,nan`, for which culprit must still rewrite the kernels itself.
_INSTRUMENTED_CHECKS = 0b11110

_FIELD = re.compile(
    r"Accessing (?:field|struct) \(S(\d+)place.*?\) of size \((.*?)\) (?:offset \((.*?)\) )?with indices \((.*?)\)"
)
_NDARRAY = re.compile(r"access to ndarray at arg (\d+).* with indices \[(.*?)\]")
_MATRIX = re.compile(r"access to a \[(.*?)\] matrix with index \[(.*?)\]")
_PLACE = re.compile(r'^File "(.*)", line (\d+), in (.*):$', re.MULTILINE)
_ACCESSOR = "(kernel=snode_"
_KERNEL = re.compile(r"kernel=(\w+?)_c\d+_\d+")

_due = 0.0
_looks = itertools.count()
_calls: dict[Any, int] = {}
"""The kernels that have been called since the last look, and how often."""
_reported: set[str] = set()
_posts_read = ctypes.c_uint64()


def install(ti: ModuleType, patches: Patches) -> None:
    if library.is_checking():
        atexit.register(_look_at_exit, os.getpid())
        census.add_pause(look)
        census.add_step(_read_posts_in_scan, before=False)
        patches.wrap(sys.modules[f"{ti.__name__}.lang.field"].SNodeHostAccessor, "__init__", _make_accessor)


def _make_accessor(original: Callable[[Any, Any], None], accessor: Any, snode: Any) -> None:
    """Python's own `field[index]` runs a kernel too. A look at once gives a bad one its line."""
    original(accessor, snode)
    shape = [snode.get_shape_along_axis(axis) for axis in range(snode.num_active_indices())]

    def watched(access: Callable[..., Any], skipped: int) -> Callable[..., Any]:
        def access_and_look(*arguments: Any) -> Any:
            result = access(*arguments)
            if not all(0 <= index < size for index, size in zip(arguments[skipped:], shape)):
                look(is_after_access=True)
            return result

        return access_and_look

    accessor.getter, accessor.setter = watched(accessor.getter, 0), watched(accessor.setter, 1)


def switch_on(ti: ModuleType) -> None:
    config = ti.lang.impl.default_cfg()
    config.check_out_of_bound = True
    # A cached kernel has the lines of whichever program compiled it first.
    config.offline_cache = False
    if forks.active is forks.QUADRANTS:
        ti.lang.impl.get_runtime().src_ll_cache = False
    if not int(os.environ["CULPRIT_CHECKS"]) & _INSTRUMENTED_CHECKS and (interposer := library.get()):
        interposer.mark_self_checked(f"{forks.active.package}_assert_format".encode())


def before_call(kernel: Any) -> None:
    _calls[kernel] = _calls.get(kernel, 0) + 1


def after_call() -> None:
    if time.monotonic() >= _due:
        look()


def _look_at_exit(owner: int) -> None:
    if os.getpid() == owner:
        look()


def _read(current: session.Session, offset: int, count: int) -> bytes:
    """Empty once the GPU has faulted. The copy waits for the kernels on the default stream."""
    room, address = ctypes.create_string_buffer(count), ctypes.c_uint64(current.runtime + offset)
    return b"" if current.interposer.driver.cuMemcpyDtoH_v2(room, address, ctypes.c_size_t(count)) else room.raw


def look(is_after_access: bool = False) -> None:
    global _due
    current = session.current
    if current is None:
        return
    what = f"{forks.active.possessive} indices"
    with messages.listed_if_it_fails(what), current.interposer.in_context(current.context):
        start = current.layout.error_message
        if current.has_streams:
            current.interposer.driver.cuCtxSynchronize()
        has_failed = any(_read(current, start + session.CODE, 8))
        _read_posts(current, wait=True)
        if has_failed:
            record = _read(current, start, session.CODE)
            current.interposer.driver.cuMemsetD8_v2(
                ctypes.c_uint64(current.runtime + start + session.CODE), 0, ctypes.c_size_t(8)
            )
            if finding := _decode(current, record, None, is_after_access):
                messages.failure(finding, wait=True)
    _calls.clear()
    if next(_looks) >= _EAGER_LOOKS:
        _due = time.monotonic() + _INTERVAL


def _read_posts_in_scan() -> None:
    if session.current:
        _read_posts(session.current, wait=False)


def _read_posts(current: session.Session, wait: bool) -> None:
    record, who = ctypes.create_string_buffer(session.CODE + 8), (ctypes.c_uint32 * 2)(_NOBODY)
    while current.interposer.next_failure(ctypes.byref(_posts_read), record, who):
        # The look that follows one of Python's own accesses knows its line.
        is_pythons = _ACCESSOR.encode() in record.value
        if not is_pythons and (finding := _decode(current, record.raw, None if who[0] == _NOBODY else list(who))):
            messages.failure(finding, wait)
        who[0] = _NOBODY


def _decode(
    current: session.Session, record: bytes, who: list[int] | None, is_after_access: bool = False
) -> dict[str, Any] | None:
    """Nothing for a check that has failed before. `who` is the block and the thread, if that is waiting."""
    template = record[: session.MESSAGE_BYTES].partition(b"\0")[0].decode(errors="replace")
    words, statement = asserts.identify(current, template)
    text = _format(words, record[session.MESSAGE_BYTES :], is_whole=statement is not None)
    # Python's accesses to one field share their message.
    if is_after_access and _ACCESSOR in template and (line := variables.users_line()):
        template += (place := f'\nFile "{line["file"]}", line {line["line"]}, in :')
        text += place
    if template in _reported:
        return None
    _reported.add(template)
    finding = _failed_assert(statement, text) if statement else _failed_check(current, text)
    if who:
        finding.update(block=[who[0], 0, 0], thread=[who[1], 0, 0])
    elif finding["kernel"]:
        finding["notes"] += _aftermath()
    return finding


def taichi_raised(kernel: Any, error: AssertionError) -> None:
    """With `debug=True` Taichi reads the verdict itself, and raises it."""
    if session.current is None or type(error).__name__ != f"{forks.active.name}AssertionError":
        return
    with messages.listed_if_it_fails(f"{forks.active.possessive} indices"):
        text, statement = asserts.identify(session.current, str(error))
        _calls.clear()
        _calls[kernel] = 1
        if statement:
            error.args = (text,)
            messages.failure(_failed_assert(statement, text.strip()), wait=True)
        elif "kernel=" in text:
            messages.failure(_failed_check(session.current, str(error).strip()), wait=True)


def _format(template: str, arguments: bytes, is_whole: bool) -> str:
    """Each argument has eight bytes. Unless it `is_whole`, the lines after the first are source text."""
    head, newline, rest = (template, "", "") if is_whole else template.partition("\n")
    offsets = iter(range(0, 8 * session.ARGUMENTS, 8))

    def value(found: re.Match[str]) -> str:
        # Taichi has one letter for both widths, and fills a narrow value up with zeros.
        word = arguments[next(offsets) :][:8]
        (number,) = struct.unpack_from({"d": "iq", "u": "IQ", "f": "fd"}[found[1]][any(word[4:])], word)
        return str(float(f"{number:.7g}") if found[1] == "f" else number)

    return re.sub(r"%([duf])", value, head) + newline + rest


def _numbers(text: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", text or "")]


def _failed_check(current: session.Session, text: str) -> dict[str, Any]:
    head = text.partition("\n")[0]
    named = _KERNEL.search(head)
    called = {} if _ACCESSOR in head else {kernel.func.__name__: kernel for kernel in _calls}
    # Kernels with the same body share their code, and so the first one's name.
    kernel = called.get(named[1] if named else "") or (next(iter(called.values())) if len(called) == 1 else None)
    name = kernel.func.__name__ if kernel else named[1] if named else None
    subject = f"`{name}`" if name else "Python code" if _ACCESSOR in head else "a kernel"
    if found := _FIELD.search(head):
        shape, offsets, indices = map(_numbers, found.group(2, 3, 4))
        finding = _bad_field(current, subject, int(found[1]), "Accessing struct" in head, shape, offsets, indices)
        if not _PLACE.search(text):
            text += _guess_place(current, finding, (named[1] if named else "", int(found[1])))
    elif found := _NDARRAY.search(head):
        finding = _bad_ndarray(current, subject, kernel, int(found[1]), _numbers(found[2]))
    elif found := _MATRIX.search(head):
        label = f"element {found[2]} of {math.prod(_numbers(found[1]))}"
        finding = messages.finding("out-of-bounds", f"{subject} indexed outside a vector or matrix", label=label)
    else:
        finding = messages.finding("device-assert", f"{subject} failed an assertion: {head}", assertion=head)
    # An inlined function's line comes after its caller's.
    stack = [{"file": file, "line": int(line), "function": function} for file, line, function in _PLACE.findall(text)]
    if not stack and kernel and not variables.is_library((code := kernel.func.__code__).co_filename):
        stack = [{"file": code.co_filename, "line": variables.definition_line(code), "function": name}]
    finding.update(kernel={"name": name} if name else None, location=stack[-1] if stack else None, stack=stack[::-1])
    notes = finding.setdefault("notes", [])
    if named and name != named[1]:
        notes.append(f"it shares its code with `{named[1]}`, which has the same body: the line is that kernel's")
    return finding


def _aftermath() -> list[str]:
    calls = sum(_calls.values())
    return [f"it happened in one of the last {calls} kernel calls, and the arrays are from after them"] * (calls > 1)


def _failed_assert(statement: asserts.Assert, text: str) -> dict[str, Any]:
    text = " ".join(text.splitlines())
    place = {"file": statement.file, "line": statement.line, "function": statement.function}
    finding = messages.finding("device-assert", f"`{statement.kernel}` failed an assertion: {text}", assertion=text)
    finding.update(kernel={"name": statement.kernel}, location=place, stack=[place], notes=[])
    return finding


def _guess_place(current: session.Session, finding: dict[str, Any], key: tuple[str, int]) -> str:
    """For a failure that came with no line: the only subscript that it can be, or else a note of them all."""
    places = [
        [*_PLACE.finditer(place)][-1] for place in current.unchecked_subscripts.get(key, ()) if _PLACE.search(place)
    ]
    lines = list(dict.fromkeys(f"{os.path.basename(found[1])}:{found[2]}" for found in places))
    if len(lines) > 1:
        finding["notes"].append(f"{forks.active.name} does not keep this index's line: it is one of {', '.join(lines)}")
    return f"\n{places[0][0]}" if len(lines) == 1 else ""


def _index(numbers: list[int]) -> str:
    return f"[{', '.join(map(str, numbers))}]"


def _hints(indices: list[int]) -> dict[str, Any]:
    if any(abs(index) >= (1 << 31) - 2 for index in indices):
        note = "an index this large is what an Inf, a NaN or a huge float becomes as an integer"
        return {"notes": [note], "topics": [{"note": 0, "topic": "possible-nan"}]}
    return {"notes": []}


def _advice(indices: list[int], starts: list[int], shape: list[int]) -> str:
    """For want of the data that the index came from, which gives better."""
    if shape and all(start - 1 <= index <= start + extent for index, start, extent in zip(indices, starts, shape)):
        return "the index is off by one: shorten the loop's range, or test a neighbour's index at the edge"
    return "find what takes the index outside the shape before you clamp it: unchecked, it lands in other data"


def _bad_field(
    current: session.Session,
    subject: str,
    node_id: int,
    is_struct: bool,
    shape: list[int],
    offsets: list[int],
    indices: list[int],
) -> dict[str, Any]:
    nodes = (node for tree in current.live_trees() for node in tree.places.values() if node.id == node_id)
    node = next(nodes, None)
    fields = list(arrays.named_fields())
    field = next((it for it in fields if any(part is node for _, part in it.components)), None)
    name = field.name if field else (node.name if node else "") or f"field_{node_id}"
    starts = offsets or [0] * len(shape)
    if field:
        shape, starts, indices = (forks.in_users_order(field.owner, each) for each in (shape, starts, indices))
    parts = [field] if field else []
    if is_struct and "." in name:
        name = name.rpartition(".")[0]
        parts = [it for it in fields if it.name.rpartition(".")[0] == name]
    element = sum(itemsize(part.dtype) for it in parts for _, part in it.components) or itemsize(
        node.dtype if node else None
    )
    flat = 0
    for index, start, extent in zip(indices, starts, shape):
        flat = flat * extent + index - start
    ranges = ", ".join(f"{start} to {start + extent - 1}" for start, extent in zip(starts, shape))
    return messages.finding(
        "out-of-bounds",
        f"{subject} indexed `{name}` at {_index(indices)}, outside its shape {_index(shape)}",
        label=f"index {_index(indices)}; valid: {_index([ranges])}",  # type: ignore[list-item]
        buffer={"name": name, "bytes": math.prod(shape) * element},
        access={"offset": max(min(flat * element, (1 << 63) - 1), -(1 << 63)), "bytes": element, "index": indices},
        **_hints(indices),
        help=[_advice(indices, starts, shape)],
    )


def _bad_ndarray(
    current: session.Session, subject: str, kernel: Any, position: int, indices: list[int]
) -> dict[str, Any]:
    passed = forks.passed_parameters(kernel) if kernel else []
    at, name = passed[position] if position < len(passed) else (None, f"argument {position + 1}")
    which = "one of its ndarrays" if kernel and at is None else f"its ndarray `{name}`"
    message, more = f"{subject} indexed {which} at {_index(indices)}, outside its shape", {}
    # An earlier call may have been given another array.
    if at is not None and current.call and current.call[0] is kernel and _calls[kernel] == 1:
        array = current.call[1][at]
        indices = forks.in_users_order(array, indices)
        variable = next((found for found, value in arrays.named_ndarrays() if value is array), name)
        which = f"`{variable}`" if variable == name else f"`{variable}` (its parameter `{name}`)"
        message = f"{subject} indexed {which} at {_index(indices)}, outside its shape {_index(list(array.shape))}"
        known = current.ndarrays.get(array) if hasattr(array, "arr") else None
        name, more = variable, {"bytes": known.bytes if known else getattr(array, "nbytes", 0)}
    return messages.finding(
        "out-of-bounds",
        message,
        label=f"index {_index(indices)}",
        buffer={"name": name, **more},
        access={"index": indices},
        **_hints(indices),
        help=[_advice(indices, [], [])],
    )
