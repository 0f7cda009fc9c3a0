"""What passes and writers tell the user of their decisions, for `explain`."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from .. import ir


class Remark(NamedTuple):
    position: ir.Position | None
    """None for the kernel as a whole."""
    topic: str
    """A word or two, such as "atomic"."""
    text: str
    """What was done, in the user's terms, with no full stop. `{}` stands for the user's expression."""
    advice: str = ""
    """What to do about it, in sentences."""


_collected: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


def add(node: ir.Node | None, topic: str, text: str, advice: str = "") -> None:
    """Call it once a decision is final. Repeats are shown once."""
    if (collected := _collected.get()) is not None:
        collected.append(Remark(node.position if node else None, topic, text, advice))


@contextlib.contextmanager
def collecting() -> Iterator[list[Remark]]:
    collected: list[Remark] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
