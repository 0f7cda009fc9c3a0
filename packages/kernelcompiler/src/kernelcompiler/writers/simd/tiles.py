"""Kernels that never look at their group. A chunk is a tile of blocks, swept row by row."""

from ... import ir
from ...passes.simd import Schedule, VectorLayout
from ...passes.simd.flow import Flow
from ..llvm import Module, Operand, constant
from .alignment import AlignedStore
from .body import Body
from .code import FALSE, TRUE, StackSlot, int64
from .frame import EntryPoint, PlanFunction, RunFunction
from .items import ItemBox
from .privatisation import plan_copies, start_copies
from .refills import run_refilling
from .scalars import ScalarBody

_SQUARE, _STRIP = 128, 1024
"""The side of a square tile, and the height of one that is a cache line wide."""
_LEAST_CHUNKS, _MOST_REFILLS = 8, 32
"""Where lanes are refilled: the chunks for each thread, and the blocks in a chunk."""
_MIN_PEELED, _MIN_PEELED_TO_STREAM = 32, 8
"""In blocks: shorter rows are not worth aligning."""


def write_tiles(module: Module, kernel: ir.Kernel, schedule: Schedule) -> None:
    frame = RunFunction(module, kernel, schedule)
    _Sweep(frame).run()
    frame.finish()
    planner = PlanFunction(module, kernel, schedule)
    code, tiling, (layout,) = planner.code, _Tiling(planner), schedule.layouts
    sides = (code.op("min", size, extent) for size, extent in zip(tiling.size, tiling.extents))
    vectors = code.product([*map(code.ceiling_quotient, sides, layout.shape), int64(layout.parts)])
    planner.finish(tiling.counts, vectors, frame.scratch_bytes, plan_copies(planner))


class _Tiling:
    """The size of a tile along x and y, and the number of tiles along each axis."""

    def __init__(self, function: EntryPoint) -> None:
        schedule = function.schedule
        self.code, (self.layout,) = function.code, schedule.layouts
        self.remainder = schedule.remainder
        self.extents = width, height, depth = function.extents()
        is_large = self.code.op("le", schedule.streaming_items, self.code.product(self.extents))
        self.is_streamed = is_large if schedule.streamed else FALSE
        self.shift = int64(0)
        """How far before x = 0 the first column of tiles starts."""
        if len(function.kernel.extents) == 1:
            self.size = self._share(schedule.machine.threads), int64(1)
        elif schedule.tiles == "squares":
            self.size = int64(_SQUARE), int64(_SQUARE)
        elif schedule.tiles == "strips":
            self.size = self._strips(AlignedStore(function))
        else:
            self.size = self._rows(schedule.tile_blocks, schedule.is_guess)
        spans = self.code.op("add", width, self.shift), height, depth
        self.counts = list(map(self.code.ceiling_quotient, spans, (*self.size, int64(1))))

    def _share(self, threads: int) -> Operand:
        """A block, or less of one if some thread would otherwise be left without."""
        code, layout = self.code, self.layout
        if layout.refills:  # Lanes are idle at the end of each batch.
            each = code.ceiling_quotient(self.extents[0], threads * _LEAST_CHUNKS * layout.items)
            return code.op("mul", code.op("min", each, _MOST_REFILLS), layout.items)
        if self.remainder == VectorLayout():  # So few items all run as scalar code.
            is_few = code.op("lt", self.extents[0], threads * layout.items // 4)
            return code.op("select", is_few, int64(1), layout.items)
        if layout.parts == 1:
            return int64(layout.items)
        each = code.ceiling_quotient(self.extents[0], threads * layout.lanes)
        return code.op("mul", code.op("min", each, layout.parts), layout.lanes)

    def _strips(self, store: AlignedStore) -> tuple[Operand, Operand]:
        """Squares instead, unless the stores bypass the cache and all rows start alike in a cache line."""
        code, zero = self.code, int64(0)
        past = store.past_line([zero, zero, zero])
        is_regular = code.op("eq", past, store.past_line([zero, int64(1), zero]))
        is_regular = code.all_of(is_regular, self.is_streamed)
        if self.layout.shape[1] > 1:  # In squares, such blocks would stream parts of lines.
            self.is_streamed = is_regular
        self.shift = code.op("select", is_regular, past, zero)
        width, height = (
            code.op("select", is_regular, size, int64(_SQUARE)) for size in (store.per_line, _STRIP)
        )
        return width, height

    def _rows(self, blocks: int, is_guess: bool) -> tuple[Operand, Operand]:
        """Part of a long row, or several short ones."""
        code, (across, down, _), (width, height, _) = self.code, self.layout.shape, self.extents
        in_row = code.op("min", code.ceiling_quotient(width, across), blocks if is_guess else 8 * blocks)
        rows = code.op(
            "min", code.ceiling_quotient(int64(blocks), in_row), code.ceiling_quotient(height, down)
        )
        return code.op("mul", in_row, across), code.op("mul", rows, down)


class _Sweep:
    def __init__(self, frame: RunFunction) -> None:
        self.frame, self.code, self.kernel, self.schedule = frame, frame.code, frame.kernel, frame.schedule
        self.tiling, (self.layout,) = _Tiling(frame), frame.schedule.layouts
        self.general, self.speculative = self.kernel.body[-1].blocks
        self.streams = self._streams()

    def _streams(self) -> dict[ir.Buffer, Operand]:
        """The `streams` of `VectorMemory.store`, for each buffer whose stores may bypass the cache."""
        code, schedule = self.code, self.schedule
        streams = code.op("select", self.tiling.is_streamed, int64(0), int64(-1))
        return {self.frame.arrays[number]: streams for number in schedule.streamed}

    def run(self) -> None:
        code, frame, tiling, zero = self.code, self.frame, self.tiling, int64(0)
        batch = code.op("sub", frame.stop, frame.first)
        start_copies(frame, code.product([batch, *tiling.size]))
        if len(self.kernel.extents) == 1:
            start, stop = (code.op("mul", chunk, tiling.size[0]) for chunk in (frame.first, frame.stop))
            self._row([start, zero, zero], code.op("min", stop, tiling.extents[0]), int64(1))
            return
        axes = (1, 0, 2) if self.schedule.is_downward else (0, 1, 2)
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
        if self.layout.refills:
            run_refilling(self.frame, self.layout, self.general, start, stop)
            return
        if self.schedule.remainder:
            self._row_in_stretches([start, *corner[1:]], stop, bottom)
            return
        with code.count(start, stop, self.layout.shape[0]) as x:
            self._block(self.layout, [x, *corner[1:]], (stop, bottom))

    def _row_in_stretches(self, corner: list[Operand], stop: Operand, bottom: Operand) -> None:
        """Whole blocks run with no mask. The masked copy takes the ends, and any block that fails a check."""
        code, (across, down, _), (start, y, z) = self.code, self.layout.shape, corner
        position, end = StackSlot(code, start), StackSlot(code, self._first_end(corner, stop))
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
        if not self.schedule.peels:
            return stop
        code, layout, lead = self.code, self.layout, AlignedStore(self.frame)
        is_streamed = code.op("eq", self.streams.get(lead.store.buffer, int64(-1)), 0)
        blocks = code.op("select", is_streamed, constant(stop.type, _MIN_PEELED_TO_STREAM), _MIN_PEELED)
        is_long = code.op("le", code.op("mul", blocks, layout.items), code.op("sub", stop, corner[0]))

        def aligned() -> list[Operand]:
            unit = code.op("select", is_streamed, constant(stop.type, lead.per_line - 1), layout.lanes - 1)
            head = code.op("and", code.cast(lead.to_next_line(corner), stop.type), unit)
            return [code.op("select", code.op("eq", head, 0), stop, code.op("add", corner[0], head))]

        return code.either(is_long, aligned, lambda: [stop], likely=False)[0]

    def _masked(self, corner: list[Operand], right: Operand, bottom: Operand) -> None:
        code, layout, (x, y, z) = self.code, self.layout, corner
        if (remainder := self.schedule.remainder or layout) == layout:
            self._block(layout, corner, (right, bottom))
            return
        bottom = code.op("min", bottom, code.op("add", y, layout.shape[1]))
        with code.count(y, bottom) as row, code.count(x, right, remainder.shape[0]) as column:
            self._block(remainder, [column, row, z], (right,))

    def _block(
        self, layout: VectorLayout, corner: list[Operand], edges: tuple[Operand, ...], restart: str = ""
    ) -> None:
        items, block = ItemBox(self.code, layout, corner), self.speculative if restart else self.general
        items.sharers = self.layout.items
        for axis, edge in enumerate(edges):
            if layout.shape[axis] > 1:
                items.cut(axis, edge)
        flow = Flow(self.kernel, block, items.varying(block), bool(restart))
        body = (Body if layout.lanes else ScalarBody)(self.frame, items, flow, {})
        body.prefetches &= bool(restart) or not self.schedule.remainder
        if restart:
            body.streams = self.streams
        body.run(block, restart)
