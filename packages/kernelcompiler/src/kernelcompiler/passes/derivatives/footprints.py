"""The part of a buffer that a construct may touch, which is all that need be stored for it."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial
from ...ir.launch_bounds import LaunchBounds, as_source, compute
from .code import ONE, ZERO, each, fold, move
from .spans import Ahead, is_steady

_DEPTH = 20
_SPARSE = 8
"""A run of elements is this many times too long before it is worth picking out those that are used."""


class Axis(NamedTuple):
    counter: ir.Value
    """The construct's own value."""
    low: ir.Value
    length: ir.Value
    stride: ir.Value


class Footprint(NamedTuple):
    """`size` elements from `start` on. With `axes`, a box of them, whose corner is at `start`."""

    start: ir.Value
    size: ir.Value
    axes: tuple[Axis, ...] = ()
    limits: tuple[ir.Value, ir.Value] = (ZERO, ZERO)
    """Of a box: the buffer's first and last offsets, since parts of it may never be touched."""

    def copy(
        self, builder: ir.Builder, to: ir.Buffer, at: ir.Value, source: ir.Buffer, bounds: LaunchBounds
    ) -> None:
        def visit(axes: Sequence[Axis], position: ir.Value, offset: ir.Value) -> None:
            if not axes:
                inside = builder.op("min", builder.op("max", offset, self.limits[0]), self.limits[1])
                with builder.when(builder.op("le", *self.limits)):
                    return move(builder, to, builder.op("add", at, position), source, inside)
            with each(builder, axes[0].length, bounds.limit(axes[0].length)) as k:
                step = builder.op("mul", builder.op("add", k, axes[0].low), axes[0].stride)
                following = builder.op("add", builder.op("mul", position, axes[0].length), k)
                return visit(axes[1:], following, builder.op("add", offset, step))

        if self.axes:
            return visit(self.axes, ZERO, self.start)
        with each(builder, self.size, bounds.limit(self.size)) as k:
            return move(builder, to, builder.op("add", at, k), source, builder.op("add", self.start, k))

    def position(
        self, builder: ir.Builder, node: ir.Node, inner: Callable[..., Any], outer: Callable[..., Any]
    ) -> Any:
        """That of an access's element in the copy. The functions give the construct's values, and these."""
        if not self.axes:
            return builder.op("sub", inner(node.args[0]), outer(self.start))
        position = ZERO
        for index, low, count, _ in self.axes:
            along = builder.op("sub", builder.cast(inner(index), ir.I64), outer(low))
            position = builder.op("add", builder.op("mul", position, outer(count)), along)
        return position


class Surveyor:
    """`ahead` stands before the construct. `moving` has the nodes of the loops around that."""

    def __init__(self, ahead: Ahead, moving: set[ir.Node], whole: Footprint, bounds: LaunchBounds) -> None:
        self.ahead, self.moving, self.whole, self.bounds = ahead, moving, whole, bounds
        self.offsets = Offsets()

    def _part(self, offset: ir.Value, keep: Callable[[list[ir.Value]], bool]) -> Polynomial:
        terms = self.offsets[offset].terms.items()
        return Polynomial({m: n for m, n in terms if keep([self.offsets.values[atom] for atom in m])})

    def _is_fixed(self, values: list[ir.Value]) -> bool:
        return all(self.ahead.value(value) is not None for value in values)

    def _drift(self, node: ir.Node) -> Polynomial:
        """The part of an offset that is the same throughout the construct, but changes from trip to trip."""
        moves = lambda values: not all(is_steady(v, self.moving) for v in values)  # noqa: E731
        return self._part(node.args[0], lambda values: self._is_fixed(values) and moves(values))

    def apart(self, nodes: Sequence[ir.Node]) -> dict[ir.Node, Footprint]:
        """A few that cover some loads."""
        groups: defaultdict[Polynomial, list[ir.Node]] = defaultdict(list)
        for node in nodes:
            groups[self._drift(node)].append(node)
        found: dict[ir.Node, Footprint] = {}
        for drift, group in groups.items():
            if (run := self._run(group, drift)) is None:
                return dict.fromkeys(nodes, self.whole)
            boxes = [box for node in group if drift.terms and (box := self._box(node))]
            total = fold(self.ahead.builder, "add", [ZERO, *(box.size for box in boxes)])
            is_sparse = len(boxes) == len(group) and self._is_less(total, _SPARSE, run.size)
            found |= dict(zip(group, boxes)) if is_sparse else dict.fromkeys(group, run)
        sizes = fold(self.ahead.builder, "add", [each.size for each in dict.fromkeys(found.values())])
        is_moving = any(drift.terms for drift in groups)
        return (
            found if self._is_less(sizes, 2, self.whole.size, is_moving) else dict.fromkeys(nodes, self.whole)
        )

    def together(self, nodes: Sequence[ir.Node]) -> Footprint:
        first, *others = dict.fromkeys(map(self._drift, nodes))
        run = self._run(nodes, Polynomial.of(0) if others else first)
        is_less = run and (others or self._is_less(run.size, 2, self.whole.size, bool(first.terms)))
        return run if run and is_less else self.whole

    def _is_less(self, size: ir.Value, times: int, other: ir.Value, if_unknown: bool = False) -> bool:
        mine, theirs = map(self.bounds.limit, (size, other))
        if mine is None or theirs is None:
            return if_unknown or (theirs is None and mine is not None)
        gap = as_source(compute("sub", theirs, compute("mul", mine, times)))
        return gap is not None and self.bounds.facts.at_least(gap, 0)

    def _run(self, nodes: Sequence[ir.Node], drift: Polynomial) -> Footprint | None:
        builder, span = self.ahead.builder, functools.partial(self.ahead.span_of_terms, offsets=self.offsets)
        spans = [span(rest) for rest in dict.fromkeys(self.offsets[node.args[0]] - drift for node in nodes)]
        ends, first = [each for each in spans if each], span(drift)
        if len(ends) < len(spans) or not first:
            return None
        low, high = fold(builder, "min", [a for a, _ in ends]), fold(builder, "max", [b for _, b in ends])
        size = builder.op("max", builder.op("add", builder.op("sub", high, low), 1), 0)
        size = self._noted(builder.op("min", size, self.whole.size), size)
        # The ends may lie outside the buffer, where accesses are guarded.
        last = builder.op("add", self.whole.start, builder.op("sub", self.whole.size, size))
        start = builder.op("max", builder.op("min", builder.op("add", first[0], low), last), self.whole.start)
        return Footprint(start, size)

    def _noted(self, size: ir.Value, greater: ir.Value) -> ir.Value:
        """A size, whose limit the bounds will know from now on."""
        bounds = self.bounds._replace(are_offsets=True)
        found = bounds.of(size, _DEPTH) or bounds.of(greater, _DEPTH)
        if found and self.bounds.limit(size) is None:
            self.bounds.limits[size] = found.high  # type: ignore[index]
        return size

    def _box(self, node: ir.Node) -> Footprint | None:
        builder, ahead, offsets = self.ahead.builder, self.ahead, self.offsets
        fixed = self._part(node.args[0], self._is_fixed)
        rest, axes = offsets[node.args[0]] - fixed, list[Axis]()
        for atom in (atom for atom in rest.atoms[::-1] if not self._is_fixed([offsets.values[atom]])):
            stride, rest = rest.split(atom)
            found = ahead.span(offsets.values[atom])
            if not (found and self._is_fixed([offsets.values[each] for each in stride.atoms])):
                return None
            count = builder.op("max", builder.op("add", builder.op("sub", found[1], found[0]), 1), 0)
            step = ahead.span_of_terms(stride, offsets)
            assert step
            axes.append(Axis(offsets.values[atom], found[0], self._noted(count, count), step[0]))
        last = builder.op("add", self.whole.start, builder.op("sub", self.whole.size, 1))
        start, size = (
            ahead.span_of_terms(fixed, offsets),
            fold(builder, "mul", [ONE, *(a.length for a in axes)]),
        )
        return Footprint(start[0], size, tuple(axes), (self.whole.start, last)) if start and axes else None
