"""The arrays that a kernel fills along x. Whole cache lines are quickest, and can bypass the cache."""

from collections import Counter
from collections.abc import Sequence

from ... import ir
from ...analysis.offsets import Offsets
from ..llvm import Operand
from .arithmetic import Arithmetic
from .code import int64
from .frame import Function
from .survey import Survey, is_crossed, is_near
from .values import LINE, Layout, operand

_STREAM_BYTES = 16 << 20
"""Outputs of this size would be out of the cache before anything read them."""
_MAX_LOADS = 4
_MAX_DEPTH = 16


class Outputs:
    def __init__(self, function: Function, survey: Survey) -> None:
        self.function, self.code, self.survey = function, function.code, survey
        self.stores = {
            use.node: use.slopes[0]
            for use in survey.uses
            if isinstance(use.node, ir.Store) and use.node.buffer.space is ir.Space.GLOBAL
            if use.slopes[0] in (1, 2, 3, 4) and not use.is_repeated and use.node.buffer.aligned
        }
        known = [node for node in self.stores if _is_pure(node.args[0], _MAX_DEPTH)]
        self.lead = min(known, key=self._rank, default=None)
        """The store that blocks are aligned to."""

    def _rank(self, store: ir.Store) -> tuple[float, int]:
        """A dense store is best, and else that to a struct's first field."""
        slope = self.stores[store]
        return slope, Offsets()[store.args[0]].constant if slope > 1 else 0

    def streams(self, extents: Sequence[Operand]) -> dict[ir.Buffer, Operand]:
        """The `streams` of `Memory.store`, for each buffer whose stores may bypass the cache."""
        code, uses = self.code, self.survey.uses
        read = Counter(use.node.buffer for use in uses if not isinstance(use.node, ir.Store))
        stores = [node for node in self.stores if node.buffer not in read]
        # Streaming stores hold up gathers, and the loads of a stencil's rows from the outer caches.
        gathers = not all(is_near(use.slopes[0]) or is_crossed(use) for use in uses)
        if not stores or gathers or (extents[1].number != 1 and max(read.values(), default=0) > _MAX_LOADS):
            return {}
        least = _STREAM_BYTES // sum(node.type.size for node in stores)
        is_large = code.op("le", least, code.product(extents))
        return dict.fromkeys(
            (node.buffer for node in stores), code.op("select", is_large, int64(0), int64(-1))
        )

    @property
    def per_line(self) -> int:
        assert self.lead is not None
        return LINE // self.lead.type.size

    def past_line(self, item: Sequence[Operand]) -> Operand:
        """How many elements into its cache line the leading store of an item goes."""
        assert self.lead is not None
        code, buffer = self.code, self.lead.buffer
        offset = code.cast(self._evaluate(self.lead.args[0], item, {}), ir.I64)
        position = code.position(code.address(self.function.pointers[buffer], offset, buffer.element.size))
        return code.op("and", code.quotient(position, LINE // self.per_line), self.per_line - 1)

    def to_next_line(self, item: Sequence[Operand]) -> Operand:
        """After how many items, modulo `per_line`, the leading store starts a cache line, if it ever does."""
        assert self.lead is not None
        code, missing = self.code, self.code.op("neg", self.past_line(item))
        slope = int(self.stores[self.lead])
        if slope % 2:
            return code.op("mul", missing, pow(slope, -1, LINE))
        return code.op("shr", missing, slope.bit_length() - 1)

    def _evaluate(self, value: ir.Value, item: Sequence[Operand], done: dict[ir.Value, Operand]) -> Operand:
        if isinstance(value, ir.Id):
            return self.code.cast(item[value.axis], value.type)
        if not isinstance(value, ir.Op):
            return self.function.scalar(value)
        if value not in done:
            args = [(self._evaluate(arg, item, done),) for arg in value.args]
            result = Arithmetic(self.code, Layout()).apply(value.op, value.type, *args)
            done[value] = operand(self.code, result[0])
        return done[value]


def _is_pure(value: ir.Value, depth: int) -> bool:
    """Whether a few operations compute `value` from leaves."""
    level = {value}
    for _ in range(depth):
        level = {arg for node in level for arg in node.args} if all(map(_is_operand, level)) else level
    return not level


def _is_operand(value: ir.Value) -> bool:
    return isinstance(value, ir.Op) or ir.is_leaf(value)
