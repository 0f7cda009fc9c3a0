"""Recognising `Const` and `Static`, however they are spelled. Other annotations are never evaluated."""

import ast
import functools
from typing import Any

import kernelinterface as ki

_MARKERS = {"Const": ki.Const, "Static": ki.Static}


def markers(function: Any, annotations: tuple[tuple[str, str], ...], is_inner: bool) -> tuple[Any, ...]:
    """The marker, or None, of each name and annotation's text, in `function` or in one that it defines."""
    evaluated = {} if is_inner else function.__annotations__
    return tuple(_marker(evaluated.get(name, text), function.__globals__) for name, text in annotations)


@functools.lru_cache(1024)
def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        return None


def _marker(annotation: Any, namespace: dict[str, Any]) -> Any:
    match annotation:
        case str():
            return _marker(_parse(annotation), namespace)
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
