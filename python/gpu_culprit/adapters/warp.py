"""NVIDIA Warp: arrays by name, in the shape that `numpy()` gives them."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .. import census
from ..messages import Array
from . import Unsupported, numpy_types, version_of


def wake(wp: ModuleType) -> None:
    if not hasattr(wp, "get_cuda_devices"):
        return  # It is some other module of this name.
    if version_of(wp)[:1] != (1,):
        raise Unsupported(f"culprit knows Warp 1, and this is {wp.__version__}")
    census.add_reader(wp.array, _read)


def _read(name: str, array: Any) -> Iterator[Array]:
    """An array that only annotates a parameter has no memory."""
    members = object.__getattribute__(array, "__dict__")
    if members.get("ptr") and members["device"].is_cuda:
        yield from _describe(name, members["ptr"], members["dtype"], members["shape"], members["strides"])
        if members.get("_grad") is not None:
            yield from _read(f"{name}.grad", members["_grad"])


def _describe(name: str, address: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Iterator[Array]:
    if hasattr(dtype, "numpy_dtype"):
        yield from numpy_types.arrays(name, address, sys.modules["numpy"].dtype(dtype.numpy_dtype()), shape, strides)
        return
    # A vector, a matrix, a quaternion or a transform has its components packed.
    scalar, inner = getattr(dtype, "_wp_scalar_type_", dtype), getattr(dtype, "_shape_", ())
    itemsize = ctypes.sizeof(scalar._type_)
    steps = [step for _, step in Array.strided("", 0, "uint8", itemsize, inner, None).lanes[0].axes]
    yield Array.strided(name, address, scalar.__name__, itemsize, [*shape, *inner], [*strides, *steps])
