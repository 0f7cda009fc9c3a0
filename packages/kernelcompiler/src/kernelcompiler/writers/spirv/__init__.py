"""Writes SPIR-V, for OpenCL and Level Zero devices with 64-bit addresses, from what `passes.simt` leaves.

The entry point is `names.entry_point(kernel.name)`, and takes plain buffers.
Sub-group operations need version 1.3.
"""

from ._kernel import write
from ._module import SpirvModule

__all__ = ["SpirvModule", "write"]
