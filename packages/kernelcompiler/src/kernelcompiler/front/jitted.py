"""Functions under Numba's `jit`, which do not mean what their text means in Python.

Numba converts arguments, results and `locals=` to the declared types, gives every number a machine type,
widens integers in arithmetic, and returns Python's numbers. Its own tables say what each type is to be.
"""

import ast
import copy
import functools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..signature.descriptions import is_numbas
from ..signature.pins import Pinned
from . import expressions, host, namespaces, numba_arithmetic, numba_types
from .context import Context, Frame
from .numba_types import convert
from .scopes import Definition, stored_names
from .values import Constant, HostFunction, Invalid, Native, Origin, PyFunction, PyValue, describe

_REGISTRIES = "numba.core.typing.templates", "numba.cuda.typing.templates"


def function(cx: Context, dispatcher: Any, origin: Origin, boxes: bool = True) -> PyValue:
    host.guard(cx, origin, "is", Pinned(dispatcher))
    host.attribute(cx, origin._replace(static=True), "_can_compile")
    plain = python_function(cx, dispatcher, origin)
    if not isinstance(plain, PyFunction):
        return plain
    declared = getattr(dispatcher, "locals", {})
    return PyFunction(_Dispatched(plain, declared, dispatcher, boxes), plain.host)


def python_function(cx: Context, dispatcher: Any, origin: Origin) -> PyValue:
    """What was decorated. It may be Numba's own, as its random generators for CUDA are."""
    if dispatcher.targetoptions.get("forceobj"):
        return Invalid(f"`{origin.source}` is in Numba's object mode", f"Use {origin.source}.py_func.")
    return host.plain_function(cx, dispatcher.py_func, origin.to(origin.source.attribute("py_func")))


class Jitted(Definition):
    """A function as Numba's own code calls it, with no signature."""

    def __init__(self, plain: Definition, declared: Mapping[str, Any] = {}) -> None:
        self.declared = declared
        super().__init__(_Typed(declared).visit(copy.deepcopy(plain.node)), plain.file)

    def call(self, cx: Context, given: dict[str, PyValue], run: Any) -> PyValue:
        """`run(given)`, with the conversions on the way in and out."""
        return convert(cx, run({name: convert(cx, v, self.declared.get(name)) for name, v in given.items()}))


class _Dispatched(Jitted):
    def __init__(self, plain: PyFunction, declared: Mapping[str, Any], dispatcher: Any, boxes: bool) -> None:
        super().__init__(plain.definition, declared)
        self.plain, self.dispatcher, self.boxes = plain, dispatcher, boxes

    def call(self, cx: Context, given: dict[str, PyValue], run: Any) -> PyValue:
        to_python = self.boxes and not is_jitted(cx.frame)
        if self.dispatcher._can_compile:
            result = super().call(cx, given, run)
        else:
            names = [*self.positional, *filter(None, [self.variadic]), *self.keyword_only]
            signature = self._signature(cx, {name: given[name] for name in names}, to_python)
            converted = {name: convert(cx, given[name], type) for name, type in zip(names, signature.args)}
            result = super().call(cx, converted, lambda args: convert(cx, run(args), signature.return_type))
        return numba_types.boxed(cx, result) if to_python else result

    def _signature(self, cx: Context, given: dict[str, PyValue], from_python: bool) -> Any:
        known, values = self.dispatcher.nopython_signatures, [*given.values()]
        omitted = [value is namespaces.default(cx, self.plain.host, name) for name, value in given.items()]
        if found := numba_types.choose(known, values, omitted, takes_first=not from_python):
            return found
        raise cx.error(
            f"no one Numba signature of {self.name} fits ({', '.join(map(describe, values))})",
            f"It has {', '.join(map(str, known))}. Cast the arguments, or use {self.name}.py_func.",
        )


def is_jitted(frame: Frame | None) -> bool:
    return frame is not None and (isinstance(frame.definition, Jitted) or is_jitted(frame.parent))


def registration(function: Any) -> str:
    """The decorator that has told Numba what to compile for a user's plain function, if any."""
    if is_numbas(function.__module__):
        return ""
    registries = (sys.modules[name].builtin_registry for name in _REGISTRIES if name in sys.modules)
    found = {
        getattr(getattr(template, "_overload_func", None), "__qualname__", "").partition(".")[0]
        for registry in registries
        for thing, type in registry.globals
        if thing is function
        for template in getattr(type, "templates", ())
    }
    return "overload" if found - {"register_jitable"} else "register_jitable" if found else ""


def overloaded(owner: HostFunction) -> Invalid:
    return Invalid(
        f"`{owner.origin.source}` gets its code from Numba's @overload, which kernels cannot use",
        "Write a plain function: a branch on isinstance, .ndim or .dtype is decided as it is compiled.",
    )


def _callee(cx: Context, value: PyValue) -> PyValue:
    """What Numba's code runs when it calls `value`."""
    if isinstance(value, Constant):
        return numba_arithmetic.version_of(value)
    if not isinstance(value, PyFunction) or value.parent or value.host.origin.trusted:
        return value
    if isinstance(definition := value.definition, _Dispatched):
        if definition.dispatcher.targetoptions.get("inline") != "always":
            return value
        definition = definition.plain.definition  # Numba pastes in its text, without what it declares.
    elif not (how := cx.example.note(value.host.origin.source.through(registration))):
        return value
    elif how == "overload":
        refusal = overloaded(value.host)
        raise cx.error(refusal.message, refusal.hint)
    if (key := (Jitted, definition)) not in cx.members:
        cx.members[key] = Jitted(definition)
    return PyFunction(cx.members[key], value.host)


class _Typed(ast.NodeTransformer):
    """Puts calls of the handlers above in place of operators, and after assignments."""

    def __init__(self, declared: Mapping[str, Any]) -> None:
        self.locals = declared

    def call(self, place: ast.AST, handler: Any, *args: ast.expr) -> ast.expr:
        callee = ast.copy_location(ast.Constant(Native("a Numba function", handler)), place)  # type: ignore[arg-type]
        return ast.copy_location(ast.Call(callee, list(args), []), place)

    def operation(self, node: Any, *operands: ast.expr) -> ast.expr:
        name, in_place = expressions.OPERATORS[type(node.op)], isinstance(node, ast.AugAssign)
        return self.call(node, functools.partial(numba_arithmetic.operate, name, in_place), *operands)

    def converted(self, node: ast.expr, name: str = "") -> ast.expr:
        return self.call(node, functools.partial(convert, type=self.locals.get(name)), node)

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
            case ast.Call():
                node.func = self.call(node.func, _callee, node.func)
            case ast.With(items=[ast.withitem(context_expr=manager), *_]):  # So that `objmode` is named.
                return [ast.copy_location(ast.Expr(manager), manager), node]
            case ast.NamedExpr():
                node.value = self.converted(node.value, node.target.id)
            case ast.Match():
                node.subject = self.converted(node.subject)
            case ast.MatchSingleton(value=bool(truth)):  # Numba has only one bool.
                node.value = np.bool_(truth)  # type: ignore[assignment]
            case ast.match_case():
                node.body[:0] = self.declared(node.pattern)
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
