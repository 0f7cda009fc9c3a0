"""A *mirror* is a copy of an array under a derivative, where the plain call has the array itself.

Code that could tell the two apart is refused, since its value would differ from the plain call's.
"""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import ir
from ...diagnostics import compile_error
from ..values import Array

if TYPE_CHECKING:
    from ..context import Context

_Buffers = frozenset[ir.Buffer]


class Mirror(NamedTuple):
    code: Sequence[ir.Node]
    """What makes the copy."""
    sides: tuple[_Buffers, _Buffers]
    """The array's buffers, and the copy's."""
    maker: str
    position: ir.Position | None


def note(cx: "Context", code: Sequence[ir.Node], original: Any, copy: Any, maker: str) -> None:
    if isinstance(original, Array) and code:
        first, second = (frozenset(place.buffer for place in x.places) for x in (original, copy))
        cx.mirrors.append(Mirror(code, (first, second), maker, cx.builder.position))


def check(cx: "Context", block: ir.Block, lasting: Collection[ir.Buffer]) -> None:
    """Those that a block makes. Later code may read `lasting`, and the host's arrays."""
    nodes = set(ir.walk(block)) if cx.mirrors else set()
    for mirror in (mirror for mirror in cx.mirrors if mirror.code[0] in nodes):
        stale = _follow(mirror, block, None) or frozenset()
        if any(buffer.source or buffer in lasting for buffer in stale & mirror.sides[0]):
            raise _refusal(mirror)


def _follow(mirror: Mirror, block: ir.Block, stale: _Buffers | None) -> _Buffers | None:
    """The buffers that have missed a write. None until there is a copy."""
    for node in block:
        if node in mirror.code:
            stale = frozenset()
        elif node.blocks and not isinstance(node, ir.Each):
            for _ in range(1 + node.effects.repeats):
                ends = [stale, *(_follow(mirror, nested, stale) for nested in node.blocks)]
                stale = frozenset().union(*filter(None, ends)) if ends.count(None) < len(ends) else None
        elif stale is None:
            stale = _follow(mirror, node.blocks[0], None) if node.blocks else None
        else:
            summary = ir.summarise([node])
            if not stale.isdisjoint(summary.read):
                raise _refusal(mirror)
            for mine, other in (mirror.sides, mirror.sides[::-1]):
                stale |= frozenset() if mine.isdisjoint(summary.written) else other
    return stale


def _refusal(mirror: Mirror) -> Exception:
    return compile_error(
        f"{mirror.maker} gives the array that it is given. Under a derivative, one of the two cannot be "
        "written while the other is in use",
        mirror.position,
        "Take a .copy() of the result.",
    )
