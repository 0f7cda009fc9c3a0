"""Which items of a block are active, and getting at them one by one."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TypeAlias

from ... import ir
from ...passes.simd import VectorLayout
from ..llvm import Operand, constant, type_name
from .code import FALSE, StackSlot, VectorCode
from .values import Value, is_uniform, operand

Mask: TypeAlias = tuple[Operand, ...]
"""A vector of bools for each part. A constant one says that the part is known to be full, or empty."""


def _as_integer(code: VectorCode, part: Operand) -> str:
    return code.compute(f"bitcast {part} to i{part.lanes}")


def any_lane(code: VectorCode, part: Operand) -> Operand:
    if part.number is not None or not part.lanes:
        return code.extract(part, 0)
    return code.value(ir.BOOL, 0, f"icmp ne i{part.lanes} {_as_integer(code, part)}, 0")


def every_lane(code: VectorCode, part: Operand) -> Operand:
    if part.number is not None or not part.lanes:
        return code.extract(part, 0)
    return code.value(ir.BOOL, 0, f"icmp eq i{part.lanes} {_as_integer(code, part)}, -1")


def is_full(mask: Mask) -> bool:
    return all(part.number for part in mask)


class Masks:
    """Operations on the masks of one layout."""

    def __init__(self, code: VectorCode, layout: VectorLayout) -> None:
        self.code, self.layout = code, layout
        self.full: Mask = (constant(ir.BOOL, True, layout.lanes),) * layout.parts
        self.empty: Mask = (constant(ir.BOOL, False, layout.lanes),) * layout.parts

    def lasting(self, mask: Mask) -> Mask:
        """The same mask, for use after a branch."""
        return tuple(self.code.narrowed(self.code.widened(part)) for part in mask)

    def where(self, mask: Mask, condition: Value, wanted: bool = True) -> Mask:
        """The items of `mask` in which the condition is as wanted."""
        code, tests = self.code, (operand(self.code, part) for part in condition)
        return tuple(
            code.op("and", part, test if wanted else code.op("not", test)) for part, test in zip(mask, tests)
        )

    def union(self, first: Mask, second: Mask) -> Mask:
        return tuple(self.code.op("or", a, b) for a, b in zip(first, second))

    def any(self, mask: Mask) -> Operand:
        union = functools.reduce(functools.partial(self.code.op, "or"), map(self.code.widened, mask))
        return any_lane(self.code, self.code.narrowed(union))

    def all(self, mask: Mask) -> Operand:
        return every_lane(self.code, self.code.all_of(*mask))

    def bits(self, mask: Mask) -> Operand:
        """A U64 with a bit for each item."""
        code, lanes = self.code, self.layout.lanes
        result = constant(ir.U64, 0)
        for position, part in enumerate(mask):
            if part.number is not None:
                word = constant(ir.U64, (1 << max(lanes, 1)) - 1 if part.number else 0)
            elif not lanes:
                word = code.cast(part, ir.U64)
            elif lanes == 64:
                word = Operand(ir.U64, 0, _as_integer(code, part))
            else:
                word = code.value(ir.U64, 0, f"zext i{lanes} {_as_integer(code, part)} to i64")
            result = code.op("or", result, code.op("shl", word, position * lanes))
        return result

    def first(self, mask: Mask) -> Operand:
        """The position in the block of the first item of a mask that is not empty."""
        return constant(ir.I64, 0) if is_full(mask) else self._lowest(self.bits(mask))

    def _lowest(self, bits: Operand) -> Operand:
        return self.code.cast(self.code.intrinsic("cttz", bits, FALSE), ir.I64)

    @contextlib.contextmanager
    def each(self, mask: Mask) -> Iterator[Operand]:
        """A loop over the positions of the items of a mask."""
        code = self.code
        if not self.layout.lanes:
            yield constant(ir.I64, 0)
            return
        left, top, after = StackSlot(code, self.bits(mask)), code.new_label("lanes"), code.new_label("laned")
        code.start(top)
        with code.scope():
            bits = left.get()
            code.unless(code.op("ne", bits, 0), after)
            yield self._lowest(bits)
            left.set(code.op("and", bits, code.op("sub", bits, 1)))
            code.jump(top)
        code.start(after)


class MaskSlot:
    """A mutable mask."""

    def __init__(self, masks: Masks, first: Mask) -> None:
        self.code, self.masks = masks.code, masks
        self.slots = [StackSlot(self.code, self.code.widened(part)) for part in first]

    def get(self) -> Mask:
        return tuple(self.code.narrowed(slot.get()) for slot in self.slots)

    def set(self, mask: Mask) -> None:
        for slot, part in zip(self.slots, mask):
            slot.set(self.code.widened(part))

    def add(self, mask: Mask) -> None:
        self.set(self.masks.union(self.get(), mask))


class Spill:
    """A value laid out in memory, so that a lane can be picked at run time."""

    def __init__(self, code: VectorCode, layout: VectorLayout, address: str, type: ir.Type) -> None:
        self.code, self.layout, self.address = code, layout, address
        self.type = ir.U8 if type is ir.BOOL else type
        self.uniform: Operand | None = None

    def fill(self, value: Value) -> "Spill":
        code = self.code
        if is_uniform(value):
            self.uniform = operand(code, value[0])
            return self
        for part, address in zip(value, self._part_addresses()):
            vector = code.splat(code.cast(operand(code, part), self.type), self.layout.lanes)
            code.store(vector, address, f", align {self.type.size}")
        return self

    def get(self, position: Operand) -> Operand:
        if self.uniform:
            return self.uniform
        # Volatile, or LLVM would pull each lane out of the vector instead, which is slower.
        address = self.code.address(self.address, position, self.type.size)
        return Operand(self.type, 0, self.code.assign(f"load volatile {type_name(self.type)}, ptr {address}"))

    def set(self, position: Operand, scalar: Operand) -> None:
        self.code.store(scalar, self.code.address(self.address, position, self.type.size))

    def value(self) -> tuple[Operand, ...]:
        alignment = f", align {self.type.size}"
        return tuple(
            self.code.load(self.type, self.layout.lanes, at, alignment) for at in self._part_addresses()
        )

    def _part_addresses(self) -> list[str]:
        size = self.layout.lanes * self.type.size
        return [self.code.address(self.address, part * size) for part in range(self.layout.parts)]
