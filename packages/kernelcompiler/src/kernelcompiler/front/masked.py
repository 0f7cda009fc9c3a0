"""`a[m] = f(b[m], c[m])` in a program, as one loop under the mask. No position is found, so nothing waits."""

import ast
import copy
from typing import Any

from ..recovery.syntax import all_nodes
from . import arrays, control, convert, copying, expressions, gathers, looped, operators, row_updates
from .context import Context
from .values import Array, Indices, kind_of


def assign(cx: Context, target: ast.expr, node: ast.expr, op: ast.operator | None = None) -> bool:
    """Whether it is such a statement. If so, it has been compiled. With `op`, it is an augmented one."""
    if not (cx.on_host and isinstance(target, ast.Subscript)) or isinstance(
        target.slice, ast.Tuple | ast.Slice
    ):
        return False
    picks: list[ast.Subscript] = []
    others: list[ast.expr] = []
    _sort(cx, node, ast.dump(target.slice), picks, others)
    if not picks or not all(_is_quiet(cx, part) for part in (target, *picks, *others)):
        return False
    parts = [target.slice, target.value, *(pick.value for pick in picks), *others]
    mask, *trial = (control.dry_run(cx, lambda part=part: expressions.evaluate(cx, part)) for part in parts)  # type: ignore[misc]
    count = len(picks) + 1
    if not (isinstance(mask, Array) and mask.kind.sort == "b" and mask.shape):
        return False
    are_alike = all(isinstance(each, Array) and len(each.shape) == len(mask.shape) for each in trial[:count])
    if not (are_alike and all(each and kind_of(each) for each in trial[count:])):
        return False
    mask, array, *values = (expressions.evaluate(cx, part) for part in parts)
    assert isinstance(array, Array) and isinstance(mask, Array)
    arrays.require_writeable(cx, array)
    for value in values[: len(picks)]:
        gathers.require_fit(cx, value, mask, 0)  # type: ignore[arg-type]
    sources = [value if value is array else copying.apart_from(cx, array, value) for value in values]

    def write(at: Indices) -> None:
        elements: list[Any] = [looped.load(cx, source, at, array.shape) for source in sources]
        given = map(ast.Constant, elements)
        replaced = {id(old): ast.copy_location(new, old) for old, new in zip((*picks, *others), given)}
        value = expressions.evaluate(cx, copy.deepcopy(node, replaced))
        if op:
            value = operators.combiner(cx, expressions.OPERATORS[type(op)], array)(
                arrays.load(cx, array, at), value
            )
        arrays.store(cx, array, at, convert.cast(cx, value, array.kind))

    gathers.write_where(cx, array, mask, write)
    return True


def _sort(cx: Context, node: ast.expr, mask: str, picks: list[ast.Subscript], others: list[ast.expr]) -> None:
    """Find the leaves of an element-wise expression."""
    if isinstance(node, ast.Subscript) and ast.dump(node.slice) == mask:
        picks.append(node)
    elif operands := _operands(cx, node):
        for operand in operands:
            _sort(cx, operand, mask, picks, others)
    elif not isinstance(node, ast.Constant):
        others.append(node)


def _operands(cx: Context, node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.UnaryOp) and not isinstance(node.op, ast.Not):
        return [node.operand]
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in expressions.OPERATORS:
        return [node.left, *node.comparators]
    return row_updates.operands(cx, node)


def _is_quiet(cx: Context, node: ast.expr) -> bool:
    """Whether it may be evaluated once in place of twice, and in any order."""
    parts = [*all_nodes(node)]
    calls = (part for part in parts if isinstance(part, ast.Call))
    return ast.NamedExpr not in map(type, parts) and all(_operands(cx, call) for call in calls)
