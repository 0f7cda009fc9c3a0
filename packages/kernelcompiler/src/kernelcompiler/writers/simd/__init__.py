"""LLVM IR for CPUs, from what `passes.simd` has scheduled. It keeps to `writers.chunks`.

`tiles` and `groups` loop over the items in blocks. `body` writes one block's code, from the `values` that
`arithmetic`, `memory` and `atomics` make.
"""

from ...passes.simd import Scheduled

__all__ = ["write"]


def write(scheduled: Scheduled) -> str:
    # Here, because code that comes from the disk cache needs none of these.
    from ..llvm import Module, Routines
    from .groups import write_groups
    from .tiles import write_tiles

    module = Module()
    module.routines = Routines(module, scheduled.kernel)
    (write_tiles if scheduled.kernel.group is None else write_groups)(module, *scheduled[:2])
    return str(module)
