"""The arguments of a lowered kernel, for writers that declare its block as a struct."""

from typing import Literal, NamedTuple, TypeAlias

from .. import ir
from ..lowered import Lowered

Order: TypeAlias = Literal["acq_rel", "seq_cst"]
"""A memory order, by its name in C."""


class Field(NamedTuple):
    """A member of the block. That of a buffer holds the bytes from the start of its handle."""

    offset: int
    type: ir.Type
    thing: ir.Param | ir.Buffer | None
    hint: str


def fields(lowered: Lowered) -> list[Field]:
    """Members that cover the whole block, in order, with no padding between them."""
    arguments = lowered.arguments
    used = {at: Field(at, param.type, param, str(param.source)) for param, at in arguments.params.items()}
    used |= {at: Field(at, ir.U64, buffer, buffer.name) for buffer, (_, at) in arguments.buffers.items()}
    result, at = [], 0
    while at < arguments.size:
        result.append(used.get(at) or _filler(at, used))
        at += result[-1].type.size
    return result


def _filler(at: int, used: dict[int, Field]) -> Field:
    fitting = (
        type
        for type in (ir.U64, ir.U32, ir.U16, ir.U8)
        if at % type.size == 0 and used.keys().isdisjoint(range(at, at + type.size))
    )
    return Field(at, next(fitting), None, "unused")


def read_only_handles(lowered: Lowered) -> set[int]:
    """The handles through which the kernel only reads what nothing writes."""
    handles = {buffer: binding.handle or 0 for buffer, binding in lowered.arguments.buffers.items()}
    return set(handles.values()) - {handles[buffer] for buffer in handles.keys() - lowered.read_only}
