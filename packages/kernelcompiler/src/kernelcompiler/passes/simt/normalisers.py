"""The online normaliser (Milakov and Gimelshein, 2018): `exp(x - x.max()).sum()` in one pass over memory.

Each thread keeps a sum that is relative to the greatest element that it has seen, and scales it down when
it sees a greater one. It is for rows that are too long to stay in registers.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ... import ir
from ..arrays.accumulators import find_steps
from ..arrays.spreading import SharedLoop, Team, Trip
from .rounds import Round, RoundSpreader
from .state import SimtState

_LONGEST = 1 << 20
"""A thread's sum is not compensated, so its terms must be few."""


class _Pair(NamedTuple):
    """The second loop, of a pair whose first finds the maximum."""

    loop: ir.Each
    difference: ir.Op
    """Of an element and the maximum."""
    total: ir.Var
    """A thread's sum, and then the team's."""


class NormalisingSpreader(RoundSpreader):
    def __init__(
        self, kernel: ir.Kernel, team: Team, loops: Collection[ir.Each], state: SimtState, per_thread: int
    ) -> None:
        super().__init__(kernel, team, loops, state, per_thread)
        self.pairs = dict(self._find_pairs(kernel.body))
        self._seconds = {pair.loop: pair for pair in self.pairs.values()}

    def _find_pairs(self, block: ir.Block) -> Iterator[tuple[ir.Each, _Pair]]:
        acting = [node for node in block if not (node.effects.in_registers or isinstance(node, ir.Check))]
        for first, second in itertools.pairwise(acting):
            if isinstance(first, ir.Each) and isinstance(second, ir.Each) and second.sums_exponentials:
                between = block[block.index(first) + 1 : block.index(second)]
                if difference := self._difference(first, between, second):
                    yield first, _Pair(second, difference, ir.Var(difference.type, "normaliser"))
        for nested in (nested for node in block for nested in node.blocks):
            yield from self._find_pairs(nested)

    def _difference(self, first: ir.Each, between: ir.Block, second: ir.Each) -> ir.Op | None:
        summary, steps = (
            ir.summarise([first, second]),
            [[*find_steps(loop).items()] for loop in (first, second)],
        )
        is_long = all(loop in self.simple and loop not in self.unrolled for loop in (first, second))
        if not is_long or first.args != second.args or summary.written or summary.effects.fails:
            return None
        if [*map(len, steps)] != [1, 1] or not first.most or self.facts.at_least(first.most, _LONGEST):
            return None
        (assign, step), body = steps[0][0], second.blocks[0]
        if step.op != "max" or assign.var in ir.summarise(between).assigned:
            return None
        uses = [(node, arg) for node in ir.walk(body) for arg in node.args if arg in between]
        match uses:
            case [(ir.Op(op="sub") as difference, ir.Read() as top)] if top.var is assign.var:
                is_same = _are_alike(step.term, difference.args[0], {first: second})
                return difference if is_same and difference in body else None
        return None

    def share(self, node: ir.Each) -> None:
        if pair := self._seconds.get(node):
            ((assign, _),), builder = find_steps(node).items(), self.builder
            var = assign.var
            return builder.assign(var, builder.op("add", builder.read(var), builder.read(pair.total)))
        if pair := self.pairs.get(node):
            self.builder.assign(pair.total, 0.0)
        return super().share(node)

    def combine(self, loop: SharedLoop) -> None:
        super().combine(loop)
        if pair := self.pairs.get(loop.node):
            builder, ((top, own),) = self.builder, loop.partials.items()
            scale = self._exp(pair, builder.op("sub", builder.read(own), builder.read(top)))
            share = builder.op("mul", builder.read(pair.total), scale)
            builder.assign(pair.total, self.team.across(builder, "add", share))

    def interleave(self, loop: SharedLoop, rounds: Sequence[Round]) -> None:
        if not (pair := self.pairs.get(loop.node)):
            return super().interleave(loop, rounds)
        builder, (own,), (step,) = self.builder, loop.partials.values(), loop.steps.values()
        old = builder.read(own)
        super().interleave(loop, rounds)
        new, zero = builder.read(own), ir.const(own.type, 0.0)
        base = builder.select(builder.op("eq", new, -math.inf), zero, new)  # Else those would give NaN.
        total: ir.Value = zero
        for trips, is_live, _ in rounds:
            for trip in trips:
                term = self._exp(pair, builder.op("sub", trip.value(step.term), base))
                total = builder.op("add", total, builder.select(is_live, term, zero))
        scale = self._exp(pair, builder.op("sub", old, base))
        return builder.assign(pair.total, builder.op("fma", builder.read(pair.total), scale, total))

    def _exp(self, pair: _Pair, power: ir.Value) -> ir.Value:
        """As the second loop computes it."""
        loop = SharedLoop(pair.loop)
        trip, (step,) = Trip(self, loop, ir.const(ir.I64, 0)), loop.steps.values()
        trip.mapped[pair.difference] = power
        rest = loop.body[loop.body.index(pair.difference) + 1 :]
        trip.block([node for node in rest if node not in loop.steps])
        return trip.value(step.term)


def _are_alike(a: ir.Value, b: ir.Value, counters: dict[ir.Value, ir.Value]) -> bool:
    if a is b or counters.get(a) is b:
        return True
    is_plain = type(a) is type(b) and isinstance(a, ir.Op | ir.Load) and a.type is b.type
    if not is_plain or any(getattr(a, name) != getattr(b, name) for name in a.attributes):
        return False
    if is_alike := all(_are_alike(*pair, counters) for pair in zip(a.args, b.args)):
        counters[a] = b
    return is_alike
