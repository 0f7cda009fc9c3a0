"""Loads of a few neighbouring elements for each item, such as a point's coordinates, wherever the items lie.

Each item's elements are loaded 16 bytes at a time, and transposed within those 16 bytes of the registers,
which is what x86 shuffles quickest.
"""

from ... import ir
from ..llvm import Operand, vector_of
from .code import VectorCode
from .gathers import Gathers, VectorAccess
from .masks import Mask
from .shuffles import load_some
from .values import Value

_PIECE = 16
"""In bytes."""


def load_record(memory: Gathers, access: VectorAccess, count: int, mask: Mask) -> list[Value]:
    """The values of the `count` elements from each item's offset on."""
    code, type = memory.code, access.type
    width = min(_PIECE // type.size, 1 << (count - 1).bit_length(), memory.lanes)
    if width > count and not memory.machine.masks(type):
        width //= 2
    wanted = vector_of(ir.BOOL, [k < count for k in range(width)])
    parts = []
    for addresses in memory.lane_addresses(access, mask):
        fields: dict[int, Operand] = {}
        for start in (*range(0, count - width, width), max(count - width, 0)):
            places = (code.address(address, start, type.size) for address in addresses)
            if width > count:
                rows = [load_some(code, type, at, access.alignment, wanted) for at in places]
            else:
                rows = [code.load(type, width, at, f", align {access.alignment}") for at in places]
            fields = dict(enumerate(_columns(code, rows), start)) | fields
        parts.append(fields)
    return [tuple(fields[k] for fields in parts) for k in range(count)]


def _columns(code: VectorCode, rows: list[Operand]) -> list[Operand]:
    """A vector of the rows' first lanes, one of their second, and so on."""
    width, lanes = rows[0].lanes, len(rows)
    piece = max(min(_PIECE // rows[0].type.size, lanes), width)
    together = piece // width  # So many rows lie in one piece.
    groups = [rows[first : first + together] for first in range(0, lanes, together)]
    vectors = [_joined(code, [row for group in groups[k::width] for row in group]) for k in range(width)]
    for _ in range(width.bit_length() - 1):
        picks = [
            at + k
            for first in range(0, lanes, piece)
            for at in (first, first + lanes)
            for k in range(0, piece, 2)
        ]
        pairs = list(zip(vectors[::2], vectors[1::2]))
        vectors = [code.shuffle(a, b, (pick + odd for pick in picks)) for odd in (0, 1) for a, b in pairs]
    return vectors


def _joined(code: VectorCode, vectors: list[Operand]) -> Operand:
    while len(vectors) > 1:
        vectors = [code.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]
