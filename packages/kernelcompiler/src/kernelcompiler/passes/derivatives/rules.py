"""The derivative of each operation. A rule gives one factor for each operand, so it serves both modes."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from ... import ir


class _Term:
    """A float in a formula. It is fetched only if the formula uses it, since fetching may cost a tape."""

    def __init__(self, builder: ir.Builder, fetch: Callable[[], ir.Value]) -> None:
        self.builder, self.fetch = builder, functools.cache(fetch)

    def apply(self, op: str, *operands: "_Term | float") -> "_Term":
        value = self.builder.op(op, *[x.fetch() if isinstance(x, _Term) else x for x in operands])
        return _Term(self.builder, lambda: value)

    def of(self, op: str) -> "_Term":
        return self.apply(op, self)

    def where(self, test: "_Term", then: Any, otherwise: Any) -> "_Term":
        """It gives its type to numbers."""
        options = (
            x.fetch() if isinstance(x, _Term) else ir.const(self.fetch().type, x) for x in (then, otherwise)
        )
        value = self.builder.select(test.fetch(), *options)
        return _Term(self.builder, lambda: value)

    def is_zero(self) -> "_Term":
        return self.apply("eq", self, 0)

    def __add__(self, other: Any) -> "_Term":
        return self.apply("add", self, other)

    def __sub__(self, other: Any) -> "_Term":
        return self.apply("sub", self, other)

    def __rsub__(self, other: Any) -> "_Term":
        return self.apply("sub", other, self)

    def __mul__(self, other: Any) -> "_Term":
        return self.apply("mul", self, other)

    def __truediv__(self, other: Any) -> "_Term":
        return self.apply("div", self, other)

    def __rtruediv__(self, other: Any) -> "_Term":
        return self.apply("div", other, self)

    def __neg__(self) -> "_Term":
        return self.of("neg")

    def __lt__(self, other: Any) -> "_Term":
        return self.apply("lt", self, other)

    __radd__, __rmul__ = __add__, __mul__


def _sign(x: _Term) -> _Term:
    return x.where(x.is_zero(), 0, x.apply("copysign", 1, x))


def _over(x: _Term, y: _Term) -> _Term:
    """0 where `y` is, as at the tip of a cone."""
    return x.where(y.is_zero(), 0, x / y)


def _digamma(x: _Term) -> _Term:
    """By reflection, eight steps of the recurrence, and Stirling's series."""
    is_left = x < 0.5
    z = x.where(is_left, 1 - x, x)
    steps, z = functools.reduce(_Term.__add__, [1 / (z + k) for k in range(8)]), z + 8
    w, series = 1 / (z * z), 1 / 12
    for factor in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = w * series + factor  # type: ignore[assignment]
    right = z.of("log") - 0.5 / z - w * series - steps
    return x.where(is_left, right - math.pi / ((x - x.of("rint")) * math.pi).of("tan"), right)


def _gaussian(x: _Term) -> _Term:
    return (-(x * x)).of("exp") * (2 / math.sqrt(math.pi))


def _of_base(r: _Term, x: _Term, y: _Term) -> _Term:
    # The exponent is guarded, and not the product, so that this has the right derivative by y at 0.
    is_flat = x.apply("and", x.is_zero(), y.is_zero())
    return y * x.apply("pow", x, y.where(is_flat, 1, y - 1))


def _radius(x: _Term, y: _Term) -> _Term:
    return x.apply("hypot", x, y)


def _wraps(r: _Term, x: _Term, y: _Term) -> _Term:
    return ((r - x) / y).of("rint")


_Factor: TypeAlias = Callable[..., _Term] | float | None
"""A function of the result and the operands, or a constant. None where there is no dependence."""

FACTORS: dict[str, tuple[_Factor, ...]] = {
    "add": (1, 1),
    "sub": (1, -1),
    "mul": (lambda r, x, y: y, lambda r, x, y: x),
    "neg": (-1,),
    "abs": (lambda r, x: _sign(x),),
    "div": (lambda r, x, y: 1 / y, lambda r, x, y: -(x * (1 / y)) * (1 / y)),
    "sqrt": (lambda r, x: 0.5 / r,),
    "fma": (lambda r, x, y, z: y, lambda r, x, y, z: x, 1),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), (None,)),
    "copysign": (lambda r, x, y: _sign(x) * y.apply("copysign", 1, y), None),
    "exp": (lambda r, x: r,),
    "exp2": (lambda r, x: r * math.log(2),),
    "expm1": (lambda r, x: x.of("exp"),),
    "log": (lambda r, x: 1 / x,),
    "log2": (lambda r, x: (1 / math.log(2)) / x,),
    "log10": (lambda r, x: (1 / math.log(10)) / x,),
    "log1p": (lambda r, x: 1 / (x + 1),),
    "cbrt": (lambda r, x: (1 / 3) / (r * r),),
    "sin": (lambda r, x: x.of("cos"),),
    "cos": (lambda r, x: -x.of("sin"),),
    "tan": (lambda r, x: r * r + 1,),
    "asin": (lambda r, x: 1 / ((1 - x) * (1 + x)).of("sqrt"),),
    "acos": (lambda r, x: -1 / ((1 - x) * (1 + x)).of("sqrt"),),
    "atan": (lambda r, x: 1 / (x * x + 1),),
    "sinh": (lambda r, x: x.of("cosh"),),
    "cosh": (lambda r, x: x.of("sinh"),),
    "tanh": (lambda r, x: (1 - r) * (1 + r),),
    "asinh": (lambda r, x: 1 / x.apply("hypot", x, 1),),
    "acosh": (lambda r, x: 1 / ((x - 1).of("sqrt") * (x + 1).of("sqrt")),),
    "atanh": (lambda r, x: 1 / ((1 - x) * (1 + x)),),
    "erf": (lambda r, x: _gaussian(x),),
    "erfc": (lambda r, x: -_gaussian(x),),
    "tgamma": (lambda r, x: r * _digamma(x),),
    "lgamma": (lambda r, x: _digamma(x),),
    "pow": (_of_base, lambda r, x, y: r * x.where(x.is_zero(), 1, x).of("log")),
    "atan2": (
        lambda r, y, x: _over(_over(x, _radius(x, y)), _radius(x, y)),
        lambda r, y, x: _over(_over(-y, _radius(x, y)), _radius(x, y)),
    ),
    "hypot": (lambda r, x, y: _over(x, r), lambda r, x, y: _over(y, r)),
    "fmod": (1, _wraps),
    "remainder": (1, _wraps),
    # `term` has these, which are no products.
    "ldexp": (1, None),
    "select": (None, 1, 1),
    "cast": (1,),
}
MADE_LATER = frozenset(("hardware_exp2", "hardware_saturate", *ir.ops.CONVERSIONS))
"""The operations on floats that only later passes make."""


def factors_of(node: ir.Node, level: int) -> tuple[_Factor, ...] | None:
    """For a node that only computes with floats. None if it has no rule."""
    if isinstance(node, ir.Follows):
        return (None, 1) if node.level == level else (1, None)
    if isinstance(node, ir.Extreme):
        return 1, 1
    return FACTORS.get("mul" if isinstance(node, ir.Scale) else getattr(node, "op", ""))


def term(
    builder: ir.Builder, node: Any, level: int, k: int, t: ir.Value, fetch: Callable[[ir.Value], ir.Value]
) -> ir.Value:
    """`t` times the derivative of a node by operand `k`. `fetch` gives the values of the original code."""
    op, factor = getattr(node, "op", ""), (factors_of(node, level) or ())[k]
    if op == "select" or isinstance(node, ir.Extreme):
        is_first = fetch(node.args[0]) if op == "select" else _is_first(builder, op, *map(fetch, node.args))
        options = t, ir.const(t.type, 0)
        return builder.select(is_first, *options[:: 1 if k == (op == "select") else -1])
    if op == "ldexp":
        return builder.op(op, t, fetch(node.args[1]))
    if not callable(factor):
        return t if factor == 1 else builder.op("neg", t)

    def lazily(value: ir.Value) -> _Term:
        return _Term(builder, lambda: builder.cast(fetch(value), t.type))

    value = factor(*map(lazily, (node, *node.args))).fetch()
    if isinstance(node, ir.Scale) and k == 1:  # What was 0 stays 0, whatever this factor does.
        return _both(builder, value, t)
    return scaled(builder, t, value)


def _both(builder: ir.Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """A product that is 0 where either is."""
    is_lost = builder.op(
        "and", builder.op("eq", b, 0), builder.op("not", builder.op("lt", builder.op("abs", a), math.inf))
    )
    return scaled(builder, builder.select(is_lost, ir.const(a.type, 0), a), b)


def scaled(builder: ir.Builder, t: ir.Value, factor: ir.Value) -> ir.Value:
    if isinstance(factor, ir.Const) and math.isfinite(factor.value):
        return builder.op("mul", t, factor)
    return builder.emit(ir.Scale(t, factor))


def _is_first(builder: ir.Builder, op: str, a: ir.Value, b: ir.Value) -> ir.Value:
    is_ahead = builder.op("le", *((a, b) if op == "min" else (b, a)))
    return builder.op("or", is_ahead, builder.op("ne", a, a))
