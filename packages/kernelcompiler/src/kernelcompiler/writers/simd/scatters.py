"""A block's updates of a privatised array. One item's updates of a row are made together."""

from collections.abc import Iterable, Sequence

from ... import ir
from ...analysis.offsets import Offsets
from ..llvm import Operand
from .atomics import Atomics, fold_lanes, identity
from .code import int64
from .gathers import VectorAccess
from .masks import Mask, is_full
from .privatisation import Tally, is_plain
from .values import Value, is_uniform, operand

_MAX_UNROLLED = 32
_LONGEST_ROW = 16


def rows_of(updates: Iterable[ir.Atomic]) -> list[dict[ir.Atomic, int]]:
    """Those whose offsets differ by small constants, with the constants."""
    offsets, rows = Offsets(), []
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
            self.tally.update(self._position(operand(self.code, self.access.offset[0])), totals)
        elif found := self.memory.contiguous(self.access, mask):
            self._as_vectors(*found, mask)
        else:
            self._one_by_one(mask)

    def _position(self, offset: Operand) -> Operand:
        return self.code.position(self.memory.address(self.access, offset))

    def _total(self, value: Value, mask: Mask) -> Operand:
        code, op = self.code, self.tally.op
        if not self.memory.lanes:
            return operand(code, value[0])
        return fold_lanes(code, op, self.atomics.gathered(op, identity(op, self.tally.type), value, mask))

    def _as_vectors(self, holds: Operand, addresses: Sequence[str], mask: Mask) -> None:
        code, tally, lanes, done = self.code, self.tally, self.memory.lanes, self.code.new_label("scattered")
        span = max(gap for gap, _ in self.operands) + (lanes - 1) * tally.type.size
        with code.when(holds):
            common, positions = tally.common_entry(), [code.position(address) for address in addresses]
            entries = code.either(
                code.op("ne", common, 0),
                lambda: [common] * len(positions),
                lambda: [tally.entry(position, span) for position in positions],
            )
            with code.when(code.all_of(*(is_plain(code, entry) for entry in entries))):
                for part, (entry, position) in enumerate(zip(entries, positions)):
                    vectors = [(gap, code.splat(operand(code, v[part]), lanes)) for gap, v in self.operands]
                    tally.update_at(entry, position, vectors)
                code.jump(done)
        with code.scope():
            self._one_by_one(mask, is_rare=True)
        code.start(done)

    def _one_by_one(self, mask: Mask, is_rare: bool = False) -> None:
        code, memory, tally, items = self.code, self.memory, self.tally, self.masks.layout.items
        offsets = memory.spill_offsets(self.access)
        spills = [
            (gap, memory.spill(number, tally.type).fill(value))
            for number, (gap, value) in enumerate(self.operands, 1)
        ]

        def of(lane: Operand) -> tuple[Operand, list[tuple[int, Operand]]]:
            return self._position(offsets.get(lane)), [(gap, spill.get(lane)) for gap, spill in spills]

        def unrolled() -> None:
            for lane in range(items):
                tally.update_at(common, *of(int64(lane)))

        def in_a_loop() -> None:
            with code.count(int64(0), int64(items)) if is_full(mask) else self.masks.each(mask) as lane:
                tally.update(*of(lane))

        if is_rare or not is_full(mask) or items * len(spills) > _MAX_UNROLLED:
            in_a_loop()
        else:
            code.either(code.op("ne", common := tally.common_entry(), 0), unrolled, in_a_loop)
