"""Which accesses suit `tallies` and `tables`, and the further arguments that these need."""

import dataclasses

from ... import ir
from ...analysis.intervals import bounds
from ...ir import Geometries as Geometries
from ...passes.atomics import tallied

_MAX_TABLE_BYTES = 1024


def table_length(node: ir.Node) -> int | None:
    """For a load that stays among the first few elements of its buffer, their number."""
    if not isinstance(node, ir.Load) or node.type is not node.buffer.element or node.type.size > 4:
        return None
    length = _limit(node.args[0])
    if node.buffer.space is ir.Space.LOCAL:
        length = min(length or node.buffer.length, node.buffer.length)
    is_small = length is not None and length * node.type.size <= _MAX_TABLE_BYTES
    return length if is_small and node.buffer.aligned and node.buffer.space is not ir.Space.PRIVATE else None


def _limit(offset: ir.Value) -> int | None:
    """One more than a bound on an offset that is not negative."""
    while isinstance(offset, ir.Index) or (isinstance(offset, ir.Op) and _is_index_resized(offset)):
        offset = offset.args[0]
    low, high = bounds(offset)
    return high + 1 if low >= 0 else None


def _is_index_resized(value: ir.Op) -> bool:
    return value.op == "cast" and value.type.size >= 4 and isinstance(value.args[0], ir.Index)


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
