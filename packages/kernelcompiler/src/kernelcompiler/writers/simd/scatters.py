"""A block's updates of a privatised array. One item's updates of a row are made together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ... import ir
from ...analysis.offsets import Offsets
from ...passes.simd.schedule import MAX_ITEMS
from ..llvm import Operand
from .atomics import Atomics, fold_lanes, identity
from .code import int64
from .gathers import VectorAccess
from .masks import Mask, is_full
from .privatisation import Tally, moved
from .shuffles import packed
from .transposes import transposed
from .values import Value, is_uniform, operand

_MAX_UNROLLED = 32
_LONG_ROW, _LONGEST_ROW = 4, 16
_RUN_BYTES = 32
_T = TypeVar("_T")


def rows_of(updates: Iterable[ir.Atomic]) -> list[dict[ir.Atomic, int]]:
    """Those whose offsets differ by small constants, with the constants."""
    offsets, rows = Offsets(), list[dict[ir.Atomic, int]]()
    latest: dict[object, dict[ir.Atomic, int]] = {}
    for node in updates:
        offset = offsets[node.args[0]]
        row = latest.get(key := (node.buffer, offset.varying))
        if (
            not row
            or len(row) == _LONGEST_ROW
            or any(abs(at - offset.constant) >= _LONGEST_ROW for at in row.values())
        ):
            rows.append(row := {})
        row[node], latest[key] = offset.constant, row
    return rows


class Scatter:
    """Each operand comes with the bytes from the access's element to its own."""

    def __init__(
        self, atomics: Atomics, tally: Tally, access: VectorAccess, operands: Sequence[tuple[int, Value]]
    ) -> None:
        self.atomics, self.memory, self.masks, self.code = (
            atomics,
            atomics.memory,
            atomics.masks,
            atomics.code,
        )
        self.tally, self.access, self.operands = tally, access, operands

    def apply(self, mask: Mask) -> None:
        if is_uniform(self.access.offset):
            totals = [(gap, self._total(value, mask)) for gap, value in self.operands]
            runs = [(run[0][0], packed(self.code, [total for _, total in run])) for run in self._runs(totals)]
            self.tally.update(self._position(operand(self.code, self.access.offset[0])), runs)
        elif found := self.memory.contiguous(self.access, mask):
            self._as_vectors(*found, mask)
        else:
            self._one_by_one(mask)

    def _runs(self, operands: Sequence[tuple[int, _T]]) -> Iterator[Sequence[tuple[int, _T]]]:
        """Those of a long row that fill a vector, or each alone. Short rows overlap in part, which stalls."""
        size, rest = self.tally.type.size, sorted(operands, key=lambda each: each[0])
        widest = min(self.memory.machine.register_bytes, _RUN_BYTES) // size if len(rest) >= _LONG_ROW else 1
        while rest:
            width = max(min(widest, self.memory.lanes or widest), 1)
            while [gap - rest[0][0] for gap, _ in rest[:width]] != [*range(0, width * size, size)]:
                width //= 2
            yield rest[:width]
            rest = rest[width:]

    def _spill(self, number: int, values: Sequence[Value]) -> Callable[[Operand], Operand]:
        """Gives a way to get one lane of each value, as a vector if there are several."""
        code, type, width, lanes = self.code, self.tally.type, len(values), self.memory.lanes
        if width == 1:
            return self.memory.spill(number, type).fill(values[0]).get
        room = self.memory.frame.scratch(("row", number), MAX_ITEMS * _RUN_BYTES)
        for part, parts in enumerate(zip(*values)):
            vectors = [code.splat(operand(code, each), lanes) for each in parts]
            for first in range(0, lanes, width):
                square = [code.shuffle(vector, None, range(first, first + width)) for vector in vectors]
                for lane, row in enumerate(transposed(code, square), part * lanes + first):
                    code.store(row, code.address(room, lane, width * type.size))
        return lambda lane: code.load(type, width, code.address(room, lane, width * type.size))

    def _position(self, offset: Operand) -> Operand:
        return self.code.position(self.memory.address(self.access, offset))

    def _total(self, value: Value, mask: Mask) -> Operand:
        code, op = self.code, self.tally.op
        if not self.memory.lanes:
            return operand(code, value[0])
        return fold_lanes(code, op, self.atomics.gathered(op, identity(op, self.tally.type), value, mask))

    def _as_vectors(self, holds: Operand, addresses: Sequence[str], mask: Mask) -> None:
        code, tally, lanes = self.code, self.tally, self.memory.lanes
        span = max(gap for gap, _ in self.operands) + (lanes - 1) * tally.type.size
        apart, done = code.new_label("apart"), code.new_label("scattered")
        with code.scope():
            code.unless(holds, apart)
            positions = [code.position(address) for address in addresses]
            entries = [tally.entry(position, span, lambda: code.jump(apart)) for position in positions]
            for part, (position, entry) in enumerate(zip(positions, entries)):
                vectors = [
                    (gap, code.splat(operand(code, value[part]), lanes)) for gap, value in self.operands
                ]
                tally.update_at(moved(code, position, entry), vectors)
        code.jump(done)
        code.start(apart)
        with code.scope():
            self._one_by_one(mask, is_rare=True)
        code.start(done)

    def _one_by_one(self, mask: Mask, is_rare: bool = False) -> None:
        code, memory, tally, items = self.code, self.memory, self.tally, self.masks.layout.items
        offsets = memory.spill_offsets(self.access)
        spills = [
            (run[0][0], self._spill(number, [value for _, value in run]))
            for number, run in enumerate(self._runs(self.operands), 1)
        ]

        def operands(lane: Operand) -> list[tuple[int, Operand]]:
            return [(gap, get(lane)) for gap, get in spills]

        def unrolled() -> None:
            access = self.access._replace(
                pointer=moved(code, code.position(self.access.pointer), tally.usual)
            )
            for lane in map(int64, range(items)):
                tally.update_at(memory.address(access, offsets.get(lane)), operands(lane))

        def in_a_loop() -> None:
            with code.count(int64(0), int64(items)) if is_full(mask) else self.masks.each(mask) as lane:
                tally.update(self._position(offsets.get(lane)), operands(lane))

        if is_rare or not is_full(mask) or items * len(spills) > _MAX_UNROLLED:
            in_a_loop()
        else:
            code.either(tally.is_whole(), unrolled, in_a_loop, likely=True)
