"""What is known of the functions of Python and NumPy that values may be folded with."""

import functools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from .columns import as_dtype, assemble, parts_of

__kernel_library__ = True

SYMMETRIC = (np.minimum, np.maximum, np.fmin, np.fmax)
"""On floats these choose between operands, so the compiler cannot see that the order is of no account."""
_ASSOCIATIVE = (
    *SYMMETRIC,
    *(np.logical_and, np.logical_or, np.logical_xor),
    *(np.add, np.multiply, np.matmul, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    *(np.gcd, np.lcm, np.hypot, np.copysign, np.logaddexp, np.logaddexp2),
    *(operator.add, operator.mul, operator.matmul, operator.and_, operator.or_, operator.xor),
    *(operator.iadd, operator.imul, operator.imatmul, operator.iand, operator.ior, operator.ixor),
    *(math.gcd, math.lcm, math.hypot, math.copysign, min, max),
)
_ASSOCIATIVE_ON_BOOLS = *_ASSOCIATIVE, np.equal, np.not_equal, operator.eq, operator.ne


def is_among(op: Any, known: tuple[Any, ...]) -> bool:
    return id(op) in map(id, known)


def arithmetic_ufunc(op: Any) -> np.ufunc | None:
    """The one that does to NumPy's numbers what `op` does, if their order is of no account."""
    ufunc: Any = np.add if op is operator.add else np.multiply if op is operator.mul else op
    return ufunc if is_among(ufunc, (np.add, np.multiply, *SYMMETRIC)) else None


def associative(op: Any, like: Any) -> Any:
    """`op`, or one to take its place. It refuses a ufunc or builtin that cannot fold in a tree."""
    if not callable(op):
        raise TypeError(f"expected a function of two values, not {type(op).__name__}")
    dtype = like.dtype if isinstance(like, np.generic | np.ndarray) else None
    # On a struct, an operator means what the class says.
    is_fixed = isinstance(op, np.ufunc) or (isinstance(op, types.BuiltinFunctionType) and dtype is not None)
    if is_fixed and not is_among(op, _ASSOCIATIVE_ON_BOOLS if dtype == np.bool_ else _ASSOCIATIVE):
        raise TypeError(
            f"{op.__name__} is not associative, so it cannot fold values in parallel: "
            "use a function that is, such as add or multiply, or write a loop in a kernel"
        )
    # Python's `max` is not either: a NaN hides whatever is folded into it.
    if (op is max or op is min) and isinstance(like, np.generic) and ki.dtype_kind(like.dtype) in "biufmM":
        return np.maximum if op is max else np.minimum
    return op


def on_python_ints(op: Any) -> Any:
    """For values that were Python's ints before they were stored as int64: they must not wrap."""
    if isinstance(op, np.ufunc) or op is min or op is max:
        return op

    def fold(a: Any, b: Any) -> Any:
        result = op(*[int(value) if isinstance(value, np.integer) else value for value in (a, b)])
        return np.int64(0) + result if isinstance(result, int) else result  # A cast would not check it.

    return fold


def computed_in(dtype: Any) -> Any:
    """float32 for a 16-bit float."""
    return np.dtype(np.float32) if ki.dtype_kind(dtype) == "f" and dtype.itemsize == 2 else dtype


@functools.cache
def ufunc_types(function: np.ufunc, dtype: Any, wanted: Any = None) -> tuple[Any, Any]:
    """The dtype of `function.reduce(array, dtype=wanted)`, and the one to compute it in."""
    result = function.reduce(np.ones(1, dtype), dtype=wanted).dtype
    return result, computed_in(result)


def widened(op: Any, like: Any) -> tuple[Any, Any]:
    """`like` in the type that a ufunc's `reduce` gives, and in the one to compute it in."""
    if not isinstance(op, np.ufunc) or op.signature:
        return like, like
    if isinstance(like, np.generic):
        result, wide = ufunc_types(op, like.dtype)
        return as_dtype(result, 0), as_dtype(wide, 0)
    result, wide = (
        assemble(like, [np.zeros(part.shape, ufunc_types(op, part.dtype)[k])[()] for part in parts_of(like)])
        for k in range(2)
    )
    return result, wide


def needs_identity(op: Any, like: Any) -> bool:
    """Whether NumPy's start shows in the result: a lone value turns positive, or a sum of -0.0 is 0.0."""
    if not ki.is_number(like):
        return False
    return op is np.gcd or op is np.hypot or (op is np.add and ki.dtype_kind(like.dtype) in "fc")


def tree(op: Callable[[Any, Any], Any], values: Sequence[Any]) -> Any:
    half = len(values) // 2
    return op(tree(op, values[:half]), tree(op, values[half:])) if half else values[0]
