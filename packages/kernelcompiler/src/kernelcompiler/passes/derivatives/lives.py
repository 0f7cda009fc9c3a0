"""Where each buffer of a region lives, how long it is, and what its shadows are."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from ... import ir
from ...analysis.offsets import Offsets
from ...ir.launch_bounds import Bound, LaunchBounds
from ...signature import Facts
from ..programs.memory import Path, paths
from .code import ONE, ZERO, fold, rule_of
from .launches import Opened
from .spans import Ahead
from .sweeps import Sweeps


def limits_in(
    block: ir.Block, facts: Facts, given: Mapping[ir.Value, Bound | None] = {}
) -> dict[ir.Value, Bound]:
    """What the nodes say of the lengths that do not follow from the launch's numbers."""
    nodes = (node for node in ir.walk(block) if isinstance(node, ir.Each | ir.Allocate))
    bounds = LaunchBounds(facts, limits := {}, lambda axis: None)
    for value, most in (*given.items(), *((node.args[-1], node.most) for node in nodes)):
        if most and bounds.of(value) is None:
            limits[value] = most
    return limits


class Lives:
    """It adds to the code the variables that follow the lengths of temporaries, in place."""

    def __init__(
        self,
        begin: ir.Begin,
        body: ir.Block,
        opened: Mapping[ir.Node, Opened],
        seen_outside: Collection[ir.Buffer],
        facts: Facts,
    ) -> None:
        self.facts, self.opened = facts, opened
        self.outer = dict(zip(begin.outer, begin.args))
        self.owners: dict[ir.Buffer | ir.Var, ir.Node | None] = {}
        """The innermost launch, `Each` or rule that has a buffer or a variable to itself."""
        self.starts: dict[ir.Buffer, ir.Node] = {}
        """For a temporary that holds one array, the node that comes before all its other uses."""
        self.ends: dict[ir.Node, list[ir.Buffer]] = {}
        """By the last node of that one's block that uses it."""
        self.first_writes: set[ir.Node] = set()
        """The stores that no other access to their element precedes, but the store of a constant."""
        self.steady: dict[ir.Buffer, ir.Value] = {}
        """The lengths that hold wherever the buffer is used."""
        self.rooms: dict[ir.Buffer, ir.Value] = {}
        """The greatest lengths, as of the end of the owner's block."""
        self.steady |= self.outer
        self.rooms |= self.outer
        self._counts: dict[ir.Buffer, ir.Var] = {}
        everything = [*body, *(node for each in opened.values() for node in each.body)]
        self.limits = limits_in(everything, facts, dict(zip(begin.args, begin.most)))
        self.owners |= dict.fromkeys(begin.inputs)
        self._survey(body, None, None, seen_outside)
        for launch, each in opened.items():
            self._survey(each.body, launch, each.own, ())

    def bounds(self, extents: tuple[ir.Value, ...] = ()) -> LaunchBounds:
        return LaunchBounds(self.facts, self.limits, lambda axis: extents[axis] if extents else None)

    def _survey(
        self,
        body: ir.Block,
        owner: ir.Node | None,
        only: Collection[ir.Buffer] | None,
        shared: Collection[ir.Buffer],
    ) -> None:
        touches: dict[ir.Buffer | ir.Var, list[Path]] = {}
        for path in paths(body):
            node = path[-1][1]
            buffers = [b for b in dict.fromkeys(node.buffers_used) if only is None or b in only]
            for thing in [node.var] if isinstance(node, ir.Read | ir.Assign) else buffers:
                touches.setdefault(thing, []).append(path)
        for thing, found in touches.items():
            common = [a[1] for a, b in zip(found[0][:-1], found[-1][:-1]) if a[1] is b[1]]
            is_shared = thing in shared or getattr(thing, "space", ir.Space.PRIVATE) is not ir.Space.PRIVATE
            around = [n for n in common if (isinstance(n, ir.Each) or rule_of(n)) and not is_shared]
            self.owners[thing] = around[-1] if around else owner
            if isinstance(thing, ir.Buffer) and thing.is_temporary:
                self._temporary(thing, found, around[-1].blocks[0] if around else body)

    def _temporary(self, buffer: ir.Buffer, found: list[Path], home: ir.Block) -> None:
        starts = [path[-1] for path in found if _starts(path[-1][1], buffer)]
        block, first = found[0][-1]
        depth = len(found[0]) - 1
        is_first = all(len(path) > depth and path[depth][0] is block for path in found)
        if len(starts) == 1 and starts[0][1] is first and is_first and buffer not in self.outer:
            self.starts[buffer] = first
            last = found[-1][depth][1]
            last = next((node for node in block if rule_of(node) is last and node.blocks), last)
            self.ends.setdefault(last, []).append(buffer)
            self.steady[buffer] = _count(block, first, buffer)
            self._note_first_writes(buffer, found[1:], depth)
            return
        head = ir.Builder()
        counts = [_count(block, node, buffer) for block, node in starts]
        given, offsets = [*counts, *filter(None, [self.outer.get(buffer)])], Offsets()
        ahead = Ahead(head, set(ir.walk(home)))
        if len({offsets[count] for count in given}) == 1 and (count := ahead.value(given[-1])):
            self.steady[buffer] = self.rooms[buffer] = count
            if buffer not in self.outer:  # Then it can be copied whole before it is first written.
                head.emit(ir.Allocate(buffer, count, getattr(starts[0][1], "most", None)))
        else:
            self.steady.pop(buffer, None)
            self._counts[buffer], room = ir.Var(ir.I64, "count"), ir.Var(ir.I64, "room")
            for var in (self._counts[buffer], room):
                head.assign(var, self.outer.get(buffer, ZERO))
            for (block, node), count in zip(starts, counts):
                after = ir.Builder()
                after.assign(self._counts[buffer], count)
                after.assign(room, after.op("max", after.read(room), count))
                position = max(block.index(each) for each in (node, count) if each in block) + 1
                block[position:position] = after.block
            self.rooms[buffer] = ir.Builder(home).read(room)
            most = [self.bounds().limit(count) for count in given]
            if len(set(most)) == 1 and most[0] is not None:
                self.limits[self.rooms[buffer]] = most[0]
        home[:0] = head.block

    def _note_first_writes(self, buffer: ir.Buffer, found: list[Path], depth: int) -> None:
        """Those of a first nest or launch that only stores, at distinct elements."""
        nest = [path for path in found if path[depth][1] is found[0][depth][1]]
        loops = {node for path in nest for _, node in path[depth:-1] if node.effects.repeats}
        if len(nest) != 1 or not all(type(node) is ir.Each for node in loops):
            return
        if isinstance(node := nest[0][-1][1], ir.Store):
            self.first_writes.add(node)
            if isinstance(node.args[1], ir.Const):  # No derivative goes back to it.
                self._note_first_writes(buffer, found[1:], depth)
        elif opened := self.opened.get(node):
            sweeps = Sweeps(opened, self.bounds(opened.extents))
            stores = [path[-1][1] for path in sweeps.touches(buffer)]
            if all(isinstance(each, ir.Store) for each in stores) and sweeps.at_most_once(
                sweeps.touches(buffer)
            ):
                self.first_writes.update(stores)

    def count(self, builder: ir.Builder, buffer: ir.Buffer) -> ir.Value:
        """Of the elements from `lowest` on, at the builder's point."""
        if buffer.source:
            steps = (
                builder.op("abs", builder.op("mul", builder.op("sub", n, 1), s)) for n, s in buffer.geometry
            )
            sizes = [ONE, *(n for n, _ in buffer.geometry)]
            return builder.op("mul", fold(builder, "add", [ONE, *steps]), fold(builder, "min", sizes))
        if not buffer.is_temporary:
            return ir.const(ir.I64, buffer.length)
        return builder.read(self._counts[buffer]) if buffer in self._counts else self.steady[buffer]

    def lowest(self, builder: ir.Builder, buffer: ir.Buffer) -> ir.Value:
        """The least offset, which is negative if a stride is."""
        backwards = (
            (n, s)
            for n, s in buffer.geometry
            if isinstance(s, ir.Param) and not self.facts.at_least(s.source, 0)
        )
        return fold(
            builder, "add", [ZERO, *(builder.op("mul", builder.op("sub", n, 1), s) for n, s in backwards)]
        )


def _starts(node: ir.Node, buffer: ir.Buffer) -> bool:
    return isinstance(node, ir.Allocate) or buffer in getattr(node, "made", ())


def _count(block: ir.Block, node: Any, buffer: ir.Buffer) -> ir.Value:
    """Of the array that a node makes. It adds any code for that after the node."""
    if isinstance(node, ir.Allocate):
        return node.args[0]
    builder, (_, dtype, rank) = ir.Builder(), node.template[2][1 + node.made.index(buffer)]
    width = ir.const(ir.I64, ir.templates.evaluate(dtype).itemsize // buffer.element.size)
    count = fold(builder, "mul", [width, *(builder.emit(ir.Length(buffer, axis)) for axis in range(rank))])
    position = block.index(node) + 1
    block[position:position] = builder.block
    return count


class Shadows:
    """A buffer has one for each type of float that it holds."""

    def __init__(self, lives: Lives, given: Mapping[ir.Buffer, ir.Buffer]) -> None:
        self.lives = lives
        self.given = dict(given)
        """Those that the front end allocates."""
        self.of: dict[ir.Buffer, dict[ir.Type, ir.Buffer]] = {b: {s.element: s} for b, s in given.items()}

    def add(self, buffer: ir.Buffer, type: ir.Type) -> None:
        name = buffer.name if buffer.name.startswith("<") else f"derivative of {buffer.name}"
        shadow = ir.Buffer(name, ir.Space.PRIVATE, type.wide, ir.UNSIZED)
        if not buffer.source:
            shadow = dataclasses.replace(buffer, name=name, element=type.wide, is_roll=False, aligned=True)
        self.of.setdefault(buffer, {}).setdefault(type.wide, shadow)

    def at(
        self, builder: ir.Builder, buffer: ir.Buffer, type: ir.Type, offset: ir.Value
    ) -> tuple[ir.Buffer, ir.Value]:
        return self.of[buffer][type.wide], builder.op("sub", offset, self.lives.lowest(builder, buffer))
