"""float16 wherever a number can be: most devices hold it as a float32, and store its bits."""

import math

import numpy as np

import kernelinterface as ki

from .._tables import Table, check
from .._values import edges, pairs

HALVES = np.append(edges(np.float16), np.float16([0.1, -2.5, 2047, 6e-8]))


def copy(direct, chosen, a, b):
    i = ki.get_global_id().x
    direct[i] = a[i]
    chosen[i] = (a if i % 3 else b)[i]


def test_copies_keep_every_bit(device):
    bits = np.uint16([0x7C01, 0xFC01, 0x7E00, 0x7FFF, 0x7D55, 0x8000, 0x0001, 0x83FF, 0x7C00])
    direct, chosen, a, b = (device.put(x.view(np.float16)) for x in (bits * 0, bits * 0, bits, bits[::-1]))
    device.run(copy, direct, chosen, a, b, items=len(bits))
    np.testing.assert_array_equal(device.get(direct).view(np.uint16), bits)
    expected = np.where(np.arange(len(bits)) % 3, bits, bits[::-1])
    np.testing.assert_array_equal(device.get(chosen).view(np.uint16), expected)


def carried(a, b):
    total, largest = np.float16(0), a
    for k in range(5):
        total += a * b if k % 2 else b
        largest = max(largest, total)
    return total, largest, total * np.float16(0.1) * np.float16(3), np.float16(2049) + np.float16(1.5)


def converted(a, b):
    wide = np.float32(a), np.float64(a), np.complex64(a), np.float16(np.float32(b))
    return *wide, bool(a), a < b, a == 0.1, np.float16(a < b), (-a if a == a else a * 0 < 0) * 1


def test_variables_constants_and_conversions(device):
    check(device, Table(carried, *pairs(HALVES)), Table(converted, *pairs(HALVES)))


def whole(a):
    return int(a), round(a), math.floor(a), np.int32(a), a.view(np.int16), a.view(np.uint16).view(np.float16)


def from_integer(n):
    return np.float16(n), np.float16(int(n)), np.float16(np.int8(n & 63))


def test_integers(device):
    integers = np.int64([0, -1, 2049, 2051, 65519, 65520, -(2**24) - 1, 2**62])
    check(device, Table(whole, HALVES[np.isfinite(HALVES)]), Table(from_integer, integers))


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
    shared, own = ki.localmem(4, np.float16, scale), ki.private(2, np.float16, 1)
    out[i] = records[i]["weight"] * scale + shared[i] + own[i % 2]
    if out[i] > 5000:
        raise ValueError(f"{out[i]!r} from {scale}")


def test_arguments_fields_new_arrays_and_messages(device):
    records = np.zeros(4, np.dtype([("weight", np.float16), ("count", np.int32)], align=True))
    records["weight"], scale = [0.1, 3, -7, 1000], np.float16(1.1)
    out = device.output(4, np.float16)
    device.run(scaled, out, device.put(records), scale, items=4, group=4)
    device.expect(out, records["weight"] * scale + scale + 1)
    with device.raises(ValueError) as caught:
        device.run(scaled, out, device.put(records), np.float16(8), items=4, group=4)
    assert str(caught.value).startswith(f"{np.float16(8008)!r} from 8.0")
