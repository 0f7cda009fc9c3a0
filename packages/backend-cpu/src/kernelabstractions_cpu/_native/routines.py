"""The backend's functions of a `kernelcompiler.runtime.routines.interpreter.Script`."""

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import Pointer, call


def dispatch(launch_from: int, stream: int, goal: Pointer, block: int, size: int) -> int:
    """The goal holds the kernel's `Routines`, and the geometry."""
    return call(launch_from, goal[0], block, goal[1], 1)


def fetch(device: int, stream: int, word: int, place: int, size: int) -> int:
    system.memcpy(word, place, size)
    return 0
