"""Lowering for CPUs, where each lane of a vector register is an item. `lowering` lists the passes.

`writers.simd` takes their result: a kernel whose work stands in `ir.Region`s, and a `Schedule`.
"""

import copy

from ... import ir
from ...signature import Facts
from .machine import Machine
from .schedule import Schedule, Scheduled, VectorLayout

__all__ = ["Machine", "Schedule", "Scheduled", "VectorLayout", "finish", "lower"]


def lower(kernel: ir.Kernel, facts: Facts, machine: Machine) -> Scheduled:
    """Lower what `passes.shared` gave."""
    # Here, because code that comes from the disk cache needs no pass.
    from .. import pipeline
    from .lowering import PASSES, SimdState

    state = SimdState(facts, machine)
    return Scheduled(pipeline.run(PASSES, kernel, state), state.schedule, tuple(state.rivals))


def finish(rival: Scheduled) -> Scheduled:
    """Make one of `Scheduled.rivals` ready for the writer."""
    from .. import pipeline
    from .lowering import FINISHING, SimdState

    state = SimdState(Facts(), rival.schedule.machine)
    state.schedule = copy.deepcopy(rival.schedule)
    return Scheduled(pipeline.run(FINISHING, rival.kernel, state), state.schedule)
