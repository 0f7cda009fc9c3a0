"""Where an item is: ordinary device code over the interface's hardware ids."""

from enum import Enum
from typing import Any

import kernelinterface as ki

from ._index import Index
from ._space import IndexSpace, group_counts, position_of, ravel, unravel, values_at

__kernel_library__ = True


class IndexScope(Enum):
    Global = "Global"
    Group = "Group"
    Local = "Local"


class IndexKind(Enum):
    Linear = "Linear"
    Cartesian = "Cartesian"


Global, Group, Local = IndexScope
Linear, Cartesian = IndexKind


def index(scope: IndexScope = Global, kind: IndexKind | None = None) -> Any:
    """This item's index: an int for a 1-D range, else an `Index`.

    `Global` indices are the range's own values; `Group` and `Local` ones count from 0. `Linear` gives the
    position in C order, from 0, and `Cartesian` always an `Index`.
    """
    if not isinstance(scope, IndexScope) or not (kind is None or isinstance(kind, IndexKind)):
        raise TypeError("index() takes Global, Group or Local, and then Linear, Cartesian or None")
    space = _space()
    folded = ki.static(space.folded_group)
    if scope is Global:
        position = position_of(space, ki.get_global_id(), folded)
        if kind is Linear:
            return ravel(position, space.lengths)
        position = values_at(space, position)
    else:
        shape = groupsize() if scope is Local else numgroups()
        ids = ki.get_local_id() if scope is Local else ki.get_group_id()
        if folded is None:
            position = tuple(ids)[: len(shape)][::-1]
        else:
            position = (*unravel(ids.z, shape[:-2]), ids.y, ids.x)
        if kind is Linear:
            return ravel(position, shape)
    return position[0] if len(position) == 1 and kind is None else Index(position)


def groupsize() -> tuple[int, ...]:
    """The length of a group along each axis."""
    space, size = _space(), ki.get_local_size()
    if space.folded_group is None:
        return tuple(size)[: len(space.lengths)][::-1]
    return (*ki.static(space.folded_group), size.y, size.x)


def numgroups() -> tuple[int, ...]:
    """The number of groups along each axis."""
    if _space().folded_group is None:
        return tuple(ki.get_num_groups())[: len(ndrange())][::-1]
    return group_counts(ndrange(), groupsize())


def ndrange() -> tuple[int, ...]:
    """The length of the range along each axis."""
    return _space().lengths


def _space() -> IndexSpace:
    space = ki.get_context()
    if not isinstance(space, IndexSpace):
        raise TypeError(
            "this needs a kernel made with @ka.kernel. Under ki.launch, use ki.get_global_id(); "
            "in place of an algorithm such as ka.map, whose functions have no index, use ka.foreach_index"
        )
    return space
