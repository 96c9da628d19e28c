"""Where the fields of an SNode tree lie in memory.

It is all read when the tree is made. Later the C++ objects may be gone, with nothing in Python to say so.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ...messages import Lane
from . import forks

_DTYPES = {f"{name[0]}{bits}": f"{name}{bits}" for name in ("int", "uint", "float") for bits in (8, 16, 32, 64)}
_DTYPES["u1"] = "bool"


def dtype_name(dtype: Any) -> str | None:
    """NumPy's name for it. A quantised type has none."""
    return _DTYPES.get(dtype.to_string())


def itemsize(name: str | None) -> int:
    return int("".join(filter(str.isdigit, name or "")) or 8) // 8


@dataclass
class Node:
    id: int
    kind: str
    """`root`, `dense`, `pointer`, `place` and so on."""
    parent: Node | None
    extents: dict[int, int]
    """By axis, of this level alone."""
    shape: dict[int, int]
    """By axis, from the root down to here."""
    cell_bytes: int
    offset: int
    """In its parent's cell."""
    dtype: str | None = None
    name: str = ""
    expression: Any = None
    """Kept, so that no other field's takes its address."""

    def path(self) -> list[Node]:
        """From the root's child down to this node."""
        return [*self.parent.path(), self] if self.parent else []

    @property
    def cells(self) -> int:
        """In the whole tree, if every one is active."""
        return math.prod(self.shape.values())

    def obstacle(self) -> str | None:
        """Why this field's elements cannot be found by strides."""
        kind = next((node.kind for node in self.path() if node.kind not in ("dense", "place")), None)
        if kind in ("bit_struct", "quant_array") or self.dtype is None:
            return "it is a quantised field, which culprit does not decode"
        return f"it is a sparse field (under a {kind} node), which culprit does not decode" if kind else None

    def lane(self, root: int, owner: Any) -> Lane:
        """Each dense level is row-major in the order of its axes, and an axis may be split over several levels."""
        path, axes = self.path(), []
        for axis in forks.in_users_order(owner, sorted(self.shape)):
            for level in (level for level in path if level.extents.get(axis, 1) > 1):
                later = math.prod(extent for other, extent in level.extents.items() if other > axis)
                axes.append((level.extents[axis], later * level.cell_bytes))
        return Lane(root + sum(level.offset for level in path), axes)


def read_nodes(snode: Any, parent: Node | None = None) -> list[Node]:
    """The node first, and then all those under it."""
    axes = snode.get_physical_index_position()[: snode.num_active_indices()]
    shape = {axis: snode.get_shape_along_axis(index) for index, axis in enumerate(axes)}
    extents = {axis: extent // (parent.shape.get(axis, 1) if parent else 1) for axis, extent in shape.items()}
    node = Node(
        snode.id, snode.type.name, parent, extents, shape, snode.cell_size_bytes, snode.offset_bytes_in_parent_cell
    )
    if node.kind == "place":
        node.dtype, node.name, node.expression = dtype_name(snode.data_type()), snode.name(), snode.get_expr()
    return [node, *(below for index in range(snode.get_num_ch()) for below in read_nodes(snode.get_ch(index), node))]


@dataclass
class Tree:
    handle: Any
    """Taichi's `SNodeTree`."""
    address: int
    nodes: list[Node]

    def __post_init__(self) -> None:
        places = [node for node in self.nodes if node.kind == "place"]
        self.places = {node.expression.get_underlying_ptr_address(): node for node in places}
