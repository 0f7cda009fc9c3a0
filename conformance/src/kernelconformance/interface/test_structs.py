"""Dataclasses and NamedTuples: as arguments, and built inside a kernel."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import pairs, sample


class Interval(NamedTuple):
    low: Any
    high: Any = 10

    @property
    def width(self):
        return self.high - self.low

    def clamp(self, x):
        return min(max(x, self.low), self.high)


@dataclass(frozen=True)
class Vector:
    x: Any
    y: Any

    UNIT = 3

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)

    def __call__(self, t):
        return self.x * t + self.y

    @classmethod
    def diagonal(cls, length):
        return cls(length, y=length)

    @staticmethod
    def cross(a, b):
        return a.x * b.y - a.y * b.x


@dataclass(frozen=True)
class Tagged(Vector):
    tag: int = 4

    def __call__(self, t):
        return self.tag * t


def built_inside(a, b):
    interval = Interval(a)
    low, high = Interval(high=b, low=a - 1)
    v = Vector(a, b) + 2 * Vector.diagonal(b)
    return (
        interval.width,
        interval.clamp(b),
        interval[0],
        len(interval),
        low * high,
        interval._replace(high=b).width,
        v.x,
        v(3),
        v.UNIT,
        Vector.cross(v, Vector(1, 2)),
        Tagged(a, b)(a),
        (Tagged(a, b) + v).y,
        dataclasses.replace(v, x=a).x,
        isinstance(Tagged(a, b), Vector),
        isinstance(interval, Vector),
    )


def by_path(a, b):
    v = Vector(a, b) if a > b else Vector(b, a)
    nest = Interval(v, Vector(a, a))
    for _ in range(b):
        v, nest = v + nest.high, Interval(nest.high, v)
    picked = (v, nest.low, nest.high)[a % 3]
    return (v.x, v.y, nest.low.x, picked.y)


@dataclass
class Tally:
    total: Any
    count: Any = 0

    def add(self, value):
        self.total += value
        self.count += 1


def mutated(a, b):
    tally = Tally(a)
    alias = tally
    for k in range(b):
        if k != a:
            alias.add(a + k)
    return (tally.total, tally.count)


OPERANDS = pairs(np.int32([-4, 0, 3, 11]), np.int32([-1, 2, 7]))


def test_structs_built_inside_a_kernel(device):
    check(device, Table(built_inside, *OPERANDS), Table(by_path, *OPERANDS))


def test_a_dataclass_built_inside_can_change(device):
    check(device, Table(mutated, *OPERANDS))


@dataclass
class Field:
    values: Any
    spacing: Any
    limits: Interval

    def slope(self, i):
        return self.limits.clamp((self.values[i + 1] - self.values[i]) * self.spacing)


class Model(NamedTuple):
    fields: tuple[Field, Field]
    out: Any
    forcing: Callable
    damping: Any = None
    name: str = "model"


def advance(model, i):
    first, second = model.fields
    window = Field(first.values[1:], 2, second.limits)
    total = first.slope(i) + second.slope(i) + window.slope(i) + model.forcing(i)
    model.out[i] = total if model.damping is None else total // model.damping


def step(model):
    advance(model, ki.get_global_id().x)


@pytest.mark.quick
def test_nested_arguments_whose_numbers_are_read_at_each_launch(device):
    for spacing, limit in [(1, 30), (3, 90), (-2, 5)]:
        fields = tuple(Field(sample(12, np.int32, k), spacing + k, Interval(-limit, limit)) for k in range(2))
        model = Model(fields, np.zeros(10, np.int32), Vector(spacing, limit))
        moved = ki.asarray(device.backend, model, copy=True)._replace(out=device.output(10, np.int32))
        device.run(step, moved, items=10)
        for i in range(10):
            advance(model, i)
        device.expect(moved.out, model.out)


def read_field(out, tally):
    out[0] = tally.total[tally.count]


def test_a_field_that_was_set_between_launches_takes_effect(device):
    tally, out = Tally(None), device.output(1)
    for total, count, expected in [([1, 2], 0, 1), ([1, 2], 1, 2), ([7, 8], 1, 8)]:
        tally.total, tally.count = device.put(total), count
        device.run(read_field, out, tally)
        device.expect(out, [expected])


def sum_all(out, blocks):
    i = ki.get_global_id().x
    total = 0
    for block in blocks:
        for field in block:
            total += field.values[i, 1, 0] * field.spacing
    out[i] = total


@pytest.mark.quick
def test_structs_that_flatten_past_the_argument_limit(device):
    """144 arrays with their shapes and strides, and 144 numbers, take more than the usual 1 to 4 KiB."""
    data = sample((12, 12, 5, 3, 4), np.int32)
    parent = device.put(data)
    blocks = tuple(tuple(Field(parent[j, k, :, :, ::2], j - k, None) for k in range(12)) for j in range(12))
    out = device.output(5)
    device.run(sum_all, out, blocks, items=5)
    device.expect(out, np.einsum("jki,jk->i", data[..., 1, 0], np.subtract.outer(range(12), range(12))))
