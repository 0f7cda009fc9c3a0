"""Which accesses suit `tallies` and `tables`, and the further arguments that these need."""

import dataclasses
from collections import defaultdict

from ... import ir

COMBINABLE = frozenset(("add", "min", "max", "and", "or", "xor"))
"""The atomic operations whose operands can be combined with each other first."""
_MAX_TABLE_BYTES = 1024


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


def table_length(node: ir.Node) -> int | None:
    """For a load that stays among the first few elements of its buffer, their number."""
    if not isinstance(node, ir.Load) or node.type is not node.buffer.element or node.type.size > 4:
        return None
    length = _limit(node.args[0])
    if node.buffer.space is ir.Space.LOCAL:
        length = min(length or node.buffer.length, node.buffer.length)
    is_small = length is not None and length * node.type.size <= _MAX_TABLE_BYTES
    return length if is_small and node.buffer.aligned and node.buffer.space is not ir.Space.PRIVATE else None


def _limit(value: ir.Value) -> int | None:
    """A bound on an integer that is not negative, from how it is spelled."""
    if value.type is ir.U8:
        return 256
    if isinstance(value, ir.Index):
        return _limit(value.args[0])
    if not isinstance(value, ir.Op) or not value.args[0].type.is_int:
        return None
    last = value.args[-1]
    if value.op in ("and", "mod") and isinstance(last, ir.Const) and last.value > 0:
        return last.value + (value.op == "and")
    is_same = value.op == "within" or (value.op == "cast" and value.type.size >= 4)
    return _limit(value.args[0]) if is_same else None


def _is_table(node: ir.Node) -> bool:
    return isinstance(node, ir.Load) and node.buffer.space is ir.Space.GLOBAL and bool(table_length(node))


def with_geometries(kernel: ir.Kernel) -> ir.Kernel:
    if not tallied(kernel) and not any(map(_is_table, ir.walk(kernel.body))):
        return kernel
    node = Geometries(
        tuple(value for buffer in ir.buffers(kernel) for axis in buffer.geometry for value in axis)
    )
    return dataclasses.replace(kernel, body=[node, *kernel.body])


def without_geometries(kernel: ir.Kernel) -> ir.Kernel:
    return dataclasses.replace(
        kernel, body=[node for node in kernel.body if not isinstance(node, Geometries)]
    )
