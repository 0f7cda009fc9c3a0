"""The parameters that are annotated `Const` or `Static`."""

import ast
import weakref
from typing import Any

from ..recovery.sources import is_ours
from ..signature import Source, fixed
from ..signature.markers import markers
from .context import Context
from .scopes import Definition
from .values import PyFunction

_written: weakref.WeakKeyDictionary[Definition, Source] = weakref.WeakKeyDictionary()


def of(cx: Context, function: PyFunction) -> dict[str, Any]:
    """Their markers, by their names."""
    if (key := (function.definition, function.host)) not in cx.markers:
        cx.markers[key] = _find(cx, function)
    return cx.markers[key]


def _find(cx: Context, function: PyFunction) -> dict[str, Any]:
    (thing, origin), written = function.host, _annotations(function.definition)
    if not (annotations := written.key.object):
        return {}
    if is_ours(thing.__globals__.get("__name__")):
        found = markers(thing, annotations, bool(function.parent))
    else:
        found = cx.example.note(origin.source.through(markers, written, fixed(bool(function.parent))))
    return {name: marker for (name, _), marker in zip(annotations, found) if marker}


def _annotations(definition: Definition) -> Source:
    if definition not in _written:
        given = [node for node in ast.walk(definition.node.args) if isinstance(node, ast.arg)]
        texts = tuple((arg.arg, ast.unparse(arg.annotation)) for arg in given if arg.annotation)
        _written[definition] = fixed(texts)
    return _written[definition]
