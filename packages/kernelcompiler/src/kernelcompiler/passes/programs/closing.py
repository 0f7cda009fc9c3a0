"""Closure conversion: each step becomes a kernel of its own launch's arguments.

The executor's numbers are passed. The device's go from step to step through *cells*, the words of one buffer,
but an operation is made again where that is cheap: then passes see how offsets follow from lengths.

On a queued backend, a step that fails must keep later ones from running, as they rely on its checks. So it
sets a cell, which those steps test.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import ARGS, Source, geometry_field
from ..lower import checked_index
from ..simplify.dce import remove_dead_code
from .memory import paths
from .nests import stored
from .placing import Executor

_COSTLY = {"div", "sqrt", *ir.ops.MATH}
_STOPPED = ir.const(ir.I64, 0)
_EXTENTS = geometry_field("extents")


@dataclass(eq=False)
class Draft:
    """A step whose kernel still uses the program's own values, variables and buffers."""

    step: ir.Step
    is_serial: bool = False
    racing: set[ir.Buffer] = field(default_factory=set)
    exports: dict[ir.Value, None] = field(default_factory=dict)
    host_values: Mapping[Any, Any] = field(default_factory=dict)
    """What the executor's values are called in the plan."""


class Cells:
    def __init__(self, on_device: set[ir.Node | ir.Var], liveness: Liveness, executor: Executor) -> None:
        self.on_device, self.liveness, self.executor = on_device, liveness, executor
        self.buffer = ir.Buffer(ir.CELLS, ir.Space.PRIVATE, ir.U64, ir.UNSIZED)
        self.places: dict[object, int] = {"stopped": _STOPPED.value}
        self.owners: dict[ir.Node, Draft] = {}
        self.counters: set[ir.Node] = set()
        self.must_start_clear = self.may_stop = False
        """Whether a step has been met that sets that cell."""

    def count(self, loop: ir.Node) -> int:
        """The cell with the trips that the device has added to the executor's count."""
        self.counters.add(loop)
        return self.places.setdefault(loop, len(self.places))

    def adopt(self, draft: Draft) -> None:
        self.owners.update(dict.fromkeys(draft.step.kernel.body if draft.is_serial else (), draft))
        self.may_stop |= self.stops(draft)

    def stops(self, draft: Draft) -> bool:
        """A user's kernel leaves later writes unspecified, and no step relies on its checks."""
        fails = ir.summarise(draft.step.kernel.body).effects.fails
        return fails and draft.step.naming is None and not self.executor.is_immediate

    def load(self, builder: ir.Builder, thing: ir.Value | ir.Var, cells: ir.Buffer | None = None) -> ir.Value:
        return builder.cast(
            builder.emit(ir.Load(cells or self.buffer, self._place(thing), stored(thing.type))), thing.type
        )

    def store(self, builder: ir.Builder, thing: ir.Value | ir.Var, value: ir.Value) -> None:
        builder.emit(ir.Store(self.buffer, self._place(thing), builder.cast(value, stored(thing.type))))

    def _place(self, thing: object) -> ir.Value:
        return ir.const(ir.I64, self.places.setdefault(thing, len(self.places)))

    def fetch(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        """Have the step that computes a value store it, and load it here."""
        self.owners[value].exports[value] = None
        return self.load(builder, value)


def close_steps(
    plan: ir.Kernel, drafts: Mapping[ir.Node, Draft], cells: Cells, bounds: Mapping[ir.Buffer, Source | None]
) -> ir.Kernel:
    """The last step goes first, since it says what the earlier ones must store.

    A temporary that only one run of one step uses stays that kernel's own.
    """
    early = {node for node in ir.walk(plan.body) if isinstance(node, ir.Allocate) and bounds[node.buffer]}
    users = Counter(b for draft in drafts.values() for b in ir.buffers(draft.step.kernel))
    users.update(2 * [b for node in ir.walk(plan.body) if node not in early for b in node.buffers_used])
    shared = {b for b, count in users.items() if count > 1 or b.source} | {cells.buffer}
    for draft in drafts.values():  # What a heavy step's items share is defined outside it.
        body = [] if draft.is_serial else draft.step.kernel.body
        own = {node.buffer for node in ir.walk(body) if isinstance(node, ir.Allocate)}
        shared |= {
            b for b in ir.summarise(body).read | ir.summarise(body).written if b.is_temporary and b not in own
        }
    for draft in (draft for draft in drafts.values() if draft.is_serial and cells.executor.steers):
        found = (node for node in ir.walk(draft.step.kernel.body, ir.Each) if isinstance(node, ir.Allocate))
        shared.update(node.buffer for node in found)  # A kernel's own would need the pool at each launch.
    for node in ir.walk([node for node in ir.walk(plan.body) if node.effects.repeats]):
        if node in drafts and drafts[node].is_serial:
            shared |= _handed_on(drafts[node].step.kernel.body)
    doubtful = _after_checks(plan.body, drafts, cells)
    closed = {
        node: _Closer(cells, draft, shared, node in doubtful).launch(node, bounds)
        for node, draft in reversed([*drafts.items()])
    }
    closed |= {node: [] for node in early if node.buffer not in shared}

    def replace(block: ir.Block) -> None:
        block[:] = [new for node in block for new in closed.get(node, [node])]
        for node in block:
            for nested in node.blocks:
                replace(nested)

    replace(plan.body)
    start = [ir.Allocate(cells.buffer, ir.const(ir.I64, len(cells.places)))]
    clear = [ir.ClearCells(cells.buffer, cells.may_stop)] * (cells.may_stop or cells.must_start_clear)
    is_used = cells.counters or any(cells.buffer in node.buffers_used for node in ir.walk(plan.body))
    return dataclasses.replace(plan, body=[*start, *clear, *plan.body]) if is_used else plan


def _handed_on(body: ir.Block) -> set[ir.Buffer]:
    """The buffers in which a step may find what it left there in an earlier trip."""
    homes: dict[ir.Buffer, ir.Block | None] = {}
    found = set[ir.Buffer]()
    for path in paths(body):
        block, node = path[-1]
        for buffer in node.buffers_used:
            home = homes.setdefault(buffer, block if isinstance(node, ir.Allocate | ir.Renew) else None)
            if not any(each is home for each, _ in path):
                found.add(buffer)
    return found


def _after_checks(block: ir.Block, drafts: Mapping[ir.Node, Draft], cells: Cells) -> set[ir.Node]:
    """The launches that may follow one which has set the cell."""
    nodes = list(ir.walk(block))
    stopping = [node for node in nodes if node in drafts and cells.stops(drafts[node])]
    if not stopping:
        return set()
    loop = next((node for node in nodes if node.effects.repeats and stopping[0] in ir.walk([node])), None)
    return set(nodes[nodes.index(loop or stopping[0]) + 1 :])


class _Closer(ir.Renamer):
    def __init__(self, cells: Cells, draft: Draft, shared: set[ir.Buffer], is_doubtful: bool) -> None:
        super().__init__({})
        self.cells, self.draft, self.shared, self.is_doubtful = cells, draft, shared, is_doubtful
        self.stops = cells.stops(draft)
        self.prologue = ir.Builder()
        self.arrays: dict[ir.Buffer, Source] = {}
        self.numbers: dict[object, ir.Value] = {}
        """The plan's value for each number that is passed, by its source or by the program's value."""
        self.params: dict[tuple[Source, ir.Type], ir.Param] = {}
        self.inside: set[ir.Node] = set()
        self.before = ir.Builder()
        """For the plan."""

    def launch(self, node: ir.Node, bounds: Mapping[ir.Buffer, Source | None]) -> ir.Block:
        """What takes a draft's place."""
        step, body = self.draft.step, self._whole_body()
        for each in (
            each
            for outer in body
            for each in ir.walk([*outer.blocks[0], *outer.blocks[-1]] if outer.blocks else [])
        ):
            if isinstance(each, ir.Allocate) and not self._is_kept(each) and (most := bounds[each.buffer]):
                self.before.emit(
                    ir.Allocate(each.buffer, ir.Param(ir.I64, most), most)
                ).position = each.position
        effects = [each for each in ir.walk(body) if self._matters(each)]
        if not (effects or step.naming):
            return self.before.block
        self.inside = set(ir.walk(body))
        used = [
            b for each in ir.walk(body) if self._is_kept(each) for b in each.buffers_used if b in self.shared
        ]
        used += [self.cells.buffer] * (self.stops or self.is_doubtful or self._needs_cells(body))
        self.arrays = {buffer: ARGS.item(k, f"array {k}") for k, buffer in enumerate(dict.fromkeys(used))}
        self.buffers = {buffer: self._as_argument(buffer) for buffer in self.arrays}
        self.block(body)
        code = self._guarded([*self.prologue.block, *self.builder.block])
        for each in () if step.naming else ir.walk(code):  # Equal statements then share their code.
            each.position = None
        extents = [ir.Param(ir.I64, _EXTENTS.item(k, "ndrange")) for k in range(len(step.kernel.extents))]
        kernel = dataclasses.replace(
            step.kernel,
            body=code,
            extents=step.kernel.extents if self.draft.is_serial else tuple(extents),
            distinct=False,
        )
        written = tuple(old for old, new in self.buffers.items() if new in ir.written_buffers(kernel))
        args = *node.args, *self.numbers.values()
        self.before.position = next(
            (each.position for each in effects if each.position and not step.naming), node.position
        )
        self.before.emit(
            ir.Launch(ir.Step(kernel, step.group, step.naming), args, tuple(self.arrays), written)
        )
        return self.before.block

    def _is_kept(self, node: ir.Node) -> bool:
        return not (isinstance(node, ir.Allocate | ir.Renew) and node.buffer in self.shared)

    def _matters(self, node: ir.Node) -> bool:
        effects = node.effects
        return (
            self._is_kept(node)
            and not isinstance(node, ir.Allocate | ir.Renew)
            and (effects.observable or effects.fails or effects.may_hang)
        )

    def _whole_body(self) -> ir.Block:
        """With the loads and stores of the device's variables, and without what no one needs."""
        cells, body, builder = self.cells, self.draft.step.kernel.body, ir.Builder()
        summary = ir.summarise(body)
        last = {var: node for node in body if self.draft.is_serial for var in ir.summarise([node]).assigned}
        lasting = [var for var, node in last.items() if cells.liveness.after[node] & cells.liveness.bits[var]]
        variables = dict.fromkeys(node.var for node in ir.walk(body) if isinstance(node, ir.Read))
        for var in dict.fromkeys([*variables, *lasting]):
            if var in cells.on_device and (self.draft.is_serial or var not in summary.assigned):
                builder.assign(var, cells.load(builder, var))
        builder.block += body
        for var in lasting:
            cells.store(builder, var, builder.read(var))
        for value in self.draft.exports:
            cells.store(builder, value, value)
        kept = ir.Result(
            ("none",), (), tuple(b for b in summary.written | {cells.buffer} if b in self.shared), ()
        )
        return remove_dead_code(
            dataclasses.replace(self.draft.step.kernel, body=[*builder.block, kept])
        ).body[:-1]

    def _is_made_again(self, value: ir.Value) -> bool:
        if not isinstance(value, ir.Op):
            return False
        if value in self.cells.on_device:
            return self.cells.executor.is_immediate or value.op not in _COSTLY
        return not any(each.type.is_float for each in (value, *value.args))

    def _needs_cells(self, body: ir.Block) -> bool:
        seen, pending = set[ir.Value](), list(ir.free_values(body))
        while pending:
            if self._is_made_again(value := pending.pop()):
                pending += (fresh := set(value.args) - seen)
                seen |= fresh
            elif value in self.cells.on_device:
                return True
        return False

    def _as_argument(self, buffer: ir.Buffer) -> ir.Buffer:
        source = self.arrays[buffer]
        length = self._param(Source("extent", (source,), 0, f"{source}.extent0"), ir.I64)
        geometry = tuple((self.value(n), self.value(step)) for n, step in buffer.geometry)
        return dataclasses.replace(
            buffer,
            name=buffer.name if self.draft.step.naming else str(source),
            space=ir.Space.GLOBAL,
            length=0,
            shape=(),
            source=source,
            geometry=geometry if buffer.source else ((length, ir.const(ir.I64, 1)),),
            may_race=buffer in self.draft.racing,
        )

    def _guarded(self, code: ir.Block) -> ir.Block:
        if not self.is_doubtful:
            return code
        builder, cells = ir.Builder(), self.buffers[self.cells.buffer]
        is_shared = self.stops and not self.draft.is_serial
        flag = (
            ir.Atomic("load", cells, _STOPPED, (), ir.U32) if is_shared else ir.Load(cells, _STOPPED, ir.U32)
        )
        with builder.when(builder.op("ne", builder.emit(flag), 0)):
            builder.emit(ir.Return())
        return builder.block + code

    # Rewriting

    def node(self, node: ir.Node) -> ir.Node | None:
        if not self._is_kept(node):
            return None
        if self.stops and isinstance(node, ir.Check | ir.Index):
            return self._stopping(node)
        result = super().node(node)
        if isinstance(result, ir.Each | ir.Allocate) and result.most:
            result.most = self._rebased(result.most)
        return result

    def _stopping(self, node: ir.Check | ir.Index) -> ir.Node | None:
        builder, count = self.builder, len(self.builder.block)
        result = (
            checked_index(builder, node.site, self.values(node.args))
            if isinstance(node, ir.Index)
            else self.copy(node)
        )
        if builder.block[count:] and isinstance(check := builder.block[-1], ir.Check):
            builder.block.pop()
            with builder.when(builder.op("not", check.args[0])):
                cells, one = self.buffers[self.cells.buffer], ir.const(ir.U32, 1)
                builder.emit(
                    ir.Store(cells, _STOPPED, one)
                    if self.draft.is_serial
                    else ir.Atomic("store", cells, _STOPPED, [one], ir.U32)
                )
            builder.block.append(check)
        return result

    def value(self, value: ir.Value) -> ir.Value:
        if value not in self.mapped and value not in self.inside and not isinstance(value, ir.Const | ir.Id):
            self.mapped[value] = self._from_outside(value)
        return super().value(value)

    def _from_outside(self, value: ir.Value) -> ir.Value:
        builder = self.prologue
        if isinstance(value, ir.Param):
            return self._param(self._rebased(value.source, value), value.type)
        if self._is_made_again(value):
            return builder.apply(value.op, value.type, self.values(value.args))  # type: ignore[attr-defined]
        cells = self.cells
        if value in cells.on_device and value not in cells.counters:
            cells.owners[value].exports[value] = None
            return cells.load(builder, value, self.buffers[cells.buffer])
        given = self.before.cast(self.draft.host_values[value], stored(value.type))
        number = builder.cast(self._param(self._passed(value, given), given.type), value.type)
        if value not in cells.counters:
            return number
        cells.must_start_clear = True
        return builder.op("add", cells.load(builder, value, self.buffers[cells.buffer]), number)

    def _param(self, source: Source, type: ir.Type) -> ir.Param:
        return self.params.setdefault((source, type), ir.Param(type, source))

    def _passed(self, key: object, value: ir.Value) -> Source:
        self.numbers.setdefault(key, value)
        position = list(self.numbers).index(key)
        return ARGS.item(len(self.arrays) + position, f"number {position}")

    def _rebased(self, source: Source, param: ir.Param | None = None) -> Source:
        """A source of the program's, as one of the launch's."""
        if source.kind == "fixed":
            return source
        if source.kind == "exact" and source.key != "int":
            return dataclasses.replace(source, parents=tuple(map(self._rebased, source.parents)))
        arrays = {buffer.source: own for buffer, own in self.arrays.items()}
        if source.kind in ("extent", "stride") and (array := arrays.get(source.parents[0])):
            return Source(source.kind, (array,), source.key, f"{array}.{source.kind}{source.key}")
        return self._passed(source, param or ir.Param(ir.I64, source))
