"""Kernels of many shapes that can be written out at any size, to see how compile time grows.

python -m benchmarks.growth [--on cpu|cuda|intel|pocl|nvidia] [SHAPE ...]
"""

import argparse
import itertools
import linecache
import math
import os
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

import kernelabstractions as ka

from . import harness
from .passes import BACKENDS

ITEMS, LENGTH = 64, 8192


class Shape(NamedTuple):
    """The kernel's body is `before`, `repeated` once for each `k`, and then `after`."""

    repeated: str
    before: str = ""
    after: str = ""
    first: str = ""
    """Once for each `k`, ahead of `before`."""
    indent: int = 0
    """Of what is repeated."""
    closing: str = ""
    """If given, each repetition is nested in the last, and this follows it."""
    sizes: tuple[int, int] = (100, 400)
    parameter: Callable[[int], Any] | None = None
    """Gives the argument for a parameter `p{k}`."""


SHAPES = {
    "arithmetic": Shape("x = x * 0.5 + y\ny = y - x / {k}.5"),
    "integers": Shape("j = (j * 5 + {k}) % 1009 + (j >> 2)", after="x += j"),
    "sums of ints": Shape("j += int(at[i + {k}])", after="x += j"),
    "loads": Shape("x += a[i + {k}]"),
    "stores": Shape("b[{k}, i] = x + {k}"),
    "strided stores": Shape("b[i, {k}] = x + {k}"),
    "one long sum": Shape("    + a[i + {k}] * y", before="x = (x", after=")"),
    "one long test": Shape("    and a[i + {k}] < 2", before="if (x < 2", after="):\n    x = y"),
    "gathers": Shape("x += a[at[i + {k}]]"),
    "chased pointers": Shape("j = at[j]", after="x += j"),
    "scatters": Shape("c[at[i + {k}]] = 1"),
    "own updates": Shape("b[{k}, i] += x"),
    "shared updates": Shape("c[at[i + {k}]] += 1"),
    "atomics": Shape("ka.atomic_add(c, (i + {k}) % 8, 1)"),
    "sines": Shape("x = math.sin(x + {k})"),
    "powers": Shape("x += math.exp(-y * {k}) + (y + {k}) ** y"),
    "branches": Shape("if y > x:\n    y = y * 0.25 + a[i + {k}]\nx = min(x, y) + 1"),
    "elif": Shape("elif j == {k}:\n    x += a[i + {k}]", before="if j < 0:\n    x = y"),
    "early returns": Shape("if a[i + {k}] > 2:\n    return"),
    "breaks": Shape("x += a[m + {k}]\nif x > 1e9:\n    break", before="for m in range(j % 3):", indent=1),
    "loops": Shape("for m in range(j % 3):\n    x += a[m + {k}]"),
    "nested branches": Shape("x += a[i + {k}]\nif x > {k} / 4:", closing="y += x", sizes=(20, 80)),
    "nested loops": Shape(
        "t{k} = 0\nfor m{k} in range(j % 2 + ({k} < 2)):",
        closing="t{k} += x\nx, j = t{k} / 2, j + m{k}",
        sizes=(2, 8),
    ),
    "loop variables": Shape(
        "v{k} = v{k} * 0.5 + x\nx += v{k}", first="v{k} = y + {k}", before="for m in range(j % 3):", indent=1
    ),
    "live variables": Shape("if v{k} > x:\n    x += a[i + {k}]", first="v{k} = y + {k}"),
    "arrays": Shape("x += p{k}[i]", parameter=lambda k: np.full(ITEMS, float(k))),
    "outputs": Shape("p{k}[i] = x", parameter=lambda k: np.zeros(ITEMS)),
    "numbers": Shape("x += a[i + p{k}]", parameter=int),
    "barriers": Shape(
        "s[t] = x\nka.barrier()\nx += s[(t + {k}) % 16] / 4\nka.barrier()",
        before="s, t = ka.localmem(16, np.float64), ka.index(ka.Local)",
    ),
    "checks": Shape("assert x < {k} + 2, f'{{x}} is too large'\nx *= y"),
    "prints": Shape("if x > {k} + 2:\n    print(x, j)"),
    "calls": Shape("x = clamp(x + {k}, y)"),
    "matrices": Shape("v = m @ v / 4 + y", before="m, v = np.eye(3) * x, np.full(3, y)", after="x = v.sum()"),
    "private arrays": Shape("s = np.zeros(4)\ns[j % 4] = x\nx += s[(j + {k}) % 4] / 2"),
}

_KERNEL = """\
def clamp(x, y):
    if x > 3:
        return y
    return x

def grown(out, a, at, b, c{parameters}):
    i = ka.index()
    x, y, j = a[i], a[i + 1], int(at[i])
{body}
    out[i] = x + y
"""
_numbers = itertools.count()


def function_of(text: str) -> Callable[..., None]:
    """The function `grown` of some source text."""
    file, scope = f"<growth {next(_numbers)}>", {"ka": ka, "math": math, "np": np}
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    exec(compile(text, file, "exec"), scope)
    return scope["grown"]


def source(shape: Shape, size: int) -> str:
    def each(text: str) -> str:
        return "\n".join(text.format(k=k) for k in range(size))

    middle = textwrap.indent(each(shape.repeated), "    " * shape.indent)
    if shape.closing:
        middle = ""
        for k in reversed(range(size)):
            inner = textwrap.indent(middle + shape.closing.format(k=k), "    ")
            middle = f"{shape.repeated.format(k=k)}\n{inner}\n"
    parts = each(shape.first), shape.before, middle
    return _KERNEL.format(
        parameters="".join(f", p{k}" for k in range(size) if shape.parameter),
        body=textwrap.indent("\n".join(filter(str.strip, (*parts, shape.after))), "    "),
    )


def arguments(shape: Shape, size: int, backend: ka.Backend) -> list[Any]:
    rng, side = np.random.default_rng(0), max(ITEMS, size)
    args = [np.zeros(ITEMS), rng.random(LENGTH), rng.integers(0, LENGTH, LENGTH, np.int32)]
    args += [np.zeros((side, side)), np.zeros(LENGTH, np.int32)]
    args += [shape.parameter(k) for k in range(size) if shape.parameter]
    return [ka.asarray(backend, arg) if isinstance(arg, np.ndarray) else arg for arg in args]


def bound(shape: Shape, size: int, backend: ka.Backend) -> Any:
    group = 16 if "barrier" in shape.repeated else None
    return ka.kernel(function_of(source(shape, size)))(backend, group, ITEMS)


def _seconds(shape: Shape, size: int, backend: ka.Backend) -> float:
    kernel, args = bound(shape, size, backend), arguments(shape, size, backend)
    start = time.perf_counter()
    kernel(*args)
    ka.synchronize(backend)
    return time.perf_counter() - start


def table(backend: ka.Backend, names: Iterable[str]) -> str:
    """The first call at two sizes. In proportion, the last column is at most 4."""
    rows = []
    _seconds(SHAPES["gathers"], 2, backend)
    for name in names:
        shape = SHAPES[name]
        small, large = (_seconds(shape, size, backend) for size in shape.sizes)
        times = harness.figure(small, 1e3), harness.figure(large, 1e3), harness.figure(large / small)
        rows.append([name, str(shape.sizes[0]), *times])
    return harness.table(["first call", "count", "ms", "with four times as many", "ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on", default="cpu", choices=list(BACKENDS))
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()
    name, settings = BACKENDS[options.on]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(harness.caches_in(folder), CUDA_CACHE_DISABLE="1")
        print(text := table(ka.backend(name, **settings), options.names or SHAPES))
    if options.publish:
        harness.publish(f"growth-{options.on}", f"{text}\n\n{harness.processor()}.")
