"""PTX for NVIDIA's GPUs, from what `passes.simt` gives, through LLVM's NVPTX target."""

from ._kernel import DEVICE, write_llvm
from ._machine import ARCHITECTURES, LLVM_VERSION, assemble
from ._math import MATH, expand_math
from ._memory import dynamic_local_bytes, local_bytes

__all__ = [
    "ARCHITECTURES",
    "DEVICE",
    "LLVM_VERSION",
    "MATH",
    "assemble",
    "dynamic_local_bytes",
    "expand_math",
    "local_bytes",
    "write_llvm",
]
