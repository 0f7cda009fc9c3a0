"""What the passes decide and the writer carries out. It is plain data, and holds no part of the IR."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ... import ir
from .machine import Machine

LINE = 64
"""The bytes in a cache line."""
MAX_ITEMS = 64
"""In a block, so that a mask fits an integer."""


class VectorLayout(NamedTuple):
    """A *block* of items runs at once. They fill its *parts*, one register each, in order and x fastest."""

    lanes: int = 0
    """In a part. With 0, a block is one item and all code is scalar."""
    shape: tuple[int, int, int] = (1, 1, 1)
    spans_rows: bool = False
    """Whether a block is no box, but runs on through the ends of a group's rows."""
    is_sub_group: bool = False
    """Whether a block must be one of the kernel's sub-groups."""
    refills: bool = False
    """Whether a lane takes another item when its own has left the main loop."""
    flattens: bool = False
    """Whether a lane starts the outer loop's next trip when it has left the inner loop."""
    waterfall: bool = False
    """Whether the lanes that would walk the same data in a loop take turns with the others."""
    looks_ahead: bool = False
    """Whether scalar code prefetches its gathers."""

    @property
    def items(self) -> int:
        return math.prod(self.shape)

    @property
    def parts(self) -> int:
        return self.items // max(self.lanes, 1)


@dataclass
class Schedule:
    """The defaults give the plainest code. Nodes are numbered by `ir.walk`, and buffers by `ir.buffers`."""

    machine: Machine
    axes: tuple[int, ...] = (0, 1, 2)
    """Which axis of the kernel each of the launch's has become."""
    layouts: list[VectorLayout] = field(default_factory=list)
    """One for each region."""
    rivals: list[list[VectorLayout]] = field(default_factory=list)
    """Other such lists, which the cost model cannot rule out."""
    few_items: int = 0
    """If not 0, scalar code can only win up to so many, where vectors would leave threads without work."""
    remainder: VectorLayout | None = None
    """If the region has a speculative copy for whole blocks, the layout for the other blocks."""
    team_lanes: int = 0
    """If the kernel has teams, each is one block, with so many lanes in a part."""
    has_barriers: bool = False
    """Whether private arrays must last from region to region."""

    # The estimates that the thread pool is given
    cycles: float = 0
    """For one vector of items."""
    item_cycles: float = 0
    """For one item in scalar code, if the kernel has no group and that has been estimated."""
    is_guess: bool = False
    """Whether some loop's length is unknown."""
    group_vectors: int = 1

    # The tiles of a kernel with no group and several axes
    tiles: Literal["rows", "squares", "strips"] = "rows"
    tile_blocks: int = 1
    """How many blocks "rows" aim for."""
    is_downward: bool = False
    """Whether tiles follow each other along y, since they load the same columns."""

    # Caches
    aligned_store: tuple[int, int] | None = None
    """The store whose cache lines blocks and strips line up with, and its stride."""
    peels: bool = False
    """Whether a long row starts with a partial block, to that end."""
    streamed: tuple[int, ...] = ()
    """The buffers whose stores bypass the cache, in a launch of `streaming_items` or more."""
    streaming_items: int = 0
    prefetches: bool = False
    prefetched_in_loops: tuple[int, ...] = ()
    """Only these loads in loops are. All accesses outside loops are."""
    looked_ahead: dict[int, int] = field(default_factory=dict)
    """The gathers of scalar code that are prefetched, each with the load of its index."""

    # Instructions
    privatised: dict[int, str] = field(default_factory=dict)
    """The buffers that threads may accumulate in copies of, with their atomic operations."""
    updates: dict[int, int] = field(default_factory=dict)
    """About how many of those operations an item makes on each."""
    atomic_scope: int | None = None
    """If the kernel changes global memory atomically, which parameter says who else may."""
    lookups: dict[int, int] = field(default_factory=dict)
    """The loads from a table that is kept in registers, with its length."""
    butterflies: tuple[int, ...] = ()
    """The accesses that are likely to be at `lane ^ k`."""
    transposes: bool = False
    """Whether a load that is contiguous along y is made by columns, in a block of several rows."""
    estimates_roots: bool = False
    guesses_strides: bool = False
    unrolls: bool = False
    vectorises_loops: bool = False
    """Whether LLVM is to optimise the code, which vectorises and unrolls along each item's own loops."""


class Scheduled(NamedTuple):
    """All that the code depends on."""

    kernel: ir.Kernel
    """An `ir.Declare`, then code that runs once for a group, with the regions in it. With no group, one."""
    schedule: Schedule
    rivals: tuple["Scheduled", ...] = ()
    """The same kernel with other layouts, for `finish`. All take the same arguments, and do the same."""
