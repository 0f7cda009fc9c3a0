"""Making `Accumulate`s and `Take`s safe among the trips of an `Each` and the items of a launch.

In order of preference, one is summed in a variable, is its trip's own, becomes a gather, or is atomic.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ... import ir
from ...analysis.offsets import Offsets
from ...ir.launch_bounds import LaunchBounds, as_source
from ..arrays.accumulators import find_steps
from ..programs import nests
from ..programs.memory import paths
from ..programs.sizes import bound_of, is_gpu
from ..races.conflicts import Conflicts
from .code import ZERO, add_to, in_order, rewritten, tidy
from .gathers import Gatherer
from .launches import Opened, close_launch, launch_over, open_launch, standalone
from .layouts import Layouts
from .level import Setting
from .nests import Nest
from .partial_sums import by_workers, has_few_items, open_sums, start_from_zero, zeroed_by
from .reuse import reuse_rows
from .row_sums import join_row_sums
from .spans import Ahead
from .spilling import spill_states
from .sweeps import Sweeps
from .terms import SPILLS
from .workers import Workers, common_rows

_SINKS = ir.Accumulate, ir.Take
_SHORT = 1025
_FEW_TRIPS = 4096
"""A nest whose trips may meet is serial below this, and a launch with atomics above."""


def has_sinks(block: ir.Block) -> bool:
    return any(isinstance(node, _SINKS) for node in ir.walk(block))


def sum_in_variables(block: ir.Block) -> None:
    """Move each sum whose element is the same throughout a loop out of it, in place."""
    for node in [*block]:
        for nested in node.blocks:
            sum_in_variables(nested)
        if node.effects.repeats and has_sinks([node]):
            before, after = _hoisted(node)
            block[block.index(node) : block.index(node) + 1] = [*before, node, *after]


def _hoisted(loop: ir.Node) -> tuple[ir.Block, ir.Block]:
    before, after, nodes, body = ir.Builder(), ir.Builder(), list(ir.walk([loop])), loop.blocks[0]
    summary, after.position = ir.summarise([loop]), loop.position
    if summary.effects.convergent or summary.effects.returns or summary.left - set(nodes):
        return [], []
    busy = {buffer for node in nodes if not isinstance(node, ir.Accumulate) for buffer in node.buffers_used}
    ahead, offsets, groups = Ahead(before, set(nodes)), Offsets(), dict[object, list[Any]]()
    for path in paths(body):
        if isinstance(node := path[-1][1], ir.Accumulate) and node.buffer not in busy:
            if not any(outer.effects.repeats for _, outer in path) and (offset := ahead.value(node.args[0])):
                groups.setdefault((node.buffer, offsets[offset]), [offset]).append(path[-1])
    for offset, *places in groups.values():
        first = places[0][1]
        before.assign(total := ir.Var(first.args[1].type, "total"), 0)
        is_direct = all(block is body for block, _ in places)
        own = total if is_direct or not isinstance(loop, ir.Each) else dataclasses.replace(total)
        for block, node in places:
            add_to(builder := ir.Builder(), own, node.args[1])
            block[block.index(node) : block.index(node) + 1] = builder.block
        if own is not total:  # An accumulator's step stands in the loop's own block.
            body.insert(0, ir.Assign(own, ir.const(own.type, 0)))
            add_to(builder := ir.Builder(body), total, builder.read(own))
        term, has_checks = after.read(total), any(isinstance(node, ir.Index | ir.Check) for node in nodes)
        is_sure = (
            is_direct and isinstance(loop, ir.Each) and not has_checks and not _may_be_empty(loop, offset)
        )
        with after.inside(after.block) if is_sure else after.when(after.op("ne", term, 0)):
            after.emit(ir.Accumulate(first.buffer, offset, term))
    return before.block, after.block


def _may_be_empty(loop: ir.Each, offset: ir.Value) -> bool:
    """Whether the element may be missing if the loop has no trips. A broadcast's is there regardless."""
    return not Offsets()[offset].atoms and not isinstance(loop.args[1], ir.Const)


def _meeting(loop: ir.Each, bounds: LaunchBounds) -> list[ir.Buffer]:
    """The buffers at which trips of a loop may meet."""
    nodes, touches = list(ir.walk([loop])), dict[ir.Buffer, list[ir.Node]]()
    own = {node.buffer for node in nodes if isinstance(node, ir.Allocate | ir.Renew)}
    for node in nodes:
        if isinstance(node, ir.Accumulate) and node.buffer not in own:
            touches.setdefault(node.buffer, []).append(node)
    layouts = Layouts(set(nodes), (), bounds)
    return [buffer for buffer, found in touches.items() if not layouts.are_own(found, [loop])]


class _Lowering(ir.Rewriter):
    """Items may meet in `shared`, and those of `swapped` must be taken atomically."""

    def __init__(
        self, bounds: LaunchBounds, shared: Collection[ir.Buffer] = (), swapped: Collection[ir.Buffer] = ()
    ) -> None:
        super().__init__()
        self.bounds, self.shared, self.swapped = bounds, shared, swapped
        self.atomic: set[ir.Buffer] = set()

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Each) and (meeting := set(_meeting(node, self.bounds))):
            return self._loop(node, meeting)
        if not isinstance(node, _SINKS):
            return self.copy(node)
        builder, buffer, (offset, *term) = self.builder, node.buffer, self.values(node.args)
        type = term[0].type if term else buffer.element
        if buffer in (self.atomic if term else self.swapped):
            return builder.emit(
                ir.Atomic("add" if term else "swap", buffer, offset, term or [ir.const(type, 0)], type)
            )
        is_update = term and buffer in self.shared
        with builder.inside(builder.emit(ir.Scope([], True)).blocks[0] if is_update else builder.block):
            old = builder.emit(ir.Load(buffer, offset, type))
            builder.emit(
                ir.Store(buffer, offset, builder.op("add", old, term[0]) if term else ir.const(type, 0))
            )
        return old

    def _loop(self, node: ir.Each, meeting: set[ir.Buffer]) -> ir.Node | None:
        before = self.atomic
        if meeting <= {*self.shared}:
            self.atomic = before | meeting
            result = self.copy(node)
        else:
            result = in_order(self, node)
        self.atomic = before
        return result


def _store_last(block: ir.Block, buffers: Collection[ir.Buffer]) -> None:
    """Delay the stores to these, which nothing else overlaps, so that an item's loads all start together."""
    waiting, result = list[ir.Store](), list[ir.Node]()
    for node in block:
        for nested in node.blocks:
            _store_last(nested, buffers)
        is_free = node.effects.only_reads or node.effects.in_registers or isinstance(node, ir.Index)
        if isinstance(node, ir.Store) and node.buffer in buffers:
            waiting.append(node)
            continue
        if not is_free or any(
            store.buffer in node.buffers_read and _may_meet(store, node) for store in waiting
        ):
            result, waiting = [*result, *waiting], []
        result.append(node)
    zeroed = {store.buffer for store in waiting if isinstance(store.args[1], ir.Const)}
    block[:] = *result, *sorted(waiting, key=lambda store: store.buffer in zeroed)


def _may_meet(store: ir.Store, load: ir.Node) -> bool:
    offsets = Offsets()
    return not ((gap := offsets[store.args[0]] - offsets[load.args[0]]).is_constant and gap.terms)


def in_kernel(kernel: ir.Kernel, bounds: LaunchBounds) -> ir.Kernel:
    """For derivatives that are an item's own, whose shadows are private."""
    join_row_sums(kernel.body, bounds.facts)
    sum_in_variables(kernel.body)
    return _Lowering(bounds).kernel(kernel)


class InProgram:
    """It changes a program in place."""

    def __init__(self, program: ir.Kernel, setting: Setting, limits: dict[ir.Value, Any]) -> None:
        self.program, self.setting, self.limits = program, setting, limits
        self.allocations = Counter(
            node.buffer for node in ir.walk(program.body) if isinstance(node, ir.Allocate)
        )
        self.lengths: dict[ir.Buffer, ir.Value] = {}
        """Those of the temporaries that have been allocated on the way here."""

    def bounds(self, extents: Sequence[ir.Value] = ()) -> LaunchBounds:
        return LaunchBounds(self.setting.facts, self.limits, lambda axis: extents[axis] if extents else None)

    def run(self) -> ir.Kernel:
        self._block(self.program.body)
        taken = {node.buffer for node in ir.walk(self.program.body) if isinstance(node, ir.Take)}
        program = _Lowering(self.bounds()).kernel(self.program)
        start_from_zero(program.body, self.setting.facts)
        for nest in (node for node in ir.walk(program.body) if isinstance(node, ir.Each)):
            _store_last(nest.blocks[0], taken if is_gpu(self.setting.capabilities) else ())
        return program

    def _block(self, block: ir.Block) -> None:
        outer, fills = dict(self.lengths), dict[ir.Buffer, ir.Node]()
        for node in [*block]:
            summary = ir.summarise([node])
            zeros = {b: fills.pop(b) for b in [*fills] if b in summary.read or b in summary.written}
            fills |= {buffer: node} if (buffer := zeroed_by(node)) else {}
            if isinstance(node, ir.Allocate) and self.allocations[node.buffer] == 1:
                self.lengths[node.buffer] = node.args[0]
            if isinstance(node, ir.Launch) and has_sinks(node.step.kernel.body):
                opened = open_launch(node)
                if not is_gpu(self.setting.capabilities):
                    reuse_rows(opened.body)
                terms = join_row_sums(opened.body, self.setting.facts, node.buffers)
                opened = opened._replace(own=opened.own | terms)
                for fill in self._stored_whole(opened, zeros):
                    block.remove(fill)
                code = self._launch(opened)
            elif isinstance(node, ir.Each) and has_sinks([node]):
                code = self._nest(node)
            else:
                for nested in node.blocks:
                    self._block(nested)
                continue
            block[block.index(node) : block.index(node) + 1] = code
        self.lengths = outer

    def _stored_whole(self, opened: Opened, fills: dict[ir.Buffer, ir.Node]) -> Iterator[ir.Node]:
        """Store each sum that is an element's only one. Gives the fills with zeros that are then needless."""
        sweeps = Sweeps(opened, self.bounds(opened.extents))
        for buffer, fill in fills.items():
            found = sweeps.touches(buffer)
            if all(isinstance(path[-1][1], ir.Accumulate) for path in found) and sweeps.once(
                found, fill.args[1]
            ):
                for *_, (block, node) in found:
                    block[block.index(node)] = store = ir.Store(buffer, *node.args)
                    store.position = node.position
                yield fill

    def _gathered(
        self,
        body: ir.Block,
        buffers: Sequence[ir.Buffer],
        extents: Sequence[ir.Value],
        has_workers: bool = False,
    ) -> tuple[ir.Block, ir.Block]:
        """The code to put before and after it."""
        gatherer = Gatherer(nest := Nest(body, extents, self.bounds(extents)))
        for buffer in buffers:
            gatherer.gather(buffer, not (has_workers and self._short(body, [buffer])))
        return [*nest.layouts.ahead.builder.block, *gatherer.before.block], gatherer.after.block

    def _nest(self, loop: ir.Each) -> ir.Block:
        sum_in_variables(code := list[ir.Node]([loop]))
        own = {node.buffer for node in ir.walk([loop]) if isinstance(node, ir.Allocate | ir.Renew)}

        def meeting() -> list[ir.Buffer]:
            loops = (node for node in ir.walk([loop]) if isinstance(node, ir.Each))
            return [
                *dict.fromkeys(b for each in loops for b in _meeting(each, self.bounds()) if b not in own)
            ]

        most, position = bound_of(loop), code.index(loop)
        is_long = most is None or self.setting.facts.at_least(most, _FEW_TRIPS)
        before, after = self._gathered([loop], meeting(), (), is_long)
        main: ir.Block = [loop]
        if targets := _meeting(loop, self.bounds()):
            if is_long and len(short := self._short(main, targets)) == len(targets):
                loop.blocks[0][:] = rewritten(_Lowering(self.bounds()), loop.blocks[0])
                main = by_workers(loop, short, self.bounds(), is_gpu(self.setting.capabilities))
            elif is_long or len(nests.axes_of(loop)) > 1:
                main = self._as_launch(loop, own)
        return [*code[:position], *before, *main, *after, *code[position + 1 :]]

    def _short(self, body: ir.Block, buffers: Sequence[ir.Buffer]) -> dict[ir.Buffer, ir.Value]:
        """Those that some code only adds to, and of which each worker can have a copy. With their lengths."""
        others = {
            b for node in ir.walk(body) if not isinstance(node, ir.Accumulate) for b in node.buffers_used
        }
        found = {}
        for buffer in (buffer for buffer in buffers if buffer not in others and not buffer.source):
            length = self.lengths.get(buffer) if buffer.is_temporary else ir.const(ir.I64, buffer.length)
            most = length and as_source(self.bounds().limit(length))
            if length and most and not self.setting.facts.at_least(most, _SHORT):
                found[buffer] = length
        return found

    def _as_launch(self, loop: ir.Each, own: set[ir.Buffer]) -> ir.Block:
        before, after, cells = ir.Builder(), ir.Builder(), dict[ir.Var, ir.Buffer]()
        body = loop.blocks[0]
        for assign, step in find_steps(loop).items():
            if (var := assign.var) not in cells:
                cells[var] = ir.Buffer("<cotangent>", ir.Space.PRIVATE, var.type, 1)
                before.emit(ir.Store(cells[var], ZERO, before.read(var)))
                after.assign(var, after.emit(ir.Load(cells[var], ZERO, var.type)))
            body[body.index(assign)] = ir.Accumulate(cells[var], ZERO, step.term)
            body[:] = [node for node in body if node not in step.nodes]
        nest = nests.axes_of(loop)[:3]
        counts = [each.args[1] for each in nest]
        like = launch_over(self.program, counts[::-1], loop.position)
        opened = Opened(like, nests.body_of(nest, counts, [False] * len(nest)), frozenset(own))
        return [*before.block, self._closed(opened), *after.block]

    def _launch(self, opened: Opened) -> ir.Block:
        earlier = set(ir.summarise(opened.body).assigned)
        sum_in_variables(opened.body)
        sinks = (node.buffer for node in ir.walk(opened.body) if isinstance(node, ir.Accumulate))
        ids = (arg for node in ir.walk(opened.body) for arg in node.args if isinstance(arg, ir.Id))
        is_plain = not opened.has_group and all(id.kind is ir.IdKind.GLOBAL for id in ids)
        bounds, capabilities = self.bounds(opened.extents), self.setting.capabilities
        rows = common_rows(opened, self.lengths, bounds) if is_plain else {}
        buffers = [b for b in dict.fromkeys(sinks) if is_plain and b not in opened.own and b not in rows]
        before, after = self._gathered(opened.body, buffers, opened.extents)
        if is_plain and is_gpu(capabilities) and has_few_items(opened, self.bounds()):
            for block in (before, opened.body, after):
                open_sums(block, earlier, bounds)
        if not rows:
            room, opened = spill_states(opened, bounds)
            return [*before, *room, self._closed(opened), *after]
        workers = Workers(opened, rows, bounds, capabilities.compute_units if is_gpu(capabilities) else None)
        launch = self._closed(workers.opened, workers)
        return [*before, *workers.before.block, launch, *workers.after.block, *after]

    def _closed(self, opened: Opened, workers: Workers | None = None) -> ir.Launch:
        launch, bounds, nodes = opened.launch, self.bounds(opened.extents), list(ir.walk(opened.body))
        shared = {
            n.buffer
            for n in nodes
            if isinstance(n, _SINKS) and (n.buffer not in opened.own or n.buffer.space is ir.Space.LOCAL)
        }
        layouts = Layouts(set(nodes), opened.extents, bounds)
        ids = [ir.Id(ir.IdKind.GLOBAL, axis) for axis in range(len(opened.extents))]
        touches = {
            buffer: [node for node in nodes if buffer in node.buffers_used] for buffer in shared - opened.own
        }
        own = {buffer for buffer, found in touches.items() if layouts.are_own(found, ids)}
        taken = {node.buffer for node in nodes if isinstance(node, ir.Take)} & (shared - own)
        for buffer in shared & opened.own:
            buffer.may_race = True
        lowering = _Lowering(bounds, shared - own, self._contested(opened, shared, taken) if taken else ())
        spills = {node.buffer for node in nodes if isinstance(node, ir.Store) and node.buffer.name == SPILLS}
        _store_last(body := rewritten(lowering, opened.body), own | spills)
        like, head = workers.like() if workers else (launch, launch.args[: launch.step.head])
        body = workers.around(body) if workers else body
        return close_launch(like, head, body, opened.own, racing=shared - own, safe=own)

    def _contested(self, opened: Opened, shared: set[ir.Buffer], taken: set[ir.Buffer]) -> set[ir.Buffer]:
        plain = opened._replace(body=rewritten(_Lowering(self.bounds(opened.extents), shared), opened.body))
        if not (found := standalone(plain, self.setting.facts)):
            return taken
        kernel, copies = found
        for buffer, copy in copies.items():
            copy.may_race = buffer in taken
        conflicts = Conflicts(tidy(kernel), self.setting.facts)
        contested = conflicts.contested()
        conflicts.add_guards()
        return {buffer for buffer in taken if copies.get(buffer, buffer) in contested}
