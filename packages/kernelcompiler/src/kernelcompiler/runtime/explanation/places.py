"""From nodes to the user's text, and to the user's loops around them."""

import ast
import functools
import linecache
import math
from collections.abc import Iterator
from typing import NamedTuple

from ... import ir

_LONGEST = 48
_COMPREHENSIONS = ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp


class Place(NamedTuple):
    node: ir.Node
    loops: tuple[ir.Node, ...]
    """Around it, the outermost first. Passes make some."""
    is_rare: bool
    """Whether it is inside an `Unlikely`."""

    def in_loop(self, position: ir.Position | None = None) -> str:
        """The words for the innermost of the user's loops that repeats it, if any does."""
        position = position or self.node.position
        for loop in reversed(self.loops):
            if loop.position and position and (line := _loop_around(loop.position, position)):
                is_near = loop.position[:2] == position[:2]
                return f", in the loop at line {line}" + f" of {loop.position.function}" * (not is_near)
        return ""


def places(block: ir.Block, loops: tuple[ir.Node, ...] = (), is_rare: bool = False) -> Iterator[Place]:
    for node in block:
        yield Place(node, loops, is_rare)
        for number, nested in enumerate(node.blocks):
            is_unlikely = isinstance(node, ir.Unlikely) and not number
            yield from places(
                nested, (*loops, node) if node.effects.repeats else loops, is_rare or is_unlikely
            )


def quoted(position: ir.Position | None, otherwise: str = "this") -> str:
    line = linecache.getline(position.file, position.line).encode() if position else b""
    text = line[position.column : position.end_column].decode(errors="ignore").strip() if position else ""
    if not text:
        return otherwise
    return f"`{text if len(text) <= _LONGEST else text[: _LONGEST - 3] + '...'}`"


def encloses(outer: ir.Position, inner: ir.Position) -> bool:
    """Whether one expression is a part of another on its line."""
    ends = [position.end_column or math.inf for position in (outer, inner)]
    is_within = outer[:3] == inner[:3] and outer.column <= inner.column and ends[1] <= ends[0]
    return is_within and (outer.column, ends[0]) != (inner.column, ends[1])


def _loop_around(loop: ir.Position, position: ir.Position | None) -> int | None:
    """The first line of the statement that `loop` is the head of, if `position` or a call of it is in that.

    A loop that a pass has made has the position of whatever came before it.
    """
    lines = []
    while position:
        lines += [position.line] * (position.file == loop.file)
        position = position.caller
    for first, last_of_head, last in _loops_of(loop.file, "".join(linecache.getlines(loop.file))):
        if first <= loop.line <= last_of_head and any(first <= line <= last for line in lines):
            return first
    return None


@functools.lru_cache(8)
def _loops_of(file: str, source: str) -> list[tuple[int, int, int]]:
    try:
        nodes = list(ast.walk(ast.parse(source, file)))
    except (SyntaxError, ValueError):
        return []
    heads = [(node, node.iter) for node in nodes if isinstance(node, ast.For)]
    heads += [(node, node.test) for node in nodes if isinstance(node, ast.While)]  # type: ignore[misc]
    heads += [(node, node) for node in nodes if isinstance(node, _COMPREHENSIONS)]  # type: ignore[misc]
    return [(node.lineno, head.end_lineno or 0, node.end_lineno or 0) for node, head in heads]
