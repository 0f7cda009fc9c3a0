"""datetime64 and timedelta64 give NumPy's results, in its units, NaT included."""

import datetime
import itertools
import math
import operator

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same
from .._device import require

NAT = -(2**63)
COUNTS = [0, 1, -1, 7, -7, 59, -61, 19_782, -25_508, NAT]
NUMBERS = {"i4": [0, 1, -2, 3, 1000], "f8": [0.0, 0.4, -2.5, 3.0, math.nan, math.inf]}
OPENING = np.datetime64("1970-01-01T00:00:30")
EPOCH = datetime.date(1970, 1, 1)


def column(dtype):
    return np.array(NUMBERS[dtype], dtype) if dtype in NUMBERS else np.array(COUNTS).view(dtype)


def apply(outs, functions, *columns):
    i = ki.get_global_id().x
    for out, function in zip(outs, functions):
        out[i] = function(*[values[i] for values in columns])


def check(device, functions, *dtypes):
    """On every combination of the operands."""
    __tracebackhide__ = True
    rows = list(itertools.product(*map(column, dtypes)))
    columns = [device.put(np.array(values, dtype)) for values, dtype in zip(zip(*rows), dtypes)]
    with np.errstate(all="ignore"):
        expected = [np.array([function(*row) for row in rows]) for function in functions]
    outs = tuple(device.output(len(rows), each.dtype) for each in expected)
    device.run(apply, outs, tuple(functions), *columns, items=len(rows))
    for k, (out, each) in enumerate(zip(outs, expected)):
        device.expect(out, each, f"the result of function {k}")


def typed(function):
    """With one that gives a checksum of its dtype, since a store would hide a wrong unit."""
    return function, lambda *operands: sum(map(ord, function(*operands).dtype.str))


COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
EXTREMES = np.minimum, np.maximum, np.fmin, np.fmax, min, max


@pytest.mark.parametrize(
    "dtypes",
    [("M8[s]", "M8[s]"), ("M8[D]", "M8[ns]"), ("M8[M]", "M8[h]"), ("m8[ms]", "m8[15m]"), ("m8[Y]", "m8[M]")],
    ids=" ".join,
)
def test_two_of_one_sort(device, dtypes):
    check(device, (*COMPARISONS, *EXTREMES, *typed(operator.sub), *typed(np.maximum)), *dtypes)


@pytest.mark.parametrize(
    "dtypes",
    [("M8[D]", "m8[h]"), ("M8[us]", "m8[W]"), ("M8[Y]", "m8[M]"), ("M8[M]", "m8[D]"), ("M8[s]", "i4")],
    ids=" ".join,
)
def test_a_datetime_moves(device, dtypes):
    check(device, (*typed(operator.add), operator.sub, lambda t, d: d + t, lambda t, d: t + 1), *dtypes)


@pytest.mark.parametrize("dtypes", [("m8[s]", "m8[s]"), ("m8[h]", "m8[m]")], ids=" ".join)
def test_timedeltas_divide(device, dtypes):
    check(
        device, (operator.add, operator.floordiv, *typed(operator.mod), lambda a, b: divmod(a, b)[1]), *dtypes
    )
    require(device.capabilities, "float64")
    check(device, (operator.truediv,), *dtypes)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_timedelta_is_scaled(device, dtype):
    functions = (
        *typed(operator.mul),
        operator.truediv,
        operator.floordiv,
        lambda d, x: x * d,
        lambda d, x: d / 2,
    )
    check(device, functions, "m8[s]", dtype)


def test_functions_of_one(device):
    both = np.isnat, np.isnan, np.isfinite, np.int64, lambda t: t.astype("i8"), lambda t: t.view(np.int64)
    check(device, (*both, lambda t: t > OPENING, lambda t: np.where(np.isnat(t), OPENING, t)), "M8[m]")
    check(device, (*both, abs, operator.neg, operator.pos, bool, lambda d: d > 0), "m8[m]")


@pytest.mark.parametrize("dtype", ["M8[Y]", "M8[3M]", "M8[W]", "M8[D]", "M8[7h]", "m8[M]", "m8[D]", "m8[ms]"])
def test_astype_between_units(device, dtype):
    targets = [f"{dtype[:2]}[{unit}]" for unit in ("Y", "M", "2M", "W", "D", "5h", "s")]
    check(device, [lambda t, to=to: t.astype(to).astype("i8") for to in (*targets, dtype[:2])], dtype)


def test_the_calendar_over_a_whole_era(device):
    days = np.arange(-719_600, -719_600 + 146_097, 97).astype("M8[D]")
    functions = lambda t: t.astype("M8[M]"), lambda t: t - t.astype("M8[M]")
    outs = tuple(device.output(len(days), function(days).dtype) for function in functions)
    device.run(apply, outs, functions, device.put(days), items=len(days))
    for out, function in zip(outs, functions):
        device.expect(out, function(days))


def test_making_one(device):
    functions = (
        lambda k: np.datetime64("2024-02-28") + np.timedelta64(int(k), "D"),
        lambda k: np.datetime64(int(k), "10s") - np.datetime64("1969-12-31T23"),
        lambda k: np.datetime64(k.astype("M8[h]"), "D"),
        lambda k: np.timedelta64(k.astype("m8[h]")),
        lambda k: np.datetime64("NaT") if k > 1 else OPENING,
    )
    check(device, functions, "i4")
    check(device, [lambda x: x.astype("m8[s]") if x < math.inf else np.timedelta64("NaT", "s")], "f8")


def test_scalars_are_read_at_each_launch_with_their_units(device):
    def shift(out, start, step):
        out[0] = start + step + late

    out = device.output(1, "M8[ms]")
    for unit, count in itertools.product(("s", "ms", "D"), (5, -9)):
        start, step, late = np.datetime64(count, unit), np.timedelta64(5, unit), np.timedelta64(count, unit)
        device.run(shift, out, start, step)
        device.expect(out, [start + step + late])


def test_a_static_scalar(device):
    def store(out, step: ki.Static):
        out[0] = step

    out = device.output(1, "m8[ms]")
    for step in (np.timedelta64(1, "s"), np.timedelta64(1, "ms"), np.timedelta64(2, "ms")):
        device.run(store, out, step)
        device.expect(out, [step])


def summarise(out, events):
    latest, total = np.datetime64("NaT"), 0
    for event in events:
        if np.isnat(latest) or event["at"] > latest:
            latest = event["at"]
        total += event["took"]
    row = out[0]
    row["at"], row["took"], row["count"] = latest, total * 2 // len(events), len(events)
    out[1] = events["at"].min(), events["took"].sum(), events["took"].argmax()
    out[2] = np.sort(events["at"])[1], max(events["took"]), events["at"].view(np.int64)[0]


def test_fields_of_records_and_variables_that_start_without_a_unit(device):
    events = np.array(
        [(50, 4, 0), (90, -9, 0), (-3, 700, 0)], [("at", "M8[s]"), ("took", "m8[s]"), ("count", "i1")]
    )
    dtype = np.dtype([("at", "M8[m]"), ("took", "m8[ms]"), ("count", "i1")])
    out, expected = device.output(3, dtype), np.zeros(3, dtype)
    device.run(summarise, out, device.put(events))
    summarise(expected, events)
    assert device.get(out).tolist() == expected.tolist()


def test_updates_from_many_items(device):
    def add(total, values):
        total[0] += values[ki.get_global_id().x]

    require(device.capabilities, "atomic int64")
    total = device.zeros(1, "m8[ms]")
    device.run(add, total, device.put(np.arange(100), "m8[s]"), items=100)
    device.expect(total, [np.timedelta64(4950, "s")])


def test_printing(device, capsys):
    def show(times, spans):
        print(times[7], repr(spans[3]), times[-1], f"{times[1] - times[0]}", times[:2] + spans[:2])

    device.run(show, device.put(column("M8[D]")), device.put(column("m8[h]")))
    printed = capsys.readouterr().out
    show(column("M8[D]"), column("m8[h]"))
    assert printed == capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[D]"])
def test_arrays_go_there_and_back(device, dtype):
    host = column(dtype).reshape(2, 5)
    array = ki.asarray(device.backend, host, copy=True)
    assert array.dtype == ki.to_numpy(array).dtype == host.dtype
    assert_same(ki.to_numpy(array[:, ::2]), host[:, ::2])
    finer = ki.zeros(device.backend, host.shape, f"{dtype[:2]}[h]")
    ki.copyto(finer, array)
    assert_same(ki.to_numpy(finer), host.astype(finer.dtype))
    array[:, ::2].fill(host[0, 3])
    host[:, ::2] = host[0, 3]
    assert_same(ki.to_numpy(array), host)


def stores(out, t, d):
    out[0] = t


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda out, t, d: t + t, "add is not defined"),
        (lambda out, t, d: t * 2, "multiply is not defined"),
        (lambda out, t, d: d < 0.5, "less is not defined"),
        (lambda out, t, d: d + np.timedelta64(1, "M"), "add is not defined"),
        (lambda out, t, d: d + np.timedelta64(1, "as"), "overflow"),
        (lambda out, t, d: float(d), "cannot convert np.timedelta64"),
        (lambda out, t, d: math.sqrt(d), "cannot convert np.timedelta64"),
        (lambda out, t, d: out[d], "must be an integer"),
        (lambda out, t, d: t.item(), "item"),
        (lambda out, t, d: np.where(d > 0, t, 0.5), "where"),
        (lambda out, t, d: (t if d > 0 else d) > t, r"np.datetime64\[D\] on one path"),
        (lambda out, t, d: np.datetime64("now"), "clock"),
        (lambda out, t, d: t > EPOCH, "Use np.datetime64"),
        (stores, "cannot convert np.datetime64"),
    ],
)
def test_what_is_refused(device, function, message):
    def run(out, times, spans):
        function(out, times[0], spans[0])

    with pytest.raises(ki.CompileError, match=message):
        device.run(run, device.output(1), device.put([1], "M8[D]"), device.put([1], "m8[D]"))
