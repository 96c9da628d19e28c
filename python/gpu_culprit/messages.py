"""What an adapter can tell the supervisor. `Message` in the `diagnose` crate is the other end."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from . import library
from .adapters import Unsupported

DTYPES = frozenset(
    [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    + ["bool", "float16", "float32", "float64", "complex64", "complex128", "bfloat16"]
    + [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
)
# The journal takes no record over a mebibyte.
_LONGEST = 900_000
_BATCH = 100


class Lane(NamedTuple):
    """Where elements are: the first one's address, and each axis's extent and stride in bytes, outermost first."""

    address: int
    axes: Sequence[tuple[int, int]]


class Array(NamedTuple):
    """An array in GPU memory. Row by row, its elements come from each lane in turn; most arrays have one."""

    name: str
    dtype: str
    shape: Sequence[int]
    lanes: Sequence[Lane]
    is_weights: bool = False
    """It is a model's weights or gradients, or an optimizer's state. A large model's are not saved unasked."""

    @classmethod
    def strided(
        cls, name: str, address: int, dtype: str, itemsize: int, shape: Iterable[int], strides: Iterable[int] | None
    ) -> Array:
        """`strides` are in bytes, or `None` for rows with no gaps. A dtype not in `DTYPES` is saved as its bytes."""
        extents = [int(extent) for extent in shape]
        steps = [itemsize] * len(extents) if strides is None else [int(stride) for stride in strides]
        if strides is None:
            for axis in reversed(range(len(extents) - 1)):
                steps[axis] = steps[axis + 1] * extents[axis + 1]
        if dtype not in DTYPES:
            dtype, extents, steps = "uint8", [*extents, itemsize], [*steps, 1]
        return cls(name, dtype, extents, [Lane(address, list(zip(extents, steps)))])


class Unsaved(NamedTuple):
    """An array that cannot be saved, for the report to list."""

    name: str
    bytes: int
    why: str


def _json(value: object) -> bytes:
    # A lone surrogate, as in a file name that is not UTF-8, has no escape that the other end accepts.
    return library.encode(json.dumps(value, ensure_ascii=False))


def _tell(kind: str, body: object, wait: bool = False) -> None:
    message = _json({kind: body})
    if (interposer := library.get()) and len(message) < _LONGEST:
        (interposer.tell_slowly if wait else interposer.tell)(message, wait)


def _post(kind: str, body: object) -> None:
    """Needs no driver, and does not make this process count as one that uses CUDA."""
    flags = os.O_WRONLY | os.O_APPEND
    with suppress(KeyError, OSError), open(os.open(os.environ["CULPRIT_INBOX"], flags), "wb") as file:
        file.write(_json([os.getpid(), {kind: body}]) + b"\n")


def begin_array_scan() -> None:
    _tell("array_scan", {})


def new_arrays() -> None:
    """A scan would now find more, though nothing may have been allocated."""
    _tell("new_arrays", {})


def array(described: Array | Unsaved, found: bool = True) -> None:
    """What is `found` lasts until the next array scan. Anything else lasts until its memory is freed."""
    if isinstance(described, Unsaved):
        _tell("unsaved", described._asdict())
    else:
        _tell("array", {**described._asdict(), "lanes": [lane._asdict() for lane in described.lanes], "found": found})


def block(address: int, size: int, frames: Iterable[tuple[str, int, str]] = ()) -> None:
    """A block that a caching allocator has in use now. `frames` are files, lines and functions, innermost first.

    An allocator that can tell of each block as it goes calls the library's `block_allocated` and `block_freed`.
    """
    stack = [{"file": file, "line": max(line, 0), "function": function} for file, line, function in frames]
    _tell("block", {"address": address, "bytes": size, "frames": stack})


def segment(address: int) -> None:
    """The buffer at this address is a caching allocator's. What is in none of its blocks is not worth saving."""
    _tell("segment", address)


def internal(address: int, name: str) -> None:
    """Names the buffer at this address as the framework's own, of which only the named arrays are worth saving."""
    _tell("internal", {"address": address, "name": name})


def racy(address: int, size: int) -> None:
    """Only the framework's own code touches these bytes, and its threads race on them by design."""
    _tell("racy", {"address": address, "bytes": size})


def source(path: str, text: str, title: str | None = None) -> None:
    """The text of a file that is not on the disk, and what reports should call it in place of its path."""
    _tell("source", {"path": path, "text": text, "title": title})


def parameters(kernel: str, names: Sequence[str]) -> None:
    """Names the parameters of the kernel with this symbol. A list of the wrong length is ignored."""
    _tell("parameters", {"kernel": kernel, "names": names})


def modules(all_found: Iterable[tuple[int, str, str]]) -> None:
    """During an array scan: the `id`, the path and the class of each of PyTorch's modules."""
    for batch in _batches({"id": number, "path": path, "class": cls} for number, path, cls in all_found):
        _tell("modules", batch)


def without_storage(name: str) -> None:
    """During an array scan: a tensor that has elements and no memory."""
    _tell("without_storage", name)


def operations(key: str, steps: Iterable[dict[str, Any]]) -> None:
    """What a compiler has made kernels of. `Operation` in the `diagnose` crate says what each has."""
    for batch in _batches(steps):
        _tell("operations", {"key": key, "operations": batch})


def _batches(items: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, _BATCH)), [])


def reports_out_of_memory(file_name: str) -> None:
    """The driver's refusals to the allocator in this library are no findings: its adapter reports those that matter."""
    _tell("reports_out_of_memory", {"library": file_name})


def not_checked(what: str, why: str) -> None:
    _post("unchecked", {"what": what, "why": why})


@contextmanager
def listed_if_it_fails(what: str) -> Iterator[None]:
    """An adapter's own failure is a gap in the report, and never the program's."""
    try:
        yield
    except Unsupported as error:
        not_checked(what, str(error))
    except Exception as error:
        not_checked(what, f"gpu_culprit failed with {type(error).__name__}: {error}")


def finding(
    kind: str, message: str, *, severity: str = "error", evidence: str = "observed", **more: Any
) -> dict[str, Any]:
    """A finding as `report.json` has it."""
    return {"kind": kind, "severity": severity, "evidence": evidence, "message": message, **more}


def report(made: dict[str, Any]) -> None:
    """Adds a finding, and returns once it is printed. With no `location`, it points at the user's current line."""
    _tell("finding", made, wait=True)


def failure(made: dict[str, Any], wait: bool) -> None:
    """A check in a kernel has failed. With `wait`, which is not for a scan, this returns once it is reported."""
    _tell("failure", made, wait)
    if wait and (interposer := library.get()):
        interposer.save()


def report_without_cuda(made: dict[str, Any]) -> None:
    _post("finding", made)


def meaning(assertion: str, made: dict[str, Any]) -> None:
    """During an array scan: if the fault is a failed assert whose text holds `assertion`, it is really this finding."""
    _tell("meaning", {"assertion": assertion, "finding": made})


def size(count: int) -> str:
    """Bytes, as reports word them."""
    if count < 1 << 20:
        return f"{count:,} bytes"
    power = min((count.bit_length() - 1) // 10, 6)
    return f"{count / 1024**power:.1f} {'MGTPE'[power - 2]}iB".replace(".0 ", " ")
