"""Facts about the launch that a version is made for."""

import functools
from collections.abc import Iterable

from ...signature import Example, Source, exact, geometry_field

EXTENTS = tuple(geometry_field("extents").item(axis) for axis in range(3))
AUTOMATIC, PADDED = geometry_field("automatic"), geometry_field("padded")


def product(field: str, rank: int) -> Source:
    """The number of items in the geometry's "extents" or "group"."""
    sizes = (geometry_field(field).item(axis) for axis in range(rank))
    return functools.reduce(functools.partial(exact, "mul"), sizes)


def total(sources: Iterable[Source]) -> Source:
    return functools.reduce(functools.partial(exact, "add"), sources)


def at_least(example: Example, source: Source, bound: int) -> bool:
    """Specialise on the answer, either way, so that each launch finds the version that suits it."""
    holds = bool(example[source] >= bound)
    example.guard("between", source, (bound, 2**63 - 1) if holds else (-(2**63), bound - 1))
    return holds
