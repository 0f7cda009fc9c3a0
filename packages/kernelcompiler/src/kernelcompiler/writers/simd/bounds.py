"""Bounds on integers, from how they are spelled."""

import itertools
import operator
from collections.abc import Callable

from ... import ir

_MAX_DEPTH = 12
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def bounds(value: ir.Value) -> tuple[int, int]:
    return _bounds(value, _MAX_DEPTH, {})


def _bounds(value: ir.Value, depth: int, known: dict[ir.Value, tuple[int, int]]) -> tuple[int, int]:
    if isinstance(value, ir.Const):
        return value.value, value.value
    if value not in known:
        known[value] = value.type.min, value.type.max
        if isinstance(value, ir.Op) and depth and value.args[-1].type.is_int:
            operands = [_bounds(arg, depth - 1, known) for arg in value.args if arg.type.is_int]
            found = _result(value.op, operands)
            if found and value.type.min <= found[0] <= found[1] <= value.type.max:
                known[value] = found
    return known[value]


def _result(op: str, operands: list[tuple[int, int]]) -> tuple[int, int] | None:
    """As if nothing wrapped."""
    first, last = operands[0], operands[-1]
    if op in _MONOTONIC:
        corners = list(itertools.starmap(_MONOTONIC[op], itertools.product(first, last)))
        return min(corners), max(corners)
    if op in ("cast", "select"):
        return min(first[0], last[0]), max(first[1], last[1])
    if op == "within":
        return max(first[0], operands[1][0]), min(first[1], last[1])
    if op in ("and", "mod") and last[0] > 0:
        return 0, last[1] - (op == "mod")
    return (0, first[1] >> last[0]) if op == "shr" and first[0] >= 0 <= last[0] else None
