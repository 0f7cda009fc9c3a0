"""Python's ints give their exact value, or OverflowError."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import edges, pairs

MASK = 2**64 - 1
LEAST, MOST = -(2**63), 2**63 - 1
SIGNED, UNSIGNED = edges(np.int64), edges(np.uint64)


def in_halves(*numbers):
    """Ints of up to 64 bits and a sign, in parts that an int64 holds."""
    return tuple([(number >> 32, number & 0xFFFFFFFF)[k] for number in numbers for k in range(2)])


def remainders(x, y):
    a, b = int(x), int(y)
    m, product = b or 7, a * b
    product %= 2**61 - 1
    return in_halves(
        product,
        a * a % m,
        (a * a - 2) % (2**64 - 59),
        (6364136223846793005 * a + b) % (a or -3),
        (a * b + b * b - a**3) % 1000000007,
        (a * 10**30 + 1) % 97,
        (a + b) % m,
        pow(a, b & MASK, m),
    )


def shifts(x, y):
    a, b = int(x), int(y)
    return in_halves(a * b >> 64, a * b // 2**70, (a + b) // 2, a * b >> 64 + (b & 127), a * b >> 30 & MASK)


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param((SIGNED, SIGNED), id="signed", marks=pytest.mark.quick),
        pytest.param((UNSIGNED, UNSIGNED), id="unsigned"),
        pytest.param((UNSIGNED, SIGNED), id="mixed"),
    ],
)
def test_products_are_exact_under_a_modulus_or_a_shift(device, columns):
    check(device, Table(remainders, *pairs(*columns)), Table(shifts, *pairs(*columns)))


def masked_by_either_sign(x, y):
    a, b = int(x), int(y)
    return in_halves(a * (a if b & 1 else b) >> 64 & b, (a ^ b) * a >> 64 & b)


def test_a_shifted_product_may_meet_a_negative_mask(device):
    check(device, Table(masked_by_either_sign, *pairs(UNSIGNED, SIGNED)))


def lucas_lehmer(exponent):
    m, s = (1 << int(exponent)) - 1, 4
    for _ in range(exponent - 2):
        s = (s * s - 2) % m
    return (s,)


def power_by_hand(x, y):
    base, exponent, modulus, result = int(x), int(y), 2**63 - 25, 1
    while exponent:
        if exponent & 1:
            result = result * base
        result %= modulus
        base *= base
        base %= modulus
        exponent >>= 1
    return (result,)


def test_remainders_in_loops(device):
    tables = Table(lucas_lehmer, [31, 37, 59, 61]), Table(power_by_hand, *pairs(SIGNED, UNSIGNED[-3:]))
    check(device, *tables)
    check(device, *tables, inbounds=True)


def _mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def hashes(x, rounds):
    seed = split = shifted = lcg = pcg = wide = int(x)
    fnv, folded = 0xCBF29CE484222325, 0
    for k in range(rounds):
        fnv = (fnv ^ seed >> k & 255) * 0x100000001B3
        split += 0x9E3779B97F4A7C15
        shifted ^= shifted << 13 & MASK
        shifted ^= shifted >> 7
        lcg = lcg * 214013 + 2531011 if k != 2 else -lcg
        pcg = (pcg * 6364136223846793005 + 1442695040888963407) & MASK
        wide = (wide * 0x2360ED051FC65DA44385DF649FCCF645 + 1) & (2**128 - 1)
        product = (folded ^ pcg) * 0xE7037ED1A0B428DB
        folded = (product ^ product >> 64) & MASK
    word, turn = (pcg >> 18 ^ pcg) >> 27 & 0xFFFFFFFF, pcg >> 59 & 31
    return in_halves(
        fnv & MASK,
        fnv & (int(rounds) * 16 - 1 if rounds else 0),
        fnv % 2**32,
        fnv % 2 ** int(rounds),
        _mix(split & MASK),
        shifted,
        lcg >> 16 & 0x7FFF,
        (word >> turn | word << (-turn & 31)) & 0xFFFFFFFF,
        (wide >> 64 ^ wide) & MASK,
        folded,
    )


@pytest.mark.quick
def test_hashes(device):
    rounds = np.array([0, 1, 4, 8])
    check(device, *(Table(hashes, *pairs(seeds, rounds)) for seeds in (SIGNED, UNSIGNED)))


def test_the_width_of_a_mask_may_be_an_argument(device):
    def low_bits(out, x, bits):
        h = int(x[0])
        for _ in range(x[1]):
            h = h * h + 1
        out[0], out[1] = h % 2**bits, h & (1 << bits) - 1

    out, expected = device.output(2, np.uint64), np.zeros(2, np.uint64)
    for bits in (5, 64, 62, 63):
        device.run(low_bits, out, device.put([-3, 9]), bits)
        low_bits(expected, [-3, 9], bits)
        device.expect(out, expected)


def past_63_bits(x, y):
    h, n = int(x), int(y)
    either = h if n & 1 else n
    return (
        *in_halves(h // (n or 1), h % (n or 1), n % (h or 1), -h, abs(either), min(h, n), max(h, n), ~h),
        *in_halves(math.gcd(h, n), math.isqrt(h), h.bit_length(), either.bit_count(), h - 1),
        *(h < n, h == n, either >= 2**63, h + 1 > MASK, h < 10**40),
    )


def test_ints_from_2_to_the_63(device):
    check(device, Table(past_63_bits, *pairs(UNSIGNED, SIGNED)))


def with_floats(x, y):
    a, b = int(x), int(y)
    return (
        *(float(a), a / (b or 3), b / (a or 3), a / 2**64, a / 10**20, 10**20 / (b or 3)),
        *(
            a < float(b),
            a == float(a),
            a == complex(float(a)),
            float(a) <= a,
            a >= 2.0**63,
            2**53 + 1 > float(a),
            float(b) < 10**400,
        ),
    )


def test_division_and_comparison_with_floats_are_exact(device):
    near = [2**53 + 1, 2**53 + 2, 3**39, 2**63 - 513]
    columns = (np.array([*column, *near], column.dtype) for column in (SIGNED, UNSIGNED))
    check(device, *(Table(with_floats, *pairs(column, np.array([*SIGNED, *near]))) for column in columns))


@pytest.mark.needs("float64")
def test_a_constant_of_any_size_divides(device):
    def share(out, x):
        out[0], out[1] = int(x[0]) / 10**30, 10**30 / int(x[0])

    out = device.output(2, np.float64)
    device.run(share, out, device.put([63]))
    device.expect(out, [63 / 10**30, 10**30 / 63], ulps=2)


def factorial_by_hand(n, _):
    p = 1
    for j in range(1, n + 1):
        p *= j
    return p


def doubling(n, _):
    x = 1
    while n:
        x, n = (x + x if n % 2 else 2 * x), n - 1
    return x


def total_of_bytes(start, count):
    total = start
    for _ in range(count):
        total += np.uint8(200)
    return total


# Each with operands whose result just fits, and then with some whose result does not.
LIMITS = {
    "add": (operator.add, (MOST - 1, 1), (MOST, 1)),
    "subtract": (lambda a, b: a - b, (-1, MOST), (-2, MOST)),
    "multiply": (lambda a, b: a * b, (2**32, -(2**31)), (2**32, 2**31)),
    "by a constant": (lambda a, _: 3 * a + 1, (MOST // 3, 0), (MOST // 3 + 1, 0)),
    "power": (lambda a, b: a**b, (-3, 39), (-3, 40)),
    "cube": (lambda a, _: a**3, (-(2**21), 0), (2**21, 0)),
    "shift": (lambda a, b: a << b, (0, 200), (1, 64)),
    "negate": (lambda a, _: -a, (-MOST, 0), (LEAST, 0)),
    "abs": (lambda a, _: abs(a), (-MOST, 0), (LEAST, 0)),
    "floor divide": (lambda a, b: a // b, (LEAST, 1), (LEAST, -1)),
    "compare": (lambda a, b: int(a * b * b > 0), (2**21, 2**20), (2**22, 2**21)),
    "float": (lambda a, b: int(np.float32(a * b * b) > 0), (2**21, 2**20), (2**22, 2**21)),
    "round": (round, (MOST - 8, -1), (MOST, -1)),
    "round to nothing": (round, (5 * 10**18, -19), (MOST, -19)),
    "sum": (lambda a, b: sum(a for _ in range(b)), (2**61, 3), (2**61, 8)),
    "prod": (lambda a, b: math.prod((a, b, b)), (2**20, 2**21), (2**22, 2**21)),
    "reduce": (lambda a, b: functools.reduce(operator.mul, range(a, b)), (1, 21), (1, 22)),
    "factorial": (lambda a, _: math.factorial(a), (20, 0), (70, 0)),
    "perm": (math.perm, (MOST, 1), (100, 70)),
    "comb": (math.comb, (66, 33), (68, 34)),
    "lcm": (math.lcm, (2**31, 2**31 - 1), (2**33, 2**31 + 1)),
    "gcd": (math.gcd, (LEAST, 6), (LEAST, 0)),
    "product in a loop": (factorial_by_hand, (20, 0), (21, 0)),
    "through a branch": (doubling, (62, 0), (64, 0)),
    "length of a range": (lambda a, b: len(range(a, b)), (-1, MOST - 1), (-2, MOST)),
    "length with a step": (lambda a, b: len(range(a, b, 2)) * 2, (0, MOST - 1), (LEAST, MOST)),
    "range": (lambda a, b: max(range(a, a + b)), (MOST - 2, 2), (MOST, 2)),
    "enumerate": (lambda a, b: max(k for k, _ in enumerate(range(b), a)), (MOST, 1), (MOST, 2)),
    "itertools": (lambda a, b: next(itertools.product(range(a), range(b)))[0], (9, 9), (2**32, 2**32)),
    "beside NumPy": (lambda a, b: np.int64(0) + a * b, (2**31, 2**31), (2**32, 2**32)),
    "where": (lambda a, b: np.where(a > 0, a * b, 0) + 0, (2**31, 2**31), (2**32, 2**32)),
    "in an array": (lambda a, b: np.sum((a * b, 0)), (2**31, 2**31), (2**32, 2**32)),
}


def apply(out, function, operands):
    out[0] = function(int(operands[0]), int(operands[1]))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.quick] * (name in ("multiply", "factorial"))) for name in LIMITS],
)
def test_a_result_that_does_not_fit_raises(device, name):
    function, fitting, exceeding = LIMITS[name]
    out = device.output(1)
    device.run(apply, out, function, device.put(fitting))
    device.expect(out, [function(*fitting)])
    with device.raises(OverflowError):
        device.run(apply, out, function, device.put(exceeding))


def test_a_cast_keeps_the_low_bits(device):
    def cast(x):
        return (np.int16(int(x) ** 5 >> 3), np.int64(int(x) ** 5), np.uint64(-int(x) << 9))

    def in_python(x):
        cut = zip((int(x) ** 5 >> 3, int(x) ** 5, -int(x) << 9), ("i2", "i8", "u8"))
        return tuple(np.uint64(number & MASK).astype(dtype) for number, dtype in cut)

    check(device, Table(cast, SIGNED, oracle=in_python))


def test_a_total_of_narrow_integers_does_not_wrap(device):
    out = device.output(1)
    device.run(apply, out, total_of_bytes, device.put([MOST - 600, 3]))
    device.expect(out, [MOST])
    with device.raises(OverflowError):
        device.run(apply, out, total_of_bytes, device.put([MOST - 600, 4]))


def test_a_launch_with_larger_arguments_is_checked_anew(device):
    def scaled(out, n):
        i = ki.get_global_id().x
        out[i] = (i * n + 1) // 3

    out = device.output(4)
    for n in (5, 2**61):
        device.run(scaled, out, n, items=4)
        device.expect(out, [(i * n + 1) // 3 for i in range(4)])
    with device.raises(OverflowError, "64 bits"):
        device.run(scaled, out, 2**62, items=4)


@pytest.mark.parametrize("error", [IndexError, OverflowError])
def test_an_index_that_overflows_does_not_wrap_into_range(device, error):
    def read(out, x):
        out[0] = x[int(x[0]) * int(x[1])]

    with device.raises(error):
        device.run(read, device.output(1), device.put([2**32, 2**32]))


def test_only_the_path_that_is_taken_can_overflow(device):
    def guarded(x):
        a = int(x)
        return (a * a if -(2**31) < a < 2**31 else 0, 0 < a < 2**31 and a * a > 5, a // 2 if a > 9 else a + 1)

    check(device, Table(guarded, SIGNED))


def test_a_loop_may_have_a_stop_that_it_never_reaches(device):
    def first_multiple(x):
        for k in range(int(x), 10**30):
            if k % 7 == 0:
                break
        return (k, int(x) * 2**64 in range(10**30))

    check(device, Table(first_multiple, np.int32([-9, 1, 700, 2**31 - 1])))


def test_a_group_operation_does_not_wrap(device):
    def product(out, x):
        out[ki.get_global_id().x] = ki.group_reduce(operator.mul, int(x[ki.get_global_id().x]))

    out = device.output(4)
    device.run(product, out, device.put([2**15] * 4), items=4, group=4)
    device.expect(out, [2**60] * 4)
    with device.raises(OverflowError):
        device.run(product, out, device.put([2**16] * 4), items=4, group=4)


def test_large_ints_are_printed_whole(device, capsys):
    def show(x, seed):
        print(int(x[0]), -int(x[0]), seed, int(x[0]) * 3)

    device.run(show, device.put([MASK], np.uint64), 2**63)
    assert capsys.readouterr().out == f"{MASK} {-MASK} {2**63} {3 * MASK}\n"
