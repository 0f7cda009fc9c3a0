"""Producer-consumer fusion: an element of a temporary is computed where it is loaded, and the temporary goes.

The *producer* is the nest of loops that fills it. That must be the only code to write it, and nothing between
there and a load may change what the producer reads. If elements are used more than once, they must be cheap.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts, exact
from .. import remarks
from ..alias_versioning import require_distinct
from .accumulators import Step, find_steps
from .coordinates import Solver

_CHEAP, _CHEAPER_THAN_MEMORY = 5, 40
"""What an element may cost if it is used often; and on a device, if a few loops use it once each."""
_COSTS = {"div": 8, "sqrt": 8, "floordiv": 8, "mod": 8, "load": 2, **dict.fromkeys(ir.ops.MATH, 12)}
_MAX_SIZE = 400
"""Of a producer, in nodes. Past it, a chain of fusions would take more than linear time."""


def fuse(kernel: ir.Kernel, facts: Facts, recomputes: bool) -> ir.Kernel:
    """With `recomputes`, the device would sooner compute an element again than keep it in memory."""
    if not any(isinstance(node, ir.Each) for node in ir.walk(kernel.body)):
        return kernel
    fuser = _Fuser(_with_equal_lengths(kernel, facts), facts, recomputes)
    fuser.block(fuser.kernel.body)
    for node in ir.walk(fuser.kernel.body):
        if isinstance(node, ir.Each):
            _describe(node)
    return fuser.kernel


def _describe(loop: ir.Each) -> None:
    """Bring its attributes up to date."""
    if isinstance(stop := loop.args[1], ir.Param) and stop.source.kind == "extent":
        loop.most = stop.source
    match [*find_steps(loop).values()]:
        case [Step("add", ir.Op(op="exp", args=(ir.Op(op="sub") as power,)))]:
            loop.sums_exponentials = power.args[1] not in ir.walk([loop])


def _with_equal_lengths(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """A copy in which the lengths that guards show to be equal are one value."""
    copier, kept = ir.Rewriter(), list[ir.Param]()
    for param in (param for param in ir.params(kernel) if param.source.kind == "extent"):
        gaps = (
            (other, exact("sub", *pair))
            for other in kept
            for pair in permutations((param.source, other.source))
        )
        if twin := next((other for other, gap in gaps if facts.bounds(gap) == (0, 0)), None):
            copier.mapped[param] = twin
        kept += [param] * (not twin)
    return copier.kernel(kernel)


class _Use(NamedTuple):
    load: ir.Load
    block: ir.Block
    around: tuple[ir.Node, ...]
    """The constructs that it stands in and the producer does not, outermost first."""
    rivals: Sequence[ir.Node]
    """The stores, later in its trip, to what the producer reads."""


class _Producer(NamedTuple):
    nest: list[ir.Each]
    stores: list[ir.Store]
    summary: ir.Summary


class _Fuser:
    """It changes its copy of the kernel in place, so that each producer has the earlier ones in it."""

    def __init__(self, kernel: ir.Kernel, facts: Facts, recomputes: bool) -> None:
        self.kernel, self.facts, self.recomputes = kernel, facts, recomputes
        self.touches: Counter[object] = Counter()
        self._count(kernel.body, 1)

    def _count(self, block: ir.Block, sign: int) -> None:
        for node in ir.walk(block):
            for thing in [node.var] if isinstance(node, ir.Read | ir.Assign) else node.buffers_used:
                self.touches[thing] += sign

    def block(self, block: ir.Block) -> None:
        for node in list(block):
            for nested in node.blocks:
                self.block(nested)
        for node in [node for node in block if isinstance(node, ir.Allocate)]:
            self._fuse(block, node)

    def _fuse(self, block: ir.Block, allocation: ir.Allocate) -> None:
        buffer, after = allocation.buffer, block[block.index(allocation) + 1 :]
        if self.touches[buffer] == 1:
            return block.remove(allocation)
        first = next((node for node in after if buffer in ir.summarise([node]).written), None)
        if not (producer := first and self._producer(first, buffer)):
            return None
        if self.kernel.of_program and not _fills(producer, allocation.args[0]):
            return None
        search = _Search(self, producer, buffer, self.touches[buffer] - 1 - len(producer.stores))
        search.block(after[after.index(first) + 1 :], (), block)
        if search.missing or search.is_stale:
            return None
        plans = [self._plan(producer, use, search.solver) for use in search.uses]
        found = [plan for plan in plans if plan]
        if len(found) < len(plans) or not self._pays(producer, search, [plan[2] for plan in found]):
            return None
        for use, (code, value, _) in zip(search.uses, found):
            self._count([use.load], -1)
            self._count(code, 1)
            position = use.block.index(use.load)
            use.block[position : position + 1] = code
            for node in ir.walk(use.block[position:]):
                if use.load in node.args:
                    node.args = tuple(value if arg is use.load else arg for arg in node.args)
        block.remove(allocation)
        self._count([allocation, first], -1)
        if search.uses or not producer.summary.effects.fails:
            return block.remove(first)
        for store in producer.stores:  # Only its checks are left.
            producer.nest[-1].blocks[0].remove(store)
        self._count([first], 1)
        return None

    def _producer(self, node: ir.Node, buffer: ir.Buffer) -> _Producer | None:
        summary, nest = ir.summarise([node]), []
        nodes, effects = list(ir.walk([node])), summary.effects
        own = Counter(each.var for each in nodes if isinstance(each, ir.Read | ir.Assign))
        if summary.written != {buffer} or buffer in summary.read or summary.size > _MAX_SIZE:
            return None
        if effects.synchronises or effects.reports or effects.returns or summary.left - set(nodes):
            return None
        if any(count != self.touches[var] for var, count in own.items()):
            return None
        writers = [node]
        while len(writers) == 1 and isinstance(writers[0], ir.Each):
            nest.append(writers[0])
            writers = [inner for inner in nest[-1].blocks[0] if ir.summarise([inner]).written]
        stores = [writer for writer in writers if isinstance(writer, ir.Store)]
        return _Producer(nest, stores, summary) if nest and stores == writers else None

    def _plan(
        self, producer: _Producer, use: _Use, solver: Solver
    ) -> tuple[ir.Block, ir.Value, list[ir.Value]] | None:
        """The code that takes a load's place, its result, and the producer's counters there."""
        copier = _Copier()
        for store in producer.stores:
            if counters := solver.solve(copier.builder, producer.nest, store.args[0], use.load.args[0]):
                break
        else:
            return None
        copier.mapped.update(zip(producer.nest, counters))
        skipped = {*producer.nest, *producer.stores}
        for loop in producer.nest:
            copier.block([node for node in loop.blocks[0] if node not in skipped])
        code, offsets = copier.builder.block, solver.offsets
        for rival in use.rivals:  # Each trip may write what it alone has read.
            for node in ir.walk(code):
                if isinstance(node, ir.Load) and self.may_alias(node.buffer, rival.buffers_written[0]):
                    is_own = isinstance(rival, ir.Store) and (rival.buffer, rival.type) == (
                        node.buffer,
                        node.type,
                    )
                    gap = offsets[node.args[0]] - offsets[rival.args[0]]
                    if not is_own or gap.terms:
                        return None
        return code, copier.value(store.args[1]), counters

    def _pays(self, producer: _Producer, search: "_Search", counters: list[list[ir.Value]]) -> bool:
        if not search.uses:
            return True
        offsets, places = search.solver.offsets, set()
        is_repeated = False
        for use, found in zip(search.uses, counters):
            places.add((id(use.block), *(offsets[counter] for counter in found)))
            moving = {offsets.values[atom] for counter in found for atom in offsets[counter].atoms}
            is_repeated |= any(node.effects.repeats and node not in moving for node in use.around)
        if producer.summary.effects.fails:  # Its checks must all still be made, and before any effect.
            swept = {search.solver.sweeps(c, loop.args[1]) for c, loop in zip(counters[0], producer.nest)}
            return len(places) == 1 and swept == set(search.uses[0].around) and not search.is_late
        if len(places) == 1 and not is_repeated:
            return True
        work = [node for node in ir.walk([producer.nest[0]]) if node not in producer.nest]
        cost = sum(_COSTS.get(getattr(n, "op", n.opcode), 1) for n in work if not _is_addressing(n))
        is_cheap = cost <= (_CHEAPER_THAN_MEMORY if self.recomputes and not is_repeated else _CHEAP)
        if is_cheap and not any(node.effects.repeats for node in work):
            return True
        remarks.add(producer.nest[0], "temporary", "{} is kept in a temporary array, since it is used often")
        return False

    def may_alias(self, a: ir.Buffer, b: ir.Buffer) -> bool:
        if a is b or not (a.source and b.source):
            return a is b
        return not self._are_distinct

    @functools.cached_property
    def _are_distinct(self) -> bool:
        self.kernel = require_distinct(self.kernel, self.facts)
        return self.kernel.distinct


def _fills(producer: _Producer, count: ir.Value) -> bool:
    """Trips store at different places, so it is enough to count them. One may store a short last axis."""
    offsets, width = Offsets(), len(producer.stores)
    if isinstance(count, ir.Op) and count.op == "select":  # It is a count that may be too large.
        count = count.args[2]
    stored = offsets[ir.const(ir.I64, width)]
    for loop in producer.nest:
        stored *= offsets[loop.args[1]]
    places = [offsets[store.args[0]] for store in producer.stores]
    are_adjacent = all(place - places[0] == offsets[ir.const(ir.I64, k)] for k, place in enumerate(places))
    return stored == offsets[count] and are_adjacent and all(n % width == 0 for n in places[0].terms.values())


def _is_addressing(node: ir.Node) -> bool:
    is_offset = isinstance(node, ir.Op) and node.type is ir.I64 and node.op in ("add", "mul", "within")
    return is_offset or isinstance(node, ir.Store)


class _Copier(ir.Rewriter):
    def variable(self, var: ir.Var) -> ir.Var:
        return self.mapped.setdefault(var, dataclasses.replace(var))


class _Search:
    """Finds the loads that follow a producer, in order, and whether it would still give them the same."""

    def __init__(self, fuser: _Fuser, producer: _Producer, buffer: ir.Buffer, count: int) -> None:
        self.fuser, self.buffer, self.read, self.missing = fuser, buffer, producer.summary.read, count
        self.solver = Solver()
        self.uses: list[_Use] = []
        self.is_stale = False
        self.is_late = False
        """Whether the item may have an effect, or leave, before the first use."""
        self._has_changed = False
        self._rivals: list[ir.Node] = []

    def block(self, nodes: ir.Block, around: tuple[ir.Node, ...], block: ir.Block) -> None:
        for position, node in enumerate(nodes):
            if not self.missing:
                return
            if isinstance(node, ir.Load) and node.buffer is self.buffer:
                self.missing -= 1
                self.is_stale |= self._has_changed or not set(self._rivals) <= set(nodes[position:])
                self.uses.append(_Use(node, block, around, self._rivals))
            elif node.blocks:
                self._construct(node, around)
            else:
                self._note(node, around)

    def _construct(self, node: ir.Node, around: tuple[ir.Node, ...]) -> None:
        rivals, before = self._rivals, self._has_changed
        if isinstance(node, ir.Each) and not any(isinstance(outer, ir.Each) for outer in around):
            self._rivals = list(self._changes(node))
        elif node.effects.repeats and not rivals:
            before |= any(self._changes(node))
        after = before
        for block in node.blocks:
            self._has_changed = before
            self.block(block, (*around, node), block)
            after |= self._has_changed
        self._rivals, self._has_changed = rivals, after

    def _note(self, node: ir.Node, around: tuple[ir.Node, ...]) -> None:
        self._has_changed = self._has_changed or any(self._changes(node))
        if not self.uses:
            is_seen = any(buffer.space is not ir.Space.PRIVATE for buffer in node.buffers_written)
            leaves = node.effects.returns or (isinstance(node, ir.Leave) and node.target not in around)
            self.is_late |= is_seen or leaves or node.effects.reports or node.effects.synchronises
        if isinstance(node, ir.Check) and not around:
            if isinstance(test := node.args[0], ir.Op) and test.op == "eq" and test.args[0].type is ir.I64:
                self.solver.equal.add(frozenset(self.solver.offsets[arg] for arg in test.args))

    def _changes(self, top: ir.Node) -> Iterator[ir.Node]:
        """The nodes after which the producer might give something else."""
        for node in ir.walk([top]):
            orders = node.effects.orders or node.effects.convergent
            if orders and any(buffer.space is not ir.Space.PRIVATE for buffer in self.read):
                yield node
            elif any(self.fuser.may_alias(a, b) for a in node.buffers_written for b in self.read):
                yield node
