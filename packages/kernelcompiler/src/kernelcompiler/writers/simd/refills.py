"""Running the stages of `passes.simd.refilling` for a range of items, each in whichever lane is free."""

from collections.abc import Sequence

from ... import ir
from ...passes.simd import VectorLayout
from ...passes.simd.flow import Flow
from ..llvm import Operand, constant
from .body import Body, LeaveTarget
from .code import StackSlot, int64
from .frame import RunFunction
from .items import ItemBox
from .masks import Mask, MaskSlot, Spill
from .shuffles import count_off
from .values import Value


def run_refilling(
    frame: RunFunction, layout: VectorLayout, body: ir.Block, start: Operand, stop: Operand
) -> None:
    items = _Taken(frame, layout, start.type)
    _RefillingBody(frame, items, Flow.of_stages(frame.kernel, body), {}).sweep(items, body, start, stop)


class _Taken(ItemBox):
    """Any items of a launch with one axis."""

    def __init__(self, frame: RunFunction, layout: VectorLayout, type: ir.Type) -> None:
        super().__init__(frame.code, layout, [int64(0)] * 3)
        self.frame = frame
        self.ids = [StackSlot(frame.code, constant(type, 0, layout.lanes)) for _ in range(layout.parts)]

    def _along(self, axis: int, origin: Operand, type: ir.Type) -> Value:
        if axis:
            return super()._along(axis, origin, type)
        return tuple(self.code.cast(slot.get(), type) for slot in self.ids)

    def locate(self, position: Operand) -> list[Operand]:
        ids = Spill(self.code, self.layout, self.frame.scratch("ids"), ir.I64)
        return [ids.fill(self._along(0, int64(0), ir.I64)).get(position), int64(0), int64(0)]


class _RefillingBody(Body):
    def sweep(self, items: _Taken, body: ir.Block, start: Operand, stop: Operand) -> None:
        code, masks, (before, loop, after) = self.code, self.masks, body
        self.restart, self.is_divergent = "", True
        busy, finished = MaskSlot(masks, masks.empty), MaskSlot(masks, masks.empty)
        following = StackSlot(code, start)
        code.start(top := code.new_label("refill"))
        with code.scope():
            self._stage(before, self._take(items, busy.get(), following, stop), busy)
            is_more = code.op("lt", following.get(), stop)
            # Stages cost as much for one lane as for all, so several must be idle before they are worth it.
            few = code.op("select", is_more, int64(self.layout.items * 3 // 4), int64(0))
            self._trips(loop, busy, finished, few)
            self._stage(after, finished.get(), None)
            finished.set(masks.empty)
            code.branch(code.op("or", is_more, masks.any(busy.get())), top, done := code.new_label("drained"))
        code.start(done)

    def report(self, site: ir.Site, args: Sequence[ir.Value], mask: Mask) -> None:
        """Of every item that fails, since any lane may hold the lowest."""
        spills = [self.memory.spill(number, arg.type).fill(self.get(arg)) for number, arg in enumerate(args)]
        with self.masks.each(mask) as position:
            self.frame.report(site, [spill.get(position) for spill in spills], self.items.locate(position))

    def _take(self, items: _Taken, busy: Mask, following: StackSlot, stop: Operand) -> Mask:
        """Give the next items to the idle lanes, and return those that have got one."""
        code, first, taken = self.code, following.get(), []
        left = code.op("sub", stop, first)
        ranks, count = count_off(code, [code.cast(code.op("not", part), first.type) for part in busy])
        for slot, part, rank in zip(items.ids, busy, ranks):
            taken.append(is_new := code.op("and", code.op("not", part), code.op("lt", rank, left)))
            slot.set(code.op("select", is_new, code.op("add", rank, first), slot.get()))
        following.set(code.op("add", first, code.op("min", count, left)))
        return tuple(taken)

    def _stage(self, scope: ir.Node, mask: Mask, through: MaskSlot | None) -> None:
        with self.code.scope():
            self.empty, self.kept = self.code.new_label("staged"), self.flow.carried
            self._go_on_with(mask)
            self.block([scope])
            if through:
                through.add(self.mask)
        self.code.start(self.empty)

    def _trips(self, loop: ir.Node, busy: MaskSlot, finished: MaskSlot, few: Operand) -> None:
        """One trip, and more until only `few` lanes are busy."""
        code, masks = self.code, self.masks
        self.empty, self.kept = code.new_label("tripped"), self.flow.kept(loop)
        self._targets[loop] = LeaveTarget(self.empty, finished)
        code.start(top := code.new_label("trip"))
        with code.scope():
            mask = busy.get()
            busy.set(masks.empty)
            self._go_on_with(mask)
            self._poll(loop)
            self.block(loop.blocks[0])
            busy.set(self.mask)
            count = code.cast(code.op("popcount", masks.bits(self.mask)), ir.I64)
            code.branch(code.op("lt", few, count), top, self.empty)
        code.start(self.empty)
