"""One thread for a whole group, with loops over its items between the barriers.

This is for a CPU driver that miscompiles barriers, or that does not allow a kernel as large a group.
"""

import contextlib
import dataclasses
import functools
import math

from kernelinterface import Dim3

from ... import ir
from ...analysis.liveness import Liveness
from ...lowered import Device
from ..atomics import combine
from ..fission import split
from .state import SimtState
from .threads import as_thread

_ZERO = ir.const(ir.I32, 0)
_GROUPS = {(axis, type): ir.Id(ir.IdKind.GROUP, axis, type) for axis in range(3) for type in (ir.I32, ir.I64)}


def is_serial(kernel: ir.Kernel, device: Device) -> bool:
    if not device.runs_groups:
        return kernel.group is not None
    return not device.runs_barriers and ir.summarise(kernel.body).effects.waits_for_group


def one_thread_each(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """For a kernel with a group and only integer atomics, after `lockstep` and `branch_on_checks`.

    Only group ids are left, and `group` stays to say what they count. A private buffer holds all the items'.
    """
    state.serial = True
    if kernel.padded:  # It has no barrier.
        kernel = as_thread(kernel, guarded=True)
    group = _Serialiser(ir.Builder(), _GroupLayout(kernel), [_ZERO] * 3)
    group.block(split(_initialised(kernel)))
    return dataclasses.replace(kernel, body=group.builder.block, threads=True)


def _initialised(kernel: ir.Kernel) -> ir.Kernel:
    """Variables move to memory, where one with no value would be undefined, not just arbitrary."""
    liveness = Liveness([scope := ir.Scope(kernel.body)])
    zeros = (ir.Assign(var, ir.const(var.type, 0)) for var in liveness.variables(liveness.entering[scope][0]))
    return dataclasses.replace(kernel, body=[*zeros, *kernel.body])


class _GroupLayout:
    """What the regions of a kernel have in common."""

    def __init__(self, kernel: ir.Kernel) -> None:
        assert kernel.group is not None
        self.size: Dim3 = kernel.group
        self.count = math.prod(self.size)
        self.mixed = {
            node.buffer
            for node in ir.walk(kernel.body)
            if isinstance(node, ir.Load | ir.Store) and node.type.size != node.buffer.element.size
        }
        """The buffers with accesses that span elements, which must stay side by side."""
        self.for_all = functools.cache(self._for_all)

    def _for_all(self, buffer: ir.Buffer) -> ir.Buffer:
        return dataclasses.replace(buffer, length=buffer.length * self.count, shape=())


class _Serialiser(ir.Rewriter):
    """Copies the code that runs once or, with its own variables, one region for the item at `local`."""

    def __init__(self, builder: ir.Builder, layout: _GroupLayout, local: list[ir.Value]) -> None:
        super().__init__(builder)
        self.layout, self.local = layout, local
        self.outer: _Serialiser | None = None
        self.scope = ir.Scope([])

    def variable(self, var: ir.Var) -> ir.Var:
        return self.mapped.setdefault(var, dataclasses.replace(var))

    def value(self, value: ir.Value) -> ir.Value:
        builder = self.builder
        if not isinstance(value, ir.Id) or value.kind is ir.IdKind.GROUP:
            return self.mapped.get(value) or (self.outer.value(value) if self.outer else value)
        local = builder.cast(self.local[value.axis], value.type)
        if value.kind is ir.IdKind.LOCAL:
            return local
        first = builder.op("mul", _GROUPS[value.axis, value.type], self.layout.size[value.axis])
        return builder.op("add", first, local)

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Region):
            self._region(node)
            return None
        if isinstance(node, ir.Return):
            return self.builder.emit(ir.Leave(self.scope))
        if isinstance(node, ir.Atomic) and node.buffer.space is ir.Space.LOCAL:
            return self._update(node)
        result = self.copy(node, self._private(node))
        if isinstance(result, ir.Load | ir.Store) and result.buffer.space is ir.Space.PRIVATE:
            result.buffer = self.layout.for_all(result.buffer)
        return result

    def _region(self, region: ir.Region) -> None:
        builder, local = self.builder, list(self.local)
        stops: list[ir.Value] = [ir.const(ir.I32, size) for size in self.layout.size]
        for bound, extra in region.limits:
            limit = builder.op("max", builder.op("min", self.value(bound), self.layout.size.x), -1)
            stops[0] = builder.op("min", stops[0], builder.op("add", builder.cast(limit, ir.I32), extra))
        with contextlib.ExitStack() as loops:
            for axis in reversed(range(3)):
                if self.layout.size[axis] > 1:
                    local[axis] = loop = builder.emit(ir.For(_ZERO, stops[axis], []))
                    loops.enter_context(builder.inside(loop.blocks[0]))
            item = _Serialiser(builder, self.layout, local)
            item.outer = self
            with builder.inside(builder.emit(item.scope).blocks[0]):
                item.block(region.blocks[0])

    def _private(self, node: ir.Node) -> tuple[ir.Value, ...] | None:
        """The args of a private access. Where they can, neighbours get adjacent elements, for vectors."""
        if not any(buffer.space is ir.Space.PRIVATE for buffer in node.buffers_used):
            return None
        if not isinstance(node, ir.Load | ir.Store):
            ir.refuse(node, "serial-groups, in private memory,")
        builder, (offset, *rest) = self.builder, self.values(node.args)
        item: ir.Value = _ZERO
        for id, size in zip(self.local[::-1], self.layout.size[::-1]):
            item = builder.op("add", builder.op("mul", item, size), id)
        item = builder.cast(item, offset.type)
        if node.buffer in self.layout.mixed:
            return builder.op("add", builder.op("mul", item, node.buffer.length), offset), *rest
        return builder.op("add", builder.op("mul", offset, self.layout.count), item), *rest

    def _update(self, node: ir.Atomic) -> ir.Value:
        """No other thread sees local memory."""
        builder, (offset, *operands) = self.builder, self.values(node.args)
        old: ir.Value = builder.emit(ir.Load(node.buffer, offset, node.type))
        if operands:
            builder.emit(ir.Store(node.buffer, offset, combine(builder, node.op, old, operands)))
        return ir.const(node.type, 0) if node.op == "store" else old
