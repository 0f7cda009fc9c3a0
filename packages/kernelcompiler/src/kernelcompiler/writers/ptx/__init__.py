"""PTX for NVIDIA's GPUs, from what `passes.simt` gives, through LLVM's NVPTX target."""

from ...target import Target
from ._kernel import DEVICE, write_llvm
from ._machine import ARCHITECTURES, LLVM_VERSION, assemble
from ._memory import dynamic_local_bytes, local_bytes

__all__ = [
    "ARCHITECTURES",
    "DEVICE",
    "LLVM_VERSION",
    "TARGET",
    "assemble",
    "dynamic_local_bytes",
    "local_bytes",
    "write_llvm",
]

TARGET = Target(math=frozenset(("from_half", "to_half", "exp", "exp2")), hardware_exp2=True)
