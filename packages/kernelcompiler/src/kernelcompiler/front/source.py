"""The definition of a host function: its syntax tree, with what Python's compiler does to one."""

import ast
import copy
import inspect
from types import CodeType
from typing import Any

from ..recovery import sources, syntax
from ..signature.descriptions import text_of
from .scopes import Definition, FunctionNode, own_nodes

_definitions: dict[tuple[CodeType, str, object], Definition] = {}
_MAX_DEFINITIONS = 4096

# The fields that hold the name of a variable or an attribute. That of a call's keyword is never mangled.
_NAMES = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}
_NAMES |= {ast.MatchAs: "name", ast.MatchStar: "name"}


class SourceError(Exception):
    """Its arguments are a message and a hint."""


def definition_of(function: Any, trusted: bool) -> Definition:
    """The text of a `trusted` function is not checked against its bytecode."""
    code, namespace = function.__code__, function.__globals__
    key = code, code.co_filename, None if trusted else text_of(function)  # Annotations are not in the code.
    if key not in _definitions:
        if len(_definitions) >= _MAX_DEFINITIONS:
            _definitions.clear()
        top = trusted and code.co_qualname == code.co_name and _top_level(function)
        _definitions[key] = Definition(top, code.co_filename) if top else _checked(code, namespace)
    return _definitions[key]


def _checked(code: CodeType, namespace: dict[str, Any]) -> Definition:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise SourceError(f"{code.co_name} is async, which kernels cannot be", "Use a plain def.")
    found = syntax.find(code, namespace)
    if found is None:
        raise _missing(code, namespace)
    node: Any = found.node
    compiler = _AsCompiled((syntax.enclosing_class(code) or "").lstrip("_"), found.optimized)
    if code.co_flags & inspect.CO_GENERATOR or any(map(compiler.changes, syntax.all_nodes(node))):
        node = compiler.visit(copy.deepcopy(node))
    return Definition(node, found.source.file)


def _missing(code: CodeType, namespace: dict[str, Any]) -> SourceError:
    if sources.is_copy(code):
        return SourceError(
            f"{code.co_name} was pickled by another process, and its source did not come with it",
            "Send ka.with_source(task) in place of the task, or define the function in a module that both "
            "can import. If the script was edited while it ran, run it again.",
        )
    if not code.co_filename.startswith("<") and any(text for _, text in sources.texts(code, namespace)):
        return SourceError(
            f"{code.co_filename} has changed since {code.co_name} was loaded from it",
            "Reload the module, or restart Python.",
        )
    return SourceError(
        f"Python kept no source for {code.co_name}, which was defined in {code.co_filename}",
        "Define it in a file, in IPython or Jupyter, or at the prompt of Python 3.13 or later; "
        "or pass its text to ka.kernel_from_source.",
    )


class _AsCompiled(ast.NodeTransformer):
    """In a class, `__name` stands for `_Class__name`. Under -O, there are no asserts."""

    def __init__(self, cls: str, optimized: bool) -> None:
        self.cls, self.optimized = cls, optimized

    def mangled(self, name: Any) -> Any:
        is_private = self.cls and name and name.startswith("__") and not name.endswith("__")
        return f"_{self.cls}{name}" if is_private else name

    def changes(self, node: ast.AST) -> bool:
        name = getattr(node, _NAMES[type(node)]) if type(node) in _NAMES else ""
        return (
            name == "__debug__" or self.mangled(name) != name or (self.optimized and type(node) is ast.Assert)
        )

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Assert() if self.optimized:
                return ast.copy_location(ast.Pass(), node)
            case ast.Name(id="__debug__"):
                return ast.copy_location(ast.Constant(not self.optimized), node)
            case ast.Global() | ast.Nonlocal():
                node.names = list(map(self.mangled, node.names))
            case ast.FunctionDef():  # A yield makes a generator even if it is never reached.
                yields = (
                    part for part in own_nodes(node.body) if isinstance(part, ast.Yield | ast.YieldFrom)
                )
                node.body[:0] = [ast.copy_location(ast.Expr(part), part) for part in yields]
        if field := _NAMES.get(type(node)):
            setattr(node, field, self.mangled(getattr(node, field)))
        return self.generic_visit(node)


def _top_level(function: Any) -> FunctionNode | None:
    """Parse one function of a library, which is quicker than parsing its whole file. None if it has moved."""
    code, (_, text) = function.__code__, text_of(function) or ("", "")
    try:
        (node,) = ast.parse("\n" * (code.co_firstlineno - 1) + text).body
    except (SyntaxError, ValueError):
        return None
    return node if isinstance(node, ast.FunctionDef) and node.name == code.co_name else None
