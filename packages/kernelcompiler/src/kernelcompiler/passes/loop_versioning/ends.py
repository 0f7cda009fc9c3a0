"""Testing, ahead of a loop, what each trip would check: a number that moves evenly stays between its ends."""

import itertools

from ... import ir
from ...analysis.intervals import bounds, widens
from ..simplify.load_licm import load_if

_MAX_DEPTH = 8


def settled_op(builder: ir.Builder, op: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """`lt` or `le` of integers, or a constant if their spelling decides it."""
    (least, most), (low, high), gap = bounds(a), bounds(b), op == "lt"
    return ir.TRUE if most + gap <= low else ir.FALSE if least + gap > high else builder.op(op, a, b)


class EndTests:
    """Emits its tests at the rewriter's current point, which is just ahead of the loop."""

    def __init__(self, rewriter: ir.Rewriter, loop: ir.Node, summary: ir.Summary, distinct: bool) -> None:
        self.rewriter, self.builder, self.loop = rewriter, rewriter.builder, loop
        self.limits = rewriter.values(loop.args)
        self.nodes = nodes = list(ir.walk(loop.blocks[0]))
        self.inside = set(nodes)
        self.settled: set[ir.Node] = set()
        """The checks that hold if the tests do."""
        self.wrapping: set[ir.Node] = set()
        """Each `Index` that is sure to be negative in some trip."""
        self.limits_trips = False
        """Whether the tests allow no more trips than some array has elements."""
        self.loaded: dict[ir.Node, ir.Value] = {}
        """The invariant loads that the tests have needed."""
        self._steady: set[ir.Node] = set()
        """The loads that could be made ahead, if their offsets are invariant."""
        self._always: dict[ir.Value, None] = {}
        self._if_it_runs: dict[ir.Value, None] = {}
        # What an item may never get to can be out of range in any launch, and would keep it on the slow path.
        before = itertools.takewhile(lambda node: not self._leaves(node), nodes)
        self._sure = set(loop.blocks[0]).intersection(before)
        self.runs_out = isinstance(loop, ir.For) and not any(map(self._leaves, nodes))
        """Whether only its counter or a failure ends it."""
        self.left: list[ir.Node] = []
        """The checks that are not settled."""
        is_apart = distinct or not any(buffer.source for buffer in summary.written)
        for node in nodes:
            if node.effects.fails and not self._settle(node):
                self.left.append(node)
            elif isinstance(node, ir.Load) and node in self._sure and node.buffer.source and not self.left:
                if is_apart and node.buffer not in summary.written and not summary.effects.synchronises:
                    self._steady.add(node)

    def _leaves(self, node: ir.Node) -> bool:
        return node.effects.returns or (isinstance(node, ir.Leave) and node.target not in self.inside)

    def condition(self) -> ir.Value:
        op = self.builder.op
        result: ir.Value = ir.TRUE
        for test in self._if_it_runs:
            result = op("and", result, test)
        if self.limits:
            result = op("or", result, settled_op(self.builder, "le", *self.limits[::-1]))
        for test in self._always:
            result = op("and", result, test)
        return result

    def require(self, test: ir.Value) -> None:
        self._always[test] = None

    def _settle(self, check: ir.Node) -> bool:
        """Take a check over, if it can be tested ahead."""
        if check not in self._sure:
            return False
        if isinstance(check, ir.Index):
            index, length = check.args[:2]
            parts = [("le", ir.const(index.type, 0), index), ("lt", index, length)]
        elif isinstance(check, ir.Check):
            parts = _comparisons(check.args[0])
        else:
            return False
        if all(self._is_testable(*part) for part in parts):
            if self._add([test for part in parts for test in self._tests(*part)]):
                self.settled.add(check)
                self.limits_trips |= any(self._step(_unwidened(a)) and _is_extent(b) for _, a, b in parts)
            else:
                self.wrapping.add(check)
        return check in self.settled

    def keep_between(self, node: ir.Node, value: ir.Value, low: ir.Value, high: ir.Value) -> bool:
        """Whether the tests can show that, and now do, of a node's operand. The bounds are new values."""
        parts = [("le", low, value), ("le", value, high)]
        is_testable = node in self._sure and all(self._is_testable(*part) for part in parts)
        is_testable = is_testable and not _has_promise(value, _MAX_DEPTH)
        return is_testable and self._add([test for part in parts for test in self._tests(*part)])

    def moves_evenly(self, value: ir.Value) -> bool:
        return self._step(_unwidened(value)) is not None

    def _trips_at_most(self, most: int) -> tuple[ir.Value, bool]:
        start, stop = self.limits
        if bounds(stop)[1] - bounds(start)[0] <= most:
            return ir.TRUE, True
        builder = self.builder
        if isinstance(start, ir.Const) and start.value + most <= start.type.max:
            return builder.op("le", stop, start.value + most), True
        return builder.op(
            "le", builder.cast(builder.op("sub", stop, start), start.type.unsigned), most
        ), False

    def require_few_trips(self, most: int) -> None:
        self._add([self._trips_at_most(most)])

    def _add(self, tests: list[tuple[ir.Value, bool]]) -> bool:
        """Each comes with whether a loop that has no trips would usually pass it too."""
        if any(test is ir.FALSE for test, _ in tests):
            return False
        for test, is_always in tests:
            (self._always if is_always else self._if_it_runs)[test] = None
        return True

    def _is_testable(self, op: str, a: ir.Value, b: ir.Value) -> bool:
        steps = [self._step(_unwidened(side)) for side in (a, b)]
        return None not in steps and (
            steps == [0, 0] or (0 in steps and self.runs_out and op in ("lt", "le"))
        )

    def _tests(self, op: str, a: ir.Value, b: ir.Value) -> list[tuple[ir.Value, bool]]:
        builder = self.builder
        moving = next((side for side in (a, b) if self._step(_unwidened(side))), None)
        if moving is None:
            a, b = self._ahead(a), self._ahead(b)
            test = settled_op(builder, op, a, b) if a.type.is_int else builder.op(op, a, b)
            return [(test, False)]
        (start, stop), inner = self.limits, _unwidened(moving)
        if inner is self.loop:
            if moving is b:
                return [(settled_op(builder, op, self._ahead(a), self._ahead(b, start)), True)]
            if op == "lt":
                return [(settled_op(builder, "le", self._ahead(a, stop), self._ahead(b)), True)]
        step = self._step(inner)
        assert step
        ends = [self._ahead(moving, counter) for counter in (start, builder.op("sub", stop, 1))]
        low, high = ends if step > 0 else ends[::-1]
        sides = (high, self._ahead(b)) if moving is a else (self._ahead(a), low)
        # It has not wrapped on the way if its ends are in order, and less than its type's size apart.
        return [
            (settled_op(builder, op, *sides), False),
            (settled_op(builder, "le", low, high), False),
            self._trips_at_most((1 << inner.type.bits) // abs(step)),
        ]

    def _ahead(self, value: ir.Value, counter: ir.Value = ir.FALSE) -> ir.Value:
        """What a value that has a step comes to for the given counter."""
        if value not in self.inside:
            return counter if value is self.loop else self.rewriter.value(value)
        if value in self.loaded:
            return self.loaded[value]
        builder, first = self.builder, self._ahead(value.args[0], counter)
        if isinstance(value, ir.Load):
            runs = builder.op("lt", *self.limits) if self.limits else ir.TRUE
            self.loaded[value] = load_if(builder, builder.op("and", runs, self.condition()), value, first)
            return self.loaded[value]
        if not isinstance(value, ir.Op) or value.op == "within":
            return first
        return builder.op(
            value.op, first, *(self._ahead(x, counter) for x in value.args[1:]), type=value.type
        )

    def _step(self, value: ir.Value, depth: int = _MAX_DEPTH) -> int | None:
        """What each trip adds, modulo the size of the value's type. 0 only for an invariant."""
        if value not in self.inside:
            return int(value is self.loop)
        if depth and value in self.settled:
            return self._step(value.args[0], depth - 1)
        if depth and value in self._steady:
            return 0 if self._step(value.args[0], depth - 1) == 0 else None
        if not (isinstance(value, ir.Op) and depth):
            return None
        steps = [self._step(arg, depth - 1) for arg in value.args]
        if None in steps or not any(steps):
            return None if None in steps else 0
        match value.op, steps, value.args:
            case "add", [int(a), int(b)], _:
                return a + b or None
            case "sub", [int(a), int(b)], _:
                return a - b or None
            case "neg", [int(a)], _:
                return -a
            case "mul", [int(a), 0], (_, ir.Const(value=factor)):
                return a * factor or None
            case "within", [a, 0, 0], _:
                return a
            case "cast", [a], (operand,) if value.type.is_int:
                return a if operand is self.loop or value.type.bits <= operand.type.bits else None
        return None


def _is_extent(value: ir.Value) -> bool:
    return isinstance(value, ir.Param) and value.source.kind == "extent"


def _has_promise(value: ir.Value, depth: int) -> bool:
    """Whether it may rest on a `within`, which holds only if the checks before it did."""
    if not isinstance(value, ir.Op | ir.Index):
        return False
    operands = value.args if isinstance(value, ir.Op) else value.args[:1]
    is_promise = getattr(value, "op", None) == "within"
    return not depth or is_promise or any(_has_promise(arg, depth - 1) for arg in operands)


def _unwidened(value: ir.Value) -> ir.Value:
    return value.args[0] if widens(value) else value


def _comparisons(condition: ir.Value) -> list[tuple[str, ir.Value, ir.Value]]:
    match condition:
        case ir.Op(op="and", args=(ir.Op(op="lt" | "le") as a, ir.Op(op="lt" | "le") as b)):
            return [*_comparisons(a), *_comparisons(b)]
        case ir.Op(op="lt" | "le" as op, args=(a, b)):
            return [(op, a, b)]
    return [("eq", condition, ir.TRUE)]
