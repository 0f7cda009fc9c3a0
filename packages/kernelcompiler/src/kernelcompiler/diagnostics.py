"""Showing users a place in their own source."""

import linecache
from collections import Counter
from collections.abc import Iterable

from kernelinterface import CompileError

from .ir import Position

_MAX_REPEATS = 3


def compile_error(message: str, position: Position | None, hint: str = "") -> CompileError:
    """The message, the chain of calls with a caret under the place, and what to write instead."""
    return CompileError("\n".join(filter(None, (message, traceback_text(position), hint))))


def indefinite(cls: type) -> str:
    """As in "a list" and "an array"."""
    return f"{'an' if cls.__name__[:1].lower() in 'aeio' else 'a'} {cls.__name__}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The hint for a name that may be misspelled."""
    import difflib  # slow to import

    return "".join(f"Did you mean `{match}`?" for match in difflib.get_close_matches(name, list(known), 1))


def traceback_text(position: Position | None) -> str:
    """The chain of calls, outermost first. Recursion is cut short."""
    lines: list[str] = []
    seen: Counter[tuple[str, int, int]] = Counter()
    while position is not None:
        place = position.file, position.line, position.column
        seen[place] += 1
        if seen[place] <= _MAX_REPEATS:
            lines[:0] = _entry(position, with_carets=not lines)
        elif seen[place] == _MAX_REPEATS + 1:
            lines.insert(0, f"  [more calls from line {position.line}, in {position.function}]")
        position = position.caller
    return "\n".join(lines)


def _entry(position: Position, with_carets: bool) -> list[str]:
    source = linecache.getline(position.file, position.line).rstrip()
    shown = [source.lstrip(), *[_carets(source, position)] * with_carets] if source else []
    return [
        f'  File "{position.file}", line {position.line}, in {position.function}',
        *(f"    {line}" for line in shown),
    ]


def _carets(source: str, position: Position) -> str:
    encoded = source.encode()
    start = len(encoded[: position.column].decode(errors="ignore").lstrip())
    end = len(encoded[: position.end_column].decode(errors="ignore").lstrip())
    return " " * start + "^" * max(end - start, 1)
