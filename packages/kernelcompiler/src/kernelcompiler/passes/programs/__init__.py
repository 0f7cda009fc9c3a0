"""From a program, as the front end wrote it, to its plan.

- `unswitching` copies code for each way in which arrays are swapped, so that each copy knows its arrays.
- `sizes` says which loops over elements are worth a launch of their own.
- `placing` says which numbers the executor computes, and which stay on the device.
- `planning` walks the program, and cuts it into steps. `nests` makes a kernel of a nest of loops.
- `closing` gives each step its own arguments, and `memory` decides when temporaries have memory.
"""

from typing import NamedTuple

from kernelinterface import Capabilities

from ... import ir
from ...signature import Facts
from .. import bounds_checks, integers, marks, pipeline, simplify
from ..arrays import fusion, siblings
from ..pipeline import Pass
from . import columns, copies, exchanges, lags, planning, repeats, rows, unswitching, unused
from .placing import Executor

__all__ = ["PASSES", "Executor", "make_plan"]


class ProgramState(NamedTuple):
    facts: Facts
    capabilities: Capabilities
    executor: Executor
    may_assume: bool


def _optimising(executor: Executor) -> bool:
    return executor.optimize


_FUSION = [
    Pass(
        "array-fusion",
        lambda kernel, facts, capabilities: fusion.fuse(kernel, facts, not capabilities.host_arrays),
        optional=True,
        cleanup=simplify.PASSES,
    ),
    Pass("sibling-fusion", siblings.fuse_siblings, optional=True, cleanup=simplify.PASSES),
]

_BATCHING = Pass("batching", marks.batch, when=marks.has_batches, cleanup=simplify.PASSES)

PASSES = [
    Pass(
        "exact-ints",
        lambda kernel, executor: integers.make_exact(kernel, not (kernel.inbounds and executor.optimize)),
    ),
    *simplify.PASSES,
    _BATCHING,
    Pass(
        "derivatives",
        lambda kernel, facts, capabilities, executor: marks.differentiate(
            kernel, facts, capabilities, not executor.optimize
        ),
        when=marks.has_derivatives,
        cleanup=simplify.PASSES,
    ),
    Pass("unused-repeats", unused.drop_unused),
    _BATCHING,
    Pass("array-unswitching", unswitching.unswitch, optional=True, cleanup=simplify.PASSES),
    *pipeline.only(
        _optimising, _FUSION[0], Pass("exchanges", exchanges.exchange_copies, optional=True), _FUSION[1]
    ),
    Pass(
        "bounds-checks",
        bounds_checks.eliminate_checks,
        when=_optimising,
        optional=True,
        cleanup=simplify.PASSES,
    ),
    *pipeline.only(
        _optimising,
        *_FUSION,
        Pass("launch-copies", copies.fuse_copies, optional=True, cleanup=simplify.PASSES),
        Pass("repeated-nests", repeats.drop_repeats, optional=True),
        Pass("column-folds", columns.split_columns, optional=True, cleanup=[*simplify.PASSES, _FUSION[0]]),
        Pass("row-fusion", rows.join_rows, optional=True, cleanup=simplify.PASSES),
        Pass("array-contraction", rows.contract, optional=True, cleanup=[*simplify.PASSES, *_FUSION]),
        Pass("lagged-fusion", lags.join_with_lags, optional=True, cleanup=simplify.PASSES),
    ),
    simplify.LICM,
    Pass("planning", planning.cut_into_steps),
]


def make_plan(
    program: ir.Kernel, facts: Facts, capabilities: Capabilities, executor: Executor, may_assume: bool
) -> ir.Kernel:
    return pipeline.run(PASSES, program, ProgramState(facts, capabilities, executor, may_assume))
