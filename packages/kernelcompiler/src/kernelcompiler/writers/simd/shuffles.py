"""Moving lanes to and from elements that lie near each other, with whole-vector accesses and shuffles."""

from collections.abc import Sequence

from ... import ir
from ..llvm import Operand, constant, suffix, vector_of
from .code import Code


def load_some(code: Code, type: ir.Type, address: str, alignment: int, active: Operand) -> Operand:
    """The active lanes of a vector. The others are 0, and their elements are not touched."""
    if active.number:
        return code.load(type, active.lanes, address, f", align {alignment}")
    zero, name = constant(type, 0, active.lanes), f"llvm.masked.load.{suffix(type, active.lanes)}.p0"
    return Operand(
        type, active.lanes, code.call(zero.type_name, name, f"ptr align {alignment} {address}", active, zero)
    )


def store_some(code: Code, vector: Operand, address: str, alignment: int, active: Operand) -> None:
    if active.number:
        code.store(vector, address, f", align {alignment}")
    else:
        name = f"llvm.masked.store.{suffix(vector.type, vector.lanes)}.p0"
        code.call("void", name, vector, f"ptr align {alignment} {address}", active)


def assemble(code: Code, picks: Sequence[tuple[Operand, int]]) -> Operand:
    """A vector of the given lanes of others. More than two others must be as long as the result."""
    result, *others = dict.fromkeys(source for source, _ in picks)
    lanes = [lane if source == result else 0 for source, lane in picks]
    for other in others:
        fresh = (other.lanes + lane if source == other else old for (source, lane), old in zip(picks, lanes))
        result, lanes = code.shuffle(result, other, fresh), list(range(len(picks)))
    return result if others else code.shuffle(result, None, lanes)


class Span:
    """The elements from `address` up to the last that a lane uses. Nothing outside them is touched.

    Lane `k` is `steps[k]` elements after `address`, and some lane is at 0.
    """

    def __init__(
        self, code: Code, address: str, type: ir.Type, steps: tuple[int, ...], alignment: int
    ) -> None:
        self.code, self.address, self.type, self.steps, self.alignment = code, address, type, steps, alignment
        length = max(steps) + 1
        self.width = min(len(steps), 1 << length.bit_length() - 1)
        self.starts = [*range(0, length - self.width, self.width), length - self.width]
        """Of the pieces. The last overlaps the one before, so as to end with the span."""

    def load(self) -> Operand:
        code, width, alignment = self.code, self.width, f", align {self.alignment}"
        pieces = [code.load(self.type, width, self._at(start), alignment) for start in self.starts]
        return assemble(
            code, [(pieces[step // width], step - self.starts[step // width]) for step in self.steps]
        )

    def store(self, vector: Operand) -> None:
        """For lanes that are all at different elements."""
        waiting = {step: lane for lane, step in enumerate(self.steps)}
        for start in self.starts:
            lanes = [waiting.pop(step, None) for step in range(start, start + self.width)]
            piece = self.code.shuffle(vector, None, (lane or 0 for lane in lanes))
            some = vector_of(ir.BOOL, [lane is not None for lane in lanes])
            active = some if None in lanes else constant(ir.BOOL, True, self.width)
            store_some(self.code, piece, self._at(start), self.alignment, active)

    def _at(self, start: int) -> str:
        return self.code.address(self.address, start, self.type.size)
