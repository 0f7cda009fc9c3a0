"""What goes with a function that is pickled by value: its own text, and nothing else of its file."""

import ast
import dis
import functools
import io
import re
import tokenize
import typing
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import kernelinterface as ki

from . import sources, syntax

_MODULE_MARKERS = "__kernel_library__", "__kernel_inbounds__", "__kernel_disjoint__"


class Provenance(NamedTuple):
    """What a compiler needs of a function, beyond what cloudpickle takes."""

    function: Any
    text: sources.SourceText | None
    more_globals: dict[str, Any]

    def attach(self) -> None:
        """Make the function, which has just been loaded, point at its text."""
        self.function.__globals__.update(self.more_globals)
        if self.text:
            self.function.__code__ = _in_file(self.function.__code__, sources.receive(self.text))


def provenance_of(function: FunctionType) -> Provenance:
    code, namespace = function.__code__, function.__globals__
    found = None if sources.is_standard(namespace.get("__name__")) else syntax.find(code, namespace)
    text = found.source._replace(text=_excerpt(found.node, found.source.text)) if found else None
    # Annotations that were left as text may say `Const` or `Static` by way of a global.
    spelled = " ".join(each for each in function.__annotations__.values() if isinstance(each, str))
    aliases = [word for word in re.findall(r"\w+", spelled) if _marks(namespace.get(word))]
    names = *_MODULE_MARKERS, *aliases, *_read_by_class_bodies(code)
    return Provenance(function, text, {name: namespace[name] for name in names if name in namespace})


def _marks(thing: Any) -> bool:
    return thing is ki.Const or thing is ki.Static or any(map(_marks, typing.get_args(thing)))


@functools.lru_cache(maxsize=256)
def _read_by_class_bodies(code: CodeType) -> list[str]:
    """Of the classes that a task defines. cloudpickle misses these globals."""
    steps = (step for part in syntax.nested(code) for step in dis.get_instructions(part))
    return [step.argval for step in steps if step.opname == "LOAD_NAME"]


def _in_file(code: CodeType, file: str) -> CodeType:
    constants = tuple(_in_file(item, file) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


@functools.lru_cache(maxsize=256)
def _excerpt(node: syntax.FunctionNode, text: str) -> str:
    """A module with `node` at the same lines and columns as in `text`, less its decorators and comments."""
    own = text.encode().split(b"\n")[node.lineno - 1 : node.end_lineno]  # Columns count bytes.
    own[-1] = own[-1][: node.end_col_offset]
    lines = [b""] * (node.lineno - 1)
    if isinstance(node, ast.Lambda):
        own[0] = (b"(".ljust(node.col_offset) if node.col_offset else b"") + own[0][node.col_offset :]
        if lines and not node.col_offset:
            lines[-1] = b"("
        own[-1] += b")" if lines or node.col_offset else b""
    else:
        start = syntax.first_line(node) - 1
        if node.decorator_list:
            lines[start] = own[0][: node.col_offset] + b"@..."
        if own[0][: node.col_offset].strip(b"\f"):
            lines[start - 1] = b"if ...:"
    return _without_comments(b"\n".join([*lines, *own, b""]).decode())


def _without_comments(text: str) -> str:
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT:
            line, column = token.start
            lines[line - 1] = lines[line - 1][:column].rstrip()
    return "\n".join(lines)
