"""The way into `derivatives`, which is imported only for code that has some."""

from kernelinterface import Capabilities

from .. import ir
from ..signature import Facts

_MARKS = ir.Begin, ir.Follows, ir.Rule


def has_derivatives(kernel: ir.Kernel) -> bool:
    """Those within a program's launches wait for their steps, unless the program has its own."""
    return any(isinstance(node, _MARKS) for node in ir.walk(kernel.body))


def differentiate(kernel: ir.Kernel, facts: Facts, capabilities: Capabilities, is_checked: bool) -> ir.Kernel:
    from . import derivatives

    return derivatives.differentiate(kernel, facts, capabilities, is_checked)
