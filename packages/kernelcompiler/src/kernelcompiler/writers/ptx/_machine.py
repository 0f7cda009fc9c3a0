"""From LLVM's text to PTX."""

import functools
import re
import threading
from typing import Any

import llvmlite.binding as llvm

from ..llvm.pipeline import optimise, tidy

TRIPLE = "nvptx64-nvidia-cuda"
ARCHITECTURES = (70, 75, 80, 86, 89, 90)
"""The compute capabilities that code is written for. A newer card's driver takes the last one's."""
LLVM_VERSION = llvm.llvm_version_info

# Past these, the work is left to ptxas. LLVM's optimisers are quadratic in the first, and its code
# generator's strength reduction in the second.
MAX_OPTIMISED_LINES, MAX_OPTIMISED_ARITHMETIC = 15_000, 2000

_UNROLLED_LINES = 100
_ARITHMETIC = re.compile(r" = (?:add|mul|shl) ")
_STORE = re.compile(r"^\t(st\.[\w.]+\.[bu](8|16|32)\s+\[[^]]+\], )(.*);$", re.MULTILINE)
_REGISTER = re.compile(r"%(rd?)\d+")
_REGISTER_BITS = {"r": 32, "rd": 64}

_lock = threading.Lock()


def assemble(text: str, architecture: int) -> str:
    """Optimise what `write_llvm` gave, and return its PTX."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        is_huge = text.count("\n") + _UNROLLED_LINES * text.count("!llvm.loop ") > MAX_OPTIMISED_LINES
        is_dense = len(_ARITHMETIC.findall(text)) > MAX_OPTIMISED_ARITHMETIC
        machine = _machine(architecture, 0 if is_huge or is_dense else 2)
        module.data_layout = str(machine.target_data)
        module.verify()
        (tidy if is_huge else optimise)(module, machine)
        return _STORE.sub(_truncate_first, machine.emit_assembly(module))


def _truncate_first(store: re.Match[str]) -> str:
    """Told to store the low bits of a float operation's result, ptxas converts the float instead."""
    head, bits, values = store.groups()
    narrow, steps = max(int(bits), 16), list[str]()

    def truncated(register: re.Match[str]) -> str:
        if (wide := _REGISTER_BITS[register[1]]) <= narrow:
            return register[0]
        name = f"low{len(steps)}"
        steps.append(f".reg .b{narrow} {name}; cvt.u{narrow}.u{wide} {name}, {register[0]};")
        return name

    values = _REGISTER.sub(truncated, values)
    return f"\t{{ {' '.join(steps)} {head}{values}; }}" if steps else store[0]


@functools.cache
def _machine(architecture: int, level: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TRIPLE)
    return target.create_target_machine(cpu=f"sm_{architecture}", features="+ptx78", opt=level)
