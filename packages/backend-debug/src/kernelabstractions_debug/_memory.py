"""A launch's memory, and the functions through which its items load and store."""

import ctypes
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kernelcompiler import ir

from ._arithmetic import FORMATS, JUNK_BYTE, combine, from_bytes, to_bytes
from ._ordering import Access, Clock, Item, News, joined
from ._shadow import Shadow

Array: TypeAlias = np.ndarray[Any, Any]


class Unwritten(Exception):
    """A read of undefined memory. args: the node and the address."""


class Outside(Exception):
    """An access beyond its buffer. args: the node and the offset."""


class Segment:
    """The bytes of one buffer. Offset 0 is `origin` bytes into `data`, which starts at `address`."""

    def __init__(self, data: Any, origin: int = 0, address: int = 0, defined: bool = False) -> None:
        self.data, self.origin, self.address, self.defined = data, origin, address, defined
        self.shadow: Shadow | None = None


class Usage:
    """How a kernel uses its buffers."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.grains = {buffer: buffer.element.size for buffer in ir.buffers(kernel)}
        self.written = ir.summarise(kernel.body).written
        self.fenced = False
        for node in ir.walk(kernel.body):
            self.fenced |= isinstance(node, ir.Fence)
            if isinstance(node, ir.Access):
                self.grains[node.buffer] = min(self.grains[node.buffer], node.type.size)


def _undefined(buffer: ir.Buffer, count: int = 0) -> bytearray:
    return bytearray([JUNK_BYTE]) * ((count if buffer.is_temporary else buffer.length) * buffer.element.size)


class LaunchMemory:
    """Groups run one after another, so they take turns with one set of local segments."""

    def __init__(self, usage: Usage, arrays: Mapping[ir.Buffer, Array], clock: Clock) -> None:
        self.usage, self.arrays, self.clock = usage, arrays, clock
        self.segments = {b: _global_segment(arrays[b]) for b in usage.grains if b.space is ir.Space.GLOBAL}
        for buffers in self._overlapping():
            self._watch(buffers)
        self.local = [buffer for buffer in usage.grains if buffer.space is ir.Space.LOCAL]
        for buffer in self.local:
            self.segments[buffer] = Segment(_undefined(buffer))
            self.segments[buffer].shadow = Shadow(usage.grains[buffer], usage.fenced)
        self._renewals: Counter[object] = Counter()
        """In the running group: of each local buffer, and of each buffer by each item."""

    def _overlapping(self) -> list[list[ir.Buffer]]:
        clusters: list[list[ir.Buffer]] = []
        end = -1
        for buffer, segment in sorted(self.segments.items(), key=lambda entry: entry[1].address):
            if segment.address >= end:
                clusters.append([])
            clusters[-1].append(buffer)
            end = max(end, segment.address + len(segment.data))
        return clusters

    def _watch(self, buffers: list[ir.Buffer]) -> None:
        if self.usage.written.isdisjoint(buffers):
            return
        starts = [self.segments[buffer].address + self.segments[buffer].origin for buffer in buffers]
        grain = math.gcd(*(self.usage.grains[b] for b in buffers), *(start - starts[0] for start in starts))
        shadow = Shadow(grain, self.usage.fenced)
        for buffer in buffers:
            self.segments[buffer].shadow = shadow

    def start_group(self) -> None:
        for buffer in self.local:
            self._reset(buffer, _undefined(buffer), defined=False)
        self._renewals.clear()

    def renew(self, buffer: ir.Buffer, item: Item) -> None:
        """The first item to get to a local buffer's `Renew` does it for the group."""
        if buffer.space is ir.Space.PRIVATE:
            (item.private or {}).pop(buffer, None)
            return
        self._renewals[buffer, item] += 1
        if self._renewals[buffer, item] > self._renewals[buffer]:
            self._renewals[buffer] += 1
            self._reset(buffer, _undefined(buffer), defined=False)

    def allocate(self, buffer: ir.Buffer, item: Item, count: int) -> None:
        data = _undefined(buffer, count)
        item.private = (item.private or {}) | {buffer: (data, bytearray(len(data)))}

    def fill(self, node: ir.Fill, values: Sequence[ir.Number]) -> None:
        run = b"".join(to_bytes(value, arg.type) for value, arg in zip(values, node.args))
        size = len(self.segments[node.buffer].data)
        self._reset(node.buffer, (run * -(-size // len(run)))[:size], defined=True)

    def _reset(self, buffer: ir.Buffer, contents: bytes | bytearray, defined: bool) -> None:
        segment = self.segments[buffer]
        assert segment.shadow is not None
        segment.data[:], segment.defined = contents, defined
        segment.shadow.clear()

    def view(self, item: Item, buffer: ir.Buffer, offset: int, shape: Any, strides: Any, dtype: Any) -> Array:
        """What a debugger shows of an array."""
        if 0 in shape:
            return np.empty(shape, dtype)
        if buffer.space is ir.Space.GLOBAL:
            segment = _global_segment(self.arrays[buffer])
        elif buffer.space is ir.Space.PRIVATE:
            segment = Segment(_private(item, buffer)[0])
        else:
            segment = self.segments.get(buffer) or Segment(_undefined(buffer))
        result: Array = np.ndarray(shape, dtype, segment.data, segment.origin + offset, strides)
        result.flags.writeable = False
        return result

    def accessor(self, node: ir.Access) -> Callable[..., Any]:
        """A function of the item and the node's args, which carries it out."""
        if node.buffer.space is ir.Space.PRIVATE:
            return _private_accessor(node)
        segment = self.segments[node.buffer]
        if isinstance(node, ir.Load):
            return _load(node, segment, self.clock)
        if isinstance(node, ir.Store):
            return _store(node, segment, self.clock)
        return _atomic(node, segment, self.clock)


def _global_segment(array: Array) -> Segment:
    if not array.size:
        return Segment(bytearray(), defined=True)
    low, high = byte_bounds(array)
    span = (ctypes.c_ubyte * (high - low)).from_address(low)
    span.owner = array  # type: ignore[attr-defined]
    return Segment(memoryview(span).cast("B"), array.__array_interface__["data"][0] - low, low, defined=True)


def _load(node: ir.Load, segment: Segment, clock: Clock) -> Callable[..., Any]:
    data, origin, address, shadow = segment.data, segment.origin, segment.address, segment.shadow
    step, size, unpack = node.buffer.element.size, node.type.size, FORMATS[node.type].unpack_from
    last = len(data) - size

    def load(item: Item, offset: int) -> Any:
        at = origin + offset * step
        if not 0 <= at <= last:
            raise Outside(node, offset)
        if shadow and not shadow.read((item, clock.now, node), address + at, size) and not segment.defined:
            raise Unwritten(node, at)
        (value,) = unpack(data, at)
        return value if value == value else from_bytes(data, at, node.type)

    return load


def _store(node: ir.Store, segment: Segment, clock: Clock) -> Callable[..., Any]:
    data, origin, address, shadow = segment.data, segment.origin, segment.address, segment.shadow
    type = node.type
    step, size, last = node.buffer.element.size, type.size, len(data) - type.size
    assert shadow is not None

    def store(item: Item, offset: int, value: Any) -> None:
        at = origin + offset * step
        if not 0 <= at <= last:
            raise Outside(node, offset)
        new = to_bytes(value, type)
        is_same = data[at : at + size] == new and (segment.defined or shadow.is_written(address + at))
        (shadow.echo if is_same else shadow.write)((item, clock.now, node), address + at, size)
        data[at : at + size] = new

    return store


def _atomic(node: ir.Atomic, segment: Segment, clock: Clock) -> Callable[..., Any]:
    data, shadow, op, type = segment.data, segment.shadow, node.op, node.type

    def atomic(item: Item, offset: int, *operands: Any) -> Any:
        at = segment.origin + offset * node.buffer.element.size
        if not 0 <= at <= len(data) - type.size:
            raise Outside(node, offset)
        if shadow:
            address, access = segment.address + at, (item, clock.now, node)
            written = shadow.atomic(access, address, type.size, op != "load")
            if not (written or segment.defined or op in ("store", "swap")):
                raise Unwritten(node, at)
            if shadow.fenced:
                _pass_news(shadow, address, access, op)
        old = from_bytes(data, at, type)
        if op != "load":
            data[at : at + type.size] = to_bytes(combine(op, type, old, *operands), type)
        return type.dtype.type(0).item() if op == "store" else old

    return atomic


def _pass_news(shadow: Shadow, address: int, access: Access, op: str) -> None:
    item, news = access[0], None if op == "store" else shadow.news.get(address)
    item.hear(news)
    if op != "load":
        # The write tells of itself too, so that the last item to add to a counter may reset it.
        told = item.released and News(((access, access[1] + 1),), (item.released,))
        shadow.news[address] = joined(told, news)


def _private(item: Item, buffer: ir.Buffer) -> tuple[bytearray, bytearray]:
    """The item's bytes, and a flag for each that says whether it has been written."""
    if item.private is None:
        item.private = {}
    if buffer not in item.private:
        data = _undefined(buffer)
        item.private[buffer] = data, bytearray(len(data))
    return item.private[buffer]


def _private_accessor(node: ir.Access) -> Callable[..., Any]:
    buffer, type = node.buffer, node.type
    size, ones = type.size, b"\1" * type.size

    def access(item: Item, offset: int, value: Any = None) -> Any:
        data, written = _private(item, buffer)
        at = offset * buffer.element.size
        if not 0 <= at <= len(data) - size:
            raise Outside(node, offset)
        if value is not None:
            data[at : at + size], written[at : at + size] = to_bytes(value, type), ones
        elif written[at : at + size] != ones:
            if node.position:
                raise Unwritten(node, at)
            return type.dtype.type(0).item()  # The compiler is moving the array.
        return from_bytes(data, at, type) if value is None else None

    return access
