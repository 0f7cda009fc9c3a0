"""Facts about the launch that a version is made for."""

import functools
from collections.abc import Iterable

from ...signature import Source, exact, geometry_field

EXTENTS = tuple(geometry_field("extents").item(axis) for axis in range(3))
AUTOMATIC, PADDED = geometry_field("automatic"), geometry_field("padded")
LONG = 1 << 15
"""The plain items from which a launch on a CPU repays a version of its own."""


def product(field: str, rank: int) -> Source:
    """The number of items in the geometry's "extents" or "group"."""
    sizes = (geometry_field(field).item(axis) for axis in range(rank))
    return functools.reduce(functools.partial(exact, "mul"), sizes)


def total(sources: Iterable[Source]) -> Source:
    return functools.reduce(functools.partial(exact, "add"), sources)
