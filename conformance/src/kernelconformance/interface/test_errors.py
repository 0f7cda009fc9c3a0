"""Checks at run time: the host raises what Python would, says where, and stays usable."""

import inspect
import math
import re

import numpy as np
import pytest

import kernelinterface as ki

from .._device import unwritten
from .._values import sample


class Unphysical(ValueError):
    def __init__(self, mass, *, unit):
        super().__init__(f"a mass of {mass:.2f} {unit}")
        self.mass = mass


def store(array, value):
    array[0] = value
    return 0


def overwrite(view, index):
    view[index] = 1
    return 0


def unpack(row):
    x, y = row
    return x + y


def copy_rows(a, n):
    a[0, :n] = a[1, :2]
    return 0


def assigned_if(condition):
    if condition:
        value = 1
    return value


def last_of(n):
    for k in range(n):  # noqa: B007
        pass
    return k


def discard(value):
    return 0


def assert_positive(n):
    assert n > 0, f"the count is {n}, not positive"
    return n


def refuse_negative(n):
    if n < 0:
        raise Unphysical(np.float32(n) / 2, unit="kg")
    if n == 0:
        raise NotImplementedError
    return n


# Each case has a function of a 3 x 4 uint8 array and an int, the exception, a good int and bad ones.
INDICES = {
    "first-axis": (lambda a, n: a[n, 0], IndexError, -3, [3, -4, 2**32, 2**62, -(2**63)]),
    "last-axis": (lambda a, n: a[0, n], IndexError, 3, [4, -5, 2**32 + 1, 2**63 - 1]),
    "write": (lambda a, n: overwrite(a[2], n), IndexError, 3, [4, 20, -5]),
    "write-a-slice": (lambda a, n: overwrite(a[1, 1:3], n), IndexError, -2, [2, -3]),
    "unused-read": (lambda a, n: discard(a[n, 0]), IndexError, 0, [3]),
    "row": (lambda a, n: len(a[n]), IndexError, 2, [3]),
    "empty-slice": (lambda a, n: a[0, n:][0], IndexError, 3, [4]),
    "flat": (lambda a, n: a.flat[n], IndexError, -12, [12, -13]),
    "unsigned": (lambda a, n: a[0, np.uint64(n)], IndexError, 3, [-1]),
    "tuple": (lambda a, n: (4, 5, 6)[n], IndexError, -3, [3, -4]),
    "small-array": (lambda a, n: np.ones(3, np.int32)[n], IndexError, 2, [3, -4]),
    "private": (lambda a, n: ki.private(100, np.int8, fill=0)[n], IndexError, 99, [100, -101]),
    "slice-step": (lambda a, n: len(a[::n]), ValueError, -1, [0]),
}
NUMBERS = {
    "floordiv": (lambda a, n: 7 // n, ZeroDivisionError, 2, [0]),
    "mod": (lambda a, n: 7 % n, ZeroDivisionError, -2, [0]),
    "numpy-floordiv": (lambda a, n: a[0, 0] // np.uint8(n), ZeroDivisionError, 2, [0, 256]),
    "numpy-mod": (lambda a, n: np.int32(5) % np.int32(n), ZeroDivisionError, 2, [0]),
    "unused-quotient": (lambda a, n: discard(divmod(7, n)), ZeroDivisionError, 2, [0]),
    "weak-int": (lambda a, n: a[0, 0] + n, OverflowError, 255, [256, -1]),
    "weak-int-signed": (lambda a, n: n * np.int32(1), OverflowError, -(2**31), [2**31, -(2**31) - 1]),
    "store-int": (lambda a, n: store(a[0], n), OverflowError, 255, [256, -1]),
    "store-numpy-int": (lambda a, n: store(a[0], np.int32(n)), OverflowError, 255, [256, -1]),
    "store-float": (lambda a, n: store(a[0], np.float32(n) / 2), OverflowError, 511, [512, -2]),
    "store-nan": (lambda a, n: store(a[0], np.sqrt(np.float32(n))), ValueError, 4, [-1]),
    "int-of-nan": (lambda a, n: int(np.sqrt(np.float32(n))), ValueError, 4, [-1]),
    "int-of-inf": (lambda a, n: int(1 / np.float32(n)), OverflowError, 1, [0]),
    "round-of-nan": (lambda a, n: round(np.sqrt(np.float32(n))), ValueError, 4, [-1]),
    "floor-of-inf": (lambda a, n: math.floor(1 / np.float32(n)), OverflowError, 1, [0]),
    "negative-power": (lambda a, n: 2**n, ValueError, 0, [-1]),
    "numpy-negative-power": (lambda a, n: np.int32(2) ** np.int32(n), ValueError, 3, [-1]),
    "negative-shift": (lambda a, n: 1 << n, ValueError, 0, [-1]),
}
STATEMENTS = {
    "unassigned": (lambda a, n: assigned_if(n), UnboundLocalError, 1, [0]),
    "empty-loop": (lambda a, n: last_of(n), UnboundLocalError, 2, [0]),
    "range-step": (lambda a, n: last_of(len(range(0, 4, n))), ValueError, 1, [0]),
    "unpack": (lambda a, n: unpack(a[0, :n]), ValueError, 2, [1, 3]),
    "copy": (copy_rows, ValueError, 2, [3]),
    "assert": (lambda a, n: assert_positive(n), AssertionError, 1, [0]),
    "raise": (lambda a, n: refuse_negative(n), Unphysical, 1, [-3]),
    "raise-a-class": (lambda a, n: refuse_negative(n), NotImplementedError, 1, [0]),
}
KERNELS = {name: cases for cases in (INDICES, NUMBERS, STATEMENTS) for name in cases}


def attempt(functions, out, a, request):
    for k in ki.unroll(range(len(functions))):
        if request[0] == k:
            out[0] = functions[k](a, int(request[1]))


def run_case(device, name, out, a, n):
    """The cases of one table share a kernel, and an array picks among them."""
    cases = KERNELS[name]
    request = device.put([list(cases).index(name), n], np.int64)
    device.run(attempt, tuple(case[0] for case in cases.values()), out, a, request)


@pytest.mark.quick
@pytest.mark.parametrize("name", KERNELS)
def test_a_failed_check_raises_and_stops_the_item(device, name):
    _, error, good, bad = KERNELS[name][name]
    start = sample((3, 4), np.uint8)
    out, a = device.output(1), device.put(start)
    for n in bad:
        with device.raises(error, match=r"test_errors\.py"):
            run_case(device, name, out, a, n)
    device.expect(a, start, "the array")
    device.expect(out, unwritten(1, np.int64), "what the failed item went on to write")
    run_case(device, name, out, a, good)
    assert device.get(out) != unwritten(1, np.int64)


@pytest.mark.parametrize(
    ("name", "n", "text"),
    [("assert", -12, "the count is -12, not positive"), ("raise", -3, "a mass of -1.50 kg")],
)
def test_messages_hold_run_time_values(device, name, n, text):
    with device.raises(KERNELS[name][name][1], match=re.escape(text)):
        run_case(device, name, device.output(1), device.zeros((3, 4), np.uint8), n)


def sample_at(pressure, column):
    return pressure[1, column]


def gather(out, pressure, columns):
    i = ki.get_global_id().x
    out[i] = sample_at(pressure, columns[i])


@pytest.mark.quick
def test_an_index_error_names_file_line_array_index_shape_and_item(device):
    columns = np.where(np.arange(90) == 77, 4321, 0)
    with device.raises(IndexError) as caught:
        device.run(gather, device.output(90), device.zeros((3, 13)), device.put(columns), items=90)
    message = str(caught.value)
    line = inspect.getsourcelines(sample_at)[1] + 1
    for part in (__file__, f"line {line}", "pressure", "4321", "(3, 13)"):
        assert part in message
    assert re.search(r"\b77\b", message)


def test_an_exception_keeps_the_fields_that_its_class_sets(device):
    with device.raises(Unphysical) as caught:
        device.run(refuse_negative_mass, -3)
    assert caught.value.mass == -1.5


def refuse_negative_mass(n):
    refuse_negative(n)


def test_an_error_is_raised_once_and_whole_when_many_items_fail(device):
    columns, out = 1000 + np.arange(700), device.output(700)
    with device.raises(IndexError) as caught:
        device.run(gather, out, device.zeros((3, 13)), device.put(columns), items=700)
    (index,) = set(re.findall(r"\b1\d\d\d\b", str(caught.value).replace(__file__, "")))
    assert re.search(rf"\b{int(index) - 1000}\b", str(caught.value))
    ki.synchronize(device.backend)
    device.expect(out, unwritten(700, np.int64))


def add(c, a, b):
    i = ki.get_global_id().x
    c[i] = a[i] + b[i]


def test_mismatched_lengths_leave_the_neighbours_untouched(device):
    parent = device.zeros(15)
    device.run(add, parent[5:10], device.zeros(10), device.zeros(10), items=5)
    for lengths in [(10, 2), (10, 10)]:
        with device.raises(IndexError):
            device.run(add, parent[5:10], *(device.put(np.ones(n, np.int64)) for n in lengths), items=10)
        assert not np.delete(device.get(parent), range(5, 10)).any()


def walk_off(out, x, steps):
    i = ki.get_global_id().x
    out[i] = 0
    for k in range(steps):
        out[i] += x[i + k]


def test_what_an_item_did_before_it_failed_stays_done(device):
    out, x = device.output(1), device.put([1, 10, 100])
    device.run(walk_off, out, x, 3)
    with device.raises(IndexError):
        device.run(walk_off, out, x, 2**40)
    device.expect(out, [111])


def test_a_copy_to_the_host_raises_a_pending_error(device):
    c, short = device.zeros(8), device.zeros(2)
    with pytest.raises(IndexError):
        ki.launch(device.backend, add, c, short, short, numgroups=8)
        ki.to_numpy(c)
    ki.to_numpy(c)


@pytest.mark.needs("device_arrays")
def test_the_first_of_several_errors_is_the_one_raised(device):
    zero = device.zeros(1)
    with device.raises(IndexError):
        ki.launch(device.backend, add, zero, zero, zero, numgroups=2)
        ki.launch(device.backend, divide, zero, numgroups=1)
    ki.synchronize(device.backend)


def divide(x):
    x[0] = 1 // x[0]


def test_inbounds_keeps_results_and_division_checks(device):
    x = sample(37, np.int64)
    out = device.output(37)
    device.run(add, out, device.put(x), device.put(x), items=37, inbounds=True)
    device.expect(out, 2 * x)
    with device.raises(ZeroDivisionError):
        device.run(divide, device.zeros(1), inbounds=True)


def total_by_one_item(out, x):
    if ki.get_global_id().x == 2:
        out[0] += x[2]


def test_a_guarded_update_is_no_race(device):
    out = device.zeros(1)
    device.run(total_by_one_item, out, device.put([5, 6, 7]), items=3)
    device.expect(out, [7])
