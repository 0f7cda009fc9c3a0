"""How the items of a block lie in registers, and what each IR value becomes.

A *block* is a box of items that run together. It is split into *parts* of one register each, which keeps
several independent chains of instructions in flight. A value has one `Part` for each.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ... import ir
from ...passes.simd import VectorLayout
from ..llvm import Operand, vector_of
from .code import TRUE, VectorCode

MAX_OFFSET = 1 << 16
"""Of a lane from its ramp's base."""


@dataclass(eq=False, slots=True)
class Ramp:
    """A scalar plus a constant for each lane, wrapping; or a guess that a value has that form."""

    base: Operand
    offsets: tuple[int, ...]
    low: int
    high: int
    """Bounds on the offsets of all parts with this base, so that one test serves them all."""
    steady: bool = False
    """Whether the base is so far from the limits of its type that no active lane wraps."""
    holds: Operand = TRUE
    """A scalar that says whether the guess is right."""
    exact: Callable[[], Operand] | None = None
    """For a guess: emits the true value."""
    depth: int = 0
    """The length of the chain of guesses that `exact` must work through."""

    @property
    def type(self) -> ir.Type:
        return self.base.type

    @property
    def flat(self) -> bool:
        return len(set(self.offsets)) == 1


Part: TypeAlias = Operand | Ramp
"""An operand is a vector, or a scalar if the part's lanes are all alike."""
Value: TypeAlias = tuple[Part, ...]


def fits(type: ir.Type, low: int, high: int) -> bool:
    """Whether a ramp can have these offsets."""
    return max(-low, high) <= MAX_OFFSET and high - low < type.signed.max


def operand(code: VectorCode, part: Part) -> Operand:
    """The part in a register. Ramps are only computed here, where they are needed."""
    if isinstance(part, Operand):
        return part
    if part not in code.known:
        code.known[part] = part.exact() if part.exact else ramp_operand(code, part)
    return code.known[part]


def ramp_operand(code: VectorCode, ramp: Ramp) -> Operand:
    """What a ramp's lanes are if it holds."""
    if ramp.flat:
        return (
            ramp.base
            if ramp.type is ir.BOOL or ramp.type.is_float
            else code.op("add", ramp.base, ramp.offsets[0])
        )
    return code.op("add", ramp.base, vector_of(ramp.type, ramp.offsets))


def is_scalar(part: Part) -> bool:
    return isinstance(part, Operand) and not part.lanes


def is_uniform(value: Value) -> bool:
    return is_scalar(value[0]) and value.count(value[0]) == len(value)


def linear(
    code: VectorCode, layout: VectorLayout, base: Operand, weights: tuple[int, ...], steady: bool = True
) -> Value:
    """The value that is `base` in the first item, and grows by a weight with each step along an axis."""
    steps = steps_of(layout, weights)
    low, high = min(map(min, steps)), max(map(max, steps))
    if not fits(base.type, low, high):
        return tuple(code.op("add", base, vector_of(base.type, offsets)) for offsets in steps)
    ramps = {offsets: Ramp(base, offsets, low, high, steady) for offsets in steps}
    return tuple(ramp_operand(code, ramp) if ramp.flat else ramp for ramp in map(ramps.__getitem__, steps))


AXES = (1, 0, 0), (0, 1, 0), (0, 0, 1)
"""The weights that pick out one axis."""


@functools.lru_cache(maxsize=256)
def steps_of(layout: VectorLayout, weights: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """For each lane of each part, its position in the block along each axis, weighted and summed."""
    (width, height, depth), lanes = layout.shape, max(layout.lanes, 1)
    a, b, c = weights
    steps = [a * x + b * y + c * z for z in range(depth) for y in range(height) for x in range(width)]
    return tuple(tuple(steps[first : first + lanes]) for first in range(0, len(steps), lanes))
