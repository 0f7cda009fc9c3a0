"""`ka.index` in every form, over ranges of any rank with offsets and steps."""

import itertools
import math

import numpy as np
import pytest

import kernelabstractions as ka

from .._tables import Table, check
from .._values import pairs, sample


def as_ranges(ndrange):
    entries = ndrange if isinstance(ndrange, tuple) else (ndrange,)
    return [entry if isinstance(entry, range) else range(entry) for entry in entries]


@ka.kernel(disjoint=True)
def visit(visits, values):
    n = ka.index(ka.Global, ka.Linear)
    visits[n] += 1
    for axis, at in enumerate(ka.index(ka.Global, ka.Cartesian)):
        values[n, axis] = at


def expect_visits(device, ndrange, workgroupsize=None):
    __tracebackhide__ = True
    ranges = as_ranges(ndrange)
    size = math.prod(map(len, ranges))
    visits, values = device.zeros(size, np.int32), device.output((size, len(ranges)))
    visit(device.backend)(visits, values, ndrange=ndrange, workgroupsize=workgroupsize)
    device.expect(visits, np.ones(size), "the number of visits")
    device.expect(values, np.reshape(list(itertools.product(*ranges)), values.shape), "[position, axis]")


@pytest.mark.parametrize(
    "ndrange",
    [
        1,
        1000,
        (17,),
        (1, 1),
        (3, 33),
        (33, 3),
        (300, 1),
        (5, 1, 19),
        (2, 7, 3),
        (3, 2, 5, 7),
        pytest.param((2, 3, 1, 4, 5), marks=pytest.mark.quick),
        range(5, 42),
        range(-9, 30, 4),
        range(40, -3, -7),
        range(2**62 - 5, 2**62 + 5),
        (range(1, 6), range(1, 20)),
        pytest.param((range(9, 0, -2), 3, range(-4, 30, 3)), marks=pytest.mark.quick),
        (range(1, 3), range(4, 0, -2), 2, range(2**40, 2**40 + 9, 3)),
    ],
    ids=str,
)
def test_each_index_is_visited_once(device, ndrange):
    expect_visits(device, ndrange)


@pytest.mark.parametrize(
    ("ndrange", "workgroupsize"),
    [(5, 64), ((3, 33), (2, 8)), ((7, 5, 9), (3, 2, 4)), ((3, 5, 2, 3, 7), (2, 3, 1, 2, 4))],
    ids=str,
)
def test_ragged_ranges_in_given_groups(device, ndrange, workgroupsize):
    expect_visits(device, ndrange, workgroupsize)


@pytest.mark.needs("compiled")
def test_the_linear_index_over_a_large_ragged_range(device):
    visits, values = device.zeros(100 * 18564, np.int32), device.output((100 * 18564, 2))
    visit(device.backend)(visits, values, ndrange=(100, 18564))
    device.expect(visits, np.ones(visits.shape))
    device.expect(values, np.indices((100, 18564)).reshape(2, -1).T)


@ka.kernel
def mark_the_last(out):
    left = math.prod(ka.ndrange()) - 1 - ka.index(ka.Global, ka.Linear)
    if left < len(out):
        out[left, 0], out[left, 1] = ka.index()


@pytest.mark.needs("compiled")
def test_the_linear_index_past_2_to_the_31(device):
    out = device.output((2, 2))
    mark_the_last(device.backend)(out, ndrange=(2**15 + 1, 2**16))
    device.expect(out, [[2**15, 2**16 - 1], [2**15, 2**16 - 2]])


@pytest.mark.parametrize("ndrange", [0, range(5, 5), range(3, 9, -1), (0, 5), (5, 0), (2, 0, 3, 4)], ids=str)
def test_an_empty_range_does_nothing(device, ndrange):
    visits = device.zeros(40, np.int32)
    visit(device.backend)(visits, device.output((40, 4)), ndrange=ndrange)
    assert not device.get(visits).any()


@ka.kernel
def record_groups(out, linear):
    n = ka.index(ka.Global, ka.Linear)
    forms = (
        ka.index(ka.Group, ka.Cartesian),
        ka.index(ka.Local, ka.Cartesian),
        ka.groupsize(),
        ka.numgroups(),
        ka.ndrange(),
    )
    for k, form in enumerate(forms):
        for axis, value in enumerate(form):
            out[n, k, axis] = value
    linear[n, 0], linear[n, 1] = ka.index(ka.Group, ka.Linear), ka.index(ka.Local, ka.Linear)


@pytest.mark.parametrize(
    ("ndrange", "workgroupsize"),
    [
        (range(7, 50, 3), 4),
        pytest.param((range(2, 7), 11), (2, 4), marks=pytest.mark.quick),
        ((3, 4, 9), 4),
        ((5, 3, 4), (2, 2, 3)),
        ((3, 3, 2, 5), (2, 2, 1, 3)),
        ((2, 3, 2, 3, 5), (2, 2)),
        ((3, 21), None),
    ],
    ids=str,
)
def test_group_and_local_indices_and_sizes(device, ndrange, workgroupsize):
    lengths = np.array([len(r) for r in as_ranges(ndrange)])
    out, linear = device.output((lengths.prod(), 5, len(lengths))), device.output((lengths.prod(), 2))
    record_groups(device.backend)(out, linear, ndrange=ndrange, workgroupsize=workgroupsize)
    given = np.atleast_1d(workgroupsize or device.get(out)[0, 2])
    group = np.concatenate([np.ones(len(lengths) - len(given), int), given])
    counts, positions = -(-lengths // group), np.array(list(np.ndindex(*lengths)))
    forms = [(at // group, at % group, group, counts, lengths) for at in positions]
    device.expect(out, forms, "[position, (Group, Local, groupsize, numgroups, ndrange), axis]")
    flat = (
        np.ravel_multi_index((positions // group).T, counts),
        np.ravel_multi_index((positions % group).T, group),
    )
    device.expect(linear, np.transpose(flat), "[position, (Group, Local)]")


@ka.kernel
def record_kinds(out):
    if ka.index(ka.Global, ka.Linear) == 0:
        for k, found in enumerate((ka.index(), ka.index(ka.Local), ka.index(ka.Group, kind=ka.Cartesian))):
            out[k] = len(found) if isinstance(found, ka.Index) else -isinstance(found, int)


@pytest.mark.parametrize(
    ("ndrange", "expected"), [((3,), [-1, -1, 1]), ((1, 3), [2, 2, 2])], ids=["1d", "2d"]
)
def test_an_index_is_an_int_in_one_dimension(device, ndrange, expected):
    out = device.output(3)
    record_kinds(device.backend)(out, ndrange=ndrange)
    device.expect(out, expected)


def index_arithmetic(a, b):
    I = ka.Index((int(a), int(b), 4))
    i, j, _ = I
    return (
        *(I + (0, 1, 2)),
        *((1, 2, 3) - I),
        *(2 * I - 1),
        *(I * I),
        *(I // 3),
        *(I % (3, 4, j or 1)),
        *(-I + ka.Index.unit(1, 3)),
        *ka.Index(2 * at for at in I),
        *ka.Index.unit(i % 2, 2),
        I[-1] + I[i % 3],
        len(I[1:]),
        I == (0, 2, 4),
    )


def test_index_arithmetic(device):
    assert index_arithmetic(-7, 2)[:6] == (-7, 3, 6, 8, 0, -1)
    check(device, Table(index_arithmetic, *pairs(np.int32([-7, 0, 5]), np.int32([-2, 0, 2]))))


@ka.kernel
def differences(out, u):
    I = ka.index(ka.Global, ka.Cartesian)
    for axis in range(u.ndim):
        step = ka.Index.unit(axis, u.ndim)
        out[*I, axis] = u[(I + step) % u.shape] - u[I - step]


@pytest.mark.parametrize("shape", [(21,), pytest.param((3, 4, 19), marks=pytest.mark.quick)], ids=str)
def test_a_stencil_for_any_rank(device, shape):
    u = sample(shape, np.int32)
    out = device.output((*shape, len(shape)), np.int32)
    differences(device.backend)(out, device.put(u), ndrange=shape)
    device.expect(out, np.stack([np.roll(u, -1, k) - np.roll(u, 1, k) for k in range(u.ndim)], axis=-1))
