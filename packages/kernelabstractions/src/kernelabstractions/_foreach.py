"""Running a closure once per index, with no kernel to declare."""

import functools
from collections.abc import Callable
from typing import Any

import kernelinterface as ki

from ._indexing import index
from ._kernel import Kernel

__kernel_library__ = "foreach_index"


def _foreach_index(f: Callable[[Any], Any]) -> None:
    f(index())


@ki.untraced
def foreach_index(
    f: Callable[[Any], Any],
    array_or_ndrange: Any,
    backend: ki.Place | None = None,
    *,
    disjoint: bool = False,
) -> None:
    """Call `f(index)` on the device for each index of an array, or of an ndrange, which needs `backend`.

    `disjoint` is as in `kernel`.
    """
    if not callable(f):
        raise TypeError(f"foreach_index takes a function first, not {type(f).__name__}")
    is_array = hasattr(array_or_ndrange, "__len__") and hasattr(array_or_ndrange, "shape")
    if backend is None:
        if not is_array:
            raise TypeError("foreach_index over an ndrange needs backend=")
        backend = ki.get_backend(array_or_ndrange)
    _visitor(disjoint)(ki.as_backend(backend))(
        f, ndrange=tuple(array_or_ndrange.shape) if is_array else array_or_ndrange
    )


@functools.lru_cache(typed=True)
def _visitor(disjoint: bool) -> Kernel:
    return Kernel(_foreach_index, ki.Options(disjoint=disjoint))
