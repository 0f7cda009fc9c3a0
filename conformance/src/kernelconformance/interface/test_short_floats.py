"""The 16-bit floats wherever a number can be: most devices hold one as a float32, and store its bits."""

import math

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import SHORT_FLOATS, bfloat16, edges, pairs

each_type = pytest.mark.parametrize("dtype", SHORT_FLOATS)


def values(dtype):
    return np.append(edges(dtype), np.array([0.1, -2.5, 2047, np.finfo(dtype).smallest_subnormal], dtype))


def copy(direct, chosen, a, b):
    i = ki.get_global_id().x
    direct[i] = a[i]
    chosen[i] = (a if i % 3 else b)[i]


@each_type
def test_copies_keep_every_bit(device, dtype):
    bits = np.uint16([0x7C01, 0xFC01, 0x7E00, 0x7FFF, 0x7D55, 0x8000, 0x0001, 0x83FF, 0x7C00, 0xFF81])
    direct, chosen, a, b = (device.put(x.view(dtype)) for x in (bits * 0, bits * 0, bits, bits[::-1]))
    device.run(copy, direct, chosen, a, b, items=len(bits))
    np.testing.assert_array_equal(device.get(direct).view(np.uint16), bits)
    expected = np.where(np.arange(len(bits)) % 3, bits, bits[::-1])
    np.testing.assert_array_equal(device.get(chosen).view(np.uint16), expected)


def carried(a, b):
    short = a.dtype.type
    total, largest = short(0), a
    for k in range(5):
        total += a * b if k % 2 else b
        largest = max(largest, total)
    return total, largest, total * short(0.1) * short(3), short(2049) + short(1.5)


def converted(a, b):
    short = a.dtype.type
    wide = np.float32(a), np.float64(a), np.complex64(a), short(np.float32(b))
    return *wide, bool(a), a < b, a == 0.1, short(a < b), (-a if a == a else a * 0 < 0) * 1


@each_type
def test_variables_constants_and_conversions(device, dtype):
    x = values(dtype)
    if dtype is bfloat16 and not device.capabilities.exact_float32:  # Its subnormals are float32's.
        x = x[~(abs(x.astype(np.float32)) < 1e-30)]
    check(device, Table(carried, *pairs(x)), Table(converted, *pairs(x)))


def whole(a):
    return int(a), math.floor(a), np.int32(a), a.view(np.int16), a.view(np.uint16).view(a.dtype)


def rounded(x):
    return np.float16(x), bfloat16(x)


def from_python(n):
    return *rounded(int(n)), *rounded(np.int8(n & 63)), bfloat16(int(n) + 2**63)


def around_ties(dtype, bits):
    """Numbers that a rounding to float32 would move onto a tie between two of bfloat16, and those ties."""
    ties = [2**bit + odd * 2 ** (bit - 8) for bit in bits for odd in (1, 3, 255)]
    numbers = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    return np.array([n for n in numbers if n > 0 or np.dtype(dtype).kind != "u"], dtype)


def test_conversions_round_once(device):
    integers = np.append(around_ties(np.int64, (9, 24, 40, 62)), [0, -1, 2049, 2051, 65519, 65520, -(2**63)])
    nans = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFF8000, 0x7F7F8000, 0x7F7F7FFF]).view(np.float32)
    sources = (
        integers,
        np.append(around_ties(np.uint64, (25, 63)), edges(np.uint64)),
        np.append(around_ties(np.int32, (23, 30)), edges(np.int32)),
        np.append(around_ties(np.uint32, (31,)), edges(np.uint32)),
        np.append(around_ties(np.float32, (9, 23)), nans),
        np.append(around_ties(np.float64, (40,)) * 2.0**-40, [1e39, -1e-50]),
    )

    def on_the_host(n):
        return *from_python(n)[:-1], np.uint64(int(n) + 2**63).astype(bfloat16)

    check(
        device,
        *(Table(rounded, x, oracle=lambda x: tuple(map(x.astype, SHORT_FLOATS))) for x in sources),
        *(Table(whole, np.array([0, -0.0, 0.1, 2.5, -3.5, 2047, 65e3], t)) for t in SHORT_FLOATS),
        Table(from_python, integers, oracle=on_the_host),
    )


def saturate(out, a):
    out[0], out[1] = np.int32(a[0]), np.int32(-a[0])


def store(out, a):
    out[0] = -a[0]


def test_infinity_is_beyond_integers_whose_limits_are_beyond_float16(device):
    out, infinity = device.output(2, np.int32), device.put([np.inf], np.float16)
    device.run(saturate, out, infinity)
    device.expect(out, [2**31 - 1, -(2**31)])
    with device.raises(OverflowError, "cannot convert float -inf to int32"):
        device.run(store, out, infinity)


def scaled(out, records, scale):
    i = ki.get_global_id().x
    shared, own = ki.localmem(4, out.dtype, scale), ki.private(2, out.dtype, 1)
    out[i] = records[i]["weight"] * scale + shared[i] + own[i % 2]
    if out[i] > 5000:
        raise ValueError(f"{out[i]!r} from {scale}")


@each_type
def test_arguments_fields_new_arrays_and_messages(device, dtype):
    records = np.zeros(4, np.dtype([("weight", dtype), ("count", np.int32)], align=True))
    records["weight"], scale = [0.1, 3, -7, 1000], dtype(1.1)
    out = device.output(4, dtype)
    device.run(scaled, out, device.put(records), scale, items=4, group=4)
    device.expect(out, records["weight"] * scale + scale + 1)
    with device.raises(ValueError) as caught:
        device.run(scaled, out, device.put(records), dtype(8), items=4, group=4)
    assert str(caught.value).startswith(f"{dtype(8008)!r} from {dtype(8)}")


def added_up(out, x):
    i = ki.get_global_id().x
    out[0, i], out[1, i] = ki.group_scan(np.add, x[i]), ki.group_reduce(np.add, x[i])


@each_type
def test_a_groups_sums_are_rounded_once(device, dtype):
    x, out = np.array([4096, *[1] * 63], dtype), device.output((2, 64), dtype)
    device.run(added_up, out, device.put(x), items=64, group=64)
    device.expect(out, np.broadcast_arrays(np.arange(4096, 4160), 4159))
