"""Describes CuPy's arrays from their plain members. `__cuda_array_interface__` would call the driver."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ... import census, messages
from ...messages import Array
from .. import numpy_types


def install(cupy: ModuleType, with_blocks: bool) -> None:
    def member(array: Any, name: str) -> Any:
        """As `cupy.ndarray` has it, whatever a subclass says."""
        return getattr(cupy.ndarray, name).__get__(array)

    def read(name: str, array: Any) -> Iterator[Array]:
        if (data := member(array, "data")) is not None and data.ptr:
            layout = (member(array, each) for each in ("dtype", "shape", "strides"))
            yield from numpy_types.arrays(name, data.ptr, *layout)

    def list_blocks() -> None:
        # A view keeps the array that it is of, so the arrays that are no views cover every block.
        for array in (each for each in gc.get_objects() if issubclass(type(each), cupy.ndarray)):
            data = member(array, "data")
            if data is not None and type(data.mem) is cupy.cuda.memory.PooledMemory and member(array, "base") is None:
                is_whole = data.ptr == data.mem.ptr and data.mem.size - 512 < member(array, "nbytes") <= data.mem.size
                messages.block(data.mem.ptr, member(array, "nbytes") if is_whole else data.mem.size)

    census.add_reader(cupy.ndarray, read)
    if with_blocks:
        census.add_step(list_blocks, before=False)
