"""Fields and ndarrays, in the shape that `to_numpy()` gives them."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from ... import census, library, messages, variables
from ...messages import Array, Lane, Unsaved
from ..patching import Patches
from . import forks, session
from .trees import Node, Tree, dtype_name, itemsize, read_nodes


class Ndarray(NamedTuple):
    address: int
    dtype: str
    shape: tuple[int, ...]
    declaration: dict[str, Any] | None

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * itemsize(self.dtype)


class Field(NamedTuple):
    """A scalar, vector or matrix field. A struct field is one of these for each member."""

    name: str
    components: list[tuple[Tree, Node]]
    element_shape: tuple[int, ...]
    owner: Any = None
    """The program's object, if a variable leads to it."""


# When the pool runs out the values are beside the point, and the arrays are large.
_SAVED_FROM_A_FULL_POOL = 64 << 20

_classes: dict[str, type] = {}
# What the array scan in progress has found a name for: nodes' ids, and ndarrays' addresses.
_named: set[int] = set()
_saved_bytes: list[int] = []
found_names: dict[int, str] = {}
"""The names that the latest array scan found, whether or not for something that is on the GPU yet: by the address of
each component's expression for a field, and by `id` for an ndarray."""


def install(ti: ModuleType, patches: Patches) -> None:
    _classes.update(field=ti.Field, struct=ti.StructField, matrix=ti.MatrixField, ndarray=ti.Ndarray)
    patches.wrap(ti.FieldsBuilder, "_finalize", _finalize)
    patches.wrap(ti.lang.impl, "create_field_member", _declare)
    for cls in (ti.ScalarNdarray, ti.VectorNdarray, ti.MatrixNdarray):
        patches.wrap(cls, "__init__", lambda *arguments, **keywords: _make_ndarray(ti, *arguments, **keywords))
    if forks.active is forks.QUADRANTS:
        variables.WRAPPED[id(ti.Tensor)] = "_impl"
        for cls in (sys.modules["quadrants.lang.field"].SNodeHostAccessor, ti.lang._ndarray.NdarrayHostAccessor):
            patches.wrap(cls, "__init__", _make_accessor)
    census.add_step(_named.clear, before=True)
    census.add_step(_saved_bytes.clear, before=True)
    census.add_step(found_names.clear, before=True)
    census.add_reader(ti.Field, _read_field)
    census.add_reader(ti.Ndarray, _read_ndarray)
    census.add_step(_tell_of_the_rest, before=False)


def _make_accessor(original: Callable[..., None], accessor: Any, *arguments: Any, **keywords: Any) -> None:
    original(accessor, *arguments, **keywords)
    accessor.getter, accessor.setter = (functools.partial(_access, it) for it in (accessor.getter, accessor.setter))


def _access(original: Callable[..., Any], *arguments: Any) -> Any:
    """Quadrants keeps the buffers that its first launch allocates for arguments, and that may be Python's `x[i]`."""
    current = session.current
    if current is None or current.has_accessed:
        return original(*arguments)
    current.has_accessed = True
    with current.interposer.observe_calls() as observed:
        result = original(*arguments)
    for address, _ in observed.allocations:
        messages.internal(address, "a call's arguments")
    return result


def _declare(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    members = original(*arguments, **keywords)
    with messages.listed_if_it_fails(f"the lines of some of {forks.active.possessive} fields"):
        if (current := session.current) and (line := variables.users_line()):
            for member in (member for member in members if member is not None):
                current.declarations[member.ptr.get_underlying_ptr_address()] = line
    return members


def declaration_of(current: session.Session, node: Node) -> dict[str, Any] | None:
    return current.declarations.get(node.expression.get_underlying_ptr_address())


def largest_field(nodes: list[Node]) -> Node | None:
    places = (node for node in nodes if node.kind == "place")
    return max(places, key=lambda node: node.cells * itemsize(node.dtype), default=None)


def _finalize(original: Callable[..., Any], builder: Any, *arguments: Any, **keywords: Any) -> Any:
    current = session.current
    if current is None:
        return original(builder, *arguments, **keywords)
    # Taichi makes the tree when something first needs it, and that line is innocent of what the tree's kernels do.
    with messages.listed_if_it_fails(f"the lines of some of {forks.active.possessive} fields"):
        largest = largest_field(read_nodes(builder.ptr)) if current.dense_in_pool else None
        if largest and (line := declaration_of(current, largest)):
            current.interposer.name_launches(
                f"{forks.active.alias}.field".encode(), library.encode(line["file"]), line["line"]
            )
    try:
        with current.allocating(), current.interposer.observe_calls() as observed:
            current.new_tree = builder.ptr, observed
            handle = original(builder, *arguments, **keywords)
    finally:
        current.interposer.name_launches(None, None, 0)
        current.new_tree = None
    with messages.listed_if_it_fails(f"some of {forks.active.possessive} fields"):
        adopt_pool(current, observed)
        # Taichi does not say where a tree is, but the last thing that it does is to zero it.
        for address, _ in observed.fills[-1:]:
            current.trees.append(Tree(handle, address, read_nodes(builder.ptr)))
            if not current.dense_in_pool:
                messages.internal(address, f"{forks.active.possessive} fields")
        current.measure_card()
    messages.new_arrays()
    return handle


def adopt_pool(current: session.Session, observed: Any) -> None:
    """The first sparse tree makes the pool, before its own root."""
    if not current.pool_bytes and len(observed.allocations) > 1:
        current.adopt_pool(*observed.allocations[0])


def _make_ndarray(ti: ModuleType, original: Callable[..., None], array: Any, *arguments: Any, **keywords: Any) -> None:
    current = session.current
    if current is None:
        return original(array, *arguments, **keywords)
    current.new_ndarray = lambda: _bytes_asked(ti, inspect.signature(original).bind(array, *arguments, **keywords))
    try:
        with current.allocating():
            original(array, *arguments, **keywords)
    finally:
        current.new_ndarray = None
    with messages.listed_if_it_fails(f"some of {forks.active.possessive} ndarrays"):
        address = ti.lang.impl.get_runtime().prog.get_ndarray_data_ptr_as_int(array.arr)
        line = variables.users_line() if current.dense_in_pool else None
        current.ndarrays[array] = Ndarray(
            address, dtype_name(array.dtype) or "uint8", tuple(array.arr.total_shape()), line
        )
    messages.new_arrays()


def _bytes_asked(ti: ModuleType, call: inspect.BoundArguments) -> int:
    given = call.arguments
    count: int = math.prod(given.get("arr_shape", given.get("shape", ()))) * given.get("n", 1) * given.get("m", 1)
    return count * itemsize(dtype_name(ti.lang.util.cook_dtype(given["dtype"])))


def fields_of(name: str, field: Any) -> Iterator[Field]:
    """Also its gradients. A field from before the last `ti.init`, or one that is not yet placed, gives none."""
    members, current = vars(field), session.current
    if issubclass(type(field), _classes["struct"]):
        for key, member in members["field_dict"].items():
            yield from fields_of(f"{name}.{key}", member)
        return
    trees = current.live_trees() if current else []
    keys = [each.ptr.get_underlying_ptr_address() for each in members.get("vars", ())]
    components = [(tree, tree.places[key]) for key in keys for tree in trees if key in tree.places]
    if components and len(components) == len(keys):
        element: tuple[int, ...] = ()
        if issubclass(type(field), _classes["matrix"]):
            element = (members["n"],) if members["m"] == 1 else (members["n"], members["m"])
        yield Field(name, components, element, field)
    for key in ("grad", "dual"):
        if members.get(key) is not None:
            yield from fields_of(f"{name}.{key}", members[key])


def named_fields() -> Iterator[Field]:
    for name, field in census.find([_classes["field"]]):
        yield from fields_of(name, field)


def _note_names(name: str, field: Any) -> None:
    members = vars(field)
    if issubclass(type(field), _classes["struct"]):
        for key, member in members["field_dict"].items():
            _note_names(f"{name}.{key}", member)
        return
    for each in members.get("vars") or ():
        found_names.setdefault(each.ptr.get_underlying_ptr_address(), name)
    for key in (key for key in ("grad", "dual") if members.get(key) is not None):
        _note_names(f"{name}.{key}", members[key])


def named_ndarrays() -> Iterator[tuple[str, object]]:
    return census.find([_classes["ndarray"]])


def _read_field(name: str, value: Any) -> Iterator[Array | Unsaved]:
    _note_names(name, value)
    for field in fields_of(name, value):
        ids = {node.id for _, node in field.components}
        if not ids <= _named:
            _named.update(ids)
            yield from _describe(field)


def _describe(field: Field) -> Iterator[Array | Unsaved]:
    name, components, element, owner = field
    (tree, first), nodes = components[0], [node for _, node in components]
    obstacle = next(filter(None, (node.obstacle() for node in nodes)), None)
    if obstacle or first.dtype is None:
        yield Unsaved(name, sum(node.cells * itemsize(node.dtype) for node in nodes), obstacle or "")
    elif all(other is tree and node.dtype == first.dtype for other, node in components):
        shape = [first.shape[axis] for axis in forks.in_users_order(owner, sorted(first.shape))]
        yield _if_worth_saving(
            Array(name, first.dtype, [*shape, *element], [node.lane(tree.address, owner) for node in nodes])
        )
    else:
        for index, component in enumerate(components):
            yield from _describe(Field(f"{name}[{index}]", [component], (), owner))


def _if_worth_saving(array: Array) -> Array | Unsaved:
    if session.current and session.current.is_taking_from_pool:
        count = math.prod(array.shape) * itemsize(array.dtype)
        if sum(_saved_bytes) + count > _SAVED_FROM_A_FULL_POOL:
            return Unsaved(array.name, count, "it is large, and its values have no part in the pool's running out")
        _saved_bytes.append(count)
    return array


def _read_ndarray(name: str, value: Any) -> Iterator[Array | Unsaved]:
    known = session.current.ndarrays.get(value) if session.current else None
    if known and known.address not in _named:
        _named.add(known.address)
        found_names[id(value)] = name
        packed = Array.strided(name, known.address, known.dtype, itemsize(known.dtype), known.shape, None)
        axes = forks.in_users_order(value, list(packed.lanes[0].axes))
        yield _if_worth_saving(Array(name, packed.dtype, [extent for extent, _ in axes], [Lane(known.address, axes)]))
        if (gradient := vars(value).get("grad")) is not None:
            yield from _read_ndarray(f"{name}.grad", gradient)


def _tell_of_the_rest() -> None:
    """What no variable leads to, such as a field that only a kernel's closure holds."""
    if (current := session.current) is None:
        return
    for tree in current.live_trees():
        for node in (node for node in tree.places.values() if node.id not in _named):
            for each in _describe(Field(node.name or f"field_{node.id}", [(tree, node)], ())):
                messages.array(each)
    for number, array in enumerate(list(current.ndarrays), 1):
        for each in _read_ndarray(f"ndarray_{number}", array):
            messages.array(each)
