"""`ki.repeatable`, with which a backward pass can recompute its forward one."""

import functools

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._derivatives import close, distinct
from .._programs import long

pytestmark = pytest.mark.needs("atomic float32")


@ka.program
def forward(f, *args):
    return ki.repeatable(f, args, False)


@ka.program
def backward(f, cotangent, x, *rest):
    return ki.pull_back(lambda v: ki.repeatable(f, (v, *rest), True), (x,), None)[1](cotangent)[0]


def test_items_whose_order_would_show_run_in_turn(device):
    @ka.kernel
    def take_slots(out, count, x):
        i = ka.index()
        if x[i] > 1:
            out[ka.atomic_add(count, 0, 1)] = x[i] * x[i]

    @ka.kernel
    def overwrite(out, x, places):
        i = ka.index()
        out[places[i]] = 3 * x[i]

    @ka.kernel
    def mix(digest, places):
        digest[0] = (3 * digest[0] + np.int32(places[ka.index()])) % 101

    def f(x, places):
        packed, last, digest = np.zeros_like(x), np.zeros_like(x), np.zeros(1, np.int32)
        mix(ka.get_backend(x))(digest, places, ndrange=len(x))
        last[7 + digest[0] % 60] = 1
        take_slots(ka.get_backend(x))(packed, np.zeros(1, np.int32), x, ndrange=len(x))
        overwrite(ka.get_backend(x))(last, x, places, ndrange=len(x))
        return packed, last

    n = long(device)
    x, places = distinct(n).astype(np.float32), np.arange(n) % 7
    weights, kept = distinct((2, n), 1).astype(np.float32), np.flatnonzero(x > 1)
    results, gradient = np.zeros((2, n)), np.zeros(n)
    results[0, : len(kept)], results[1, places[-7:]] = x[kept] ** 2, 3 * x[-7:]
    results[1, 7 + functools.reduce(lambda digest, k: (3 * digest + k) % 101, places, 0) % 60] = 1
    gradient[kept] = 2 * x[kept] * weights[0, : len(kept)]
    gradient[-7:] += 3 * weights[1, places[-7:]]
    args = device.put(x), device.put(places)
    assert "launch" not in forward.explain(f, *args)
    for ours, expected in zip(forward(f, *args), results):
        close(ours, expected)
    close(backward(f, tuple(map(device.put, weights)), *args), gradient)


def test_other_launches_stay_parallel_and_groups_that_cannot_take_turns_are_refused(device):
    def scatter(out, x, places):
        i = ka.index()
        own, tile = ka.index(ka.Local), ka.localmem(4, np.float32, fill=0)
        tile[places[i] % 4] += x[i]
        ka.barrier()
        tile[own] = tile[own] / 2 + 1
        out[places[i]] = tile[own]

    @ka.kernel
    def harmless(sums, rows, flags, x, places):
        i = ka.index()
        sums[places[i]] += x[i]
        rows[i, places[i]] = x[i]
        flags[places[i]] = 1

    promised, plain = ka.kernel(scatter, disjoint=True), ka.kernel(scatter)

    def f(x, places):
        outs = np.zeros_like(x), np.zeros_like(x), np.zeros((len(x), len(x)), x.dtype), np.zeros_like(x)
        promised(ka.get_backend(x), 4)(outs[0], x, places, ndrange=len(x))
        harmless(ka.get_backend(x))(*outs[1:], x, places, ndrange=len(x))
        return outs

    def refused(x, places):
        plain(ka.get_backend(x), 4)(out := np.zeros_like(x), x, places, ndrange=len(x))
        return out

    args = device.put(np.arange(8, dtype=np.float32)), device.put(np.arange(8)[::-1].copy())
    plan = forward.explain(f, *args)
    assert "launch scatter" in plan and "launch harmless" in plan
    with pytest.raises(ki.CompileError, match="(?s)order of items.*disjoint=True"):
        forward(refused, *args)


def test_a_repeat_prints_nothing_and_checks_only_what_it_needs(device, capfd):
    @ka.kernel
    def pick(out, x, places):
        i = ka.index()
        out[i] = x[places[i]] ** 2
        if i == 0:
            print("in the kernel")

    def f(x, places, unused):
        print("in the program", x)
        outs, _ = (np.empty_like(x), np.empty_like(x)), x[unused]
        pick(ka.get_backend(x))(outs[0], x, places, ndrange=len(x))
        pick(ka.get_backend(x))(outs[1], x, unused, ndrange=len(x))
        return outs[0]

    x, ones = device.put(np.arange(70, dtype=np.float32)), device.put(np.ones(70, np.float32))
    good, bad = device.put(np.arange(70)), device.put(np.arange(70) + 1)
    close(backward(f, ones, x, good, bad), 2 * np.arange(70))
    device.get(())
    assert not capfd.readouterr().out and "launch pick" not in backward.explain(f, ones, x, good, bad)
    with device.raises(IndexError, "index 70"):
        backward(f, ones, x, bad, good)
    with device.raises(IndexError, "index 70"):
        forward(f, x, good, bad)
    assert "in the program" in capfd.readouterr().out
