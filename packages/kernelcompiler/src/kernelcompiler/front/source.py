"""Finding the syntax tree of a function, and making sure that it is the code that Python would run."""

import __future__

import ast
import bisect
import dis
import functools
import inspect
import itertools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from kernelinterface import sources

from .scopes import Definition, FunctionNode

_FUTURE_FLAGS = __future__.annotations.compiler_flag
# These differ with how a statement was compiled: alone, as IPython does, or within its module.
_NOISE = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "RESUME"}

_definitions: dict[tuple[CodeType, str], Definition] = {}
_MAX_DEFINITIONS = 4096


class SourceError(Exception):
    """Its arguments are a message and a hint."""


def definition_of(function: Any, trusted: bool) -> Definition:
    code = function.__code__
    key = code, code.co_filename
    if key not in _definitions:
        if len(_definitions) >= _MAX_DEFINITIONS:
            _definitions.clear()
        node, file = _find(code, function.__globals__, trusted)
        _definitions[key] = Definition(_mangled(node, code), file)
    return _definitions[key]


def _mangled(node: FunctionNode, code: CodeType) -> FunctionNode:
    """In a class, `self.__name` stands for `self._Class__name`."""
    scopes = code.co_qualname.split(".")
    classes = [name for name, inner in itertools.pairwise(scopes) if name[0] != "<" and inner != "<locals>"]
    for part in ast.walk(node) if classes else ():
        if isinstance(part, ast.Attribute) and part.attr.startswith("__") and not part.attr.endswith("__"):
            part.attr = f"_{classes[-1].lstrip('_')}{part.attr}"
    return node


def _find(code: CodeType, namespace: dict[str, Any], trusted: bool) -> tuple[FunctionNode, str]:
    """The function's node, and the name of the text that holds it."""
    if trusted and code.co_qualname == code.co_name and (top := _top_level(code, namespace)):
        return top, code.co_filename
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise SourceError(f"{code.co_name} is async, which kernels cannot be", "Use a plain def.")
    found_text = False
    for find in (_candidates, _moved):
        for file, text in sources.texts(code, namespace):
            found_text |= bool(text)
            for statement, node in find(text, code):
                if (trusted and getattr(node, "name", None) == code.co_name) or _is_source_of(
                    statement, node, code
                ):
                    return node, file
    if sources.is_copy(code):
        raise SourceError(
            f"{code.co_name} was pickled by another process, and its source did not come with it",
            "Send ka.with_source(task) in place of the task, or define the function in a module that both "
            "can import. If the script was edited while it ran, run it again.",
        )
    if found_text and not code.co_filename.startswith("<"):
        raise SourceError(
            f"{code.co_filename} has changed since {code.co_name} was loaded from it",
            "Reload the module, or restart Python.",
        )
    raise SourceError(
        f"Python kept no source for {code.co_name}, which was defined in {code.co_filename}",
        "Define it in a file, in IPython or Jupyter, or at the prompt of Python 3.13 or later; "
        "or pass its text to ka.kernel_from_source.",
    )


def _top_level(code: CodeType, namespace: dict[str, Any]) -> FunctionNode | None:
    """Parse one function of a library, which is quicker than parsing its whole file. None if it has moved."""
    lines = linecache.getlines(code.co_filename, namespace)[code.co_firstlineno - 1 :]
    last = max(line or 0 for part in _nested(code) for _, line, _, _ in part.co_positions())
    length = last - code.co_firstlineno + 1
    while length < len(lines) and lines[length][0] in " \n)":
        length += 1
    try:
        (node,) = ast.parse("\n" * (code.co_firstlineno - 1) + "".join(lines[:length])).body
    except (SyntaxError, ValueError):
        return None
    return node if isinstance(node, ast.FunctionDef) and node.name == code.co_name else None


@functools.lru_cache(maxsize=32)
def _functions(text: str) -> dict[int, list[tuple[ast.stmt, FunctionNode]]]:
    """By first line: each function, with the top-level statement that holds it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    result: dict[int, list[tuple[ast.stmt, FunctionNode]]] = {}
    for statement in module.body:
        stack: list[ast.AST] = [statement]
        lambdas = "lambda" in text
        while stack:
            node = stack.pop()
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                result.setdefault(_first_line(node), []).append((statement, node))
            stack += (
                child for child in ast.iter_child_nodes(node) if lambdas or not isinstance(child, ast.expr)
            )
    return result


def _first_line(node: FunctionNode) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _moved(text: str, code: CodeType) -> list[tuple[ast.stmt, FunctionNode]]:
    """For a file that was edited elsewhere: the functions of this name that are alone on other lines."""
    alone = (
        found[0] for line, found in _functions(text).items() if line != code.co_firstlineno and not found[1:]
    )
    return [pair for pair in alone if getattr(pair[1], "name", "<lambda>") == code.co_name]


def _candidates(text: str, code: CodeType) -> list[tuple[ast.stmt, FunctionNode]]:
    found = _functions(text).get(code.co_firstlineno, [])
    named = [pair for pair in found if getattr(pair[1], "name", "<lambda>") == code.co_name]
    if len(named) < 2:
        return named
    # Of several lambdas on a line, the right one is the innermost whose body holds all the instructions.
    places = [(line, column) for line, _, column, end in code.co_positions() if line and column and end]
    holding = [pair for pair in named if all(_holds(pair[1].body, *place) for place in places)]
    return sorted(holding, key=lambda pair: -pair[1].col_offset)[:1] if places else []


def _holds(node: Any, line: int, column: int) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) < (node.end_lineno, node.end_col_offset)


def _is_source_of(statement: ast.stmt, node: FunctionNode, code: CodeType) -> bool:
    # %timeit runs its statements inside a function, whose variables they share.
    shared = code.co_freevars if code.co_filename == sources.TIMEIT else ()
    compiled = _compile(statement, code.co_flags & _FUTURE_FLAGS, shared)
    twins = [
        c for c in _nested(compiled) if (c.co_name, c.co_firstlineno) == (code.co_name, _first_line(node))
    ]
    if code in twins:
        return True
    if any("@py" in name for part in _nested(code) for name in (*part.co_names, *part.co_varnames)):
        return bool(twins) and _first_line(node) == code.co_firstlineno  # pytest has rewritten its asserts.
    return any(_fingerprint(twin) == _fingerprint(code) for twin in twins)


@functools.lru_cache(maxsize=32)
def _compile(statement: ast.stmt, flags: int, shared: tuple[str, ...]) -> CodeType:
    if shared:
        outer: Any = ast.parse(f"def _({', '.join(shared)}): pass").body[0]
        outer.body, statement = [statement], outer
    with warnings.catch_warnings(action="ignore"):
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return compile(ast.Module([statement], []), "<kernel>", "exec", flags, dont_inherit=True)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _fingerprint(code: CodeType) -> list[Any]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _NOISE]
    offsets = [step.offset for step in steps]
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    result: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount, starred]
    for step in steps:
        argument = code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval
        if isinstance(argument, CodeType):
            argument = _fingerprint(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif step.opcode in dis.hasjrel:
            argument = bisect.bisect_left(offsets, argument)
        result.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), repr(argument)))
    return result
