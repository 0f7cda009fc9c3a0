"""Which nests of loops over elements are *heavy*: worth a launch of their own, with an item for each trip."""

import functools
from collections.abc import Iterator
from typing import Any

from kernelinterface import Capabilities

from ... import ir
from ...analysis.liveness import Liveness
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Monomial, Polynomial
from ...ir.launch_bounds import Bound, LaunchBounds, compute
from ...signature import Facts, Source, exact, fixed
from ..arrays.accumulators import carries_only_accumulators, find_steps

_HEAVY = 8192
"""Trips that one item takes about as long for as for a few launches."""
_TEAM = 1024
"""On a GPU, a serial step makes so many trips of an innermost loop at once."""
_FEW = 8
_GUESS, _LONG_GUESS = 16, 256
"""Trips of a loop within a nest that nothing bounds, and of a `For` there."""
_COSTLY = 8
_BOUNDED_BYTES = 1 << 28
"""A temporary may be given room for its bound, and not for its size, up to this."""


class Sizes:
    def __init__(self, body: ir.Block, facts: Facts, capabilities: Capabilities) -> None:
        self.facts, self.liveness = facts, Liveness(body)
        self.is_gpu = is_gpu(capabilities)
        self.heavy: set[ir.Node] = set()
        """With the `Allocate`s that cannot be made ahead of the step that they stand in."""
        self.large: set[ir.Node] = set()
        """The outermost loops of nests that are worth a launch, whether or not they get one whole."""
        self.bounds: dict[ir.Buffer, Source | None] = {}
        """On the elements of each temporary, if it may always have so many."""
        self._from_data, self._from_python = _from(body, ir.Load), _from(body, ir.Length)
        allocations = [node for node in ir.walk(body) if isinstance(node, ir.Allocate)]
        for node in allocations:
            most, earlier = self._bound(node), self.bounds.get(node.buffer, node.most)
            self.bounds[node.buffer] = (
                most and earlier and (most if most == earlier else exact("max", most, earlier))
            )
        self._block(body, 1)

    def _bound(self, node: ir.Allocate) -> Source | None:
        if node.args[0] in self._from_python:  # The executor knows it, and it may be far below its bound.
            return None
        limit = _BOUNDED_BYTES // node.buffer.element.size
        return (
            node.most if node.most and (node.is_exact or not self.facts.at_least(node.most, limit)) else None
        )

    def _block(self, block: ir.Block, times: int) -> None:
        """`times` is how often the loops around it repeat."""
        for node in block:
            if isinstance(node, ir.Allocate) and self.bounds[node.buffer] is None:
                self.heavy.add(node)
            elif not isinstance(node, ir.Each):
                count = times * (self._guess(node.args[1]) if isinstance(node, ir.For) else 1)
                for nested in node.blocks:
                    self._block(nested, count)
            elif self._is_large(node, times):
                self.large.add(node)
                if self._is_parallel(node) and not self._has_few_long_rows(node, times):
                    self.heavy.add(node)
                else:
                    self._block(node.blocks[0], times)

    def _is_parallel(self, loop: ir.Each) -> bool:
        summary = ir.summarise([loop])
        if summary.effects.reports or summary.left.difference(ir.walk([loop])):
            return False
        return carries_only_accumulators(loop, self.liveness)

    def _has_few_long_rows(self, loop: ir.Each, times: int) -> bool:
        """Each row then gets launches of its own."""
        folds = [node for node in loop.blocks[0] if isinstance(node, ir.Each) and find_steps(node)]
        most = bound_of(loop)
        if not (folds and most) or self.facts.at_least(most, _FEW):
            return False
        return any(self._is_large(fold, times, _FEW) for fold in folds)

    def _is_large(self, loop: ir.Each, times: int, scale: int = 1) -> bool:
        is_costly = any(getattr(node, "op", "") in ir.ops.MATH for node in ir.walk([loop]))
        limit = scale * _HEAVY // (_COSTLY if is_costly and not self.is_gpu else 1)
        if loop.args[1] in self._from_data and times > 1:  # The trips around it share out the bound.
            limit <<= times.bit_length() - 1
        elif not is_invariant(loop.args[1]):
            limit *= 2
        return any(work is None or self.facts.at_least(work, limit) for work in self.work(loop, self.is_gpu))

    def work(self, loop: ir.Node, in_teams: bool = False) -> Iterator[Source | None]:
        """For each innermost loop of a nest, a bound on its trips in all."""
        inner = [*_outermost_loops(loop.blocks[0])]
        most = bound_of(loop) if isinstance(loop, ir.For) else None
        most = (
            most
            if most or isinstance(loop, ir.Each)
            else fixed(_LONG_GUESS if isinstance(loop, ir.For) else _GUESS)
        )
        if not inner:
            yield most and (exact("max", most, _TEAM) if in_teams else most)
        inside = set(ir.walk([loop])) if inner else set()
        for node in inner:  # Rows of lengths of their own are taken to be short, but not those of one.
            is_even = isinstance(loop, ir.Each) and isinstance(node, ir.Each) and node.args[1] not in inside
            for work in self.work(node, in_teams):
                yield None if is_even and not work else most and exact("mul", most, work or _GUESS)

    def _guess(self, count: ir.Value) -> int:
        """With no guard, since it only tells short rows from long ones."""
        sources = [leaf.source for leaf in _leaves(count) if isinstance(leaf, ir.Param) and leaf.type.is_int]
        known = [int(self.facts.peek(source)) for source in sources]
        return max(count.value if isinstance(count, ir.Const) else max(known, default=_GUESS), 1)


def is_gpu(capabilities: Capabilities) -> bool:
    return not (capabilities.serial_groups or capabilities.host_arrays)


def are_equal(offsets: Offsets, a: Polynomial, b: Polynomial, facts: Facts) -> bool:
    """Whether they are, once the call's numbers are put in. Guards keep the answer true."""
    bounds, factors = LaunchBounds(facts, {}, lambda axis: None), dict[Monomial, Bound]()
    for monomial, factor in (a - b).terms.items():
        known = [bounds.known(offsets.values[atom]) for atom in monomial]
        numbers: list[Bound] = [factor, *(number for number in known if number is not None)]
        rest = tuple(atom for atom, number in zip(monomial, known) if number is None)
        term = functools.reduce(functools.partial(compute, "mul"), numbers)
        factors[rest] = compute("add", factors.get(rest, 0), term)
    if any(isinstance(factor, int) and factor for factor in factors.values()):
        return False
    return all(facts.at_least(exact("eq", f, 0), 1) for f in factors.values() if isinstance(f, Source))


def bound_of(loop: ir.For) -> Source | None:
    stop = loop.args[1]
    return fixed(stop.value) if isinstance(stop, ir.Const) else getattr(loop, "most", None)


def most_trips(*nest: ir.Node) -> Source:
    """Of loops that each have a bound, together."""
    bounds: list[Any] = [bound_of(loop) for loop in nest if isinstance(loop, ir.For)]
    return functools.reduce(functools.partial(exact, "mul"), bounds or [fixed(1)])


def is_invariant(value: ir.Value) -> bool:
    """Whether the call decides it."""
    return all(map(ir.is_leaf, _leaves(value)))


def _leaves(value: ir.Value) -> set[ir.Value]:
    seen, pending = {value}, [value]
    while pending:
        if isinstance(node := pending.pop(), ir.Op):
            pending += (fresh := set(node.args) - seen)
            seen |= fresh
    return {node for node in seen if not isinstance(node, ir.Op)}


def _outermost_loops(block: ir.Block) -> Iterator[ir.Node]:
    for node in block:
        if node.effects.repeats:
            yield node
        else:
            for nested in node.blocks:
                yield from _outermost_loops(nested)


def _from(body: ir.Block, kind: type) -> set[ir.Node | ir.Var]:
    """What depends on a node of this kind."""
    found: set[ir.Node | ir.Var] = set()
    for node in [*ir.walk(body)] * 2:
        is_read = isinstance(node, kind) or getattr(node, "var", None) in found
        if is_read or not found.isdisjoint(node.args):
            found.update([node, node.var] if isinstance(node, ir.Assign) else [node])
    return found
