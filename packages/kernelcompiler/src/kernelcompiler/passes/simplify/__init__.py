"""Making the front end's plain output small. Nothing here changes a result, an error or its order."""

from ... import ir
from .anticipate import anticipate_loads
from .dead import remove_dead_code
from .forward import forward
from .hoist import hoist_invariants
from .private import promote_private

__all__ = ["anticipate_loads", "hoist_invariants", "remove_dead_code", "simplify"]


def simplify(kernel: ir.Kernel) -> ir.Kernel:
    """Forward values, flatten control flow, unroll short loops, and keep small private arrays in variables.

    It knows the nodes of `ir` only, and no subclass of them.
    """
    kernel = remove_dead_code(forward(kernel))
    promoted = promote_private(kernel)
    return kernel if promoted is kernel else remove_dead_code(forward(promoted))
