"""Finding the syntax tree of a function, and making sure that it is the code that Python would run."""

import __future__

import ast
import bisect
import contextlib
import copy
import dis
import functools
import inspect
import itertools
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from . import sources

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FILE = "<kernel source>"
_SILENCE = "ignore", None, Warning, re.compile(re.escape(_FILE)), 0
_ALONE = "<function>"
# These differ with how a function was compiled: alone, or in a module that imports what it calls.
_NOISE = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "RESUME"}


class Found(NamedTuple):
    node: FunctionNode
    """It is shared, so it must not be changed."""
    source: sources.SourceText
    optimized: bool
    """Whether Python dropped its `assert` statements, as it does under -O."""


def find(code: CodeType, namespace: dict[str, Any]) -> Found | None:
    """The source of a function with this code and these globals."""
    modules = tuple(name for name in code.co_names if type(dict.get(namespace, name)) is ModuleType)
    for candidates in (_on_its_line, _moved):
        for source in sources.texts(code, namespace):
            for node, level in itertools.product(candidates(source.text, code), _levels(code)):
                if _is_source_of(node, source.text, code, level, modules):
                    return Found(node, source, level > 0)
    return None


def enclosing_class(code: CodeType) -> str | None:
    """The name of the innermost class around a function."""
    scopes = itertools.pairwise(code.co_qualname.split("."))
    classes = [name for name, inner in scopes if name[0] != "<" and inner != "<locals>"]
    return classes[-1] if classes else None


def first_line(node: FunctionNode) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, but quicker, and without operators and contexts."""
    found = []
    for name in _fields_of(node._fields):
        value = getattr(node, name, None)
        if type(value) is list:
            found += [each for each in value if isinstance(each, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


@functools.cache
def _fields_of(fields: tuple[str, ...]) -> list[str]:
    return [name for name in fields if name not in ("ctx", "op", "ops", "id", "attr")]


def all_nodes(*roots: ast.AST) -> list[ast.AST]:
    """Outer ones first."""
    found = list(roots)
    for node in found:
        if type(node) is not ast.Name:
            found += children(node)
    return found


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Python has warned about this text already. `catch_warnings` would undo what other threads set."""
    filters: Any = warnings.filters
    filters.insert(0, _SILENCE)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_SILENCE)


@functools.lru_cache(maxsize=32)
def _functions(text: str) -> dict[int, list[FunctionNode]]:
    """By their first lines."""
    try:
        with _quietly():
            stack: list[ast.AST] = [ast.parse(text, _FILE)]
    except (SyntaxError, ValueError):
        return {}
    result: dict[int, list[FunctionNode]] = {}
    lambdas = "lambda" in text
    while stack:
        node = stack.pop()
        if isinstance(node, FunctionNode):
            result.setdefault(first_line(node), []).append(node)
        stack += (child for child in children(node) if lambdas or not isinstance(child, ast.expr))
    return result


def _has_name_of(code: CodeType, node: FunctionNode) -> bool:
    return getattr(node, "name", "<lambda>") == code.co_name


def _moved(text: str, code: CodeType) -> list[FunctionNode]:
    """For a file that was edited elsewhere: the functions of this name that are alone on other lines."""
    others = (found for line, found in _functions(text).items() if line != code.co_firstlineno)
    return [node for node, *more in others if not more and _has_name_of(code, node)]


def _on_its_line(text: str, code: CodeType) -> list[FunctionNode]:
    """Of several lambdas, first the innermost that holds all the instructions, if Python kept their columns.

    Any other that compiles alike would do as well, but for the place that errors point at.
    """
    named = [node for node in _functions(text).get(code.co_firstlineno, ()) if _has_name_of(code, node)]
    if len(named) < 2:
        return named
    places = [(line, column) for line, _, column, end in code.co_positions() if line and column and end]
    return sorted(named, key=lambda node: (not all(_holds(node.body, *p) for p in places), -node.col_offset))


def _holds(node: Any, line: int, column: int) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) < (node.end_lineno, node.end_col_offset)


def _levels(code: CodeType) -> tuple[int, ...]:
    """Of optimisation, at which it may have been compiled. A pickle or a .pyc file brings its own."""
    return (0,) if "@pytest_ar" in _names(code) else (1, 0) if sys.flags.optimize else (0, 1)


def _names(code: CodeType) -> set[str]:
    return {name for part in nested(code) for name in part.co_names}


@functools.lru_cache(maxsize=256)
def _is_source_of(
    node: FunctionNode, text: str, code: CodeType, level: int, modules: tuple[str, ...]
) -> bool:
    module, names = _alone(node, code), _names(code)
    # With these it mostly compiles to the very same bytes.
    module.body += ast.parse("".join(f"import {name}\n" for name in modules if name.isidentifier())).body
    with _quietly():
        if "@pytest_ar" in names and (pytest := sys.modules.get("_pytest.assertion.rewrite")):
            # It has rewritten the function's asserts, and with this setting also reports those that pass.
            config = SimpleNamespace(getini=lambda _: "_call_assertion_pass" in names)
            pytest.rewrite_asserts(module := copy.deepcopy(module), text.encode(), _FILE, config)
        flags = code.co_flags & __future__.annotations.compiler_flag
        try:
            compiled = compile(module, _FILE, "exec", flags, dont_inherit=True, optimize=level)
        except SyntaxError:
            return False
    twin = next(part for part in nested(compiled) if part.co_name in (_ALONE, "<lambda>"))
    return _literally(twin) == _literally(code) or _fingerprint(twin) == _fingerprint(code)


def _alone(node: FunctionNode, code: CodeType) -> ast.Module:
    """A module with only this function, inside scopes that give its names the meanings that `code` has."""
    bare: Any = copy.copy(node)
    bare.args = _parameters(node.args)
    if not isinstance(node, ast.Lambda):
        bare.name, bare.decorator_list, bare.returns, bare.type_params = _ALONE, [], None, []
    module: Any = ast.parse("def outer():\n class Outer: pass")
    outer = module.body[0]
    outer.args.args = [ast.copy_location(ast.arg(name), outer) for name in code.co_freevars]
    inner = outer.body[0] if (cls := enclosing_class(code)) else outer
    inner.name = cls or inner.name
    inner.body = [ast.copy_location(ast.Expr(bare), bare) if isinstance(node, ast.Lambda) else bare]
    outer.body[:0] = (
        [ast.copy_location(ast.Global([cls]), outer)] if cls and cls not in code.co_freevars else []
    )
    return module


def _parameters(args: ast.arguments) -> ast.arguments:
    """Without the defaults and annotations, which are no part of the function's own code."""

    def plain(arg: Any) -> Any:
        return arg and ast.copy_location(ast.arg(arg.arg), arg)

    first, second, last = ([*map(plain, group)] for group in (args.posonlyargs, args.args, args.kwonlyargs))
    return ast.arguments(first, second, plain(args.vararg), last, [None] * len(last), plain(args.kwarg), [])


def _signature(code: CodeType) -> list[Any]:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return [code.co_varnames, code.co_argcount, code.co_kwonlyargcount, starred]


def _literally(code: CodeType) -> list[Any]:
    constants = [_literally(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return [*_signature(code), code.co_code, code.co_names, code.co_freevars, code.co_cellvars, constants]


def _fingerprint(code: CodeType) -> list[Any]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _NOISE]
    offsets = [step.offset for step in steps]
    result = _signature(code)
    for step in steps:
        argument = code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval
        if isinstance(argument, CodeType):
            argument = _fingerprint(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif isinstance(argument, str) and "<locals>." in argument:  # The full name of a class in it.
            argument = argument.rpartition(".")[2]
        elif step.opcode in dis.hasjrel:
            argument = bisect.bisect_left(offsets, argument)
        result.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), repr(argument)))
    return result
