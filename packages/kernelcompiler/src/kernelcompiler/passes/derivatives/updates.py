"""A launch's updates and atomics, where items meet.

A sum commutes, so it becomes an `Accumulate`. What else depends on the order of items is *ordered*: `orders`
then stores it, or fixes that order.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from ... import ir
from ...signature import Facts
from ..races import updates
from ..races.conflicts import Conflicts
from .code import rewritten, tidy
from .launches import Opened, close_launch, open_launch, standalone


class Meetings(NamedTuple):
    opened: Opened
    """With its sums of floats as `Accumulate`s."""
    unordered: set[ir.Buffer]
    """Where items may meet in other updates than sums, or in atomics that are none."""
    extremes: set[ir.Buffer]
    """Those of them that only get a maximum, or only a minimum, as `Atomic`s."""
    watched: set[ir.Buffer]
    """Where an item may read what others are still changing."""
    results: list[ir.Atomic]
    """The atomics whose result is used, and may depend on the order."""
    ordered: set[ir.Buffer]
    """Those of `unordered` whose operations do not commute. An update that is none of those is `watched`."""

    @property
    def is_repeatable(self) -> bool:
        """Whether running it again gives the same, but for rounding."""
        has_floats = any(buffer.element.is_float for buffer in self.unordered - self.extremes)
        return not (self.watched or self.results or has_floats)


def survey(launch: ir.Launch, facts: Facts) -> Meetings:
    kernel = launch.step.kernel
    kernel = updates.tidy_updates(kernel, {buffer for buffer in ir.buffers(kernel) if buffer.may_race})
    opened = open_launch(launch, kernel)
    nodes = list(ir.walk(opened.body))
    used = {arg for node in nodes for arg in node.args}
    ops: defaultdict[ir.Buffer, set[str]] = defaultdict(set)
    plans = {node: _plan(node, opened) for node in nodes if isinstance(node, ir.Scope) and node.is_update}
    inner: set[ir.Node] = set()
    for scope, plan in plans.items():
        for store in _stores(scope, opened):
            ops[store.buffer].add(plan[store][1].op.replace("sub", "add") if store in plan else "other")
        inner.update(run[0] for run, _ in plan.values())
    updated = set(ops)
    atomics = [node for node in nodes if isinstance(node, ir.Atomic)]
    for node in atomics:
        ops[node.buffer].update([node.op] * (node.op not in ("load", "store")))
    loaded = {node.buffer for node in nodes if isinstance(node, ir.Load) and node not in inner}
    doubtful = {buffer for buffer in updated if buffer in loaded or ops[buffer] != {"add"}}
    apart = doubtful - _contested(opened, facts, doubtful) - {node.buffer for node in atomics}
    stored = {node.buffer for node in nodes if isinstance(node, ir.Store) and not _is_planned(node, plans)}
    unordered = {buffer for buffer in ops if ops[buffer] - {"add"} and buffer not in apart}
    extremes = {b for b in unordered - loaded - stored if ops[b] in ({"min"}, {"max"}) and b.element.is_float}
    sums = {buffer for buffer in ops if ops[buffer] == {"add"} and buffer not in apart}
    converter = _Converter(plans, sums | extremes, used)
    opened = opened._replace(body=rewritten(converter, opened.body))
    suspects = (ops.keys() & loaded) - apart
    watched = _watched(opened, suspects, facts) if suspects else set()
    written = ir.summarise(opened.body).written
    results = [converter.mapped[node] for node in atomics if node in used and node.buffer in written]
    ordered = {b for b in unordered if len(kinds := ops[b] - {"other"}) > 1 or kinds - {*ir.ops.FOLDS}}
    return Meetings(opened, unordered, extremes, watched, results, ordered)


_Plan = dict[ir.Node, tuple[ir.Block, updates.Operation]]
"""By an update's store: the nodes from its load on, and what they come to."""


def _stores(scope: ir.Node, opened: Opened) -> list[ir.Store]:
    own = {buffer for buffer in opened.own if buffer.space is ir.Space.PRIVATE}
    return [node for node in ir.walk([scope]) if isinstance(node, ir.Store) and node.buffer not in own]


def _plan(scope: ir.Node, opened: Opened) -> _Plan:
    shared = {store.buffer: store.buffer.space for store in _stores(scope, opened)}
    try:  # The program's temporaries are global to an item.
        for buffer in shared:
            buffer.space = ir.Space.GLOBAL
        runs = updates.separate(scope.blocks[0], set(shared)) or []
    finally:
        for buffer, space in shared.items():
            buffer.space = space
    return {run[-1]: (run, found) for run in runs if (found := updates.as_operation(run, True))}


def _is_planned(store: ir.Node, plans: dict[ir.Scope, _Plan]) -> bool:
    return any(store in plan for plan in plans.values())


class _Converter(ir.Rewriter):
    def __init__(
        self,
        plans: dict[ir.Scope, _Plan],
        buffers: Collection[ir.Buffer],
        used: set[ir.Value],
        any_type: bool = False,
    ) -> None:
        super().__init__()
        self.plans, self.buffers, self.used, self.any_type = plans, buffers, used, any_type

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if isinstance(node, ir.Atomic) and node.op == "add" and node.type.is_float and node not in self.used:
            return builder.emit(ir.Accumulate(node.buffer, *self.values(node.args)))
        plan = self.plans.get(node, {})  # type: ignore[call-overload]
        chosen = [s for s in plan if s.buffer in self.buffers and (s.type.is_float or self.any_type)]
        if not plan or len(chosen) < len(plan):
            return self.copy(node)
        self.block([each for each in node.blocks[0] if not any(each in run for run, _ in plan.values())])
        for store, (_, (op, operand)) in plan.items():
            offset, term = self.value(store.args[0]), builder.cast(self.value(operand), store.type)
            if op in ("add", "sub"):
                builder.emit(
                    ir.Accumulate(store.buffer, offset, term if op == "add" else builder.op("neg", term))
                )
            else:
                builder.emit(ir.Atomic(op, store.buffer, offset, [term], store.type))
        return None


def _contested(opened: Opened, facts: Facts, buffers: set[ir.Buffer]) -> set[ir.Buffer]:
    if not buffers or (found := standalone(opened, facts)) is None:
        return buffers
    kernel, copies = found
    conflicts = Conflicts(tidy(kernel), facts)
    contested = conflicts.contested()
    conflicts.add_guards()
    return {buffer for buffer in buffers if copies.get(buffer, buffer) in contested}


def _watched(opened: Opened, buffers: set[ir.Buffer], facts: Facts) -> set[ir.Buffer]:
    """Those with a load that is not proved to be apart from other items' updates, or ordered by a barrier."""
    scopes = (node for node in ir.walk(opened.body) if isinstance(node, ir.Scope) and node.is_update)
    used = {arg for node in ir.walk(opened.body) for arg in node.args}
    converter = _Converter({scope: _plan(scope, opened) for scope in scopes}, buffers, used, any_type=True)
    body = rewritten(_AsAtomics(), rewritten(converter, opened.body))
    if (found := standalone(opened._replace(body=body), facts)) is None:
        return buffers
    kernel, copies = found
    for buffer in buffers:
        copies.get(buffer, buffer).may_race = True
    conflicts, watched = Conflicts(kernel := tidy(kernel), facts), set()
    for buffer in buffers:
        accesses = [
            n for n in ir.walk(kernel.body) if getattr(n, "buffer", None) is copies.get(buffer, buffer)
        ]
        loads = [node for node in accesses if isinstance(node, ir.Load)]
        if conflicts.stale_reads(
            loads, [node for node in accesses if isinstance(node, ir.Store | ir.Atomic)]
        ):
            watched.add(buffer)
    conflicts.add_guards()
    return watched


class _AsAtomics(ir.Rewriter):
    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Accumulate):
            offset, term = self.values(node.args)
            return self.builder.emit(ir.Atomic("add", node.buffer, offset, [term], term.type))
        return self.copy(node)


def simplified(opened: Opened) -> Opened:
    """It no longer marks updates, so it serves only to be differentiated."""
    launch = opened.launch
    closed = close_launch(launch, launch.args[: launch.step.head], opened.body, opened.own)
    kernel = tidy(dataclasses.replace(closed.step.kernel, distinct=True))
    return open_launch(closed, kernel)._replace(launch=launch)
