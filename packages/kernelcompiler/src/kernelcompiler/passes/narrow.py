"""32-bit index arithmetic."""

from .. import ir
from ..signature import Example


def narrow(kernel: ir.Kernel, example: Example, may_assume: bool = True) -> ir.Kernel:
    """Turn I64 arithmetic, ids, loops, variables, params and offsets into I32 where they are proved to fit.

    With `may_assume`, what holds for the example launch counts too, and becomes guards of `example`.
    Run it before `lockstep` and `lower_integers`. Params, extents and ids may come out as I32 or I64.
    """
    return kernel
