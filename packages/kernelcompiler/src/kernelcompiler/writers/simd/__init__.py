"""LLVM IR for CPUs, vectorised across work-items. It keeps to `runtime.chunks`.

`tiles` and `groups` loop over the items in blocks, which `tuning` shapes. `body` writes one block's code,
from the `values` that `arithmetic`, `memory` and `atomics` make.
"""

from .machine import Machine
from .specialise import Prepared, prepare

__all__ = ["Machine", "Prepared", "prepare", "write"]


def write(prepared: Prepared, machine: Machine) -> str:
    # Here, because code that comes from the disk cache needs none of these.
    from ..llvm import Module
    from .groups import write_groups
    from .tiles import write_tiles

    module = Module()
    if prepared.kernel.group is None:
        write_tiles(module, prepared.kernel, prepared.order, machine)
    else:
        write_groups(module, prepared.kernel, machine)
    return str(module)
