"""Other libraries' arrays, and a memory of what they were adopted as."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

StateReader: TypeAlias = Callable[[Any], object]
"""Gives all that an array can change in place."""


class View(NamedTuple):
    """Another library's array. The strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writeable: bool = True

    def interface(self) -> dict[str, Any]:
        """The `__array_interface__`."""
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "data": (self.address, not self.writeable),
            "strides": self.strides,
        }


def without_memory(foreign: Any) -> TypeError:
    return TypeError(
        f"this {type(foreign).__name__} has no memory of its own that holds its elements: pass a plain array"
    )


class Adoptions:
    """Adopting takes several times as long as a launch, so this keeps the result while an array is the same.

    `reader_of(foreign)` is None for an array that is not to be remembered. For others, what `adopt` gives
    must not keep the array itself alive.
    """

    def __init__(self, adopt: Callable[[Any], Any], reader_of: Callable[[Any], StateReader | None]) -> None:
        self._adopt, self._reader_of = adopt, reader_of
        self._known: dict[int, tuple[StateReader, object, Any, object]] = {}

    def get(self, foreign: Any) -> Any:
        if (entry := self._known.get(id(foreign))) and entry[0](foreign) == entry[1]:
            return entry[2]
        if (reader := self._reader_of(foreign)) is None:
            return self._adopt(foreign)
        key, known, array = id(foreign), self._known, self._adopt(foreign)
        known[key] = reader, reader(foreign), array, weakref.ref(foreign, lambda _: known.pop(key, None))
        return array
