"""Accesses whose lanes may lie anywhere."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ..llvm import Operand, constant, suffix
from .code import int64
from .frame import RunFunction
from .lookups import element_of, load_table, look_up
from .masks import Mask, Masks, Spill, is_full
from .ramps import as_ramp
from .shuffles import packed
from .values import MAX_OFFSET, Part, Ramp, Value, is_scalar, operand

_LOAD_AND_INSERT = 1
"""The cycles for each lane above which scalar loads beat a gather."""
_MAX_UNPACKED = 320
"""In lanes, over a kernel. They take much longer to compile."""


class VectorAccess(NamedTuple):
    """Elements of one type, at offsets from `pointer` that count in steps of `unit` bytes."""

    pointer: str
    unit: int
    type: ir.Type
    alignment: int
    offset: Value
    ahead: int = 0
    """How many bytes further on to prefetch, if later blocks are likely to go on there."""
    is_local: bool = False
    table: tuple[int, Operand] | None = None
    """A bound on the offsets, if they start at 0 and are few, and the number of elements that there are."""


class Gathers:
    def __init__(self, frame: RunFunction, masks: Masks) -> None:
        self.frame, self.masks = frame, masks
        self.code, self.machine, self.lanes = frame.code, frame.machine, masks.layout.lanes

    def spill(self, number: int, type: ir.Type) -> Spill:
        """Room for a value. Those that are in use together need different numbers."""
        return Spill(self.code, self.masks.layout, self.frame.scratch(("spill", number)), type)

    def address(self, access: VectorAccess, offset: Operand) -> str:
        code = self.code
        # Offsets keep clear of the limits of their type, so a small term can be added after widening.
        base, term = code.sums.get(offset, (offset, 0))
        base, term = (base, term) if abs(term) <= MAX_OFFSET else (offset, 0)
        return code.address(
            code.address(access.pointer, code.cast(base, ir.I64), access.unit), term, access.unit
        )

    def gather(self, access: VectorAccess, mask: Mask, is_rare: bool) -> tuple[Operand, ...]:
        code, type = self.code, access.type
        if access.table:
            return self._look_up(access, mask, *access.table)
        is_quicker = self.machine.gather_cycles > _LOAD_AND_INSERT and not is_rare
        if is_quicker and (self.frame.unpacked < _MAX_UNPACKED or not self.machine.gathers):
            self.frame.unpacked += self.masks.layout.items
            return tuple(self._load_lanes(access, part) for part in self.lane_addresses(access, mask))
        in_words = type.size < 4 and access.unit == access.alignment == type.size
        if self.machine.gathers and in_words:
            return each_once(lambda *part: self._gather_in_words(access, *part), access.offset, mask)
        if self.machine.gathers and type.size >= 4:
            return each_once(
                lambda part, active: self._gather_part(access, operand(code, part), active),
                access.offset,
                mask,
            )
        offsets, result = self.spill_offsets(access), self.spill(1, type)
        with self.masks.each(mask) as position:
            address = self.address(access, offsets.get(position))
            result.set(position, code.load(type, 0, address, f", align {access.alignment}"))
        return result.value()

    def lane_addresses(self, access: VectorAccess, mask: Mask) -> list[list[str]]:
        """For each lane of each part. Idle items get offset 0, since branches would be mispredicted."""
        code, lanes = self.code, self.lanes
        if is_full(mask) and all(isinstance(part, Ramp) and not part.exact for part in access.offset):
            ramps = [as_ramp(part, lanes) for part in access.offset]
            return [
                [code.address(self.address(access, r.base), k, access.unit) for k in r.offsets] for r in ramps
            ]
        chosen = (code.op("select", active, operand(code, at), 0) for at, active in zip(access.offset, mask))
        return [[self.address(access, at) for at in self._scalars(code.splat(v, lanes))] for v in chosen]

    def _scalars(self, offsets: Operand) -> list[Operand]:
        """They leave the register two at a time, which takes less long than going through memory."""
        code, lanes = self.code, self.lanes
        if offsets.type is not ir.I32 or lanes == 1:
            return [code.extract(offsets, lane) for lane in range(lanes)]
        pairs = code.reinterpret(offsets, ir.I64, lanes // 2)
        # Empty assembly keeps LLVM from undoing that. With `freeze`, LLVM 22 loses the truncation.
        words = [
            code.value(ir.I64, 0, f'call i64 asm "", "=r,0"({code.extract(pairs, k)})')
            for k in range(lanes // 2)
        ]
        return [half for word in words for half in (code.cast(word, ir.I32), code.op("shr", word, 32))]

    def _load_lanes(self, access: VectorAccess, addresses: Sequence[str]) -> Operand:
        elements = [self.code.load(access.type, 0, at, f", align {access.alignment}") for at in addresses]
        return self.code.splat(packed(self.code, elements), self.lanes)

    def _look_up(
        self, access: VectorAccess, mask: Mask, length: int, available: Operand
    ) -> tuple[Operand, ...]:
        code = self.code

        def permute() -> list[Operand]:
            table = load_table(code, access.pointer, access.type, length)
            offsets = (code.splat(operand(code, part), self.lanes) for part in access.offset)
            return [look_up(code, table, access.type, part) for part in offsets]

        gather = functools.partial(self.gather, access._replace(table=None), mask, is_rare=True)
        return tuple(code.either(code.op("le", length, available), permute, gather, likely=True))

    def spill_offsets(self, access: VectorAccess) -> Spill:
        return self.spill(0, access.offset[0].type).fill(access.offset)

    def _pointers(self, access: VectorAccess, offsets: Operand) -> str:
        pointers = self.code.address(access.pointer, self.code.splat(offsets, self.lanes), access.unit)
        return f"<{self.lanes} x ptr> align {access.alignment} {pointers}"

    def _gather_part(self, access: VectorAccess, offsets: Operand, active: Operand) -> Operand:
        zero = constant(access.type, 0, self.lanes)
        name = f"llvm.masked.gather.{suffix(access.type, self.lanes)}.v{self.lanes}p0"
        result = self.code.call(zero.type_name, name, self._pointers(access, offsets), active, zero)
        return Operand(access.type, self.lanes, result)

    def _gather_in_words(self, access: VectorAccess, part: Part, active: Operand) -> Operand:
        """Gathers fetch 32 bits or more. The aligned word around an element is on the element's page."""
        code, type = self.code, access.type
        slack = code.op("and", code.position(access.pointer), 3)
        words = VectorAccess(code.address(access.pointer, code.op("neg", slack)), 4, ir.U32, 4, ())
        offsets = code.op(
            "add", operand(code, part), code.cast(code.op("shr", slack, type.size - 1), part.type)
        )
        loaded = self._gather_part(words, code.op("shr", offsets, 3 - type.size), active)
        return element_of(code, loaded, type, offsets)

    def scatter(self, access: VectorAccess, vectors: Sequence[Operand], mask: Mask, is_rare: bool) -> None:
        code, type = self.code, access.type
        is_native = self.machine.scatters and type.size >= 4 and not any(map(is_scalar, access.offset))
        if is_native:
            name = f"llvm.masked.scatter.{suffix(type, self.lanes)}.v{self.lanes}p0"
            for part, vector, active in zip(access.offset, vectors, mask):
                code.call("void", name, vector, self._pointers(access, operand(code, part)), active)
            return
        if not is_rare and all(isinstance(part, Ramp) and not part.exact for part in access.offset):
            self._store_lanes(access, vectors, mask)
            return
        address, values = self._addresses(access, mask), self.spill(1, type).fill(tuple(vectors))
        items = self.masks.layout.items
        unrolled = 1 if is_rare else max(count for count in range(1, 17) if items % count == 0)
        with code.count(int64(0), int64(items), unrolled) as first:
            for position in (code.op("add", first, lane) for lane in range(unrolled)):
                code.store(values.get(position), address(position), f", align {access.alignment}")

    def _store_lanes(self, access: VectorAccess, vectors: Sequence[Operand], mask: Mask) -> None:
        """At constant distances. Idle items store to a spare place."""
        code, bits, spare = self.code, self.masks.bits(mask), self.frame.scratch("spare")
        for part, addresses in enumerate(self.lane_addresses(access, self.masks.full)):
            for lane, address in enumerate(addresses):
                is_active = code.op("ne", code.op("and", bits, 1 << part * self.lanes + lane), 0)
                if not is_active.number:
                    address = code.assign(
                        f"select {is_active}, ptr {address}, ptr {spare}, !unpredictable !{{}}"
                    )
                code.store(code.extract(vectors[part], lane), address, f", align {access.alignment}")

    def _addresses(self, access: VectorAccess, mask: Mask) -> Callable[[Operand], str]:
        """Each position's address. Idle items get a spare one: a branch would often be mispredicted."""
        code, spare = self.code, self.frame.scratch("spare")
        if is_full(mask):
            offsets = self.spill_offsets(access)
            return lambda position: self.address(access, offsets.get(position))
        distance = code.op("sub", code.position(spare), code.position(access.pointer))
        type = ir.I32 if access.is_local else ir.I64
        parts = (code.op("mul", code.cast(operand(code, part), type), access.unit) for part in access.offset)
        chosen = (
            code.op("select", active, part, code.cast(distance, type)) for part, active in zip(parts, mask)
        )
        distances = self.spill(0, type).fill(tuple(chosen))
        return lambda position: code.address(access.pointer, code.cast(distances.get(position), ir.I64))


def each_once(emit: Callable[..., Operand], places: Sequence[object], mask: Mask) -> tuple[Operand, ...]:
    """`emit(place, active)` for each part. Rows often load the same elements."""
    pairs = list(zip(places, mask))
    results = {pair: emit(*pair) for pair in dict.fromkeys(pairs)}
    return tuple(results[pair] for pair in pairs)
