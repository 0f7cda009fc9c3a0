"""Keeping tapes within a budget: a program's within `memory=`, and an item's within its private memory."""

from collections.abc import Callable, Collection

from ... import ir
from ...diagnostics import traceback_text
from ...ir.launch_bounds import Bound, compute
from ..programs.sizes import is_gpu
from . import schedules
from .canonical import exit_of
from .checkpoints import Checkpoints, State
from .level import Level
from .partial_sums import has_few_items, most_items
from .phases import cycles_in
from .reverse import Sweep
from .spans import Ahead

_CPU_ITEM, _GPU_ITEM = 24 << 10, 3 << 10
"""An item with more than these would have its tapes in the heap, where lanes do not lie side by side."""
_GPU_BLOCK, _GPU_TRIPS = 1024, 16
"""The most bytes and trips of a block's tapes, if the states are not private."""
_LARGE_TRIP = 4096
"""The bytes of a trip from which a program recomputes a loop of unknown length, as its tapes may not fit."""
_TRIPS = 4096
"""It also does so if the budget holds fewer trips than these."""
_RESERVE = 16
"""This fraction of a budget is left for what is not counted."""


def differentiate(level: Level, later: Collection[ir.Buffer]) -> tuple[ir.Block, ir.Block]:
    """The forward and the backward sweep of a region."""
    cycles, budget = cycles_in(level.body), None if level.setting.extents else level.begin.memory
    sweep = within(lambda: Sweep(level, level.body, None, within, later, cycles), budget)
    return sweep.forward(budget=budget), sweep.root.code


def within(make: Callable[[], Sweep], budget: int | None) -> Sweep:
    """A backward sweep. It is written a second time if the first shows loops that must be recomputed.

    With no budget it is an item's.
    """
    sweep = make()
    sweep.backward()
    residuals, capabilities = sweep.residuals, sweep.level.setting.capabilities
    loops = [*dict.fromkeys(residuals.outermost.values())]
    if budget is None:
        budget = _GPU_ITEM if is_gpu(capabilities) else _CPU_ITEM
    # Loops in different branches are copies of one, as a rule.
    share = budget // max(sum(not residuals.places[loop].branches for loop in loops), 1)
    if plans := {loop: plan for loop in loops if (plan := _Loop(sweep, loop, share).plan())}:
        sweep = make()
        sweep.checkpoints = dict(plans)
        sweep.backward()
    return sweep


class _Loop:
    def __init__(self, sweep: Sweep, loop: ir.Node, budget: int) -> None:
        self.sweep, self.loop, self.budget, self.facts = sweep, loop, budget, sweep.level.facts
        residuals = sweep.residuals
        self.rows = [rows for rows, outermost in residuals.outermost.items() if outermost is loop]
        self.inner = [rows for rows in self.rows if rows is not residuals.rows.get(loop)]
        self.cost: Bound = 0
        for rows in self.rows:
            self.cost = compute("add", self.cost, rows.bytes_for_each_trip(residuals.bounds))
        with residuals.aside(loop) as builder:
            most = Ahead(builder, residuals.inside(loop)).most_trips(loop)
        self.trips = residuals.bounds.limit(most) if most else None
        self.in_kernel = bool(residuals.extents)

    def _reaches(self, bound: Bound, least: int) -> bool:
        return bound >= least if isinstance(bound, int) else self.facts.at_least(bound, least)

    def _about(self, bound: Bound) -> int:
        """Its value, which guards keep from growing, or from shrinking much."""
        if isinstance(bound, int):
            return bound
        value = int(self.facts.peek(bound))
        self.facts.require(bound, value // 2, value)
        return value

    def plan(self) -> Checkpoints | None:
        is_large = self.in_kernel or self._reaches(self.cost, min(_LARGE_TRIP, self.budget // _TRIPS + 1))
        has_open_loop = is_large and any(rows.is_unbounded for rows in self.inner)
        total = None if self.trips is None else compute("mul", self.cost, self.trips)
        if not has_open_loop and not (is_large if total is None else self._reaches(total, self.budget + 1)):
            return None
        state = State.of(self.sweep, self.loop)
        if plan := state and self._scheduled(state, has_open_loop):
            return plan
        if total is None or self.in_kernel or exit_of(self.loop) or any(rows.is_guess for rows in self.rows):
            return None  # It may still fit.
        names = dict.fromkeys(tape.buffer.name[1:-1] for rows in self.rows for tape in rows.tapes.values())
        reason = "its trips depend on the order of items, or change the length of an array"
        reason = f"even a few states of {self._about(state.nbytes)} bytes do not fit" if state else reason
        raise MemoryError(
            f"a derivative needs {self._about(total)} bytes for this loop's {' and '.join(names)}, but "
            f"memory= leaves it {self.budget}. It cannot be recomputed in parts: {reason}\n"
            + traceback_text(self.loop.position)
        )

    def _spilled(self, state: State, private: schedules.Schedule) -> schedules.Schedule | None:
        """For a GPU's item: short blocks, whose tapes stay in the cache, from states within `memory=`."""
        level, residuals, entry = self.sweep.level, self.sweep.residuals, self.sweep.entry
        opened = entry and level.opened.get(entry.node)
        if not (opened and is_gpu(level.setting.capabilities)) or private.is_open or state.buffers:
            return None
        trips = residuals.bounds.known(residuals.trips(self.loop))
        items = most_items(opened, residuals.bounds)
        if not (trips and items and self.loop in opened.body):
            return None
        if private.digits == 1 and not has_few_items(opened, residuals.bounds):
            return None
        nbytes = compute("mul", compute("mul", items, trips), sum(var.type.size for var in state.variables))
        block = 1 << max(min(_GPU_BLOCK // self._about(self.cost), _GPU_TRIPS), 2).bit_length() - 1
        while self._reaches(nbytes, block * (level.begin.memory or 0) // 2 + 1):
            if (block := 2 * block) * self._about(self.cost) > self.budget:
                return None
        is_even = not self._reaches(compute("and", trips, block - 1), 1)
        return schedules.Schedule(block, 2, 1, is_spilled=True, is_even=is_even)

    def _scheduled(self, state: State, has_open_loop: bool) -> Checkpoints | None:
        nbytes, usable = self._about(state.nbytes), self.budget - self.budget // _RESERVE
        trips = None if self.trips is None or exit_of(self.loop) else self._about(self.trips)
        period = len(cycle.states) if (cycle := self.sweep.cycles.get(self.loop)) else 1

        def schedule(cost: int, budget: int) -> schedules.Schedule | None:
            if trips is None:
                return schedules.for_unknown(cost, nbytes, budget)
            return schedules.for_known(trips, cost, nbytes, budget, period if cost else 1)

        if found := not has_open_loop and schedule(self._about(self.cost), usable):
            return Checkpoints(state, self._spilled(state, found) or found, None)
        found = bool(self.inner) and schedule(0, usable // 2)
        return Checkpoints(state, found, usable // 2) if found else None
