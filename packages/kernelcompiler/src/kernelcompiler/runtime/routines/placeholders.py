"""Arrays that stand for a framework's, and the tests that a later call on such arrays still needs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from ...signature import ARGS, FUNCTION, ONE_ITEM, Guard, Source
from ..memory import Memory
from ..plans import Arguments, Matcher

_SPACING = 1 << 64
_places = itertools.count(_SPACING, _SPACING)


class Placeholder(Memory):
    """Its address is none that a device has, and far from any other."""

    __slots__ = ()

    def __init__(self, size: int) -> None:
        super().__init__(None, next(_places), size)


def placeholder(backend: ki.Backend, spec: ki.ArraySpec) -> ki.DeviceArray:
    dtype, shape = np.dtype(spec.dtype), tuple(spec.shape)
    strides = spec.strides or ki.layouts.c_strides(shape, dtype.itemsize)
    end = ki.layouts.byte_span(shape, strides, dtype.itemsize)[1] if all(shape) else 0
    memory = ki.Allocation(Placeholder(spec.skew + end))
    return ki.DeviceArray(backend, memory, shape, dtype, strides, spec.skew)


def placeholders(backend: ki.Backend, args: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(placeholder(backend, arg) if isinstance(arg, ki.ArraySpec) else arg for arg in args)


def position_of(source: Source | None) -> int | None:
    """Of the argument that it is."""
    return source.key if source and source.kind == "item" and source.parents == (ARGS,) else None


class Recheck:
    """Tests the guards that other numbers or captures could fail, and gives the values of some sources."""

    def __init__(self, args: tuple[Any, ...], guards: Iterable[Guard], sources: Iterable[Source]) -> None:
        """It serves any `args` that pass the guards."""
        self._numbers = [k for k, arg in enumerate(args) if not isinstance(arg, ki.DeviceArray)]
        self.sources = [*filter(self._may_change, sources)]
        self._matcher = Matcher([guard for guard in guards if self._may_change(guard.source)], self.sources)

    def _may_change(self, source: Source) -> bool:
        if (position := position_of(source)) is not None:
            return position in self._numbers
        if source.kind == "fixed":
            return type(source.key.object) is not int
        return source == FUNCTION or any(map(self._may_change, source.parents))

    def test(self, function: Any, args: tuple[Any, ...], numbers: Sequence[Any]) -> tuple[Any, ...] | None:
        """With other `numbers` among the `args`."""
        if numbers:
            changed = [*args]
            for position, number in zip(self._numbers, numbers):
                changed[position] = number
            args = tuple(changed)
        found: Arguments | None = self._matcher.match(function, args, ONE_ITEM)
        return found and found[0]
