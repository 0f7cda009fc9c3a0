"""Kernels that never look at their group. A chunk is a tile of blocks, swept row by row."""

from ... import ir
from ..llvm import Module, Operand, constant
from .body import Body
from .bundles import in_bundles, sink_stores
from .code import TRUE, Slot, int64
from .flow import Flow
from .frame import Frame, Function, Planner
from .geometries import without_geometries
from .items import Items
from .machine import Machine
from .outputs import Outputs
from .rows import in_strips
from .shorts import shorten
from .survey import Survey, is_crossed
from .tallies import start_tallies
from .tuning import free_layout, prefers_rows, strains_divider
from .values import Layout

_TILE_CYCLES = 2000
"""The work in a tile that makes up for finding its corner."""
_SQUARE, _STRIP = 128, 1024
"""The side of a square tile, and the height of one that is a cache line wide."""
_MAX_TWICE = 500
"""The size of the largest body, over all parts, that gets a second copy for blocks with no missing item."""
_MIN_PEELED, _MIN_PEELED_TO_STREAM = 32, 8
"""In blocks: shorter rows are not worth aligning."""


def write_tiles(module: Module, kernel: ir.Kernel, order: tuple[int, ...], machine: Machine) -> None:
    """`order` names the kernel's axes, the one that lanes run along first."""
    turned = _turned(without_geometries(kernel), order)
    survey = Survey(turned.body)
    extents = [extent.value if isinstance(extent, ir.Const) else None for extent in turned.extents]
    layout = free_layout(survey, machine, extents)
    frame = Frame(module, kernel, machine)
    frame.axes = tuple(order.index(axis) if axis in order else axis for axis in range(3))
    frame.spares_divider = strains_divider(survey, machine)
    _Sweep(frame, turned, layout, survey, _Tiling(frame, turned, survey, layout, machine)).run()
    frame.finish()
    planner = Planner(module, kernel)
    code, tiling = planner.code, _Tiling(planner, turned, survey, layout, machine)
    sides = (code.op("min", size, extent) for size, extent in zip(tiling.size, tiling.extents))
    vectors = code.product([*map(code.ceiling_quotient, sides, layout.shape), int64(layout.parts)])
    planner.finish(tiling.counts, vectors, survey.cycles, frame.scratch_bytes, survey.is_guess)


def _turned(kernel: ir.Kernel, order: tuple[int, ...]) -> ir.Kernel:
    if order == tuple(sorted(order)):
        return kernel
    rewriter = ir.Rewriter()
    for node in ir.walk(kernel.body):
        for arg in node.args:
            if isinstance(arg, ir.Id) and arg.axis in order and arg not in rewriter.mapped:
                rewriter.mapped[arg] = ir.Id(arg.kind, order.index(arg.axis), arg.type)
    turned = rewriter.kernel(kernel)
    turned.extents = tuple(kernel.extents[axis] for axis in order)
    return turned


class _Tiling:
    """The size of a tile along x and y, and the number of tiles along each axis."""

    def __init__(
        self, function: Function, kernel: ir.Kernel, survey: Survey, layout: Layout, machine: Machine
    ) -> None:
        self.code, self.layout, self.outputs = function.code, layout, Outputs(function, survey)
        self.extents = width, height, depth = function.extents(kernel)
        self.shift = int64(0)
        """How far before x = 0 the first column of tiles starts."""
        if len(kernel.extents) == 1:
            self.size = self._share(machine.threads), int64(1)
        elif any(map(is_crossed, survey.uses)) and not survey.is_guess:
            self.size = self._crossed()
        else:
            self.size = self._rows(survey)
        spans = self.code.op("add", width, self.shift), height, depth
        self.counts = list(map(self.code.ceiling_quotient, spans, (*self.size, int64(1))))
        self.is_downward = len(kernel.extents) > 1 and survey.is_guess and prefers_rows(survey)
        """Whether tiles follow each other along y, since they load the same columns."""

    def _share(self, threads: int) -> Operand:
        """A block, or less of one if some thread would otherwise be left without."""
        code, layout = self.code, self.layout
        if layout.parts == 1:
            return int64(layout.items)
        each = code.ceiling_quotient(self.extents[0], threads * layout.lanes)
        return code.op("mul", code.op("min", each, layout.parts), layout.lanes)

    def _crossed(self) -> tuple[Operand, Operand]:
        """Tall strips read few rows at a time, but only pay if they can write whole lines."""
        code, outputs, zero = self.code, self.outputs, int64(0)
        if (
            outputs.lead is None
            or outputs.stores[outputs.lead] > 1
            or outputs.per_line % self.layout.shape[0]
        ):
            return int64(_SQUARE), int64(_SQUARE)
        past = outputs.past_line([zero, zero, zero])
        is_regular = code.op("eq", past, outputs.past_line([zero, int64(1), zero]))
        self.shift = code.op("select", is_regular, past, zero)
        width, height = (
            code.op("select", is_regular, size, int64(_SQUARE)) for size in (outputs.per_line, _STRIP)
        )
        return width, height

    def _rows(self, survey: Survey) -> tuple[Operand, Operand]:
        """Part of a long row, or several short ones."""
        code, (across, down, _), (width, height, _) = self.code, self.layout.shape, self.extents
        blocks = max(int(_TILE_CYCLES / (2 + survey.cycles * self.layout.parts)), 1)
        in_row = code.op(
            "min", code.ceiling_quotient(width, across), blocks if survey.is_guess else 8 * blocks
        )
        rows = code.op(
            "min", code.ceiling_quotient(int64(blocks), in_row), code.ceiling_quotient(height, down)
        )
        return code.op("mul", in_row, across), code.op("mul", rows, down)


class _Sweep:
    def __init__(
        self, frame: Frame, kernel: ir.Kernel, layout: Layout, survey: Survey, tiling: _Tiling
    ) -> None:
        self.frame, self.code, self.survey, self.layout = frame, frame.code, survey, layout
        self.given = kernel
        self.stripped = in_strips(kernel, survey, frame.machine, layout.lanes)
        self.kernel = self._bundled(self.stripped, may_restart=False)
        if self.kernel is not kernel:
            self.survey = survey = Survey(self.kernel.body)
        self.tiling = tiling
        limit = _MAX_TWICE if frame.machine.mask_registers else 2 * _MAX_TWICE
        self.is_twice = bool(layout.lanes) and survey.size * layout.parts <= limit
        self.outputs = Outputs(frame, survey)
        self.streams = self.outputs.streams(tiling.extents) if frame.machine.streams else {}

    def _bundled(self, kernel: ir.Kernel, may_restart: bool) -> ir.Kernel:
        return in_bundles(sink_stores(kernel, may_restart), self.frame.machine, self.layout.lanes)

    def run(self) -> None:
        code, frame, tiling, zero = self.code, self.frame, self.tiling, int64(0)
        batch = code.op("sub", frame.stop, frame.first)
        start_tallies(frame, self.given, code.product([batch, *tiling.size, int64(self.survey.updates)]))
        if len(self.kernel.extents) == 1:
            start, stop = (code.op("mul", chunk, tiling.size[0]) for chunk in (frame.first, frame.stop))
            self._row([start, zero, zero], code.op("min", stop, tiling.extents[0]), int64(1))
            return
        axes = (1, 0, 2) if tiling.is_downward else (0, 1, 2)
        with frame.each_chunk([tiling.counts[axis] for axis in axes]) as position:
            column, row, z = (position[axis] for axis in axes)
            left, right = self._bounds(
                0, code.op("sub", code.op("mul", column, tiling.size[0]), tiling.shift)
            )
            top, bottom = self._bounds(1, code.op("mul", row, tiling.size[1]))
            with code.count(top, bottom, self.layout.shape[1]) as y:
                self._row([left, y, z], right, bottom)

    def _bounds(self, axis: int, start: Operand) -> tuple[Operand, Operand]:
        code, tiling = self.code, self.tiling
        stop = code.op("min", code.op("add", start, tiling.size[axis]), tiling.extents[axis])
        return code.op("max", start, 0), stop

    def _row(self, corner: list[Operand], stop: Operand, bottom: Operand) -> None:
        code = self.code
        counted = ir.I32 if self.kernel.extents[0].type is ir.I32 else ir.I64
        start, stop = code.cast(corner[0], counted), code.cast(stop, counted)
        if self.is_twice:
            self._row_in_stretches([start, *corner[1:]], stop, bottom)
            return
        with code.count(start, stop, self.layout.shape[0]) as x:
            self._block(self.layout, [x, *corner[1:]], (stop, bottom))

    def _row_in_stretches(self, corner: list[Operand], stop: Operand, bottom: Operand) -> None:
        """Whole blocks run with no mask. The masked copy takes the ends, and any block that fails a check."""
        code, (across, down, _), (start, y, z) = self.code, self.layout.shape, corner
        position, end = Slot(code, start), Slot(code, self._first_end(corner, stop))
        is_deep = code.op("le", code.op("add", y, down), bottom) if down > 1 else TRUE
        stretch, whole, partial, done = map(code.new_label, ("stretch", "whole", "partial", "swept"))
        code.start(stretch)
        with code.scope():
            last = code.op("select", is_deep, code.op("sub", end.get(), across), constant(stop.type, -1))
            code.start(whole)
            x = position.get()
            with code.scope():
                code.unless(code.op("le", x, last), partial)
                self._block(self.layout, [x, y, z], (), restart=partial)
                position.set(code.op("add", x, across))
                code.jump(whole)
            code.start(partial)
            position.set(following := code.op("min", end.get(), code.op("add", x, across)))
            with code.when(code.op("lt", x, following)):
                self._masked([x, y, z], following, bottom)
            end.set(stop)
            code.branch(code.op("lt", following, stop), stretch, done)
        code.start(done)

    def _first_end(self, corner: list[Operand], stop: Operand) -> Operand:
        """Where a first, partial block must end so that the others store to aligned addresses."""
        code, layout, outputs = self.code, self.layout, self.outputs
        if outputs.lead is None or layout.shape[0] < layout.lanes or self.survey.is_guess:
            return stop
        is_streamed = code.op("eq", self.streams.get(outputs.lead.buffer, int64(-1)), 0)
        blocks = code.op("select", is_streamed, constant(stop.type, _MIN_PEELED_TO_STREAM), _MIN_PEELED)
        is_long = code.op("le", code.op("mul", blocks, layout.items), code.op("sub", stop, corner[0]))

        def aligned() -> list[Operand]:
            head = code.op("and", code.cast(outputs.to_next_line(corner), stop.type), layout.lanes - 1)
            return [code.op("select", code.op("eq", head, 0), stop, code.op("add", corner[0], head))]

        return code.either(is_long, aligned, lambda: [stop], likely=False)[0]

    def _masked(self, corner: list[Operand], right: Operand, bottom: Operand) -> None:
        code, layout, (x, y, z) = self.code, self.layout, corner
        if self.survey.is_guess or layout.shape[0] < layout.lanes or layout.parts == 1:
            self._block(layout, corner, (right, bottom))
            return
        # With no long loop to wait in, one register at a time is as quick, and much less to compile.
        bottom = code.op("min", bottom, code.op("add", y, layout.shape[1]))
        with code.count(y, bottom) as row, code.count(x, right, layout.lanes) as column:
            self._block(Layout(layout.lanes, (layout.lanes, 1, 1)), [column, row, z], (right,))

    def _block(
        self, layout: Layout, corner: list[Operand], edges: tuple[Operand, ...], restart: str = ""
    ) -> None:
        items = Items(self.code, layout, corner)
        kernel = self._bundled(shorten(self.stripped), may_restart=True) if restart else self.kernel
        items.sharers = self.layout.items
        for axis, edge in enumerate(edges):
            if layout.shape[axis] > 1:
                items.cut(axis, edge)
        body = Body(self.frame, kernel, items, Flow(kernel, items.varying(kernel.body), bool(restart)), {})
        body.prefetches = bool(restart) or not self.is_twice
        if restart:
            body.streams = self.streams
        body.run(kernel.body, restart)
