"""Operators and ufuncs on any numbers: those of `arithmetic`, and `Mixed` and `single` ones too."""

import enum
import functools
from collections.abc import Sequence

import numpy as np

from . import arithmetic, choices, comparisons, convert, kinds, mixed, single, times
from .cases import Dispatch, Loop, Run
from .context import Context
from .literals import Literals, constants_of
from .values import Constant, Maybe, Mixed, Number, PyValue, kind_of

_SAFE_WITH_ZERO = ("add", "multiply", "floor_divide", "remainder")
"""These cannot overflow if an operand is 0, so an int64's code serves a Python int too."""


def operate(cx: Context, name: str, *operands: PyValue) -> PyValue:
    if name == "invert" and _is_member(operands[0], enum.Flag):
        return choices.each(cx, lambda flag: Constant(~flag.value), choices.of_enum(cx, operands[0]))
    return _apply(cx, functools.partial(arithmetic.operate, cx, name), operands, getattr(np, name), True)


def ufunc(cx: Context, function: np.ufunc, *operands: PyValue) -> PyValue:
    return _apply(cx, functools.partial(arithmetic.ufunc, cx, function), operands, function, False)


def _apply(
    cx: Context, run: Run, operands: Sequence[PyValue], function: np.ufunc, is_operator: bool
) -> PyValue:
    if all(map(_is_plain, operands)):
        return run(*operands)
    found = [kind for operand in operands if (kind := kind_of(operand))]
    if len(found) < len(operands):
        return run(*map(mixed.merged, operands))  # It is refused.
    if times.among(*operands):
        return Dispatch(cx, run, operands).emit()
    compares = function.__name__ in comparisons.PYTHON
    if not compares and not (is_operator and all(kind.is_pythons for kind in found)):
        operands = [convert.promote(cx, x, kinds.INT64) if _is_member(x, enum.Enum) else x for x in operands]
    compute = functools.partial(single.compute, cx, run, is_operator)
    return _UfuncCall(cx, compute, single.prepared(cx, operands, compares), function, is_operator).emit()


def _is_plain(value: PyValue) -> bool:
    if not isinstance(value, Number):
        return True
    is_joined_int = value.literals and value.kind is kinds.INT
    return not (isinstance(value, Mixed) or value.kind is kinds.SINGLE or is_joined_int)


def _is_member(value: PyValue, cls: type) -> bool:
    """Whether it is one of an enum's on every path. NumPy takes that for an int64, and not for a weak int."""
    found = kind_of(value) is kinds.INT and Literals([value]).constants()
    if not found or not all(isinstance(each.value, cls) for each in found):
        return False
    return bool(constants_of(value))


class _UfuncCall(Dispatch):
    """Its cases share code where NumPy would run the same loop for them."""

    def __init__(
        self, cx: Context, run: Run, operands: Sequence[PyValue], function: np.ufunc, is_operator: bool
    ) -> None:
        super().__init__(cx, run, operands)
        self.function, self.name, self.is_operator = function, function.__name__, is_operator
        self.operands = [
            self._with_float_zero(x) if self._floats_zero(k) else x for k, x in enumerate(operands)
        ]

    def _floats_zero(self, position: int) -> bool:
        """Whether a 0 there is as good as 0.0. So a sum of float32 that starts from 0 stays float32 code."""
        value, other = self.operands[position], self.operands[-1 - position]
        if not isinstance(value, Mixed) or value.kind.sort != "f":
            return False
        if self.function.nin == 1:
            return arithmetic.resolve(self.function, (kinds.INT,)) == (kinds.FLOAT64, kinds.FLOAT64)
        scales = {"multiply": {kinds.FLOAT}, "divide": set() if position else {kinds.FLOAT, kinds.INT}}
        return isinstance(other, Number) and scales.get(self.name, set()).issuperset(mixed.kinds_of(other))

    def _with_float_zero(self, value: PyValue) -> PyValue:
        assert isinstance(value, Mixed)
        number = convert.cast(self.cx, value, value.kind)
        zero = number if value.kind.is_narrow_float else convert.cast(self.cx, number, kinds.FLOAT)
        found = [Maybe(zero, o.assigned) if _small_int(o.value) == 0 else o for o in value.options]
        return mixed.make(number, found)

    def loop(self, values: Sequence[PyValue]) -> Loop:
        found = tuple(convert.require_kind(self.cx, value) for value in values)
        if not self.is_operator or not all(kind.is_pythons for kind in found):
            found = tuple(kinds.INT64 if _is_member(x, enum.Enum) else kind for x, kind in zip(values, found))
        compares, sorts = self.name in comparisons.PYTHON, {kind.sort for kind in found}
        if self.function.nout > 1 or self.name.startswith("logical_"):
            return found
        if kinds.SINGLE in found and any(kind.type.is_short_float for kind in found):
            return found
        if compares and sorts <= {"b", "i"}:
            is_whole = all(x.kind.sort in "bi" for x in self.operands if isinstance(x, Mixed))
            return (None,) * len(found) if is_whole else found
        if self.is_operator and all(kind.weak for kind in found):
            is_exact = compares and any(kind_of(x) is kinds.INT and _small_int(x) is None for x in values)
            if "f" in sorts and "c" not in sorts and not is_exact:
                return (kinds.FLOAT64,) * len(found)
            if sorts == {"b"} and self.name.startswith("bitwise_"):
                return (kinds.NP_BOOL,) * len(found)
            if (
                sorts == {"i"}
                and self.name in _SAFE_WITH_ZERO
                and any(map(_is_empty_total, self.operands, values))
            ):
                return kinds.INT64, kinds.INT64
            return (kinds.INT,) * len(found) if sorts <= {"b", "i"} else found
        if compares:
            return (kinds.strong(functools.reduce(kinds.promote, found).dtype),) * len(found)
        return (arithmetic.resolve(self.function, found) or found)[: len(found)]

    def typed(self, result: Number, values: Sequence[PyValue]) -> PyValue:
        if result.kind is not kinds.INT:
            result = convert.cast(self.cx, result, kinds.strong(result.kind.dtype))
        return single.result(result, [convert.require_kind(self.cx, x) for x in values], self.is_operator)


def _is_empty_total(operand: PyValue, option: PyValue) -> bool:
    return isinstance(operand, Mixed) and operand.kind is kinds.INT64 and _small_int(option) == 0


def _small_int(value: PyValue) -> int | None:
    """A constant int that a float64 holds."""
    number = value.value if isinstance(value, Constant) else None
    return number if type(number) is int and abs(number) < 2**53 else None
