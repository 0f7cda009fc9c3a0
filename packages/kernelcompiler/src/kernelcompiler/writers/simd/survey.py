"""Estimates of what a body does. They choose layouts and chunk sizes, and never affect results."""

import math
from collections import Counter
from typing import NamedTuple, TypeAlias

from ... import ir
from ...analysis.strides import Strides

SHORT = 4
"""Rows of up to this many items share a register."""
NEAR = 8
"""Up to this many elements from lane to lane, loading all of them and shuffling beats a gather."""
MAX_UNROLLED = 480
"""In operations, over all parts."""
Slopes: TypeAlias = tuple[float, ...]
"""How much a value usually grows with a step along each axis."""

_LEVEL: Slopes = (0, 0, 0)
_GUESSED_TRIPS = 32
_MAX_UNPOLLED = 1 << 16
_CYCLES = {"div": 8, "sqrt": 10, "floordiv": 8, "mod": 8}


def has_effect(node: ir.Node) -> bool:
    return isinstance(node, ir.Store | ir.Atomic | ir.Report | ir.Fence) or getattr(node, "is_back", False)


def is_near(slope: float) -> bool:
    return abs(slope) <= NEAR


def trips(node: ir.Node) -> int | None:
    if isinstance(node, ir.For) and all(isinstance(bound, ir.Const) for bound in node.args):
        return max(node.args[1].value - node.args[0].value, 0)  # type: ignore[attr-defined]
    return None


def size_of(block: ir.Block) -> int:
    """The number of operations, with short loops unrolled."""
    total = 0
    for node in block:
        inner, count = sum(map(size_of, node.blocks)), trips(node) or 1
        total += not isinstance(node, ir.Read | ir.Assign)
        total += inner * count if inner * count <= MAX_UNROLLED else inner
    return total


def polled_work(loop: ir.Node) -> int:
    """The operations in a trip of a loop that must poll, less those of the loops in it that do. Else 0."""
    count, work = trips(loop), _work(loop.blocks[0])
    return work if count is None or count * work > _MAX_UNPOLLED else 0


def _work(block: ir.Block) -> int:
    total = 1
    for node in block:
        if isinstance(region := getattr(node, "kernel", None), ir.Kernel):
            total += _work(region.body) * math.prod(region.group or ()) // 4
        inner, count = sum(map(_work, node.blocks)), trips(node) or 1
        total += 1 + (inner * count if inner * count <= _MAX_UNPOLLED else inner)
    return total


class Use(NamedTuple):
    """An access to memory."""

    node: ir.Load | ir.Store | ir.Atomic
    slopes: Slopes
    """In elements of the type that is accessed."""
    weight: float
    """How often an item makes it."""
    is_repeated: bool


def is_crossed(use: Use) -> bool:
    """Whether an access takes a new cache line for each step along x, but not along y."""
    return abs(use.slopes[0]) > 16 and abs(use.slopes[1]) == 1


class Survey:
    def __init__(self, body: ir.Block) -> None:
        self.strides = Strides(body)
        self.size = size_of(body)
        self.uses: list[Use] = []
        self.cycles = 0.0
        """For one vector."""
        self.is_guess = False
        self.widths: Counter[int] = Counter()
        """How much of the work on vectors is on elements of each size."""
        self.ops: Counter[str] = Counter()
        """How often each operation is done on vectors."""
        self.loops: list[ir.Node] = []
        self._count(body, 1, False)

    def slopes(self, value: ir.Value | ir.Var) -> Slopes:
        return self.strides[value].strides

    @property
    def updates(self) -> int:
        """About how many atomic operations on global memory an item makes."""
        uses = (use for use in self.uses if use.node.buffer.space is ir.Space.GLOBAL)
        return int(min(sum(use.weight for use in uses if isinstance(use.node, ir.Atomic)), 1024))

    def varies(self, value: ir.Value | ir.Var) -> bool:
        return self.slopes(value) != _LEVEL

    def _count(self, block: ir.Block, weight: float, is_repeated: bool) -> None:
        for node in block:
            if isinstance(node, ir.Load | ir.Store | ir.Atomic):
                self._count_use(node, weight, is_repeated)
            elif isinstance(node, ir.Op):
                self.cycles += weight * (_CYCLES.get(node.op, 0.5) if self.slopes(node)[0] else 0.1)
                if any(slope != slope for slope in self.slopes(node)) and node.args[-1].type is not ir.BOOL:
                    self.ops[node.op] += weight  # type: ignore[assignment]
                    self.widths[node.args[-1].type.size] += weight  # type: ignore[assignment]
                if node.op in ("floordiv", "mod") and self.varies(node) and is_repeated:
                    self.widths[node.type.size] += _CYCLES[node.op] * weight  # type: ignore[assignment]
            elif isinstance(node, ir.Loop | ir.For):
                count = trips(node)
                self.is_guess |= count is None
                self.loops.append(node)
                self._count(node.blocks[0], weight * (_GUESSED_TRIPS if count is None else count), True)
            else:
                for nested in node.blocks:
                    self._count(nested, weight, is_repeated)

    def _count_use(self, node: ir.Load | ir.Store | ir.Atomic, weight: float, is_repeated: bool) -> None:
        size = node.type.size
        slopes: Slopes = tuple(slope * node.buffer.element.size / size for slope in self.slopes(node.args[0]))
        if node.buffer.space is ir.Space.PRIVATE:
            slopes = (1, 1, 1) if slopes == _LEVEL else (math.nan,) * 3
        self.uses.append(Use(node, slopes, weight, is_repeated))
        self.cycles += weight * (100 if isinstance(node, ir.Atomic) else 3 if is_near(slopes[0]) else 20)
        if slopes != _LEVEL:
            self.widths[size] += weight  # type: ignore[assignment]
