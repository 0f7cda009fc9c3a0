"""Moving lanes to and from elements that lie near each other, with whole-vector accesses and shuffles."""

from ... import ir
from ..llvm import Operand, suffix, vector_of
from .code import Code


def transposed(code: Code, columns: list[Operand]) -> tuple[Operand, ...]:
    """A vector of the columns' first lanes, one of their second, and so on. Rows are the longer way."""
    count, vectors = columns[0].lanes, columns
    while len(vectors) > count:
        vectors = [code.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(vectors[::2], vectors[1::2])]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2]))
        vectors = [code.shuffle(a, b, range(odd, 2 * a.lanes, 2)) for odd in (0, 1) for a, b in pairs]
    return tuple(vectors)


class Span:
    """The elements from `address` up to the last that a lane uses. Nothing outside them is touched.

    Lane `k` is `steps[k]` elements after `address`, and some lane is at 0.
    """

    def __init__(
        self, code: Code, address: str, type: ir.Type, steps: tuple[int, ...], alignment: int
    ) -> None:
        self.code, self.address, self.type, self.steps = code, address, type, steps
        self.alignment = f"align {alignment}"
        length = max(steps) + 1
        self.width = min(len(steps), 1 << length.bit_length() - 1)
        self.starts = [*range(0, length - self.width, self.width), length - self.width]
        """Of the pieces. The last overlaps the one before, so as to end with the span."""

    def load(self) -> Operand:
        code, width = self.code, self.width
        pieces = [
            code.load(self.type, width, self._at(start), f", {self.alignment}") for start in self.starts
        ]
        result = pieces[0]
        picks = [step if step < width else 0 for step in self.steps]
        if len(pieces) == 1:
            return code.shuffle(result, None, picks)
        for start, piece in zip(self.starts[1:], pieces[1:]):
            fresh = (
                width + step - start if start <= step < start + width else pick
                for step, pick in zip(self.steps, picks)
            )
            result, picks = code.shuffle(result, piece, fresh), list(range(len(picks)))
        return result

    def store(self, vector: Operand) -> None:
        """For lanes that are all at different elements."""
        waiting = {step: lane for lane, step in enumerate(self.steps)}
        for start in self.starts:
            lanes = [waiting.pop(step, None) for step in range(start, start + self.width)]
            piece = self.code.shuffle(vector, None, (lane or 0 for lane in lanes))
            active = vector_of(ir.BOOL, [lane is not None for lane in lanes])
            self.store_piece(start, piece, active._replace(number=None if None in lanes else True))

    def store_piece(self, start: int, piece: Operand, active: Operand) -> None:
        if active.number:
            self.code.store(piece, self._at(start), f", {self.alignment}")
        else:
            name = f"llvm.masked.store.{suffix(self.type, piece.lanes)}.p0"
            self.code.call("void", name, piece, f"ptr {self.alignment} {self._at(start)}", active)

    def _at(self, start: int) -> str:
        return self.code.address(self.address, start, self.type.size)
