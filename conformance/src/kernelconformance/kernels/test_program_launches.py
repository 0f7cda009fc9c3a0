"""Kernels and algorithms as the steps of a program."""

import dataclasses
import operator

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._programs import CALLS, expect_alike, numbers


@ka.kernel
def spmv(y, rowptr, cols, vals, x):
    i = ka.index()
    a, b = rowptr[i], rowptr[i + 1]
    y[i] = vals[a:b] @ x[cols[a:b]]


@ka.program
def solve(x, b, rowptr, cols, vals, tolerance):
    backend = ka.get_backend(x)
    r, p, Ap = b.copy(), b.copy(), np.empty_like(b)
    rr, steps = r @ r, 0
    while rr > tolerance:
        spmv(backend)(Ap, rowptr, cols, vals, p, ndrange=len(b))
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr, old = r @ r, rr
        p[:] = r + rr / old * p
        steps += 1
    return steps


@pytest.mark.quick
def test_conjugate_gradients(device):
    n = 70
    matrix = (4 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)).astype(np.float32)
    rows, cols = np.nonzero(matrix)
    csr = [*map(device.put, (np.searchsorted(rows, np.arange(n + 1)), cols, matrix[rows, cols]))]
    for seed in range(2):
        x, answer = device.zeros(n, np.float32), numbers(n, seed)
        steps = solve(x, device.put(matrix @ answer), *csr, np.float32(1e-6))
        assert type(steps) is int and 5 < steps < 15
        np.testing.assert_allclose(device.get(x), answer, atol=1e-3)


@ka.kernel
def add(out, a, *, by=1):
    I = ka.index()
    out[I] = a[I] + by


def test_ranges_and_arguments_may_change_in_a_loop_and_come_from_the_data(device):
    @ka.program
    def stairs(x, y, ends):
        bound = add(ka.get_backend(x))
        for k in range(len(ends)):
            bound(y[k:], x[k:], by=x[0] + k, ndrange=ends[k])
            x, y = y, x
        bound.over(range(1, len(x), 2))(x, a=x * 10)

    for _ in range(CALLS):
        x, y = device.put([1, 2, 3, 4]), device.zeros(4)
        stairs(x, y, device.put([4, 2, 0]))
        device.expect(x, [1, 6, 7, 4])
        device.expect(y, [2, 31, 4, 51])


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 2, 3)], ids=["2-d", "4-d"])
def test_a_kernel_that_was_bound_outside_takes_any_rank(device, backend, shape):
    bound = add(backend, (2, 2))

    @ka.program
    def following(a):
        out = np.empty_like(a)
        bound(out, a, ndrange=a.shape)
        return out

    for seed in range(CALLS):
        device.expect(following(device.put(numbers(shape, seed))), numbers(shape, seed) + 1)


def test_kernel_methods_closures_and_the_interface_launch(device):
    @dataclasses.dataclass
    class Scale:
        factor: int

        @ka.kernel
        def apply(self, x):
            x[ka.index()] *= self.factor

    def number(x):
        if (i := ki.get_global_id().x) < len(x):
            x[i] += i

    @ka.program
    def steps(scale, x):
        backend, out = ka.get_backend(x), np.zeros_like(x)
        ki.launch(backend, number, x, ndrange=len(x), workgroupsize=4)
        scale.apply(backend)(x, ndrange=len(x))
        Scale(x[1]).apply(backend)(x, ndrange=1)
        total = x.sum()

        def reverse(i):
            out[i] = x[-1 - i] + total

        ka.foreach_index(reverse, x)
        return out

    for factor in range(CALLS):
        x = np.arange(1, 6) * factor
        x[0] *= x[1]
        device.expect(steps(Scale(factor), device.put([1] * 5)), x[::-1] + x.sum())


def test_local_memory_barriers_and_padding(device):
    @ka.kernel(padding="run")
    def mirror(out, x):
        i, j, tile = ka.index(), ka.index(ka.Local), ka.localmem(4, np.int32)
        tile[j] = x[i] if i < len(x) else -1
        ka.barrier()
        if i < len(x):
            out[i] = tile[3 - j]

    @ka.kernel(padding="skip")
    def group_sums(sums, x):
        total = ka.group_reduce(operator.add, x[ka.index()])
        if ka.index(ka.Local) == 0:
            sums[ka.index(ka.Group)] = total

    @ka.program
    def steps(x):
        backend, out, sums = ka.get_backend(x), np.empty_like(x), np.empty((len(x) + 3) // 4, x.dtype)
        mirror(backend, 4)(out, x + 1, ndrange=len(x))
        group_sums(backend)(sums, out, ndrange=len(x), workgroupsize=4)
        return out, sums

    for _ in range(CALLS):
        out, sums = steps(device.put(range(7), np.int32))
        device.expect(out, [4, 3, 2, 1, -1, 7, 6])
        device.expect(sums, [10, 12])


def test_a_kernel_in_a_loop_keeps_its_private_and_local_arrays_to_itself(device):
    @ka.kernel
    def count(x):
        i, own, tile = ka.index(), ka.private(3, np.int64, fill=0), ka.localmem(2, np.int64)
        own[i % 3] += 1
        tile[i % 2] = own[0]
        ka.barrier()
        x[i] += tile[1 - i % 2]

    @ka.program
    def repeated(x, times):
        for _ in range(times):
            count(ka.get_backend(x), 2)(x, ndrange=len(x))

    for times in range(CALLS):
        repeated(x := device.zeros(6), times)
        device.expect(x, [0, times, times, 0, 0, 0])


def test_local_memory_with_no_word_on_padding_gets_a_group_that_divides(device):
    @ka.kernel
    def through_a_tile(x):
        tile = ka.localmem(ka.groupsize(), np.int64)
        tile[ka.index(ka.Local)] = x[ka.index()]
        ka.barrier()
        x[ka.index()] += tile[-1]

    @ka.program
    def step(x, group):
        through_a_tile(ka.get_backend(x), group)(x, ndrange=len(x))

    for n in (6, 7):
        step(x := device.put([1] * n), None)
        device.expect(x, [2] * n)
    with device.raises(ValueError, "padding"):
        step(x, 4)


def test_atomics_and_updates_take_effect_for_every_item(device):
    @ka.kernel
    def tally(counts, total, highest, keys):
        key = keys[ka.index()]
        counts[key] += 1
        total[0] += key
        ka.atomic_max(highest, 0, key)

    @ka.program
    def histogram(keys):
        counts, total, highest = np.zeros(7, np.int32), np.zeros(1, np.int32), np.zeros(1, np.int32)
        for _ in range(2):
            tally(ka.get_backend(keys))(counts, total, highest, keys, ndrange=len(keys))
        return counts, total[0], highest[0]

    for seed in range(CALLS):
        keys = numbers(20_000 if device.capabilities.compiled else 70, seed, np.int32) + 3
        expected = 2 * np.bincount(keys).astype(np.int32), 2 * keys.sum(dtype=np.int32), keys.max()
        expect_alike(device, histogram(device.put(keys)), expected)


def test_prints_of_the_program_and_its_kernels_come_in_order(device, backend, capsys):
    @ka.kernel
    def say(k):
        print("kernel", k)

    @ka.program
    def talk(x):
        for k in range(2):
            print("before", k)
            say(ka.get_backend(x))(x[k], ndrange=1)
        print("done")

    for _ in range(CALLS):
        talk(device.put([5, 6]))
        ka.synchronize(backend)
        assert capsys.readouterr().out == "before 0\nkernel 5\nbefore 1\nkernel 6\ndone\n"


def maps(x, k):
    ka.map(lambda a: a + 1, x[:-1], out=x[1:])
    return ka.map(lambda a, b: (a * k + b, a > b), x, x[::-1])


def reductions(x, k):
    lowest = ka.reduce(lambda a, b: b if b[0] < a[0] else a, (x, x[::-1] * k))
    rows = ka.reduce(max, x.reshape(-1, 5), axis=1)
    return ka.reduce(operator.add, x), lowest, rows, ka.mapreduce(lambda a: a * k, lambda a, b: a + b, x)


def reductions_with_a_start(x, k):
    wide = ka.reduce(operator.add, x.astype(np.int8) + 100, init=np.int64(k))
    return wide, ka.reduce(lambda a, b: a + b, x[:0], init=np.int32(k))


def scans(x, k):
    for _ in range(k):
        x[:] = ka.scan(operator.add, x) % 5
    return ka.scan(lambda a, b: max(a, b), x.reshape(-1, 5), axis=0)


def sorts(x, k):
    return ka.sort(x + k)[::2], ka.argsort(x, key=lambda a: a * k % 3)


def selections(x, k):
    best = ka.topk(x, k)
    return best, best.values + 1, ka.compress(x >= k, x) * 2


def counts(x, k):
    values, times = ka.unique(x, return_counts=True)
    return values * times, ka.bincount(x + 3, k), ka.searchsorted(values, x, side="right")


def segments(x, k):
    return ka.segmented_reduce(lambda a, b: a + b, x, np.abs(x[:1]) + ka.sort(np.abs(x[:6]) * k), init=0)


@pytest.mark.parametrize(
    "function", [maps, reductions, reductions_with_a_start, scans, sorts, selections, counts, segments]
)
def test_algorithms_give_what_they_do_outside(device, function):
    program = ka.program(function)
    for k in (2, 3):
        ours, theirs = (device.put(numbers(70, k, np.int32)) for _ in range(2))
        expect_alike(device, program(ours, k), ka.to_numpy(function(theirs, k)))
        device.expect(ours, device.get(theirs))
