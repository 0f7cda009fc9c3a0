"""The cost model: estimates of what a body does. They steer the other passes, and never affect results."""

import math
from collections import Counter
from typing import NamedTuple

from ... import ir
from ...analysis.strides import Strides
from ...analysis.variation import IRREGULAR, Stride

SHORT = 4
"""Rows of up to this many items share a register."""
NEAR = 8
"""Up to this many elements from lane to lane, loading all of them and shuffling beats a gather."""
MAX_UNROLLED = 480
"""In operations, over all parts."""

GUESSED_TRIPS = 32
_MAX_UNPOLLED = 1 << 16
_CYCLES = {"div": 8, "sqrt": 10, "floordiv": 8, "mod": 8} | dict.fromkeys(ir.ops.MATH, 30)


def is_near(stride: Stride) -> bool:
    return abs(stride) <= NEAR


def trips(node: ir.Node) -> int | None:
    if isinstance(node, ir.For) and all(isinstance(bound, ir.Const) for bound in node.args):
        return max(node.args[1].value - node.args[0].value, 0)  # type: ignore[attr-defined]
    return None


def most_trips(node: ir.Node) -> int | None:
    """As `trips`, and also for a loop from a constant that stops at the lesser of something and another."""
    match node:
        case ir.For(args=(ir.Const() as start, ir.Op(op="min", args=(_, ir.Const() as stop)))):
            return max(stop.value - start.value, 0)
    return trips(node)


def is_computed_from(value: ir.Value, leaves: tuple[type, ...], depth: int) -> bool:
    """Whether at most so many levels of operations make it of such leaves, so that any place can have it."""
    level = {value}
    for _ in range(depth):
        level = {arg for node in level for arg in (node.args if isinstance(node, ir.Op) else (node,))}
    return all(isinstance(node, leaves) for node in level)


def size_of(block: ir.Block) -> int:
    """The number of operations, with short loops unrolled and without what seldom runs."""
    total = 0
    for node in block:
        if isinstance(node, ir.Unlikely):
            continue
        inner, count = sum(map(size_of, node.blocks)), trips(node) or 1
        total += not isinstance(node, ir.Read | ir.Assign)
        total += inner * count if inner * count <= MAX_UNROLLED else inner
    return total


def polled_work(loop: ir.Node, group_size: int) -> int:
    """The operations in a trip of a loop that must poll, less those of the loops in it that do. Else 0."""
    count, work = most_trips(loop), _work(loop.blocks[0], group_size)
    return work if count is None or count * work > _MAX_UNPOLLED else 0


def _work(block: ir.Block, group_size: int) -> int:
    total = 1
    for node in block:
        if isinstance(node, ir.Region):
            total += 1 + _work(node.blocks[0], group_size) * group_size // 4
        else:
            inner, count = sum(_work(nested, group_size) for nested in node.blocks), most_trips(node) or 1
            total += 1 + (inner * count if inner * count <= _MAX_UNPOLLED else inner)
    return total


class AccessCost(NamedTuple):
    node: ir.Access
    strides: tuple[Stride, ...]
    """Along each axis, in elements of the type that is accessed."""
    weight: int
    """How often an item makes it."""
    is_repeated: bool

    @property
    def is_crossed(self) -> bool:
        """Whether it takes a new cache line for each step along x, but not along y."""
        return abs(self.strides[0]) > 16 and abs(self.strides[1]) == 1


class CostModel:
    """Of one body, with lanes along x."""

    def __init__(self, body: ir.Block) -> None:
        self._strides, self.size = Strides(body), size_of(body)
        self.accesses: list[AccessCost] = []
        self.cycles = 0.0
        """For one vector."""
        self.is_guess = False
        self.widths: Counter[int] = Counter()
        """How much of the work on vectors is on elements of each size."""
        self.ops: Counter[str] = Counter()
        """How often each operation is done on vectors."""
        self.loops: list[ir.Node] = []
        self._count(body, 1, False)

    def strides(self, value: ir.Value | ir.Var) -> tuple[Stride, ...]:
        return self._strides[value].strides

    def varies(self, value: ir.Value | ir.Var) -> bool:
        return any(self.strides(value))

    def needs_vector(self, value: ir.Value | ir.Var) -> bool:
        """Whether it takes a vector register. One scalar stands for a value with a regular stride."""
        return any(map(math.isnan, self.strides(value)))

    @property
    def shares_columns(self) -> bool:
        """Whether items of different rows load the same elements in a loop."""
        repeated = (each for each in self.accesses if each.is_repeated and isinstance(each.node, ir.Load))
        return any(each.strides[0] and not each.strides[1] for each in repeated)

    @property
    def gathers_in_loops(self) -> list[ir.Access]:
        """Those whose places the data decide, and the scatters."""
        return [each.node for each in self.accesses if each.is_repeated and math.isnan(each.strides[0])]

    def _count(self, block: ir.Block, weight: int, is_repeated: bool) -> None:
        for node in block:
            if isinstance(node, ir.Op):
                self._count_op(node, weight, is_repeated)
            elif isinstance(node, ir.Access):
                self._count_access(node, weight, is_repeated)
            elif node.effects.repeats:
                count = trips(node)
                self.is_guess |= count is None
                self.loops.append(node)
                self._count(node.blocks[0], weight * (GUESSED_TRIPS if count is None else count), True)
            elif not isinstance(node, ir.Unlikely):
                for nested in node.blocks:
                    self._count(nested, weight, is_repeated)

    def _count_op(self, node: ir.Op, weight: int, is_repeated: bool) -> None:
        self.cycles += weight * (_CYCLES.get(node.op, 0.5) if self.strides(node)[0] else 0.1)
        if self.needs_vector(node) and node.args[-1].type is not ir.BOOL:
            self.ops[node.op] += weight
            self.widths[node.args[-1].type.size] += weight
        if node.op in ("floordiv", "mod") and self.varies(node) and is_repeated:
            self.widths[node.type.size] += _CYCLES[node.op] * weight

    def _count_access(self, node: ir.Access, weight: int, is_repeated: bool) -> None:
        size = node.type.size
        strides = tuple(stride * node.buffer.element.size / size for stride in self.strides(node.args[0]))
        if node.buffer.space is ir.Space.PRIVATE:  # The items' copies of an element lie side by side.
            strides = (IRREGULAR if any(strides) else 1,) * 3
        self.accesses.append(AccessCost(node, strides, weight, is_repeated))
        self.cycles += weight * (32 if node.effects.atomic else 3 if is_near(strides[0]) else 20)
        if any(strides):
            self.widths[size] += weight


class CostModels:
    """Models each body once, however many passes ask."""

    def __init__(self) -> None:
        self._known: dict[tuple[ir.Node, ...], CostModel] = {}

    def __getitem__(self, body: ir.Block) -> CostModel:
        nodes = tuple(node for node in body if not node.effects.marks)
        if nodes not in self._known:
            self._known[nodes] = CostModel(list(nodes))
        return self._known[nodes]
