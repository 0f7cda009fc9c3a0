"""`a[k] = a[k] op v`, where `a[k]` is a long array or is picked by indices, as an update of each element."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from . import calls, control, copying, expressions, gathers, indexing, operators, small
from .context import Context
from .values import Array, Constant, PyValue, kind_of

_Formula: TypeAlias = Callable[[PyValue, Sequence[PyValue]], PyValue]
"""Takes the old value and all the operands."""


def applies(cx: Context, target: ast.Subscript, node: ast.expr, has_loops: bool) -> bool:
    """A small array's update is kept whole as it is, unless its indices may repeat."""
    array, key = (
        control.dry_run(cx, functools.partial(expressions.evaluate, cx, part))
        for part in (target.value, target.slice)
    )
    if not (isinstance(array, Array) and key and (has_loops or gathers.is_advanced(key))):
        return False
    return any(place.buffer.may_race for place in array.places) and _is_update(cx, target, node)


def _is_update(cx: Context, target: ast.Subscript, node: ast.expr) -> bool:
    """Whether the value comes from the target itself, by operations on each element."""
    if ast.dump(node) == ast.dump(ast.Subscript(target.value, target.slice, ast.Load())):
        return True
    return any(_is_update(cx, target, part) for part in operands(cx, node))


def assign(cx: Context, target: ast.Subscript, node: ast.expr) -> None:
    """Its operands must have no effects, since they are all computed first."""
    given: list[PyValue] = []

    def formula(part: ast.expr) -> _Formula:
        if not _is_update(cx, target, part):
            given.append(small.as_operand(cx, expressions.evaluate(cx, part)))
            number = len(given) - 1
            return lambda old, values: values[number]
        inner = [formula(operand) for operand in operands(cx, part)]
        if isinstance(part, ast.BinOp):
            name = expressions.OPERATORS[type(part.op)]
            return lambda *args: operators.binary(cx, name, *(each(*args) for each in inner))
        if isinstance(part, ast.Call):
            function = expressions.evaluate(cx, part.func)
            return lambda *args: calls.call(cx, function, [each(*args) for each in inner])
        return lambda old, values: old

    compute = formula(node)
    array, key = expressions.evaluate(cx, target.value), expressions.evaluate(cx, target.slice)
    assert isinstance(array, Array)

    def combine(old: PyValue, *values: PyValue) -> PyValue:
        return compute(old, values)

    if gathers.is_advanced(key):
        return gathers.update(cx, array, key, given, combine)
    view, _ = indexing.select(cx, array, key)
    assert isinstance(view, Array)
    copying.update(cx, view, given, combine)


def operands(cx: Context, node: ast.expr) -> list[ast.expr]:
    """Of an operation that works element by element."""
    if isinstance(node, ast.BinOp):
        return [] if isinstance(node.op, ast.MatMult) else [node.left, node.right]
    if not isinstance(node, ast.Call) or node.keywords or ast.Starred in map(type, node.args):
        return []
    function = control.dry_run(cx, lambda: expressions.evaluate(cx, node.func))
    thing = function.value if isinstance(function, Constant) and not kind_of(function) else None
    is_ufunc = isinstance(thing, np.ufunc) and not thing.signature and thing.nin == len(node.args)
    return node.args if is_ufunc or (thing is np.where and len(node.args) == 3) else []
