"""Where numbers of different types meet, each path keeps Python's value."""

import enum
import math
import operator
from dataclasses import dataclass

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import pairs

FLAGS = np.array([False, True])
PIXELS = np.uint8([0, 50, 200, 255])
SINGLES = np.float32([0.3, -5, 0])
STAMP = 1700000001.25  # No float32 is near it.
COUNTS = np.int32([0, 1, 5])


def check_widened(device, *tables):
    """Each result is compared as a float64 and by its type, which one column could not hold."""

    def widen(function, *columns):
        def widened(*operands):
            values = function(*operands)
            return tuple([float(v) for v in values] + [isinstance(v, int | float) for v in values])

        count = len(function(*(column[0] for column in columns)))
        names = [
            f"{what}result {k} of {function.__name__}" for what in ("", "the type of ") for k in range(count)
        ]
        return Table(widened, *columns, names=names)

    with np.errstate(all="ignore"):
        check(device, *(widen(*table) for table in tables))


@dataclass
class Box:
    value: object


def returned(flag, a, b):
    if flag:
        return a
    return b


def ways_to_meet(flag, a, b):
    assigned, box, looped = b, Box(b), b
    if flag:
        assigned = box.value = a
    for _ in range(int(flag)):
        looped = a
    return (
        *(assigned, box.value, looped, a if flag else b, returned(flag, a, b), (b, a, b)[int(flag)]),
        *(a and b, a or b, min(a, b), max(a, b), ((a, 1) if flag else (b, 2))[0]),
        next((a for _ in range(int(flag))), b),
        max((a for _ in range(int(flag))), default=b),
    )


def pixel_or_literal(a, flag):
    return tuple(value * 3 for value in ways_to_meet(flag, a, 100))


def pixel_or_int(a, flag):
    return tuple(value * 3 - 1 for value in ways_to_meet(flag, a, 300 - int(a)))


def single_or_float(x, flag):
    return tuple(value + 0.5 for value in ways_to_meet(flag, x, STAMP))


def int_or_float(n, flag):
    return tuple(value % 2 for value in ways_to_meet(flag, int(n), 0.5))


def two_numpy_types(a, b, flag):
    return tuple(value * value + 100 for value in ways_to_meet(flag, a, b))


@pytest.mark.quick
def test_a_python_number_keeps_its_value(device):
    check_widened(
        device,
        (pixel_or_literal, *pairs(PIXELS, FLAGS)),
        (pixel_or_int, *pairs(PIXELS, FLAGS)),
        (single_or_float, *pairs(SINGLES, FLAGS)),
        (int_or_float, *pairs(np.int64([2**53 + 1, 0, -3]), FLAGS)),
    )


def test_numpy_types_keep_their_wrapping_and_rounding(device):
    def table(a, b):
        return two_numpy_types, np.resize(a, 8), np.resize(b, 8), np.repeat(FLAGS, 4)

    check_widened(
        device,
        table(PIXELS, np.int32([70000, 0, 3, -9])),
        table(SINGLES, np.float64([0.1, 0, -7.3, 1e30])),
        table(np.int32([2**24 + 1, 0, 77, -3]), SINGLES),
    )


def truths(a, n):
    either = int(n) > 0 and a > 0
    number = int(n) > 0 or 7
    return (either + either, either | False, number & True, number + 1, isinstance(number, bool), n and a > 0)


def test_bools_stay_bools(device):
    check_widened(device, (truths, *pairs(PIXELS, COUNTS)))


class Level(enum.IntEnum):
    LOW, HIGH = 1, 200


class Side(enum.IntFlag):
    LEFT, RIGHT, TOP = 1, 2, 4


def members(a, flag):
    level, side = (Level.HIGH, Side.LEFT) if flag else (Level.LOW, Side.TOP)
    return (level + a, (Level.HIGH if flag else a) + a, level * 3, int(a) & ~side, int(a) & ~Side.RIGHT)


def test_enum_members_keep_their_arithmetic(device):
    check_widened(device, (members, *pairs(PIXELS, FLAGS)))


def uses(x, t, flag):
    tiny, near, whole = (x if flag else other for other in (1e-60, float(t), 2**24 + 1))
    return (
        *(bool(tiny), tiny > 0, near == STAMP, near - float(t), near * x, -near, abs(near), near.real),
        *(int(near), round(near), math.floor(near), np.float64(near), np.int64(whole), *divmod(near, 2)),
        *(
            whole / 3,
            whole // 1,
            np.abs(whole),
            np.where(flag, near, 0) + 0,
            np.clip(near, 0, 2e9),
            (near * np.ones(2))[1],
        ),
        type(near) is float,
    )


def test_every_use_sees_the_paths_own_number(device):
    x, flag = pairs(SINGLES, FLAGS)
    check_widened(device, (uses, x, np.full(len(x), STAMP), flag))


def hashes(word, count):
    narrow, wide = 2166136261, 5381
    for _ in range(count):
        narrow = (narrow ^ word) * 16777619
        wide = wide * 33 ^ word
    return (narrow, wide, narrow * 2, (wide << 20) ^ (wide >> 3))


def totals(a, count):
    total = balance = some = 0
    for k in range(count):
        total += a
        balance = balance - a
        some += a if k % 2 else 200
    return (int(total), int(balance), int(some), int(total // 9 + int(count)))


def drifting(x, count):
    total, steps, halves = 0.0, 0, 0
    for k in range(count):
        if k > 2:
            total += x
            steps = x
        else:
            total += 0.1
        steps += 1
        halves += 0.5
    return (total, steps / 3, halves, sum(x for _ in range(count)) + STAMP)


def test_loops(device):
    check_widened(
        device,
        (hashes, *pairs(np.uint32([0, 0xDEADBEEF]), COUNTS)),
        (drifting, *pairs(SINGLES, COUNTS)),
    )
    check(device, Table(totals, *pairs(PIXELS, COUNTS), oracle=lambda a, n: totals(int(a), n)))


def stores(wide, narrow, x, u, flags):
    i = ki.get_global_id().x
    wide[i] = x[i] if flags[i] else STAMP
    narrow[i] = u[i] if flags[i] else -i


@pytest.mark.needs("float64")
def test_stores_convert_the_paths_own_number(device):
    wide, narrow = device.output(2, np.float64), device.output(2, np.uint64)
    inputs = device.put(SINGLES[:2]), device.put(np.uint64([7, 2**64 - 1]))
    device.run(stores, wide, narrow, *inputs, device.put(FLAGS), items=2)
    device.expect(wide, [STAMP, -5])
    device.expect(narrow, [0, 2**64 - 1])
    with device.raises(OverflowError):
        device.run(stores, wide, narrow, *inputs, device.put(FLAGS[::-1]), items=2)


def overflows(out, a, flags):
    out[0] = (a[0] if flags[0] else 300) + a[0]


def test_only_the_path_that_python_refuses_raises(device):
    out, a = device.output(1), device.put(np.uint8([200]))
    device.run(overflows, out, a, device.put([True]))
    device.expect(out, [144])
    with device.raises(OverflowError, "300"):
        device.run(overflows, out, a, device.put([False]))


@pytest.mark.needs("float64")
def test_a_captured_number_means_the_same_once_it_changes(device):
    def clamp(out, x, a):
        out[0], out[1] = max(x[0], floor) / 3, min(a[0], ceiling) * 3

    out, x, a = device.output(2, np.float64), device.put(np.float32([0])), device.put(np.uint8([200]))
    for floor, ceiling in (0.1, 100), (0.7, 300), (STAMP, 90), (-0.1, 2**70):
        device.run(clamp, out, x, a)
        with np.errstate(over="ignore"):
            device.expect(out, [max(np.float32(0), floor) / 3, int(min(np.uint8(200), ceiling) * 3)])


def long_chain(a, n):
    value = 1
    for k in tuple(range(40)):
        value = min(value * 3 % 101, 90) + (a if k == n else 1)
    return (value * 3,)


def test_a_long_chain_of_merges_compiles(device):
    check_widened(device, (long_chain, *pairs(PIXELS, np.int32([-1, 0, 39]))))


def in_single_precision(x, count):
    total, plain, best = 0.0, 0, -1e30
    for _ in range(count):
        total += x
        plain += x
        best = max(best, x)
    floor = np.sqrt(max(x, 0)) + (x if count else int(count)) * 0.5
    listed = (0.1, 0.2, 0.3, 0.4, 5, 0.6, x)[count]
    return tuple(np.float32(v) for v in (listed * x, total * 0.5, plain / (int(count) + 1), best * 2, floor))


@pytest.mark.quick
def test_float32_code_needs_no_float64(device):
    check(device, Table(in_single_precision, *pairs(np.float32([4, -5, 0]), np.int32([0, 1, 3]))))


def carried(x, big, count):
    total, whole, product, length, pair, single = math.fabs(big), 0, 1.0, 0.0, (0.0, 0), np.float32(0)
    for _ in range(count):
        total += math.fabs(x)
        whole += 2 * math.fabs(x)
        product *= math.fabs(x)
        length = math.fmod(length + STAMP, big)
        pair = pair[0] - math.copysign(x, big), pair[1] + 1
        single += math.fabs(x)
    peak = 0.0
    for _ in range(count):
        peak = max(peak, math.fabs(x))
    listed = 0.0
    for value in (big, x, x):
        listed += math.fabs(value)
    summed = sum(math.fabs(x) for _ in range(count))
    return (
        *[float(v) for v in (total, whole, product, length, pair[0], listed, summed, peak / 3, peak > 0.1)],
        single,
    )


def test_a_loop_carries_a_python_float_in_float64(device):
    check(device, Table(carried, np.float32([0.1, -0.7]), np.float32([1e8, 3]), np.int32([9, 30])))


def group_total(out, a, flags):
    i = ki.get_global_id().x
    out[i] = ki.group_reduce(operator.add, a[i] if flags[i] else 100)


def test_a_group_operation_takes_one_type(device):
    out = device.output(2)
    device.run(group_total, out, device.put(np.uint8([1, 200])), device.put(FLAGS), items=2, group=2)
    device.expect(out, [44, 44])
