"""What is known of Taichi's use of the GPU, from one `ti.init` to the next."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ... import messages, variables
from ...library import Library, ObservedCalls
from .. import Unsupported
from . import forks

if TYPE_CHECKING:
    from .arrays import Ndarray
    from .asserts import Assert
    from .trees import Tree


# The record of a failed check has a message, its arguments, a lock, and then a code of eight bytes.
MESSAGE_BYTES, ARGUMENTS = 2048, 32
CODE = MESSAGE_BYTES + 8 * ARGUMENTS + 8
_PAGE = 4096


@dataclass
class Session:
    interposer: Library
    context: int
    layout: forks.RuntimeLayout
    runtime: int
    """The address of Taichi's own state on the GPU."""
    dense_in_pool: bool
    """Whether dense fields and ndarrays come out of the pool too, as in 1.6 or on a card with no memory pools."""
    overhead: int
    """The bytes of the pool that Taichi takes for itself."""
    setting: str
    """Where the pool's size came from, in words."""
    setting_is_argument: bool
    pool_bytes: int = 0
    """Zero until there is a pool."""
    free_bytes: int | None = None
    """The card's, when Taichi last took any."""
    trees: list[Tree] = field(default_factory=list)
    ndarrays: weakref.WeakKeyDictionary[Any, Ndarray] = field(default_factory=weakref.WeakKeyDictionary)
    new_tree: tuple[Any, ObservedCalls] | None = None
    """The root of the tree that Taichi is making now, and what it has allocated for it so far."""
    new_ndarray: Callable[[], int] | None = None
    """Gives the bytes of the ndarray that it is making now."""
    is_taking_from_pool: bool = False
    """Taichi is cutting a tree or an ndarray from the pool, and all earlier work ended well: a fault is the pool's."""
    declarations: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The user's line that made each component of a field, by the address of its expression."""
    asserts: list[Assert] = field(default_factory=list)
    """The program's `assert` statements, by the number that each one's message has been given."""
    call: tuple[Any, tuple[Any, ...]] | None = None
    """The kernel that is being called now, with its arguments."""
    labels: dict[Any, tuple[bytes, bytes, int, bytes | None]] = field(default_factory=dict)
    """By compiled kernel."""
    loops: dict[Any, list[str]] = field(default_factory=dict)
    """By compiled kernel, until it has a label."""
    has_accessed: bool = False
    """Whether Python has read or written an element yet."""
    has_streams: bool = False
    """Whether a kernel has been launched on a stream of the program's own."""
    unchecked_subscripts: dict[tuple[str, int], dict[str, None]] = field(default_factory=dict)
    """By kernel and node: the places, in Taichi's words, of the subscripts whose failure would have no line."""

    def live_trees(self) -> list[Tree]:
        self.trees = [tree for tree in self.trees if not tree.handle.destroyed]
        return self.trees

    def adopt_pool(self, address: int, size: int) -> None:
        self.pool_bytes = size
        messages.internal(address, f"{forks.active.possessive} memory pool")

    @contextmanager
    def allocating(self) -> Iterator[None]:
        """Taichi waits for the GPU when it cuts dense data from the pool, so one more wait before costs nothing."""
        if self.dense_in_pool:
            with self.interposer.in_context(self.context):
                self.is_taking_from_pool = self.interposer.driver.cuStreamSynchronize(None) == 0
        try:
            yield
        finally:
            self.is_taking_from_pool = False

    def measure_card(self) -> None:
        """After a fault the driver no longer says."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if self.interposer.driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0:
            self.free_bytes = free.value


current: Session | None = None


def begin(
    ti: ModuleType, version: tuple[int, ...], interposer: Library, observed: ObservedCalls, settings: dict[str, Any]
) -> None:
    """`observed` is what `ti.init` allocated: Taichi's state, and then the pool unless that is made on demand."""
    global current
    config, layout = ti.lang.impl.current_cfg(), forks.active.layouts[version]
    if forks.active is forks.QUADRANTS:
        current = _begin_quadrants(layout, interposer, observed)
        return
    (state, state_bytes), *pool = [(address, size) for address, size in observed.allocations if size > 4096]
    shared = version == (1, 6)
    name = "device_memory_fraction" if config.device_memory_fraction else "device_memory_GB"
    value, variable, line = f"{getattr(config, name):g}", f"TI_{name.upper()}", variables.users_line()
    if name in settings:
        place = f" at {os.path.basename(line['file'])}:{line['line']}" if line else ""
        setting = f"{name}={value}, given to ti.init{place}"
    else:
        setting = (
            f"{variable}={value} in the environment" if os.environ.get(variable) else f"Taichi's default, {name}=1"
        )
    # A mebibyte of temporaries, the runtime's structure, and 20 bytes of random state for each thread.
    overhead = (1 << 20) + (40 << 10) + 20 * config.saturating_grid_dim * config.max_block_dim if shared else 0
    current = Session(
        interposer,
        interposer.current_context(),
        layout,
        state + layout.start,
        shared or bool(pool),
        overhead,
        setting,
        name in settings,
    )
    messages.internal(state, "Taichi's runtime")
    # A failed index check looks at the code of the last failure before it takes the lock.
    messages.racy(current.runtime + layout.error_message, CODE + 8)
    for address, size in [(state, state_bytes)] if shared else pool:
        current.adopt_pool(address, size)
    current.measure_card()


def _begin_quadrants(layout: forks.RuntimeLayout, interposer: Library, observed: ObservedCalls) -> Session:
    """It zeroes its state, whose last page is the result buffer. Its random state has an allocation of its own."""
    runtime, size = max(observed.fills, key=lambda fill: fill[1])
    # Its releases come often, and a wrong offset would have culprit write into the wrong member.
    pointer, address = ctypes.c_uint64(), ctypes.c_uint64(runtime + layout.result_buffer)
    interposer.driver.cuMemcpyDtoH_v2(ctypes.byref(pointer), address, ctypes.c_size_t(8))
    if pointer.value != runtime + size - _PAGE:
        raise Unsupported("this release of Quadrants lays out its state on the GPU in a way that culprit does not know")
    large = [address for address, count in observed.allocations if count > 2 * _PAGE]
    for start, _ in observed.allocations:
        messages.internal(start, "Quadrants' runtime")
    messages.racy(runtime + layout.error_message, CODE + 8)
    return Session(interposer, interposer.current_context(), layout, runtime, len(large) > 2, 0, "", False)


def end() -> None:
    global current
    current = None
