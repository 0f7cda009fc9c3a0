"""Automatic specialisation: working out at compile time a value that is known at launch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .. import ir
from ..ir.fold import fold
from ..signature import Pinned, Source
from . import convert, host, structs
from .context import Context, NotStatic
from .values import Captured, Constant, Mixed, Number, PyFunction, PyValue, Span, Struct, Tuple, describe

_MAX_STEPS = 20_000
_NUMPY_NAMES = {
    "pow": "power",
    **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
}


class Known(NamedTuple):
    const: ir.Const
    sources: frozenset[Source]


def peek(cx: Context, value: ir.Value) -> Known | None:
    """What `value` is in this launch, if it is the same for all items. Nothing is specialised yet."""
    return _Evaluator(cx).value(value)


def nominal(cx: Context, value: ir.Value) -> Known | None:
    """As `peek`, supposing that no slice is cut short. Whoever relies on it must check it."""
    return peek(cx, value) or _Evaluator(cx, cx.nominal_lengths).value(value)


def common_length(cx: Context, lengths: Iterable[ir.Value]) -> Known | None:
    """The nominal length that all these have in this launch, if they have one."""
    found = [nominal(cx, length) for length in lengths]
    if not (first := found[0]) or not all(known and known.const is first.const for known in found):
        return None
    return Known(first.const, frozenset().union(*(known.sources for known in found if known)))


def require_nominal(cx: Context, value: ir.Value, expected: ir.Value, what: str) -> None:
    if cx.checked or cx.debugging:
        message = f"a slice runs past the end of its array, so {what} is ", value, " and not ", expected
        cx.check(cx.op("eq", value, expected), IndexError, *message)


def pin(cx: Context, known: Known) -> Any:
    for source in sorted(known.sources, key=str):
        cx.example.pin(source)
    return known.const.value


def _guard_answer(cx: Context, test: ir.Value) -> bool:
    """For a launch's int and a bound that are compared, guard only on which side of that it lies."""
    if not (isinstance(test, ir.Op) and test.op in ir.ops.COMPARISONS and test.args[0].type is ir.I64):
        return False
    for is_right, (number, other) in enumerate((test.args, test.args[::-1])):
        if isinstance(number, ir.Param) and (known := peek(cx, other)):
            source, bound = cx.example.as_int(number.source), pin(cx, known)
            steps = (0, 1) if test.op in ("eq", "ne") else (int((test.op == "le") != is_right),)
            for step in steps:
                cx.example.at_least(source, bound + step)
            return True
    return False


def constant(cx: Context, value: ir.Value, what: str, hint: str = "") -> Any:
    known = peek(cx, value)
    if known and _guard_answer(cx, value):
        return known.const.value
    if known is None and (known := nominal(cx, value)):
        require_nominal(cx, value, known.const, what)
    if known is None:
        raise NotStatic(
            cx.error(
                f"{what} must be known when the kernel is launched",
                "It can come from arguments, shapes, captured values and the group size, "
                f"but not from an index or from the contents of an array. {hint}".rstrip(),
            )
        )
    return pin(cx, known)


def frozen(cx: Context, value: PyValue, what: str) -> PyValue:
    """`value` with every number in it made a constant."""
    match value:
        case Captured():
            return Constant(cx.example.pin(value.source))
        case Number():
            return host.lift(cx, to_object(cx, value, what))
        case Tuple():
            return Tuple(tuple(frozen(cx, item, what) for item in value.items), value.cls)
        case Span():
            return Span(value.cls, tuple(frozen(cx, item, what) for item in value.items))
        case Struct() if value.origin:
            return host.wrap(cx, value.origin._replace(static=True))
        case Struct():
            fields = {name: frozen(cx, item, what) for name, item in structs.fields(cx, value).items()}
            return Struct(value.cls, fields, frozen="it is a compile-time value")
    return value


def to_object(cx: Context, value: PyValue, what: str) -> Any:
    """The host's object for a value that must be known to compile."""
    match value:
        case Constant():
            return value.value
        case Captured():
            return cx.example.pin(value.source)
        case Mixed() if all(peek(cx, option.assigned) for option in value.options):
            taken = next(option for option in value.options if constant(cx, option.assigned, what))
            return to_object(cx, taken.value, what)
        case Number():
            parts = [constant(cx, part, what) for part in value.parts]
            return value.kind.scalar(complex(*parts) if len(parts) == 2 else parts[0])
        case Tuple():
            items = [to_object(cx, item, what) for item in value.items]
            return items if value.cls is list else tuple.__new__(value.cls, items)
        case Span():
            return value.cls(*(to_object(cx, item, what) for item in value.items))
        case PyFunction() if value.parent is None:
            function, origin = value.host
            host.guard(cx, origin, "is", Pinned(function))
            return function
    raise cx.error(f"{what} must be a compile-time value, not {describe(value)}")


def to_int(cx: Context, value: PyValue, what: str) -> int:
    result = to_object(cx, value, what)
    if not isinstance(result, int | np.integer):
        raise cx.error(f"{what} must be an integer, not {describe(value)}")
    return int(result)


def to_shape(cx: Context, value: PyValue, what: str) -> tuple[int, ...]:
    return tuple(to_int(cx, item, what) for item in (value.items if isinstance(value, Tuple) else (value,)))


def to_dtype(cx: Context, value: PyValue) -> np.dtype[Any]:
    thing = to_object(cx, value, "a dtype")
    try:
        dtype = ki.as_dtype(thing)
    except (TypeError, ValueError):
        raise cx.error(f"{thing!r} is not a dtype", "Name one, as in np.float32 or a.dtype.") from None
    if not dtype.names:
        convert.require_numeric(cx, dtype)
    return dtype


class _NotKnown(Exception):
    pass


class _Evaluator:
    """Runs the part of the IR that a value depends on. None stands for what differs between items."""

    def __init__(self, cx: Context, supposed: Mapping[ir.Value, Known] = {}) -> None:
        self.cx, self.supposed = cx, supposed
        self.values: dict[ir.Value, Known | None] = {}
        self.vars: dict[ir.Var, Known | None] = {}
        self.control: frozenset[Source] = frozenset()
        self.steps = 0

    def value(self, value: ir.Value) -> Known | None:
        if isinstance(value, ir.Const):
            return Known(value, frozenset())
        if value not in self.values:
            self.values[value] = self._compute(value)
        return self.values[value] or self.supposed.get(value)

    def _compute(self, value: ir.Value) -> Known | None:
        if isinstance(value, ir.Param):
            return Known(ir.const(value.type, self.cx.example[value.source]), frozenset([value.source]))
        if isinstance(value, ir.Op):
            return self._op(value)
        if isinstance(value, ir.Read) and value in self.cx.definitions:
            try:
                self._block(self.cx.definitions[value])
            except _NotKnown:
                return None
            return self.vars.get(value.var)
        return None

    def _op(self, node: ir.Op) -> Known | None:
        operands = []
        for arg in node.args:
            if (known := self.value(arg)) is None:
                return None
            operands.append(known)
        consts = [known.const for known in operands]
        if node.op == "select":
            result: ir.Const | None = consts[1 if consts[0].value else 2]
        elif function := node.op in ir.ops.MATH and _math_function(node.op):
            with np.errstate(all="ignore"):
                result = ir.const(node.type, function(*(const.value for const in consts)))
        else:
            result = fold(node.op, node.type, consts)
        return Known(result, frozenset().union(*(known.sources for known in operands))) if result else None

    def _block(self, block: Sequence[ir.Node]) -> ir.Node | None:
        """Returns the target of a `Leave` that ended it."""
        for node in block:
            self.steps += 1
            if self.steps > _MAX_STEPS:
                raise _NotKnown
            if isinstance(node, ir.Leave):
                return node.target
            if isinstance(node, ir.Assign):
                known = self.value(node.args[0])
                self.vars[node.var] = known and Known(known.const, known.sources | self.control)
            elif isinstance(node, ir.Read) and node.var in self.vars:
                self.values[node] = self.vars[node.var]
            elif isinstance(node, ir.Op):
                self.values[node] = self._op(node)
            elif node.blocks and (target := self._construct(node)) not in (None, node):
                return target
        return None

    def _construct(self, node: ir.Node) -> ir.Node | None:
        operands = [known for arg in node.args if (known := self.value(arg))]
        if len(operands) < len(node.args):
            self._forget(node)
            return None
        self.control = self.control.union(*(known.sources for known in operands))
        if isinstance(node, ir.If | ir.Scope):
            return self._block(node.blocks[1 if operands and not operands[0].const.value else 0])
        for count in range(*[known.const.value for known in operands] or [_MAX_STEPS]):
            self.steps += 1
            if isinstance(node, ir.For):
                self.values[node] = Known(ir.const(node.type, count), self.control)
            if target := self._block(node.blocks[0]):
                return target
            if self.steps > _MAX_STEPS:
                raise _NotKnown
        return None

    def _forget(self, node: ir.Node) -> None:
        inside = set(ir.walk([node]))
        for inner in inside:
            if isinstance(inner, ir.Leave) and inner.target not in inside:
                raise _NotKnown
            if isinstance(inner, ir.Assign):
                self.vars[inner.var] = None


def _math_function(op: str) -> Any:
    if op == "remainder":  # NumPy's is another function.
        return lambda a, b: math.remainder(a, b) if b and math.isfinite(a) else math.nan
    return getattr(np, _NUMPY_NAMES.get(op, op), None)
