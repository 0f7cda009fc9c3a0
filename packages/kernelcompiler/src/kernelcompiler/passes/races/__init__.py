"""What happens where items meet at an element: updates take effect, and certain races are refused.

- Dependence testing: `conflicts`, over `dependence`, `solver`, `other`, `accesses`, `phases`, `aliases`
- Making updates atomic, and checking other stores: `protect`, over `updates`, `elements`, `tolerance`
- Showing that one item reads what another changes: `witness`, over `item`, `unknowns`

Only buffers that `may_race` are looked at. Proofs need simplified code, but updates are marked only in the
code as it was written. So the pipeline keeps that aside in a `Races` while it simplifies.
"""

from kernelinterface import Capabilities

from ... import ir
from ...signature import Facts
from ...target import Target
from ..atomics import require_atomics
from .conflicts import Conflicts
from .protect import protect
from .tolerance import tolerates_equal_stores
from .updates import refuse_opaque_updates
from .witness import refuse_stale_reads


class Races:
    """What these passes hand on to each other."""

    as_written: ir.Kernel
    _conflicts: Conflicts | None = None

    def conflicts(self, kernel: ir.Kernel, facts: Facts) -> Conflicts:
        if self._conflicts is None or self._conflicts.kernel is not kernel:
            self._conflicts = Conflicts(kernel, facts)
        return self._conflicts


def set_aside(kernel: ir.Kernel, races: Races) -> None:
    races.as_written = kernel


def protect_updates(
    kernel: ir.Kernel, races: Races, facts: Facts, target: Target, capabilities: Capabilities
) -> ir.Kernel:
    """Unless guards prove that items never meet, give the kernel as written, with its updates made safe."""
    conflicts = races.conflicts(kernel, facts)
    if conflicts.opaque:
        refuse_opaque_updates(races.as_written.body)
    contested = conflicts.contested()
    if not contested:
        return kernel
    conflicts.add_guards()
    tolerant = {buffer for buffer in contested if tolerates_equal_stores(kernel, buffer)}
    aliases = {buffer for buffer, _ in conflicts.distances}
    protected = protect(races.as_written, contested, tolerant, aliases, target)
    require_atomics(protected, capabilities)
    return protected


def refuse_races(kernel: ir.Kernel, races: Races, facts: Facts) -> None:
    """Raise `RaceError` if one item is sure to read what another changes. It adds the proofs' guards."""
    conflicts = races.conflicts(kernel, facts)
    refuse_stale_reads(conflicts)
    conflicts.add_guards()
