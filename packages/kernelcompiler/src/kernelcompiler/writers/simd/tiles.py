"""Kernels that never look at their group. A chunk is a tile of whole blocks, swept row by row."""

from ... import ir
from ..llvm import Module, Operand, constant
from .body import Body
from .code import Slot, int64
from .flow import Flow
from .frame import Frame, Function, Planner, accessed_type
from .items import Items, unravel
from .machine import Machine
from .survey import Survey
from .tallies import start_tallies, without_geometries
from .tuning import free_layout, is_crossed, is_near, prefers_rows
from .values import Layout

_TILE_CYCLES = 2000
"""The work in a tile that makes up for finding its corner."""
_CROSSED_TILE = 64, 64
_MAX_TWICE = 500
"""The size of the largest body, over all parts, that gets a second copy for blocks with no missing item."""
_STREAM_BYTES = 16 << 20
_MIN_PEELED = 8
"""In blocks: shorter rows are not worth aligning."""


def write_tiles(module: Module, kernel: ir.Kernel, order: tuple[int, ...], machine: Machine) -> None:
    """`order` names the kernel's axes, the one that lanes run along first."""
    turned = _turned(without_geometries(kernel), order)
    survey = Survey(turned.body)
    extents = [extent.value if isinstance(extent, ir.Const) else None for extent in turned.extents]
    layout = free_layout(survey, machine, extents)
    frame = Frame(module, kernel, machine)
    frame.axes = tuple(order.index(axis) if axis in order else axis for axis in range(3))
    _Sweep(frame, turned, survey, layout).run()
    frame.finish()
    planner = Planner(module, kernel)
    code, tiling = planner.code, _Tiling(planner, turned, survey, layout, machine)
    blocks = code.op("mul", *map(code.ceiling_quotient, tiling.size, layout.shape))
    vectors = code.op("mul", blocks, layout.parts)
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
        code, (across, down, _) = function.code, layout.shape
        self.extents = width, height, _ = function.extents(kernel)
        blocks = 1 if survey.is_guess else max(int(_TILE_CYCLES / (2 + survey.cycles * layout.parts)), 1)
        if len(kernel.extents) == 1:
            self.size = [self._share(function, layout, machine), int64(1)]
        elif any(map(is_crossed, survey.uses)) and not survey.is_guess:
            self.size = [int64(-(-size // step) * step) for size, step in zip(_CROSSED_TILE, layout.shape)]
        else:
            longest = blocks if survey.is_guess else 8 * blocks
            in_row = code.op("min", code.ceiling_quotient(width, across), longest)
            rows = code.op(
                "min", code.ceiling_quotient(int64(blocks), in_row), code.ceiling_quotient(height, down)
            )
            self.size = [code.op("mul", in_row, across), code.op("mul", rows, down)]
        self.counts = list(map(code.ceiling_quotient, self.extents, [*self.size, int64(1)]))
        self.is_downward = len(kernel.extents) > 1 and survey.is_guess and prefers_rows(survey)
        """Whether tiles follow each other along y, since they load the same columns."""

    def _share(self, function: Function, layout: Layout, machine: Machine) -> Operand:
        """A block, or less of one if some thread would otherwise be left without."""
        code = function.code
        if layout.parts == 1:
            return int64(layout.items)
        each = code.ceiling_quotient(self.extents[0], machine.threads * layout.lanes)
        return code.op("mul", code.op("min", each, layout.parts), layout.lanes)


class _Sweep:
    def __init__(self, frame: Frame, kernel: ir.Kernel, survey: Survey, layout: Layout) -> None:
        self.frame, self.code, self.kernel = frame, frame.code, kernel
        self.survey, self.layout = survey, layout
        self.tiling = _Tiling(frame, kernel, survey, layout, frame.machine)
        limit = _MAX_TWICE if frame.machine.mask_registers else 2 * _MAX_TWICE
        self.is_twice = bool(layout.lanes) and survey.size * layout.parts <= limit
        self.outputs = self._outputs() if self.is_twice and layout.shape[0] >= layout.lanes else []
        self.streams = self._streams()

    def run(self) -> None:
        code, frame, tiling = self.code, self.frame, self.tiling
        batch = code.op("sub", frame.stop, frame.first)
        start_tallies(frame, self.kernel, code.product([batch, *tiling.size, int64(self.survey.updates)]))
        if len(self.kernel.extents) == 1:
            start, stop = (code.op("mul", chunk, tiling.size[0]) for chunk in (frame.first, frame.stop))
            self._row(start, code.op("min", stop, tiling.extents[0]), int64(0), int64(1), int64(0))
            return
        with code.count(frame.first, frame.stop) as chunk:
            if tiling.is_downward:
                row, column, z = unravel(code, chunk, [tiling.counts[axis] for axis in (1, 0, 2)])
            else:
                column, row, z = unravel(code, chunk, tiling.counts)
            (left, right), (top, bottom) = map(self._bounds, (column, row), tiling.size, tiling.extents)
            with code.count(top, bottom, self.layout.shape[1]) as y:
                self._row(left, right, y, bottom, z)

    def _bounds(self, tile: Operand, size: Operand, extent: Operand) -> tuple[Operand, Operand]:
        start = self.code.op("mul", tile, size)
        return start, self.code.op("min", self.code.op("add", start, size), extent)

    def _row(self, start: Operand, stop: Operand, y: Operand, bottom: Operand, z: Operand) -> None:
        """Whole blocks run with no mask. The masked copy takes the ends, and any block that fails a check."""
        code, (across, down, _) = self.code, self.layout.shape
        counted = ir.I32 if self.kernel.extents[0].type is ir.I32 else ir.I64
        start, stop = code.cast(start, counted), code.cast(stop, counted)
        if not self.is_twice:
            with code.count(start, stop, across) as x:
                self._block(self.layout, [x, y, z], (stop, bottom))
            return
        position, end = Slot(code, start), Slot(code, self._first_end(start, stop, y, z))
        is_deep = code.op("le", code.op("add", y, down), bottom) if down > 1 else constant(ir.BOOL, True)
        stretch, whole, partial, done = map(code.new_label, ("stretch", "whole", "partial", "swept"))
        code.start(stretch)
        with code.scope():
            last = code.op("select", is_deep, code.op("sub", end.get(), across), constant(counted, -1))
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
        items, kernel = Items(self.code, layout, corner), self.kernel
        items.sharers = self.layout.items
        for axis, edge in enumerate(edges):
            if layout.shape[axis] > 1:
                items.cut(axis, edge)
        body = Body(self.frame, kernel, items, Flow(kernel, items.varying(kernel.body), bool(restart)), {})
        if restart:
            body.streams = self.streams
        body.run(kernel.body, restart)

    # Aligned and streaming stores

    def _outputs(self) -> list[ir.Store]:
        """The stores that fill a global array along x."""
        return [
            use.node
            for use in self.survey.uses
            if isinstance(use.node, ir.Store) and use.node.buffer.space is ir.Space.GLOBAL
            if use.slopes[0] == 1 and not use.is_repeated and use.node.buffer.aligned
        ]

    def _streams(self) -> dict[ir.Node, Operand]:
        code = self.code
        read = {use.node.buffer for use in self.survey.uses if not isinstance(use.node, ir.Store)}
        stores = [node for node in self.outputs if node.buffer not in read]
        # A gather waits for the streaming stores before it.
        gathers = any(not is_near(use.slopes[0]) and not is_crossed(use) for use in self.survey.uses)
        if not self.frame.machine.streams or not stores or gathers:
            return {}
        items = code.product(self.tiling.extents)
        is_large = code.op("le", _STREAM_BYTES // sum(accessed_type(node).size for node in stores), items)
        return dict.fromkeys(stores, code.op("select", is_large, int64(0), int64(-1)))

    def _first_end(self, start: Operand, stop: Operand, y: Operand, z: Operand) -> Operand:
        """Where a first, partial block must end so that the others store to aligned addresses."""
        code, layout = self.code, self.layout
        recipe = _recipe(self.outputs[0].args[0]) if self.outputs else None
        if recipe is None:
            return stop
        store, kernel = self.outputs[0], ir.Kernel("", recipe, ())
        body = Body(self.frame, kernel, Items(code, Layout(), [start, y, z]), Flow(kernel, None), {})
        body.block(recipe)
        offset = code.cast(body.scalar(store.args[0]), ir.I64)
        address = code.address(self.frame.pointers[store.buffer], offset, store.buffer.element.size)
        position = code.quotient(code.position(address), accessed_type(store).size)
        head = code.cast(code.op("and", code.op("neg", position), layout.lanes - 1), start.type)
        is_long = code.op("le", _MIN_PEELED * layout.items, code.op("sub", stop, start))
        return code.op(
            "select", code.all_of(is_long, code.op("ne", head, 0)), code.op("add", start, head), stop
        )


def _recipe(value: ir.Value) -> ir.Block | None:
    """Pure code that computes about `value` from leaves, if there is such code and it is short."""
    found: dict[ir.Node, None] = {}

    def visit(node: ir.Value, depth: int) -> bool:
        if node in found or ir.is_leaf(node):
            return True
        if depth > 16 or not isinstance(node, ir.Op) or not all(visit(arg, depth + 1) for arg in node.args):
            return False
        found[node] = None
        return True

    return list(found) if visit(value, 0) else None
