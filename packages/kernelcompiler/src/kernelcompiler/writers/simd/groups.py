"""Kernels that look at their group. A chunk is one group, and each region is a loop over its blocks."""

import math

from ... import ir
from ...passes.fission import Region, split
from ..llvm import Module, Operand
from .body import Body
from .bundles import in_bundles, sink_stores
from .code import TRUE, int64
from .flow import Flow
from .frame import Frame, Function, Planner
from .geometries import without_geometries
from .items import Items, Line
from .machine import Machine
from .masks import Masks
from .rows import in_strips
from .survey import Survey
from .tallies import start_tallies
from .tuning import group_layout, lanes_for, strains_divider
from .values import Layout


def write_groups(module: Module, kernel: ir.Kernel, machine: Machine) -> None:
    assert kernel.group is not None
    frame = Frame(module, kernel, machine)
    counts, survey = _counts(frame, kernel), Survey(kernel.body)
    frame.spares_divider = strains_divider(survey, machine)
    batch = frame.code.op("sub", frame.stop, frame.first)
    start_tallies(frame, kernel, frame.code.op("mul", batch, math.prod(kernel.group) * survey.updates))
    with frame.each_chunk(counts) as ids:
        _Group(frame, without_geometries(kernel), ids).run()
    frame.finish()
    planner = Planner(module, kernel)
    vectors = -(-math.prod(kernel.group) // max(lanes_for(survey, machine), 1))
    planner.finish(
        _counts(planner, kernel), int64(vectors), survey.cycles, frame.scratch_bytes, survey.is_guess
    )


def _counts(function: Function, kernel: ir.Kernel) -> list[Operand]:
    assert kernel.group is not None
    return list(map(function.code.ceiling_quotient, function.extents(kernel), kernel.group))


def _uses_sub_groups(body: ir.Block) -> bool:
    kinds = ir.IdKind.SUB_GROUP, ir.IdKind.LANE
    return any(
        isinstance(node, ir.SubGroupCollective)
        or any(getattr(arg, "kind", None) in kinds for arg in node.args)
        for node in ir.walk(body)
    )


class _Group:
    def __init__(self, frame: Frame, kernel: ir.Kernel, ids: list[Operand]) -> None:
        assert kernel.group is not None
        self.frame, self.code, self.kernel, self.ids = frame, frame.code, kernel, ids
        self.size, self.count = tuple(kernel.group), math.prod(kernel.group)
        self.origin = [self.code.op("mul", at, size) for at, size in zip(ids, self.size)]
        self.once = ir.Kernel("", split(kernel), kernel.extents, fastmath=kernel.fastmath)
        self.is_split = any(isinstance(node, ir.Barrier) for node in ir.walk(kernel.body))
        items = Items(self.code, Layout(), [int64(0)] * 3, self.origin)
        items.group = ids
        self.scalars = Body(frame, self.once, items, Flow(self.once, None), {})
        self.scalars.run_region = self._region

    def run(self) -> None:
        self.scalars.run(self.once.body)

    def _region(self, region: Region) -> None:
        machine, body = self.frame.machine, region.kernel.body
        if _uses_sub_groups(body) and machine.register_bytes:
            lanes = machine.sub_group_size
            is_ragged = self.size[0] % lanes and self.size[0] < self.count
            layout = None if is_ragged else Layout(lanes, (lanes, 1, 1))
        else:
            survey = Survey(body)
            lanes = lanes_for(survey, machine)
            layout = group_layout(survey, machine, self.size, bool(region.limits))
            lanes = lanes if layout is None else layout.lanes
            stripped = in_strips(region.kernel, survey, machine, lanes)
            region.kernel = in_bundles(sink_stores(stripped, may_restart=False), machine, lanes)
        if layout is None:
            self._lines(region, lanes)
        else:
            self._boxes(region, layout)

    def _boxes(self, region: Region, layout: Layout) -> None:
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
            items = Items(code, layout, [x, y, z], self.origin)
            if width % layout.shape[0]:
                items.cut(0, int64(width))
            row = code.op("add", y, code.op("mul", z, height))
            self._block(region, items, code.op("add", x, code.op("mul", row, width)))

    def _lines(self, region: Region, lanes: int) -> None:
        with self.code.count(int64(0), int64(self.count), lanes) as start:
            items = Line(self.code, lanes, start, self.origin, self.size)
            if self.count % lanes:
                slowest = max(axis for axis in range(3) if self.size[axis] > 1)
                items.cut(slowest, int64(self.size[slowest]))
            self._block(region, items, start)

    def _block(self, region: Region, items: Items, first: Operand) -> None:
        """`first` is the linear local id of the block's first item."""
        code, frame, kernel = self.code, self.frame, region.kernel
        items.group, items.sub_group = self.ids, code.quotient(first, frame.machine.sub_group_size)
        if self.is_split:  # Private arrays must last from region to region.
            items.sharers, items.first, items.width = self.count, first, self.size[0]
        for axis, extent in enumerate(frame.extents(kernel) if kernel.padded else ()):
            if self.size[axis] > 1:
                items.cut(axis, code.op("sub", extent, self.origin[axis]))
        with code.when(Masks(code, items.layout).any(items.mask) if kernel.padded else TRUE):
            flow = Flow(kernel, items.varying(kernel.body))
            Body(frame, kernel, items, flow, self.scalars.values).run(kernel.body)
