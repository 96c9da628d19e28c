"""Explains "Out of CUDA pre-allocated memory".

Taichi reserves a pool of a fixed size, and cuts from it on the GPU. When it runs out, an assert fails in whichever
kernel asked last. What dense data needs is known exactly. What sparse fields need depends on how many cells are
active, and the kernel died while it was activating them: so that lies between the pool's size and all of them.
"""

from __future__ import annotations

import math
import os
import sys
from types import ModuleType
from typing import Any, NamedTuple

from ... import census, messages
from ...messages import size
from ..patching import Patches
from . import arrays, session
from .trees import Node, itemsize, read_nodes

_ASSERTION = "Out of CUDA pre-allocated memory"
_GIB, _PAGE = 1 << 30, 4096
_HOLDERS_SHOWN = 5
# From Taichi's runtime: a list's own bytes, a chunk of the list of a level's cells, and a node allocator's limits.
_LIST = 1_048_616 + _PAGE
_LIST_CHUNK_ENTRIES, _LIST_ENTRY, _CELLS_IN_ENTRY = 1 << 16, 64, 1024
_CHUNK_NODES, _LARGEST_CHUNK = 1 << 14, 128 << 20
# The driver needs some of the card for kernels' code and stacks.
_CARD_RESERVE = 256 << 20


class _Holder(NamedTuple):
    what: str
    least: int
    most: int
    declaration: dict[str, Any] | None = None


def install(ti: ModuleType, patches: Patches) -> None:
    census.add_step(_explain, before=False)


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _list_bytes(node: Node) -> int:
    """At most, for the list of a level's active cells that a loop over it makes."""
    containers = node.parent.cells if node.parent else 1
    entries = containers * -(-math.prod(node.extents.values()) // _CELLS_IN_ENTRY) if node.kind != "place" else 0
    return _LIST + _round_up(entries, _LIST_CHUNK_ENTRIES) * _LIST_ENTRY


def _allocator_bytes(node: Node) -> int:
    """At most, for the cells of a pointer or dynamic node."""
    if node.kind == "dynamic":
        # Python is not told the chunk size. The worst are one cell, which has a link, and nearly all of them.
        return 3 * _LIST + _LARGEST_CHUNK + node.cells * max(node.cell_bytes + 16, 2 * node.cell_bytes)
    per_chunk = _CHUNK_NODES
    while per_chunk > 1 and per_chunk * node.cell_bytes > _LARGEST_CHUNK:
        per_chunk //= 2
    chunks = -(-node.cells // per_chunk)
    # Each cell also has four bytes in the free list and in the recycled list.
    return 3 * _LIST + node.cell_bytes + chunks * (per_chunk * (node.cell_bytes + 8) + 3 * _PAGE)


def _holders(current: session.Session) -> list[_Holder]:
    trees = [tree.nodes for tree in current.live_trees()]
    # A tree that is being made has no `Tree` yet, so its fields are known by their expressions.
    if current.new_tree:
        trees.append(read_nodes(current.new_tree[0]))
    names = arrays.found_names

    def names_of(nodes: list[Node]) -> str:
        keys = [(node.expression.get_underlying_ptr_address(), node) for node in nodes if node.kind == "place"]
        found = list(dict.fromkeys(f"`{names.get(key) or node.name or f'field_{node.id}'}`" for key, node in keys))
        return ", ".join(found[:6]) + (f" and {len(found) - 6} more" if len(found) > 6 else "")

    holders = [_Holder("Taichi's own state", current.overhead, current.overhead)]
    for nodes in trees:
        is_sparse = any(node.kind not in ("root", "dense", "place") for node in nodes)
        if is_sparse:
            holders.append(_Holder("Taichi's lists of active cells", len(nodes) * _LIST, sum(map(_list_bytes, nodes))))
        for node in (node for node in nodes if node.kind in ("pointer", "dynamic")):
            under = [other for other in nodes if any(level is node for level in other.path())]
            what, largest = (
                f"{names_of(under)} ({node.cells:,} cells of a {node.kind} node)",
                arrays.largest_field(under),
            )
            line = arrays.declaration_of(current, largest) if largest else None
            holders.append(_Holder(what, 0, _allocator_bytes(node), line))
        if current.dense_in_pool:
            dense: dict[str, int] = {}
            lines = {}
            for node in (node for node in nodes if node.kind == "place" and not node.obstacle()):
                dense[names_of([node])] = dense.get(names_of([node]), 0) + node.cells * itemsize(node.dtype)
                lines[names_of([node])] = arrays.declaration_of(current, node)
            rest = max(_round_up(nodes[0].cell_bytes, _PAGE) - sum(dense.values()), 0)
            holders += [_Holder(name, count, count, lines[name]) for name, count in dense.items()]
            holders.append(_Holder("padding and pointers", rest, rest))
    if current.dense_in_pool:
        for array, known in list(current.ndarrays.items()):
            holders.append(_Holder(f"`{names.get(id(array))}`", known.bytes, known.bytes, known.declaration))
        exact = [("the ndarray that was being made", current.new_ndarray())] if current.new_ndarray else []
        numpy = sys.modules.get("numpy")
        for argument in current.call[1] if current.call and numpy else ():
            if numpy and type(argument) is numpy.ndarray:
                exact.append(("the GPU's copy of a NumPy array in this call", argument.nbytes))
        holders += [_Holder(name, count, count) for name, count in exact]
    return sorted(holders, key=lambda holder: -holder.most)


def _explain() -> None:
    current = session.current
    if current is None:
        return
    had_pool = current.pool_bytes != 0
    if current.new_tree:
        arrays.adopt_pool(current, current.new_tree[1])
    reserved, free = current.pool_bytes, current.free_bytes
    if not reserved:
        return
    if free is not None and not had_pool:
        free -= reserved
    holders = _holders(current)
    least, most = sum(holder.least for holder in holders), sum(holder.most for holder in holders)
    if least > reserved:
        needs = f"about {size(least)}" if most - least < least // 50 else f"between {size(least)} and {size(most)}"
    elif most > reserved:
        needs = f"more than that, and at most {size(most)}"
    else:
        # Taichi never takes back what a destroyed tree had, or a freed ndarray that fits no later one.
        needs, least, most = (
            f"more than that, though only {size(most)} is in use: the rest was freed and cannot be reused",
            reserved,
            2 * reserved,
        )
    notes = [f"its size comes from {current.setting}"]
    shown = [holder for holder in holders if holder.most >= max(most // 1000, 1)][:_HOLDERS_SHOWN]
    for what, low, high, line in shown:
        what += f", declared at {os.path.basename(line['file'])}:{line['line']}" if line else ""
        notes.append(f"{what}: {size(high)}" if low == high else f"{what}: up to {size(high)}, if all are active")
    if free is not None:
        notes.append(f"the card has {size(max(free, 0))} free beside the pool")
    if not current.new_tree and not current.new_ndarray:
        notes.append("this kernel only asked last: it is not at fault")
    message = f"Taichi's memory pool of {size(reserved)} is used up: the program needs {needs}"
    help = _advise(current, max(least, reserved + 1), most, None if free is None else reserved + free - _CARD_RESERVE)
    messages.meaning(_ASSERTION, messages.finding("pool-exhausted", message, notes=notes, help=help))


def _advise(current: session.Session, least: int, most: int, room: int | None) -> list[str]:
    # `to_numpy` and `from_numpy` take as much again where dense data is in the pool, and more may be made later.
    wanted = _round_up(2 * most if current.dense_in_pool else most + most // 50, _GIB // 4)
    if room is not None and least > room:
        return [
            f"no setting will do: the pool can have at most {size(max(room, 0))} on this card now",
            "make the fields smaller or their types narrower, stop the card's other users, or use a larger card",
        ]
    chosen = wanted if room is None else min(wanted, room)
    if chosen < most:
        # It is a gamble anyway, and whatever else the program allocates needs some of the card.
        chosen = max(least, chosen - chosen // 10)
    value = _gigabytes(chosen)
    advice = f"use ti.init(..., device_memory_GB={value})"
    if "fraction" in current.setting:
        advice += " in place of device_memory_fraction, which would override it"
    elif not current.setting_is_argument:
        advice += f", or set TI_DEVICE_MEMORY_GB={value}"
    users = "fields and ndarrays" if current.dense_in_pool else "sparse fields"
    later = f"{users} that the program makes later are not counted"
    if chosen < most:
        return [
            advice,
            "that is nearly all that the card has: if it is too little, fewer cells must be active",
            later,
        ]
    if room is not None and (limit := room - room // 10) > chosen:
        return [advice, f"{later}: add their sizes, or take most of the card with device_memory_GB={_gigabytes(limit)}"]
    return [advice, later]


def _gigabytes(count: int) -> str:
    return f"{math.floor(count / _GIB * 100) / 100:g}"
