"""Atomic privatisation, of small arrays that a kernel only accumulates into.

Each batch of chunks accumulates into a copy of its own with plain operations, and passes that on at its
end. No item can tell, as long as it cannot reach the array in another way.
"""

from ... import ir
from ..llvm import Operand
from .atomics import bits_of, identity, single
from .code import int64
from .frame import RunFunction

_MAX_BYTES = 1 << 18


def start_copies(frame: RunFunction, updates: Operand) -> None:
    """`updates` is about how many atomic operations the batch will make."""
    for number, op in frame.schedule.privatised.items():
        _start(frame, frame.arrays[number], op, updates)


def _start(frame: RunFunction, buffer: ir.Buffer, op: str, updates: Operand) -> None:
    code, type = frame.code, buffer.element
    (low, stop), copy = frame.span(buffer), frame.scratch(("privatised", buffer), _MAX_BYTES)
    length, neutral = code.op("sub", stop, low), identity(op, type)
    is_worth_it = code.op("le", length, code.op("min", updates, _MAX_BYTES // type.size))
    is_used = code.all_of(code.op("lt", 0, length), is_worth_it, frame.is_alone(buffer))
    with code.when(is_used), code.count(int64(0), length) as position:
        code.store(neutral, code.address(copy, position, type.size))
    frame.privatised[buffer] = is_used, code.address(copy, code.op("neg", low), type.size)

    def pass_on() -> None:
        with code.when(is_used), code.count(int64(0), length) as position:
            total = code.load(type, 0, code.address(copy, position, type.size))
            with code.when(code.op("ne", bits_of(code, total), bits_of(code, neutral))):
                address = code.address(frame.pointers[buffer], code.op("add", position, low), type.size)
                single(code, op, type, address, [total], is_shared=True)

    frame.at_exit.append(pass_on)
