"""How the backward sweep gets the values of the forward one. It computes again whatever it can.

What it cannot is a *residual*: a variable's value in some trip, or an element that is later overwritten.
Outside loops one is kept in a variable, and inside on a tape. The code for that is added to the forward sweep
as *asides*, since the region itself stays as it is.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from ... import ir
from ...ir.launch_bounds import Bound, LaunchBounds, compute
from ...signature import Source
from ..programs.nests import stored
from .canonical import exit_of
from .code import ONE, add_to, rule_of
from .level import Level
from .spans import Ahead
from .tapes import Branches, GrowingRows, Rows

_SURE_TRIPS = 4096
"""A loop that may make fewer trips gets room for its most only up to this many."""


class Place(NamedTuple):
    block: ir.Block
    loops: tuple[ir.Node, ...]
    branches: Branches
    order: int


class Frame:
    """A block of the backward sweep, while it is written."""

    def __init__(self) -> None:
        self.prologue, self.builder = ir.Builder(), ir.Builder()
        self.values: dict[Any, Any] = {}
        """What it has of its own forward block's."""

    @property
    def code(self) -> ir.Block:
        return self.prologue.block + self.builder.block


def is_replayed(node: ir.Node) -> bool:
    """Whether its adjoint runs it again, so that nothing inside it is stored."""
    return isinstance(node, ir.Launch | ir.Each) or (isinstance(node, ir.If) and rule_of(node) is not None)


class Residuals:
    """For one block. `outside` gives the values around it, and `locate` an access's buffer and offset."""

    def __init__(
        self,
        level: Level,
        block: ir.Block,
        extents: tuple[ir.Value, ...],
        outside: Callable[[ir.Value], ir.Value],
        locate: Callable[..., tuple[ir.Buffer, ir.Value]],
        changes: Callable[[ir.Buffer], bool],
        later: Collection[ir.Buffer],
    ) -> None:
        """Only writes to the buffers that it `changes` count. Those of `later` may be written after it."""
        self.level, self.block, self.extents, self.outside = level, block, extents, outside
        self.locate, self.changes, self.later = locate, changes, later
        self.bounds: LaunchBounds = level.lives.bounds(extents)
        self.places: dict[ir.Node, Place] = {}
        self.frames: dict[int, Frame] = {}
        self.aliases: dict[ir.Value, ir.Value] = {}
        self.known: dict[ir.Value, ir.Value] = {}
        """What the backward sweep has worked out in its own way."""
        self.given: set[ir.Value] = set()
        """The values of the backward sweep around it that stand for themselves."""
        self.before: defaultdict[object, ir.Block] = defaultdict(list)
        """The asides, by a node, or by the id of the block that they start."""
        self.after: defaultdict[ir.Node, ir.Block] = defaultdict(list)
        self.rows: dict[object, Rows] = {}
        self.outermost: dict[Rows, ir.Node] = {}
        self.writes: defaultdict[ir.Buffer, list[int]] = defaultdict(list)
        self._kept: dict[ir.Value, Callable[[ir.Builder], ir.Value]] = {}
        self._trips: dict[ir.Node, ir.Value] = {}
        self._inside: dict[ir.Node, set[ir.Node]] = {}
        self._count = 0
        self._register(block, block, (), ())

    def _register(
        self, nodes: ir.Block, block: ir.Block, loops: tuple[ir.Node, ...], branches: Branches
    ) -> None:
        for node in nodes:
            self._count += 1
            self.places[node] = Place(block, loops, branches, self._count)
            for buffer in ir.summarise([node]).written if is_replayed(node) or not node.blocks else ():
                self.writes[buffer].append(self._count)
            for side, nested in enumerate(() if is_replayed(node) else node.blocks):
                inner = (
                    ((*loops, node), branches) if node.effects.repeats else (loops, (*branches, (node, side)))
                )
                self._register(nested, nested, *inner)

    @contextlib.contextmanager
    def aside(self, anchor: ir.Node | None, where: str = "before") -> Iterator[ir.Builder]:
        """Adds code "before", "after" or first "inside" a node. With none, at the start."""
        place = self.places[anchor] if anchor else Place(self.block, (), (), 0)
        if anchor and where == "inside":
            place = place._replace(block=anchor.blocks[0], loops=(*place.loops, anchor))
        key: Any = anchor if anchor and where != "inside" else id(place.block)
        builder = ir.Builder()
        builder.position = anchor.position if anchor else None
        yield builder
        (self.after if where == "after" else self.before)[key] += builder.block
        self.places.update(dict.fromkeys(builder.block, place))
        for loop in place.loops:
            self.inside(loop).update(builder.block)

    def inside(self, node: ir.Node) -> set[ir.Node]:
        if node not in self._inside:
            opened = self.level.opened.get(node)
            self._inside[node] = set(ir.walk(opened.body if opened else [node]))
            self._inside[node].update(old for old, new in self.aliases.items() if new in self._inside[node])
        return self._inside[node]

    def is_overwritten(self, buffer: ir.Buffer, node: ir.Node) -> bool:
        """Whether a buffer may change from the start of a node on."""
        loops = self.places[node].loops
        is_written = (self.writes[buffer] or [0])[-1] >= self.places[loops[0] if loops else node].order
        return buffer in self.later or (is_written and self.changes(buffer))

    def frame_of(self, value: ir.Node) -> Frame | None:
        """None if it is from outside."""
        place = self.places.get(value)
        return place and self.frames[id(value.blocks[0] if value.blocks else place.block)]

    # Values

    def need(self, value: ir.Value) -> ir.Value:
        pending = [value]  # A chain of operations can be longer than Python's stack.
        while pending:
            top = self.aliases.get(pending[-1], pending[-1])
            if (frame := self.frame_of(top)) and top not in frame.values:
                if top in self.known:
                    frame.values[top] = self.known[top]
                elif not self._is_computed(top):
                    frame.values[top] = self._kept_value(top, frame.builder)
                elif missing := [arg for arg in top.args if self._is_missing(arg)]:
                    pending += missing
                    continue
                else:
                    frame.values[top] = self._compute(top, frame.builder)
            pending.pop()
        if frame := self.frame_of(value := self.aliases.get(value, value)):
            return frame.values[value]
        return value if ir.is_leaf(value) or value in self.given else self.outside(value)

    def _is_missing(self, value: ir.Value) -> bool:
        frame = self.frame_of(value := self.aliases.get(value, value))
        return frame is not None and value not in frame.values

    def _can_compute(self, value: ir.Value) -> bool:
        if isinstance(value, ir.Load):
            return not self.is_overwritten(value.buffer, value)
        return value.effects.pure or isinstance(value, ir.Index)

    def _is_computed(self, value: ir.Value) -> bool:
        if value in self._kept or not self._can_compute(value):
            return False
        if not self.places[value].loops:  # Passes must see how offsets are made.
            return not any(each.type.is_float for each in (value, *value.args))
        return value.type is not ir.BOOL or self._is_at_hand(value)

    def _is_at_hand(self, value: ir.Value) -> bool:
        """Whether it follows from the residuals so far."""
        seen, pending = {value}, [value]
        while pending:
            top = self.aliases.get(pending[-1], pending[-1])
            pending.pop()
            if (
                self._is_missing(top)
                and self.places[top].loops
                and not (top in self._kept or top in self.known)
            ):
                if not self._can_compute(top):
                    return False
                pending += (fresh := set(top.args) - seen)
                seen |= fresh
        return True

    def is_free(self, value: ir.Value) -> bool:
        """Whether it is an integer or a bool that needs no more residuals."""
        return not any(each.type.is_float for each in (value, *value.args)) and self._is_at_hand(value)

    def _compute(self, node: ir.Value, builder: ir.Builder) -> ir.Value:
        position, builder.position = builder.position, node.position
        if isinstance(node, ir.Load):
            result: Any = builder.emit(ir.Load(*self.locate(node, builder, self.need), node.type))
        elif isinstance(node, ir.Follows) and node.level == self.level.number:
            result = self.need(node.args[0])
        else:
            result = ir.Rewriter(builder).copy(node, tuple(map(self.need, node.args)))
        builder.position = position
        return result

    def _kept_value(self, value: ir.Value, builder: ir.Builder) -> ir.Value:
        if value not in self._kept:
            self._kept[value] = self._on_tape(value) if self.places[value].loops else self._in_variable(value)
        return self._kept[value](builder)

    def _in_variable(self, value: ir.Value) -> Callable[[ir.Builder], ir.Value]:
        var = ir.Var(value.type, value.var.name if isinstance(value, ir.Read) else "kept")
        with self.aside(None) as start:  # Or it would seem to last from one trip of an `Each` to the next.
            start.block += [ir.Assign(var, ir.const(var.type, 0))] * bool(self.places[value].branches)
        with self.aside(value, "after") as builder:
            builder.assign(var, value)
        return lambda builder: builder.read(var)

    def _on_tape(self, value: ir.Value) -> Callable[[ir.Builder], ir.Value]:
        place, element = self.places[value], stored(value.type)
        rows = self.rows_of(place.loops)
        tape = rows.tape(None, "values of a loop's trips", element)
        column = tape.column_for(place.branches)
        with self.aside(value, "after") as builder:
            builder.emit(
                ir.Store(tape.buffer, rows.start(builder, tape, column), builder.cast(value, element))
            )

        def load(builder: ir.Builder) -> ir.Value:
            found = builder.emit(ir.Load(tape.buffer, rows.start(builder, tape, column, self.need), element))
            return builder.cast(found, value.type)

        return load

    # Loops

    def trips(self, loop: ir.Node) -> ir.Value:
        """How many it has made, as a value of the forward sweep."""
        if loop in self._trips:
            return self._trips[loop]
        if isinstance(loop, ir.For) and not exit_of(loop):
            with self.aside(loop) as builder:
                start, stop = (builder.cast(end, ir.I64) for end in loop.args)
                return self._trips.setdefault(loop, builder.op("max", builder.op("sub", stop, start), 0))
        count = ir.Var(ir.I64, "trips")
        with self.aside(loop) as builder:
            builder.assign(count, 0)
        with self.aside(loop, "inside") as builder:
            add_to(builder, count, 1)
        with self.aside(loop, "after") as builder:
            return self._trips.setdefault(loop, builder.read(count))

    def rows_of(self, loops: tuple[ir.Node, ...]) -> Rows:
        if (loop := loops[-1]) in self.rows:
            return self.rows[loop]
        outer = self.rows_of(loops[:-1]) if loops[1:] else None
        with self.aside(loops[0]) as builder:
            ahead = Ahead(builder, self.inside(loops[0]))
            most, is_sure = (
                ahead.most_trips(loop),
                len({*(ahead.trips(loop) or ())}) == 1 and not exit_of(loop),
            )
            room = most and builder.op("mul", outer.room if type(outer) is Rows else ONE, most)
        limit = self.bounds.limit(most) if most else None
        share = compute("mul", outer.for_each_trip, limit or 1) if outer else 1
        if most and room and not isinstance(outer, GrowingRows) and (is_sure or self._is_short(limit)):
            with self.aside(loop, "inside") as builder:
                trip = builder.cast(builder.op("sub", loop, loop.args[0]), ir.I64)  # type: ignore[arg-type]
                row = builder.op("add", builder.op("mul", outer.row, most), trip) if outer else trip
            rows = Rows(row, room, share, [])
        else:
            with self.aside(loop, "inside") as builder:
                rows = self.growing(builder, ONE, share)
            self.step_back(rows, self.frames[id(loop.blocks[0])], ONE, at_start=True)
        self.rows[loop], self.outermost[rows] = rows, loops[0]
        rows.is_unbounded = bool(outer) and (limit is None or outer.is_unbounded)  # type: ignore[union-attr]
        rows.is_guess = rows.is_unbounded or bool(outer and (exit_of(loop) or outer.is_guess))
        return rows

    def _is_short(self, limit: Bound | None) -> bool:
        if isinstance(limit, Source):
            return not self.level.facts.at_least(limit, _SURE_TRIPS + 1)
        return limit is not None and limit <= _SURE_TRIPS

    def growing(self, builder: ir.Builder, count: ir.Value, share: Bound) -> GrowingRows:
        return GrowingRows(ir.Builder(self.before[id(self.block)]), builder, count, share)

    def step_back(self, rows: GrowingRows, frame: Frame, count: ir.Value, at_start: bool = False) -> None:
        """Go back over the rows that one trip or one construct has taken."""
        root, left = self.frames[id(self.block)], ir.Var(ir.I64, "rows")
        root.prologue.assign(left, root.prologue.read(rows.used))
        builder = frame.prologue if at_start else frame.builder
        builder.assign(left, row := builder.op("sub", builder.read(left), count))
        frame.values.update({rows.row: row, rows.room: root.prologue.read(rows.capacity)})

    def finish(self, budget: int | None) -> list[ir.Buffer]:
        """Add the code that allocates the tapes. Gives them."""
        for rows, loop in self.outermost.items():
            rows.finish(self.bounds, budget, bool(self.extents))
            if not isinstance(rows, GrowingRows):
                block, own = self.before[loop], {tape.buffer for tape in rows.tapes.values()}
                at = next((k for k, n in enumerate(block) if own & ir.summarise([n]).written), len(block))
                block[at:at] = rows.code
        tapes = [tape.buffer for rows in self.outermost for tape in rows.tapes.values()]
        return [*tapes, *(spare for rows in self.outermost for spare in getattr(rows, "spares", ()))]

    def expanded(self, block: ir.Block) -> Iterator[ir.Node]:
        """A block's nodes, with the asides."""

        def around(nodes: ir.Block) -> Iterator[ir.Node]:
            for node in nodes:
                yield from around(self.before.get(node, []))
                yield node
                yield from around(self.after.get(node, []))

        return around([*self.before.get(id(block), ()), *block])
