"""Showing users a place in their own source."""

import linecache
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from kernelinterface import CompileError
from kernelinterface.layouts import c_strides

from .ir import Atomic, Buffer, Load, Position, Store

_MAX_REPEATS = 3


def compile_error(message: str, position: Position | None, hint: str = "") -> CompileError:
    """The message, the chain of calls with a caret under the place, and what to write instead."""
    return CompileError("\n".join(filter(None, (message, traceback_text(position), hint))))


def called_from(position: Position | None, text: str) -> str:
    """A kernel's message, with the lines of the program that launched it ahead of the kernel's own."""
    head, found, rest = text.partition('\n  File "')
    return "\n".join(filter(None, (head, traceback_text(position), found[1:] + rest)))


def indefinite(cls: type) -> str:
    """As in "a list" and "an array"."""
    return f"{'an' if cls.__name__[:1].lower() in 'aeio' else 'a'} {cls.__name__}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The hint for a name that may be misspelled."""
    import difflib  # slow to import

    return "".join(f"Did you mean `{match}`?" for match in difflib.get_close_matches(name, list(known), 1))


def element_name(buffer: Buffer, array: Any, distance: int) -> str:
    """As in "a[2, 3]", for the byte `distance` past the buffer's start. `array` is that of a global one."""
    if array is None:
        shape = buffer.shape or (buffer.length,)
        strides = c_strides(shape, buffer.length * buffer.element.size // math.prod(shape))
    else:
        shape, strides = array.shape, array.strides
    distance -= sum(min((extent - 1) * stride, 0) for extent, stride in zip(shape, strides))
    index = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])):
        if strides[axis]:
            steps = min(distance // abs(strides[axis]), shape[axis] - 1)
            distance -= steps * abs(strides[axis])
            index[axis] = steps if strides[axis] > 0 else shape[axis] - 1 - steps
    return f"{buffer.name}[{', '.join(map(str, index)) or '()'}]"


def verb(access: Load | Store | Atomic) -> str:
    if isinstance(access, Atomic):
        return "atomically reads" if access.op == "load" else "atomically updates"
    return "reads" if isinstance(access, Load) else "writes"


def race_text(accesses: Sequence[tuple[object, Load | Store | Atomic, str]], remedy: str) -> str:
    """Each access comes with the name of its item, and that of its element."""
    _, last, element = accesses[-1]
    lines = [f"data race on {element} in {last.buffer.space.value} memory"]
    for item, node, element in accesses:
        lines += f"work-item {item} {verb(node)} {element}", traceback_text(node.position)
    return "\n".join(filter(None, (*lines, remedy)))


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
