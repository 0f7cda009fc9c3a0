"""`group_reduce` and `group_scan`: over the live items, in order, for any function and value."""

import itertools
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import kernelinterface as ki

from .._values import sample


def compose(f, g):
    """The maps x -> a * x + b compose associatively, but not commutatively."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def fold_maps(out, maps, live):
    x, y, z = ki.get_global_id()
    if not live[z, y, x]:
        return
    mine = maps[z, y, x, 0], maps[z, y, x, 1]
    out[z, y, x, 0], out[z, y, x, 1] = ki.group_reduce(compose, mine)
    out[z, y, x, 2], out[z, y, x, 3] = ki.group_scan(compose, mine)


def fold_maps_on_the_host(maps, live, group):
    members = {}
    for at in zip(*np.nonzero(live)):
        members.setdefault(tuple(np.array(at) // group[::-1]), []).append(at)
    out = np.zeros((*live.shape, 4), np.uint32)
    with np.errstate(over="ignore"):
        for items in members.values():
            prefixes = list(itertools.accumulate((maps[at] for at in items), compose))
            for at, prefix in zip(items, prefixes):
                out[at] = (*prefixes[-1], *prefix)
    return out


@pytest.mark.parametrize("share", [100, 60, 5], ids=["all-live", "many-live", "few-live"])
@pytest.mark.parametrize(
    ("extents", "group"),
    [
        ((3, 1, 1), (1, 1, 1)),
        pytest.param((100, 1, 1), (37, 1, 1), marks=pytest.mark.quick),
        ((256, 1, 1), (256, 1, 1)),
        ((7, 4, 3), (4, 3, 2)),
    ],
    ids=["1", "37-ragged", "256", "4x3x2-ragged"],
)
def test_live_items_are_folded_in_order(device, extents, group, share):
    shape = extents[::-1]
    maps, live = 2 * sample((*shape, 2), np.uint32) + 1, sample(shape, np.int32, 1) < share
    out = device.zeros((*shape, 4), np.uint32)
    device.run(fold_maps, out, device.put(maps), device.put(live), items=extents, group=group)
    device.expect(out, fold_maps_on_the_host(maps, live, group), "[z, y, x, (reduce, reduce, scan, scan)]")


def fold_numbers(ops, outs, sources):
    i = ki.get_global_id().x
    for k in ki.unroll(range(len(ops))):
        outs[k][0, i] = ki.group_reduce(ops[k], sources[k][i])
        outs[k][1, i] = ki.group_scan(ops[k], sources[k][i])


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param({np.float32: operator.add, np.int64: max}, id="common", marks=pytest.mark.quick),
        pytest.param({np.uint8: np.add, np.bool_: operator.xor, np.float16: np.minimum}, id="narrow"),
        pytest.param({np.float64: lambda a, b: b, np.complex64: operator.add}, id="wide"),
    ],
)
def test_numbers_of_any_type(device, cases):
    cases = {dtype: op for dtype, op in cases.items() if device.supported(dtype)}
    sources = [sample(45, dtype) for dtype in cases]
    outs = tuple(device.output((2, 45), dtype) for dtype in cases)
    device.run(fold_numbers, tuple(cases.values()), outs, tuple(map(device.put, sources)), items=45, group=32)
    for out, source, op in zip(outs, sources, cases.values()):
        scans = [list(itertools.accumulate(part, op)) for part in (source[:32], source[32:])]
        totals = [scan[-1] for scan in scans for _ in scan]
        device.expect(out, [totals, scans[0] + scans[1]], f"[reduce or scan, item] of {source.dtype}")


class Best(NamedTuple):
    value: float
    index: int


@dataclass
class Span:
    low: float
    high: float


def fold_structs(out, x):
    i = ki.get_global_id().x
    best = ki.group_reduce(lambda a, b: b if b.value < a.value else a, Best(x[i], i))
    span = ki.group_scan(lambda a, b: Span(min(a.low, b.low), max(a.high, b.high)), Span(x[i], x[i]))
    moments = ki.group_reduce(operator.add, np.array([x[i], x[i] * x[i]]))
    out[0, i], out[1, i], out[2, i], out[3, i] = best.index, span.high - span.low, moments[0], moments[1]


def test_structs_and_small_arrays(device):
    x = sample((2, 12), np.float32) % 7
    out = device.output((4, 24), np.float32)
    device.run(fold_structs, out, device.put(x.ravel()), items=24, group=12)
    spans = np.maximum.accumulate(x, axis=1) - np.minimum.accumulate(x, axis=1)
    first, total, squares = (np.repeat(r, 12) for r in (x.argmin(1) + [0, 12], x.sum(1), (x * x).sum(1)))
    device.expect(out, [first, spans.ravel(), total, squares])


def halve_until_small(out, x, astray):
    i = ki.get_global_id().x
    value = x[i]
    while ki.group_reduce(max, value) > 10:
        value //= 2
    if not astray[i]:
        out[i] = value + 100 * ki.group_scan(operator.add, 1)


def test_in_loops_and_branches(device):
    x = np.int64([3, 90, 14, 7, 1, 2, 3, 4, 11, 20])
    out, args = device.output(10), (device.put(x), device.zeros(10, bool))
    device.run(halve_until_small, out, *args, items=10, group=4)
    device.expect(out, x // np.repeat([16, 1, 2], [4, 4, 2]) + 100 * (np.arange(10) % 4 + 1))
    with device.raises(ki.BarrierError):
        device.run(halve_until_small, out, args[0], device.put(x == 2), items=10, group=4)
