"""The fast copy of a loop, and for one that only reads, speculation that its checks hold.

A check becomes a test that clears a flag, and then leaves the loop or, with no branch, does not. The item
then goes on with numbers that mean nothing, so each later load is made harmless. Those of later trips need
that only if a variable can have misled them: nothing else carries what a check has shown from trip to trip.
"""

import itertools
from collections.abc import Hashable

from ... import ir
from ...analysis.intervals import bounds
from ...analysis.offsets import Offsets
from ..simplify.load_licm import has_elements, load_if, span
from .ends import EndTests, settled_op

_SMALL = 1 << 30
"""What `int(x)` is taken to stay below, if it leads to an index."""
_MAX_TRIPS = 1 << 24
"""An item that has failed must not run on for long."""
_MAX_APART = 16
_TO_INDEX = ("add", "sub", "mul", "min", "max", "select", "mod", "within")


def can_restart(nodes: list[ir.Node]) -> bool:
    known = ir.Load | ir.Check | ir.Index | ir.If | ir.Scope | ir.Leave | ir.Return
    return all(node.effects.in_registers or isinstance(node, known) for node in nodes)


class Usual(ir.Var):
    """Whether a fast copy's tests have held. Once they have not, the rest of its loop may be skipped."""


class FastCopy(ir.Rewriter):
    """The loop without the checks that are settled ahead of it."""

    def __init__(self, outer: ir.Rewriter, ends: EndTests) -> None:
        super().__init__(outer.builder)
        self.outer, self.ends, self.loop = outer, ends, ends.loop
        self.natural = {check.args[0] for check in ends.settled if isinstance(check, ir.Index)}

    def run(self) -> ir.Value:
        """Emit it, and give whether it has done the loop's work."""
        with self.builder.when(usual := self.ends.condition()):
            self.copy(self.loop)
        return usual

    def value(self, value: ir.Value) -> ir.Value:
        return self.mapped.get(value) or self.outer.value(value)

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.ends.settled:
            return self.value(node.args[0]) if isinstance(node, ir.Index) else None
        if node in self.ends.loaded:
            return self.ends.loaded[node]
        if self._tests_sign(node):
            return ir.FALSE
        if isinstance(node, ir.Leave):
            return self.builder.emit(ir.Leave(self.mapped.get(node.target) or self.outer.mapped[node.target]))
        return self.copy(node)

    def _tests_sign(self, node: ir.Node) -> bool:
        """Whether it asks if a settled index is negative, as it does to wrap it for a longer array."""
        is_less = isinstance(node, ir.Op) and node.op == "lt" and node.args[0] in self.natural
        return is_less and getattr(node.args[1], "value", None) == 0


class Speculation(FastCopy):
    def __init__(
        self, outer: ir.Rewriter, ends: EndTests, branches: bool, inbounds: bool, written: set[ir.Buffer]
    ) -> None:
        super().__init__(outer, ends)
        self.branches, self.written = branches, written
        self.usual = Usual(ir.BOOL, "usual")
        self.passed: ir.Value = ir.TRUE
        """Whether this trip's tests have held so far."""
        self.noted: ir.Value = ir.TRUE
        """What `passed` was when `usual` last took it in."""
        self.known: dict[Hashable, ir.Value] = {}
        """Of this block and those around it: values with their promises, and safe offsets."""
        self.offsets, self.sizes = Offsets(), dict[ir.Buffer, int]()
        self.small, self.tests = truncated_indices(ends.nodes), 0
        self.tested: set[ir.Node] = set()
        """The values that depend on a test's subject."""
        self.following: list[ir.Node] = []
        self.misled: set[ir.Node] = set()
        self.safe: set[ir.Node] = set()
        if not branches:
            # With no index checks, any load may rely on the checks of earlier trips.
            self.misled = ends.inside if inbounds else _carried(ends.nodes)
            self.safe = self._loads_in_span(ends.nodes)
            if not ends.limits_trips:
                ends.require_few_trips(_MAX_TRIPS)

    def _loads_in_span(self, nodes: list[ir.Node]) -> set[ir.Node]:
        """Test ahead that those which move evenly stay in their arrays, whatever has failed."""
        safe, is_late = set[ir.Node](), False
        for node in nodes:
            is_late |= node.effects.fails and node not in self.ends.settled
            if isinstance(node, ir.Load) and (is_late or node in self.misled) and _has_span(node):
                if self.ends.keep_between(node, node.args[0], *span(self.builder, node.buffer)):
                    self.sizes.setdefault(node.buffer, 1)
                    safe.add(node)
        return safe

    def run(self) -> ir.Value:
        builder = self.builder
        with builder.inside([]) as fast:
            self.copy(self.loop)
        for buffer, size in self.sizes.items():
            self.ends.require(has_elements(builder, buffer))
            if size > 1:
                self.ends.require(settled_op(builder, "le", ir.const(ir.I64, size), _row(buffer)))
        builder.assign(self.usual, usual := self.ends.condition())
        if usual is ir.TRUE:
            builder.block.extend(fast)
        else:
            builder.emit(ir.If(usual, fast, []))
        return builder.read(self.usual)

    def value(self, value: ir.Value) -> ir.Value:
        value = super().value(value)
        return self.known.get(value, value)

    def block(self, block: ir.Block) -> None:
        before = self.passed, self.noted, self.known.copy()
        for position, node in enumerate(block):
            if isinstance(node, ir.Index):
                self.following = [*itertools.takewhile(lambda later: not later.blocks, block[position:])]
            super().block([node])
        if self.passed is not before[0] and not ir.ends(self.builder.block):
            self._note()
        self.passed, self.noted, self.known = before

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.ends.settled or node in self.ends.loaded or self._tests_sign(node):
            return super().node(node)
        if not self.tested.isdisjoint(node.args):
            self.tested.add(node)
        if isinstance(node, ir.Op):
            return self._op(node)
        if isinstance(node, ir.Index):
            return self._index(node)
        if isinstance(node, ir.Check):
            self._check(node)
            return None
        if isinstance(node, ir.Load):
            return self._load(node)
        if isinstance(node, ir.Leave):
            self._note()
        tests, result = self.tests, super().node(node)
        if self.tests > tests and not self.branches and not ir.ends(self.builder.block):
            self.passed = self._all_passed()
        return result

    # Tests

    def _test(self, holds: ir.Value) -> None:
        builder = self.builder
        self.tests += 1
        if not self.branches:
            self.passed = builder.op("and", self.passed, holds)
        elif holds is not ir.TRUE:
            with builder.when(builder.op("not", holds), ir.Unlikely):
                builder.assign(self.usual, ir.FALSE)
                builder.emit(ir.Leave(self.mapped[self.loop]))

    def _note(self) -> None:
        if self.passed is not self.noted:
            self.builder.assign(self.usual, self._all_passed())
            self.noted = self.passed

    def _all_passed(self) -> ir.Value:
        return self.builder.op("and", self.builder.read(self.usual), self.passed)

    def _promise(self, old: ir.Value, low: int, high: ir.Value) -> None:
        """Tell `narrow` what the check would have told it."""
        if not self.ends.moves_evenly(old):  # A load that is tested ahead must not rest on it.
            self.known[super().value(old)] = self.builder.op("within", self.value(old), low, high)

    def _check(self, node: ir.Check) -> None:
        self._test(self.value(condition := node.args[0]))
        if isinstance(condition, ir.Op) and condition.op == "lt" and condition.args[0].type.is_int:
            index, length = condition.args
            self.tested.update([index] * (not self.ends.moves_evenly(index)))
            self._promise(index, index.type.min, self.builder.op("sub", self.value(length), 1))

    def _index(self, node: ir.Index) -> ir.Value:
        builder, (index, length) = self.builder, self.values(node.args[:2])
        self.tested.add(node)
        if node in self.ends.wrapping or bounds(index)[1] < 0:
            index = builder.select(builder.op("lt", index, 0), builder.op("add", index, length), index)
            self._test(self._is_below(index, length))
            return builder.op("within", index, 0, builder.op("sub", length, 1))
        if (node, "tested") not in self.known:
            # One test serves `a[d]` and `a[d + 1]`.
            base, at = _apart(node.args[0])
            near = {
                other: step for other in self.following if (step := _beside(other, base, node)) is not None
            }
            low, high = min(near.values()), max(near.values())
            lowest, room = builder.op("add", index, low - at), builder.op("sub", length, high - low)
            self._test(self._is_below(lowest, room))
            self.known.update(((other, "tested"), ir.TRUE) for other in near)
        self._promise(node.args[0], 0, builder.op("sub", length, 1))
        return self.value(node.args[0])

    def _is_below(self, index: ir.Value, length: ir.Value) -> ir.Value:
        """Signed, for `narrow`. LLVM makes one comparison of it, once it sees that no length is negative."""
        builder = self.builder
        natural = settled_op(builder, "le", ir.const(index.type, 0), index)
        return builder.op("and", natural, settled_op(builder, "lt", index, builder.op("max", length, 0)))

    def _op(self, node: ir.Op) -> ir.Node | None:
        builder = self.builder
        number = next((arg for arg in node.args if arg in self.small), None)
        if number is not None and (_truncates(node) or _holds_if_small(node, number)):
            new = self.value(number)
            if (number, "small") not in self.known:
                self.known[number, "small"] = ir.TRUE
                self._test(builder.op("lt", builder.op("abs", new), _SMALL))
            if node.type is ir.BOOL:
                return ir.TRUE
            return builder.op("within", builder.cast(builder.cast(new, ir.I32), ir.I64), -_SMALL, _SMALL)
        if node.op in ("lt", "le") and node.args[0].type.is_int:
            return settled_op(builder, node.op, *self.values(node.args))
        return self.copy(node)

    # What must not happen after a failed one

    def _load(self, node: ir.Load) -> ir.Node | None:
        builder, offset = self.builder, self.value(node.args[0])
        passed = ir.TRUE if node in self.safe else self._gate(node)
        is_plain = node in self.tested and _has_span(node) and node.buffer not in self.written
        if passed is ir.TRUE or not is_plain:
            return load_if(builder, passed, node, offset)
        # It reads the array's start instead. The elements of a row share their choice.
        form = self.offsets[offset]
        key = node.buffer, passed, form.varying
        first = self.known.get((*key, "first"))
        step = -1 if first is None else form.constant - self.offsets[first].constant
        if not (0 <= step <= _MAX_APART and _row(node.buffer) is not _NO_ROW):
            self.known[key] = builder.select(passed, offset, ir.const(offset.type, 0))
            self.known[*key, "first"], step = offset, 0
        self.sizes[node.buffer] = max(self.sizes.get(node.buffer, 1), step + 1)
        return self.copy(node, (builder.op("add", self.known[key], step),))

    def _gate(self, load: ir.Load) -> ir.Value:
        if load not in self.misled:
            return self.passed
        if (self.passed, "all") not in self.known:
            self.known[self.passed, "all"] = self._all_passed()
        return self.known[self.passed, "all"]


def _carried(nodes: list[ir.Node]) -> set[ir.Node]:
    """What an earlier trip can mislead: what its integers lead to, and all that follows a test of that."""
    assigned = {node.var for node in nodes if isinstance(node, ir.Assign) and not node.var.type.is_float}
    found: set[ir.Node] = set()
    for position, node in enumerate(nodes):
        if (isinstance(node, ir.Read) and node.var in assigned) or not found.isdisjoint(node.args):
            found.add(node)
            if node.blocks or node.effects.fails:
                return found.union(nodes[position:])
    return found


_NO_ROW = ir.const(ir.I64, 1)


def _row(buffer: ir.Buffer) -> ir.Value:
    """How many adjacent elements it starts with."""
    rows = (extent for extent, stride in buffer.geometry if getattr(stride, "value", None) == 1)
    return next(rows, _NO_ROW)


def _has_span(load: ir.Load) -> bool:
    is_whole = load.type.size == load.buffer.element.size and load.args[0].type is ir.I64
    return is_whole and bool(load.buffer.geometry)


def _apart(index: ir.Value) -> tuple[ir.Value, int]:
    match index:
        case ir.Op(op="add", args=(base, ir.Const(value=step))) if abs(step) <= _MAX_APART:
            return base, step
    return index, 0


def _beside(node: ir.Node, base: ir.Value, first: ir.Index) -> int | None:
    """How far from `base` a node indexes the axis that `first` does."""
    if not isinstance(node, ir.Index) or node.args[1] is not first.args[1]:
        return None
    other, step = _apart(node.args[0])
    return step if other is base else None


def _truncates(node: ir.Node) -> bool:
    return isinstance(node, ir.Op) and (node.op, node.type) == ("cast", ir.I64) and node.args[0].type.is_float


def truncated_indices(nodes: list[ir.Node]) -> set[ir.Value]:
    """The floats whose integer parts lead to an offset."""
    wanted: set[object] = set()
    for node in reversed(nodes):
        if isinstance(node, ir.Load | ir.Index):
            wanted.add(node.args[0])
        elif node in wanted and getattr(node, "op", None) in _TO_INDEX:
            wanted.update(node.args)
        elif isinstance(node, ir.Read) and node in wanted:
            wanted.add(node.var)
        elif isinstance(node, ir.Assign) and node.var in wanted:
            wanted.add(node.args[0])
    return {node.args[0] for node in nodes if node in wanted and _truncates(node)}


def _holds_if_small(node: ir.Op, number: ir.Value) -> bool:
    match node:
        case ir.Op(op="eq", args=(a, b)):
            return a is b
        case ir.Op(op="lt" | "le", args=(ir.Const(value=low), b)):
            return b is number and low <= -_SMALL
        case ir.Op(op="lt" | "le", args=(a, ir.Const(value=high))):
            return a is number and high >= _SMALL
    return False
