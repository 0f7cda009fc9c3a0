"""A differentiated call. It works on copies of its variables, so they are independent whatever they share."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import ir
from ...ir import templates
from ...ir.launch_bounds import as_source
from .. import calls, copying, host_calls, static, structs, text
from ..context import Context, Draft, Level
from ..values import (
    ONE,
    Array,
    Pullback,
    PyValue,
    Records,
    Struct,
    Tuple,
    descendants,
    describe,
    is_none,
    now,
    tuple_of,
)
from . import mirrors, variables
from .variables import buffer_of, buffers_of, mistake


class _Region(NamedTuple):
    level: Level
    primals: Tuple
    inputs: list[Array]
    result: PyValue
    outputs: list[Array]


def push_forward(cx: Context, function: PyValue, primals: PyValue, tangents: PyValue) -> PyValue:
    region, shadows = _call(cx, function, primals, tangents, None)
    return tuple_of([region.result, variables.derivative_like(cx, region.result, shadows)])


def pull_back(cx: Context, function: PyValue, primals: PyValue, memory: PyValue) -> PyValue:
    budget = cx.backend.total_memory // 4 if is_none(memory) else static.to_int(cx, memory, "memory=")
    region, _ = _call(cx, function, primals, None, budget)
    pullback = Pullback("pullback", functools.partial(_pull, region), functools.partial(_export, region))
    return tuple_of([region.result, pullback])


@contextlib.contextmanager
def at_levels(cx: Context, levels: Sequence[Level]) -> Iterator[None]:
    before, cx.levels = cx.levels, tuple(levels)
    try:
        yield
    finally:
        cx.levels = before


def _call(
    cx: Context, function: PyValue, primals: PyValue, tangents: PyValue | None, memory: int | None
) -> tuple[_Region, list[Array]]:
    """Also gives the outputs' tangents, in forward mode."""
    assert isinstance(primals, Tuple)
    variables.require_real(cx, primals, "an argument that is differentiated")
    level, originals = Level(now(), memory is None), variables.leaves(cx, primals)
    inputs = [variables.copy(cx, leaf) for leaf in originals]
    seeds = [variables.shadow(cx, home) for home in inputs] if tangents else []
    for seed, given in zip(seeds, variables.matching(cx, primals, tangents, "a tangent") if tangents else ()):
        variables.fill(cx, seed, given, "a tangent")
    block, position, born = cx.builder.block, cx.builder.position, set(cx.births)
    start, args = len(block), independent(cx, primals, inputs)
    with at_levels(cx, [*cx.levels, level]):
        result = calls.call(cx, function, args.items)
    if is_none(result):
        raise mistake(cx, TypeError, "the function returns None, and only a result has a derivative")
    variables.require_real(cx, result, "the result of a function that is differentiated")
    outputs = [variables.room_for(cx, leaf) for leaf in variables.leaves(cx, result)]
    shadows = [variables.shadow(cx, home) for home in outputs if level.is_forward]
    for home, leaf in zip(outputs, variables.leaves(cx, result)):
        variables.store(cx, home, leaf)
    touched = ir.summarise(block[start:])
    _require_own_writes(cx, touched, originals, inputs)
    mirrors.check(cx, block[start:], born)
    used = {*touched.read, *touched.written, *buffers_of(inputs)}
    outer = tuple(buffer for buffer in cx.temporaries if buffer in born and buffer in used)
    head = ir.Builder()
    head.position = position
    counts = tuple(head.read(cx.temporaries[buffer][0]) for buffer in outer)
    most = tuple(as_source(cx.temporaries[buffer][1]) for buffer in outer)
    head.emit(ir.Begin(level.number, memory, buffers_of(inputs), buffers_of(seeds), outer, counts, most))
    block[start:start] = head.block
    cx.builder.emit(ir.End(level.number, buffers_of(outputs), buffers_of(shadows)))
    for original, home in zip(originals, inputs):
        if buffer_of(home) in touched.written:
            copying.assign(cx, original, home)
    return _Region(level, primals, inputs, result, outputs), shadows


def independent(cx: Context, primals: Tuple, homes: Sequence[Array]) -> Tuple:
    """The arguments, with these in place of their variables."""
    remaining = iter(homes)

    def change(leaf: PyValue) -> PyValue:
        new = variables.as_leaf(cx, leaf, next(remaining))
        return dataclasses.replace(new, const=leaf.const) if isinstance(leaf, Array) else new  # type: ignore[call-arg]

    args, old = variables.mapped(cx, primals, change), set(descendants(primals))
    for part in descendants(args):
        if isinstance(part, Struct) and not part.origin and part not in old:
            structs.freeze(part, "it is an argument that is differentiated")
    assert isinstance(args, Tuple)
    return args


def _require_own_writes(
    cx: Context, touched: ir.Summary, originals: Sequence[PyValue], inputs: Sequence[Array]
) -> None:
    """The copies would hide a write from whatever shares the memory."""
    pairs = [(leaf, buffer_of(home)) for leaf, home in zip(originals, inputs) if isinstance(leaf, Array)]
    homes = [[place.buffer for place in leaf.places] for leaf, _ in pairs]
    changed = [b for own, (_, copy) in zip(homes, pairs) if copy in touched.written for b in own]
    if not cx.on_host:
        for buffer in (b for b in (*changed, *touched.written) if b.space is ir.Space.GLOBAL):
            raise cx.error(
                f"a function that is differentiated in a kernel cannot write to global memory, "
                f"as to `{buffer.name}`",
                "Return the value, or differentiate a program that launches the kernel.",
            )
    for position, (leaf, copy) in enumerate(pairs):
        others = [*touched.written]
        if copy in touched.written:
            others += *touched.read, *(b for k, own in enumerate(homes) if k != position for b in own)
        if any(_shares(cx, buffer, others) for buffer in homes[position]):
            message = (
                f"the function writes memory that `{leaf.name}`, which is differentiated, shares with "
                "another argument or a captured array. Pass a .copy()"
            )
            raise mistake(cx, ValueError, message)


def _shares(cx: Context, buffer: ir.Buffer, others: Sequence[ir.Buffer]) -> bool:
    if buffer in others or not buffer.source:
        return buffer in others
    sources = [path for path, other in cx.global_buffers.items() if other in others]
    return bool(sources) and cx.example.overlap(1, [buffer.source, *sources])


def _pull(region: _Region, cx: Context, cotangent: PyValue | None = None, /) -> PyValue:
    """With no cotangent, it gives the gradients of a number."""
    result = region.result
    if cotangent is None and (variables.leaves(cx, result) != [result] or region.outputs[0].shape):
        message = f"a gradient is that of one real number, but the function gives {describe(result)}"
        raise mistake(cx, TypeError, f"{message}. Sum it, or use vjp")
    for primal in region.primals.items if cotangent is None else ():
        if not variables.leaves(cx, primal):
            raise mistake(cx, TypeError, f"a gradient is by {variables.WHAT}, not by {describe(primal)}")
    homes = [variables.shadow(cx, home) for home in region.outputs]
    for home, given in zip(homes, variables.matching(cx, result, cotangent or ONE, "the cotangent")):
        variables.fill(cx, home, given, "the cotangent")
    return _gradients(cx, region, homes)


def _gradients(cx: Context, region: _Region, cotangents: Sequence[Array]) -> PyValue:
    homes = [variables.shadow(cx, home) for home in region.inputs]
    cx.builder.emit(ir.Pull(region.level.number, buffers_of(cotangents), buffers_of(homes)))
    return variables.derivative_like(cx, region.primals, homes)


def _export(region: _Region, cx: Context) -> Draft:
    """Passes put the pullback's own program in place of the level's number."""
    with cx.builder.when(cx.builder.emit(ir.Deferred())):
        host_calls.give(cx, _gradients(cx, region, [variables.shadow_view(cx, x) for x in region.outputs]))
    return "pullback", region.level.number, _outline(cx, region.result)


def _outline(cx: Context, value: PyValue) -> Draft:
    """What a cotangent must look like: pairs of a key and a part, or a dtype and a shape, or None."""
    if not variables.leaves(cx, value):
        return ("none",)
    if (found := variables.parts(cx, value)) is None:
        shape = "tuple", *map(text.raw, getattr(value, "shape", ()))
        return "tuple", templates.constant(variables.kind(value).wide.dtype), shape
    if isinstance(value, Records):
        raise cx.error("a pullback cannot be returned for a structured array", "Return its fields.")
    return "list", *(("tuple", key, _outline(cx, part)) for key, part in found.items())
