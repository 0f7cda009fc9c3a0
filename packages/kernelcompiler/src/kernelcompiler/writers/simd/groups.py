"""Kernels that look at their group. A chunk is one group, and each region is a loop over its blocks."""

import math

from ... import ir
from ...passes.simd import Schedule, VectorLayout
from ...passes.simd.flow import Flow
from ...passes.simd.regions import laid_out
from ..llvm import Module, Operand
from .body import Body
from .code import TRUE, int64
from .frame import EntryPoint, PlanFunction, RunFunction
from .items import ItemBox, ItemLine
from .masks import Masks
from .privatisation import plan_copies, start_copies
from .scalars import ScalarBody


def write_groups(module: Module, kernel: ir.Kernel, schedule: Schedule) -> None:
    assert kernel.group is not None
    frame = RunFunction(module, kernel, schedule)
    counts, batch = _counts(frame, kernel.group), frame.code.op("sub", frame.stop, frame.first)
    start_copies(frame, frame.code.op("mul", batch, math.prod(kernel.group)))
    with frame.each_chunk(counts) as ids:
        _GroupLoops(frame, kernel.group, ids).scalars.run(kernel.body)
        if frame.heap:
            frame.heap.rewind()
    frame.finish()
    planner = PlanFunction(module, kernel, schedule)
    planner.finish(
        _counts(planner, kernel.group),
        int64(schedule.group_vectors),
        frame.scratch_bytes,
        plan_copies(planner),
    )


def _counts(function: EntryPoint, size: tuple[int, ...]) -> list[Operand]:
    return list(map(function.code.ceiling_quotient, function.extents(), size))


class _GroupLoops:
    def __init__(self, frame: RunFunction, size: tuple[int, ...], ids: list[Operand]) -> None:
        self.frame, self.code, self.ids = frame, frame.code, ids
        self.size, self.count = size, math.prod(size)
        self.origin = [self.code.op("mul", at, side) for at, side in zip(ids, size)]
        self.layouts = dict(laid_out(frame.kernel, frame.schedule))
        items = ItemBox(self.code, VectorLayout(), [int64(0)] * 3, self.origin)
        items.group = ids
        self.scalars = Body(frame, items, Flow(frame.kernel, frame.kernel.body, None), {})
        self.scalars.run_region = self._region

    def _region(self, region: ir.Region) -> None:
        (self._lines if self.layouts[region].spans_rows else self._boxes)(region, self.layouts[region])

    def _boxes(self, region: ir.Region, layout: VectorLayout) -> None:
        code, (width, height, depth) = self.code, self.size
        needed = int64(width)
        for bound, extra in region.limits:
            limit = code.op("min", code.cast(self.scalars.scalar(bound), ir.I64), width)
            needed = code.op("min", needed, code.op("add", limit, extra))
        with (
            code.when(code.op("lt", 0, needed)),
            code.count(int64(0), int64(depth)) as z,
            code.count(int64(0), int64(height), layout.shape[1]) as y,
            code.count(int64(0), needed, layout.shape[0]) as x,
        ):
            items = ItemBox(code, layout, [x, y, z], self.origin)
            if width % layout.shape[0]:
                items.cut(0, int64(width))
            row = code.op("add", y, code.op("mul", z, height))
            self._block(region, items, code.op("add", x, code.op("mul", row, width)))

    def _lines(self, region: ir.Region, layout: VectorLayout) -> None:
        with self.code.count(int64(0), int64(self.count), layout.lanes) as start:
            items = ItemLine(self.code, layout, start, self.origin, self.size)
            if self.count % layout.lanes:
                slowest = max(axis for axis in range(3) if self.size[axis] > 1)
                items.cut(slowest, int64(self.size[slowest]))
            self._block(region, items, start)

    def _block(self, region: ir.Region, items: ItemBox, first: Operand) -> None:
        """`first` is the linear local id of the block's first item."""
        code, frame, kernel, body = self.code, self.frame, self.frame.kernel, region.blocks[0]
        items.group, items.sub_group = self.ids, code.quotient(first, frame.machine.sub_group_size)
        if frame.schedule.has_barriers:
            items.sharers, items.first, items.width = self.count, first, self.size[0]
        for axis, extent in enumerate(frame.extents() if kernel.padded else ()):
            if self.size[axis] > 1:
                items.cut(axis, code.op("sub", extent, self.origin[axis]))
        with code.when(Masks(code, items.layout).any(items.mask) if kernel.padded else TRUE):
            flow = Flow(kernel, body, items.varying(body))
            (Body if items.layout.lanes else ScalarBody)(frame, items, flow, self.scalars.values).run(body)
