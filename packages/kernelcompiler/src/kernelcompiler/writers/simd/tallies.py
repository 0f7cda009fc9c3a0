"""Small arrays that a kernel only accumulates into, such as a total or a histogram's bins.

Each batch of chunks accumulates into a copy of its own with plain operations, and passes that on at its
end. No item can tell, as long as it cannot reach the array in another way.
"""

import dataclasses
from collections import defaultdict

from ... import ir
from ..llvm import Operand
from .atomics import COMBINABLE, bits_of, identity, single
from .code import int64
from .frame import Frame

_MAX_BYTES = 1 << 18


class Geometries(ir.Node):
    """Has no effect, but makes the extents and strides of the global buffers arguments of the kernel."""

    __slots__ = ()


def tallied(kernel: ir.Kernel) -> dict[ir.Buffer, str]:
    """The global buffers whose only use is one atomic operation, whose old values go unused."""
    nodes = list(ir.walk(kernel.body))
    if any(isinstance(node, ir.Fence) for node in nodes):
        return {}
    used = {arg for node in nodes for arg in node.args}
    ops: defaultdict[ir.Buffer, set[str]] = defaultdict(set)
    for node in nodes:
        if isinstance(node, ir.Load | ir.Store | ir.Atomic) and node.buffer.space is ir.Space.GLOBAL:
            is_plain = isinstance(node, ir.Atomic) and node not in used and node.type is node.buffer.element
            ops[node.buffer].add(node.op if is_plain else "")  # type: ignore[union-attr]
    return {buffer: min(kinds) for buffer, kinds in ops.items() if len(kinds) == 1 and kinds <= COMBINABLE}


def with_geometries(kernel: ir.Kernel) -> ir.Kernel:
    if not tallied(kernel):
        return kernel
    node = Geometries(
        tuple(value for buffer in ir.buffers(kernel) for axis in buffer.geometry for value in axis)
    )
    return dataclasses.replace(kernel, body=[node, *kernel.body])


def without_geometries(kernel: ir.Kernel) -> ir.Kernel:
    return dataclasses.replace(
        kernel, body=[node for node in kernel.body if not isinstance(node, Geometries)]
    )


def start_tallies(frame: Frame, kernel: ir.Kernel, updates: Operand) -> None:
    """`updates` is about how many atomic operations the batch will make."""
    for buffer, op in tallied(kernel).items():
        _start(frame, buffer, op, updates)


def _start(frame: Frame, buffer: ir.Buffer, op: str, updates: Operand) -> None:
    code, type = frame.code, buffer.element
    (low, stop), copy = _span(frame, buffer), frame.scratch(("tally", buffer), _MAX_BYTES)
    length, neutral = code.op("sub", stop, low), identity(op, type)
    is_worth_it = code.op("le", length, code.op("min", updates, _MAX_BYTES // type.size))
    apart = (_are_apart(frame, buffer, other) for other in frame.pointers if other is not buffer)
    is_used = code.all_of(code.op("lt", 0, length), is_worth_it, *apart)
    with code.when(is_used), code.count(int64(0), length) as position:
        code.store(neutral, code.address(copy, position, type.size))
    frame.tallies[buffer] = is_used, code.address(copy, code.op("neg", low), type.size)

    def pass_on() -> None:
        with code.when(is_used), code.count(int64(0), length) as position:
            total = code.load(type, 0, code.address(copy, position, type.size))
            with code.when(code.op("ne", bits_of(code, total), bits_of(code, neutral))):
                address = code.address(frame.pointers[buffer], code.op("add", position, low), type.size)
                single(code, op, type, address, [total], is_shared=True)

    frame.at_exit.append(pass_on)


def _span(frame: Frame, buffer: ir.Buffer) -> tuple[Operand, Operand]:
    """The least offset into a buffer, and one more than the greatest."""
    code, low, stop = frame.code, int64(0), int64(1)
    for extent, stride in buffer.geometry:
        reach = code.op("mul", code.op("sub", frame.scalar(extent), 1), frame.scalar(stride))
        low, stop = (
            code.op("add", low, code.op("min", reach, 0)),
            code.op("add", stop, code.op("max", reach, 0)),
        )
    return low, stop


def _are_apart(frame: Frame, first: ir.Buffer, second: ir.Buffer) -> Operand:
    code = frame.code
    (a, b), (c, d) = (
        [
            code.position(code.address(frame.pointers[buffer], end, buffer.element.size))
            for end in _span(frame, buffer)
        ]
        for buffer in (first, second)
    )
    return code.op("or", code.op("le", b, c), code.op("le", d, a))
