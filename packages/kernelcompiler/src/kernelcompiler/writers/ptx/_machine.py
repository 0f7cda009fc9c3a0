"""From LLVM's text to PTX."""

import functools
import threading
from typing import Any

import llvmlite.binding as llvm

from ..llvm.pipeline import optimise

TRIPLE = "nvptx64-nvidia-cuda"
ARCHITECTURES = (70, 75, 80, 86, 89, 90)
"""The compute capabilities that code is written for. A newer card's driver takes the last one's."""
LLVM_VERSION = llvm.llvm_version_info

_lock = threading.Lock()


def assemble(text: str, architecture: int) -> str:
    """Optimise what `write_llvm` gave, and return its PTX."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(architecture)
        module.data_layout = str(machine.target_data)
        module.verify()
        optimise(module, machine)
        return machine.emit_assembly(module)


@functools.cache
def _machine(architecture: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TRIPLE)
    return target.create_target_machine(cpu=f"sm_{architecture}", features="+ptx78", opt=2)
