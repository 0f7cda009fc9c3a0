"""From items to the hardware's threads, one to each: the guard against the range's end, and the groups."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from kernelinterface import Dim3

from ... import ir
from ...lowered import ThreadTiling
from ...signature import exact
from .geometry import LONG, PADDED, product
from .state import SimtState

_SPARSE = 64
"""The group of a launch with few threads, which must be spread over all compute units."""


class ItemCopier(ir.Rewriter):
    """Copies code for one item. `position(axis, type)` gives its global id; `Return` leaves `scope`."""

    def __init__(self, builder: ir.Builder, position: Callable[[int, ir.Type], ir.Value]) -> None:
        super().__init__(builder)
        self.position = position
        self.scope: ir.Scope | None = None

    def run(self, block: ir.Block) -> None:
        self.scope = self.builder.emit(ir.Scope([]))
        with self.builder.inside(self.scope.blocks[0]):
            self.block(block)

    def value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Id) and value.kind is ir.IdKind.GLOBAL:
            return self.position(value.axis, value.type)
        return self.mapped.get(value, value)

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Return):
            assert self.scope is not None
            return self.builder.emit(ir.Leave(self.scope))
        return self.copy(node)

    def in_range(self, extents: Sequence[ir.Value]) -> ir.Value:
        """Unsigned, because a 32-bit id beyond the range may have wrapped."""
        builder = self.builder
        result: ir.Value = ir.TRUE
        for axis, extent in enumerate(extents):
            type = ir.I32 if isinstance(extent, ir.Const) and extent.value <= ir.I32.max else extent.type
            ends = (builder.cast(value, type.unsigned) for value in (self.position(axis, type), extent))
            result = builder.op("and", result, builder.op("lt", *ends))
        return result


_THREADS = {
    (axis, type): ir.Id(ir.IdKind.GLOBAL, axis, type) for axis in range(3) for type in (ir.I32, ir.I64)
}


def thread_id(axis: int, type: ir.Type) -> ir.Value:
    return _THREADS[axis, type]


def shape_groups(kernel: ir.Kernel, state: SimtState) -> None:
    """Choose the groups that suit the accesses, in place of the geometry's."""
    tuner = state.tuner(kernel)
    group = tuner.gpu_group() if state.device.gpu else tuner.cpu_group()
    if state.is_sparse and not tuner.unit_axes - {0} and state.facts.at_least(product("extents", 1), _SPARSE):
        group = Dim3(_SPARSE, 1, 1)
    state.tiling = ThreadTiling(group=group)


def one_item_each(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    if kernel.group is not None:
        return as_thread(kernel, kernel.padded)
    if state.device.gpu or state.tiling.group:
        return as_thread(kernel, guarded=True)
    # A CPU's driver vectorises better with no guard, but only a long launch repays another version.
    long = exact("le", LONG, product("extents", len(kernel.extents)))
    return as_thread(kernel, not state.facts.at_least(exact("sub", long, PADDED), 1))


def as_thread(kernel: ir.Kernel, guarded: bool) -> ir.Kernel:
    builder = ir.Builder()
    item = ItemCopier(builder, thread_id)
    with builder.when(item.in_range(kernel.extents)) if guarded else contextlib.nullcontext():
        item.run(kernel.body)
    return dataclasses.replace(kernel, body=builder.block, threads=True)


def drop_extents(kernel: ir.Kernel, serial: bool) -> ir.Kernel:
    """Every thread runs the body now, and the host need not pass extents that nothing reads."""
    extents = (ir.const(ir.I64, ir.I64.max),) * len(kernel.extents)
    return dataclasses.replace(
        kernel, extents=extents, padded=False, group=Dim3(1, 1, 1) if serial else kernel.group
    )
