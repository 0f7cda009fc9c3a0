"""Algorithms and array operations that are called often enough for a backend to replay them."""

import gc
import operator
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

WARM = 160
"""More calls than any kind waits before it is recorded."""
FACTOR = np.int32(2)


def scaled(x):
    return x * FACTOR


def warm(call):
    for _ in range(WARM):
        call()


@pytest.mark.quick
def test_other_arrays_and_numbers_give_their_own_results(device):
    kept = []
    for step in range(WARM):
        host = np.arange(3, dtype=np.int32) + step
        x = device.put(host)
        kept.append((ka.map(lambda a, k: a * k, x, step), host * step))
        assert ka.mapreduce(operator.mul, np.add, x, x) == host @ host
    for result, expected in kept:
        device.expect(result, expected)


def test_a_rebound_global_changes_the_value_and_the_type(device, monkeypatch):
    host = np.arange(3, dtype=np.int16)
    x = device.put(host)
    warm(lambda: ka.map(scaled, x))
    for factor in (np.int32(3), np.float32(0.5), np.int32(2)):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        result = ka.map(scaled, x)
        assert result.dtype == factor.dtype
        device.expect(result, host * factor)


def test_out_may_come_to_overlap_an_operand_or_a_capture(device):
    host = np.arange(8, dtype=np.int32)
    x, table = device.put(host), device.put(host)

    def call(source, out):
        return ka.map(lambda a: a + table[1], source, out=out)

    warm(lambda: call(x[:4], x[4:]))
    x = device.put(host)
    call(x[:4], x[1:5])
    device.expect(x, [0, 1, 2, 3, 4, 5, 6, 7])
    assert call(x[4:], out := table[:4]) is out
    device.expect(table, [5, 6, 7, 8, 4, 5, 6, 7])


def test_a_read_only_out_is_still_refused(device):
    x, out = device.put(np.ones(2, np.int32)), device.zeros(2, np.int32)
    warm(lambda: ka.map(scaled, x, out=out))
    if isinstance(out, np.ndarray):
        out.flags.writeable = False
    else:
        out = out.restride(out.shape, out.strides, writeable=False)
    with pytest.raises(ValueError, match="out is read-only"):
        ka.map(scaled, x, out=out)


def test_functions_classes_and_arrays_are_not_kept(device):
    @dataclass
    class Pair:
        first: Any
        second: Any

    def call(cls):
        pair, table = (
            cls(*(device.put(np.arange(2, dtype=np.int32)) for _ in "ab")),
            device.zeros(1, np.int32),
        )

        def swap(p):
            return cls(p.second + table[0], p.first)

        for _ in range(WARM):
            result = ka.map(swap, pair)
        assert type(result) is cls
        return [*map(weakref.ref, (pair.first, table, swap, cls, result.first))]

    references = call(Pair)
    del Pair
    ka.synchronize(device.backend)
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def test_interceptors_see_the_same_launches_however_warm(device):
    x, seen, counts = device.put(np.ones(5, np.int16)), [], set()

    def note(proceed, backend, call):
        seen.append(backend)
        proceed()

    with ki.intercept(note):
        for _ in range(WARM):
            seen.clear()
            assert ka.reduce(np.maximum, x) == 1
            counts.add(tuple(seen))
    assert len(counts) == 1 and set(seen) == {device.backend}


def test_threads_share_nothing(device):
    def work(value):
        x = device.put(np.full(3, value, np.int32))
        return {int(ka.reduce(np.add, x)) for _ in range(WARM // 2)}

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [{0}, {3}, {6}]


@pytest.mark.quick
def test_a_reduction_goes_into_out(device):
    host = np.arange(12, dtype=np.int32).reshape(3, 4)
    x, total, wide = device.put(host), device.zeros((), np.int32), device.zeros((), np.float32)
    assert ka.reduce(operator.add, x, out=total) is total
    assert ka.mapreduce(lambda a: a + total[()], operator.add, x, init=np.int32(1), out=wide) is wide
    device.expect(wide, 66 + 12 * 66 + 1)
    ka.reduce(operator.add, x, axis=0, out=x[1])
    device.expect(x[1], host.sum(0))
    with pytest.raises(ValueError, match="shape"):
        ka.reduce(operator.add, x, out=x[0])
