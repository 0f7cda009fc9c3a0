"""What a compiler learns from one launch must not be taken for granted in the next.

Each kernel is launched first in the way that invites optimising, often enough to reach any fast path.
"""

import numpy as np
import pytest

import kernelinterface as ki

from .._values import edges, sample

WARM_UP = 40


def strided_read(out, x, start, step):
    i = ki.get_global_id().x
    out[i] = x[start + step * i]


@pytest.mark.quick
def test_indices_that_were_in_bounds_may_wrap_or_fail_later(device):
    x = sample(50, np.int32)
    out, source = device.output(20, np.int32), device.put(x)
    for start, step in [(1, 2)] * WARM_UP + [(11, 2), (-7, 1), (49, -5), (3, 0), (-50, 5)]:
        device.run(strided_read, out, source, start, step, items=20)
        device.expect(out, x[start + step * np.arange(20)], f"x[{start} + {step} * i]")
    for start, step in [(12, 2), (-51, 1), (0, -3), (2**32, 1), (0, 2**32), (0, 2**62), (2**63 - 1, 1)]:
        with device.raises(IndexError):
            device.run(strided_read, out, source, start, step, items=20)
    for shorter_out, shorter_source, items in [
        (out[:19], source, 20),
        (out, source[:39], 20),
        (out, source, 21),
    ]:
        with device.raises(IndexError):
            device.run(strided_read, shorter_out, shorter_source, 1, 2, items=items)
    device.get(out)


def window_sums(out, x, width):
    i, j, _ = ki.get_global_id()
    total = 0
    for k in range(width):
        total += x[j, i + k]
    out[j, i] = total


def test_a_loop_that_stayed_in_bounds_may_leave_them_later(device):
    x = sample((3, 24), np.int64)
    out, source = device.output((3, 20)), device.put(x)
    for width in [3] * WARM_UP + [5, 0, -2]:
        device.run(window_sums, out, source, width, items=(20, 3))
        device.expect(out, sum((x[:, k : k + 20] for k in range(width)), np.zeros((3, 20))))
    device.run(window_sums, out, source[:0], 0, items=(20, 3))
    for array, width in [(source, 6), (source[:2], 1), (source[:, :22], 4)]:
        with device.raises(IndexError):
            device.run(window_sums, out, array, width, items=(20, 3))


def polynomial(i, a, b):
    n = a * i + b
    return n, n // 3, n % 1000, n >> 4, n < 2**31, abs(n - b), min(n, b)


def tabulate(out, a, b):
    i = ki.get_global_id().x
    for k, value in enumerate(polynomial(i, a, b)):
        out[i, k] = value


@pytest.mark.quick
def test_ints_that_were_small_may_pass_32_bits_later(device):
    out = device.output((20, 7))
    for a, b in [(2, 5)] * WARM_UP + [(1, 2**31 - 10), (2**28, 0), (-1, 7), (-(2**27), -5), (3, 2**60)]:
        device.run(tabulate, out, a, b, items=20)
        device.expect(out, [polynomial(i, a, b) for i in range(20)], f"the table for {a} * i + {b}")


def divide_by_arguments(outs, columns, divisors):
    i = ki.get_global_id().x
    for k in ki.unroll(range(len(outs))):
        outs[k][0, i], outs[k][1, i] = divmod(columns[k][i], divisors[k])


def test_division_by_an_argument(device):
    columns = [edges(dtype) for dtype in (np.int32, np.uint32, np.int64, np.uint64, np.int8)]
    outs, moved = tuple(device.output((2, 11), c.dtype) for c in columns), tuple(map(device.put, columns))
    for k in [4] * WARM_UP + list(range(1, 11)):
        device.run(divide_by_arguments, outs, moved, tuple(column[k] for column in columns), items=11)
        for out, column in zip(device.get(outs), columns):
            with np.errstate(over="ignore"):
                device.expect(out, divmod(column, column[k]), f"divmod of {column.dtype} by {column[k]}")
    with device.raises(ZeroDivisionError):
        device.run(divide_by_arguments, outs, moved, tuple(column[0] for column in columns), items=11)


def wrap_around(out, x, shift, period):
    i = ki.get_global_id().x
    out[0, i], out[1, i] = x[(i + shift) % period], (i + shift) // period


def test_periodic_indices(device):
    x, i = sample(33, np.int64), np.arange(33)
    out, source = device.output((2, 33)), device.put(x)
    for shift, period in [(1, 33)] * WARM_UP + [(-1, 33), (40, 33), (-100, 7), (0, 1), (5, -9), (2**40, 32)]:
        device.run(wrap_around, out, source, shift, period, items=33)
        device.expect(
            out, [x[(i + shift) % period], (i + shift) // period], f"shift {shift}, period {period}"
        )
    with device.raises(IndexError):
        device.run(wrap_around, out, source, 1, 34, items=33)


def guarded(out, x, wanted, far, divisor):
    i = ki.get_global_id().x
    total = 0
    for _ in range(wanted[i]):
        total += x[far] + 7 // divisor
    if wanted[i]:
        x[far + 1 + i] = total
    out[i] = total


@pytest.mark.parametrize("inbounds", [False, True], ids=["checked", "inbounds"])
def test_code_that_no_item_reaches_has_no_effect(device, inbounds):
    out, x = device.output(20), device.put(np.arange(30))
    device.run(guarded, out, x, device.put(np.arange(20) % 3), 2, 7, items=20, inbounds=inbounds)
    device.expect(out, 3 * (np.arange(20) % 3))
    device.run(guarded, out, x, device.zeros(20), 2**44, 0, items=20, inbounds=inbounds)
    device.expect(out, np.zeros(20))


def scaled(out, x, factor):
    i = ki.get_global_id().x
    out[i] = x[i] * factor


def test_layouts_types_and_values_may_change_after_many_launches(device):
    x = sample(40, np.int16)
    out, source = device.output(20), device.put(x)
    plain = (source[:20], x[:20], 3)
    changes = [
        (source[::-2], x[::-2], 3),
        (source[1:21], x[1:21], -1),
        (source[:20], x[:20], np.int32(70000)),
    ]
    for array, values, factor in [*[plain] * WARM_UP, *changes, plain]:
        device.run(scaled, out, array, factor, items=20)
        device.expect(out, values * factor)
    with device.raises(OverflowError):
        device.run(scaled, out, source[:20], 70000, items=20)
