"""PTX for NVIDIA's GPUs, from what `passes.simt` gives, through LLVM's NVPTX target."""

# ruff: noqa: F401
# mypy: implicit-reexport

import kernelinterface as ki

from ...target import Target
from ._kernel import DEVICE, device_for, write_llvm
from ._machine import ARCHITECTURES, LLVM_VERSION, assemble
from ._memory import dynamic_local_bytes, local_bytes

TARGET = Target(
    math=frozenset(("from_half", "to_half", "from_bfloat", "to_bfloat", "exp", "exp2")),
    routines=True,
    hardware_exp2=True,
    any_atomics=True,
    short_sums=True,
    array_loops=True,
)
CAPABILITIES = ki.Capabilities(
    types=ki.ALL_TYPES,
    atomics=ki.ALL_ATOMICS,
    exact_float32=True,
    compiled=True,
    tracks_errors=True,
    sub_group_size=32,
    ordered_sub_groups=True,
    max_group_size=1024,
    max_group_shape=(1024, 1024, 64),
    max_local_memory=227 * 1024,
    compute_units=132,
)
"""What every card has, with the limits of an H100."""
