"""The device: it walks the IR, with a generator for each work-item that pauses at barriers."""

import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.ir.fold import fold
from kernelcompiler.runtime import reports

Memory = dict[ir.Buffer, tuple[bytearray, int]]
"""For each buffer, its bytes and where among them its offset 0 is."""
Steps = Generator[bool, int, ir.Node | None]
"""Yields a vote at each barrier, is sent the group's count, and returns the jump that ended it."""


def execute(kernel: ir.Kernel, memory: Memory, params: Any, geometry: ki.Geometry) -> list[BaseException]:
    """Run a launch, and return its errors."""
    errors: list[BaseException] = []
    extents = [params.get(extent, extent).value for extent in kernel.extents] + [1, 1]
    size = kernel.group or ki.Dim3(1, 1, 1)
    local, private = (buffers_in(kernel, space) for space in (ir.Space.LOCAL, ir.Space.PRIVATE))
    for group in positions(*(-(-extent // n) for extent, n in zip(extents, size))):
        shared, items = memory | allocate(local), []
        for at in positions(*size):
            position = ki.Dim3(*(g * n + a for g, n, a in zip(group, size, at)))
            if all(p < extent for p, extent in zip(position, extents)):
                ids = {ir.IdKind.GLOBAL: position, ir.IdKind.LOCAL: at, ir.IdKind.GROUP: group}
                items.append(Item(ids, shared | allocate(private), dict(params), geometry, errors))
        run_together([item.run(kernel.body) for item in items])
    return errors


def run_together(items: list[Steps]) -> None:
    """After `lockstep`, all items of a group meet the same barriers."""
    votes = [next(item, None) for item in items]
    while votes[0] is not None:
        count = votes.count(True)
        votes = [resume(item, count) for item in items]


def resume(item: Steps, count: int) -> bool | None:
    try:
        return item.send(count)
    except StopIteration:
        return None


def positions(x: int, y: int, z: int) -> Iterator[ki.Dim3]:
    return (ki.Dim3(*reversed(at)) for at in itertools.product(range(z), range(y), range(x)))


def buffers_in(kernel: ir.Kernel, space: ir.Space) -> list[ir.Buffer]:
    return [buffer for buffer in ir.buffers(kernel) if buffer.space is space]


def allocate(buffers: list[ir.Buffer]) -> Memory:
    return {buffer: (bytearray(buffer.length * buffer.element.size), 0) for buffer in buffers}


class Item:
    def __init__(self, ids: Any, memory: Memory, values: Any, geometry: ki.Geometry, errors: Any) -> None:
        self.ids, self.memory, self.values, self.geometry, self.errors = ids, memory, values, geometry, errors

    def get(self, value: ir.Value) -> Any:
        if isinstance(value, ir.Id):
            return ir.const(value.type, self.ids[value.kind][value.axis])
        return self.values.get(value, value)

    def run(self, block: ir.Block) -> Steps:
        for node in block:
            args = [self.get(arg) for arg in node.args]
            match node:
                case ir.Op():
                    self.values[node] = compute(node, args)
                case ir.Read():
                    self.values[node] = self.values.get(node.var) or ir.const(node.type, 0)
                case ir.Assign():
                    self.values[node.var] = args[0]
                case ir.Load():
                    self.values[node] = ir.const(node.type, self.cell(node.buffer, args[0], node.type)[0])
                case ir.Store():
                    self.cell(node.buffer, args[0], args[1].type)[0] = args[1].value
                case ir.Barrier():
                    yield False
                case ir.Count():
                    self.values[node] = ir.const(node.type, (yield args[0].value))
                case ir.Report():
                    self.report(node.site, args)
                case ir.Check() if not args[0].value:
                    self.report(node.site, args[1:])
                    return node
                case ir.Leave() | ir.Return():
                    return node
                case ir.If() | ir.Scope() | ir.Loop() | ir.For():
                    jump = yield from self.enter(node, args)
                    if jump and getattr(jump, "target", None) is not node:
                        return jump
                case _ if not isinstance(node, ir.Check | ir.Fence):
                    raise NotImplementedError(f"the minimal backend cannot run {type(node).__name__}")
        return None

    def enter(self, node: ir.Node, args: list[ir.Const]) -> Steps:
        if isinstance(node, ir.If):
            return (yield from self.run(node.blocks[0 if args[0].value else 1]))
        if isinstance(node, ir.Scope):
            return (yield from self.run(node.blocks[0]))
        for turn in range(args[0].value, args[1].value) if isinstance(node, ir.For) else itertools.count():
            if isinstance(node, ir.For):
                self.values[node] = ir.const(node.type, turn)
            if jump := (yield from self.run(node.blocks[0])):
                return jump
        return None

    def cell(self, buffer: ir.Buffer, offset: ir.Const, type: ir.Type) -> Any:
        data, start = self.memory[buffer]
        return np.frombuffer(data, type.dtype, 1, start + offset.value * buffer.element.size)

    def report(self, site: ir.Site, args: list[ir.Const]) -> None:
        numbers = [arg.value for arg in args]
        if site.error is None:
            reports.output(site, numbers)
        else:
            self.errors.append(reports.failure(site, numbers, self.ids[ir.IdKind.GLOBAL], self.geometry))


def compute(node: ir.Op, args: list[ir.Const]) -> ir.Const:
    match node.op:
        case "select":
            return args[1] if args[0].value else args[2]
        case "fma":  # The product of two float32 is exact in a Python float.
            return ir.const(node.type, args[0].value * args[1].value + args[2].value)
        case "bitcast":
            return ir.const(node.type, args[0].type.dtype.type(args[0].value).view(node.type.dtype))
    # Where an operation is not defined, any value will do.
    return fold(node.op, node.type, args) or ir.const(node.type, 0)
