"""Speculation: code for the usual case, in which a block is whole, its checks hold and its numbers are small.

A check that fails in a region's speculative copy reports nothing, as long as the block has had no effect. The
block restarts in the general copy instead.
"""

from typing import NamedTuple

from ... import ir
from .cost_model import CostModels, is_computed_from
from .regions import copied, laid_out, rewrite_regions, with_blocks
from .schedule import Schedule, VectorLayout

_MAX_COPIED = 500
"""In operations over all parts. Twice that is allowed where masks are dear."""
SMALL = 1 << 28
_LIMIT = 1 << 30
_MAX_DEPTH = 4
_NO_LARGER = ("min", "max", "abs", "neg", "select", "floordiv", "mod")
"""The operations whose result is no larger in size than some operand."""
NEVER_REPORTED = ir.Site(AssertionError)


def prevents_restart(block: ir.Block) -> bool:
    """Filling a private array does not, since that is simply done again."""
    return any(
        not isinstance(node, ir.Store | ir.Transfer) or node.buffers_written[0].space is not ir.Space.PRIVATE
        for node in ir.walk(block)
        if node.effects.observable
    )


def copy_for_whole_blocks(kernel: ir.Kernel, schedule: Schedule, costs: CostModels) -> ir.Kernel:
    """Give the region its speculative copy, which needs no mask."""
    ((region, layout),) = laid_out(kernel, schedule)
    body, lanes = region.blocks[0], layout.lanes
    limit = _MAX_COPIED if schedule.machine.mask_registers else 2 * _MAX_COPIED
    if not lanes or layout.refills:
        return kernel
    cost = costs[body]
    if len(kernel.extents) == 1 and cost.is_guess and cost.gathers_in_loops:
        # Such items gain least from the last few lanes, and their masked copy takes longest to compile.
        schedule.remainder = VectorLayout()
        return with_blocks(kernel, {region: (body, copied(body, {}, {}))})
    if cost.size * layout.parts > limit:
        return kernel
    # With no long loop to wait in, one register at a time is as quick, and much less to compile.
    is_kept = cost.is_guess or layout.shape[0] < lanes
    schedule.remainder = layout if is_kept else VectorLayout(lanes, (lanes, 1, 1))
    return with_blocks(kernel, {region: (body, copied(body, {}, {}))})


def guess_strides(schedule: Schedule) -> None:
    """Have the writer test whether an index such as `(i + 1) % n` is contiguous, before it gathers."""
    schedule.guesses_strides = True


def narrow_truncations(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    """Speculative narrowing: take `int(x)` to fit 32 bits. The general copy keeps all 64."""

    def narrow(region: ir.Kernel, _: VectorLayout, is_speculative: bool) -> ir.Kernel:
        floats, is_checked = set[ir.Value](), False
        for node in region.body if is_speculative else ():
            if prevents_restart([node]):
                break
            is_checked |= isinstance(node, ir.Check)  # As `int(x)` is, unlike a cast to NumPy's int64.
            if _truncates(node) and is_checked:
                floats.add(node.args[0])
        return _TruncationNarrower(floats).kernel(region) if floats else region

    return rewrite_regions(kernel, schedule, narrow)


def tested_float(condition: ir.Value) -> ir.Value | None:
    """The float in a check that holds if it is `SMALL`: that it is no NaN, or fits an integer."""
    match condition:
        case ir.Op(op="eq", args=(x, y)) if x is y and x.type.is_float:
            return x
        case ir.Op(op="le", args=(ir.Const(value=low), x)) if x.type.is_float and low <= -SMALL:
            return x
        case ir.Op(op="lt", args=(x, ir.Const(value=high))) if x.type.is_float and high >= SMALL:
            return x
        case ir.Op(op="and", args=(first, second)) if tested_float(first) is tested_float(second):
            return tested_float(first)
    return None


def _truncates(node: ir.Node) -> bool:
    return isinstance(node, ir.Op) and (node.op, node.type) == ("cast", ir.I64) and node.args[0].type.is_float


class _Narrowed(NamedTuple):
    """An I32 that equals an I64, and a bound on its size."""

    value: ir.Value
    size: int


class _TruncationNarrower(ir.Rewriter):
    """Each wide value is still made, and goes unused unless something needs it."""

    def __init__(self, floats: set[ir.Value]) -> None:
        super().__init__()
        self.floats, self.top = floats, self.builder.block
        self.narrowed: dict[ir.Value, _Narrowed] = {}
        self.assumed: set[ir.Value] = set()
        self.may_restart = True

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        self.may_restart = self.may_restart and not prevents_restart([node])
        if isinstance(node, ir.Check) and self._can_speculate():
            if (subject := tested_float(node.args[0])) is not None and subject in self.floats:
                self._assume_small(self.value(subject))
                return None
        if _truncates(node) and node.args[0] in self.floats and self._can_speculate():
            self._assume_small(number := self.value(node.args[0]))
            return self._widen(node, _Narrowed(builder.cast(number, ir.I32), SMALL))
        operands = node.args[:2] if isinstance(node, ir.Index) else node.args
        if not isinstance(node, ir.Op | ir.Index) or self.narrowed.keys().isdisjoint(operands):
            return self.copy(node)
        if isinstance(node, ir.Op) and node.op == "within" and node.args[0] in self.narrowed:
            return self._widen(node, self.narrowed[node.args[0]])
        narrow = [small for arg in operands if (small := self._narrow(arg))]
        if len(narrow) < len(operands):
            return self.copy(node)
        args, sizes = zip(*narrow)
        if isinstance(node, ir.Index):
            index = builder.emit(ir.Index(args[0], args[1], node.site, self.values(node.args[2:])))
            return self._widen(node, _Narrowed(index, sizes[1]))
        if node.op == "cast":
            return builder.cast(args[0], node.type)
        if node.op in ir.ops.COMPARISONS:
            return builder.op(node.op, *args)
        size = max(sizes) if node.op in _NO_LARGER else sum(sizes)
        if node.op not in ("add", "sub", *_NO_LARGER) or size > _LIMIT:
            return self.copy(node)
        return self._widen(node, _Narrowed(builder.op(node.op, *args), size))

    def _can_speculate(self) -> bool:
        return self.may_restart and self.builder.block is self.top

    def _assume_small(self, value: ir.Value) -> None:
        builder = self.builder
        if value not in self.assumed:
            self.assumed.add(value)
            if value.type.is_float:
                is_small = builder.op("lt", builder.op("abs", value), SMALL)
            else:
                is_small = builder.op("lt", builder.cast(builder.op("add", value, SMALL), ir.U64), 2 * SMALL)
            builder.emit(ir.Check(is_small, NEVER_REPORTED, ()))

    def _narrow(self, value: ir.Value) -> _Narrowed | None:
        if value in self.narrowed:
            return self.narrowed[value]
        if value.type is ir.BOOL:
            return _Narrowed(self.value(value), 0)
        if isinstance(value, ir.Const):
            size = abs(value.value)
            return _Narrowed(ir.const(ir.I32, value.value), size) if size <= _LIMIT else None
        if self._can_speculate() and is_computed_from(value, (ir.Param, ir.Const), _MAX_DEPTH):
            self._assume_small(wide := self.value(value))
            return _Narrowed(self.builder.cast(wide, ir.I32), SMALL)
        return None

    def _widen(self, node: ir.Node, small: _Narrowed) -> ir.Value:
        assert isinstance(node, ir.Value)
        self.narrowed[node] = small
        return self.builder.cast(small.value, ir.I64)
