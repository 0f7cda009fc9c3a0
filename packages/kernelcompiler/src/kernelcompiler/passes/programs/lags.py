"""On a CPU, joining two nests whose rows meet their neighbours, as in `u[1:-1] = u[:-2] + u[2:]`.

Trips are taken in *bands*, so long that a band of the one nest meets only three of the other. An item walks a
*chunk* of bands, and the second nest follows one band behind the first, while that is in the cache. The ends
of chunks meet other items' bands, so the second nest does those in a later step. A temporary between the two
then needs three bands for each chunk: the first, and two that take turns.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from kernelinterface import Capabilities

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial
from ...signature import Facts, Source, exact, fixed
from ..arrays.accumulators import find_steps, operations
from .nests import start_own_totals
from .rows import RowJoiner, in_first_trip, row_of
from .sizes import Sizes, bound_of, is_gpu, most_trips

_BANDS = {64: (1, 2, 4), 8: (16,), 0: (512,)}
"""The trips that a band may have, by the least elements of a trip."""
_LONGEST_BAND = 1 << 16
"""In elements. Longer ones would not stay in the cache."""
_CACHED = 1 << 16
"""Nests of fewer elements stay in the cache as they are."""
_CHUNK, _MAX_CHUNKS, _LEAST_CHUNKS = 8, 64, 4
"""A chunk has at least the first so many bands."""
_SLOTS = 3


class _Lag(NamedTuple):
    band: int
    cut: int
    """Where in the loop's body the second nest's starts."""


def join_with_lags(kernel: ir.Kernel, facts: Facts, capabilities: Capabilities) -> ir.Kernel:
    if is_gpu(capabilities):
        return kernel
    copy = ir.Rewriter().kernel(kernel)
    joiner = _LagJoiner(copy, Sizes(copy.body, facts, capabilities))
    joiner.block(copy.body)
    return _Skewer(joiner.lags, copy).kernel(joiner.kernel) if joiner.has_joined else kernel


class _LagJoiner(RowJoiner):
    """It leaves each pair as one loop, which is right only once `_Skewer` has rewritten it."""

    def __init__(self, kernel: ir.Kernel, sizes: Sizes) -> None:
        super().__init__(kernel, sizes.facts)
        self.sizes, self.lags = sizes, dict[ir.Node, _Lag]()
        self._margins: list[tuple[Source, Source]] = []
        """For the pair in hand: bands of n trips will do if, for each, `n * step + rest` is positive."""

    def joined(self, loop: ir.Node) -> None:
        if self._lag.band:  # Otherwise each trip meets only its own.
            self.lags[loop] = self._lag

    def pays(self, first: ir.Node, second: ir.Node) -> bool:
        if first in self.lags or not {first, second} <= self.sizes.heavy:
            return False
        loops = [node for node in ir.walk([first, second]) if isinstance(node, ir.For)]
        return all(map(bound_of, loops)) and not find_steps(second)  # type: ignore[arg-type]

    def may_join(self, loop: Any, second: ir.Block) -> bool:
        self._margins, self._loop, self._inside = [], loop, set(ir.walk([loop, *second]))
        if not (super().may_join(loop, second) and self._margins):
            return False
        works = [work for work in self.sizes.work(loop) if work]
        row = exact("floordiv", functools.reduce(functools.partial(exact, "max"), works), most_trips(loop))
        at_least = self.facts.at_least
        bands = next(bands for least, bands in _BANDS.items() if not least or at_least(row, least))
        for band in (0, *bands):
            margins = dict.fromkeys(exact("add", exact("mul", step, band), k) for step, k in self._margins)
            if at_least(functools.reduce(functools.partial(exact, "min"), margins), 1):
                self._lag = _Lag(band, len(loop.blocks[0]))
                is_long = at_least(most_trips(loop), max(band, 1) * _CHUNK * _LEAST_CHUNKS)
                is_long = is_long and at_least(exact("mul", most_trips(loop), row), _CACHED)
                return is_long and not at_least(row, _LONGEST_BAND // max(band, 1))
        return False

    def may_differ(self, offsets: Offsets, a: ir.Value, b: ir.Value) -> bool:
        """Each trip's offsets lie in an interval, which moves by a step."""
        counter = offsets[self._loop].first_atom
        (step, rest_a), (other, rest_b) = offsets[a].split(counter), offsets[b].split(counter)
        one, nothing = fixed(1), fixed(0)
        with contextlib.suppress(_Unknown):
            (start_a, span_a), (start_b, span_b) = (self._interval(offsets, x) for x in (rest_a, rest_b))
            stride, gap = _source(offsets, step), _source(offsets, start_a - start_b)
            reach = exact("max", exact("add", span_a, gap), exact("sub", span_b, gap))
            self._margins += (nothing, exact("min", stride, one)), (stride, exact("sub", stride, reach))
            return step == other
        return False

    def _interval(self, offsets: Offsets, offset: Polynomial) -> tuple[Polynomial, Source]:
        span = fixed(0)
        for atom in (atom for atom in offset.atoms if offsets.values[atom] in self._inside):
            if not isinstance(inner := offsets.values[atom], ir.Each):
                raise _Unknown
            factor, offset = offset.split(atom)
            self._margins.append((fixed(0), exact("add", stride := _source(offsets, factor), 1)))
            span = exact("add", span, exact("mul", stride, exact("sub", most_trips(inner), 1)))
        return offset, span


class _Unknown(Exception):
    pass


def _source(offsets: Offsets, polynomial: Polynomial) -> Source:
    total = fixed(0)
    for monomial, factor in polynomial.terms.items():
        term = fixed(factor)
        for value in map(offsets.values.__getitem__, monomial):
            if not (isinstance(value, ir.Param) and value.type is ir.I64):
                raise _Unknown
            term = exact("mul", term, value.source)
        total = exact("add", total, term)
    return total


class _Skewer(ir.Rewriter):
    def __init__(self, lags: dict[ir.Node, _Lag], kernel: ir.Kernel) -> None:
        super().__init__()
        self.lags, self.rings = lags, dict[ir.Buffer, tuple[ir.Node, list[ir.Each]]]()
        touches = Counter(buffer for node in ir.walk(kernel.body) for buffer in node.buffers_used)
        for loop in lags:
            for buffer in (buffer for buffer in ir.summarise([loop]).written if buffer.is_unsized):
                is_own = any(isinstance(n, ir.Allocate) and n.buffer is buffer for n in ir.walk([loop]))
                if not is_own and (row := row_of(loop, buffer, touches, is_strict=True)) is not None:
                    self.rings[buffer] = loop, row
        self._place: ir.Value = ir.const(ir.I64, 0)
        """In a ring, of the trip that is being emitted."""

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Each) and node in self.lags:
            self._skew(node, self.lags[node])
            return None
        if not (isinstance(node, ir.Allocate | ir.Load | ir.Store) and node.buffer in self.rings):
            return self.copy(node)
        builder, (loop, row) = self.builder, self.rings[node.buffer]
        if isinstance(node, ir.Allocate):
            band = self.lags[loop].band
            room = exact("mul", exact("mul", _chunks(loop, band), _SLOTS * band), most_trips(*row))
            return builder.emit(ir.Allocate(node.buffer, ir.Param(ir.I64, room), room, True))
        start = self._place
        for each in row:
            start = builder.op("mul", start, self.value(each.args[1]))
        offset = builder.op("add", start, in_first_trip(self, node.args[0], loop))
        return self.copy(node, (offset, *self.values(node.args[1:])))

    def _skew(self, loop: ir.Each, lag: _Lag) -> None:
        builder, op, count = self.builder, self.builder.op, self.value(loop.args[1])
        first, second, most = loop.blocks[0][: lag.cut], loop.blocks[0][lag.cut :], _chunks(loop, lag.band)
        bands, chunks = op("floordiv", op("add", count, lag.band - 1), lag.band), ir.Param(ir.I64, most)
        ops = operations(loop)

        @contextlib.contextmanager
        def each_chunk() -> Iterator[tuple[ir.Value, ir.Value, ir.Value]]:
            """Its number, its first band, and how many it has."""
            with builder.inside((chunk := builder.emit(ir.Each(chunks, [], most))).blocks[0]):
                start, stop = (op("floordiv", op("mul", op("add", chunk, k), bands), chunks) for k in (0, 1))
                yield chunk, start, op("sub", stop, start)

        def band(code: ir.Block, chunk: ir.Value, start: ir.Value, k: ir.Value) -> None:
            slot = op("add", op("mul", chunk, _SLOTS), op("min", k, op("sub", 2, op("and", k, 1))))
            at = op("mul", op("add", start, k), lag.band)
            with contextlib.ExitStack() as stack:
                trip: ir.Value = ir.const(ir.I64, 0)
                if lag.band > 1:
                    trip = builder.emit(
                        ir.Each(op("min", op("sub", count, at), lag.band), [], fixed(lag.band))
                    )
                    stack.enter_context(builder.inside(trip.blocks[0]))
                self.mapped[loop], self._place = (
                    op("add", at, trip),
                    op("add", op("mul", slot, lag.band), trip),
                )
                self.block(code)

        with each_chunk() as (chunk, start, height):
            start_own_totals(self, ops)
            with builder.inside((k := builder.emit(ir.For(loop.args[0], height, []))).blocks[0]):
                band(first, chunk, start, k)
                with builder.when(op("lt", 1, k)):
                    band(second, chunk, start, op("sub", k, 1))
            for var, fold in ops.items():
                own = builder.read(self.mapped.pop(var))
                builder.assign(var, ir.folded(builder, fold, builder.read(var), own))
        with each_chunk() as (chunk, start, height):
            with builder.inside(
                (end := builder.emit(ir.For(loop.args[0], op("min", height, 2), []))).blocks[0]
            ):
                band(second, chunk, start, op("mul", end, op("sub", height, 1)))


def _chunks(loop: ir.Node, band: int) -> Source:
    return exact("min", exact("floordiv", most_trips(loop), band * _CHUNK), _MAX_CHUNKS)
