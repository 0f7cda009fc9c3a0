"""Binding and launching kernels in a program. All of this is compiled, and Python never runs it."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .. import _space
from .._foreach import _foreach_index, foreach_index
from .._kernel import BoundKernel, Kernel, _ClassMethodKernel, _MethodKernel

__kernel_library__ = True


class _Bound(NamedTuple):
    function: Any
    options: ki.Options
    workgroupsize: Any
    ndrange: Any

    def __call__(
        self,
        /,
        *args: Any,
        ndrange: Any = None,
        workgroupsize: Any = None,
        wait_on: Any = None,
        **keywords: Any,
    ) -> None:
        if wait_on is not None:
            raise TypeError("a program's steps run in order, so a launch in one takes no wait_on=")
        ranges = _agreed("ndrange", self.ndrange, ndrange, _ranges)
        if ranges is None:
            raise TypeError("the launch has no ndrange: pass ndrange= here or when binding the kernel")
        group = _agreed(
            "workgroupsize", self.workgroupsize, workgroupsize, lambda size: _group(size, len(ranges))
        )
        ki.launch_at(_geometry(ranges, group), self.options, self.function, *args, **keywords)

    def over(self, ndrange: Any, workgroupsize: Any = None) -> Any:
        return functools.partial(self.__call__, ndrange=ndrange, workgroupsize=workgroupsize)


@ki.in_programs(Kernel)
def _bind(kernel: Any, /, backend: Any, workgroupsize: Any = None, ndrange: Any = None) -> _Bound:
    if ki.backend(backend) is not ki.get_backend(()):
        raise TypeError("in a program, a kernel must be bound to the backend of the program's arrays")
    width = kernel.sub_group_size
    if width is not None and width != ki.get_capabilities().sub_group_size:
        raise ValueError(f"sub_group_size={width} was asked for, which this backend does not have")
    return _Bound(kernel.function, kernel.options, workgroupsize, ndrange)


@ki.in_programs(BoundKernel)
def _launch(bound: Any, /, *args: Any, **keywords: Any) -> None:
    _bind(bound.kernel, bound.backend, bound.workgroupsize, bound.ndrange)(*args, **keywords)


def _method(kernel: Any, owner: Any) -> Any:
    def bind(*args: Any, **keywords: Any) -> _Bound:
        bound = _bind(kernel, *args, **keywords)
        return bound._replace(function=functools.partial(bound.function, owner))

    return bind


def _class_method(kernel: Any, owner: Any) -> Any:
    return _method(kernel, type(owner))


_MethodKernel.__get_in_programs__ = _method  # type: ignore[attr-defined]
_ClassMethodKernel.__get_in_programs__ = _class_method  # type: ignore[attr-defined]


@ki.in_programs(foreach_index)
def _foreach(f: Any, array_or_ndrange: Any, backend: Any = None, *, disjoint: bool = False) -> None:
    if backend is not None and ki.backend(backend) is not ki.get_backend(()):
        raise TypeError("a program runs on the backend of its arrays, and cannot use another")
    ndrange = array_or_ndrange.shape if isinstance(array_or_ndrange, np.ndarray) else array_or_ndrange
    _Bound(_foreach_index, ki.Options(disjoint=disjoint), None, ndrange)(f)


def _agreed(name: str, bound: Any, given: Any, normalise: Any) -> Any:
    if bound is None or given is None:
        return None if bound is given else normalise(given if bound is None else bound)
    first, second = normalise(bound), normalise(given)
    if len(first) != len(second) or any(a != b for a, b in zip(first, second)):
        raise ValueError(
            f"{name}={given!r} disagrees with {bound!r}, which was given when the kernel was bound"
        )
    return first


def _ranges(ndrange: Any) -> tuple[Any, ...]:
    """Each axis's start, step and length, as in an `IndexSpace`."""
    return tuple([_axis(entry) for entry in (ndrange if isinstance(ndrange, (tuple, list)) else (ndrange,))])


def _axis(entry: Any) -> tuple[Any, Any, int]:
    if isinstance(entry, range):
        return entry.start, entry.step, len(entry)
    if isinstance(entry, bool) or not isinstance(entry, (int, np.integer)):
        raise TypeError("ndrange must be an int, a range or a tuple of them")
    if entry < 0:
        raise ValueError(f"ndrange must not be negative, but is {entry}")
    return 0, 1, int(entry)


def _group(size: Any, rank: int) -> tuple[int, ...]:
    group = tuple(size) if isinstance(size, (tuple, list)) else (size,)
    if len(group) > max(rank, 1):
        raise TypeError(f"workgroupsize has more axes than the ndrange, which has {rank}")
    return ki.static((1,) * (rank - len(group)) + group)


def _geometry(ranges: tuple[Any, ...], group: Any) -> Any:
    starts, steps, lengths = [tuple([axis[k] for axis in ranges]) for k in (0, 1, 2)]
    extents, folded, is_padding = lengths[::-1] if len(lengths) else (1,), None, None
    if len(lengths) > 3:
        if group is None:
            group = (1,) * (len(lengths) - 1) + (min(128, ki.get_capabilities().max_group_size),)
        folded = group[:-2]
        depth = math.prod(_space.group_counts(lengths, folded)) * math.prod(folded)
        extents, group = (lengths[-1], lengths[-2], depth), (math.prod(folded), *group[-2:])
        is_padding = _space.is_padding if math.prod(folded) > 1 else None
    space = _space.IndexSpace(starts, steps, lengths, folded)
    group = None if group is None else group[::-1]
    return ki.Geometry(extents, group, len(extents), False, False, False, space, is_padding, _space.describe)  # type: ignore[arg-type]
