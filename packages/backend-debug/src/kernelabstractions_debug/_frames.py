"""Code objects that stand in for the user's functions, so that a debugger sees real frames."""

import ast
import linecache
import sys
from collections import defaultdict
from types import CodeType, FrameType, FunctionType
from typing import Any

from kernelcompiler import ir

_OUR_PACKAGES = ("kernelinterface", "kernelcompiler", "kernelabstractions", "kernelabstractions_debug")

# The director is a constant and not a name, so that the frame's variables are the user's alone. An action
# may start a debugger, whose tracing is taken over before it can see any code of ours.
_LOOP = "while 'director'.advance(): pass"
_STATION = """\
if 'director'.line == {line}:
    'director'.settle('director'.action(), {sys}.gettrace(), {sys}.settrace(None), {mute})
"""
_SYS = "'director'.sys"
# From Python 3.14, pdb is tool 0 of sys.monitoring.
_MUTE = f"{_SYS}.monitoring.get_tool(0) == 'bdbtracer' and {_SYS}.monitoring.set_events(0, 0)"


def chain(position: ir.Position | None) -> list[ir.Position]:
    """The calls that lead to a position, outermost first, and then the position."""
    return [] if position is None else [*chain(position.caller), position]


def host_frame() -> FrameType:
    """The frame that launched the kernel."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OUR_PACKAGES:
        frame = frame.f_back
    return frame


class StandIns:
    """Each runs `director.action()` on the line `director.line`, for as long as `director.advance()`."""

    def __init__(self, kernel: ir.Kernel, function: object, director: object) -> None:
        self.function, self.director, self.host = function, director, host_frame()
        self.lines: dict[tuple[str, str], set[int]] = defaultdict(set)
        for node in ir.walk(kernel.body):
            for position in chain(node.position) if isinstance(node, ir.Trace) else ():
                self.lines[position.file, position.function].add(position.line)
        self.made: dict[ir.Position, tuple[CodeType, dict[str, Any]]] = {}

    def __getitem__(self, position: ir.Position) -> tuple[CodeType, dict[str, Any]]:
        """The code and globals of the function around a position."""
        if position not in self.made:
            self.made[position] = self._code(position), self._globals(position.file)
        return self.made[position]

    def _code(self, position: ir.Position) -> CodeType:
        first = _first_line(position)
        module = _parse_at(_LOOP, first)
        lines = sorted(
            {first, *(line for line in self.lines[position.file, position.function] if line > first)}
        )
        parts = {"sys": _SYS, "mute": _MUTE if sys.version_info >= (3, 14) else ""}
        module.body[0].body = [_parse_at(_STATION.format(line=line, **parts), line).body[0] for line in lines]
        code = _compile_from(module, position.file, first)
        constants = tuple(
            self.director if constant == "director" else constant for constant in code.co_consts
        )
        return code.replace(co_name=position.function, co_qualname=position.function, co_consts=constants)

    def _globals(self, file: str) -> dict[str, Any]:
        if isinstance(self.function, FunctionType) and self.function.__code__.co_filename == file:
            return self.function.__globals__
        namespaces = (vars(module) for module in list(sys.modules.values()) if isinstance(module, type(sys)))
        return next((names for names in namespaces if names.get("__file__") == file), self.host.f_globals)


def _parse_at(text: str, line: int) -> Any:
    module = ast.parse(text)
    for node in ast.walk(module):
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return module


def _compile_from(module: ast.Module, file: str, first: int) -> CodeType:
    """A module always starts on line 1, and its other lines are stored as distances from that."""
    code = compile(ast.increment_lineno(module, 1 - first), file, "exec")
    return code.replace(co_firstlineno=first)


def _first_line(position: ir.Position) -> int:
    """Where the innermost function around a position starts."""
    try:
        tree = ast.parse("".join(linecache.getlines(position.file)))
    except SyntaxError:  # The file has been edited since.
        return position.line
    around = (
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == position.function
        and node.lineno <= position.line <= (node.end_lineno or 0)
    )
    return max(around, default=position.line)
