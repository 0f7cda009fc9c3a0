"""When compiled code is valid, and where its arguments come from.

A `Source` is a path from a launch's function, arguments or geometry to some object. A `Guard` is a fact
about a source that the code relies on. Both are plain data, and `runtime.plans` lowers them for launches.
The front end finds guards in an `Example`, and passes in the narrower `Facts`.

`notation` is their text form. Guards pin users' objects by identity (`pins`), which means nothing to another
process: there `names` and `descriptions` take its place, with *premises* for what no launch needs to test.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from .example import Example
from .facts import ONE_ITEM, Facts
from .guards import ArrayFacts, Guard, GuardKind
from .operations import ABSENT, EXACT, overlap, same
from .pins import Pinned
from .sources import ARGS, FUNCTION, GEOMETRY, Source, exact, fixed, geometry_field, host_address
