"""Choosing, from a kernel's accesses, the shape of its groups and the items of each thread."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelinterface import Dim3

from ... import ir
from ...analysis.liveness import Liveness
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial
from ...analysis.strides import AXES
from ...lowered.device import Device
from ...lowered.grid import WARP, ThreadTiling
from ...signature import Facts, Source, exact, fixed
from ..division import exact_int
from .coarsening_plan import CoarseningPlan
from .geometry import EXTENTS, PADDED, total

MAX_GROUP, SMALL_GROUP = 256, 128
_X, _Y, _Z = range(3)
# What one thread's items may add up to. More code compiles slowly, and more loads cost registers.
_MAX_NODES = 1600
_MAX_LOADS = 64
_MAX_PRIVATE_BYTES = 256
_MAX_CARRIED_BYTES = 384
_MAX_ITEMS = 16
# An item that does more hides its own loads, and needs its registers.
_LIGHT_WORK = 200
_WORK = {"div": 12, "sqrt": 12, "unlikely": 4, "read": 0, "assign": 0, "element": 0}
VECTOR_BYTES = 16
_STRUCT_BYTES = 32
_ROWS = 4
_LANES = 16
# Along a shorter axis, too many threads would hold the range's end.
_SHORTEST = (4 * WARP, 16, 16)


class _GlobalAccess(NamedTuple):
    node: ir.Load | ir.Store
    type: ir.Type
    axes: int
    """Those that its offset depends on."""
    is_smooth: bool
    unit_axis: int | None
    """Along which neighbouring items have neighbouring elements."""
    rest: Polynomial
    """The offset less that axis's id."""
    in_loop: bool


class Tuner:
    """Tunes a kernel that never looks at its group."""

    def __init__(self, kernel: ir.Kernel, facts: Facts, device: Device) -> None:
        self.kernel, self.facts, self.device = kernel, facts, device
        self.rank = len(kernel.extents)
        self.plan, self.offsets = CoarseningPlan(kernel, AXES), Offsets()
        self.strides = self.plan.strides
        self.accesses = list(self._find_accesses(kernel.body, in_loop=False))
        self.unit_axes = {access.unit_axis for access in self.accesses} - {None}

    def for_gpu(self) -> tuple[ThreadTiling | None, dict[ir.Node, int]]:
        """For a launch with items to spare. Also gives the accesses to make vectors, with their axes."""
        most = self._most_items()
        for items, spacing in self._candidates() if most > 1 else ():
            tiling = ThreadTiling(_shrink(items, most), spacing, self.gpu_group())
            if not _runs_loops_alone(self.kernel.body, CoarseningPlan(self.kernel, tiling.axes)):
                return tiling, self._vectors(tiling)
        return None, {}

    def for_caches(self) -> ThreadTiling | None:
        """For a CPU, whose driver makes vectors along x: several rows, where they load the same things."""
        if self.rank == 1 or self.unit_axes - {_X} or not self._rows_share():
            return None
        rows = ThreadTiling(_along(_Y, _ROWS), group=Dim3(WARP, 8, 1))
        fits = self.device.vectorises_loops and self._most_items() >= _ROWS
        fits = fits and self.facts.at_least(EXTENTS[_Y], _SHORTEST[_Y])
        return (
            rows
            if fits and not _runs_loops_alone(self.kernel.body, CoarseningPlan(self.kernel, rows.axes))
            else None
        )

    def for_vectors(self) -> ThreadTiling | None:
        """For a CPU whose driver makes no vectors across a loop, and poor ones under a guard.

        Its LLVM does make them of the same operation on a thread's adjacent items.
        """
        if self.device.vectorises_loops or not self.facts.at_least(EXTENTS[_X], 2 * _LANES):
            return None
        hot = list(ir.walk(self.kernel.body, closed=ir.Unlikely))
        lanes = min(_LANES, 1 << (_MAX_NODES // len(hot)).bit_length() >> 1) if hot else 0
        tiling = ThreadTiling(_along(_X, lanes), group=Dim3(64, 1, 1) if self.rank == 1 else Dim3(16, 4, 1))
        plan = CoarseningPlan(self.kernel, 1 << _X)
        if lanes < _ROWS or self._is_serial(hot) or _runs_loops_alone(self.kernel.body, plan):
            return None
        if any(isinstance(node, ir.Loop | ir.For) for node in hot):
            return tiling
        streams = all(access.unit_axis == _X for access in self.accesses if access.axes & 1 << _X)
        is_plain = streams and lanes == _LANES and not plan.serial and not plan.splits
        return tiling if is_plain and self.rank > 1 and self.facts.at_least(PADDED, 1) else None

    def _find_accesses(self, block: ir.Block, in_loop: bool) -> Iterator[_GlobalAccess]:
        for node in block:
            if isinstance(node, ir.Load | ir.Store) and node.buffer.space is ir.Space.GLOBAL:
                _, axes, is_smooth = self.strides[node.args[0]]
                yield _GlobalAccess(node, node.type, axes, is_smooth, *self._unit_axis(node.args[0]), in_loop)
            for nested in node.blocks:
                yield from self._find_accesses(nested, in_loop or isinstance(node, ir.Loop | ir.For))

    def _unit_axis(self, offset: ir.Value) -> tuple[int | None, Polynomial]:
        for id, factor in self.offsets.coefficients(offset).items():
            if factor == 1 and isinstance(id, ir.Id):
                rest = self.offsets[offset] - self.offsets[id]
                if not any(self.strides[self.offsets.values[a]].axes >> id.axis & 1 for a in rest.atoms):
                    return id.axis, rest
        return None, self.offsets[offset]

    # Groups

    def _rows_share(self) -> bool:
        return any(a.in_loop and a.unit_axis == _X and not a.axes >> _Y & 1 for a in self.accesses)

    def cpu_group(self) -> Dim3 | None:
        """Tiles, where rows would evict what they share."""
        if self.rank == 1:
            return None
        if across := self.unit_axes - {_X}:
            return Dim3(16, 64, 1) if _Y in across else Dim3(16, 1, 64)
        if self._rows_share():
            return Dim3(WARP, 16, 1)
        # Fewer groups start sooner, but are not worth a guard that the launch could do without.
        return Dim3(MAX_GROUP, _ROWS, 1) if self.facts.at_least(PADDED, 1) else None

    def gpu_group(self) -> Dim3:
        if self.rank == 1:
            # Where registers limit a multiprocessor's threads, smaller groups leave fewer of them unused.
            return Dim3(SMALL_GROUP if work(self.kernel.body) > _LIGHT_WORK else MAX_GROUP, 1, 1)
        if across := self.unit_axes - {_X}:
            # A warp must cover whole sectors of memory along each axis that some array runs along.
            x = 16 if _X in self.unit_axes else 1
            return Dim3(x, MAX_GROUP // x, 1) if _Y in across else Dim3(min(max(x, 4), 8), 1, WARP)
        if any(access.in_loop and access.unit_axis == _X for access in self.accesses):
            # Rows that load the same things should be in one group, and other rows should be long.
            return Dim3(16, MAX_GROUP // 16, 1) if self._rows_share() else Dim3(MAX_GROUP, 1, 1)
        if _runs_loops_alone(self.kernel.body, self.plan):
            # The items of a compact warp leave their loops at closer times.
            return Dim3(8, MAX_GROUP // 8, 1)
        loaded = [access.node.buffer for access in self.accesses if isinstance(access.node, ir.Load)]
        rows = 2 if len(set(loaded)) < len(loaded) else 1
        return Dim3(MAX_GROUP // rows, rows, 1)

    # Items

    def _most_items(self) -> int:
        nodes = list(ir.walk(self.kernel.body, closed=ir.Unlikely))
        if self._is_serial(nodes) or self._moves_structs():
            return 1
        loads = sum(isinstance(access.node, ir.Load) and access.axes != 0 for access in self.accesses)
        private = sum(
            b.length * b.element.size for b in ir.buffers(self.kernel) if b.space is ir.Space.PRIVATE
        )
        limits = [(_MAX_NODES, len(nodes)), (_MAX_LOADS, loads), (_MAX_PRIVATE_BYTES, private)]
        if self.device.gpu:
            limits.append((_MAX_CARRIED_BYTES, _carried_bytes(self.kernel.body, nodes)))
            # Nothing waits for an update, so an item with several keeps enough in flight.
            limits.append((_MAX_ITEMS, sum(node.effects.atomic for node in nodes) ** 2))
        return min(_MAX_ITEMS, *(limit // max(each, 1) for limit, each in limits))

    def _is_serial(self, hot: list[ir.Node]) -> bool:
        # Only in a plain access can each item be given a private array of its own.
        shares = any(buffer.space is ir.Space.PRIVATE for buffer in ir.summarise(self.kernel.body).opaque)
        return shares or not self.accesses or any(node.effects.reports or node.effects.orders for node in hot)

    def _candidates(self) -> Iterator[tuple[Dim3, int]]:
        """The items and their spacing, best first."""
        widest = max((access.type.size for access in self.accesses if access.axes & 1), default=4)
        count = VECTOR_BYTES // widest
        rows = self._row_axis()
        has_x = self.facts.at_least(EXTENTS[_X], _SHORTEST[_X])
        adjacent = has_x and self._adjacent_pays(count)
        x, spacing = (count, 1) if adjacent else (min(max(count, _ROWS), 8), WARP)
        if rows is not None:
            branches_on_x = any(self.strides[branch.args[0]].axes & 1 for branch in self._index_branches())
            is_product = self._shares_loads(_X, rows) and self._shares_loads(rows, _X)
            both = is_product or (adjacent and rows in self.unit_axes)
            if has_x and both and not branches_on_x:
                yield _along(rows, _ROWS)._replace(x=x), spacing
            if _X not in self.unit_axes and self.unit_axes and has_x:
                yield Dim3(_ROWS, 1, 1), 1
            if not adjacent or branches_on_x or self._shares_loads(rows):
                yield _along(rows, max(min(count, 8), _ROWS)), 1
        if has_x and (self._shares_loads(_X) or self._waits_for_memory(adjacent)):
            yield Dim3(x, 1, 1), spacing

    def _waits_for_memory(self, adjacent: bool) -> bool:
        """Whether more loads in flight, or wider ones, may repay a thread's further registers."""
        loops = any(node.effects.repeats for node in ir.walk(self.kernel.body, closed=ir.If))
        if loops and not any(access.in_loop for access in self.accesses):
            return False
        return adjacent or work(self.kernel.body) <= _LIGHT_WORK

    def _row_axis(self) -> int | None:
        axes = sorted(range(1, self.rank), key=lambda axis: axis not in self.unit_axes)
        return next((axis for axis in axes if self.facts.at_least(EXTENTS[axis], _SHORTEST[axis])), None)

    def _index_branches(self) -> list[ir.Node]:
        return [branch for branch in self.plan.speculated if not isinstance(branch, ir.Unlikely)]

    def _shares_loads(self, axis: int, other: int | None = None) -> bool:
        """Whether a loop loads something that is the same for neighbours along `axis`, but not `other`."""
        shared = (a for a in self.accesses if a.in_loop and not a.axes >> axis & 1)
        return any(other is None or access.axes >> other & 1 for access in shared)

    def _moves_structs(self) -> bool:
        """Then one item has enough in flight, and more would only push its cache lines out."""
        is_wide = sum(access.type.size for access in self.accesses if access.axes) >= _STRUCT_BYTES
        return is_wide and not self.unit_axes and not any(access.in_loop for access in self.accesses)

    def _adjacent_pays(self, count: int) -> bool:
        """Only if all that streams along x can go as vectors: else warps would skip over elements."""
        regular = [a for a in self.accesses if a.axes & 1 and a.is_smooth]
        streams = [access for access in regular if access.unit_axis in (_X, None)]
        return bool(streams) and all(a.unit_axis == _X for a in streams) and self._aligned(streams, count)

    def _vectors(self, tiling: ThreadTiling) -> dict[ir.Node, int]:
        vectors: dict[ir.Node, int] = {}
        for axis, count in enumerate(tiling.items):
            along = [access for access in self.accesses if access.unit_axis == axis]
            if along and count > 1 and (axis != _X or tiling.spacing == 1) and self._aligned(along, count):
                vectors.update((access.node, axis) for access in along)
        return vectors

    def _aligned(self, accesses: list[_GlobalAccess], count: int) -> bool:
        rests = [(access.node, access.rest) for access in accesses]
        return ir.LoadVector in self.device.nodes and are_aligned(self.facts, self.offsets, rests, count)


def are_aligned(
    facts: Facts,
    offsets: Offsets,
    accesses: Sequence[tuple[ir.Load | ir.Store, Polynomial]],
    count: int,
    multiples: Sequence[Polynomial] = (),
) -> bool:
    """Whether guards show that a vector of `count` elements may start at each of these offsets.

    Each of `multiples` must be one of `count`, too.
    """
    remainders: dict[Source, None] = {}
    wanted = [(polynomial, count) for polynomial in multiples]
    for node, offset in accesses:
        buffer, length = node.buffer, vector_length(count, node.type)
        if node.type is not buffer.element or not buffer.aligned or buffer.source is None:
            return False
        remainders[exact("and", buffer.source.attribute("offset"), length * node.type.size - 1)] = None
        wanted.append((offset, length))
    for polynomial, length in wanted:
        for monomial, factor in polynomial.terms.items():
            if factor % length:
                known = [s for atom in monomial if (s := _low_bits(offsets.values[atom]))]
                if not known:
                    return False
                term = functools.reduce(functools.partial(exact, "mul"), known, fixed(factor))
                remainders[exact("and", term, length - 1)] = None
    return not facts.at_least(total(remainders), 1)


def work(block: ir.Block) -> int:
    """Roughly, the instructions on its usual way."""
    return sum(_WORK.get(getattr(node, "op", node.opcode), 1) for node in ir.walk(block, closed=ir.Unlikely))


def vector_length(items: int, type: ir.Type) -> int:
    return min(items, VECTOR_BYTES // type.size)


def _low_bits(value: ir.Value) -> Source | None:
    """Where the host finds a number with the same low bits."""
    if isinstance(value, ir.Op) and value.op == "cast" and value.args[0].type.is_int:
        return _low_bits(value.args[0])
    return exact_int(value.source) if isinstance(value, ir.Param) else None


def _carried_bytes(body: ir.Block, nodes: list[ir.Node]) -> int:
    """The most that variables hold as a trip of one of these loops starts."""
    loops = [node for node in nodes if node.effects.repeats]
    liveness = Liveness(body if loops else [])
    held = (liveness.variables(liveness.entering[loop][0]) for loop in loops)
    return max((sum(var.type.size for var in each) for each in held), default=0)


def _along(axis: int, count: int) -> Dim3:
    return Dim3(*(count if other == axis else 1 for other in range(3)))


def _shrink(items: Dim3, most: int) -> Dim3:
    counts = list(items)
    while math.prod(counts) > most:
        counts[max((_Z, _Y, _X), key=counts.__getitem__)] //= 2
    return Dim3(*counts)


def _runs_loops_alone(block: ir.Block, plan: CoarseningPlan, alone: bool = False) -> bool:
    """Whether items would take turns at a loop. One that only computes, under a test of the data, is rare."""
    for node in block:
        alone = alone or node in plan.splits
        if isinstance(node, ir.Loop | ir.For) and (alone or node in plan.serial):
            return True
        rare = isinstance(node, ir.If) and not plan.strides[node.args[0]].is_smooth
        rare = rare and (isinstance(node, ir.Unlikely) or not _loops_over_arrays(node))
        for nested in () if rare else node.blocks:
            if _runs_loops_alone(nested, plan, alone or node in plan.serial):
                return True
    return False


def _loops_over_arrays(construct: ir.Node) -> bool:
    loops = (
        ir.summarise([node]) for node in ir.walk([construct], closed=ir.Unlikely) if node.effects.repeats
    )
    return any(buffer.source for loop in loops for buffer in loop.read | loop.written)
