"""Marking the code of `a[k] op= v` and `a[k] = a[k] op v` as one update, which `passes.races` keeps whole."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from .. import ir
from . import control, copying
from .context import Context, Environment, Key
from .values import NONE, Array, PyValue, now


@contextlib.contextmanager
def marking(cx: Context) -> Iterator["Update"]:
    """What is compiled in here is an operand, unless it is in `Update.part`."""
    update = Update(cx)
    try:
        with cx.builder.inside(update.nodes):
            yield update
        update.enclose()
    finally:
        cx.builder.block += update.nodes


@contextlib.contextmanager
def whole(cx: Context) -> Iterator[None]:
    """For an update whose operands have been computed."""
    with marking(cx) as update, update.part():
        yield


def of_array(cx: Context, array: Array, update: Callable[[Array], object]) -> PyValue:
    """Update all elements. An array that is chosen at run time gets an update for each choice."""

    def at(choice: int) -> None:
        with whole(cx):
            update(dataclasses.replace(array, places=array.places[choice : choice + 1], selector=None))

    def onwards(choice: int) -> None:
        if array.selector is None or choice == len(array.places) - 1:
            return at(choice)
        control.branch(
            cx, cx.op("eq", array.selector, choice), lambda: at(choice), lambda: onwards(choice + 1)
        )

    if all(place.buffer.space is ir.Space.PRIVATE for place in array.places):
        update(array)
    else:
        onwards(0)
    return NONE


class Update:
    """The code of one statement. What is enclosed may run again, so it must leave no trace but its stores."""

    def __init__(self, cx: Context) -> None:
        self.cx, self.start, self.env = cx, now(), dict(cx.env)
        self.nodes: ir.Block = []
        self.parts: set[ir.Node] = set()
        self._last: set[ir.Node] = set()
        self.can_repeat = True
        self.temporaries: set[Key] = set()
        """The variables of objects that the parts made, whose values stay inside the scope."""

    @contextlib.contextmanager
    def part(self) -> Iterator[None]:
        """For code that reads the element, computes with it, or stores it."""
        env, nodes = dict(self.cx.env), list[ir.Node]()
        try:
            with self.cx.builder.inside(nodes):
                yield
        finally:
            self.nodes += nodes
        self.parts.update(nodes)
        self._last = set(nodes)
        self.temporaries |= self.cx.env.keys() - env.keys()
        self.can_repeat &= self._is_unchanged(env)

    def enclose(self) -> None:
        cx, inside = self.cx, [node for node in self.nodes if node in self.parts]
        touched = ir.summarise(inside)
        if not any(buffer.may_race for buffer in touched.read & touched.written):
            return
        if not self.can_repeat or self.has_loops() or any(map(self._has_effect, ir.walk(inside))):
            return
        before = [node for node in self.nodes if node not in self.parts]
        written = ir.summarise(before).written
        if any(buffer.space is not ir.Space.PRIVATE for buffer in written) or not self._is_quiet(before):
            if any(copying.may_overlap(cx, a, b) for a in written for b in touched.read):
                return  # Python reads the element before it computes the operands, and here that can show.
        else:
            before, inside, self.temporaries = [], self.nodes, cx.env.keys() - self.env.keys()
        scope = ir.Scope(inside, is_update=True)
        scope.position, self.nodes = cx.builder.position, [*before, scope]
        for key in self.temporaries:
            cx.env.pop(key, None)

    def has_loops(self) -> bool:
        return any(isinstance(node, ir.Each) for node in ir.walk([n for n in self.nodes if n in self.parts]))

    def is_quiet(self) -> bool:
        """Whether all that it does is to store in the last part, so that it may be compiled again."""
        operands = [node for node in self.nodes if node not in self._last]
        is_private = all(buffer.space is ir.Space.PRIVATE for buffer in ir.summarise(operands).written)
        return is_private and self._is_quiet(operands)

    def _is_quiet(self, block: ir.Block) -> bool:
        is_seen = any(self._has_effect(node) or node.effects.marks for node in ir.walk(block))
        return not is_seen and self._is_unchanged(self.env)

    def _is_unchanged(self, env: Environment) -> bool:
        keys = (key for key in env.keys() | self.cx.env.keys() if key[0].birth < self.start)
        return all(self.cx.env.get(key) is env.get(key) for key in keys)

    def _has_effect(self, node: ir.Node) -> bool:
        """Other than storing an element of shared memory, or writing an array that the update has made."""
        is_update = isinstance(node, ir.Scope) and node.is_update
        if is_update or node.effects.synchronises or node.effects.reports:
            return True
        return any(
            self.cx.births.get(buffer, 0) < self.start
            if buffer.space is ir.Space.PRIVATE
            else not isinstance(node, ir.Store | ir.Renew)
            for buffer in node.buffers_written
        )
