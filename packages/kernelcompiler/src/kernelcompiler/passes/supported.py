"""Refusing a kernel that computes in a type which its device lacks."""

from kernelinterface import Capabilities

from .. import ir
from ..diagnostics import compile_error
from .simplify import simplify

_HINT = (
    "Python floats, `/` between integers, and math functions of integers are all float64. "
    "Use float32 arrays, and convert such values with np.float32(...) before computing with them."
)


def require_types(kernel: ir.Kernel, capabilities: Capabilities) -> None:
    """Raise `CompileError` at the first expression that needs float64, if the device has none.

    What `simplify` removes does not count, so the verdict is the same whether or not it has run.
    """
    if ir.F64.dtype in capabilities.types or not _first_double(kernel):
        return
    if node := _first_double(simplify(kernel)):
        raise compile_error(
            "this needs float64, which the device lacks", node.position or kernel.position, _HINT
        )


def _first_double(kernel: ir.Kernel) -> ir.Node | None:
    for node in ir.walk(kernel.body):
        if any(getattr(value, "type", None) is ir.F64 for value in (node, *node.args)):
            return node
    return None
