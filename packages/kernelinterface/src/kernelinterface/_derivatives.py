"""Derivatives of functions, in kernels and programs.

The *variables* of a value are the real floating-point numbers and arrays in it, through tuples and structs.
Its tangent, cotangent or gradient has its structure, with None in place of all else.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ._intrinsics import _intrinsic

# mypy: disable-error-code="empty-body"

_T = TypeVar("_T")


def is_compiled() -> bool:
    """True in a kernel or a program, as a constant, and False where Python runs it."""
    return False


@_intrinsic
def pull_back(
    function: Callable[..., _T], primals: tuple[Any, ...], memory: int | None
) -> tuple[_T, Callable[..., tuple[Any, ...]]]:
    """Reverse mode: `function(*primals)`, and the function from its cotangent to a gradient for each primal.

    Given no cotangent, that gives the gradients of one number, and each primal must have a variable. A
    program may return it. What would take over `memory` bytes to store, a quarter of the device's by
    default, is recomputed.
    """


@_intrinsic
def push_forward(
    function: Callable[..., _T], primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[_T, Any]:
    """Forward mode: `function(*primals)`, and its tangent. A tangent of None stands for zeros."""


@_intrinsic
def repeatable(function: Callable[..., _T], args: tuple[Any, ...], is_repeat: bool) -> _T:
    """In a program: `function(*args)`, with equal results for equal values, but for the rounding of sums.

    So a launch whose result depends on the order of its items runs them in turn, or is a `CompileError`.
    `is_repeat`, a constant, says that the function has already run on these values. It then prints nothing,
    and what no result needs is left out, even if it has checks.
    """


@_intrinsic
def derivative_order() -> int:
    """How many derivatives are being taken of the code that asks. A constant."""


@_intrinsic
def detach(value: _T) -> _T:
    """`value`, with no derivative."""


@_intrinsic
def call_with_rule(function: Callable[..., _T], backward: Callable[..., Any], /, *args: Any) -> _T:
    """`function(*args)`. In reverse mode, `backward(args, result, cotangent)` gives its gradients."""
