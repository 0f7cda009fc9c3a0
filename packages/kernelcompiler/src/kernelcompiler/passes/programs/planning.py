"""Cutting a program into steps.

The device's own nodes gather in a *run*, which becomes a serial step. A run is put off for as long as nothing
needs it, so that it takes in more. A heavy step that needs only some loads and operations of it does those
itself.
"""

import dataclasses
from collections.abc import Iterable, Sequence

from kernelinterface import Capabilities

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import Facts
from ..lower import checked_index
from ..simplify import simplify
from . import memory, nests
from .closing import Cells, Draft, close_steps
from .exchanges import restore_copies
from .placing import Executor, Placement
from .sizes import Sizes, bound_of, most_trips
from .structuring import structure_exits

_ONE = ir.const(ir.I64, 1)


def cut_into_steps(
    kernel: ir.Kernel, facts: Facts, capabilities: Capabilities, executor: Executor
) -> ir.Kernel:
    program = _Preparer().kernel(kernel)
    sizes = Sizes(program.body, facts, capabilities)
    if executor.steers:
        program = simplify(structure_exits(program, sizes.heavy))
        sizes = Sizes(program.body, facts, capabilities)
        steered = ir.walk([*Placement(program.body, sizes.heavy, executor).steered])
        if targets := {node.buffers[1] for node in steered if isinstance(node, ir.Exchange)}:
            program = restore_copies(program, targets)
            sizes = Sizes(program.body, facts, capabilities)
    # The length of an array that a loop has not yet bound may be read, to allocate it.
    unset = sizes.liveness.variables(sizes.liveness.at_start)
    program.body[:0] = [ir.Assign(var, ir.const(var.type, 0)) for var in unset]
    program = nests.split_folds(program, sizes)
    planner = _Planner(program, sizes, executor)
    planner.block(program.body)
    planner.flush()
    plan = dataclasses.replace(program, body=planner.builder.block)
    return memory.plan_memory(close_steps(plan, planner.drafts, planner.cells, sizes.bounds), facts)


class _Preparer(ir.Rewriter):
    """Spells out the program's own `Index`es, and gives each nest its trips' arrays to itself."""

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Index):
            return checked_index(self.builder, node.site, self.values(node.args))
        if not isinstance(node, ir.Each):
            return self.copy(node)
        own = (each.buffer for each in ir.walk([node]) if isinstance(each, ir.Allocate | ir.Renew))
        inner = ir.Renamer({buffer: dataclasses.replace(buffer) for buffer in own}, self.builder)
        inner.mapped = self.mapped
        return inner.copy(node)


class _Planner(ir.Rewriter):
    def __init__(self, program: ir.Kernel, sizes: Sizes, executor: Executor) -> None:
        super().__init__()
        self.program, self.sizes, self.executor = program, sizes, executor
        self.placement = Placement(program.body, sizes.heavy, executor)
        self.cells = Cells(self.placement.on_device, Liveness(program.body), executor)
        self.drafts: dict[ir.Node, Draft] = {}
        """By the `Launch` that holds each one's place."""
        self.run: ir.Block = []

    def block(self, block: ir.Block) -> None:
        for node in block:
            self.builder.position = node.position
            if (node in self.cells.on_device and node not in self.placement.counted) or self._joins_run(node):
                self.run.append(node)
                if isinstance(node, ir.Allocate) and (most := self.sizes.bounds[node.buffer]):
                    self.builder.emit(ir.Allocate(node.buffer, ir.Param(ir.I64, most), most))
            elif isinstance(node, ir.Each) and node in self.placement.heavy:
                self._nest(node)
            elif isinstance(node, ir.Launch):
                self._launch(node)
            else:
                self._on_host(node)

    def _joins_run(self, node: ir.Node) -> bool:
        """A check that the executor made would cut the run in two."""
        return isinstance(node, ir.Check) and self.executor.is_immediate and self._run_shows()

    def _run_shows(self) -> bool:
        effects = ir.summarise([node for node in self.run if not isinstance(node, ir.Allocate)]).effects
        return effects.observable or effects.fails

    def flush(self) -> None:
        if self.run:
            position, run, self.run = self.builder.position, self.run, []
            kernel = dataclasses.replace(self.program, body=run)
            self._emit(Draft(ir.Step(kernel), is_serial=True), [_ONE])
            self.builder.position = position

    def _emit(self, draft: Draft, head: Sequence[ir.Value]) -> None:
        self.cells.adopt(draft)
        draft.host_values = self.mapped
        self.drafts[self.builder.emit(ir.Launch(draft.step, tuple(head), (), ()))] = draft

    # The executor's part

    def value(self, value: ir.Value) -> ir.Value:
        """One of the device's is fetched."""
        if value not in self.cells.on_device:
            return super().value(value)
        if value in self.placement.counted:  # Then no device repeats that loop.
            return super().value(value)
        if self.run == [value] and isinstance(value, ir.Read):  # It needs no step.
            return self.cells.load(self.builder, value.var)
        if value in self.run:
            self.flush()
        return self.cells.fetch(self.builder, value)

    def _on_host(self, node: ir.Node) -> None:
        is_seen = node.blocks or isinstance(node, ir.Leave | ir.HostCall | ir.Result)
        if isinstance(node, ir.Check):  # What comes before a `raise` is done.
            is_seen = self._run_shows()
        args = (
            (_ONE,) if isinstance(node, ir.Exchange) else self.values(node.args)
        )  # No executor needs its count.
        if is_seen or (node.effects.accesses and self._conflicts([node])):
            self.flush()
        if not node.blocks:
            self.mapped[node] = self.copy(node, args)
            return
        new = ir.For(args[0], args[1], []) if isinstance(node, ir.Each) else ir.clone(node, args)
        if node in self.placement.counted:
            new = ir.Counted(args[0], args[1], [], self.cells.count(node))
        self.mapped[node] = self.builder.emit(new)
        for old, block in zip(node.blocks, new.blocks):
            with self.builder.inside(block):
                self.block(old)
                self.flush()

    # Heavy steps

    def _nest(self, loop: ir.Each) -> None:
        nest = nests.axes_of(loop)
        masked = [self._is_masked(each) for each in nest]
        counts = [
            ir.Param(ir.I64, most_trips(each)) if is_masked else each.args[1]
            for each, is_masked in zip(nest, masked)
        ]
        extents = [*self.values(tuple(counts))]
        while len(extents) > 3:
            extents[:2] = [self.builder.op("mul", *(self.builder.op("max", n, 0) for n in extents[:2]))]
        body = nests.body_of(nest, counts, masked)
        kernel = dataclasses.replace(
            self.program, body=self._with_needs(body), extents=(_ONE,) * len(extents)
        )
        self._emit(Draft(ir.Step(kernel)), extents[::-1])

    def _is_masked(self, loop: ir.Each) -> bool:
        """Whether to launch the most items that it can have, so that the executor need not wait to know."""
        is_unknown = loop.args[1] in self.cells.on_device and not self.executor.is_immediate
        return is_unknown and bound_of(loop) is not None

    def _launch(self, node: ir.Launch) -> None:
        step, head = node.step, self.values(node.args[: node.step.head])
        own = {buffer: dataclasses.replace(buffer) for buffer in ir.buffers(step.kernel)}
        binder = ir.Renamer(own | dict(zip(step.buffers, node.buffers)))
        binder.mapped.update(zip(step.inputs, node.args[step.head :]))
        binder.block(step.kernel.body)
        kernel = dataclasses.replace(step.kernel, body=self._with_needs(binder.builder.block))
        racing = {buffer for copy, buffer in zip(step.buffers, node.buffers) if copy.may_race}
        self.builder.position = node.position
        self._emit(Draft(ir.Step(kernel, step.group, step.naming), racing=racing), head)

    def _with_needs(self, body: ir.Block) -> ir.Block:
        """A heavy step's code, after what it repeats of the run. If that will not do, the run goes first."""
        needed = self._slice(ir.free_values(body))
        is_plain = all(isinstance(node, ir.Op | ir.Load | ir.Read) for node in needed)
        if not is_plain or self._conflicts(body) or self._conflicts(needed, only_writes=True):
            self.flush()
            return body
        copier = ir.Rewriter()
        copier.block([*needed, *body])
        return copier.builder.block

    def _slice(self, values: Iterable[ir.Value]) -> ir.Block:
        wanted, found = set[ir.Node](values), list[ir.Node]()
        for node in reversed(self.run):
            if node in wanted:
                wanted.update(node.args)
                found.append(node)
        return found[::-1]

    def _conflicts(self, code: ir.Block, only_writes: bool = False) -> bool:
        """Whether `code` must not pass the run."""
        mine, theirs = (
            ir.summarise([n for n in self.run if not isinstance(n, ir.Allocate)]),
            ir.summarise(code),
        )
        if not (theirs.effects.accesses or theirs.used or theirs.assigned or theirs.effects.reports):
            return False
        if mine.effects.fails or mine.effects.reports or mine.effects.may_hang:
            return True
        if theirs.effects.fails and mine.effects.observable:  # The run would be left out.
            return True
        written, read = self._names(mine.written, mine.assigned), self._names(mine.read, mine.used)
        if not written.isdisjoint(
            self._names(theirs.read | theirs.written, [*theirs.used, *theirs.assigned])
        ):
            return True
        return not only_writes and not read.isdisjoint(self._names(theirs.written, theirs.assigned))

    def _names(self, buffers: Iterable[ir.Buffer], variables: Iterable[ir.Var]) -> set[object]:
        are_one = not self.program.distinct
        return {*(ir.Space.GLOBAL if are_one and buffer.source else buffer for buffer in buffers), *variables}
