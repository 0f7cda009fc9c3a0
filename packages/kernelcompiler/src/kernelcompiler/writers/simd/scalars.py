"""The body of a region that runs one item at a time, in the form that LLVM's own optimisers want.

Where the schedule asks for it they get the module, and vectorise and unroll along each item's own loops.
"""

from collections.abc import Sequence

from ... import ir
from ...analysis.intervals import least
from ...passes.simd.cost_model import polled_work
from .. import chunks
from ..llvm import Operand, constant
from .body import Body
from .code import StackSlot
from .values import Value


class ScalarBody(Body):
    def index(self, node: ir.Index) -> Value:
        """One unsigned comparison passes the usual index. Counting from the end is out of line."""
        if least(node.args[0]) >= 0:
            return super().index(node)
        index, length = map(self.scalar, node.args[:2])

        def wrapped() -> Sequence[Operand]:
            return [self.first_lane(Body.index(self, node))]

        return tuple(self.code.either(self._below(index, length), lambda: [index], wrapped, likely=True))

    def load(self, node: ir.Load) -> Value:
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
        address = self.memory.address(access, self.first_lane(access.offset))
        return address, f", align {access.alignment}, !tbaa !{{{tag}, {tag}, i64 0}}"

    def _for(self, node: ir.For) -> None:
        """An innermost loop polls between strips of trips, since LLVM leaves a loop with a call alone."""
        work, code = polled_work(node, 0), self.code
        if (
            not work
            or isinstance(node, ir.Rolled)
            or any(inner.effects.repeats for inner in ir.walk(node.blocks[0]))
        ):
            self._even_for(node)
            return
        start, stop = map(self.scalar, node.args)
        longest = min(chunks.POLL_INTERVAL // self.frame.poll_weight(work), node.type.max)
        with self._leavable(node) as done:
            code.unless(code.op("lt", start, stop), done)
            position = StackSlot(code, start)
            code.start(top := code.new_label("strip"))
            left = code.cast(code.op("sub", stop, first := position.get()), node.type.unsigned)
            count = code.cast(code.op("min", left, constant(left.type, longest)), node.type)
            self.frame.poll(work, code.cast(count, ir.I32))
            position.set(end := code.increased(first, count))
            # Counting in the width of addresses saves LLVM a second counter.
            wide = ir.I64 if node.type is ir.I32 else node.type
            with code.count(code.cast(first, wide), code.cast(end, wide)) as counter:
                is_narrow = wide is not node.type
                self.values[node] = (
                    code.value(ir.I32, 0, f"trunc nsw {counter} to i32") if is_narrow else counter,
                )
                self.block(node.blocks[0])
            code.branch(code.op("lt", end, stop), top, done, likely=False)
