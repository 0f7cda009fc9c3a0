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

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_GROUP = 256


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
    # Seen as unsigned, a negative value is larger than all others.
    largest = int(reduce_columns(backend, _unsigned, max, [column], shape, None, None).parts[0].item())
    if values.dtype.kind == "i" and largest > np.iinfo(values.dtype).max:
        raise ValueError("bincount needs values that are not negative")
    wide = np.dtype(np.int64) in backend.capabilities.atomics or len(values) >= 2**31
    counts = ki.zeros(backend, max(largest + 1, minlength), np.int64 if wide else np.int32)
    _count(backend, counts, values, largest + 1)
    return counts if wide else map(np.int64, counts)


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
