"""Folding one whole array on a GPU, which reads a gigabyte in less time than planning the levels takes."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from .._indexing import Group, Local, index, numgroups
from .._kernel import kernel
from .folding import SYMMETRIC, associative, is_among, needs_identity, widened

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_GROUP, _RUN, _RUNS = 256, 4, 4
_CHUNK = _GROUP * _RUN * _RUNS
_MAX_GROUPS = 8192


class _Scratch(threading.local):
    """The groups' totals, and the result. One fold is over before its thread starts another."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[ki.Backend, np.dtype[Any]], tuple[Any, Any]] = {}

    def __call__(self, backend: ki.Backend, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        if (backend, dtype) not in self._arrays:
            memory: ki.MemoryKind = "pinned" if backend.capabilities.pinned_memory else "device"
            totals = ki.allocate(backend, _MAX_GROUPS, dtype)
            self._arrays[backend, dtype] = totals, ki.allocate(backend, 1, dtype, memory=memory)
        return self._arrays[backend, dtype]


_scratch = _Scratch()


def fold_whole(op: Any, x: Any) -> Any:
    """The NumPy scalar, if `x` is a long contiguous array that `op` may fold in any order. Else None."""
    if type(x) is not ki.DeviceArray:
        if isinstance(x, np.ndarray) or not hasattr(x, "__dlpack_device__"):
            return None
        x = ki.get_backend(x).adopt(x)
    if type(x) is not ki.DeviceArray or not callable(op) or x.dtype.names or x.size < _MAX_GROUPS:
        return None
    backend, capabilities = x.backend, x.backend.capabilities
    if capabilities.serial_groups or capabilities.max_group_size < _GROUP:
        return None
    if x.strides != (x.itemsize,):
        if not x.is_contiguous:
            return None
        x = x.reshape(-1)
    op = associative(op, x.dtype.type())
    final, wide = widened(op, x.dtype.type())
    totals, result = _scratch(backend, wide.dtype)
    folded, commutes = backend.result_of(_probe, (op, totals))
    if type(folded) is not type(wide) or not (commutes or is_among(op, SYMMETRIC)):
        return None
    groups, fold = min(-(-len(x) // _CHUNK), _MAX_GROUPS), _fold_chunks(backend, _GROUP)
    fold(totals, op, x, ndrange=groups * _GROUP)
    fold(result, op, totals if groups == _MAX_GROUPS else totals[:groups], ndrange=_GROUP)
    total = ki.to_numpy(result, copy=False if capabilities.pinned_memory else None)[0]
    return type(final)(op(total, op.identity) if needs_identity(op, wide) else total)


def _probe(op: Any, x: Any) -> tuple[Any, bool]:
    return op(x[0], x[0]), ki.commutes(op, x[0])


@kernel(padding="run")
def _fold_chunks(totals: Any, op: Any, x: Any) -> None:
    """Groups take the chunks in turn. In one, an item has short runs, which it can load as vectors."""
    start, own = index(Group) * _CHUNK, index(Local) * _RUN
    if start + own >= len(x):
        return
    wide = totals.dtype.type
    total = wide(x[start + own])
    for chunk in range(start, len(x), numgroups()[0] * _CHUNK):
        places = [chunk + own + run * _GROUP * _RUN + k for run in range(_RUNS) for k in range(_RUN)]
        if chunk + _CHUNK <= len(x):
            value = tree(op, [wide(x[at]) for at in places])
            total = value if chunk == start else op(total, value)
        else:
            for at in ki.unroll(places):
                if start + own < at < len(x):
                    total = op(total, wide(x[at]))
    total = ki.group_reduce(op, total)
    if own == 0:
        totals[index(Group)] = total


def tree(op: Callable[[Any, Any], Any], values: Sequence[Any]) -> Any:
    half = len(values) // 2
    return op(tree(op, values[:half]), tree(op, values[half:])) if half else values[0]
