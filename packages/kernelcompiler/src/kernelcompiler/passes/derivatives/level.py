"""All that is known of one region before its derivative is written."""

from collections.abc import Collection
from typing import Any, NamedTuple

from kernelinterface import Capabilities

from ... import ir
from ...diagnostics import traceback_text
from ...ir.launch_bounds import Bound, as_source
from ...signature import Facts
from ..alias_versioning import guard_overlap
from . import orders, updates
from .activity import Activity
from .canonical import canonical
from .code import ACCESSES, accessed_type, fill_zeros, rewritten
from .convergence import without_returns
from .launches import Opened
from .lives import Lives, Shadows


class Setting(NamedTuple):
    """Where a region stands."""

    facts: Facts
    capabilities: Capabilities
    extents: tuple[ir.Value, ...]
    """Those of the kernel's launch. There are none in a program's own code."""


def _launches(block: ir.Block) -> list[ir.Launch]:
    return [node for node in ir.walk(block) if isinstance(node, ir.Launch)]


class Level:
    def __init__(
        self,
        begin: ir.Begin,
        body: ir.Block,
        end: ir.End,
        seen_outside: Collection[ir.Buffer],
        setting: Setting,
    ) -> None:
        self.begin, self.end, self.seen_outside, self.setting = begin, end, seen_outside, setting
        self.number, self.is_forward, self.facts = begin.level, begin.memory is None, setting.facts
        self.opened: dict[ir.Node, Opened] = {}
        self.meetings: dict[ir.Node, updates.Meetings] = {}
        self.records: set[ir.Buffer] = set()
        """The stored results of atomics. A launch is replayed from what it has left in those."""
        self.body = body
        while self._settle_orders():
            pass
        if not self.is_forward:
            self._record()
        old, self.body = self.body, canonical(self.body, self.number, self.is_forward, seen_outside)
        pairs = list(zip(*map(_launches, (old, self.body)), strict=True))
        self.meetings = {new: self.meetings[launch] for launch, new in pairs}
        self.opened = {new: self._canonical(self.opened[launch], new) for launch, new in pairs}
        self.lives = Lives(begin, self.body, self.opened, seen_outside, self.facts)
        self.activity = Activity(begin, end, self.body, self.opened)
        self.activity.refuse_what_has_no_rule(bool(setting.extents))
        self._refuse_overlaps()
        self.shadows = Shadows(self.lives, self._given_shadows())
        for node in self.activity.nodes:
            if isinstance(node, ACCESSES) and node.buffer in self.activity and accessed_type(node).is_float:
                self.shadows.add(node.buffer, accessed_type(node))
            for buffer in (*node.inputs, *node.outputs) if isinstance(node, ir.Rule) else ():
                if node in self.activity:
                    self.shadows.add(buffer, buffer.element)

    def _canonical(self, opened: Opened, launch: ir.Launch) -> Opened:
        """`launch` is a copy of its own."""
        copier = ir.Rewriter()
        copier.mapped.update(zip(opened.launch.args, launch.args))
        opened = Opened(launch, rewritten(copier, opened.body), opened.own)
        opened = opened if self.is_forward else without_returns(updates.simplified(opened))
        body = canonical(opened.body, self.number, self.is_forward, launch.buffers)
        made = ir.summarise(body).written - ir.summarise(opened.body).written
        return Opened(opened.launch, body, opened.own | made)

    def _given_shadows(self) -> dict[ir.Buffer, ir.Buffer]:
        """In reverse mode they stand for those of each `Pull`."""
        buffers = (*self.begin.inputs, *self.end.outputs)
        if self.is_forward:
            return dict(zip(buffers, (*self.begin.seeds, *self.end.shadows)))
        return {b: ir.Buffer(b.name, b.space, b.element.wide, b.length, shape=b.shape) for b in buffers}

    # The order of items

    def _analyse(self) -> Activity:
        launches = _launches(self.body)
        self.meetings = {
            node: self.meetings.get(node) or updates.survey(node, self.facts) for node in launches
        }
        self.opened = {node: meetings.opened for node, meetings in self.meetings.items()}
        return Activity(self.begin, self.end, self.body, self.opened)

    def _replace(self, launch: ir.Node, code: ir.Block) -> None:
        blocks = [self.body, *(block for node in ir.walk(self.body) for block in node.blocks)]
        block = next(block for block in blocks if launch in block)
        block[block.index(launch) : block.index(launch) + 1] = code

    def _lives(self) -> Lives:
        return Lives(self.begin, self.body, {}, self.seen_outside, self.facts)

    def _settle_orders(self) -> bool:
        """Replace the launches whose derivative depends on the order of items. Gives whether any did."""
        active, is_changed = self._analyse(), False
        active.refuse_what_has_no_rule(bool(self.setting.extents))
        for launch, meetings in self.meetings.items():
            nodes = list(ir.walk(meetings.opened.body))
            unordered = {node.buffer for node in nodes if active.changes(node)} & meetings.unordered  # type: ignore[attr-defined]
            is_read = any(node in active for node in meetings.results) or any(
                b in active for b in meetings.watched
            )
            is_replayed = not self.is_forward and any(n in active or active.changes(n) for n in nodes)
            if unordered and not is_read and orders.can_foresee(meetings, unordered):
                buffers = [
                    *dict.fromkeys(b for node in nodes for b in node.buffers_written if b in unordered)
                ]
                self._replace(launch, orders.foreseen(meetings.opened, buffers, self._lives()))
            elif unordered or is_read or (is_replayed and meetings.watched):
                suspects = unordered | meetings.watched | {node.buffer for node in meetings.results}
                reason = next(node for node in nodes if not suspects.isdisjoint(node.buffers_written))
                self._replace(launch, orders.in_turn(meetings.opened, reason.position))
            else:
                continue
            is_changed = True
        return is_changed

    def _record(self) -> None:
        active = self._analyse()
        for launch, meetings in [*self.meetings.items()]:
            nodes = ir.walk(meetings.opened.body)
            if not (meetings.results and any(node in active or active.changes(node) for node in nodes)):
                continue
            del self.opened[launch], self.meetings[launch]
            if not (found := orders.recorded(meetings, self._lives())):
                self._replace(launch, orders.in_turn(meetings.opened, meetings.results[0].position))
                continue
            code, replay, buffers = found
            self._replace(launch, code)
            self.opened[replay.launch], self.meetings[replay.launch] = replay, meetings
            self.records.update(buffers)

    def _refuse_overlaps(self) -> None:
        """Each buffer has a shadow and stored states of its own, so none may change through another."""
        summary = ir.summarise(self.body)
        arrays = [*dict.fromkeys(b for node in ir.walk(self.body) for b in node.buffers_used if b.source)]
        written = [b for b in arrays if b in summary.written and (b in self.activity or not self.is_forward)]
        others = [buffer for buffer in arrays if buffer not in written]
        if written and arrays[1:] and guard_overlap(self.facts, len(written), [*written, *others]):
            names = " or ".join(f"`{buffer.name}`" for buffer in written)
            raise ValueError(
                f"the function writes {names}, which shares memory with another of its arrays, so its "
                f"derivative cannot be taken. Pass a .copy()\n{traceback_text(self.begin.position)}"
            )

    # Shadows

    def start_shadow(
        self, builder: ir.Builder, shadow: ir.Buffer, count: ir.Value, most: Bound | None
    ) -> None:
        if shadow.is_temporary and shadow not in self.shadows.given.values():
            builder.emit(ir.Allocate(shadow, count, as_source(most)))
        elif shadow.space is ir.Space.PRIVATE and shadow not in self.shadows.given.values():
            builder.emit(ir.Renew(shadow))
        fill_zeros(builder, shadow, count, most)

    def shadows_of(self, rule: Any) -> dict[ir.Buffer, ir.Buffer]:
        """What a rule's names for them stand for."""
        pairs = zip(rule.shadows, (*rule.inputs, *rule.outputs))
        return {name: self.shadows.of[buffer][name.element] for name, buffer in pairs}
