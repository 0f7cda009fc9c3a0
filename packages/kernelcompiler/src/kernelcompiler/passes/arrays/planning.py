"""Which loops a team should share, by a rough count of the instructions that one item then takes."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ... import ir
from ...analysis.liveness import Liveness
from ...analysis.offsets import Offsets
from ...signature import Facts, Source, exact, fixed, geometry_field
from ...signature.operations import EXACT
from .accumulators import carries_only_accumulators, find_steps

_SHORTEST = 12
_SMALL = 64
"""A loop that cannot be longer, and whose length the data decides, is that of a slice cut short."""
_GUESS = 256
_CLASSES = (32, 128)
"""The lengths at which a launch gets another version."""
_COSTS = {"div": 4, "sqrt": 4, "read": 0, "assign": 0, "within": 0, **dict.fromkeys(ir.ops.MATH, 12)}
_FOLD = 12


class Plan(NamedTuple):
    alone: float
    """The cost of one thread, or lane, that runs the item by itself."""
    together: float
    """That of a team."""
    loops: dict[ir.Each, float]
    """Those to share, with their usual lengths."""

    @property
    def gain(self) -> float:
        return self.alone / max(self.together, 1)

    @property
    def longest(self) -> float:
        return max(self.loops.values())


def items(kernel: ir.Kernel) -> Source:
    extents = (geometry_field("extents").item(axis) for axis in range(len(kernel.extents)))
    return functools.reduce(functools.partial(exact, "mul"), extents)


def make_plan(kernel: ir.Kernel, facts: Facts, lanes: int, scattered: float) -> Plan:
    """`scattered` is the cost of an access whose `lanes` are not side by side in memory."""
    return _Planner(kernel, facts, lanes, scattered).plan(kernel.body)


class _Planner:
    def __init__(self, kernel: ir.Kernel, facts: Facts, lanes: int, scattered: float) -> None:
        self.kernel, self.facts, self.lanes, self.scattered = kernel, facts, lanes, scattered
        self.offsets = Offsets()
        self.trips, self._moving = functools.cache(self._trips), functools.cache(_moving)

    @functools.cached_property
    def _liveness(self) -> Liveness:
        return Liveness(self.kernel.body)

    def plan(self, block: ir.Block) -> Plan:
        alone, together, loops = 0.0, 0.0, dict[ir.Each, float]()
        for node in block:
            parts = [self._loop(node)] if node.effects.repeats else [*map(self.plan, node.blocks)]
            own = _cost(node)
            alone += own + sum(part.alone for part in parts)
            together += own + sum(part.together for part in parts)
            for part in parts:
                loops |= part.loops
        return Plan(alone, together, loops)

    def _loop(self, loop: ir.Node) -> Plan:
        trips, body = self.trips(loop), self.plan(loop.blocks[0])
        serial = Plan(trips * body.alone, trips * body.together, body.loops)
        if not (isinstance(loop, ir.Each) and trips >= _SHORTEST and self._can_share(loop)):
            return serial
        strays = sum(
            weight for node, weight in self._accesses(loop.blocks[0], 1) if self.step(loop, node) is None
        )
        round = body.alone + strays * self.scattered
        shared = math.ceil(trips / self.lanes) * round + _FOLD * len(find_steps(loop))
        return Plan(serial.alone, shared, {loop: trips}) if shared <= serial.together else serial

    def _can_share(self, loop: ir.Each) -> bool:
        if self.length(loop.args[1]) is None and loop.most and loop.most.kind == "fixed":
            if self.facts.peek(loop.most) <= _SMALL:
                return False
        summary = ir.summarise(loop.blocks[0])
        nodes, effects = set(ir.walk(loop.blocks[0])), summary.effects
        if effects.orders or effects.convergent or effects.reports or effects.returns or summary.left - nodes:
            return False
        is_parallel = carries_only_accumulators(loop, self._liveness)
        return is_parallel and not any(isinstance(node, ir.Allocate) for node in nodes)

    def _accesses(self, block: ir.Block, weight: float) -> Iterator[tuple[ir.Access, float]]:
        for node in block:
            if isinstance(node, ir.Access):
                yield node, weight
            for nested in node.blocks:
                yield from self._accesses(nested, weight * (self.trips(node) if node.effects.repeats else 1))

    def step(self, loop: ir.Each, access: ir.Access) -> int | None:
        """What a trip adds to an offset, if that is little. An axis that may broadcast counts as plain."""
        moving, step = self._moving(loop), 0
        for monomial, factor in self.offsets[access.args[0]].terms.items():
            values = [self.offsets.values[atom] for atom in monomial]
            others = [value for value in values if value is not loop and not _is_flag(value)]
            if loop in values and not others:
                step += factor
            elif not moving.isdisjoint(values):
                return None
        return step if abs(step) <= 2 else None

    # Lengths

    def _trips(self, loop: ir.Node) -> float:
        """How many it usually makes. Guards keep those of an `Each` in one class."""
        most, ends = getattr(loop, "most", None), [self.length(arg) for arg in loop.args]
        if most:
            for bound in _CLASSES:
                self.facts.at_least(most, bound)
        if ends and ends[0] is not None and ends[1] is not None:
            return max(ends[1] - ends[0], 0)
        if not isinstance(loop, ir.Each):
            known = (n for n in ir.walk(self.kernel.body) if isinstance(n, ir.Each))
            return max(map(self.trips, known), default=_GUESS) ** (1 if isinstance(loop, ir.For) else 0.5)
        accesses = (node for node in ir.walk(loop.blocks[0]) if isinstance(node, ir.Access))
        shares = [self._share(node.buffer) for node in accesses if self.step(loop, node)]
        usual = max(filter(None, shares), default=0) or _GUESS
        return min(usual, self.facts.peek(most)) if most else usual

    def _share(self, buffer: ir.Buffer) -> float:
        """An array's elements for each item, as the rows of a sparse matrix share them out."""
        extents = [
            e.source if isinstance(e, ir.Param) else getattr(e, "value", 1) for e, _ in buffer.geometry
        ]
        if not extents:
            return 0
        size, count = functools.reduce(functools.partial(exact, "mul"), extents, fixed(1)), items(self.kernel)
        for bound in _CLASSES:
            self.facts.at_least(exact("sub", size, exact("mul", count, bound)), 0)
        return max(self.facts.peek(size) / max(self.facts.peek(count), 1), 1)

    def length(self, value: ir.Value) -> int | None:
        """What a value is in this launch, if that is simple to say. There is no guard."""
        if isinstance(value, ir.Const | ir.Param):
            return int(value.value if isinstance(value, ir.Const) else self.facts.peek(value.source))
        if not (isinstance(value, ir.Op) and all(arg.type.is_int for arg in value.args)):
            return None
        if value.op in ("within", "cast"):
            return self.length(value.args[0])
        args = [self.length(arg) for arg in value.args] if value.op in EXACT else [None]
        return None if None in args or (value.op == "floordiv" and not args[1]) else EXACT[value.op](*args)


def _cost(node: ir.Node) -> float:
    is_offset = isinstance(node, ir.Op) and node.type is ir.I64 and node.op in ("add", "mul")
    return 0.25 if is_offset else _COSTS.get(getattr(node, "op", node.opcode), 1)


def _is_flag(value: ir.Value) -> bool:
    return isinstance(value, ir.Op) and value.op == "cast" and value.args[0].type is ir.BOOL


def _moving(loop: ir.For) -> set[ir.Node]:
    """The values that may differ from trip to trip."""
    moving: set[ir.Node] = {loop}
    for node in ir.walk(loop.blocks[0]):
        if isinstance(node, ir.Read) or not moving.isdisjoint(node.args):
            moving.add(node)
    return moving
