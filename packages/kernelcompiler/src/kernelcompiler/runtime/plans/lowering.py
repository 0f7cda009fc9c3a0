"""From guards and sources to a launch plan. What each kind of guard comes to stands here alone."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import kernelinterface as ki

from ... import signature
from ...signature import ABSENT, ArrayFacts, Guard, Source, overlap
from ...signature.operations import OPERATIONS
from ...signature.pins import Pinned, Watched
from .plan import ARGS, FUNCTION, GEOMETRY, LaunchPlan, PlanBuilder, Register

_HEAP_TYPE = 1 << 9
_ARRAY_ATTRIBUTES = "shape", "strides", "dtype", "flags", "__array_interface__"


def lower(guards: Iterable[Guard], arrays: Sequence[Source], numbers: Sequence[Source]) -> LaunchPlan:
    """Guards that only a change to a class can fail come last, unless another step relies on them."""
    lowering, classes = _Lowering(), dict[int, None]()
    for guard in guards:
        if guard.kind in ("is", "type", "length") and (pin := _class_of(guard.source)):
            classes[lowering.pinned(pin)] = None
            lowering.deferred[guard.source].append(guard)
        else:
            lowering.guard(guard)
    results = {"arrays": tuple(map(lowering.source, arrays)), "numbers": tuple(map(lowering.number, numbers))}
    count = len(lowering.steps)
    for source in list(lowering.deferred):
        lowering.catch_up(source)
    return lowering.plan(**results, classes=tuple(classes), class_steps=len(lowering.steps) - count)


def _class_of(source: Source) -> Pinned | None:
    """The class whose namespace or list of bases this is, or is a member of."""
    whole = source.parents[0] if source.kind in ("entry", "item") else source
    if whole.kind != "attribute" or whole.key not in ("__dict__", "__mro__"):
        return None
    owner = whole.parents[0]
    return owner.key if owner.kind == "fixed" and isinstance(owner.key.object, type) else None


def _key_of(source: Source) -> Any:
    """Python looks an interned name up several times as quickly."""
    return sys.intern(source.key) if type(source.key) is str else source.key


class _Lowering(PlanBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.deferred: defaultdict[Source, list[Guard]] = defaultdict(list)
        self._sources = {signature.FUNCTION: FUNCTION, signature.ARGS: ARGS, signature.GEOMETRY: GEOMETRY}
        self._types: dict[int, type] = {ARGS: tuple, GEOMETRY: ki.Geometry}
        """What the tests so far have established. It allows operations that skip Python's protocols."""
        self._numpy_arrays: set[int] = set()
        """Those whose layout has been tested."""
        self._heap_types: set[int] = set()
        for name in ("extents", "group"):
            self._types[self.source(signature.geometry_field(name))] = ki.Dim3

    def _type_of(self, register: int) -> type:
        return type(self.constants[register]) if register < 0 else self._types.get(register, object)

    def _behaves_as(self, register: int, base: type, *names: str) -> bool:
        """Whether it is known to be a `base` that overrides none of these attributes."""
        known = self._type_of(register)
        return known is base or (
            issubclass(known, base) and all(getattr(known, name) is getattr(base, name) for name in names)
        )

    def _integer(self, op: str, *operands: Any) -> Register:
        self._types[register := self.step(op, *operands)] = int
        return register

    # Sources

    def pinned(self, pin: Pinned) -> Register:
        """A plan holds only a weak reference to what is `Watched`, and misses once that is gone."""
        thing = pin.object
        if isinstance(pin, Watched):
            register = self.step("call", pin.owner)
            self.test("is", register, None, expects=False)
            if pin.owner() is not thing:  # It is a member of that enum.
                register = self.step("item", self.attribute(register, "_value2member_map_"), thing._value_)
            self._types[register] = type(thing)
        else:
            register = self.register(thing)
        if isinstance(thing, type) and thing.__flags__ & _HEAP_TYPE:
            self._heap_types.add(register)
        return register

    def source(self, source: Source) -> Register:
        if (register := self._sources.get(source)) is None:
            register = self._sources[source] = self._fetch(source, *map(self.source, source.parents))
        if self.deferred:
            self.catch_up(source)
        return register

    def catch_up(self, source: Source) -> None:
        for guard in self.deferred.pop(source, ()):
            self.guard(guard)

    def number(self, source: Source) -> Register:
        register = self.source(source)
        return self.step("int", register) if self._type_of(register) is np.bool_ else register

    def _fetch(self, source: Source, *parents: Register) -> Register:
        key = _key_of(source)
        match source.kind:
            case "fixed":
                return self.pinned(key)
            case "item" if key >= 0 and self._behaves_as(parents[0], tuple, "__getitem__"):
                return self.step("element", *parents, key)
            case "item" | "entry":  # An entry that may be missing has a guard of its own.
                return self.step("item", *parents, key)
            case "attribute" if key == "__globals__" and self._type_of(parents[0]) is FunctionType:
                return self.step("globals", *parents)
            case "attribute" if key == "__dict__" and (
                parents[0] in self._heap_types or self._type_of(parents[0]) is ModuleType
            ):
                return self.step("namespace", *parents)
            case "attribute" | "cell":
                return self.step(source.kind, *parents, key)
            case "extent":
                return self._along("extent", "shape", parents[0], key)
            case "stride":
                stride = self._along("stride", "strides", parents[0], key[0])
                return stride if key[1] == 1 else self._integer("floordiv", stride, key[1])
            case "exact" if key == "int":
                return parents[0] if self._type_of(parents[0]) is int else self._integer("int", *parents)
            case "exact":
                return self._integer(key, *parents)
        return self._call(key, *parents)

    def _along(self, op: str, name: str, array: Register, axis: int) -> Register:
        if array in self._numpy_arrays and axis >= 0:
            return self._integer(op, array, axis)
        is_tuple = self._type_of(array) is ki.DeviceArray
        return self._integer("element" if is_tuple else "item", self.attribute(array, name), axis)

    def _call(self, function: Pinned, *args: Register) -> Register:
        if function.object is ki.layouts.byte_distance and self._numpy_arrays.issuperset(args):
            return self._integer("sub", self.step("address", args[1]), self.step("address", args[0]))
        if function.object is OPERATIONS["address"] and args[0] in self._numpy_arrays:
            return self._integer("address", *args)
        if function.object is overlap and self._numpy_arrays.issuperset(args[1:]):
            return self._integer("overlap", *args)
        return self.step("call", self.pinned(function), *args)

    # Guards

    def guard(self, guard: Guard) -> None:
        kind, source, expected = guard
        if kind == "is" and source.kind == "entry" and expected.object is ABSENT:
            self.test("contains", self.source(source.parents[0]), _key_of(source), expects=False)
            return
        if kind == "equals" and (source.kind, source.key) == ("attribute", "__code__"):
            if self._type_of(function := self.source(source.parents[0])) is FunctionType:
                self.test("equal", self.step("code", function, expected.object), expected.object)
                return
        register = self.source(source)
        match kind:
            case "between" if expected[0] == expected[1]:
                self.test("eq", register, int(expected[0]))
            case "between":
                self.test("between", register, *map(int, expected))
            case "is" | "equals" if source.kind == "exact":
                self.test("eq", register, int(expected.object))
            case "equals" if type(expected.object) is int:
                self._require_type(register, Pinned(int))
                self.test("eq" if expected.object.bit_length() < 64 else "equal", register, expected.object)
            case "equals" if expected.object is not None and type(expected.object) is not bool:
                self.test("same", register, expected.object)
            case "is" | "equals":
                self.test("is", register, self.pinned(expected))
                self._types[register] = type(expected.object)
            case "shares" if source != expected:
                self.test("is", register, self.source(expected))
            case "type":
                self._require_type(register, expected)
            case "length":
                is_tuple = self._behaves_as(register, tuple, "__len__")
                self.test("eq", self.step("count" if is_tuple else "length", register), expected)
            case "function":
                self._require_type(register, Pinned(FunctionType))
                code = self.pinned(expected)
                self.test("is", self.step("code", register, code), code)
            case "array":
                self._require_facts(register, expected)

    def _require_type(self, register: Register, expected: Pinned) -> None:
        if register not in self._types or self._types[register] is not expected.object:
            self.test("has_type", register, self.pinned(expected))
            self._types[register] = expected.object

    def _require_facts(self, array: Register, facts: ArrayFacts) -> None:
        if facts.kind is not None:
            self.test("is", self.attribute(array, "kind"), facts.kind)
        elif self._behaves_as(array, np.ndarray, *_ARRAY_ATTRIBUTES):
            self.test("layout", array, facts.layout, facts.written)
            self._numpy_arrays.add(array)
        else:
            self.test("call", OPERATIONS["layout"], array, facts.layout, facts.written)
