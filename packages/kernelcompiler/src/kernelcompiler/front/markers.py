"""Recognising `Const` and `Static`, however they are spelled. Other annotations are never evaluated."""

import ast
import weakref
from typing import Any

import kernelinterface as ki

from .scopes import Definition
from .values import Function

_MARKERS = {"Const": ki.Const, "Static": ki.Static}
_found: weakref.WeakKeyDictionary[Definition, dict[str, Any]] = weakref.WeakKeyDictionary()


def of(function: Function) -> dict[str, Any]:
    """The parameters that are marked, with their markers."""
    definition, thing = function.definition, function.host.function
    if definition not in _found:
        evaluated = {} if function.parent else thing.__annotations__
        found = _found[definition] = {}
        for argument in ast.walk(definition.node.args):
            if isinstance(argument, ast.arg) and argument.annotation:
                annotation = evaluated.get(argument.arg, argument.annotation)
                if marker := _marker(annotation, thing.__globals__):
                    found[argument.arg] = marker
    return _found[definition]


def _marker(annotation: Any, namespace: dict[str, Any]) -> Any:
    match annotation:
        case str():
            try:
                return _marker(ast.parse(annotation.strip(), mode="eval").body, namespace)
            except SyntaxError:
                return None
        case ast.Constant(value=inner) | ast.Subscript(value=inner):
            return _marker(inner, namespace)
        case ast.BinOp(left=left, right=right):
            return _marker(left, namespace) or _marker(right, namespace)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            # A name that was local to the enclosing function cannot be looked up any more.
            resolved = _resolve(annotation, namespace)
            return (
                _MARKERS.get(name)
                if resolved is None or isinstance(resolved, str)
                else _marker(resolved, namespace)
            )
    parts = (annotation, *getattr(annotation, "__metadata__", ()))
    if direct := next((part for part in parts if part is ki.Const or part is ki.Static), None):
        return direct
    options = getattr(annotation, "__args__", ())
    return (
        _marker(options[0], namespace) if isinstance(options, tuple) and type(None) in options[1:] else None
    )


def _resolve(node: ast.expr, namespace: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_resolve(node.value, namespace), node.attr, None)
    return namespace.get(node.id) if isinstance(node, ast.Name) else None
