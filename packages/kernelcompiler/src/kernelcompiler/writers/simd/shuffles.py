"""Moving lanes to and from elements that lie near each other, with whole-vector accesses and shuffles."""

from collections.abc import Sequence

from ... import ir
from ..llvm import Operand, constant, suffix, vector_of
from .code import VectorCode


def load_some(code: VectorCode, type: ir.Type, address: str, alignment: int, active: Operand) -> Operand:
    """The active lanes of a vector. The others are 0, and their elements are not touched."""
    if active.number:
        return code.load(type, active.lanes, address, f", align {alignment}")
    zero, name = constant(type, 0, active.lanes), f"llvm.masked.load.{suffix(type, active.lanes)}.p0"
    return Operand(
        type, active.lanes, code.call(zero.type_name, name, f"ptr align {alignment} {address}", active, zero)
    )


def store_some(code: VectorCode, vector: Operand, address: str, alignment: int, active: Operand) -> None:
    if active.number:
        code.store(vector, address, f", align {alignment}")
    else:
        name = f"llvm.masked.store.{suffix(vector.type, vector.lanes)}.p0"
        code.call("void", name, vector, f"ptr align {alignment} {address}", active)


def assemble(code: VectorCode, picks: Sequence[tuple[Operand, int]]) -> Operand:
    """A vector of the given lanes of others. More than two others must be as long as the result."""
    result, *others = dict.fromkeys(source for source, _ in picks)
    lanes = [lane if source == result else 0 for source, lane in picks]
    for other in others:
        fresh = (other.lanes + lane if source == other else old for (source, lane), old in zip(picks, lanes))
        result, lanes = code.shuffle(result, other, fresh), list(range(len(picks)))
    return result if others else code.shuffle(result, None, lanes)


def packed(code: VectorCode, scalars: Sequence[Operand]) -> Operand:
    """A vector of these, unless there is only one."""
    type, lanes = scalars[0].type, len(scalars)
    result = Operand(type, lanes, "poison")
    for lane, scalar in enumerate(scalars if lanes > 1 else ()):
        result = code.value(type, lanes, f"insertelement {result}, {scalar}, i32 {lane}")
    return result if lanes > 1 else scalars[0]


def permute(code: VectorCode, source: Operand, choice: Operand) -> Operand:
    """The lanes of `source` that the low bits of `choice` name. LLVM makes one instruction of this."""
    choice = code.op("and", choice, source.lanes - 1)
    picked = [code.extract(source, code.extract(choice, lane)) for lane in range(source.lanes)]
    return code.splat(packed(code, picked), source.lanes)


def count_off(code: VectorCode, vectors: Sequence[Operand]) -> tuple[list[Operand], Operand]:
    """For each lane the sum of the integers before it, through all the vectors, and then their total."""
    type, lanes = vectors[0].type, vectors[0].lanes
    zero, total, before = constant(type, 0, lanes), constant(type, 0), []
    for own in vectors:
        running = own
        for distance in (1 << power for power in range(lanes.bit_length() - 1)):
            moved = code.shuffle(zero, running, range(lanes - distance, 2 * lanes - distance))
            running = code.op("add", running, moved)
        before.append(code.op("add", code.op("sub", running, own), total))
        total = code.op("add", total, code.extract(running, lanes - 1))
    return before, total


def spread(code: VectorCode, active: Operand, lanes: Sequence[int | None]) -> Operand:
    """A mask that has the given lanes of another, and nothing where there is None."""
    if active.number:
        some = vector_of(ir.BOOL, [lane is not None for lane in lanes])
        return some if None in lanes else constant(ir.BOOL, True, len(lanes))
    wide = code.widened(active)
    picks = (active.lanes if lane is None else lane for lane in lanes)
    return code.narrowed(code.shuffle(wide, constant(wide.type, 0, wide.lanes), picks))


class LaneSpan:
    """The elements from `address` up to the last that a lane uses. Nothing outside them is touched.

    Lane `k` is `steps[k]` elements after `address`, and some lane is at 0. If some lanes are not `active`,
    all must be at different elements.
    """

    def __init__(
        self, code: VectorCode, address: str, type: ir.Type, steps: tuple[int, ...], alignment: int
    ) -> None:
        self.code, self.address, self.type, self.steps, self.alignment = code, address, type, steps, alignment

    def load(self, active: Operand, before: int = 0, after: int = 0) -> Operand:
        """So many more elements may be read at the ends, which lets a struct's fields share their loads."""
        code, places = self.code, {step + before: lane for lane, step in enumerate(self.steps)}
        width, starts = self._pieces(max(places) + 1 + after)
        pieces = []
        for start in starts:
            lanes = [0 if active.number else places.get(start + k) for k in range(width)]
            some = spread(code, active, lanes)
            pieces.append(load_some(code, self.type, self._at(start - before), self.alignment, some))
        steps = (step + before for step in self.steps)
        return assemble(code, [(pieces[step // width], step - starts[step // width]) for step in steps])

    def store(self, vector: Operand, active: Operand) -> None:
        code, waiting = self.code, {step: lane for lane, step in enumerate(self.steps)}
        width, starts = self._pieces(max(waiting) + 1)
        for start in starts:
            lanes = [waiting.pop(step, None) for step in range(start, start + width)]
            piece = code.shuffle(vector, None, (lane or 0 for lane in lanes))
            store_some(code, piece, self._at(start), self.alignment, spread(code, active, lanes))

    def _pieces(self, length: int) -> tuple[int, list[int]]:
        """Their width and their starts. The last overlaps the one before, so as to end with the span."""
        width = min(len(self.steps), 1 << length.bit_length() - 1)
        return width, [*range(0, length - width, width), length - width]

    def _at(self, start: int) -> str:
        return self.code.address(self.address, start, self.type.size)
