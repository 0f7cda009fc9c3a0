"""Compiles small programs in the ways that are meant for very large ones."""

import contextlib
import zlib
from unittest import mock

import fuzz_compare

from kernelcompiler.front import statements
from kernelcompiler.passes import outlining
from kernelcompiler.passes.simd import mapping
from kernelcompiler.runtime.native import jit
from kernelcompiler.writers.ptx import _machine
from kernelcompiler.writers.simd import code

_ALWAYS = [(statements, "_MAX_NESTED_ARMS", 0), (outlining, "MAX_INLINED", 0), (code, "_MAX_STRAIGHT", 7)]
_SOMETIMES = [
    (mapping, "_MAX_BRANCHES", 0),
    (jit, "MAX_OPTIMISED_BRANCHES", 0),
    (_machine, "MAX_OPTIMISED_LINES", 0),
    (_machine, "MAX_OPTIMISED_ARITHMETIC", 0),
]


@contextlib.contextmanager
def lowered_limits(choice):
    """The bits of `choice` say which of the others are lowered too."""
    with contextlib.ExitStack() as stack:
        for limit in (*_ALWAYS, *(each for k, each in enumerate(_SOMETIMES) if choice >> k & 1)):
            stack.enter_context(mock.patch.object(*limit))
        yield


def compare(text, backends, compare=fuzz_compare.compare):
    with lowered_limits(zlib.crc32(text.encode())):
        return compare(text, backends)
