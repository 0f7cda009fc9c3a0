"""Constants and pure operations as C expressions."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ... import ir

TYPES = dict(zip(ir.Type, "bool char short int long uchar ushort uint ulong float double".split()))


class Precedence(IntEnum):
    """How tightly an expression holds together. Operators whose ranks are easily confused share one."""

    LOOSE = 0
    COMPARISON = 1
    SUM = 2
    PRODUCT = 3
    PREFIX = 4
    ATOM = 5


class Expression(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM
    unsigned: "Expression | None" = None
    """A `uint` or `ulong` with the same low bits, where that is simpler than a cast of `text`."""

    def at(self, precedence: int) -> str:
        """The text, for a place that needs at least this precedence."""
        return self.text if self.precedence >= precedence else f"({self.text})"


_ARITHMETIC = {"add": ("+", Precedence.SUM), "sub": ("-", Precedence.SUM), "mul": ("*", Precedence.PRODUCT)}
_DIVISIONS = {"div": "/", "quot": "/", "rem": "%"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
# `&&` and `||` keep an arbitrary second operand from mattering where the first decides.
_LOGICAL = {"and": "&&", "or": "||", "xor": "!="}
_FUNCTIONS = {"abs": "fabs", "mulhi": "mul_hi"}


def constant(type: ir.Type, value: ir.Number) -> Expression:
    if type is ir.BOOL:
        return Expression("true" if value else "false")
    if type.is_float:
        return _float(type, value)
    wide = _wide(type)
    unsigned = Expression(f"{value}u{'l' * (wide is ir.U64)}") if value >= 0 else None
    if type is wide and unsigned:
        return unsigned
    suffix = "l" * (type is ir.I64)
    if type.size >= 4 and value == type.min:  # Its magnitude is no literal of the type.
        return Expression(f"{value + 1}{suffix} - 1", Precedence.SUM)
    literal = Expression(f"{value}{suffix}", Precedence.PREFIX if value < 0 else Precedence.ATOM, unsigned)
    return cast(literal, type)._replace(unsigned=unsigned) if type.size < 4 else literal


def _float(type: ir.Type, value: ir.Number) -> Expression:
    number = type.dtype.type(value)
    if math.isfinite(value):  # NumPy prints the shortest digits that read back as the same bits.
        text = f"{number!s}{'f' * (type is ir.F32)}"
        return Expression(text, Precedence.PREFIX if text[0] == "-" else Precedence.ATOM)
    bits = int(number.view(type.unsigned.dtype))
    return Expression(f"as_{TYPES[type]}({bits:#x}u{'l' * (type is ir.F64)})")


def cast(value: Expression, type: ir.Type) -> Expression:
    return Expression(f"({TYPES[type]}){value.at(Precedence.PREFIX)}", Precedence.PREFIX)


def call(function: str, *args: Expression) -> Expression:
    return Expression(f"{function}({', '.join(arg.text for arg in args)})")


def negation(condition: Expression) -> Expression:
    return Expression(f"!{condition.at(Precedence.PREFIX)}", Precedence.PREFIX)


def repeats_operands(node: ir.Node) -> bool:
    """Whether `operation` spells an operand more than once."""
    return isinstance(node, ir.Op) and node.op == "abs" and node.type.is_signed


def operation(node: ir.Op, args: Sequence[Expression], exact: bool) -> Expression:
    """The expression has exactly the node's type, or is 0 or 1 for a bool. `exact`: it cannot overflow."""
    op, type = node.op, node.type
    if op in _COMPARISONS:
        return _infix(_COMPARISONS[op], args, Precedence.COMPARISON, Precedence.SUM)
    if op == "select":
        condition, then, otherwise = (arg.at(Precedence.COMPARISON) for arg in args)
        return _narrowed(Expression(f"{condition} ? {then} : {otherwise}", Precedence.LOOSE), type)
    if op == "cast":
        return cast(args[0], type)
    if op == "bitcast":
        return call(f"as_{TYPES[type]}", *args)
    if type is ir.BOOL:
        return (
            negation(*args) if op == "not" else _infix(_LOGICAL[op], args, Precedence.LOOSE, Precedence.SUM)
        )
    if type.is_int and op != "to_half":
        return _integer(op, type, args, exact)
    if op == "abs" and type is ir.F32:  # NVIDIA's driver takes `fabs(x) >= 0` to be true of NaN.
        return Expression(f"as_float(as_uint({args[0].text}) & 0x7fffffffu)")
    return _plain(op, args)


def _integer(op: str, type: ir.Type, args: Sequence[Expression], exact: bool) -> Expression:
    if op == "abs":  # Some drivers take the builtin's operand never to be the most negative one.
        if not type.is_signed:
            return args[0]
        value, negated = args[0].at(Precedence.SUM), _integer("neg", type, args, exact)
        return _narrowed(Expression(f"{value} < 0 ? {negated.text} : {value}", Precedence.LOOSE), type)
    overflows = op in _ARITHMETIC or op in ("neg", "shl")
    if overflows and type is not _wide(type) and not (exact and type.size >= 4):
        # Signed overflow is undefined, and C computes with the short types as signed ints.
        result = _plain(op, [arg.unsigned or cast(arg, _wide(type)) for arg in args])
        return cast(result, type)._replace(unsigned=result)
    return _narrowed(_plain(op, args), type)


def _plain(op: str, args: Sequence[Expression]) -> Expression:
    if op in _ARITHMETIC or op in _DIVISIONS:
        symbol, precedence = _ARITHMETIC.get(op) or (_DIVISIONS[op], Precedence.PRODUCT)
        return Expression(f"{args[0].at(precedence)} {symbol} {args[1].at(precedence + 1)}", precedence)
    if op in _BITWISE:
        return _infix(_BITWISE[op], args, Precedence.LOOSE, Precedence.PREFIX)
    if op in ("neg", "not"):
        return Expression(f"{'-' if op == 'neg' else '~'}{args[0].at(Precedence.ATOM)}", Precedence.PREFIX)
    return call(_FUNCTIONS.get(op, op), *args)


def _infix(
    symbol: str, args: Sequence[Expression], precedence: Precedence, operands: Precedence
) -> Expression:
    if symbol in ("&&", "||"):
        operands = Precedence.COMPARISON
    return Expression(f" {symbol} ".join(arg.at(operands) for arg in args), precedence)


def _narrowed(value: Expression, type: ir.Type) -> Expression:
    """Undo C's promotion of the short types."""
    return cast(value, type) if type.is_int and type.size < 4 else value


def _wide(type: ir.Type) -> ir.Type:
    return ir.U64 if type.size == 8 else ir.U32
