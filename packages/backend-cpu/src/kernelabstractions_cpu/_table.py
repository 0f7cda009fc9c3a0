"""Turns a version's guards and sources into the steps that `_native.match` interprets."""

import ctypes
import gc
import operator
import weakref
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import Version, ir
from kernelcompiler.signature import (
    ABSENT,
    ARGS,
    FUNCTION,
    GEOMETRY,
    ArrayFacts,
    Guard,
    Source,
    geometry_field,
    overlap,
    same,
)
from kernelcompiler.signature.pins import Pinned, Watched

from ._executable import Executable
from ._loans import announcements
from ._native import match
from ._native.match import Op

_EXTENTS = geometry_field("extents")
_ROOTS = {FUNCTION: 0, ARGS: 1, GEOMETRY: 2}
_NEVER: list[Any] = [Op.IS, _ROOTS[ARGS], 0]


class Unsupported(Exception):
    """The version needs something that a table cannot express."""


class Table:
    """A `match.Table`, and all that it points to."""

    def __init__(self, version: Version[Executable]) -> None:
        writer, program = _Writer(), version.program
        of_classes = _of_classes(version)
        for guard in version.guards:
            if guard not in of_classes:
                writer.guard(guard)
        for axis in range(len(program.kernel.extents)):  # An empty launch is left to Python.
            writer.between(writer.integer(_EXTENTS.item(axis)), 1, ir.I64.max)
        picks = [*map(writer.data, version.arrays), *map(writer.number, version.numbers, program.types)]
        for source, announce in announcements(version.guards).items():
            writer.call(announce, writer.object(source))
        writer.class_guards(of_classes)
        words = [word for step in writer.steps for word in step]
        steps = (ctypes.c_int64 * len(words))(*words)
        self._record = match.Table.create(
            steps=ctypes.addressof(steps),
            step_count=len(writer.steps),
            constants=writer.words(writer.constants[::-1]),
            constant_count=len(writer.constants),
            picks=writer.words(picks),
            pick_count=len(picks),
            target=program.address,
        )

        def retire(_: Any) -> None:
            """Another object may come to have the address of one that is gone, so the first step fails."""
            steps[: len(_NEVER)] = _NEVER

        self._kept = program, steps, writer.kept, [weakref.ref(thing, retire) for thing in writer.watched]
        self.address = ctypes.addressof(self._record)
        self.frame_words = len(writer.constants) + match.ROOTS + 2 * len(writer.steps) + len(picks)


def _of_classes(version: Version[Executable]) -> dict[Guard, Pinned]:
    """The guards that nothing but a change to a class can fail, and that no other step relies on."""
    used = {parent for guard in version.guards for parent in guard.source.parents}
    used |= {*version.arrays, *version.numbers}
    used |= {guard.source for guard in version.guards if guard.kind not in ("is", "type", "length")}
    found = {}
    for guard in version.guards:
        source = guard.source
        namespace = source.parents[0] if source.kind == "entry" else source
        owner = namespace.parents[0] if (namespace.kind, namespace.key) == ("attribute", "__dict__") else ARGS
        if owner.kind == "fixed" and isinstance(owner.key.object, type) and source not in used:
            found[guard] = owner.key
    return found


def _namespace_of(source: Source) -> dict[str, Any] | None:
    """The dictionary of a fixed module or class, which lives as long as that does."""
    owner = source.key.object if source.kind == "fixed" else None
    if isinstance(owner, type):
        return gc.get_referents(vars(owner))[0]  # A class shows only a proxy of it.
    return vars(owner) if isinstance(owner, ModuleType) else None


class _Writer:
    """Its methods return the number of a register. A source can have one as an object and one as an int."""

    def __init__(self) -> None:
        self.steps: list[list[int]] = []
        self.constants: list[int] = []
        self.kept: list[Any] = []
        self.watched: list[Any] = []
        self.objects: dict[Source, int] = dict(_ROOTS)
        self.integers: dict[Source, int] = {}
        self.addresses: dict[Source, int] = {}
        self.item_sizes: dict[Source, int] = {}
        self.types: dict[Source, type] = {
            **dict.fromkeys((ARGS, GEOMETRY), tuple),
            **dict.fromkeys((_EXTENTS, geometry_field("group")), ki.Dim3),
        }
        """What the steps so far have established. Structs are read only where this allows it."""

    def step(self, op: Op, register: int, b: int = 0, c: int = 0) -> int:
        self.steps.append([op, register, b, c])
        return match.ROOTS + len(self.steps) - 1

    def constant(self, word: int) -> int:
        if not ir.I64.min <= word <= ir.I64.max:
            raise Unsupported
        self.constants.append(word)
        return -len(self.constants)

    def keep(self, thing: Any) -> int:
        """The address of an object, which now lives as long as the table."""
        self.kept.append(thing)
        return id(thing)

    def pinned(self, pin: Pinned) -> int:
        """The address of an object, which the table keeps alive only if the pin does."""
        thing = pin.object
        if not isinstance(pin, Watched):
            return self.keep(thing)
        if thing is None:
            raise Unsupported
        self.watched.append(pin.owner())
        return id(thing)

    def words(self, words: Sequence[int]) -> int:
        self.kept.append((ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(self.kept[-1])

    def call(self, function: Any, *registers: int) -> int:
        if len(registers) > match.MOST_CALL_ARGUMENTS:
            raise Unsupported
        return self.step(Op.CALL, self.constant(self.keep(function)), self.words(registers), len(registers))

    # Sources

    def type_of(self, source: Source) -> type:
        return type(source.key.object) if source.kind == "fixed" else self.types.get(source, object)

    def behaves_as(self, source: Source, base: type, *names: str) -> bool:
        """Whether a source is known to be a `base` that overrides none of these attributes."""
        known = self.type_of(source)
        return issubclass(known, base) and all(getattr(known, n) is getattr(base, n) for n in names)

    def is_array(self, source: Source) -> bool:
        return self.behaves_as(
            source, np.ndarray, "shape", "strides", "dtype", "flags", "__array_interface__"
        )

    def is_computed(self, source: Source) -> bool:
        """Whether a source is made as an int, not as an object."""
        if source.kind == "call" and source.key.object is ki.byte_distance:
            return all(map(self.item_sizes.get, source.parents))
        return source.kind in ("extent", "stride", "exact")

    def object(self, source: Source) -> int:
        if source not in self.objects:
            self.objects[source] = self._object(source)
        return self.objects[source]

    def _object(self, source: Source) -> int:
        key = source.key
        if source.kind == "fixed":
            return self.constant(self.pinned(key))
        if self.is_computed(source):
            return self.step(Op.BOX, self.integer(source))
        parents = list(map(self.object, source.parents))
        match source.kind:
            case "item" if self.behaves_as(source.parents[0], tuple, "__getitem__") and key >= 0:
                return self.step(Op.TUPLE_ITEM, parents[0], key)
            case "item":
                return self.step(Op.ITEM, parents[0], self.keep(key))
            case "attribute" if key == "__globals__" and self.type_of(source.parents[0]) is FunctionType:
                return self.step(Op.GLOBALS, parents[0])
            case "attribute" if (
                key == "__dict__" and (namespace := _namespace_of(source.parents[0])) is not None
            ):
                return self.constant(id(namespace))
            case "attribute":
                return self.step(Op.ATTRIBUTE, parents[0], self.keep(key))
            case "entry":
                return self.step(Op.ENTRY, parents[0], self.keep(key), id(ABSENT))
            case "cell":
                return self.step(Op.CELL, parents[0], key)
            case "call":
                return self.call(key.object, *parents)
        raise Unsupported

    def integer(self, source: Source) -> int:
        if source not in self.integers:
            self.integers[source] = self._integer(source)
        return self.integers[source]

    def _integer(self, source: Source) -> int:
        key = source.key
        match source.kind:
            case "fixed":
                return self.constant(int(key.object))
            case "extent" if key >= 0:
                return self.step(Op.EXTENT, self.array(source.parents[0]), key)
            case "stride" if key[0] >= 0 and key[1] > 0:
                return self.step(Op.STRIDE, self.array(source.parents[0]), *key)
            case "call" if key.object is overlap and all(map(self.item_sizes.get, source.parents[1:])):
                count, *arrays = source.parents
                if len(arrays) > match.MOST_OVERLAP_ARRAYS:
                    raise Unsupported
                words = [word for array in arrays for word in (self.array(array), self.item_sizes[array])]
                return self.step(Op.OVERLAP, self.integer(count), self.words(words), len(arrays))
            case "call" if key.object is ki.byte_distance and self.is_computed(source):
                return self.step(Op.SUB, *map(self.data, reversed(source.parents)))
            case "exact" if key == "int":
                return self.integer(source.parents[0])
            case "exact" if key.upper() in Op.__members__ and len(source.parents) == 2:
                return self.step(Op[key.upper()], *map(self.integer, source.parents))
        if self.is_computed(source):
            raise Unsupported
        return self.step(Op.UNBOX, self.indexable(source))

    def indexable(self, source: Source) -> int:
        register = self.object(source)
        return self.step(Op.INT, register) if self.type_of(source) is np.bool_ else register

    def array(self, source: Source) -> int:
        register = self.object(source)
        if self.type_of(source) is object:
            self.require_type(source, Pinned(np.ndarray))
        if not self.is_array(source):
            raise Unsupported
        return register

    def data(self, source: Source) -> int:
        return self.addresses.get(source) or self.step(Op.DATA, self.array(source))

    def number(self, source: Source, type: ir.Type) -> int:
        if type.is_float:
            return self.step(Op.FLOAT, self.object(source), type.size)
        if type is ir.U64 and not self.is_computed(source):
            return self.step(Op.UNBOX_WRAPPING, self.indexable(source))
        return self.integer(source)

    # Guards

    def guard(self, guard: Guard) -> None:
        source, expected = guard.source, guard.expected
        match guard.kind:
            case "between":
                self.between(self.integer(source), *expected)
            case "is" | "equals" if self.is_computed(source):
                self.between(self.integer(source), expected.object, expected.object)
            case "equals" if source.key == "__code__" and self.type_of(source.parents[0]) is FunctionType:
                self.step(Op.FUNCTION, self.object(source.parents[0]), self.pinned(expected), True)
            case "equals" if type(expected.object) is int and abs(expected.object) <= ir.I64.max:
                self.require_type(source, Pinned(int))
                self.between(self.integer(source), expected.object, expected.object)
            case "equals" if expected.object is not None and type(expected.object) is not bool:
                verdict = self.step(Op.SAME, self.object(source), *map(self.keep, (expected.object, same)))
                self.step(Op.IS, verdict, id(True))
            case "is" if source.kind == "entry" and source not in self.objects and type(expected) is Pinned:
                self.objects[source] = self.constant(address := self.pinned(expected))
                namespace = self.object(source.parents[0])
                self.step(Op.HAS, namespace, self.keep(source.key), 0 if address == id(ABSENT) else address)
            case "is" | "equals":
                self.step(Op.IS, self.object(source), self.pinned(expected))
                self.types[source] = type(expected.object)
            case "shares":
                if source != expected:
                    self.step(Op.SHARES, self.object(source), self.object(expected))
            case "type":
                self.require_type(source, expected)
            case "length" if self.behaves_as(source, tuple, "__len__"):
                self.step(Op.LENGTH, self.object(source), expected)
            case "length":
                self.between(self.step(Op.SIZE, self.object(source)), expected, expected)
            case "function":
                self.require_type(source, Pinned(FunctionType))
                self.step(Op.FUNCTION, self.object(source), self.pinned(expected))
            case "array" if expected.kind is None:
                self.addresses[source] = self.step(Op.ARRAY, self.array(source), self.layout(expected))
                self.item_sizes[source] = expected.layout.dtype.itemsize
            case _:
                raise Unsupported

    def class_guards(self, guards: dict[Guard, Pinned]) -> None:
        """They come last, and are checked again only when one of their classes has been changed."""
        if classes := dict.fromkeys(guards.values()):
            versions = self.words([word for cls in classes for word in (self.pinned(cls), 0)])
            self.step(Op.SETTLED, _ROOTS[ARGS], versions, len(classes))
            for guard in guards:
                self.guard(guard)
            self.step(Op.SETTLE, _ROOTS[ARGS], versions, len(classes))

    def between(self, register: int, low: int, high: int) -> None:
        low, high = max(operator.index(low), ir.I64.min), min(operator.index(high), ir.I64.max)
        if low > high:
            raise Unsupported
        if (low, high) != (ir.I64.min, ir.I64.max):
            self.step(Op.BETWEEN, register, low, high)

    def require_type(self, source: Source, expected: Pinned) -> None:
        register = self.object(source)
        if self.types.get(source) is expected.object:
            return
        if (
            register == match.ROOTS + len(self.steps) - 1
            and self.steps
            and self.steps[-1][0] is Op.TUPLE_ITEM
        ):
            self.steps[-1][::3] = Op.TYPED_ITEM, self.pinned(expected)
        else:
            self.step(Op.TYPE, register, self.pinned(expected))
        self.types[source] = expected.object

    def layout(self, facts: ArrayFacts) -> int:
        dtype, rank, unit_axis, aligned = facts.layout
        record = match.Layout.create(
            element=self.keep(dtype),
            item_size=dtype.itemsize,
            rank=rank,
            unit_axis=-1 if unit_axis is None else unit_axis,
            alignment_mask=ki.alignment(dtype) - 1,
            aligned=aligned,
            writes=facts.written,
        )
        return self.words(record[:])
