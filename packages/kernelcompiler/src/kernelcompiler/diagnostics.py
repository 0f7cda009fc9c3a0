"""Showing users a place in their own source."""

import linecache

from kernelinterface import CompileError

from .ir import Position


def compile_error(message: str, position: Position | None, hint: str = "") -> CompileError:
    """The message, the chain of calls with a caret under the place, and what to write instead."""
    return CompileError("\n".join(filter(None, (message, traceback_text(position), hint))))


def traceback_text(position: Position | None) -> str:
    lines: list[str] = []
    innermost = position
    while position is not None:
        source = linecache.getline(position.file, position.line).rstrip()
        entry = [f'  File "{position.file}", line {position.line}, in {position.function}']
        if source:
            entry.append(f"    {source.lstrip()}")
        if source and position is innermost:
            entry.append(f"    {_carets(source, position)}")
        lines[:0] = entry
        position = position.caller
    return "\n".join(lines)


def _carets(source: str, position: Position) -> str:
    encoded = source.encode()
    start = len(encoded[: position.column].decode(errors="ignore").lstrip())
    end = len(encoded[: position.end_column].decode(errors="ignore").lstrip())
    return " " * start + "^" * max(end - start, 1)
