"""Combining all the lanes of a team, for an `ir.Across`."""

import functools
import itertools
import math
from collections.abc import Sequence

from ... import ir
from ..llvm import Operand, constant
from .atomics import combine
from .code import VectorCode
from .masks import any_lane, every_lane


def fold_together(code: VectorCode, op: str, values: Sequence[Sequence[Operand]]) -> list[Operand]:
    """For each value, the lanes of all its parts, combined as a tree by one of `ops.FOLDS`."""
    type = values[0][0].type
    if type is ir.BOOL and op != "xor":
        test = any_lane if op == "or" else every_lane
        return [test(code, functools.reduce(functools.partial(code.op, op), parts)) for parts in values]
    lanes = values[0][0].lanes
    vectors, totals = [_joined(code, op, parts) for parts in values], []
    while vectors:
        count = min(1 << len(vectors).bit_length() - 1, lanes)
        totals += _transposing(code, op, vectors[:count])
        del vectors[:count]
    if op not in ("min", "max") or not type.is_float:
        return totals
    nans = fold_together(code, "or", [[code.op("ne", part, part) for part in parts] for parts in values])
    return [code.op("select", is_nan, constant(type, math.nan), total) for is_nan, total in zip(nans, totals)]


def _joined(code: VectorCode, op: str, parts: Sequence[Operand]) -> Operand:
    while len(parts) > 1:
        parts = [combine(code, op, a, b) for a, b in zip(parts[::2], parts[1::2])]
    return parts[0]


def _transposing(code: VectorCode, op: str, vectors: list[Operand]) -> list[Operand]:
    """Each step halves every value's run of lanes, and packs two vectors into one while there are several."""
    count, run = len(vectors), vectors[0].lanes
    while run > 1:
        run //= 2
        pairs = [*itertools.zip_longest(vectors[::2], vectors[1::2])]
        starts = range(0, vectors[0].lanes * min(len(vectors), 2), 2 * run)
        low = [start + k for start in starts for k in range(run)]
        high = [lane + run for lane in low]
        vectors = [combine(code, op, code.shuffle(a, b, low), code.shuffle(a, b, high)) for a, b in pairs]
    return [code.extract(vectors[0], lane) for lane in range(count)]
