"""Outlining: a kernel with very many math functions calls them, since copies take too long to compile."""

import dataclasses
import functools
from collections import defaultdict

from .. import ir
from ..target import Target
from . import lower, simplify

MAX_INLINED = 4000
"""The nodes that copies may come to. The calls in the deepest loops have the first claim on them."""


def outline_math(kernel: ir.Kernel, target: Target, library: lower.Library) -> ir.Kernel:
    """Fill `Kernel.routines`, and inline those calls of them that there is room for."""
    calls: defaultdict[int, list[ir.Op]] = defaultdict(list)
    _find_calls(kernel.body, 0, target, calls)
    room, inlined, outlined = MAX_INLINED, set[ir.Node](), list[ir.Op]()
    for depth in sorted(calls, reverse=True):
        copies = {(lower.function_for(node.op)[0], node.args) for node in calls[depth]}
        room -= sum(_size(library, name, _types(args), kernel.fastmath) for name, args in copies)
        (outlined.extend if room < 0 else inlined.update)(calls[depth])
    if not outlined:
        return kernel
    routines = []
    for op, types in dict.fromkeys((node.op, _types(node.args)) for node in outlined):
        name, position = lower.function_for(op)
        routines.append((op, types[0], _text(library, name, types, kernel.fastmath), position))
    kernel = lower.expand_from_library(kernel, library, "maths", ir.ops.MATH.keys() - target.math, inlined)
    return dataclasses.replace(kernel, routines=tuple(routines))


def _find_calls(block: ir.Block, depth: int, target: Target, calls: defaultdict[int, list[ir.Op]]) -> None:
    for node in block:
        if isinstance(node, ir.Op) and node.op in ir.ops.MATH and node.op not in ir.ops.CONVERSIONS:
            is_in_software = target.hardware_exp2 and node.op in ("exp", "exp2") and node.type is not ir.F32
            if is_in_software or node.op not in target.math:
                calls[depth].append(node)
        for nested in node.blocks:
            _find_calls(nested, depth + node.effects.repeats, target, calls)


def _types(args: tuple[ir.Value, ...]) -> tuple[ir.Type, ...]:
    return tuple(arg.type for arg in args)


@functools.cache
def _size(library: lower.Library, name: str, types: tuple[ir.Type, ...], fastmath: bool) -> int:
    return ir.summarise(library("maths", name, types, fastmath)[0]).size


def _text(library: lower.Library, name: str, types: tuple[ir.Type, ...], fastmath: bool) -> str:
    builder, memory = ir.Builder(), ir.Buffer("memory", ir.Space.GLOBAL, ir.U64)
    operands = [builder.emit(ir.Load(memory, ir.const(ir.I64, k), type)) for k, type in enumerate(types)]
    for k, result in enumerate(lower.inline(builder, library, name, operands, fastmath)):
        builder.emit(ir.Store(memory, ir.const(ir.I64, k), result))
    routine = ir.Kernel(name, builder.block, (ir.const(ir.I64, 1),), fastmath=fastmath)
    return ir.to_text(lower.lower_integers(simplify.simplify(routine), magic=False))
