"""`tabulate`: an array whose elements follow from their positions."""

from collections.abc import Callable
from typing import Any

import kernelinterface as ki

from .._indexing import Cartesian, Global, index
from .._kernel import kernel
from .columns import Shape, as_dtype

__kernel_library__ = "tabulate"
__kernel_disjoint__ = True
__kernel_inbounds__ = True


def tabulate(backend: ki.Backend, shape: Shape, dtype: Any, f: Callable[..., Any], *args: Any) -> Any:
    """A new array of `f(position, *args)`, cast as by `astype`. A position is a tuple."""
    result = ki.allocate(backend, shape, dtype)
    if result.size:
        _tabulate(backend)(result, f, args, ndrange=result.shape)
    return result


@kernel
def _tabulate(result: Any, f: Any, args: tuple[Any, ...]) -> None:
    at = tuple(index(Global, Cartesian))
    value = f(at, *args)
    result[at] = value if result.dtype.names else as_dtype(result.dtype, value)
