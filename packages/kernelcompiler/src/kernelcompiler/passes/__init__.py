"""IR-to-IR passes. Each returns a new kernel and leaves its input as it was."""

from kernelinterface import Capabilities

from .. import ir
from ..signature import Example
from ..target import Target

__all__ = ["prepare"]


def prepare(
    kernel: ir.Kernel, example: Example, target: Target, capabilities: Capabilities, may_assume: bool
) -> ir.Kernel:
    """The passes that every backend gets. Facts assumed about the launch become guards of `example`."""
    return kernel
