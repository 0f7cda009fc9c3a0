"""Binding and launching a `@kernel`, its options, and `foreach_index`."""

import pickle
import re

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._values import sample


@ka.kernel
def copy(A, B: ka.Const):
    I = ka.index()
    A[I] = B[I]


def test_the_first_program(backend):
    A, B = ka.zeros(backend, (32, 48), np.float32), ka.ones(backend, (32, 48), np.float32)
    copy(backend)(A, B, ndrange=A.shape)
    ka.synchronize(backend)
    assert (ka.to_numpy(A) == 1).all()


@ka.kernel
def increment(cells):
    cells[ka.index()] += 1


@pytest.mark.parametrize(
    ("bound", "launched"),
    [
        pytest.param({}, {"ndrange": (3, 33), "workgroupsize": (2, 8)}, marks=pytest.mark.quick),
        ({"workgroupsize": (2, 8)}, {"ndrange": (3, 33)}),
        pytest.param({"workgroupsize": (2, 8), "ndrange": (3, 33)}, {}, marks=pytest.mark.quick),
        ({"ndrange": (3, 33)}, {}),
        (
            {"ndrange": (3, 33), "workgroupsize": 8},
            {"ndrange": (range(3), np.int64(33)), "workgroupsize": (1, 8)},
        ),
        ({"workgroupsize": [np.uint8(2), 8]}, {"ndrange": [np.int8(3), range(33)]}),
    ],
    ids=["dynamic", "static-group", "static", "static-range", "given-twice", "lists-and-numpy-ints"],
)
def test_sizes_are_given_when_binding_or_launching(device, bound, launched):
    cells = device.zeros((4, 40), np.int32)
    for _ in range(2):
        increment(device.backend, **bound)(cells, **launched)
    device.expect(cells, np.pad(np.full((3, 33), 2), ((0, 1), (0, 7))))


def test_one_bound_kernel_takes_many_ranges(device):
    cells, expected = device.zeros((9, 40), np.int32), np.zeros((9, 40))
    bound = increment(device.backend)
    for rows, columns in [
        (range(1, 8), range(1, 39)),
        (range(2, 4), range(5, 7)),
        (range(1, 8), range(1, 39)),
    ]:
        bound(cells, ndrange=(rows, columns))
        expected[np.ix_(rows, columns)] += 1
    device.expect(cells, expected)


@ka.kernel
def sized_by_the_range(out):
    out[ka.index()] = np.ones(ka.ndrange()[0], np.int32).sum() + len(ka.private(ka.groupsize(), np.int8))


def test_the_sizes_can_be_compile_time_values(device):
    out = device.output(6)
    sized_by_the_range(device.backend, 4, 6)(out)
    device.expect(out, [10] * 6)
    sized_by_the_range(device.backend)(out, ndrange=5, workgroupsize=2)
    device.expect(out, [7] * 5 + [10])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("bound", "launched", "error", "word"),
    [
        ({}, {}, ValueError, "ndrange"),
        ({"ndrange": 4}, {"ndrange": 5}, ValueError, "ndrange"),
        ({"workgroupsize": 4}, {"ndrange": 8, "workgroupsize": 2}, ValueError, "workgroupsize"),
        ({}, {"ndrange": -1}, ValueError, "ndrange"),
        ({}, {"ndrange": 4.0}, TypeError, "ndrange"),
        ({}, {"ndrange": (4, None)}, TypeError, "ndrange"),
        ({}, {"ndrange": np.array([4, 0])}, TypeError, "ndrange"),
        ({"workgroupsize": np.ones(4)}, {"ndrange": 4}, TypeError, "workgroupsize"),
        ({}, {"ndrange": 2**64}, ValueError, "ndrange"),
        ({}, {"ndrange": (2**31,) * 4}, ValueError, "items"),
        ({}, {"ndrange": 4, "workgroupsize": 0}, ValueError, "workgroupsize"),
        ({"workgroupsize": -2}, {"ndrange": 4}, ValueError, "workgroupsize"),
        ({}, {"ndrange": 4, "workgroupsize": (2, 2)}, ValueError, "workgroupsize"),
        ({}, {"ndrange": 4, "workgroupsize": 2**30}, ValueError, "workgroupsize"),
        ({}, {"ndrange": 4, "no_such_option": 1}, TypeError, "no_such_option"),
        ({}, {"ndrange": 4, "global_size": (4,)}, TypeError, "global_size"),
    ],
    ids=str,
)
def test_bad_sizes_are_refused_before_anything_runs(device, bound, launched, error, word):
    cells = device.zeros(8, np.int32)
    with pytest.raises(error, match=word):
        increment(device.backend, **bound)(cells, **launched)
    assert not device.get(cells).any()


def test_mistakes_in_calling_a_kernel_are_explained(device):
    cells = device.zeros(8, np.int32)
    for args in [(), (cells,), (cells,) * 4, (device.backend, cells, cells)]:
        with pytest.raises(TypeError, match="bound to a backend"):
            increment(*args, ndrange=8)
    with pytest.raises(TypeError, match="argument"):
        increment(device.backend)(cells, cells, ndrange=8)
    with pytest.raises(ValueError, match="padding"):
        ka.kernel(padding="mask")
    with pytest.raises((ka.CompileError, TypeError), match="ka.kernel"):
        ki.launch(device.backend, increment.function, cells, ndrange=8)
    with pytest.raises(RuntimeError, match="inside a kernel"):
        increment.function(cells)


def test_an_error_names_the_item_by_its_index(device):
    with device.raises(IndexError, match=re.escape("(12, 45)")) as caught:
        increment(device.backend)(device.zeros((12, 46), np.int32), ndrange=(range(10, 13), range(45, 46)))
    assert "cells" in str(caught.value) and "(12, 46)" in str(caught.value)
    assert str(caught.value).count("File ") == 1, "only the user's own frames belong there"


@ka.kernel(inbounds=True, fastmath=True)
def unchecked_axpy(y, a, x: ka.Const[np.ndarray]):
    i = ka.index()
    y[i] = ka.fma(a, x[i], y[i]) + x[i]


def test_inbounds_still_skips_padding(device):
    x = sample(37, np.float32)
    y = device.put(x)
    unchecked_axpy(device.backend, 16)(y, 2.0, device.put(x), ndrange=37)
    device.expect(y, 4 * x)


@ka.kernel
def halve(out, x, factor):
    i = ka.index()
    out[i] = 0.5 * x[i] * factor + i


def test_inspect_runs_nothing_and_weak_floats_bring_no_double(device):
    out = device.zeros(4, np.float32)
    bound = halve(device.backend)
    text = bound.inspect(out, device.put(np.ones(4, np.float32)), 0.3, ndrange=4, stage="ir")
    assert text.strip() and not re.search(r"\b(f64|double|float64)\b", text), text
    device.expect(out, np.zeros(4))


def test_a_launch_waits_on_events(device):
    cells = device.zeros((3, 33), np.int32)
    increment(device.backend)(cells, ndrange=cells.shape, wait_on=[ka.record_event(device.backend)])
    ka.spawn(device.backend, lambda: increment(device.backend)(cells, ndrange=cells.shape)).result()
    device.expect(cells, np.full((3, 33), 2))


def test_a_bound_kernel_pickles(device):
    cells = device.zeros((3, 33), np.int32)
    pickle.loads(pickle.dumps(increment(device.backend, (2, 8), (3, 33))))(cells)
    device.expect(cells, np.ones((3, 33)))


def test_a_kernel_from_a_string(device):
    text = "def fill(out):\n    out[ka.index()] = VALUE // out[ka.index()]\n"
    bound, out = ka.kernel_from_source(text, namespace={"VALUE": 12})(device.backend), device.put([3, 13])
    bound(out, ndrange=2)
    device.expect(out, [4, 0])
    with device.raises(ZeroDivisionError, match="VALUE // out"):
        bound(out, ndrange=2)


@pytest.mark.quick
def test_foreach_index_over_an_array(device):
    x = sample((5, 9), np.float32)
    source = device.put(x)
    for scale in (2.0, -0.5, 3.0):
        out = device.output(x.shape, np.float32)

        def body(I):
            out[I] = scale * source[I] + I[0]  # noqa: B023

        ka.foreach_index(body, out, device.backend if device.capabilities.host_arrays else None)
        device.expect(out, scale * x + np.arange(5)[:, None])


def test_foreach_index_over_a_range(device):
    out = device.zeros(12)

    def body(i):
        if i == 5:
            return
        out[i] = i

    ka.foreach_index(body, range(2, 12, 3), device.backend)
    device.expect(out, [0, 0, 2, 0, 0, 0, 0, 0, 8, 0, 0, 11])
    with pytest.raises(TypeError, match="backend"):
        ka.foreach_index(body, 12)
