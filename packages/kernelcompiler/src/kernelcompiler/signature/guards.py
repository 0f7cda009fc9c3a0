"""Facts about sources that compiled code relies on, and that each launch must therefore test."""

from typing import Any, Literal, NamedTuple, TypeAlias

import kernelinterface as ki

from .sources import Source

GuardKind: TypeAlias = Literal[
    "is",  # the source is expected.object
    "shares",  # the source is the object at expected, another source
    "type",  # type(source) is expected.object
    "length",  # len(source) == expected
    "equals",  # same(source, expected.object)
    "between",  # expected[0] <= source <= expected[1], for an int
    "function",  # a plain function, whose __code__ is expected.object
    "array",  # the source, whose type is guarded, matches expected, an ArrayFacts
]


class ArrayFacts(NamedTuple):
    layout: ki.layouts.Layout
    written: bool
    """Whether the kernel can write it. A NumPy array must then be writeable."""
    kind: object
    """The `DeviceArray.kind`, which covers all the rest. None for a NumPy array."""


class Guard(NamedTuple):
    kind: GuardKind
    source: Source
    expected: Any
