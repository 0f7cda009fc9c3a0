"""Integers and bools: NumPy's wrap, and division floors."""

import numpy as np
import pytest

from .._tables import Table, check
from .._values import INTEGERS, edges, pairs

WIDTHS = [
    pytest.param((np.int32, np.uint64), id="int32-uint64", marks=pytest.mark.quick),
    pytest.param((np.uint32, np.int64), id="uint32-int64"),
    pytest.param((np.int8, np.uint8, np.int16, np.uint16), id="narrow"),
]


def arithmetic(a, b):
    divisor = b if b != 0 else b + 1
    return (
        a + b,
        a - b,
        a * b,
        a // divisor,
        a % divisor,
        divmod(a, divisor)[0],
        divmod(a, divisor)[1],
        -a,
        +a,
        abs(a),
        ~a,
        a & b,
        a | b,
        a ^ b,
        a << b,
        a >> b,
        a ** (b & 7),
        min(a, b),
        max(a, b),
        a == b,
        a != b,
        a < b,
        a <= b,
        a > b,
        a >= b,
        not a,
        a and b,
        a or b,
        (a + b) // 2,
        a * b < a,
    )


@pytest.mark.parametrize("dtypes", WIDTHS)
def test_operators(device, dtypes):
    check(device, *(Table(arithmetic, *pairs(edges(dtype))) for dtype in dtypes))


def by_constants(a):
    return (
        a // 1,
        a // 2,
        a // 7,
        a // 64,
        a % 1,
        a % 8,
        a % 10,
        a * 3,
        a << 3,
        a >> 1,
        a >> 100,
        a**2,
        a**0,
    )


def by_negative_constants(a):
    return (a // -1, a // -2, a // -7, a % -1, a % -8, a % -5, -7 // (a | 1), 100 % (a | 1))


def test_constant_operands(device):
    tables = [Table(by_constants, edges(dtype)) for dtype in INTEGERS]
    check(device, *tables, *(Table(by_negative_constants, edges(dtype)) for dtype in INTEGERS[:4]))


def shifts(a, count):
    return (a << count, a >> count)


def test_shift_counts_around_the_width(device):
    def counts(dtype):
        width = np.iinfo(dtype).bits
        return np.array([0, 1, 5, width - 1, width, width + 1, 32, 64, 127], dtype)

    def values(dtype):
        return np.array([1, -8, -2, 77]).astype(dtype)

    check(device, *(Table(shifts, *pairs(values(dtype), counts(dtype))) for dtype in INTEGERS))


def quotients(a, b):
    return (a // b, a % b)


def ordering(a, b):
    return (a < b, a >= b, a == b, a != b)


def fnv(a, b, c):
    h = 2166136261
    for byte in (a, b, c):
        h = (h ^ byte) * 16777619
    return (h % 1000,)


def golden(a):
    return (a * 0x9E3779B97F4A7C15, a ^ 0xFFFFFFFFFFFFFFFF, a + (2**64 - 1), a % (2**100 // 2**37 + 1))


@pytest.mark.quick
def test_known_traps(device):
    abc = [np.array([byte], np.uint32) for byte in b"abc"]
    assert fnv(*abc)[0] == 331
    check(
        device,
        Table(quotients, np.int32([-7, 7, -6, 6, -(2**31)]), np.int32([2, -2, 5, -5, -1])),
        Table(ordering, np.uint16([40000]), np.uint16([5])),
        Table(ordering, np.uint64([2**60 + 1]), np.uint64([2**60 + 2])),
        Table(shifts, np.uint32([0xFFFFFFFE]), np.uint32([5])),
        Table(fnv, *abc),
        Table(golden, edges(np.uint64)),
    )


def against_python_ints(a):
    return (a < 300, a == -1, a > -129, a <= 2**63, a != 2**64 - 1, a >= -(2**70))


def against_a_run_time_int(a, b):
    return (a < int(b), a == int(b), int(b) <= a)


def test_comparisons_are_exact_across_types(device):
    mixed = [(np.uint64, np.int64), (np.int8, np.uint64), (np.uint32, np.int32), (np.int8, np.uint8)]
    kinds = (np.uint8, np.int32, np.int64, np.uint64)
    check(
        device,
        *(Table(ordering, *pairs(edges(a), edges(b))) for a, b in mixed),
        *(Table(against_python_ints, edges(dtype)) for dtype in kinds),
        *(Table(against_a_run_time_int, *pairs(edges(dtype), edges(np.int64))) for dtype in kinds),
    )


def python_ints(x, y):
    a, b = int(x), int(y)
    divisor = b or 3
    return (
        a + b,
        a - b,
        a * b,
        a // divisor,
        a % divisor,
        -a,
        abs(a),
        ~a,
        a & b,
        a | b,
        a ^ b,
        a << (b & 31),
        a >> (b & 127),
        a ** (b & 3),
        pow(a & 1023, b & 7, 1009),
        min(a, b, 4),
        max(a, b, 4),
        round(a),
        a < b,
        (a & 0xFFFF).bit_length(),
        (a & 0xFFFF).bit_count(),
    )


def test_operators_of_python_ints(device):
    check(device, Table(python_ints, *pairs(edges(np.int16))))


def numpy_bools(a, b):
    return (a + b, a * b, a & b, a | b, a ^ b, ~a, a == b, a < b, a + 1, int(a), not a, a and b, abs(a))


def python_bools(x, y):
    a, b = bool(x), bool(y)
    return (a + b, a - b, a * b, a & b, a | b, a ^ b, -a, a == b, a < b, int(a), a + y, max(a, b), a << 3)


def test_the_bools_of_python_and_numpy_differ(device):
    check(device, Table(numpy_bools, *pairs(edges(bool))), Table(python_bools, *pairs(edges(bool))))


def integer_ufuncs(a, b):
    divisor = b if b != 0 else b + 1
    return (
        np.add(a, b),
        np.subtract(a, b),
        np.multiply(a, b),
        np.floor_divide(a, divisor),
        np.remainder(a, divisor),
        np.fmod(a, divisor),
        np.minimum(a, b),
        np.maximum(a, b),
        np.clip(a, 2, 6),
        np.sign(a),
        np.abs(a),
        np.negative(a),
        np.square(a),
        np.invert(a),
        np.bitwise_xor(a, b),
        np.left_shift(a, b),
        np.right_shift(a, b),
        np.bitwise_count(a),
        np.gcd(a >> 1, b >> 1),
        np.less(a, b),
        np.logical_and(a, b),
        np.logical_xor(a, b),
        np.logical_not(a),
        np.isnan(a),
        a.dtype.type(3) * b,
    )


def test_ufuncs(device):
    check(device, *(Table(integer_ufuncs, *pairs(edges(dtype))) for dtype in (np.int32, np.uint8)))


def python_hash(a):
    """SplitMix64 as it is written for Python's own ints."""
    h = int(a)
    for _ in range(2):
        h = (h + 0x9E3779B97F4A7C15) & 0xFFFFFFFFFFFFFFFF
        h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    buckets = int(a & 7) - 9
    return (np.uint64(h), h >> 11, h % 1000, h % buckets, h // 7, h > 2**63, min(h, 5), int(a) >> 60)


def test_a_python_int_that_is_masked_to_64_bits_is_not_negative(device):
    check(device, Table(python_hash, edges(np.uint64)))
