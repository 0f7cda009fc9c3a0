"""The classic optimisations. Nothing here changes a result, an error or its order."""

from ... import ir
from .. import pipeline
from ..pipeline import Pass
from .dce import remove_dead_code
from .licm import hoist_operations
from .load_licm import hoist_loads
from .pre import eliminate_partial_redundancies
from .scalar_promotion import promote_scalars
from .sroa import replace_aggregates
from .store_forwarding import forward_stores

STORE_FORWARDING = Pass("store-forwarding", forward_stores, optional=True)
DCE = Pass("dce", remove_dead_code, optional=True)
SROA = Pass("sroa", replace_aggregates, optional=True, cleanup=[STORE_FORWARDING, DCE])
PRE = Pass("pre", eliminate_partial_redundancies, optional=True)
LICM = Pass("licm", hoist_operations, optional=True)
LOAD_LICM = Pass("load-licm", hoist_loads, optional=True, cleanup=[LICM, DCE])
SCALAR_PROMOTION = Pass("scalar-promotion", promote_scalars, optional=True, cleanup=[LICM, DCE])

PASSES = [STORE_FORWARDING, DCE, SROA]


def simplify(kernel: ir.Kernel) -> ir.Kernel:
    """For a pass that must analyse a kernel in its plainest form."""
    return pipeline.run(PASSES, kernel)
