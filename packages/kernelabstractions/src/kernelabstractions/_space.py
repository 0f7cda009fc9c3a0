"""From an N-d range, in NumPy order, to the interface's three hardware axes."""

import functools
import math
from typing import Any, NamedTuple

import kernelinterface as ki

__kernel_library__ = True

_new = tuple.__new__  # A launch of a new size would pay twice as much for a NamedTuple's own constructor.


class IndexSpace(NamedTuple):
    """The launch's context. None stands for a start of 0 or a step of 1, which then cost nothing."""

    starts: tuple[int | None, ...]
    steps: tuple[int | None, ...]
    lengths: tuple[int, ...]
    folded_group: tuple[int, ...] | None
    """Past three axes, the leading ones share z. This is the group's size along each of those."""


def ranges_of(ndrange: Any) -> tuple[range, ...]:
    if type(ndrange) is int and 0 <= ndrange < 2**63:
        return (range(ndrange),)
    ranges = []
    for entry in ndrange if isinstance(ndrange, (tuple, list)) else (ndrange,):
        try:
            r = (
                entry
                if type(entry) is range
                else range(*ki.sizes(entry if type(entry) is int else (entry,), "", 0))
            )
        except TypeError:
            raise TypeError(f"ndrange must be an int, a range or a tuple of them, not {ndrange!r}") from None
        except ValueError:
            raise ValueError(f"ndrange must not be negative, but is {ndrange!r}") from None
        bounds = r.start, r.stop, r.step, r.stop - r.start
        if min(bounds) < -(2**63) or max(bounds) >= 2**63:
            raise ValueError(f"ndrange must fit in 64 bits, but is {ndrange!r}")
        ranges.append(r)
    return tuple(ranges)


def group_of(workgroupsize: Any, rank: int) -> tuple[int, ...]:
    group = ki.sizes(workgroupsize, "workgroupsize", 1)
    if len(group) > max(rank, 1):
        raise ValueError(f"workgroupsize {group} has more axes than the ndrange, which has {rank}")
    return (1,) * (rank - len(group)) + group


def plan(
    backend: ki.Backend,
    ranges: tuple[range, ...],
    group: tuple[int, ...] | None,
    run_padding: bool,
    static: bool,
) -> ki.Geometry:
    """The geometry that visits `ranges`. `group` has the same rank."""
    lengths = tuple(map(len, ranges))
    folded = None
    if len(ranges) <= 3:
        geometry = ki.make_geometry(
            backend, lengths[::-1] or (1,), group and group[::-1], run_padding=run_padding
        )
    else:
        folded = (1,) * (len(ranges) - 2) if group is None else group[:-2]
        geometry = _fold(backend, lengths, folded, group, run_padding)
    starts: tuple[int | None, ...] = ()
    steps: tuple[int | None, ...] = ()
    for r in ranges:
        starts += (r.start or None,)
        steps += (None if r.step == 1 else r.step,)
    space = _new(IndexSpace, (starts, steps, lengths, folded))
    return _new(
        ki.Geometry, (*geometry[:5], static, space, geometry.is_padding, functools.partial(describe, space))
    )


def _fold(
    backend: ki.Backend, lengths: tuple[int, ...], folded: tuple[int, ...], group: Any, run_padding: bool
) -> ki.Geometry:
    depth = math.prod(-(-length // size) * size for length, size in zip(lengths, folded))
    plane = lengths[-1], lengths[-2]
    x, y = backend.choose_group(ki.Dim3(*plane, 1))[:2] if group is None else (group[-1], group[-2])
    geometry = ki.make_geometry(backend, (*plane, depth), (x, y, math.prod(folded)), run_padding=run_padding)
    if run_padding or depth == math.prod(lengths[:-2]):
        return geometry._replace(automatic=group is None)
    return geometry._replace(padded=True, is_padding=is_padding)


# These run on both the host and the device.


def unravel(linear: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2:
        return (linear,) * len(shape)
    return (*unravel(linear // shape[-1], shape[:-1]), linear % shape[-1])


def ravel(position: tuple[int, ...], shape: tuple[int, ...]) -> int:
    linear = 0
    for at, extent in zip(position, shape):
        linear = linear * extent + at
    return linear


def group_counts(lengths: tuple[int, ...], group: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((length + size - 1) // size for length, size in zip(lengths, group))


def unfold(z: int, lengths: tuple[int, ...], folded: tuple[int, ...]) -> tuple[int, ...]:
    """The position along the leading axes of the item whose global z id is `z`."""
    size = math.prod(folded)
    groups, within = unravel(z // size, group_counts(lengths, folded)), unravel(z % size, folded)
    return tuple(g * n + at for g, n, at in zip(groups, folded, within))


def position_of(space: IndexSpace, ids: ki.Dim3, folded: tuple[int, ...] | None) -> tuple[int, ...]:
    """Where in the range an item is, counting from 0."""
    if folded is None:
        return tuple(ids)[: len(space.lengths)][::-1]
    return (*unfold(ids.z, space.lengths, folded), ids.y, ids.x)


def values_at(space: IndexSpace, position: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(
        (at if step is None else at * step) + (0 if start is None else start)
        for at, start, step in zip(position, space.starts, space.steps)
    )


def is_padding() -> bool:
    space = ki.get_context()
    leading = unfold(ki.get_global_id().z, space.lengths, ki.static(space.folded_group))
    return any(at >= length for at, length in zip(leading, space.lengths))


def describe(space: IndexSpace, ids: ki.Dim3) -> object:
    index = values_at(space, position_of(space, ids, space.folded_group))
    return index[0] if len(index) == 1 else index
