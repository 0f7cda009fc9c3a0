"""Building IR, with constants folded and repeated operations shared as they are made."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from . import ops
from .core import Block, Node, Value, Var
from .fold import FALSE, TRUE, const, fold, is_oversized
from .nodes import Assign, Const, If, Op, Read
from .sites import Number, Position
from .types import BOOL, F64, Type

_N = TypeVar("_N", bound=Node)
_RESULTS = {
    **dict.fromkeys(ops.COMPARISONS | ops.OVERFLOW_TESTS, BOOL),
    **{op: result for op, (_, result) in ops.CONVERSIONS.items()},
}
_NEUTRAL = dict.fromkeys(("add", "sub", "or", "xor", "shl", "shr"), 0) | {"mul": 1, "floordiv": 1, "quot": 1}
_ABSORBING = {"mul": 0, "and": 0, "mod": 1, "rem": 1}
"""The second operands that make the result 0."""
_HAVE_RULES = {*_NEUTRAL, *_ABSORBING, "ne"}


class Builder:
    """Appends to `block`, giving each node `position`."""

    def __init__(self, block: Block | None = None) -> None:
        self.block: Block = [] if block is None else block
        self.position: Position | None = None
        self._visible: dict[tuple[object, ...], Op] = {}

    def emit(self, node: _N) -> _N:
        node.position = self.position
        self.block.append(node)
        return node

    def inside(self, block: Block) -> "_Inside":
        """Append to `block` for a while. It must be, or become, nested at the current point."""
        return _Inside(self, block)

    @contextlib.contextmanager
    def when(self, condition: Value, kind: type[If] = If) -> Iterator[If]:
        """Append to the first block of a new `If`."""
        branch = self.emit(kind(condition, [], []))
        with self.inside(branch.blocks[0]):
            yield branch

    def read(self, var: Var) -> Value:
        return self.emit(Read(var))

    def assign(self, var: Var, value: Value | Number) -> None:
        self.emit(Assign(var, value if isinstance(value, Value) else const(var.type, value)))

    def op(self, op: str, *operands: Value | Number, type: Type | None = None) -> Value:
        """An operation. A Python number takes the type of the last operand that is a value."""
        args: Any = operands
        for operand in operands:
            if not isinstance(operand, Value):
                args = _as_values(operands)
                break
        return self.apply(op, type or _RESULTS.get(op) or args[op == "select"].type, args)

    def apply(self, op: str, type: Type, args: tuple[Value, ...]) -> Value:
        """`op`, with nothing left to infer. Every pass comes here for most nodes, so it must be quick."""
        first, last = args[0], args[-1]
        if isinstance(first, Const):
            if op in ops.COMMUTATIVE:
                args, first, last = args[::-1], last, first
            if isinstance(first, Const) and isinstance(last, Const):
                is_constant = len(args) <= 2 or all(isinstance(arg, Const) for arg in args)
                if is_constant and (folded := fold(op, type, args)):  # type: ignore[arg-type]
                    return folded
        key = op, type, args
        if found := self._visible.get(key):
            return found
        may_simplify = first is last or op == "select" or (isinstance(last, Const) and not last.type.is_float)
        if may_simplify and (simpler := self._simplify(op, type, args)):
            return simpler
        node = self._visible[key] = Op(op, type, args)
        node.position = self.position
        self.block.append(node)
        return node

    def cast(self, value: Value, type: Type) -> Value:
        if value.type is type:
            return value
        return self.op("ne", value, 0) if type is BOOL else self.op("cast", value, type=type)

    def bitcast(self, value: Value, type: Type) -> Value:
        if value.type is type or not (value.type.is_float or type.is_float):
            return self.cast(value, type)
        if value.type.is_float and type.is_float:
            value = self.bitcast(value, type.unsigned)
        return self.op("bitcast", value, type=type)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.op("select", condition, then, otherwise)

    def shift(self, op: str, value: Value, count: Value) -> Value:
        """`shl` or `shr` by any count. One past the width, or a negative one, shifts everything out."""
        type = value.type
        unsigned = self.cast(count, type.unsigned)
        if op == "shr" and type.is_signed:
            return self.op(op, value, self.cast(self.op("min", unsigned, type.bits - 1), type))
        inside = self.op("lt", unsigned, type.bits)
        if inside is FALSE:
            return const(type, 0)
        shifted = self.op(op, value, self.op("and", self.cast(count, type), type.bits - 1))
        return self.select(inside, shifted, const(type, 0))

    def _simplify(self, op: str, type: Type, args: tuple[Value, ...]) -> Value | None:
        first, last = args[0], args[-1]
        if op == "select":
            return self._simplify_select(*args)
        if op == "cast":
            return self._simplify_cast(first, type)
        if op in ("not", "neg") and isinstance(first, Op) and first.op == op:
            return first.args[0]
        if len(args) != 2 or first.type.is_float:
            return None
        if first is last and op in ("eq", "le", "ne", "lt"):
            return TRUE if op in ("eq", "le") else FALSE
        if first is last and op in ("and", "or", "min", "max"):
            return first
        if not isinstance(last, Const) or is_oversized(last):
            return None
        if op in ops.UNBOUNDED:  # Only the rules that are the same at any width.
            op = op.removeprefix("int_") if last.value == 0 or op not in ("int_add", "int_sub") else op
        return self._simplify_with_constant(op, first, last.value)

    def _simplify_with_constant(self, op: str, value: Value, number: int) -> Value | None:
        if op not in _HAVE_RULES:
            return None
        ones = -1 if value.type.is_signed else value.type.max
        if number == (ones if op == "and" else _NEUTRAL.get(op)):
            return value
        if number == (ones if op == "or" else _ABSORBING.get(op)):
            return const(value.type, ones if op == "or" else 0)
        if op == "sub":
            return self.op("add", value, -number)
        inner = value.args if isinstance(value, Op) else ()
        if op == "add" and inner and value.op == "add" and isinstance(inner[1], Const):  # type: ignore[attr-defined]
            return self.op("add", inner[0], inner[1].value + number)
        if (op, number) == ("ne", 0) and inner and value.op == "cast" and inner[0].type is BOOL:  # type: ignore[attr-defined]
            return inner[0]
        return None

    def _simplify_select(self, condition: Value, then: Value, otherwise: Value) -> Value | None:
        if isinstance(condition, Const):
            return then if condition.value else otherwise
        if then is otherwise:
            return then
        if then.type is BOOL and isinstance(otherwise, Const):
            if otherwise.value:
                return self.op("or", self.op("not", condition), then)
            return self.op("and", condition, then)
        if then.type is BOOL and isinstance(then, Const) and then.value:
            return self.op("or", condition, otherwise)
        return None

    def _simplify_cast(self, value: Value, type: Type) -> Value | None:
        if value.type is type:
            return value
        if not isinstance(value, Op):
            return None
        if value.op == "select" and all(isinstance(arg, Const) for arg in value.args[1:]):
            return self.select(value.args[0], *(self.cast(arg, type) for arg in value.args[1:]))
        if value.op != "cast":
            return None
        source, middle = value.args[0].type, value.type
        if source.is_int and middle.is_int:
            exact = middle.min <= source.min and source.max <= middle.max
            exact = exact or (type.is_int and type.bits <= middle.bits)
        else:
            holds = middle is source.wide or (middle is F64 and source.size <= 4)
            exact = source is BOOL or (holds and type.is_float)
        return self.cast(value.args[0], type) if exact else None


class _Inside:
    def __init__(self, builder: Builder, block: Block) -> None:
        self._builder, self._block = builder, block

    def __enter__(self) -> Block:
        builder = self._builder
        self._outer, self._count, builder.block = builder.block, len(builder._visible), self._block
        return self._block

    def __exit__(self, *_: object) -> None:
        self._builder.block, visible = self._outer, self._builder._visible
        for _count in range(len(visible) - self._count):
            visible.popitem()


def _as_values(operands: tuple[Value | Number, ...]) -> tuple[Value, ...]:
    for operand in operands:
        if isinstance(operand, Value):
            type = operand.type
    return tuple([operand if isinstance(operand, Value) else const(type, operand) for operand in operands])
