"""The functions that only device code can call. A compiler recognises them by identity.

An item is *live* unless it is padding, has failed a check, or has run a `return` statement of the
kernel itself. Every collective operation goes on without the items that are not live.
"""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ._capabilities import Capabilities
from ._geometry import Dim3

# mypy: disable-error-code="empty-body"

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _intrinsic(declaration: Callable[_P, _T]) -> Callable[_P, _T]:
    @functools.wraps(declaration)
    def on_host(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        raise RuntimeError(f"{declaration.__name__}() can only be called inside a kernel")

    return on_host


# The launch. Ids count from 0, and are Python ints.


@_intrinsic
def get_global_id() -> Dim3:
    """This item's position in the launch."""


@_intrinsic
def get_local_id() -> Dim3:
    """This item's position in its group."""


@_intrinsic
def get_group_id() -> Dim3:
    """This item's group."""


@_intrinsic
def get_global_size() -> Dim3:
    """The extents of the launch."""


@_intrinsic
def get_local_size() -> Dim3:
    """The size of a group. It can size local memory."""


@_intrinsic
def get_num_groups() -> Dim3:
    """The number of groups."""


@_intrinsic
def get_context() -> Any:
    """The launch's `Geometry.context`."""


@_intrinsic
def get_capabilities() -> Capabilities:
    """The device's capabilities, as a compile-time value."""


# Memory


@_intrinsic
def localmem(shape: int | tuple[int, ...], dtype: Any, fill: Any = None) -> Any:
    """An array shared by the group: one allocation per call.

    `fill` is visible to all items at once. Without it, an element reads as zero until it is written, though
    a backend for debugging may raise a `RuntimeError` that calls it unwritten. In a loop that only part of
    the group runs, it may still hold what an earlier trip wrote.
    """


@_intrinsic
def private(shape: int | tuple[int, ...], dtype: Any, fill: Any = None) -> Any:
    """An array for this item alone. Without `fill` it starts as zeros, as for `localmem`."""


@_intrinsic
def barrier() -> None:
    """Wait for the group's live items, and order their accesses to local and global memory.

    All of them must reach the same barrier in the same iteration, or the launch raises `BarrierError`.
    """


@_intrinsic
def fence() -> None:
    """Make this item's earlier writes visible to the whole device before its later ones."""


# Atomics: on global and local memory, in relaxed order. All but the store return the old value.
# An index may pick several elements. Each is then atomic by itself, the operands broadcast, and the old
# values are an array.


@_intrinsic
def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """`array[index] += value`."""


@_intrinsic
def atomic_sub(array: Any, index: Any, value: Any) -> Any:
    """`array[index] -= value`."""


@_intrinsic
def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """`array[index] = min(array[index], value)`, by Python's `min`: a NaN `value` changes nothing."""


@_intrinsic
def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """`array[index] = max(array[index], value)`, by Python's `max`: a NaN `value` changes nothing."""


@_intrinsic
def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """`array[index] &= value`, on integers."""


@_intrinsic
def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """`array[index] |= value`, on integers."""


@_intrinsic
def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """`array[index] ^= value`, on integers."""


@_intrinsic
def atomic_swap(array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`."""


@_intrinsic
def atomic_cas(array: Any, index: Any, expected: Any, new: Any) -> Any:
    """`array[index] = new` if its bits are those of `expected`."""


@_intrinsic
def atomic_load(array: Any, index: Any) -> Any:
    """`array[index]`."""


@_intrinsic
def atomic_store(array: Any, index: Any, value: Any) -> None:
    """`array[index] = value`."""


# Groups. Each is also a barrier.


@_intrinsic
def group_reduce(op: Callable[[_T, _T], _T], value: _T) -> _T:
    """Fold the live items' values, in order, with an associative `op`. Every item gets the result."""


@_intrinsic
def group_scan(op: Callable[[_T, _T], _T], value: _T) -> _T:
    """Fold the values of the live items up to and including this one, with an associative `op`."""


# Sub-groups, where `Capabilities.sub_group_size` is set. Which items form one is unspecified.
# All live items of a sub-group must reach an operation together.


@_intrinsic
def get_sub_group_size() -> int:
    """The width of a sub-group, a compile-time constant. A group's last one may be partly empty."""


@_intrinsic
def get_num_sub_groups() -> int:
    """The number of sub-groups in a group."""


@_intrinsic
def get_sub_group_id() -> int:
    """This item's sub-group within its group."""


@_intrinsic
def get_sub_group_local_id() -> int:
    """This item's lane: its position in its sub-group."""


@_intrinsic
def sub_group_barrier() -> None:
    """Wait for the sub-group's live items, and order their accesses to local and global memory."""


@_intrinsic
def shfl(value: _T, lane: int) -> _T:
    """`value` as `lane` has it. An item gets its own where that lane is absent or not live."""


@_intrinsic
def shfl_down(value: _T, delta: int) -> _T:
    """`shfl` from this item's lane plus `delta`."""


@_intrinsic
def shfl_up(value: _T, delta: int) -> _T:
    """`shfl` from this item's lane minus `delta`."""


@_intrinsic
def shfl_xor(value: _T, mask: int) -> _T:
    """`shfl` from this item's lane xor `mask`."""


@_intrinsic
def sub_group_ballot(predicate: Any) -> Any:
    """A uint64 whose bit `k` says that lane `k` is live and its predicate true."""


@_intrinsic
def sub_group_any(predicate: Any) -> bool:
    """Whether the predicate is true in any live lane."""


@_intrinsic
def sub_group_all(predicate: Any) -> bool:
    """Whether the predicate is true in every live lane."""


@_intrinsic
def sub_group_reduce(op: Callable[[_T, _T], _T], value: _T) -> _T:
    """`group_reduce` over the sub-group, in lane order."""


@_intrinsic
def sub_group_scan(op: Callable[[_T, _T], _T], value: _T) -> _T:
    """`group_scan` over the sub-group, in lane order."""


# Values


@_intrinsic
def unroll(iterable: Iterable[_T]) -> Iterable[_T]:
    """Make a `for` loop over `iterable` compile its body once per element."""


@_intrinsic
def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding."""


@_intrinsic
def static(value: _T) -> _T:
    """`value` as a compile-time constant. It must be known at launch; the kernel is specialised on it."""


@_intrinsic
def commutes(op: Callable[[_T, _T], _T], like: _T) -> bool:
    """A compile-time True if `op` is seen to ignore the order of values like this. False is always right."""


@_intrinsic
def touches(function: Callable[[], Any], arrays: tuple[Any, ...]) -> bool:
    """A compile-time False if `function()` is seen to use no memory of these global arrays.

    The function does not run. True is always right.
    """


@_intrinsic
def leaves(value: Any) -> tuple[Any, ...]:
    """The numbers in a number, tuple, struct or small array, depth first."""


@_intrinsic
def rebuild(like: _T, numbers: Iterable[Any]) -> _T:
    """The inverse of `leaves`: a value with the structure and types of `like`."""


if not TYPE_CHECKING:
    __all__ = [name for name, value in globals().items() if hasattr(value, "__wrapped__")]
