"""Available loads: the elements whose values an item knows, because it has loaded or stored them."""

import itertools
from collections.abc import Iterable
from typing import TypeAlias, TypeVar

from ... import ir

# Bounds on what is remembered, which keep the time linear.
_MAX_FAMILIES, _MAX_ELEMENTS = 32, 64

_K = TypeVar("_K")
_V = TypeVar("_V")
_Family: TypeAlias = ir.Buffer | ir.Space  # buffers that may overlap
Place: TypeAlias = tuple[ir.Buffer, ir.Value | None, int]  # the offset is a value plus a constant


class AvailableElements:
    def __init__(self, distinct: bool) -> None:
        self._distinct = distinct
        self._known: dict[_Family, dict[Place, ir.Value]] = {}

    def copy(self) -> "AvailableElements":
        result = AvailableElements(self._distinct)
        result._known = dict(self._known)
        return result

    def recall(self, buffer: ir.Buffer, offset: ir.Value, type: ir.Type) -> ir.Value | None:
        value = self._known.get(self._family(buffer), {}).get(place(buffer, offset))
        return value if value is not None and value.type is type else None

    def note_load(self, buffer: ir.Buffer, offset: ir.Value, value: ir.Value) -> None:
        self._add(dict(self._known.get(self._family(buffer), {})), place(buffer, offset), value)

    def note_store(self, buffer: ir.Buffer, offset: ir.Value, value: ir.Value) -> None:
        written = _, base, at = place(buffer, offset)
        apart = {
            other: known
            for other, known in self._known.get(self._family(buffer), {}).items()
            if other[0] is buffer
            and other[1] is base
            and abs(other[2] - at) * buffer.element.size >= max(known.type.size, value.type.size)
        }
        self._add(apart, written, value)

    def forget(self, buffers: Iterable[ir.Buffer]) -> None:
        for buffer in buffers:
            self._known.pop(self._family(buffer), None)

    def forget_shared(self) -> None:
        self._known = {
            family: known
            for family, known in self._known.items()
            if isinstance(family, ir.Buffer) and family.space is ir.Space.PRIVATE
        }

    def _family(self, buffer: ir.Buffer) -> _Family:
        return ir.Space.GLOBAL if buffer.space is ir.Space.GLOBAL and not self._distinct else buffer

    def _add(self, known: dict[Place, ir.Value], at: Place, value: ir.Value) -> None:
        known[at] = value
        self._known.pop(family := self._family(at[0]), None)
        self._known[family] = _newest(known, _MAX_ELEMENTS)
        _newest(self._known, _MAX_FAMILIES)


def _newest(entries: dict[_K, _V], count: int) -> dict[_K, _V]:
    for key in list(itertools.islice(entries, max(len(entries) - count, 0))):
        del entries[key]
    return entries


def place(buffer: ir.Buffer, offset: ir.Value) -> Place:
    if isinstance(offset, ir.Const):
        return buffer, None, offset.value
    if isinstance(offset, ir.Op) and offset.op == "add" and isinstance(offset.args[1], ir.Const):
        return buffer, offset.args[0], offset.args[1].value
    return buffer, offset, 0
