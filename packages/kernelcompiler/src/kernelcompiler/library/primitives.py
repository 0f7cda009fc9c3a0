"""The intrinsics that only the compiler's own library uses."""

# mypy: disable-error-code="empty-body"

from typing import Any


def op(name: str, *operands: Any) -> Any:
    """An IR operation on NumPy scalars. A Python number takes the first one's type."""


def truncate(x: Any, dtype: Any) -> Any:
    """A float as an integer type, without the cost of saturating: arbitrary if it does not fit."""


def make_complex(real: Any, imag: Any) -> Any:
    """A complex number of the precision of its parts."""


def is_fastmath() -> bool:
    """Whether the kernel allows faster approximations. A constant."""


def by_size(small: Any, long: Any, *arrays: Any) -> Any:
    """`small(*arrays)` if they are small arrays, else `long(*arrays)`. Both must give one type.

    An array that they give must be new and in C order, and must not be longer for shorter operands.
    """


def is_small(array: Any) -> bool:
    """Whether its shape is a constant, and small. A constant."""


def on_host(function: Any, *constants: Any) -> Any:
    """Call a pure function while compiling. Its `TypeError` or `ValueError` is a `CompileError`."""


def tabulate(shape: Any, element: Any) -> Any:
    """A new array of `element(*index)`, which fuses with its uses. That must write nothing, and not print."""


def fold(ufunc: Any, dtype: Any, shape: Any, term: Any) -> Any:
    """`term(*index)` combined over a shape, in any order. It may be empty if the ufunc has an identity."""


def fold_in_loop(ufunc: Any, dtype: Any, shape: Any, term: Any) -> Any:
    """`fold`, by a loop that a team can share even if the shape is small."""


def shuffle(value: Any, lane: Any) -> Any:
    """Any value, as a lane below the width has it. Arbitrary if that lane is not live."""


def settle(op: Any, value: Any) -> Any:
    """`value` in the type that folding with `op` gives."""


def scratch(purpose: str, like: Any, count: int) -> tuple[Any, ...]:
    """A local array for each number in `like`. Calls with the same purpose share them."""


def cleared_flags(count: int) -> Any:
    """A barrier that gives a local array of zeros, which every call shares."""


def plainly(function: Any, *args: Any, **keywords: Any) -> Any:
    """Call one of NumPy's functions, and not what stands for it under a derivative."""


def with_tangent(function: Any, rule: Any, *args: Any, has_products: bool = False) -> Any:
    """`function(*args)`, whose derivative is `rule(tangents, result, *args)`, in either mode.

    That must be linear in the tangents, one for each argument, and have the result's structure. Only if it
    `has_products` may it give them to functions that have rules.
    """


def with_rules(function: Any, forward: Any, backward: Any, *args: Any) -> Any:
    """`function(*args)`, an array, where Python is called and so no code can be transposed.

    `forward(k, tangent, result, *args)` is what argument k adds to the result's tangent, and
    `backward(k, cotangent, result, *args)` is that argument's gradient.
    """
