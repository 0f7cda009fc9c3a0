"""Which accesses to a new private array stay within the part that the item has written, from its start on.

That part is the array's *prefix*. The *room* of a number is the least by which the prefix is longer. A load
needs an offset with room 1, and a store whose offset has room 0 leaves no gap. This follows rows and stacks.
"""

from typing import TypeAlias

from .. import ir
from .intervals import bounds, widens

_Base: TypeAlias = ir.Value | ir.Var | None
_Rooms: TypeAlias = dict[tuple[ir.Buffer, _Base], int]
"""For each array, of values, of what variables hold, and under None of 0."""

_NONE = -(1 << 70)
_MAX_STEP = 1 << 32
"""No chain of such steps gets from a wrapped number back to an offset."""
_MAX_DEPTH = 6
_NEAR = 3


class WrittenPrefix:
    def __init__(self, body: ir.Block, buffers: set[ir.Buffer]) -> None:
        self.doubtful: set[ir.Node] = set()
        """The nodes that may read past the prefix, and the stores that may leave a gap."""
        self._buffers = buffers
        self._heads: dict[ir.Node, _Rooms] = {}
        self._exits: dict[ir.Node, list[_Rooms]] = {}
        self._block(body, {(buffer, None): 0 for buffer in buffers})

    def _block(self, block: ir.Block, rooms: _Rooms) -> list[_Rooms]:
        """What holds at its end, if that can be reached. It changes `rooms`."""
        for node in block:
            if isinstance(node, ir.Assign) and node.var.type.is_int:
                self._note(rooms, node.var, node.args[0])
            elif isinstance(node, ir.Read) and node.type.is_int:
                rooms.update(((b, node), rooms[b, node.var]) for b in self._buffers if (b, node.var) in rooms)
            elif node.effects.accesses:
                for buffer in self._buffers.intersection(node.buffers_used):
                    self._access(node, buffer, rooms)
            elif node.effects.terminates:
                if isinstance(node, ir.Leave):
                    self._exits[node.target].append(rooms)
                return []
            elif node.blocks:
                if not (ends := self._construct(node, rooms)):
                    return []
                rooms = _meet(ends)
        return [rooms]

    def _note(self, rooms: _Rooms, base: _Base, value: ir.Value) -> None:
        for buffer in self._buffers:
            if (room := _room(rooms, buffer, value)) >= -_NEAR:
                rooms[buffer, base] = room
            else:
                rooms.pop((buffer, base), None)

    def _access(self, node: ir.Node, buffer: ir.Buffer, rooms: _Rooms) -> None:
        if isinstance(node, ir.Renew):
            for key in [key for key in rooms if key[0] is buffer]:
                del rooms[key]
            rooms[buffer, None] = 0
        elif rooms[buffer, None] >= buffer.length:
            pass
        elif not isinstance(node, ir.Load | ir.Store) or node.type.size != buffer.element.size:
            self.doubtful.add(node)
        elif _room(rooms, buffer, node.args[0]) < isinstance(node, ir.Load):
            self.doubtful.add(node)
        elif isinstance(node, ir.Store):
            _raise(rooms, buffer, node.args[0], 1, is_offset=True)

    def _construct(self, node: ir.Node, rooms: _Rooms) -> list[_Rooms]:
        self._exits[node] = []
        if not node.effects.repeats:
            return [end for block in node.blocks for end in self._block(block, rooms.copy())] + self._exits[
                node
            ]
        if isinstance(node, ir.For):
            self._note(rooms, node, node.args[0])
        # What an earlier visit found is where this one would get to, so nests take no exponential time.
        head = _meet([rooms, self._heads.get(node, rooms)])
        while True:
            self._exits[node] = []
            ends = self._block(node.blocks[0], head.copy())
            stepped = [{key: room - (key[1] is node) for key, room in end.items()} for end in ends]
            if (met := _meet([head, *stepped])) == head:
                break
            head = {k: r if r == head[k] else min(r, _NEAR) for k, r in met.items() if r >= -_NEAR}
        self._heads[node], after = head, head.copy()
        if not isinstance(node, ir.For):
            return self._exits[node]
        for buffer in self._buffers:
            if (buffer, node) in after:
                _raise(after, buffer, node.args[1], after.pop((buffer, node)))
        return [after, *self._exits[node]]


def _meet(paths: list[_Rooms]) -> _Rooms:
    return {key: min(path[key] for path in paths) for key in paths[0] if all(key in path for path in paths)}


def _raise(rooms: _Rooms, buffer: ir.Buffer, value: ir.Value, room: int, is_offset: bool = False) -> None:
    """Note that a value has at least this room."""
    key: tuple[ir.Buffer, _Base] = buffer, value
    match value:
        case ir.Const(value=number):
            key, room = (buffer, None), room + number
        case ir.Op(op="add", type=ir.I64, args=(base, ir.Const(value=step))) if abs(step) <= _MAX_STEP:
            if is_offset or bounds(base)[1] + step <= ir.I64.max:  # Then the sum has not wrapped.
                _raise(rooms, buffer, base, room + step, is_offset)
        case ir.Op(op="cast", args=(narrow,)) if widens(value):
            _raise(rooms, buffer, narrow, room, is_offset)
    rooms[key] = max(room, rooms.get(key, room))


def _room(rooms: _Rooms, buffer: ir.Buffer, value: ir.Value, depth: int = _MAX_DEPTH) -> int:
    found = max(rooms.get((buffer, value), _NONE), rooms[buffer, None] - bounds(value)[1])

    def of(operand: ir.Value) -> int:
        return _room(rooms, buffer, operand, depth - 1) if depth else _NONE

    match value:
        case ir.For(args=(_, limit)) | ir.Index(args=(_, limit, *_)):
            return max(found, of(limit) + 1)
        case ir.Op(op="add" | "sub" as op, type=ir.I64, args=(a, b)):
            low, high = bounds(b)
            if max(-low, high) <= _MAX_STEP:
                return max(found, of(a) + (-high if op == "add" else low))
        case ir.Op(op="min", args=(a, b)):
            return max(found, of(a), of(b))
        case ir.Op(op="max" | "select", args=(*_, a, b)):
            return max(found, min(of(a), of(b)))
        case ir.Op(op="within" | "cast", args=(a, *_)) if value.op == "within" or widens(value):
            return max(found, of(a))
    return found
