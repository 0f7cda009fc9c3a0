"""Kernels whose items walk through data in loops of uneven length, against Python, item by item.

They reach the forms of the cpu backend: scalar loops, refilled lanes, waterfalls and restarts.
"""

import linecache
import re
import types

import numpy as np
from fuzz_compare import Finding, open_backend

import kernelabstractions as ka

_SIZE = 64
_NAMES = "abc"


def generate(stream):
    writer = _Writer(stream)
    helper = writer.block(2, [], "return a + c") + writer.loop(2, [], "return b") + ["return c"]
    start = ["i = ka.index()", "own = ka.private(8, np.int32)", "cell = int(cells[i] * 0.25)"]
    start += [f"a, b, c = {stream.choice(['cell', 'i % 64', '3'])}, {stream.choice(['cell', '1'])}, 0"]
    main = writer.loop(2, [], "return")
    if stream.random() < 0.4:
        main = ["c = walk(a, b, c, i, cell, out, tally, links, rows, own) & 63"]
    for _ in range(stream.randrange(3)):
        main = [
            f"if {writer.test([])}:",
            *_indented(writer.block(0, [], "return") + main + writer.block(0, [], "return")),
        ]
        main += ["else:", *_indented(writer.block(1, [], "return"))] * stream.randrange(2)
    end = ["out[i, 0], out[i, 1], out[i, 2] = a, b, c + own[a & 7]"]
    lines = [f"ITEMS, SEED = {stream.choice([5, 64, 131, 700])}, {stream.randrange(1000)}"]
    lines += ["def walk(a, b, c, i, cell, out, tally, links, rows, own):", *_indented(helper)]
    lines += ["def kernel(out, tally, links, rows, cells):", *_indented(start + main + end)]
    return "\n".join(lines) + "\n"


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Writer:
    """Variables stay in `range(64)`. `counters` are those of the loops around."""

    def __init__(self, stream):
        self.stream, self.loops = stream, 0
        self.writes, self.strays = stream.random() < 0.5, stream.random() < 0.4

    def index(self, counters):
        pick = self.stream.choice
        base = pick([*_NAMES, "cell", "cell", *(f"cell + {k}" for k in counters), *counters])
        return f"{base} + {pick([-9, 2])}" if self.strays and self.stream.random() < 0.3 else f"({base}) & 63"

    def value(self, counters):
        pick, at = self.stream.choice, self.index(counters)
        loads = f"links[{at}]", f"rows[{at}, 0] - rows[{at}, 1] * rows[{at}, 2]", f"rows[links[{at}], 1]"
        return pick(
            [
                f"int({pick(loads)})",
                f"int({pick(loads)})",
                f"int(own[({at}) & 7])",
                pick([*_NAMES, "i", *counters]),
            ]
        )

    def test(self, counters):
        return (
            f"{self.value(counters)} % {self.stream.choice([2, 3, 7])} {self.stream.choice(['==', '!='])} 0"
        )

    def block(self, depth, counters, leave):
        return [
            line for _ in range(self.stream.randint(1, 3)) for line in self.statement(depth, counters, leave)
        ]

    def statement(self, depth, counters, leave):
        pick, name, roll = self.stream.choice, self.stream.choice(_NAMES), self.stream.random()
        if roll < 0.15:
            return [
                f"if {self.test(counters)}:",
                f"    {pick([leave, *['break', 'continue'] * bool(counters)])}",
            ]
        if roll < 0.3 and depth:
            return [f"if {self.test(counters)}:", *_indented(self.block(depth - 1, counters, leave))]
        if roll < 0.42 and depth:
            return self.loop(depth - 1, counters, leave)
        if roll < 0.55:
            stores = [f"out[i, 3] += {name}", f"ka.atomic_add(tally, {name}, 1)"] * self.writes
            return [pick([f"own[{pick([name, *counters])} & 7] = {self.value(counters)}", *stores])]
        return [f"{name} = ({pick(_NAMES)} + {self.value(counters)}) & 63"]

    def loop(self, depth, counters, leave):
        self.loops += 1
        k, pick, at = f"k{self.loops}", self.stream.choice, self.index(counters)
        body = _indented(self.block(depth, [*counters, k], leave))
        if self.stream.random() < 0.35:
            return [f"{k} = 0", f"while {k} < 9 and {self.test(counters)}:", f"    {k} += 1", *body]
        limits = f"links[{at}] % 9", f"links[{at}] % 5, links[cell] % 11", "-1, 2", "17"
        return [f"for {k} in range({pick(limits)}):", *body]


def _arguments(items, seed):
    random = np.random.default_rng(seed)
    index, number = (np.int32, np.int64)[seed % 2], (np.float32, np.float64, np.int32)[seed % 3]
    links, rows = (
        random.integers(0, _SIZE, _SIZE).astype(index),
        random.integers(0, 9, (_SIZE, 3 + seed % 5 // 3)),
    )
    cells = np.sort(random.uniform(0, 4 * _SIZE - 1, items)) if seed % 4 else random.uniform(0, 9, items)
    return np.zeros((items, 4), np.int64), np.zeros(_SIZE, np.int32), links, rows.astype(number), cells


def _in_python(text, items, arguments):
    """The items that fail."""

    def atomic_add(array, at, value):
        array[at] += value

    item = types.SimpleNamespace(private=np.zeros, atomic_add=atomic_add)
    exec(text, scope := {"np": np, "ka": item})
    failed = []
    for i in range(items):
        item.index = lambda i=i: i
        try:
            scope["kernel"](*arguments)
        except IndexError:
            failed.append(i)
    return failed


def compare(text, backends):
    name = f"<walk {hash(text)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), scope := {"np": np, "ka": ka})
    items = scope["ITEMS"]
    expected = _arguments(items, scope["SEED"])
    failing = _in_python(text, items, expected)
    for backend in backends:
        device, failed = open_backend(backend), None
        arrays = [ka.asarray(device, array) for array in _arguments(items, scope["SEED"])]
        try:
            ka.kernel(scope["kernel"])(device)(*arrays, ndrange=items)
            ka.synchronize(device)
        except IndexError as error:
            failed = int(re.search(r"work-item (\d+)", str(error))[1])
        # Only cpu promises to report the first, and to finish the other items.
        is_cpu, actual = device.name == "cpu", [*map(ka.to_numpy, arrays)]
        if failed not in (allowed := (failing[:1] if is_cpu else failing) or [None]):
            return Finding(backend, "wrong failure", f"item {failed} failed, and not one of {allowed}")
        if (is_cpu or not failing) and not all(map(np.array_equal, actual, expected)):
            return Finding(backend, "wrong values", f"{actual[:2]} are not {expected[:2]}")
    return None
