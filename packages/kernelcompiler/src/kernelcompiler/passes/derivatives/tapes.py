"""Tapes: the temporaries in which the forward sweep stores what the backward one cannot compute again.

Each trip of a loop has a *row* in the loop's tapes. Where the launch or earlier code bounds the trips, they
are allocated once. Otherwise they double as they fill. The backward sweep only reads them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeAlias

from ... import ir
from ...ir.launch_bounds import Bound, LaunchBounds, as_source, compute
from ...signature import Source
from .code import ONE, ZERO, counting, each, move, temporary

Branches: TypeAlias = tuple[tuple[ir.Node, int], ...]
"""The branches around a node, each with the side that it is on."""

_FIRST_ROOM = 16
_PRIVATE = 1 << 13
"""Elements from which a tape is in an item's heap in any case."""


@dataclasses.dataclass(eq=False)
class Tape:
    """Column after column. Each has `size` elements for each row."""

    buffer: ir.Buffer
    size: ir.Value
    columns: list[list[Branches]] = dataclasses.field(default_factory=list)
    """Where each is written. Places that exclude each other share one."""

    def column_for(self, place: Branches) -> int:
        for column, others in enumerate(self.columns):
            if all(any((node, 1 - side) in other for node, side in place) for other in others):
                others.append(place)
                return column
        self.columns.append([place])
        return len(self.columns) - 1


class Rows:
    """`row` and `room`, the number of rows, are values of the forward sweep."""

    def __init__(self, row: ir.Value, room: ir.Value, for_each_trip: Bound, code: ir.Block) -> None:
        self.row, self.room, self.tapes = row, room, dict[object, Tape]()
        self.for_each_trip = for_each_trip
        """A guess at how many rows a trip of the outermost loop takes."""
        self.is_unbounded = self.is_guess = False
        """Whether nothing bounds that, and whether it may be far too many."""
        self.code = code
        """Where `finish` adds the code that makes room."""

    def tape(self, key: object, what: str, element: ir.Type, size: ir.Value = ONE) -> Tape:
        return self.tapes.setdefault((key, element), Tape(temporary(f"<stored {what}>", element), size))

    def start(
        self,
        builder: ir.Builder,
        tape: Tape,
        column: int,
        fetch: Callable[[ir.Value], ir.Value] = lambda v: v,
    ) -> ir.Value:
        """The offset of this trip's elements."""
        before = builder.op("mul", fetch(self.room), column) if column else ZERO
        return builder.op("mul", builder.op("add", before, fetch(self.row)), fetch(tape.size))

    def bytes_for_each_trip(self, bounds: LaunchBounds) -> Bound:
        total: Bound = 0
        for tape in self.tapes.values():
            width = len(tape.columns) * tape.buffer.element.size
            total = compute("add", total, compute("mul", bounds.limit(tape.size) or 1, width))
        return compute("mul", total, self.for_each_trip)

    def finish(self, bounds: LaunchBounds, budget: int | None, in_kernel: bool) -> None:
        builder = ir.Builder(self.code)
        for tape in self.tapes.values():
            count = builder.op("mul", builder.op("mul", self.room, len(tape.columns)), tape.size)
            most, is_exact = bounds.limit(count), bounds.known(count) is not None
            if in_kernel and isinstance(most, Source) and not bounds.facts.at_least(most, _PRIVATE):
                most, is_exact = rounded_up(most, bounds), False
            builder.emit(ir.Allocate(tape.buffer, count, as_source(most), is_exact))


def rounded_up(count: Bound, bounds: LaunchBounds) -> int:
    """A constant bound, with which an item's array can be private."""
    if isinstance(count, int):
        return count
    value = max(int(bounds.facts.peek(count)), _FIRST_ROOM)
    unit = 1 << value.bit_length() - 3
    bounds.facts.require(count, value // 2 * (value > _FIRST_ROOM), most := -(-value // unit) * unit)
    return most


class GrowingRows(Rows):
    """`start` stands where the sweep begins, and `builder` where `count` more rows are taken."""

    def __init__(self, start: ir.Builder, builder: ir.Builder, count: ir.Value, for_each_trip: Bound) -> None:
        self.used, self.capacity = ir.Var(ir.I64, "rows"), ir.Var(ir.I64, "room")
        self.position, self.first = builder.position, start.block
        for var in (self.used, self.capacity):
            start.assign(var, 0)
        row = builder.read(self.used)
        self.needed = builder.op("add", row, count)
        builder.assign(self.used, self.needed)
        with builder.when(builder.op("lt", builder.read(self.capacity), self.needed)) as branch:
            super().__init__(row, row, for_each_trip, branch.blocks[0])
        self.room = builder.read(self.capacity)
        self.spares: list[ir.Buffer] = []

    def finish(self, bounds: LaunchBounds, budget: int | None, in_kernel: bool) -> None:
        builder = ir.Builder(self.code)
        builder.position, old = self.position, builder.read(self.capacity)
        new = builder.op("max", builder.op("mul", self.needed, 2), _FIRST_ROOM)
        # In a kernel, loops over elements might get the item a team.
        loop = functools.partial(counting, builder, ZERO) if in_kernel else functools.partial(each, builder)
        for tape in self.tapes.values():
            ir.Builder(self.first).emit(ir.Allocate(tape.buffer, ONE))
            columns = ir.const(ir.I64, len(tape.columns))
            kept, width = builder.op("mul", self.row, tape.size), builder.op("mul", tape.size, columns)
            if budget is not None:
                nbytes = builder.op("mul", builder.op("mul", self.needed, width), tape.buffer.element.size)
                message = (
                    "text",
                    f"a derivative needs {tape.buffer.name[1:-1]} of over ",
                    ("slot", 0),
                    " bytes",
                )
                site = ir.Site(
                    MemoryError, self.position, (*message, f", but memory= is {budget}"), (ir.I64,)
                )
                builder.emit(ir.Check(builder.op("le", nbytes, budget), site, [nbytes]))
            self.spares.append(spare := dataclasses.replace(tape.buffer))
            for to, source, room, source_room in (
                (spare, tape.buffer, self.row, old),
                (tape.buffer, spare, new, self.row),
            ):
                builder.emit(ir.Allocate(to, builder.op("mul", room, width)))
                with counting(builder, ZERO, columns) as column, loop(kept) as at:
                    starts = (
                        builder.op("mul", builder.op("mul", column, n), tape.size)
                        for n in (room, source_room)
                    )
                    places = [builder.op("add", start, at) for start in starts]
                    move(builder, to, places[0], source, places[1])
        builder.assign(self.capacity, new)
