"""Where in its cache line the store falls that the schedule aligns blocks to."""

from collections.abc import Sequence

from ... import ir
from ...passes.simd.schedule import LINE, VectorLayout
from ..llvm import Operand
from .arithmetic import Arithmetic
from .frame import EntryPoint
from .values import operand


class AlignedStore:
    def __init__(self, function: EntryPoint) -> None:
        assert function.schedule.aligned_store
        number, self.stride = function.schedule.aligned_store
        store = function.nodes[number]
        assert isinstance(store, ir.Store)
        self.function, self.code, self.store = function, function.code, store
        self.per_line = LINE // store.type.size

    def past_line(self, item: Sequence[Operand]) -> Operand:
        """How many elements into its cache line the store of an item goes."""
        code, buffer = self.code, self.store.buffer
        offset = code.cast(self._evaluate(self.store.args[0], item, {}), ir.I64)
        position = code.position(code.address(self.function.pointers[buffer], offset, buffer.element.size))
        return code.op("and", code.quotient(position, LINE // self.per_line), self.per_line - 1)

    def to_next_line(self, item: Sequence[Operand]) -> Operand:
        """After how many items, modulo `per_line`, the store starts a cache line, if it ever does."""
        code, missing = self.code, self.code.op("neg", self.past_line(item))
        if self.stride % 2:
            return code.op("mul", missing, pow(self.stride, -1, LINE))
        return code.op("shr", missing, self.stride.bit_length() - 1)

    def _evaluate(self, value: ir.Value, item: Sequence[Operand], done: dict[ir.Value, Operand]) -> Operand:
        if isinstance(value, ir.Id):
            return self.code.cast(item[value.axis], value.type)
        if not isinstance(value, ir.Op):
            return self.function.scalar(value)
        if value not in done:
            args = [(self._evaluate(arg, item, done),) for arg in value.args]
            result = Arithmetic(self.code, VectorLayout()).apply(value.op, value.type, *args)
            done[value] = operand(self.code, result[0])
        return done[value]
