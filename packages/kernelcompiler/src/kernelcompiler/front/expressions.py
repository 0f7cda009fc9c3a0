"""Expressions. Syntax that has no function here is refused."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from .. import ir
from . import (
    attributes,
    calls,
    choices,
    control,
    convert,
    dicts,
    functions,
    host,
    kinds,
    lists,
    mixed,
    names,
    operators,
    sequences,
    subscripts,
    text,
    totals,
)
from .context import Context
from .scopes import FunctionNode
from .values import (
    NONE,
    Choice,
    Constant,
    GenExpr,
    Keywords,
    Mixed,
    Native,
    Partial,
    PyFunction,
    PyValue,
    Span,
    Tuple,
    kind_of,
    python_type,
    tuple_of,
)

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}
_REFUSED: dict[type, tuple[str, str]] = {
    **dict.fromkeys(
        (ast.Dict, ast.DictComp),
        ("making a dict", "Use a dataclass or a NamedTuple, or make it before the launch."),
    ),
    **dict.fromkeys((ast.Set, ast.SetComp), ("a set", "Use a tuple.")),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), ("yield", "Return a tuple, or a generator expression.")),
}


def evaluate(cx: Context, node: ast.expr) -> PyValue:
    position = cx.builder.position
    cx.locate(node)
    handler = _HANDLERS.get(type(node))
    if handler is None:
        what, hint = _REFUSED.get(type(node), (f"this expression ({type(node).__name__})", ""))
        raise cx.error(f"{what} cannot be used in a kernel", hint)
    value = handler(cx, node)
    cx.builder.position = position
    return value


def condition(cx: Context, node: ast.expr) -> ir.Value:
    """The truth of an expression. Its operands need no common type, as they would if its value were used."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return cx.op("not", condition(cx, node.operand))
    if isinstance(node, ast.BoolOp):
        tests = [lambda part=part: operators.boolean(condition(cx, part)) for part in node.values]
        return operators.truth(cx, _short_circuit(cx, isinstance(node.op, ast.And), tests))
    value, position = evaluate(cx, node), cx.builder.position
    cx.locate(node)
    result = operators.truth(cx, value)
    cx.builder.position = position
    return result


def spread(cx: Context, nodes: Sequence[ast.expr]) -> list[PyValue]:
    """The values of a list of expressions, some of them starred."""
    values: list[PyValue] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += sequences.items(cx, evaluate(cx, node.value))
        else:
            values.append(evaluate(cx, node))
    return values


def binary(cx: Context, node: ast.BinOp | ast.AugAssign, left: PyValue, right: PyValue) -> PyValue:
    if choices.among(left, right):
        return choices.apply(cx, lambda a, b: binary(cx, node, a, b), left, right)
    name, side = OPERATORS[type(node.op)], cx.frame.definition.totals.get(node)
    if side is not None and (total := totals.add(cx, name, side, left, right)):
        return total
    return (operators.in_place if isinstance(node, ast.AugAssign) else operators.binary)(
        cx, name, left, right
    )


def function(cx: Context, node: FunctionNode) -> PyValue:
    definition, arguments = cx.frame.definition.inner(node), node.args
    pairs = [
        *zip(
            definition.positional[len(definition.positional) - len(arguments.defaults) :], arguments.defaults
        ),
        *zip(definition.keyword_only, arguments.kw_defaults),
    ]
    defaults = {name: evaluate(cx, default) for name, default in pairs if default}
    return PyFunction(definition, cx.frame.host, cx.frame, defaults)


def _short_circuit(cx: Context, is_and: bool, operands: Sequence[Callable[[], PyValue]]) -> PyValue:
    first = operands[0]()
    if len(operands) == 1:
        return first
    rest: list[PyValue] = []

    def go_on() -> PyValue:
        rest.append(_short_circuit(cx, is_and, operands[1:]))
        return rest[0]

    test = operators.truth(cx, first)
    paths = [go_on, lambda: choices.assuming(cx, first, test, not is_and)]
    result = control.branch_value(cx, test, *(paths if is_and else reversed(paths)))
    # So that what `i > 0 and bias is not None` guards is not compiled when there is no bias.
    kind = kind_of(result)
    if kind in (kinds.BOOL, kinds.NP_BOOL) and rest and _is_known(rest[0], not is_and):
        if not isinstance(result, Mixed):
            return rest[0] if kind is kind_of(rest[0]) else convert.cast(cx, rest[0], kinds.NP_BOOL)
        return mixed.with_merged(cx, result, convert.cast(cx, rest[0], kind))
    return result


def _is_known(value: PyValue, truth: bool) -> bool:
    known = getattr(value, "value", None)
    return known is truth or known is ir.const(ir.BOOL, truth)


def _bool_op(cx: Context, node: ast.BoolOp) -> PyValue:
    operands = [lambda part=part: evaluate(cx, part) for part in node.values]
    return _short_circuit(cx, isinstance(node.op, ast.And), operands)


def _compare(cx: Context, node: ast.Compare) -> PyValue:
    values = [evaluate(cx, node.left)]

    def link(position: int) -> PyValue:
        op, operand = node.ops[position], node.comparators[position]
        if isinstance(operand, ast.Set) and isinstance(op, ast.In | ast.NotIn):
            right: PyValue = tuple_of(spread(cx, operand.elts))
        else:
            right = evaluate(cx, operand)
        left = values[position]
        values.append(right)
        if type(op) in OPERATORS:
            return operators.binary(cx, OPERATORS[type(op)], left, right)
        if isinstance(op, ast.Is | ast.IsNot):
            result = operators.identical(cx, left, right)
        else:
            result = operators.contains(cx, right, left)
        return (
            result
            if isinstance(op, ast.Is | ast.In)
            else operators.boolean(cx.op("not", operators.truth(cx, result)))
        )

    return _short_circuit(cx, True, [lambda k=k: link(k) for k in range(len(node.ops))])


def _unary(cx: Context, node: ast.UnaryOp) -> PyValue:
    if isinstance(node.op, ast.Not):
        return operators.boolean(condition(cx, node))
    return operators.unary(cx, OPERATORS[type(node.op)], evaluate(cx, node.operand))


def _conditional(cx: Context, node: ast.IfExp) -> PyValue:
    test = condition(cx, node.test)
    return control.branch_value(cx, test, lambda: evaluate(cx, node.body), lambda: evaluate(cx, node.orelse))


def arguments(cx: Context, node: ast.Call) -> tuple[list[PyValue], dict[str, PyValue]]:
    args = spread(cx, node.args)
    keywords: dict[str, PyValue] = {}
    for keyword in node.keywords:
        value = evaluate(cx, keyword.value)
        given = {keyword.arg: value} if keyword.arg else _unpacked(cx, value)
        if given is None or given.keys() & keywords.keys():
            raise cx.error(
                "** needs a function's own **keywords or a dict of strings, with no name twice",
                "Name each argument.",
            )
        keywords |= given
    return args, keywords


def _unpacked(cx: Context, value: PyValue) -> dict[str, PyValue] | None:
    return value.given if isinstance(value, Keywords) else dicts.passed(cx, value)


def _attribute(cx: Context, node: ast.Attribute) -> PyValue:
    value, name = evaluate(cx, node.value), node.attr
    if not isinstance(value, Mixed):
        return attributes.get(cx, value, name)
    if not hasattr(mixed.one_kind(value).python_type, name):
        return attributes.get(cx, Choice(value.options), name)
    # A Python number lacks most of NumPy's attributes, and then has those of the other paths.
    if handler := functions.method_for(name):
        return Partial(Native(name, handler), (value,))
    having = tuple(option for option in value.options if hasattr(python_type(option.value), name))
    return choices.each(cx, lambda option: attributes.get(cx, option, name), Choice(having))


def _named(cx: Context, node: ast.NamedExpr) -> PyValue:
    value = evaluate(cx, node.value)
    names.store(cx, node.target.id, value)
    return value


def _formatted(cx: Context, node: ast.FormattedValue) -> PyValue:
    conversion = Constant("" if node.conversion == -1 else chr(node.conversion))
    value = evaluate(cx, node.value)
    if node.format_spec and node.conversion == -1:
        value = choices.present(cx, value)
    spec = evaluate(cx, node.format_spec) if node.format_spec else Constant("")
    return text.combine(cx, "field", conversion, value, spec)


def _call(cx: Context, node: ast.Call) -> PyValue:
    callee = evaluate(cx, node.func)
    if not lists.makes_array(callee, node):
        return calls.call(cx, callee, *arguments(cx, node))
    listed = _comprehension(cx, node.args[0], is_for_array=True)  # type: ignore[arg-type]
    args, keywords = arguments(cx, ast.Call(node.func, node.args[1:], node.keywords))
    return calls.call(cx, callee, [listed, *args], keywords)


def _comprehension(cx: Context, node: ast.GeneratorExp | ast.ListComp, is_for_array: bool = False) -> PyValue:
    first = evaluate(cx, node.generators[0].iter)
    if isinstance(node, ast.GeneratorExp):
        return GenExpr(node, cx.frame, first)
    return lists.comprehension(cx, node, first, is_for_array)


def _list(cx: Context, node: ast.List) -> PyValue:
    made = Tuple(tuple(spread(cx, node.elts)), list)
    cx.own_lists.update([made] * cx.on_host)
    return made


def _slice(cx: Context, node: ast.Slice) -> PyValue:
    return Span(
        slice, tuple(evaluate(cx, part) if part else NONE for part in (node.lower, node.upper, node.step))
    )


_HANDLERS: dict[type, Callable[[Context, Any], PyValue]] = {
    ast.Attribute: _attribute,
    ast.BinOp: lambda cx, node: binary(cx, node, evaluate(cx, node.left), evaluate(cx, node.right)),
    ast.BoolOp: _bool_op,
    ast.Call: _call,
    ast.Compare: _compare,
    ast.Constant: lambda cx, node: control.usable(cx, host.lift(cx, node.value)),
    ast.FormattedValue: _formatted,
    ast.GeneratorExp: _comprehension,
    ast.IfExp: _conditional,
    ast.JoinedStr: lambda cx, node: text.combine(cx, "text", *spread(cx, node.values)),
    ast.Lambda: function,
    ast.List: _list,
    ast.ListComp: _comprehension,
    ast.Name: lambda cx, node: names.load(cx, node.id),
    ast.NamedExpr: _named,
    ast.Slice: _slice,
    ast.Subscript: lambda cx, node: subscripts.get(cx, evaluate(cx, node.value), evaluate(cx, node.slice)),
    ast.Tuple: lambda cx, node: Tuple(tuple(spread(cx, node.elts))),
    ast.UnaryOp: _unary,
}
