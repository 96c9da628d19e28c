"""JAX's arrays by name, and as blocks of the memory that XLA reserves at its start."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .. import census, library, messages
from ..messages import Array, Unsaved
from . import numpy_types

PLATFORM = "gpu"
# JAX has no type for a model's weights. Its libraries keep them in trees of these names.
_WEIGHTS = re.compile(r"\b(params|opt_state|grads|model|optimizer)('\])?[.\[]")


def wake(jax: ModuleType) -> None:
    if library.get() is None:
        return

    def list_blocks() -> None:
        for address, size in blocks():
            messages.block(address, size)

    census.add_reader(sys.modules["jax._src.array"].ArrayImpl, read)
    census.add_step(list_blocks, before=False)


def blocks() -> Iterator[tuple[int, int]]:
    """The address and the bytes of every live array, whether or not it is in a variable."""
    # Asking for a backend by name would start it.
    for backend in list(sys.modules["jax._src.xla_bridge"]._backends.values()):
        for array in backend.live_arrays():
            for _, shard in _shards(array):
                yield shard.unsafe_buffer_pointer(), shard.on_device_size_in_bytes()


def _shards(array: Any) -> Iterator[tuple[str, Any]]:
    """Its parts on this process's GPUs, each with what to add to the array's name."""
    parts = [] if array.is_deleted() or array.size == 0 else array._arrays
    for part in parts:
        (device,) = part.sharding.device_set
        if device.platform == PLATFORM and part.sharding.memory_kind in (None, "device"):
            yield f"@{device.id}" if len(parts) > 1 else "", part


def read(name: str, array: Any) -> Iterator[Array | Unsaved]:
    for suffix, shard in _shards(array):
        shape, itemsize = shard.shape, shard.dtype.itemsize
        layout = shard._pjrt_layout._xla_layout()
        if layout.tiling() or layout.element_size_in_bits() not in (0, 8 * itemsize):
            yield Unsaved(name + suffix, shard.nbytes, "its elements are packed or tiled")
            continue
        strides, step = [0] * len(shape), itemsize
        for axis in layout.minor_to_major():
            strides[axis], step = step, step * shape[axis]
        arrays = numpy_types.arrays(name + suffix, shard.unsafe_buffer_pointer(), shard.dtype, shape, strides)
        is_weights = _WEIGHTS.search(name) is not None
        yield from (each._replace(is_weights=is_weights) if isinstance(each, Array) else each for each in arrays)
