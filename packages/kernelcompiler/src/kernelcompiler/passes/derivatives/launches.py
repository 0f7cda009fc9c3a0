"""Opening a launch, so that its code uses the program's own values and buffers, and closing one again."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from ... import ir
from ...ir.launch_bounds import LaunchBounds, as_source
from ...signature import Facts
from .code import ONE, rewritten


class Opened(NamedTuple):
    launch: ir.Launch
    body: ir.Block
    own: frozenset[ir.Buffer]
    """The buffers that are an item's or a group's."""

    @property
    def extents(self) -> tuple[ir.Value, ...]:
        return self.launch.args[: len(self.launch.step.kernel.extents)]

    @property
    def has_group(self) -> bool:
        """Whether its items work together."""
        is_shared = any(buffer.space is ir.Space.LOCAL for buffer in self.own)
        return is_shared or ir.summarise(self.body).effects.convergent


def open_launch(launch: ir.Launch, kernel: ir.Kernel | None = None) -> Opened:
    """`kernel` stands in for the step's."""
    step, kernel = launch.step, kernel or launch.step.kernel
    own = {b: dataclasses.replace(b) for b in ir.buffers(kernel) if b not in step.buffers}
    binder = ir.Renamer(own | dict(zip(step.buffers, launch.buffers)))
    binder.mapped.update(zip(step.inputs, launch.args[step.head :]))
    binder.mapped.update({var: dataclasses.replace(var) for var in ir.summarise(kernel.body).assigned})
    return Opened(launch, rewritten(binder, kernel.body), frozenset(own.values()))


def close_launch(
    like: ir.Launch,
    head: Sequence[ir.Value],
    body: ir.Block,
    own: Collection[ir.Buffer],
    name: str = "",
    racing: Collection[ir.Buffer] = (),
    safe: Collection[ir.Buffer] = (),
) -> ir.Launch:
    """The launch of some code, with the geometry and the options of another.

    Items may also meet in `racing`, but not in `safe`.
    """
    kernel = dataclasses.replace(like.step.kernel, body=body, name=name or like.step.kernel.name)
    buffers = tuple(buffer for buffer in ir.buffers(kernel) if buffer not in own)
    racing = {
        *racing,
        *(buffer for copy, buffer in zip(like.step.buffers, like.buffers) if copy.may_race),
    } - {*safe}
    copies = tuple(dataclasses.replace(b, space=ir.Space.GLOBAL, may_race=b in racing) for b in buffers)
    changed = ir.written_buffers(kernel)
    kernel = ir.Renamer(dict(zip(buffers, copies))).kernel(kernel)
    inputs = ir.free_values(kernel.body)
    step = ir.Step(kernel, like.step.group, like.step.naming, inputs, copies)
    launch = ir.Launch(step, (*head, *inputs), buffers, tuple(b for b in buffers if b in changed))
    launch.position = like.position
    return launch


def with_kernel(launch: ir.Launch, kernel: ir.Kernel) -> ir.Launch:
    """The launch, with a rewritten kernel of its step's."""
    if kernel is launch.step.kernel:
        return launch
    _, body, own = open_launch(launch, kernel)
    return close_launch(launch, launch.args[: launch.step.head], body, own)


def launch_over(program: ir.Kernel, extents: Sequence[ir.Value], position: ir.Position | None) -> ir.Launch:
    """What `close_launch` can follow, for a nest of the program's own."""
    kernel = dataclasses.replace(program, body=[], extents=(ONE,) * len(extents))
    launch = ir.Launch(ir.Step(kernel), tuple(extents), (), ())
    launch.position = position
    return launch


def in_steps(block: ir.Block, change: Callable[[ir.Launch], ir.Kernel]) -> None:
    """Give each launch in it the kernel that `change` makes, in place."""
    for position, node in enumerate(block):
        if isinstance(node, ir.Launch):
            block[position] = with_kernel(node, change(node))
        for nested in node.blocks:
            in_steps(nested, change)


def walk_into_steps(block: ir.Block) -> Iterator[ir.Node]:
    for node in ir.walk(block):
        yield node
        if isinstance(node, ir.Launch):
            yield from ir.walk(node.step.kernel.body)


def standalone(opened: Opened, facts: Facts) -> tuple[ir.Kernel, dict[ir.Buffer, ir.Buffer]] | None:
    """A kernel for analyses that ask `facts`, and its name for each buffer. None if they lack its extents."""
    bounds, launch = LaunchBounds(facts, {}, lambda axis: None), opened.launch
    sources = [as_source(bounds.limit(extent)) for extent in opened.extents]
    if None in sources:
        return None
    racing = {buffer for copy, buffer in zip(launch.step.buffers, launch.buffers) if copy.may_race}
    outside = {b for node in ir.walk(opened.body) for b in node.buffers_used} - opened.own
    copier = _Inliner(
        {b: dataclasses.replace(b, space=ir.Space.GLOBAL, may_race=b in racing) for b in outside}
    )
    copier.inside = set(ir.walk(opened.body))
    for value in ir.free_values(opened.body):
        copier.value(value)
    extents = tuple(ir.Param(ir.I64, source) for source in sources if source)
    kernel = dataclasses.replace(launch.step.kernel, body=rewritten(copier, opened.body), extents=extents)
    return kernel, copier.buffers


class _Inliner(ir.Renamer):
    """It computes the program's integers again, and loads those that it cannot, as they are all uniform."""

    inside: set[ir.Node]

    def value(self, value: ir.Value) -> ir.Value:
        if value in self.mapped or value in self.inside or ir.is_leaf(value):
            return super().value(value)
        if isinstance(value, ir.Op) and not value.type.is_float:
            self.mapped[value] = self.copy(value)
        else:
            stored = ir.U8 if value.type is ir.BOOL else value.type
            load = ir.Load(ir.Buffer("<number>", ir.Space.GLOBAL, stored), ONE, stored)
            self.mapped[value] = self.builder.cast(self.builder.emit(load), value.type)
        return self.mapped[value]
