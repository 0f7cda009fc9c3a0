"""Random loops over each item's own rows, whose loads and stores the compiler forwards, sinks and joins."""

import os
import random

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_cpu import CpuBackend
from kernelcompiler.passes import simd

PROGRAMS = int(os.environ.get("KA_TEST_PROGRAMS", 24))


def program(stream, width):
    """Item `i` keeps to row `i` of `a`, `b` and `c`, so it races with no other whichever of them alias."""

    def element(counter, written=False):
        array = stream.choice("aab" if written else "abc")
        columns = [str(stream.randrange(min(width, 6)))] * 3
        if counter:
            columns = stream.choice([columns, ["k", "k - 1"], ["k", "k", "k + 1"], [*columns, "k"]])
        return f"{array}[i, {stream.choice(columns)}]"

    def value(counter):
        terms = [element(counter) for _ in range(stream.randint(1, 3))]
        return " + ".join([*terms, *["table[c[i, 0] % 41]"] * (stream.random() < 0.12)])

    def statements(counter, depth):
        for _ in range(stream.randint(1, 4)):
            kind = stream.choice(["store"] * 5 + ["row", "branch", "branch", "exit", "loop", "loop"])
            if kind == "row":
                target, source, start = stream.choice("ab"), stream.choice("abc"), stream.randrange(2)
                for at in stream.sample(range(start, width), width - start)[:12]:
                    yield f"{target}[i, {at}] = {source}[i, {width - 1 - at}] + {at}"
            elif kind == "branch" and depth:
                yield f"if ({value(counter)}) % 3:"
                yield from (f"    {line}" for line in statements(counter, depth - 1))
            elif kind == "exit":
                yield f"if ({element(counter)}) % 29 == 1: {stream.choice(['return', *['break'] * counter])}"
            elif kind == "loop" and depth and not counter:
                ranges = ["range(1, n - 1)", "range(n - 2, 0, -1)", "range(1, n - 1 - i % 5)"]
                yield f"for k in {stream.choice(ranges)}:"
                yield from (f"    {line}" for line in statements(True, depth - 1))
            else:
                yield f"{element(counter, True)} {stream.choice(['=', '+='])} {value(counter)}"

    body = "\n    ".join(["i, n = index(), a.shape[1]", *statements(False, 2), *statements(False, 2)])
    return f"def moved(a, b, c, table):\n    {body}\n"


def in_python(source, arrays, count):
    """Whether an item failed."""
    failed, namespace = False, {"index": iter(range(count)).__next__}
    exec(source, namespace)
    for _ in range(count):
        try:
            with np.errstate(over="ignore"):
                namespace["moved"](*arrays)
        except IndexError:
            failed = True
    return failed


@pytest.fixture(scope="module")
def backends():
    intel, amd = CpuBackend(), CpuBackend()
    intel._use(simd.Machine.with_features(["avx2"]))
    amd._use(simd.Machine.with_features(["avx2", "sse4a"]))
    return ka.backend("cpu"), amd, intel


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_results_and_failures_are_pythons(backends, seed):
    stream, numbers = random.Random(seed), np.random.default_rng(seed)
    width, dtype = stream.choice([3, 4, 7, 12, 21, 40]), stream.choice([np.int32, np.int64, np.uint8])
    count, source = stream.choice([70, 1050]) if width < 12 else 70, program(stream, width)
    kernel = ka.kernel_from_source(source, namespace={"index": ka.index})(backends[seed % 3])
    for picks in ((0, 1, 2), stream.choice([(0, 0, 2), (0, 1, 0), (0, 1, 1)])):
        actual, table = numbers.integers(0, 99, (3, count, width)).astype(dtype), np.arange(40, dtype=dtype)
        expected = actual.copy()
        fails = in_python(source, [*(expected[k] for k in picks), table], count)
        try:
            kernel(*(actual[k] for k in picks), table, ndrange=count)
        except IndexError:
            fails = not fails
        assert not fails and np.array_equal(actual, expected), source
