"""The body of a region that runs one item at a time, in the form that LLVM's own optimisers want.

Where the schedule asks for it they get the module, and vectorise and unroll along each item's own loops.
"""

from collections.abc import Container, Mapping, Sequence

from ... import ir
from ...analysis.intervals import least
from ...analysis.offsets import Offsets
from ...passes.simd.cost_model import polled_work, trips
from ...passes.simd.look_ahead import computed_from
from ...passes.simd.speculation import SMALL, tested_float
from .. import chunks
from ..llvm import Operand, constant
from .body import Body
from .code import StackSlot
from .values import Value

_MAX_STEP = 1 << 12
"""Offsets of 32 bits keep so far from the limits that no strip of such steps can make one wrap."""
_AHEAD, _PAGE = 40, 4096


class ScalarBody(Body):
    _stepped: Mapping[ir.Value, Operand] = {}
    """In 64 bits, the offsets that move evenly in the innermost loop."""

    def check(self, node: ir.Check) -> None:
        """One comparison passes a float that `int` checks, unless it is huge."""
        if (number := tested_float(node.args[0])) is None:
            super().check(node)
            return
        is_small = self.code.op("lt", self.code.op("abs", self.scalar(number)), SMALL)
        with self.code.when(self.code.op("not", is_small), likely=False):
            super().check(node)

    def index(self, node: ir.Index) -> Value:
        """One unsigned comparison passes the usual index. Counting from the end is out of line."""
        if least(node.args[0]) >= 0:
            return super().index(node)
        index, length = map(self.scalar, node.args[:2])

        def wrapped() -> Sequence[Operand]:
            return [self.first_lane(Body.index(self, node))]

        return tuple(self.code.either(self._below(index, length), lambda: [index], wrapped, likely=True))

    def load(self, node: ir.Load) -> Value:
        if node in self.frame.looked_ahead:
            self._look_ahead(node)
        return (self.code.load(node.type, 0, *self._element(node)),)

    def store(self, node: ir.Store) -> None:
        self.code.store(self.scalar(node.args[1]), *self._element(node))

    def store_all(self, nodes: Sequence[ir.Store]) -> None:
        for node in nodes:
            self.store(node)

    def _element(self, node: ir.Load | ir.Store) -> tuple[str, str]:
        """Its address, and its alignment with a tag that no array shares which is known to lie apart."""
        access, buffer = self._access(node), node.buffer
        is_apart = buffer.space is not ir.Space.GLOBAL or self.frame.kernel.distinct
        family = self.frame.families.setdefault(buffer if is_apart else None, len(self.frame.families))
        tag = f'!{{!"{family}", !{{!"arrays"}}, i64 0}}'
        if node.args[0] in self._stepped and (
            buffer.space is not ir.Space.PRIVATE or self.items.sharers == 1
        ):
            address = self.code.address(access.pointer, self._stepped[node.args[0]], access.unit)
        else:
            address = self.memory.address(access, self.first_lane(access.offset))
        return address, f", align {access.alignment}, !tbaa !{{{tag}, {tag}, i64 0}}"

    def _for(self, node: ir.For) -> None:
        """An innermost loop polls between strips of trips, since LLVM leaves a loop with a call alone."""
        code, inside = self.code, set(ir.walk(node.blocks[0]))
        if trips(node) is not None and not (self.schedule.vectorises_loops or self.schedule.remainder):
            super()._for(node)  # Nothing else would unroll it.
            return
        if isinstance(node, ir.Rolled) or any(inner.effects.repeats for inner in inside):
            self._even_for(node)
            return
        (start, stop), work = map(self.scalar, node.args), polled_work(node, 0)
        with self._leavable(node) as done:
            code.unless(code.op("lt", start, stop), done)
            if not work:
                self._strip(node, inside, start, stop)
                return
            position = StackSlot(code, start)
            code.start(top := code.new_label("strip"))
            left = code.cast(code.op("sub", stop, first := position.get()), node.type.unsigned)
            longest = min(chunks.POLL_INTERVAL // self.frame.poll_weight(work), node.type.max)
            count = code.cast(code.op("min", left, longest), node.type)
            self.frame.poll(work, code.cast(count, ir.I32))
            position.set(end := code.increased(first, count))
            self._strip(node, inside, first, end)
            code.branch(code.op("lt", end, stop), top, done, likely=False)

    def _strip(self, loop: ir.For, inside: set[ir.Node], first: Operand, end: Operand) -> None:
        """It counts and steps offsets in 64 bits, since LLVM cannot tell that those of 32 do not wrap."""
        code, offsets, starts = self.code, Offsets(), {}
        wide = ir.I64 if loop.type is ir.I32 else loop.type
        for node in ir.walk(loop.blocks[0]) if wide is ir.I64 else ():
            if isinstance(node, ir.Load | ir.Store) and (offset := node.args[0]).type is ir.I32:
                if 0 < abs(step := offsets.step(offset, loop, inside)) <= _MAX_STEP:
                    starts[offset] = code.cast(self._with(offset, {loop: first}, inside), ir.I64), step
        with code.count(origin := code.cast(first, wide), code.cast(end, wide)) as counter:
            narrow = counter if wide is loop.type else code.value(ir.I32, 0, f"trunc nsw {counter} to i32")
            self.values[loop], trips = (narrow,), code.op("sub", counter, origin)
            self._stepped = {
                at: code.op("add", start, code.op("mul", trips, by)) for at, (start, by) in starts.items()
            }
            self.block(loop.blocks[0])
            self._stepped = {}

    def _with(self, value: ir.Value, given: dict[ir.Value, Operand], inside: Container[ir.Node]) -> Operand:
        """What operations give if these values change. All else of `inside` must cancel out."""
        if value not in given:
            if value not in inside:
                return self.scalar(value)
            if isinstance(value, ir.Op):
                args = ((self._with(arg, given, inside),) for arg in value.args)
                given[value] = self.first_lane(self.arithmetic.apply(value.op, value.type, *args))
            else:
                is_index = isinstance(value, ir.Index)
                given[value] = (
                    self._with(value.args[0], given, inside) if is_index else constant(value.type, 0)
                )
        return given[value]

    def _look_ahead(self, node: ir.Load) -> None:
        """Prefetch what it will touch some trips or items from now, by the index that that one will load."""
        code, source = self.code, self.frame.looked_ahead[node]
        # What follows the array on its page is harmless to read, and to prefetch by.
        here = code.position(self._element(source)[0])
        there = code.op(
            "min",
            code.op("add", here, _AHEAD * source.type.size),
            code.op("or", here, _PAGE - source.type.size),
        )
        index = code.load(source.type, 0, code.compute(f"inttoptr {there} to ptr"))
        offset = self._with(node.args[0], {source: index}, computed_from(node.args[0], source))
        code.prefetch(self.memory.address(self._access(node), offset), 0)
