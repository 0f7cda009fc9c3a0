"""A case is Python text: helpers, a function `kernel`, and the dicts OPTIONS, SIZES and ARGUMENTS.

It may also have CHANGES, the arguments that differ in a second launch of the same kernel.
"""

import ast
import dataclasses
import functools
import math
import operator
import random
from typing import NamedTuple

import numpy as np

LAYOUTS = ("plain", "strided", "reversed", "transposed")
_FLOATS = (
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -1.0,
    0.1,
    255.9,
    -128.5,
    2.0**31,
    -(2.0**31),
    2.0**63,
    2.0**64,
    3e9,
)


class Data(NamedTuple):
    """An array argument: a view into a larger array, whose other elements are guard cells."""

    dtype: str
    shape: tuple
    layout: str = "plain"
    seed: int = 0

    def parent(self):
        shape = [extent + 2 for extent in self.shape]
        if self.layout == "strided":
            shape[-1] = 2 * self.shape[-1] + 2
        if self.layout == "transposed":
            shape.reverse()
        pool = _pool(self.dtype)
        picks = np.frombuffer(random.Random(self.seed).randbytes(math.prod(shape)), np.uint8)
        return pool[picks.astype(int) % len(pool)].reshape(shape)

    def view(self, parent):
        last = {"strided": slice(1, -1, 2), "reversed": slice(-2, 0, -1)}.get(self.layout, slice(1, -1))
        whole = parent.T if self.layout == "transposed" else parent
        return whole[(*[slice(1, -1)] * (len(self.shape) - 1), last)]


class Same(NamedTuple):
    """An argument that is the same array as an earlier one."""

    name: str


@dataclasses.dataclass
class Box:
    a: object
    b: object


NAMES = {"Box": Box, "operator": operator}
"""What a kernel can use, beside `ka`, `ki`, `np` and `math`."""


@functools.cache
def _pool(dtype):
    """Edge values, among as many ordinary ones."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([False, True])
    if kind == "f":
        info = np.finfo(dtype)
        edges = [
            *_FLOATS,
            np.nan,
            np.inf,
            -np.inf,
            info.max,
            info.tiny,
            info.smallest_subnormal,
            1 + info.eps,
        ]
        with np.errstate(over="ignore"):
            return np.array([*edges, *(k / 3 for k in range(-12, 20))]).astype(dtype)
    info = np.iinfo(dtype)
    near = [base + step for base in (info.min, info.max, info.max // 2) for step in (-1, 0, 1)]
    values = [*near, *range(-7, 12), 31, 32, 63, 64, 100, -100, 255, 256, 40000, 2**31, 2**32, 2**53 + 1]
    return np.array([value for value in values if info.min <= value <= info.max], dtype)


class Case:
    def __init__(self, text):
        self.text = text
        self.tree = ast.parse(text)
        self.functions = [node for node in self.tree.body if isinstance(node, ast.FunctionDef)]
        settings = [node for node in self.tree.body if isinstance(node, ast.Assign)]
        names = {"Data": Data, "Same": Same, "np": np}
        exec(compile(ast.Module(settings, []), "<case>", "exec"), names)
        self.options, self.sizes = names["OPTIONS"], names["SIZES"]
        self.launches = [names["ARGUMENTS"]]
        if "CHANGES" in names:
            self.launches.append(names["ARGUMENTS"] | names["CHANGES"])
        self.source = "\n".join(text.splitlines()[: self.functions[-1].end_lineno]) + "\n"


def materialise(arguments, move):
    """The kernel's arguments, and the parent of each array, after `move`."""
    values, parents = {}, {}
    for name, given in arguments.items():
        if isinstance(given, Data):
            parents[name] = move(given.parent())
            values[name] = given.view(parents[name])
        else:
            values[name] = values[given.name] if isinstance(given, Same) else given
    return list(values.values()), parents
