"""What happens where items meet at an element: updates take effect, and certain races are refused.

- Which accesses can meet: `conflicts`, over `dependence`, `solver`, `other`, `accesses`, `phases`, `aliases`
- Making updates atomic, and checking other stores: `protect`, over `updates`, `elements`, `tolerance`
- Showing that one item reads what another changes: `witness`, over `item`, `unknowns`

Only buffers that `may_race` are looked at.
"""

from kernelinterface import Capabilities

from ... import ir
from ...signature import Facts
from ...target import Target
from ..atomics import require_atomics
from ..simplify import simplify
from .conflicts import Conflicts
from .protect import protect
from .tolerance import tolerates_equal_stores
from .witness import refuse_stale_reads

__all__ = ["settle_races"]


def settle_races(kernel: ir.Kernel, facts: Facts, target: Target, capabilities: Capabilities) -> ir.Kernel:
    """Give the kernel with its updates made safe, and simplified if the target optimises.

    Where guards prove that items never meet, the code stays as it is. It may raise `RaceError`.
    """
    simple = simplify(kernel)
    conflicts = Conflicts(simple, facts)
    if contested := conflicts.contested():
        conflicts.add_guards()
        tolerant = {buffer for buffer in contested if tolerates_equal_stores(simple, buffer)}
        aliases = {buffer for buffer, _ in conflicts.distances}
        kernel = protect(kernel, contested, tolerant, aliases, checks=not target.trace)
        require_atomics(kernel, capabilities)
        simple = simplify(kernel)
        conflicts = Conflicts(simple, facts)
    refuse_stale_reads(conflicts)
    conflicts.add_guards()
    return simple if target.optimize else kernel
