"""Arrays in kernels: any strides, negative indices, views and aliasing."""

import numpy as np
import pytest

import kernelinterface as ki

from .._device import unwritten
from .._values import sample

VIEWS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "rows-reversed": lambda a: a[::-1],
    "block": lambda a: a[1:-2, 3:-1],
    "stepped": lambda a: a[1::2, ::3],
    "column": lambda a: a[:, 2, None],
    "one-element": lambda a: a[3:4, 5:6],
}


def update(dst, src):
    x, y, _ = ki.get_global_id()
    dst[y, x] = (1 + x + 100 * y) * dst[y, x] + src[y, x]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name == "transposed")) for name in VIEWS]
)
def test_views_are_read_and_written_in_place(device, name):
    view, dst, src = VIEWS[name], sample((7, 21), np.float32), sample((7, 21), np.float32, 1)
    parent = device.put(dst)
    device.run(update, view(parent), view(device.put(src)), items=view(dst).shape[::-1])
    y, x = np.indices(view(dst).shape)
    view(dst)[...] = (1 + x + 100 * y) * view(dst) + view(src)
    device.expect(parent, dst)


@pytest.mark.parametrize("shape", [(1, 21), (7, 1), (1, 1)], ids=str)
def test_broadcast_views_are_read(device, shape):
    src = sample(shape, np.float32)
    out, small = device.zeros((7, 21), np.float32), device.put(src)
    wide = np.broadcast_to(small, (7, 21)) if device.capabilities.host_arrays else small.broadcast_to((7, 21))
    device.run(update, out, wide, items=(21, 7))
    device.expect(out, np.broadcast_to(src, (7, 21)))


def gather_scatter(out, scattered, v, picks):
    i = ki.get_global_id().x
    out[0, i], out[1, i], out[-2, i], out[-1, i] = v[-i], v[picks[i]], v[i - 3], v[-1]
    scattered[picks[i]] = i


@pytest.mark.quick
def test_negative_indices_wrap_within_the_view(device):
    parent, i = sample(60, np.int32), np.arange(20)
    picks = (np.random.default_rng(0).permutation(20) - 20 * (i % 2)).astype(np.int8)
    out, scattered = device.output((4, 20), np.int32), device.zeros(60, np.int32)
    device.run(gather_scatter, out, scattered[20:40], device.put(parent)[20:40], device.put(picks), items=20)
    v, expected = parent[20:40], np.zeros(60)
    expected[20:40][picks] = i
    device.expect(out, [v[-i], v[picks], v[i - 3], v[-1 + 0 * i]])
    device.expect(scattered, expected)


def run_on_both(device, function, items, *arrays):
    """Compare every array after `function(i, *arrays)` has run for each i."""
    __tracebackhide__ = True
    copies = tuple(map(device.put, arrays))
    device.run(for_each, function, copies, items=items)
    for i in range(items):
        function(i, *arrays)
    for k, (copy, array) in enumerate(zip(copies, arrays)):
        device.expect(copy, array, f"array {k} of {function.__name__}")


def for_each(function, arrays):
    function(ki.get_global_id().x, *arrays)


def store(row, *values):
    for k, value in enumerate(values):
        row[k] = value


def attributes(i, out, a, scalar, empty, deep):
    store(
        out[i],
        len(a),
        a.ndim,
        a.size,
        a.shape[1],
        a.shape[-1],
        a.shape[i % 3],
        len(a.shape),
        a.dtype.itemsize,
    )
    store(out[i, 8:], scalar[()], scalar.ndim, scalar.size, empty.size, len(empty), empty.shape[1])
    store(out[i, 14:], deep[1, 0, i % 3, 1, -1, 0], deep[(1, 1, 2, 0, i % 2, 0)], deep.flat[i * 7], deep.size)


def test_attributes_and_ranks_from_0_to_6(device):
    arrays = (
        sample((3, 4, 5), np.int16),
        np.array(7),
        np.zeros((0, 6), np.int8),
        sample((2, 2, 3, 2, 2, 1), int),
    )
    run_on_both(device, attributes, 6, unwritten((6, 18), np.int64), *arrays)


def views(i, out, a):
    plane, j = a[i % 3], i % 4
    store(
        out[i], plane[j][2], plane[:, 1][j], a[:, j, -1][1], a[..., j][2, 3], plane.T[4, j], plane[None].ndim
    )
    store(out[i, 6:], a[1:, ::-1, ::2][1, j, -1], plane[j, j:][0], plane[j, ::-2][1], plane[::-1][::-1][j, 0])
    store(out[i, 10:], plane.flat[i], plane.T.flat[i], a[:, ::2, 1:].flat[-1 - i], plane[:, 1:].size)
    store(out[i, 14:], plane[j].sum(), plane[:, j].max(), a[np.uint8(1), np.int16(j), np.uint64(2)])


@pytest.mark.quick
def test_views_made_inside_a_kernel(device):
    run_on_both(device, views, 12, unwritten((12, 17), np.int64), sample((3, 4, 5), np.int64))


def slices(i, out, a, bounds):
    start, stop, step = bounds[i]
    for k, part in enumerate((a[start:stop:step], a[start:stop], a[start::step], a[:stop:step], a[start:])):
        out[i, k, 0] = len(part)
        out[i, k, 1] = part[0] * 100 + part[-1] if len(part) else -1


def test_slices_clamp_as_in_python(device):
    ends = (-12, -7, -2, 0, 3, 7, 12)
    bounds = np.array([(start, stop, step) for start in ends for stop in ends for step in (1, 3, -1, -2)])
    run_on_both(device, slices, len(bounds), unwritten((len(bounds), 5, 2), np.int64), np.arange(7), bounds)


def writes_through_views(i, a, b, wide, source):
    row = a[i]
    row[0] = i
    row[1:3] = -1
    row[3:][::-1][0] += 1000
    a[i].flat[3] *= 2
    b.T[i] = source[i, :4]
    wide[i] = source[i]
    wide[i, :50] += source[i, 50:]
    wide[i, 1:] = wide[i, :-1]
    wide[i, ::-1] = wide[i]


def test_writes_and_row_copies_of_any_length(device):
    arrays = [
        sample(shape, np.int32, seed) for seed, shape in enumerate([(5, 6), (4, 5), (5, 100), (5, 100)])
    ]
    run_on_both(device, writes_through_views, 5, *arrays)


def chosen_at_run_time(i, out, a, b):
    src, dst = (a, b) if i % 2 else (b, a)
    for _ in range(i % 3):
        src, dst = dst, src
    dst[i] += src[i]
    window = out[i]
    while len(window) > i % 4 + 1:
        window = window[1:]
    window[0] = (a, b)[i % 2][i]


def test_arrays_chosen_at_run_time(device):
    run_on_both(device, chosen_at_run_time, 13, np.zeros((13, 5), int), sample(13, int), sample(13, int, 1))


def through_two_names(a, b: ki.Const, out):
    i = ki.get_global_id().x
    before = b[i]
    a[i] = before + 1
    total = 0
    for _ in range(3):
        total += b[i]
        a[i] += 1
    out[i] = total - before


@pytest.mark.quick
def test_arguments_may_alias_even_if_const(device):
    x = sample(40, np.int64)
    a, out = device.put(x), device.output(40)
    device.run(through_two_names, a, device.put(x), out, items=40)
    device.expect(out, 2 * x, "the result for distinct arrays")
    a = device.put(x)
    device.run(through_two_names, a, a, out, items=40)
    device.expect(out, 2 * x + 6, "the result for one array passed twice")


def running_total(dst, src):
    for k in range(len(dst)):
        dst[k] += src[k]


def test_overlapping_views_see_each_others_writes(device):
    x = sample(41, np.int32)
    a = device.put(x)
    device.run(running_total, a[1:], a[:-1])
    device.expect(a, np.cumsum(x))


def interleave(i, small, flags):
    if i % 3:
        small[i] = i
        flags[i] = i % 2


def test_a_narrow_store_leaves_its_neighbours_alone(device):
    run_on_both(device, interleave, 101, sample(101, np.uint8), sample(101, bool))
