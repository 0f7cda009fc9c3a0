"""What the interface's host functions do in a program."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

__kernel_library__ = True

STAND_INS = "allocate zeros ones similar asarray copyto synchronize launch".split()


def _require_own(backend: Any) -> None:
    if ki.backend(backend) is not ki.get_backend(()):
        raise TypeError("a program runs on the backend of its arrays, and cannot use another")


def allocate(backend: Any, shape: Any, dtype: Any = np.float64) -> Any:
    _require_own(backend)
    return np.empty(shape, dtype)


def zeros(backend: Any, shape: Any, dtype: Any = np.float64) -> Any:
    _require_own(backend)
    return np.zeros(shape, dtype)


def ones(backend: Any, shape: Any, dtype: Any = np.float64) -> Any:
    _require_own(backend)
    return np.ones(shape, dtype)


def similar(x: Any, shape: Any = None, dtype: Any = None) -> Any:
    return np.empty_like(x, dtype, shape=shape)


def asarray(backend: Any, x: Any, copy: bool | None = None) -> Any:
    _require_own(backend)
    return np.array(x) if copy else np.asarray(x)


def copyto(dst: Any, src: Any) -> None:
    if not np.can_cast(src.dtype, dst.dtype, "same_kind"):
        raise TypeError(f"cannot copy {src.dtype} into {dst.dtype}: convert it with astype")
    if dst.ndim != src.ndim or dst.shape != src.shape:
        raise ValueError(f"cannot copy an array of shape {src.shape} into one of shape {dst.shape}")
    dst[...] = src


def synchronize(backend: Any) -> None:
    """A program's steps are in order already."""
    _require_own(backend)


def launch(
    backend: Any,
    function: Any,
    /,
    *args: Any,
    ndrange: Any = None,
    numgroups: Any = None,
    workgroupsize: Any = None,
    inbounds: bool = False,
    fastmath: bool = False,
    disjoint: bool = False,
    **keywords: Any,
) -> None:
    _require_own(backend)
    if (ndrange is None) == (numgroups is None):
        raise TypeError("give exactly one of ndrange= and numgroups=")
    extents, group = _sizes(numgroups if ndrange is None else ndrange), workgroupsize
    if min(extents) < 0:
        raise ValueError(f"the sizes of a launch must be zero or more, not {extents}")
    rank = len(extents) if group is None else max(len(extents), len(_sizes(group)))
    extents = (*extents, 1, 1)[:rank]
    if ndrange is None:
        group = (*_sizes(1 if group is None else group), 1, 1)[:rank]
        extents = tuple([count * size for count, size in zip(extents, group)])
    options = ki.Options(inbounds=inbounds, fastmath=fastmath, disjoint=disjoint, padding="run")
    ki.launch_at(ki.Geometry(extents, group, rank), options, function, *args, **keywords)  # type: ignore[arg-type]


def _sizes(given: Any) -> tuple[int, ...]:
    return tuple(given) if isinstance(given, (tuple, list)) else (given,)


def stacked(shape: tuple[int, ...], *parts: Any) -> Any:
    """An array of small arrays, from an array for each of their elements."""
    return np.stack(parts, -1).reshape((*parts[0].shape, *shape))


def matmul(a: Any, b: Any, dtype: Any) -> Any:
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not match")
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if a.ndim > 2 and b.ndim == 2:  # One product is quicker than a stack of them.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b, dtype).reshape((*a.shape[:-1], b.shape[-1]))
    stack = () if a.ndim == b.ndim == 2 else (a[..., 0, 0] + b[..., 0, 0]).shape
    result = np.empty((*stack, a.shape[-2], b.shape[-1]), dtype)
    ki.host_call(np.matmul, lambda: None, result, a, b, out=result)
    return result


def print_fetched(*args: Any, **options: Any) -> None:
    """Python runs this one."""
    print(
        *ki.structures.transform(args, lambda x: ki.to_numpy(x) if isinstance(x, ki.DeviceArray) else x),
        **options,
    )
