"""Atomic operations. They are plain on local memory, and while no other thread makes any on global memory."""

from collections.abc import Sequence

from ... import ir
from ...passes.atomics import COMBINABLE
from ..llvm import Operand, constant, type_name
from .code import FALSE, VectorCode
from .gathers import VectorAccess
from .masks import Mask, is_full
from .memory import VectorMemory
from .shuffles import count_off
from .values import Value, is_uniform, operand


def identity(op: str, type: ir.Type) -> Operand:
    """The operand with which one of `COMBINABLE` changes nothing."""
    return constant(type, ir.identity(op, type).value)


def combine(code: VectorCode, op: str, old: Operand, value: Operand) -> Operand:
    """What one of `COMBINABLE` leaves in memory."""
    if op in ("min", "max") and old.type.is_float:
        return code.op("select", _improves(code, op, old, value), value, old)
    return code.op(op, old, value)


def _improves(code: VectorCode, op: str, old: Operand, value: Operand) -> Operand:
    return code.op("lt", value, old) if op == "min" else code.op("lt", old, value)


def fold_lanes(code: VectorCode, op: str, vector: Operand) -> Operand:
    while (half := vector.lanes // 2) > 0:
        low, high = (code.shuffle(vector, None, range(first, first + half)) for first in (0, half))
        vector = combine(code, op, low, high)
    return code.extract(vector, 0)


def single(
    code: VectorCode, op: str, type: ir.Type, address: str, args: Sequence[Operand], is_alone: Operand = FALSE
) -> Operand:
    """One item's operation. `is_alone` says that no other thread can come between."""
    given = code, op, type, address, args
    return code.either(is_alone, lambda: [_plain(*given)], lambda: [_shared(*given)])[0]


def _shared(code: VectorCode, op: str, type: ir.Type, address: str, args: Sequence[Operand]) -> Operand:
    order = f"monotonic, align {type.size}"
    if op == "load":
        return Operand(type, 0, code.assign(f"load atomic {type_name(type)}, ptr {address} {order}"))
    if op == "store":
        code.emit(f"store atomic {args[0]}, ptr {address} {order}")
        return constant(type, 0)
    if op == "cas":
        return _exchange(code, address, *args)[0]
    if op in ("min", "max", "mul"):
        return _retry(code, op, address, args[0])
    name = "xchg" if op == "swap" else "fadd" if type.is_float else op
    return Operand(type, 0, code.assign(f"atomicrmw {name} ptr {address}, {args[0]} {order}"))


def bits_of(code: VectorCode, value: Operand) -> Operand:
    return code.op("bitcast", value, type=value.type.signed) if value.type.is_float else value


def _plain(code: VectorCode, op: str, type: ir.Type, address: str, args: Sequence[Operand]) -> Operand:
    old = constant(type, 0) if op == "store" else code.load(type, 0, address)
    if op == "cas":
        with code.when(code.op("eq", bits_of(code, old), bits_of(code, args[0]))):
            code.store(args[1], address)
    elif op != "load":
        code.store(combine(code, op, old, args[0]) if op in COMBINABLE else args[0], address)
    return old


def _exchange(code: VectorCode, address: str, expected: Operand, new: Operand) -> tuple[Operand, Operand]:
    """The old value, and whether it was the expected one."""
    type, wanted = new.type, bits_of(code, expected)
    pair = code.assign(f"cmpxchg ptr {address}, {wanted}, {bits_of(code, new)} monotonic monotonic")
    take = f"extractvalue {{{wanted.type_name}, i1}} {pair}"
    old = code.value(wanted.type, 0, f"{take}, 0")
    return code.op("bitcast", old, type=type) if type.is_float else old, code.value(ir.BOOL, 0, f"{take}, 1")


def _retry(code: VectorCode, op: str, address: str, value: Operand) -> Operand:
    top, after = code.new_label("retry"), code.new_label("after")
    code.start(top)
    old = _shared(code, "load", value.type, address, ())
    with code.scope():
        if op == "mul":
            value = combine(code, op, old, value)
        else:  # Most operands change nothing, and then the other threads can keep the cache line.
            code.unless(_improves(code, op, old, value), after)
        code.branch(_exchange(code, address, old, value)[1], after, top)
    code.start(after)
    return old


class Atomics:
    def __init__(self, memory: VectorMemory) -> None:
        self.memory, self.masks, self.code, self.lanes = memory, memory.masks, memory.code, memory.lanes

    def apply(
        self,
        op: str,
        access: VectorAccess,
        args: Sequence[Value],
        mask: Mask,
        is_alone: Operand,
        is_used: bool,
    ) -> Value:
        code, type = self.code, access.type
        if is_uniform(access.offset):
            address = self.memory.address(access, operand(code, access.offset[0]))
            if not self.lanes or op == "load":
                scalars = [operand(code, arg[0]) for arg in args]
                return (single(code, op, type, address, scalars, is_alone),) * len(mask)
            if op in COMBINABLE and not is_used:
                total = fold_lanes(code, op, self.gathered(op, identity(op, type), args[0], mask))
                return (single(code, op, type, address, [total], is_alone),) * len(mask)
            if op == "add" and type.is_int:
                return self._count_off(address, args[0], mask, is_alone)
        return self._one_by_one(op, access, args, mask, is_alone, is_used)

    def gathered(self, op: str, total: Operand, value: Value, mask: Mask) -> Operand:
        """`total`, with each part's active lanes combined into it."""
        code = self.code
        for part, active in zip(value, mask):
            total = code.op("select", active, combine(code, op, total, operand(code, part)), total)
        return code.splat(total, self.lanes)

    def _count_off(self, address: str, value: Value, mask: Mask, is_alone: Operand) -> Value:
        """One addition for all items, each of which gets what it would have seen in its turn."""
        code, type = self.code, value[0].type
        zero = constant(type, 0, self.lanes)
        own = [code.op("select", active, operand(code, part), zero) for part, active in zip(value, mask)]
        before, total = count_off(code, own)
        old = single(code, "add", type, address, [total], is_alone)
        return tuple(code.op("add", part, old) for part in before)

    def _one_by_one(
        self,
        op: str,
        access: VectorAccess,
        args: Sequence[Value],
        mask: Mask,
        is_alone: Operand,
        is_used: bool,
    ) -> Value:
        code, memory, type = self.code, self.memory, access.type
        offsets, result = memory.spill_offsets(access), memory.spill(1, type)
        spills = [memory.spill(number, type).fill(arg) for number, arg in enumerate(args, 2)]

        def one(position: Operand) -> Operand:
            address = memory.address(access, offsets.get(position))
            old = single(code, op, type, address, [spill.get(position) for spill in spills], is_alone)
            if is_used and self.lanes:
                result.set(position, old)
            return old

        if not self.lanes:
            return (one(constant(ir.I64, 0)),)
        if is_full(mask) and is_alone.number:
            for position in range(self.masks.layout.items):
                one(constant(ir.I64, position))
        else:
            with self.masks.each(mask) as lane:
                one(lane)
        return result.value() if is_used else (constant(type, 0),) * len(mask)
