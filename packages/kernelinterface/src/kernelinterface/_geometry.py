"""The shape of a launch, and its validation."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ._capabilities import Capabilities

MAX_ITEMS = 2**62
_new = tuple.__new__  # A NamedTuple's own constructor takes twice as long, which new sizes would pay.
_PLAIN = frozenset((int, range, type(None)))


class Dim3(NamedTuple):
    """Hardware ids or sizes. x is the fastest axis."""

    x: int
    y: int
    z: int


class Geometry(NamedTuple):
    """The items of one launch. The interface validates it; a backend can trust it."""

    extents: Dim3
    """Exactly the items with ids below these run. Items that only fill up a group are never live."""
    group: Dim3
    rank: int
    """How many axes are in use, 1 to 3. The others have an extent and a group size of 1."""
    automatic: bool = False
    """Whether the backend chose `group`. It may then regroup a kernel that never looks at its group."""
    padded: bool = False
    """Whether some group holds items that are never live."""
    static_extents: bool = False
    """Whether the author asked for `extents` and `context` to be compile-time constants."""
    context: Any = None
    """What `get_context()` returns in the kernel: any value that could be an argument."""
    is_padding: Callable[[], bool] | None = None
    """Device code that names further items, inside `extents`, which are never live."""
    describe: Callable[[Dim3], object] | None = None
    """How error messages name the item with a given global id."""

    @property
    def items(self) -> int:
        return math.prod(self.extents)

    @property
    def num_groups(self) -> Dim3:
        return Dim3(*(-(-extent // size) for extent, size in zip(self.extents, self.group)))

    def item_name(self, global_id: Dim3) -> str:
        """The item with this global id, in the terms of the layer that launched it."""
        if self.describe is not None:
            return str(self.describe(global_id))
        return "(" + ", ".join(f"{axis}={at}" for axis, at in zip("xyz"[: self.rank], global_id)) + ")"


def sizes(value: Any, name: str, minimum: int) -> tuple[int, ...]:
    """`value`, an int or a sequence of ints, as a tuple; `name` is the parameter, for errors."""
    if type(value) is int and value >= minimum:
        return (value,)
    entries = value if isinstance(value, (tuple, list)) else (value,)
    try:
        result = tuple(map(operator.index, entries))
    except TypeError:
        result = None
    if result is None or bool in map(type, entries):
        raise TypeError(f"{name} must be an int or a tuple of ints, not {value!r}")
    if result and min(result) < minimum:
        raise ValueError(f"{name} must be {'positive' if minimum else 'zero or more'}, not {value!r}")
    return result


def is_plain(size: Any) -> bool:
    """Whether a size can be a dictionary key. 4.0 and True would pass for ints there."""
    if type(size) is not tuple:
        return type(size) in _PLAIN
    for entry in size:
        if type(entry) is not int and type(entry) is not range:
            return False
    return True


def make_geometry(
    backend: Any, extents: tuple[int, ...], group: tuple[int, ...] | None, *, run_padding: bool
) -> Geometry:
    """Validate 1 to 3 sizes, x first. With `run_padding` the extents grow to whole groups."""
    rank = max(len(extents), len(group or ()))
    if not 1 <= len(extents) <= rank <= 3:
        raise ValueError(f"a launch has 1 to 3 axes, not {rank if extents else 0}")
    exact = _fill(extents)
    chosen = backend.choose_group(exact) if group is None else _fill(group)
    _check_group(chosen, backend.capabilities)
    (x, y, z), (width, height, depth) = exact, chosen
    whole = x + -x % width, y + -y % height, z + -z % depth
    if math.prod(whole) > MAX_ITEMS:
        raise ValueError(f"a launch has at most 2**62 items, not {math.prod(whole)}")
    if run_padding:
        return Geometry(_new(Dim3, whole), chosen, rank, group is None)
    return Geometry(exact, chosen, rank, group is None, whole != exact)


def default_group(extents: Dim3, capabilities: Capabilities) -> Dim3:
    """Up to 256 items, filling x first. Sizes are powers of two, so few versions get compiled."""
    room = min(256, capabilities.max_group_size)
    group = []
    for extent, limit in zip(extents, capabilities.max_group_shape or (room,) * 3):
        size = 1
        if extent > 1:
            size = min(1 << (extent - 1).bit_length(), 1 << (min(room, limit).bit_length() - 1))
            room //= size
        group.append(size)
    return _new(Dim3, group)


def dividing_group(extents: tuple[int, ...], capabilities: Capabilities) -> tuple[int, ...]:
    """The largest group that leaves no padding. It fills x, and then y."""
    room, group = min(256, capabilities.max_group_size), [1] * len(extents)
    for axis, limit in zip((0, 1)[: len(extents)], capabilities.max_group_shape or (room, room)):
        group[axis] = next(size for size in range(min(room, limit), 0, -1) if extents[axis] % size == 0)
        room //= group[axis]
    return tuple(group)


def _fill(given: tuple[int, ...]) -> Dim3:
    return _new(Dim3, (*given, 1, 1, 1)[:3])


def _check_group(group: Dim3, capabilities: Capabilities) -> None:
    if math.prod(group) > capabilities.max_group_size:
        raise ValueError(
            f"workgroupsize has {math.prod(group)} items, "
            f"but this device allows at most {capabilities.max_group_size} in a group"
        )
    for axis, size, limit in zip("xyz", group, capabilities.max_group_shape or ()):
        if size > limit:
            raise ValueError(
                f"workgroupsize is {size} along the hardware's {axis} axis, "
                f"but this device allows at most {limit}"
            )
