"""A launch whose items all add to the same rows, as for the gradient of a layer's weights.

Each of a few *workers* runs many items and sums into rows of its own. A nest then adds those up.
"""

import dataclasses
from collections.abc import Mapping

from ... import ir
from ...ir.launch_bounds import Bound, LaunchBounds, as_source, compute
from .code import ZERO, counting, each, fold, move, rewritten, temporary
from .launches import Opened
from .partial_sums import add_shares, most_items
from .sweeps import Sweeps

_LEAST_ITEMS, _LEAST_SHARE = 64, 4
"""In the launch, and for each worker."""
_GPU_ELEMENTS = 1 << 13
"""Of a row, for the workers of one compute unit together. They keep it busy."""
_CPU_WORKERS = 32
_LONGEST = 1 << 16


def common_rows(
    opened: Opened, lengths: Mapping[ir.Buffer, ir.Value], bounds: LaunchBounds
) -> dict[ir.Buffer, ir.Value]:
    """The temporaries that each item adds to as a whole and does not otherwise use, with their lengths."""
    if not opened.launch.step.kernel.is_repeat:  # A first run's messages must name the user's items.
        return {}
    effects, sweeps = ir.summarise(opened.body).effects, Sweeps(opened, bounds)
    layouts, found = sweeps.layouts, dict[ir.Buffer, ir.Value]()
    ids = {*map(layouts.atom_of, sweeps.ids)}
    for buffer in dict.fromkeys(n.buffer for n in ir.walk(opened.body) if isinstance(n, ir.Accumulate)):
        touches, length = sweeps.touches(buffer), lengths.get(buffer)
        if not (length and all(isinstance(path[-1][1], ir.Accumulate) for path in touches)):
            continue
        places = [layouts.layout(path[-1][1].args[0]) for path in touches]
        if all(place and place.strides and ids.isdisjoint(place.strides) for place in places):
            is_whole = all(isinstance(path[-2][1], ir.Each) for path in touches if path[1:])
            most = as_source(bounds.limit(length))
            if is_whole and most and not bounds.facts.at_least(most, _LONGEST + 1):
                found[buffer] = length
    items = found and as_source(most_items(opened, bounds))
    return found if items and not effects.returns and bounds.facts.at_least(items, _LEAST_ITEMS) else {}


class Workers:
    """`opened` is the launch with each worker's `own` rows. `before` and `after` are for the program."""

    def __init__(
        self, opened: Opened, rows: Mapping[ir.Buffer, ir.Value], bounds: LaunchBounds, units: int | None
    ) -> None:
        """`units` is the number of a GPU's compute units."""
        self.rows, self.bounds, self.before, self.after = rows, bounds, ir.Builder(), ir.Builder()
        self.own = {buffer: temporary(buffer.name, buffer.element) for buffer in rows}
        body = rewritten(ir.Renamer(self.own), opened.body)
        self.opened = Opened(opened.launch, body, opened.own.union(self.own.values()))
        builder = self.before
        builder.position = self.after.position = opened.launch.position
        self.items = fold(builder, "mul", [builder.op("max", extent, 0) for extent in opened.extents])
        most = self._most(units)
        self.count = builder.op("min", self.items, ir.Param(ir.I64, as_source(most)))  # type: ignore[arg-type]
        self.shares = {buffer: temporary(ir.TOTALS, buffer.element) for buffer in rows}
        for buffer, length in rows.items():
            room = as_source(compute("mul", bounds.limit(length) or 0, most))
            builder.emit(ir.Allocate(self.shares[buffer], builder.op("mul", length, self.count), room))
        add_shares(self.after, self.shares, rows, self.count, most, bounds)

    def _most(self, units: int | None) -> Bound:
        longest: Bound = 1
        for length in self.rows.values():
            longest = compute("max", longest, self.bounds.limit(length) or 1)
        most: Bound = _CPU_WORKERS
        if units:
            most = compute("mul", compute("add", compute("floordiv", _GPU_ELEMENTS - 1, longest), 1), units)
        items = most_items(self.opened, self.bounds)
        assert items  # With no worker, no item would run.
        return compute("min", most, compute("floordiv", items, _LEAST_SHARE))

    def like(self) -> tuple[ir.Launch, tuple[ir.Value, ...]]:
        """What `close_launch` follows, and its head. Messages name a worker by its number."""
        launch = self.opened.launch
        kernel = dataclasses.replace(launch.step.kernel, extents=(self.count,), group=None)
        naming = launch.step.naming and launch.step.naming._replace(
            items=("tuple", ("none",), ("none",)), slots=0
        )
        like = ir.clone(launch, ())
        like.step = dataclasses.replace(launch.step, kernel=kernel, group=None, naming=naming)
        return like, (self.count,)

    def around(self, body: ir.Block) -> ir.Block:
        """A worker's code, from an item's."""
        builder, worker, limit = ir.Builder(), ir.Id(ir.IdKind.GLOBAL), self.bounds.limit
        builder.position = self.opened.launch.position
        for buffer, length in self.rows.items():
            builder.emit(ir.Allocate(self.own[buffer], length, as_source(limit(length))))
            with each(builder, length, limit(length)) as at:
                builder.emit(ir.Store(self.own[buffer], at, ir.const(buffer.element, 0)))
        first, stop = (
            builder.op("floordiv", builder.op("mul", builder.op("add", worker, k), self.items), self.count)
            for k in (0, 1)
        )
        with counting(builder, first, stop) as item:
            _Item(builder, item, self.opened.extents).block(body)
        for buffer, length in self.rows.items():
            with each(builder, length, limit(length)) as at:
                place = builder.op("add", builder.op("mul", worker, length), at)
                move(builder, self.shares[buffer], place, self.own[buffer], at)
        return builder.block


class _Item(ir.Rewriter):
    def __init__(self, builder: ir.Builder, number: ir.Value, extents: tuple[ir.Value, ...]) -> None:
        super().__init__(builder)
        self.ids: list[ir.Value] = []
        for extent in extents:
            own = builder.op("mod", number, extent) if len(self.ids) < len(extents) - 1 else number
            self.ids.append(builder.op("within", own, ZERO, builder.op("sub", extent, 1)))
            number = builder.op("floordiv", number, extent)

    def value(self, value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Id):
            return super().value(value)
        return self.ids[value.axis] if value.axis < len(self.ids) else ZERO
