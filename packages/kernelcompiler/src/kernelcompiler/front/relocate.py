"""Moving private arrays where paths meet.

Each place in the code that makes an array has one buffer. So an array that a loop carries into its next
iteration must move out of the way, to a home that the loop owns: that of the first variable which refers
to it at run time. An array that only one variable refers to can also move to that variable's home, which
spares a run-time choice between buffers. Nothing else moves, so aliasing is exactly Python's.
"""

import contextlib
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import kernelinterface as ki

from .. import ir
from . import extents, temporaries
from .values import SMALL, Array, Place, descendants, i64, now

if TYPE_CHECKING:
    from .joins import Path
    from .merge import Merge


class _Move(NamedTuple):
    condition: ir.Value
    source: ir.Buffer
    home: ir.Buffer


class _Option(NamedTuple):
    """Where an array is after the moves, if this is the first of its options whose condition holds."""

    condition: ir.Value
    place: Place


class Relocation:
    def __init__(self, merge: "Merge", arrays: dict["Path", dict[int, Array]]) -> None:
        """Plans the moves, and changes `arrays` to what they are afterwards."""
        self.merge, self.cx = merge, merge.cx
        self._arrays = {path: list(found.values()) for path, found in arrays.items()}
        self._moves: list[list[_Move]] = [[] for _ in merge.edges]
        self._conditions: list[ir.Block] = [[] for _ in merge.edges]
        # An array that is in one buffer on every path gains nothing by moving.
        self._varied = {
            path
            for path, found in arrays.items()
            if len({p.buffer for a in found.values() for p in a.places}) > 1
        }
        order = merge.storage.in_order(arrays)
        for number in range(len(merge.edges)):
            here = {path: arrays[path][number] for path in order if number in arrays[path]}
            if not any(place.buffer in self.cx.births for array in here.values() for place in array.places):
                continue
            users = self._users(number)
            with self.cx.builder.inside(self._conditions[number]):
                for path in here:
                    arrays[path][number] = self._relocate(number, path, here, users)

    def _users(self, number: int) -> Counter[ir.Buffer]:
        """How many references an edge has to each buffer."""
        reachable = (part for value in self.merge.edges[number].env.values() for part in descendants(value))
        return Counter(place.buffer for part in reachable if isinstance(part, Array) for place in part.places)

    def _relocate(
        self, number: int, path: "Path", here: dict["Path", Array], users: Counter[ir.Buffer]
    ) -> Array:
        array, options = here[path], []
        for place in array.places:
            buffer = place.buffer
            if self.merge.is_loop and number > 0 and (home := self._home_on_entry(buffer)):
                # Only an earlier attempt has it there. Kept, it could pass between variables for ever.
                options.append(_Option(self._is_in(array, buffer), place._replace(buffer=home)))
                continue
            birth = self.cx.births.get(buffer, 0)
            must = self.merge.is_loop and number > 0 and birth > self.merge.start
            may = path in self._varied and birth > self.merge.floor and users[buffer] == 1
            if not _is_small(buffer):  # Moving it takes a loop, so it must not happen on every trip.
                are_new = self._are_new(path)  # Arrays that a loop only swaps need not move.
                may &= number == 0 and any(are_new) if self.merge.is_loop else all(are_new)
            if must or (may and _is_as_made(array, place)):
                options += self._move(number, path, here, place)
            else:
                options.append(_Option(self._is_in(array, buffer), place))
        return array if tuple(place for _, place in options) == array.places else self._choose(array, options)

    def _home_on_entry(self, buffer: ir.Buffer) -> ir.Buffer | None:
        return next((move.home for move in self._moves[0] if move.source is buffer), None)

    def _are_new(self, path: "Path") -> list[bool]:
        """For each buffer that it may be in, whether that was made inside the branch or loop."""
        buffers = (place.buffer for array in self._arrays[path] for place in array.places)
        return [self.cx.births.get(buffer, 0) > self.merge.start for buffer in buffers]

    def _move(self, number: int, path: "Path", here: dict["Path", Array], place: Place) -> list[_Option]:
        buffer, options = place.buffer, []
        is_mine = self._is_in(here[path], buffer)
        for owner, array in here.items():
            if all(other.buffer is not buffer for other in array.places):
                continue
            home = self._home(owner, buffer)
            if owner == path:
                self._moves[number].append(_Move(is_mine, buffer, home))
            condition = is_mine if owner == path else self.cx.op("and", is_mine, self._is_in(array, buffer))
            options.append(_Option(condition, place._replace(buffer=home)))
            if owner == path or array.selector is None:
                break
        return options

    def _is_in(self, array: Array, buffer: ir.Buffer) -> ir.Value:
        choice = [place.buffer for place in array.places].index(buffer)
        return ir.TRUE if array.selector is None else self.cx.op("eq", array.selector, choice)

    def _choose(self, array: Array, options: list[_Option]) -> Array:
        """The array, with one place for each buffer that it may be in."""
        select = self.cx.builder.select
        buffers = list(dict.fromkeys(place.buffer for _, place in options))
        selector, places = None, dict[ir.Buffer, Place]()
        for condition, place in reversed(options):
            choice, later = ir.const(ir.I32, buffers.index(place.buffer)), places.get(place.buffer, place)
            selector = select(condition, choice, selector or choice)
            strides = tuple(select(condition, *pair) for pair in zip(place.strides, later.strides))
            places[place.buffer] = Place(place.buffer, select(condition, place.offset, later.offset), strides)
        chosen = tuple(places[buffer] for buffer in buffers)
        return Array(
            array.name, array.kind, array.shape, chosen, selector if chosen[1:] else None, array.const
        )

    def _home(self, owner: "Path", like: ir.Buffer) -> ir.Buffer:
        homes = self.merge.storage.homes
        key = (owner, like.element, like.length, like.shape) if _is_small(like) else (owner, like.element)
        if key not in homes and _is_small(like):
            homes[key] = ir.Buffer(like.name, ir.Space.PRIVATE, like.element, like.length, shape=like.shape)
            self.cx.births[homes[key]] = now()
        elif key not in homes:
            homes[key] = temporaries.new_buffer(self.cx, like.name, like.element)
        return homes[key]

    def emit(self, number: int) -> None:
        """All reads come before all writes, since homes can swap their contents."""
        builder = self.cx.builder
        builder.block += self._conditions[number]
        moves = [move for move in self._moves[number] if _is_small(move.home)]
        self._emit_long([move for move in self._moves[number] if not _is_small(move.home)])
        changed = dict.fromkeys(move.home for move in moves if move.source is not move.home)
        staged = {home: [ir.Var(home.element) for _ in range(home.length)] for home in changed}
        for condition, source, home in moves:
            if home in staged:
                with builder.when(condition):
                    for offset, var in enumerate(staged[home]):
                        load = builder.emit(ir.Load(source, i64(offset), source.element))
                        load.position = None  # It is no read of the user's, who may not have written it.
                        builder.assign(var, load)
        for home, variables in staged.items():
            for offset, var in enumerate(variables):
                builder.emit(ir.Store(home, i64(offset), builder.read(var)))

    def _emit_long(self, moves: list[_Move]) -> None:
        cx, moves = self.cx, [move for move in moves if move.source is not move.home]
        homes = {move.home for edge in self._moves for move in edge}
        others = {move.source: None for edge in self._moves for move in edge if move.source not in homes}
        most = extents.largest(temporaries.limit(cx, source) for source in others) if others else None
        limits = {source: temporaries.limit(cx, source) for source in others}
        for position, (condition, source, home) in enumerate(moves):
            if any(earlier.home is source for earlier in moves[:position]):
                spare = temporaries.new_buffer(cx, source.name, source.element)
                with cx.builder.when(condition):
                    temporaries.copy_buffer(cx, spare, source, most)
                moves[position] = _Move(condition, spare, home)
        for condition, source, home in moves:
            with contextlib.nullcontext() if condition is ir.TRUE else cx.builder.when(condition):
                temporaries.copy_buffer(cx, home, source, limits.get(source, most))
            cx.temporaries[home] = cx.temporaries[home][0], most


def _is_small(buffer: ir.Buffer) -> bool:
    return buffer.length <= 2 * SMALL


def _is_as_made(array: Array, place: Place) -> bool:
    """Whether it has its buffer's own layout. Others would need addresses that are chosen at run time."""
    actual = tuple(getattr(value, "value", None) for value in (place.offset, *place.strides))
    if place.buffer.is_temporary:
        return actual[0] == 0 and actual[-1] == array.kind.width
    expected = (0, *ki.layouts.c_strides(place.buffer.shape, array.kind.width))
    return actual == expected and place.buffer.element is array.kind.stored
