"""What a pass may know of a launch: its numbers, its geometry, and how its arrays lie in memory."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface import ArraySpec

from .guards import Guard, GuardKind
from .operations import overlap
from .sources import ARGS, GEOMETRY, Source, evaluate, exact, fixed

ONE_ITEM = ki.Geometry(ki.Dim3(1, 1, 1), ki.Dim3(1, 1, 1), 1)
_LEAST, _MOST = -(2**63), 2**63 - 1


class _Nowhere:
    """The backend of such arrays."""

    distance = ki.Backend.distance


_NOWHERE: Any = _Nowhere()


class Facts:
    """Answers questions about one launch, and records the guards that keep the answers true of others.

    It never reads an array's elements. Guards are kept in order: each source can be evaluated safely once
    the guards before it hold.
    """

    def __init__(self, args: tuple[Any, ...] = (), geometry: ki.Geometry = ONE_ITEM) -> None:
        self._values: dict[Source, Any] = {ARGS: args, GEOMETRY: geometry}
        self.guards: dict[tuple[GuardKind, Source], Guard] = {}
        self.premises: dict[tuple[str, Source, Any], int] = {}
        """Facts that no launch tests, but the disk cache does, each with the number of guards before it."""

    @staticmethod
    def of(*args: Any, geometry: ki.Geometry = ONE_ITEM) -> "Facts":
        """For a launch that nobody makes, from numbers, `ArraySpec`s and tuples of them."""

        @functools.cache
        def array(spec: ArraySpec) -> ki.DeviceArray:
            memory = ki.Allocation(spec)
            return ki.DeviceArray(_NOWHERE, memory, spec.shape, ki.as_dtype(spec.dtype), spec.strides)

        def value(arg: Any) -> Any:
            if isinstance(arg, tuple):
                return tuple(map(value, arg))
            return array(arg) if isinstance(arg, ArraySpec) else arg

        return Facts(value(args), geometry)

    def _value(self, source: Source) -> Any:
        if (value := self._values.get(source, self)) is self:
            value = self._values[source] = evaluate(source, *map(self._value, source.parents))
        return value

    # These add no guard. A pass may choose by them, but its code may rely only on what it then requires.

    def peek(self, source: Source) -> Any:
        """The number at a source."""
        number = self._value(source)
        assert isinstance(number, int | float | np.generic), f"`{source}` is no number"
        return number

    def prefers(self, source: Source, low: int = _LEAST, high: int = _MOST) -> bool:
        """Whether an int is in this range, for a choice of code that is right either way.

        A version on disk outlives many launches, so it is only taken where the answer is the same.
        """
        self.add_premise("between", source, (low, high))
        return bool(low <= self.peek(source) <= high)

    def add_premise(self, kind: str, source: Source, detail: Any = None) -> None:
        self.premises.setdefault((kind, source, detail), len(self.guards))

    def peek_array(self, source: Source) -> ArraySpec:
        """The dtype and the number of axes may be relied on, since the front end has guarded them."""
        array = self._value(source)
        return ArraySpec(array.shape, array.dtype, array.strides)

    def item_name(self, id: ki.Dim3) -> object:
        """What the user calls the item with this global id, for a message."""
        return self._value(GEOMETRY).item_name(id)

    def as_int(self, source: Source) -> Source:
        """The source of an integer or bool as a Python int, as `require` and `exact` need it."""
        return source if type(self.peek(source)) is int else exact("int", source)

    # What guards already show

    def bounds(self, source: Source) -> tuple[int, int] | None:
        guard = self.guards.get(("between", source))
        return guard.expected if guard else None

    def is_pinned(self, source: Source) -> bool:
        """Whether the code is specialised on this number."""
        return ("equals", source) in self.guards

    # These add guards

    def require(self, source: Source, low: int = _LEAST, high: int = _MOST) -> None:
        """Let only launches through in which this int is from `low` to `high`."""
        if earlier := self.bounds(source):
            low, high = max(low, earlier[0]), min(high, earlier[1])
        if source.kind != "fixed":
            self.guards["between", source] = Guard("between", source, (low, high))

    def fix(self, source: Source) -> int:
        """Specialise on an int, and return it."""
        value = int(self.peek(source))
        self.require(source, value, value)
        return value

    def at_least(self, source: Source, bound: int) -> bool:
        """Specialise on the answer, either way, so that each launch finds the version that suits it."""
        holds = bool(self.peek(source) >= bound)
        self.require(source, *((bound, _MOST) if holds else (_LEAST, bound - 1)))
        return holds

    def overlap(self, count: int, arrays: Sequence[Source]) -> bool:
        """Specialise on whether one of the first `count` arrays may overlap another of them all."""
        return bool(self.fix(fixed(count).through(overlap, *arrays)))
