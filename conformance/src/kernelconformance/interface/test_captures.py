"""Captured values are read at launch, and kernels are specialised on what they need to compile."""

import sys
import types
import warnings

import numpy as np
import pytest

import kernelinterface as ki

from .._values import sample

THIS_MODULE = sys.modules[__name__]
SCALE = 2
WEIGHTS = (1, 2, 3)
library = types.ModuleType("library")
library.OFFSET = 0


def increment(x):
    return x + 1


def decrement(x):
    return x - 1


adjust = increment


def formula(i):
    return adjust(i) * SCALE + WEIGHTS[i % 3] + library.OFFSET


def tabulate(out, function):
    i = ki.get_global_id().x
    out[i] = function(i)


def expect_table(device, function, what="the result", dtype=np.int64):
    __tracebackhide__ = True
    out = device.output(6, dtype)
    device.run(tabulate, out, function, items=6)
    device.expect(out, [function(i) for i in range(6)], what)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        pytest.param(THIS_MODULE, "SCALE", -7, id="number", marks=pytest.mark.quick),
        pytest.param(THIS_MODULE, "SCALE", np.int16(9), id="type"),
        pytest.param(THIS_MODULE, "WEIGHTS", (5, 6, 7, 8), id="tuple"),
        pytest.param(THIS_MODULE, "adjust", decrement, id="helper"),
        pytest.param(library, "OFFSET", 100, id="module-attribute"),
        pytest.param(increment, "__code__", decrement.__code__, id="reloaded-code"),
    ],
)
def test_a_rebound_global_takes_effect(device, monkeypatch, owner, name, value):
    expect_table(device, formula, "the result before")
    monkeypatch.setattr(owner, name, value)
    expect_table(device, formula, "the result after")
    monkeypatch.undo()
    expect_table(device, formula, "the result once it is put back")


def test_a_rebound_closure_variable_takes_effect_and_zeros_keep_their_sign(device):
    def signed(i):
        return np.float32(i + 1) * factor

    for factor in (0.0, -0.0, 1.5, float("nan")):
        expect_table(device, signed, f"the result for {factor}", np.float32)


def executables(device, calls):
    """How many different things the backend compiles for these launches."""
    geometry = ki.make_geometry(device.backend, (6,), None, run_padding=False)
    options = ki.Options(padding="skip")
    compiled = [
        device.backend.compile(ki.Call(function, args, geometry, options)) for function, args in calls
    ]
    return len(set(map(id, compiled)))


def filler(array, value):
    def fill():
        array[ki.get_global_id().x] = value

    return fill


@pytest.mark.quick
def test_new_closures_and_changing_numbers_do_not_recompile(device):
    outs = [device.output(6) for _ in range(30)]
    with warnings.catch_warnings(action="error", category=ki.RecompileWarning):
        for value, out in enumerate(outs):
            device.run(filler(out, value * 1000), items=6)
    assert np.array_equal(device.get(tuple(outs)), np.outer(range(30), [1000] * 6))
    assert executables(device, [(filler(out, -value), ()) for value, out in enumerate(outs)]) <= 3


def assign(out, value):
    out[ki.get_global_id().x] = value


def test_the_values_and_lengths_of_arguments_do_not_recompile(device):
    assert executables(device, [(assign, (device.output(6 + n), n)) for n in range(30)]) <= 3


TABLE = sample(1024, np.int32)


def look_up(i):
    return TABLE[i * 200] + len(TABLE)


def test_a_host_table_of_4_kib_is_read_at_each_launch(device, monkeypatch):
    expect_table(device, look_up)
    monkeypatch.setattr(THIS_MODULE, "TABLE", sample(1024, np.int32, 1))
    expect_table(device, look_up, "the result for another table")
    TABLE[200] = -5
    expect_table(device, look_up, "the result once the table has changed")


@pytest.mark.needs("device_arrays")
def test_a_captured_host_array_is_refused_if_large_or_written(device, monkeypatch):
    with pytest.raises((TypeError, ki.CompileError), match="array"):
        device.run(filler(np.zeros(6, np.int64), 1), items=6)
    monkeypatch.setattr(THIS_MODULE, "TABLE", sample(1025, np.int32))
    with pytest.raises((TypeError, ki.CompileError), match="TABLE"):
        expect_table(device, look_up)


def pick(out, which: ki.Static, parts, sign: ki.Static[int] = 1):
    out[0] = sign * parts[which][0]


def test_static_compiles_one_version_per_value(device):
    parts, out = (device.put(np.int8([3])), device.put(np.float32([4]))), device.output(1)
    for which, sign, expected in [(0, 1, 3), (1, -1, -4), (0, 1, 3)]:
        device.run(pick, out, which, parts, sign)
        device.expect(out, [expected])


def sized_at_launch(out, x, count):
    scratch = ki.private((count + 1, x.shape[1]), np.int64, fill=1)
    total = np.zeros(SCALE, np.int64)
    for k in ki.unroll(range(count)):
        total += scratch[k].sum()
    out[0], out[1] = total.sum(), len(tuple(k for k in range(2 * count)))


def test_whatever_is_known_at_launch_can_be_a_size(device, monkeypatch):
    out = device.output(2)
    for count, width, scale in [(2, 3, 2), (3, 3, 2), (3, 5, 2), (3, 5, 4), (2, 3, 2)]:
        monkeypatch.setattr(THIS_MODULE, "SCALE", scale)
        device.run(sized_at_launch, out, device.zeros((1, width)), count)
        device.expect(out, [count * width * scale, 2 * count])


def test_a_kernel_that_keeps_recompiling_warns_once(device):
    def restless(out, window_length):
        out[0] = len(ki.private(window_length, np.int8))

    out = device.output(1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for length in range(1, 65):
            device.run(restless, out, length)
            if caught:
                break
        device.run(restless, out, 100)
    device.expect(out, [100])
    assert [warning.category for warning in caught] == [ki.RecompileWarning]
    assert "window_length" in str(caught[0].message)
