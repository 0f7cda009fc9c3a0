"""Programs for arrays that do not exist yet, so that a framework can call one with memory of its own.

Each argument here is an `ArraySpec`, an int or a float. These docstrings are the specification.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """An array with no memory. It overlaps itself alone."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None = None
    """In bytes. None for C order."""
    skew: int = 0
    """Its address, modulo 16."""


class Captures(Protocol):
    """Equal, and hashable, while a function captures the same numbers and unchanged arrays.

    Its `str` shows the numbers.
    """

    @property
    def names(self) -> frozenset[str]:
        """Of the variables and attributes that the function reads."""

    def are_current(self) -> bool: ...


class Outline(Protocol):
    """What a program gives and writes. Its `numbers` are the arguments that are no arrays, in order."""

    result: Any
    """In the result's structure: a spec for each array, or the position of the argument that it is.

    A length is None if the contents of an array decide it. Run-time numbers are zero.
    """
    written: tuple[int, ...]
    """The positions of the arguments that it may change."""
    rule: str
    """A digest of how the result's types and lengths follow from the arguments, equal in every process."""

    def holds(self, numbers: Sequence[Any]) -> bool:
        """Whether it is still right, but for the lengths, with these numbers and what is captured now."""

    def captures(self) -> Captures:
        """What the function captures now."""

    def reached(self, positions: Sequence[int]) -> set[int]:
        """For a function that is all one derivative: the arguments that these ones may influence."""


class Routine(Protocol):
    """A program for fixed arrays, which runs with no Python. Its result is a tuple of new C-order arrays."""

    results: tuple[ArraySpec, ...]
    written: tuple[int, ...]
    scratch_bytes: int
    waits: bool
    """Whether the host must wait for a queued device, to decide a branch or a loop."""

    def bind(self, numbers: Sequence[Any]) -> bytes | None:
        """What `run` needs of the numbers and the captures. None if the routine does not hold for them."""

    def run(self, stream: int, addresses: Sequence[int], bound: bytes) -> None:
        """Run it, or queue it on the driver's stream. Errors arrive as a launch's do.

        The addresses are those of the arrays, the results and, last, the scratch memory. Those after the
        arrays' are multiples of 16. No array that it writes may overlap another.
        """

    def serve_xla(self, key: int) -> tuple[int, bool]:
        """The address of a handler for XLA's FFI that runs it from now on, and whether XLA may record that.

        The call's attributes are `bound`, as an array that starts with those bytes, and the int64 `key`.
        Routines on several devices may share a key. A failed check is the call's error.
        """
