"""Control flow. It is scalar where a block's items agree, and masked where they do not."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ... import ir
from ...passes.simd.cost_model import MAX_UNROLLED, polled_work, size_of, trips
from ..llvm import constant
from .atomics import fold_lanes
from .checks import Checks
from .code import StackSlot
from .masks import Mask, MaskSlot
from .values import operand

_MAX_UNBRANCHED = 16
"""Up to this many cheap operations cost less than a branch around them."""
_DEAR = frozenset(("div", "sqrt", "floordiv", "mod", "quot", "rem", *ir.ops.MATH))


class LeaveTarget(NamedTuple):
    exit: str
    arrived: MaskSlot | None
    """The items that have got to the exit, unless all that enter will."""


class Body(Checks):
    run_region: Callable[[ir.Region], None]

    @functools.cached_property
    def _targets(self) -> dict[ir.Node, LeaveTarget]:
        return {}

    def run(self, body: ir.Block, restart: str = "") -> None:
        self.empty = end = self.code.new_label("done")
        self.restart = restart
        with self.code.scope():
            self.block(body)
        self.code.start(end)

    def block(self, block: ir.Block) -> None:
        stores: list[ir.Store] = []
        updates: list[ir.Atomic] = []  # No other access can see these, so they can wait for their neighbours.
        for position, node in enumerate(block):
            if isinstance(node, ir.Across):
                if not (position and _folds_alike(block[position - 1], node)):
                    alike = itertools.takewhile(functools.partial(_folds_alike, b=node), block[position:])
                    self.across([each for each in alike if isinstance(each, ir.Across)])
                continue
            if isinstance(node, ir.Atomic) and node.buffer in self.frame.privatised:
                updates.append(node)
                continue
            if updates and not (
                node.effects.only_reads or node.effects.in_registers or type(node) is ir.Store
            ):
                self.accumulate(updates)
                updates = []
            if stores and not node.effects.in_registers and not _is_like(node, stores[0]):
                self._flush(stores)
            if type(node) is ir.Store:
                stores.append(node)
            elif type(node) not in _HANDLERS:
                ir.refuse(node, "the writer for CPUs")
            elif (value := self._write(node)) is not None:
                self.define(node, value)  # type: ignore[arg-type]
        self._flush(stores)
        self.accumulate(updates)

    def _write(self, node: ir.Node) -> Any:
        handler = _HANDLERS[type(node)]
        return getattr(self, handler)(node) if isinstance(handler, str) else handler(self, node)

    def _flush(self, stores: list[ir.Store]) -> None:
        if len(stores) > 1:
            self.store_all(stores)
        elif stores:
            self.store(stores[0])
        stores.clear()

    @contextlib.contextmanager
    def _inside(self, node: ir.Node, empty: str) -> Iterator[None]:
        outer = self.kept, self.empty, self.is_divergent
        self.is_divergent |= self.flow.diverges(node)
        self.kept, self.empty = self.kept | self.flow.kept(node), empty
        with self.code.scope():
            yield
        self.kept, self.empty, self.is_divergent = outer

    def _go_on_with(self, mask: Mask) -> None:
        self.mask = self.masks.lasting(mask)
        self.code.unless(self.masks.any(mask), self.empty)

    # Branches

    def _if(self, node: ir.If) -> None:
        (self._divergent_if if self.flow.diverges(node) else self._uniform_if)(node)

    def _uniform_if(self, node: ir.If) -> None:
        before = self.mask
        through = MaskSlot(self.masks, before) if node in self.flow.narrows else None

        def arm(block: ir.Block) -> None:
            self.mask = before
            self.block(block)
            if through:
                through.set(self.mask)

        likely = _expectation(node)
        self.code.either(
            self.scalar(node.args[0]), lambda: arm(node.blocks[0]), lambda: arm(node.blocks[1]), likely
        )
        self.mask = through.get() if through else before

    def _divergent_if(self, node: ir.If) -> None:
        before, condition, (then, otherwise) = self.mask, self.get(node.args[0]), node.blocks
        takers = [self.masks.where(before, condition, wanted) for wanted in (True, False)]
        if otherwise and _is_cheap(otherwise) and not ir.ends(otherwise) and not self.flow.needed(node):
            self.block(otherwise)  # By all items, with no blend: the first arm overwrites its results.
            otherwise = []
        if not node.blocks[1] and _is_cheap(then):
            self.spare = before, self.flow.kept(node)
        through = [self._arm(node, block, mask) for block, mask in zip((then, otherwise), takers)]
        self.spare = None
        if node in self.flow.narrows:
            self._go_on_with(self.masks.union(*through))
        else:
            self.mask = before

    def _arm(self, node: ir.If, block: ir.Block, mask: Mask) -> Mask:
        """Gives the items that reach the end of the arm."""
        code, masks = self.code, self.masks
        self.mask, ends = mask, ir.ends(block)
        if _is_cheap(block):
            with self._inside(node, self.empty):
                self.block(block[:-1] if ends else block)
                if ends and isinstance(block[-1], ir.Leave):
                    self._arrive(block[-1].target)
            return masks.empty if ends else mask
        through = MaskSlot(masks, masks.empty) if node in self.flow.narrows and not ends else None
        self.mask, after = masks.lasting(mask), code.new_label("joined")
        code.unless(
            masks.any(mask),
            after,
            likely=False
            if _is_failure(block) or (isinstance(node, ir.Unlikely) and block is node.blocks[0])
            else None,
        )
        with self._inside(node, after):
            self.block(block)
            if through:
                through.set(self.mask)
        code.start(after)
        return through.get() if through else masks.empty if ends else mask

    # Leaving

    def _arrive(self, target: ir.Node) -> None:
        if arrived := self._targets[target].arrived:
            arrived.add(self.mask)

    def _leave(self, node: ir.Leave) -> None:
        self._arrive(node.target)
        self.code.jump(self.empty if self.flow.diverges(node) else self._targets[node.target].exit)

    @contextlib.contextmanager
    def _leavable(self, node: ir.Node) -> Iterator[str]:
        before, diverges = self.mask, self.flow.diverges(node)
        arrived = MaskSlot(self.masks, self.masks.empty) if node in self.flow.narrows else None
        target = self._targets[node] = LeaveTarget(self.code.new_label("left"), arrived)
        with self._inside(node, target.exit if diverges else self.empty):
            yield target.exit
        self.code.start(target.exit)
        if arrived and diverges:
            self._go_on_with(arrived.get())
        else:
            self.mask = arrived.get() if arrived else before

    def _scope(self, node: ir.Scope) -> None:
        with self._leavable(node):
            self.block(node.blocks[0])
            self._arrive(node)

    # Loops

    @contextlib.contextmanager
    def _repeating(self, node: ir.Node) -> Iterator[str]:
        """Gives the label of the top of the loop. The caller branches back to it afterwards."""
        changes = self.flow.diverges(node) or node in self.flow.narrows
        slot = MaskSlot(self.masks, self.mask) if changes else None
        self.code.start(top := self.code.new_label("loop"))
        if slot:
            self.mask = slot.get()
        self._poll(node)
        yield top
        if slot:
            slot.set(self.mask)

    def _poll(self, loop: ir.Node) -> None:
        if work := polled_work(loop, math.prod(self.frame.kernel.group or ())):
            self.frame.poll(work)

    def _loop(self, node: ir.Loop) -> None:
        with self._leavable(node):
            with self._repeating(node) as top:
                self.block(node.blocks[0])
            self.code.jump(top)

    def _for(self, node: ir.For) -> None:
        count = trips(node) if self.schedule.unrolls and not isinstance(node, ir.Rolled) else None
        if count is not None and count * size_of(node.blocks[0]) * self.layout.parts <= MAX_UNROLLED:
            if not any(isinstance(inner, ir.Region) for inner in ir.walk(node.blocks[0])):
                self._unrolled_for(node, count)
                return
        is_even = all(self.flow.stride(bound) == 0 for bound in node.args)
        is_left = node in self.flow.narrows or node in self.flow.left
        (self._even_for if is_even else self._uneven_for if is_left else self._counted_for)(node)

    def _unrolled_for(self, node: ir.For, count: int) -> None:
        start = self.scalar(node.args[0])
        with self._leavable(node):
            for trip in range(count):
                self.values[node] = self.arithmetic.uniform(self.code.op("add", start, trip))
                self.block(node.blocks[0])
            self._arrive(node)

    def _even_for(self, node: ir.For) -> None:
        code = self.code
        start, stop = map(self.scalar, node.args)
        counter = StackSlot(code, start)
        before, done = self.mask, code.new_label("ended")
        with self._leavable(node):
            last = MaskSlot(self.masks, before) if node in self.flow.narrows else None
            code.unless(code.op("lt", start, stop), done)
            with code.scope():
                with self._repeating(node) as top:
                    self.values[node] = self.arithmetic.uniform(position := counter.get())
                    self.block(node.blocks[0])
                counter.set(following := code.increased(position, 1))
                if last:
                    last.set(self.mask)
                code.branch(code.op("lt", following, stop), top, done)
            code.start(done)
            self.mask = last.get() if last else before
            self._arrive(node)

    def _counted_for(self, node: ir.For) -> None:
        """An uneven loop that no item leaves early. Each trip's mask follows from its number alone."""
        code, arithmetic, signed = self.code, self.arithmetic, node.type.signed
        start, stop = map(self.get, node.args)
        entering = self.masks.where(self.mask, arithmetic.apply("lt", ir.BOOL, start, stop))
        lengths = (operand(code, part) for part in arithmetic.apply("sub", node.type, stop, start))
        # Trips count from the least signed number, since x86 compares vectors only as signed.
        ends = [
            code.op("add", code.cast(code.op("select", active, length, 0), signed), signed.min)
            for active, length in zip(entering, lengths)
        ]
        first = constant(signed, signed.min)
        last = fold_lanes(code, "max", functools.reduce(functools.partial(code.op, "max"), ends))
        with self._leavable(node) as done:
            code.unless(code.op("lt", first, last), done)
            with code.count(first, last) as trip:
                self._poll(node)
                self.mask = tuple(code.op("lt", trip, end) for end in ends)
                steps = arithmetic.uniform(code.cast(code.op("sub", trip, first), node.type))
                self.values[node] = arithmetic.apply("add", node.type, start, steps, guess=True)
                self.block(node.blocks[0])

    def _uneven_for(self, node: ir.For) -> None:
        """Items take their first trips together, so a linear start gives a linear counter."""
        code, arithmetic, type = self.code, self.arithmetic, node.type
        start, stop = map(self.get, node.args)
        counter = StackSlot(code, constant(type, 0))
        with self._leavable(node):
            with self._repeating(node) as top:
                trip = counter.get()
                counter.set(code.op("add", trip, 1))
                position = arithmetic.apply("add", type, start, arithmetic.uniform(trip), guess=True)
                before, goes_on = self.mask, arithmetic.apply("lt", ir.BOOL, position, stop)
                self.mask = self.masks.where(before, goes_on, wanted=False)
                self._arrive(node)
                self._go_on_with(self.masks.where(before, goes_on))
                self.values[node] = position
                self.block(node.blocks[0])
            code.jump(top)


def _is_like(node: ir.Node, store: ir.Store) -> bool:
    is_same = isinstance(node, ir.Store) and node.buffer is store.buffer and node.type is store.type
    return is_same and store.buffer.space is not ir.Space.PRIVATE


def _folds_alike(a: ir.Node, b: ir.Across) -> bool:
    return isinstance(a, ir.Across) and (a.op, a.type) == (b.op, b.type)


def _is_cheap(block: ir.Block) -> bool:
    """Whether `block` may run, and is better run, with no active item."""
    return len(block) <= _MAX_UNBRANCHED and all(
        node.effects.in_registers and not (isinstance(node, ir.Op) and node.op in _DEAR)
        for node in (block[:-1] if ir.ends(block) else block)
    )


def _is_failure(block: ir.Block) -> bool:
    return any(
        (isinstance(node, ir.Report) and node.site.error is not None)
        or (isinstance(node, ir.Check) and node.args[0] is ir.FALSE)
        for node in block
    )


def _expectation(node: ir.If) -> bool | None:
    return (
        False
        if isinstance(node, ir.Unlikely) or _is_failure(node.blocks[0])
        else True
        if _is_failure(node.blocks[1])
        else None
    )


_HANDLERS: dict[type, str | Callable[[Body, Any], Any]] = {
    ir.Op: "op",
    ir.Read: "read",
    ir.Assign: "assign",
    ir.Load: "load",
    ir.Transfer: "transfer",
    ir.Atomic: "atomic",
    ir.Check: "check",
    ir.Index: "index",
    ir.Leader: "leader",
    ir.Prefetch: "prefetch",
    ir.Reserve: "reserve",
    ir.Ballot: "ballot",
    ir.Shuffle: "shuffle",
    ir.If: "_if",
    ir.Unlikely: "_if",
    ir.Scope: "_scope",
    ir.Loop: "_loop",
    ir.For: "_for",
    ir.Rolled: "_for",
    ir.Leave: "_leave",
    ir.Return: lambda body, node: body.code.jump(body.empty),
    ir.Report: lambda body, node: body.report(node.site, node.args, body.mask),
    ir.Fence: lambda body, node: body.code.emit("fence seq_cst"),
    ir.SubGroupBarrier: lambda body, node: None,  # The lanes are always in step.
    ir.Declare: lambda body, node: None,
    ir.Region: lambda body, node: body.run_region(node),
}
