"""Packs a recording's temporaries into one block of memory. Those that are never in use together share it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..programs.recording import Item
from .recorder import blocks_of

_ALIGNMENT = 256


def pack(items: Sequence[Item], sizes: Mapping[Any, int]) -> tuple[dict[object, int], int]:
    """The offset of each block of `sizes`, and the bytes in all."""
    lives: dict[object, tuple[int, int]] = {}
    for time, item in enumerate(items):
        for block in blocks_of(item) & sizes.keys():
            lives[block] = lives.get(block, (time,))[0], time
    offsets: dict[object, int] = {}
    taken: list[tuple[int, int, int, int]] = []
    for block in sorted(lives, key=lambda block: (-sizes[block], lives[block], block)):
        (first, last), size, at = lives[block], -(-max(sizes[block], 1) // _ALIGNMENT) * _ALIGNMENT, 0
        for start, end, _, _ in sorted(each for each in taken if each[2] <= last and first <= each[3]):
            if at + size <= start:
                break
            at = max(at, end)
        offsets[block] = at
        taken.append((at, at + size, first, last))
    return offsets, max((end for _, end, _, _ in taken), default=0)
