"""Where a lowered kernel finds its numbers and its memory."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from .. import ir
from ..signature import fixed
from .device import Device

# The runtime's own values. Each launch puts them at the head of the block.
TICKET = ir.Param(ir.U32, fixed(0, "ticket"))
ORIGINS = tuple(ir.Param(ir.I64, fixed(0, f"first_thread.{axis}")) for axis in "xyz")
REPORTS = ir.Buffer("reports", ir.Space.GLOBAL, ir.U32)
HEAP_WORDS = ir.Buffer("heap", ir.Space.GLOBAL, ir.U64, ir.UNSIZED)
"""The start of a `Heap`. Any other global buffer that is unsized stands for that memory too."""

_CODES = dict(
    zip((ir.I8, ir.I16, ir.I32, ir.I64, ir.U8, ir.U16, ir.U32, ir.U64, ir.F32, ir.F64), "bhiqBHIQfd")
)
_HANDLE_BYTES = 8


class Binding(NamedTuple):
    """A global buffer starts at a handle's start, or at address 0, plus the bytes in a U64 of the block."""

    handle: int | None
    field: int
    """The U64's byte offset in the block."""


@dataclass(frozen=True)
class Arguments:
    """The kernel takes `handles` pointers to global bytes, then the block: all the numbers, packed."""

    handles: int
    """0 unless `Device.plain_buffers`. Several buffers can have one handle, and handles can be equal."""
    buffers: dict[ir.Buffer, Binding]
    params: dict[ir.Param, int]
    """Each one's byte offset in the block, a multiple of its size."""
    size: int
    """The block's bytes, a multiple of 8 that is never 0."""
    indirect: bool
    """Whether the block is too large to pass by value. The kernel then takes a pointer to global memory."""
    format: str
    """For `struct`: origins if split, the reports' place, the ticket, the arrays' places, the numbers."""


def lay_out(kernel: ir.Kernel, device: Device, split: bool) -> Arguments:
    used = ir.buffers(kernel)
    arrays = [buffer for buffer in used if buffer.source] + [buffer for buffer in used if buffer.is_unsized]
    numbers = ir.params(kernel)
    head: list[ir.Param | ir.Buffer] = [*ORIGINS[: 3 * split], REPORTS, TICKET]
    format, offsets = "=", dict[ir.Param | ir.Buffer, int]()
    for field in (*head, *arrays, *numbers):
        type = field.type if isinstance(field, ir.Param) else ir.U64
        format += "x" * (-struct.calcsize(format) % type.size)
        offsets.setdefault(field, struct.calcsize(format))
        format += _CODES[type]
    format += "x" * (-struct.calcsize(format) % 8)
    size = struct.calcsize(format)
    bound = [REPORTS] * (REPORTS in used) + arrays
    room = device.max_argument_bytes // _HANDLE_BYTES - 1
    handles = min(len(bound), room) if device.plain_buffers else 0
    return Arguments(
        handles=handles,
        buffers={
            b: Binding(min(k, handles - 1) if handles else None, offsets[b]) for k, b in enumerate(bound)
        },
        params={param: offsets[param] for param in numbers},
        size=size,
        indirect=size + handles * _HANDLE_BYTES > device.max_argument_bytes,
        format=format,
    )
