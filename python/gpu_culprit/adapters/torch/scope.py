"""Tells the interposer where to read a thread's module, autograd node and local tensors.

It reads them at each launch by itself. A hook in Python would cost far more, and `torch.compile` would trace it.
"""

from __future__ import annotations

import ctypes
import os
import re
from ctypes import c_size_t
from types import ModuleType
from typing import Any

from ... import messages, system
from ...library import Library
from .. import Unsupported
from . import headers

_WORD = ctypes.sizeof(c_size_t)
_NODE = (
    r"struct TORCH_API Node : (std::enable_shared_from_this<Node>|c10::intrusive_ptr_target) \{.*?protected:.*?"
    r"uint64_t sequence_nr_; uint64_t topological_nr_ = 0; mutable bool has_parent_ = false; "
    r"(bool \w+ = false; ){0,7}uint64_t thread_id_ = 0;"
)
_COUNT = "intrusive_ptr_target { mutable std::atomic<uint64_t> combined_refcount_;"
_FUNCTIONS = [
    "_ZN2at15sequence_number4peekEv",
    "_ZN2at14RecordFunction15currentThreadIdEv",
    "_ZN5torch8autograd16get_current_nodeEv",
]


class Layout(ctypes.Structure):
    """`Layout` in the interposer's `torch` module is the other end."""

    _fields_ = (
        ("module_call", ctypes.py_object),
        ("functions", ctypes.c_void_p * 3),
        ("is_node_intrusive", c_size_t),
        ("tensor_types", c_size_t * 2),
        ("offsets", c_size_t * 4),
        ("home", ctypes.py_object),
    )


_layout = Layout()


def install(torch: ModuleType, interposer: Library) -> None:
    home = os.path.dirname(str(torch.__file__))
    call = getattr(torch.nn.Module, "_wrapped_call_impl", None)
    is_plain = call is not None and call.__code__.co_varnames[:3] == ("self", "args", "kwargs")
    _layout.module_call = call.__code__ if call and is_plain and not call.__code__.co_cellvars else None
    _layout.home = home + os.sep
    with messages.listed_if_it_fails("the forward lines of PyTorch's backward pass"):
        _find_autograd(home)
    with messages.listed_if_it_fails("the names of tensors in functions that have returned"):
        _find_tensors(torch)
    interposer.describe_torch(ctypes.byref(_layout))


def _find_autograd(home: str) -> None:
    code = headers.read(home, "torch/csrc/autograd/function.h") + headers.read(home, "torch/csrc/autograd/node.h")
    node = re.search(_NODE, code)
    _layout.is_node_intrusive = node is not None and "intrusive" in node.group(1)
    if node is None or (_layout.is_node_intrusive and _COUNT not in headers.read(home, "c10/util/intrusive_ptr.h")):
        raise Unsupported("this version's headers are missing, or describe autograd's nodes in an unknown way")
    library = ctypes.CDLL(os.path.join(home, "lib", system.library_file("torch_cpu")), os.RTLD_NOLOAD)
    _layout.functions[:] = [ctypes.cast(library[name], ctypes.c_void_p).value for name in _FUNCTIONS]


def _find_tensors(torch: ModuleType) -> None:
    """Looks for the known values of one tensor among its bytes."""
    tensor: Any = torch.empty(116, dtype=torch.bfloat16, device="cpu").as_strided((3, 5, 7), (35, 7, 1), 11)
    storage = tensor.untyped_storage()

    def words(address: int, count: int) -> list[int]:
        return list((c_size_t * count).from_address(address))

    inside = words(tensor._cdata, 22)
    sizes = next(at for at in range(len(inside)) if inside[at : at + 4] == [3, 3, 5, 7])
    found = inside[sizes + 6 : sizes + 9], inside[sizes + 11 : sizes + 13], inside[sizes + 13] & 0xFFFF
    if found == ([35, 7, 1], [11, 105], 15):
        implementation = words(id(tensor), 4).index(tensor._cdata)
        data = words(storage._cdata, 6).index(storage.data_ptr())
        _layout.offsets[:] = [_WORD * at for at in (implementation, inside.index(storage._cdata), sizes, data)]
        _layout.tensor_types[:] = [id(torch.Tensor), id(torch.nn.Parameter)]
