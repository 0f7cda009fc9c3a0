"""Functions under Numba's `jit`, which do not mean what their text means in Python.

Numba converts arguments, results and `locals=` to the declared types, gives every number a machine type,
widens integers in arithmetic, and returns Python's numbers. Its own tables say what each type is to be.
"""

import ast
import copy
import functools
import operator
import sys
from typing import Any

import numpy as np

from ..signature.pins import Pinned
from . import calls, choices, expressions, host, kinds, operators
from .context import Context, Frame
from .scopes import Definition, stored_names
from .values import (
    Array,
    Constant,
    Invalid,
    Native,
    Origin,
    PyFunction,
    PyValue,
    Tuple,
    describe,
    is_none,
    kind_of,
)

# It is loaded, since a user has made one of its functions.
_types: Any = sys.modules["numba.core.types"]


def function(cx: Context, dispatcher: Any, origin: Origin) -> PyValue:
    host.guard(cx, origin, "is", Pinned(dispatcher))
    host.attribute(cx, origin._replace(static=True), "_can_compile")
    plain = host.attribute(cx, origin, "py_func")
    if not isinstance(plain, PyFunction):
        return plain
    if dispatcher.targetoptions.get("forceobj"):
        return Invalid(f"`{origin.source}` is in Numba's object mode", f"Use {origin.source}.py_func.")
    return PyFunction(Jitted(plain.definition, dispatcher), plain.host)


class Jitted(Definition):
    def __init__(self, plain: Definition, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        dispatcher.targetctx.refresh()  # This loads its tables.
        dispatcher.typingctx.refresh()
        super().__init__(_Typed(dispatcher).visit(copy.deepcopy(plain.node)), plain.file)

    def call(self, cx: Context, given: dict[str, PyValue], run: Any) -> PyValue:
        """`run(given)`, with the conversions on the way in and out."""
        signature = None if self.dispatcher._can_compile else self._signature(cx, given)
        declared = dict(zip(self._parameters, signature.args)) if signature else {}
        given = {name: _convert(cx, value, declared.get(name)) for name, value in given.items()}
        result = run({name: _convert(cx, v, self.dispatcher.locals.get(name)) for name, v in given.items()})
        result = _convert(cx, result, signature and signature.return_type)
        return result if _is_jitted(cx.frame) else _boxed(cx, result)

    @property
    def _parameters(self) -> list[str]:
        return [*self.positional, *filter(None, [self.variadic]), *self.keyword_only]

    def _signature(self, cx: Context, given: dict[str, PyValue]) -> Any:
        values = [given[name] for name in self._parameters]
        known = self.dispatcher.nopython_signatures
        for layout in "CF":  # A kernel's views are not known to have either.
            types = [_type_of(value, layout) for value in values]
            if None not in types:
                try:
                    found = self.dispatcher.typingctx.resolve_overload(self.name, known, types, {}, False)
                except TypeError:  # Several fit equally.
                    break
                if found:
                    return found
        raise cx.error(
            f"no one Numba signature of {self.name} fits ({', '.join(map(describe, values))})",
            f"It has {', '.join(map(str, known))}. Cast the arguments, or use {self.name}.py_func.",
        )


def _is_jitted(frame: Frame | None) -> bool:
    return frame is not None and (isinstance(frame.definition, Jitted) or _is_jitted(frame.parent))


def _type_of(value: PyValue, layout: str = "A") -> Any:
    if kind := kind_of(value):
        is_large = isinstance(value, Constant) and kind is kinds.INT and value.value >= 2**63
        return getattr(_types, "uint64" if is_large else kind.dtype.name.replace("bool", "boolean"))
    if isinstance(value, Array):
        return _types.Array(
            getattr(_types, value.dtype.name.replace("bool", "boolean")), len(value.shape), layout
        )
    if isinstance(value, Tuple) and None not in (items := [_type_of(item, layout) for item in value.items]):
        return _types.BaseTuple.from_types(items, value.cls)
    return _types.none if is_none(value) else None


def _cast(cx: Context, value: PyValue, type: Any) -> PyValue:
    dtype = np.dtype(str(type))
    if isinstance(value, Array) and value.dtype == dtype:
        return value
    return calls.call(cx, Constant(dtype.type), [value])


def _convert(cx: Context, value: PyValue, type: Any = None) -> PyValue:
    """Its numbers as that type has them, or by default with the machine types that Numba gives them."""
    if choices.among(value):
        return choices.each(cx, lambda option: _convert(cx, option, type), value)
    if isinstance(type, _types.Optional):
        type = type.type
    if isinstance(value, Tuple):
        types = type if isinstance(type, _types.BaseTuple) else [None] * len(value.items)
        return Tuple(tuple(_convert(cx, *pair) for pair in zip(value.items, types)), value.cls)
    if isinstance(type, _types.NoneType):
        return Constant(None)
    if isinstance(type, _types.Number | _types.Boolean) and kind_of(value):
        return _cast(cx, value, type)
    is_plain = (
        (kind := kind_of(value)) and kind.weak and not hasattr(getattr(value, "value", None), "_value_")
    )
    return _cast(cx, value, _type_of(value)) if is_plain else value


def _boxed(cx: Context, value: PyValue) -> PyValue:
    if choices.among(value):
        return choices.each(cx, functools.partial(_boxed, cx), value)
    if isinstance(value, Tuple):
        return Tuple(tuple(_boxed(cx, item) for item in value.items), value.cls)
    kind = kind_of(value)
    return (
        calls.call(cx, Constant(kinds.WEAK[kind.sort].python_type), [value])
        if kind and not kind.weak
        else value
    )


def _operate(context: Any, name: str, in_place: bool, cx: Context, *operands: PyValue) -> PyValue:
    types, signature = [_type_of(operand) for operand in operands], None
    if all(isinstance(type, _types.Number | _types.Boolean | _types.Array) for type in types):
        signature = context.resolve_function_type(getattr(operator, f"__{name}__"), types, {})
    changes = in_place and isinstance(operands[0], Array)
    result = signature and getattr(signature.return_type, "dtype", signature.return_type)
    if signature:
        whole = isinstance(result, _types.Integer) or (
            result is not signature.return_type and result != _types.boolean
        )
        operands = tuple(
            value
            if changes and not k
            else _cast(cx, value, result if whole else getattr(type, "dtype", type))
            for k, (value, type) in enumerate(zip(operands, signature.args))
        )
    if len(operands) == 1:
        return operators.unary(cx, name, *operands)
    value = (operators.in_place if in_place else operators.binary)(cx, name, *operands)
    return _convert(cx, value, result) if signature else value


class _Typed(ast.NodeTransformer):
    """Puts calls of the handlers above in place of operators, and after assignments."""

    def __init__(self, dispatcher: Any) -> None:
        self.context, self.locals = dispatcher.typingctx, dispatcher.locals

    def call(self, place: ast.AST, handler: Any, *args: ast.expr) -> ast.expr:
        callee = ast.copy_location(ast.Constant(Native("a Numba function", handler)), place)  # type: ignore[arg-type]
        return ast.copy_location(ast.Call(callee, list(args), []), place)

    def operation(self, node: Any, *operands: ast.expr) -> ast.expr:
        name, in_place = expressions.OPERATORS[type(node.op)], isinstance(node, ast.AugAssign)
        return self.call(node, functools.partial(_operate, self.context, name, in_place), *operands)

    def converted(self, node: ast.expr, name: str = "") -> ast.expr:
        return self.call(node, functools.partial(_convert, type=self.locals.get(name)), node)

    def assignment(self, place: ast.AST, name: str, make: Any) -> ast.stmt:
        old, new = (ast.copy_location(ast.Name(name, context()), place) for context in (ast.Load, ast.Store))
        return ast.copy_location(ast.Assign([new], make(old)), place)

    def declared(self, node: ast.AST) -> list[ast.stmt]:
        names = sorted(stored_names(node) & self.locals.keys())
        return [self.assignment(node, name, functools.partial(self.converted, name=name)) for name in names]

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Assert) and not node.msg:
            node.msg = ast.copy_location(ast.Constant(f"assert {ast.unparse(node.test)}"), node)
        self.generic_visit(node)
        match node:
            case ast.Constant(value=float() | complex()):
                return self.converted(node)
            case ast.BinOp():
                return self.operation(node, node.left, node.right)
            case ast.UnaryOp(op=op, operand=operand) if not isinstance(op, ast.Not):
                return node if isinstance(operand, ast.Constant) else self.operation(node, operand)
            case ast.Compare():
                node.left, *node.comparators = (
                    side if isinstance(side, ast.Set) else self.converted(side)
                    for side in (node.left, *node.comparators)
                )
            case ast.NamedExpr():
                node.value = self.converted(node.value, node.target.id)
            case ast.For():
                node.body[:0] = self.declared(node.target)
            case ast.AugAssign(target=ast.Name(id=name)):
                update = self.assignment(node, name, lambda old: self.operation(node, old, node.value))
                return [update, *self.declared(node)]
            case ast.AugAssign():
                node.value = self.converted(node.value)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                return [node, *self.declared(node)]
        return node
