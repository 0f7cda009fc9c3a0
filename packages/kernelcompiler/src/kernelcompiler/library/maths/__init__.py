"""Every member of `ir.ops.MATH`, for float32 and float64, in the kernel language.

The code is made for SIMD lanes: selects on the common path, a real branch around what is rare, no tables
in memory, and no float64 in the float32 functions. Special values are those of C99.

Errors are about 2 ulp at most; 3 for tan and erf, and 6 for erfc and the gamma functions. Only pow is
rougher under fastmath. `sin` and `cos` are the two results of `sincos`.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from ._exact import fmod, from_bfloat, from_half, ldexp, remainder, to_bfloat, to_half
from ._exponentials import cosh, exp, exp2, expm1, sinh, tanh
from ._logarithms import acosh, asinh, atanh, log, log1p, log2, log10
from ._powers import cbrt, hypot, pow
from ._special import erf, erfc, lgamma, tgamma
from ._trigonometry import acos, asin, atan, atan2, sincos, tan
