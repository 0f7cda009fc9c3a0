"""When compiled code is valid, and where its arguments come from.

A `Source` is a path from a launch's function, arguments or geometry to some object. A `Guard` is a fact
about a source that the code relies on. Both are plain data, so that launchers can be generated from them.
The front end finds guards in an `Example`, and passes in the narrower `Facts`.
"""

from .example import Example
from .facts import ONE_ITEM, ArraySpec, Facts
from .guards import ArrayFacts, Guard, GuardKind, same
from .pins import Pinned
from .sources import ABSENT, ARGS, EXACT, FUNCTION, GEOMETRY, Source, exact, fixed, geometry_field, overlap

__all__ = [
    "ABSENT",
    "ARGS",
    "ArrayFacts",
    "ArraySpec",
    "EXACT",
    "Example",
    "FUNCTION",
    "Facts",
    "GEOMETRY",
    "Guard",
    "GuardKind",
    "ONE_ITEM",
    "Pinned",
    "Source",
    "exact",
    "fixed",
    "geometry_field",
    "overlap",
    "same",
]
