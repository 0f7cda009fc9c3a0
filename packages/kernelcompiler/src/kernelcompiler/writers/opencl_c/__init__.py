"""Writes OpenCL C 1.2 for what `passes.simt` leaves.

The entry point is `names.entry_point(kernel.name)`, and takes plain buffers.
Sub-group operations need cl_khr_subgroup_ballot, cl_khr_subgroup_shuffle and cl_intel_required_subgroup_size.
"""

from ._kernel import write

__all__ = ["write"]
