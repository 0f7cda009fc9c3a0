"""Correctly rounded float32 square roots that leave the divider, which is slow and alone, to divisions."""

from ... import ir
from ..llvm import Operand, constant
from .code import VectorCode
from .masks import every_lane

_LEAST, _INFINITY = 0x1F800000, 0x7F800000  # The bits of 2**-64, from which nothing below underflows.


def has_estimate(value: Operand) -> bool:
    return value.type is ir.F32 and value.lanes == 16


def square_root(code: VectorCode, x: Operand) -> Operand:
    """Needs AVX-512."""
    above = code.op("sub", code.op("bitcast", x, type=ir.U32), _LEAST)
    is_ordinary = every_lane(code, code.op("lt", above, _INFINITY - _LEAST))
    return code.either(is_ordinary, lambda: [_refined(code, x)], lambda: [code.op("sqrt", x)], likely=True)[0]


def _refined(code: VectorCode, x: Operand) -> Operand:
    """Markstein's iteration. The tests show that it rounds correctly from any estimate with 14 good bits."""
    zero, name = constant(ir.F32, 0, x.lanes), "llvm.x86.avx512.rsqrt14.ps.512"
    estimate = Operand(
        ir.F32, x.lanes, code.call(x.type_name, name, x, zero, constant(ir.I16, -1), pure=True)
    )
    root, half_inverse = code.op("mul", x, estimate), code.op("mul", estimate, 0.5)
    error = code.op("fma", code.op("neg", root), half_inverse, 0.5)
    root, half_inverse = (code.op("fma", value, error, value) for value in (root, half_inverse))
    return code.op("fma", code.op("fma", code.op("neg", root), root, x), half_inverse, root)
