"""`bincount`. Where the bins fit in local memory, each group counts there first."""

import operator
from typing import Any

import numpy as np

import kernelinterface as ki

from .._indexing import Group, Local, groupsize, index
from .._kernel import kernel
from .columns import prepare
from .elementwise import map
from .reduction import reduce_columns

__kernel_library__ = "bincount"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_GROUP = 256
_FEW_VALUES, _FEW_BINS = 4096, 256


@ki.algorithm
def bincount(x: Any, minlength: int = 0) -> Any:
    """How often each non-negative integer is in a 1-D array, as int64. It waits to learn the largest."""
    backend, (column,), shape = prepare(x)
    values, minlength = column.parts[0], operator.index(minlength)
    if column.template or values.dtype.kind not in "biu":
        raise TypeError(f"bincount needs an array of integers, not of {values.dtype}")
    if len(shape) != 1 or minlength < 0:
        raise ValueError(f"bincount needs one axis and a minlength of 0 or more, not {shape} and {minlength}")
    if not len(values):
        return ki.zeros(backend, minlength, np.int64)
    capabilities = backend.capabilities
    if len(values) > _FEW_VALUES or minlength > _FEW_BINS or np.dtype(np.int32) not in capabilities.atomics:
        largest = reduce_columns(backend, _unsigned, max, [column], shape, None, None).parts[0]
        return backend.on_host(_finish, values, largest, minlength, None)
    counts, largest = ki.allocate(backend, _FEW_BINS, np.int64), ki.allocate(backend, (), np.uint64)
    group = 1 if capabilities.serial_groups else min(_GROUP, capabilities.max_group_size)
    _count_few(backend)(counts, largest, values, ndrange=group, workgroupsize=group)
    return backend.on_host(_finish, values, largest, minlength, counts)


def _finish(values: Any, largest: Any, minlength: int, first_counts: Any) -> Any:
    used = largest.item() + 1
    # Seen as unsigned, a negative value is larger than all others.
    if values.dtype.kind == "i" and used > 1 << 8 * values.itemsize - 1:
        raise ValueError("bincount needs values that are not negative")
    if first_counts is not None and used <= _FEW_BINS:
        return first_counts[: max(used, minlength)]
    return _counted(values, used, minlength)


@ki.replayed
def _counted(values: Any, used: int, minlength: int) -> Any:
    backend = ki.get_backend(values)
    wide = np.dtype(np.int64) in backend.capabilities.atomics or len(values) >= 2**31
    counts = ki.zeros(backend, max(used, minlength), np.int64 if wide else np.int32)
    _count(backend, counts, values, used)
    return counts if wide else map(np.int64, counts)


@kernel(padding="run")
def _count_few(counts: Any, largest: Any, values: Any) -> None:
    """One group counts the small values, in the hope that there are no others."""
    item, (group,) = index(Local), groupsize()
    local, own = ki.localmem(_FEW_BINS, np.int32, fill=0), np.uint64(0)
    for at in range(item, len(values), group):
        value = np.uint64(_unsigned(values[at]))
        own = np.maximum(own, value)
        if value < _FEW_BINS:
            ki.atomic_add(local, np.int32(value), 1)
    own = ki.group_reduce(np.maximum, own)
    for k in range(item, _FEW_BINS, group):
        counts[k] = local[k]
    if item == 0:
        largest[()] = own


def _unsigned(value: Any) -> Any:
    return value.view(f"u{value.itemsize}")


def _count(backend: ki.Backend, counts: Any, values: Any, used: int) -> None:
    capabilities = backend.capabilities
    bins = max(256, 4 ** -(-(used - 1).bit_length() // 2))  # Few sizes, so few compilations.
    # On the host, a thread's additions to a small array go to a copy of its own anyway.
    if capabilities.host_arrays or 4 * bins > capabilities.max_local_memory or len(values) < bins:
        _count_directly(backend)(counts, values, ndrange=len(values))
        return
    group = min(_GROUP, capabilities.max_group_size)
    share = min(max(-(-len(values) // (8 * capabilities.compute_units)), 4 * bins), 1 << 30)
    share = -(-share // group) * group
    _count_in_groups(backend)(
        counts, values, bins, share, ndrange=-(-len(values) // share) * group, workgroupsize=group
    )


@kernel
def _count_directly(counts: Any, values: Any) -> None:
    ki.atomic_add(counts, int(values[index()]), 1)


@kernel(padding="run")
def _count_in_groups(counts: Any, values: Any, bins: ki.Static[int], share: int) -> None:
    item, (group,), first = index(Local), groupsize(), index(Group) * share
    local, stop = ki.localmem(bins, np.int32, fill=0), min(first + share, len(values))
    # Where one core runs a group's items in turn, each takes a stretch of its own.
    if ki.get_capabilities().serial_groups:
        width = ki.get_capabilities().sub_group_size or 1
        start = first + item // width * (share // group * width)
        positions = range(start + item % width, min(start + share // group * width, stop), width)
    else:
        positions = range(first + item, stop, group)
    for at in positions:
        ki.atomic_add(local, np.int32(values[at]), 1)
    ki.barrier()
    for value in range(item, bins, group):
        if local[value]:
            ki.atomic_add(counts, value, local[value])
