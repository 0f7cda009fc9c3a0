"""Moving private arrays where paths meet.

Each place in the code that makes an array has one buffer. So an array that a loop carries into its next
iteration must move out of the way, to a home that the loop owns. An array that only one variable refers to
can also move to that variable's home, which spares a run-time choice between buffers. Nothing else moves,
so aliasing is exactly Python's.
"""

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import kernelinterface as ki

from .. import ir
from .values import Array, Place, Value, children, i64, now

if TYPE_CHECKING:
    from .merge import Merge, Path

SMALL = 64
"""The most elements in a small array."""


class _Move(NamedTuple):
    source: ir.Buffer
    home: ir.Buffer
    chosen: tuple[ir.Value, int] | None
    """The selector and its value, if the source holds the array only on some paths."""


class Relocation:
    def __init__(self, merge: "Merge", arrays: dict["Path", dict[int, Array]], floor: int) -> None:
        """Plans the moves, and changes `arrays` to what they are afterwards."""
        self.merge, self.cx, self.floor = merge, merge.cx, floor
        self.refused: set[Path] = set()
        self._moves: list[list[_Move]] = [[] for _ in merge.edges]
        # An array that is in one buffer on every path gains nothing by moving.
        varied = {
            path
            for path, found in arrays.items()
            if len({p.buffer for a in found.values() for p in a.places}) > 1
        }
        for number in range(len(merge.edges)):
            here = {path: found[number] for path, found in arrays.items() if number in found}
            if not any(place.buffer in self.cx.births for array in here.values() for place in array.places):
                continue
            users = self._users(number)
            shared: dict[ir.Buffer, ir.Buffer] = {}
            for path, array in here.items():
                arrays[path][number] = self._relocate(number, path, array, users, shared, path in varied)

    def _users(self, number: int) -> Counter[ir.Buffer]:
        """How many references an edge has to each buffer."""
        users: Counter[ir.Buffer] = Counter()
        stack: list[Value] = list(self.merge.edges[number].env.values())
        while stack:
            value = stack.pop()
            if isinstance(value, Array):
                users.update(place.buffer for place in value.places)
            stack += children(value)
        return users

    def _relocate(
        self,
        number: int,
        path: "Path",
        array: Array,
        users: Counter[ir.Buffer],
        shared: dict[ir.Buffer, ir.Buffer],
        varied: bool,
    ) -> Array:
        places = list(array.places)
        for choice, place in enumerate(places):
            buffer = place.buffer
            birth = self.cx.births.get(buffer, 0)
            must = self.merge.is_loop and number > 0 and birth > self.merge.start
            chosen = None if array.selector is None else (array.selector, choice)
            if buffer.length > SMALL * array.kind.width:
                self.refused.update([path] * must)
            elif users[buffer] == 1 and _is_whole(array, place) and (must or (varied and birth > self.floor)):
                home = self._home(path, buffer)
                self._moves[number].append(_Move(buffer, home, chosen))
                places[choice] = place._replace(buffer=home)
            elif must:
                if buffer not in shared:
                    shared[buffer] = self._home(len(shared), buffer)
                    self._moves[number].append(_Move(buffer, shared[buffer], None))
                places[choice] = place._replace(buffer=shared[buffer])
        if all(new is old for new, old in zip(places, array.places)):
            return array
        return Array(array.name, array.kind, array.shape, tuple(places), array.selector, array.const)

    def _home(self, owner: Hashable, like: ir.Buffer) -> ir.Buffer:
        homes, key = self.merge.storage.homes, (owner, like.element, like.length, like.shape)
        if key not in homes:
            homes[key] = ir.Buffer(like.name, ir.Space.PRIVATE, like.element, like.length, shape=like.shape)
            self.cx.births[homes[key]] = now()
        return homes[key]

    def emit(self, number: int) -> None:
        """All reads come before all writes, since homes can swap their contents."""
        builder = self.cx.builder
        moves = self._moves[number]
        changed = {move.home for move in moves if move.source is not move.home}
        staged = {
            home: [ir.Var(home.element) for _ in range(home.length)]
            for _, home, _ in moves
            if home in changed
        }
        for source, home, chosen in moves:
            if home in staged:
                with builder.when(ir.TRUE if chosen is None else builder.op("eq", *chosen)):
                    for offset, var in enumerate(staged[home]):
                        load = builder.emit(ir.Load(source, i64(offset), source.element))
                        load.position = None  # It is no read of the user's, who may not have written it.
                        builder.assign(var, load)
        for home, variables in staged.items():
            for offset, var in enumerate(variables):
                builder.emit(ir.Store(home, i64(offset), builder.read(var)))


def _is_whole(array: Array, place: Place) -> bool:
    shape = place.buffer.shape
    expected = (0, *shape, *ki.c_strides(shape, array.kind.width))
    actual = tuple(getattr(value, "value", None) for value in (place.offset, *array.shape, *place.strides))
    return actual == expected and place.buffer.element is array.kind.stored
