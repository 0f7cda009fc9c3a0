"""`ki.launch` and `ki.compile`: hardware ids, sizes, and launches that are refused."""

import itertools

import numpy as np
import pytest

import kernelinterface as ki

from .._values import sample


def vadd(c, a, b):
    i = ki.get_global_id().x
    if i < len(c):
        c[i] = a[i] + b[i]


def operands(device, n, dtype=np.float32):
    a, b = sample(n, dtype, 1), sample(n, dtype, 2)
    return (device.output(n, dtype), device.put(a), device.put(b)), a + b


@pytest.mark.quick
@pytest.mark.parametrize("n", [1, 7, 64, 257, 1000])
def test_vector_add(device, n):
    args, expected = operands(device, n)
    ki.launch(device.backend, vadd, *args, ndrange=n)
    device.expect(args[0], expected)


def test_a_compiled_kernel_takes_other_arrays_sizes_and_types(device):
    kernel = ki.compile(device.backend, vadd, *operands(device, 5)[0])
    for n, dtype in [(5, np.float32), (300, np.float32), (33, np.int32), (6, np.float32)]:
        args, expected = operands(device, n, dtype)
        kernel(*args, ndrange=n)
        device.expect(args[0], expected)


def test_compile_runs_nothing(device):
    out = device.zeros(8, np.float32)
    ki.compile(device.backend, vadd, out, *operands(device, 8)[0][1:], ndrange=8)
    device.expect(out, np.zeros(8))


def record_ids(out):
    x, y, z = ki.get_global_id()
    queries = (
        ki.get_global_id(),
        ki.get_local_id(),
        ki.get_group_id(),
        ki.get_global_size(),
        ki.get_local_size(),
        ki.get_num_groups(),
    )
    for k, found in enumerate(queries):
        out[z, y, x, k, 0] = found.x
        out[z, y, x, k, 1] = found.y
        out[z, y, x, k, 2] = found.z


def expected_ids(extents, group):
    counts = -(-np.array(extents) // group)
    ids = [np.array(zyx[::-1]) for zyx in itertools.product(*map(range, extents[::-1]))]
    rows = [(at, at % group, at // group, extents, group, counts) for at in ids]
    return np.reshape(rows, (*extents[::-1], 6, 3))


@pytest.mark.parametrize(
    ("sizes", "extents", "group"),
    [
        ({"ndrange": 10, "workgroupsize": 4}, (12, 1, 1), (4, 1, 1)),
        ({"numgroups": 5, "workgroupsize": 4}, (20, 1, 1), (4, 1, 1)),
        ({"numgroups": 3}, (3, 1, 1), (1, 1, 1)),
        ({"ndrange": (9, 4), "workgroupsize": (4, 3)}, (12, 6, 1), (4, 3, 1)),
        pytest.param(
            {"ndrange": (9, 4, 3), "workgroupsize": (4, 3, 2)}, (12, 6, 4), (4, 3, 2), marks=pytest.mark.quick
        ),
        ({"numgroups": (1, 2, 3), "workgroupsize": (4, 3, 2)}, (4, 6, 6), (4, 3, 2)),
    ],
    ids=["1d", "1d-numgroups", "groups-of-one", "2d", "3d", "3d-numgroups"],
)
def test_ids_are_x_first_and_sizes_round_up(device, sizes, extents, group):
    out = device.output((*extents[::-1], 6, 3))
    ki.launch(device.backend, record_ids, out, **sizes)
    device.expect(out, expected_ids(extents, group), "[z, y, x, query, axis]")


def test_an_automatic_group_is_consistent(device):
    group = device.backend.choose_group(ki.Dim3(5, 3, 1))
    extents = tuple(-(-extent // size) * size for extent, size in zip((5, 3, 1), group))
    assert group.z == 1
    out = device.output((*extents[::-1], 6, 3))
    ki.launch(device.backend, record_ids, out, ndrange=(5, 3))
    device.expect(out, expected_ids(extents, group), "[z, y, x, query, axis]")


def count_visits(visits):
    x, y, z = ki.get_global_id()
    visits[z, y, x] += 1


@pytest.mark.quick
@pytest.mark.parametrize("group", [None, (8, 2, 2)], ids=["automatic", "given"])
@pytest.mark.parametrize("extents", [(1, 1, 1), (33, 3, 1), (7, 5, 3), (1, 1, 19), (130, 2, 2)], ids=str)
def test_exactly_the_items_within_the_extents_run(device, extents, group):
    visits = device.zeros((20, 6, 140), np.int32)
    device.run(count_visits, visits, items=extents, group=group)
    expected = np.zeros(visits.shape)
    expected[: extents[2], : extents[1], : extents[0]] = 1
    device.expect(visits, expected)


@pytest.mark.parametrize(
    "sizes",
    [{"ndrange": 0}, {"numgroups": 0}, {"ndrange": (5, 0, 2)}, {"ndrange": 0, "workgroupsize": 4}],
    ids=str,
)
def test_an_empty_launch_does_nothing(device, sizes):
    visits = device.zeros((2, 2, 8), np.int32)
    ki.launch(device.backend, count_visits, visits, **sizes)
    ki.launch(device.backend, count_visits, visits, wait_on=[ki.record_event(device.backend)], **sizes)
    assert not device.get(visits).any()


@pytest.mark.parametrize(
    ("sizes", "error", "word"),
    [
        ({}, ValueError, "ndrange"),
        ({"ndrange": 4, "numgroups": 1}, ValueError, "numgroups"),
        ({"ndrange": -1}, ValueError, "ndrange"),
        ({"numgroups": -1}, ValueError, "numgroups"),
        ({"ndrange": 4.0}, TypeError, "ndrange"),
        ({"ndrange": True}, TypeError, "ndrange"),
        ({"ndrange": ()}, ValueError, "axes"),
        ({"ndrange": (1, 1, 1, 1)}, ValueError, "axes"),
        ({"ndrange": (2**40, 2**40)}, ValueError, "items"),
        ({"ndrange": 4, "workgroupsize": 0}, ValueError, "workgroupsize"),
        ({"ndrange": 4, "workgroupsize": 2**30}, ValueError, "workgroupsize"),
        ({"ndrange": 4, "global_size": (4,)}, TypeError, "global_size"),
        ({"ndrange": 4, "local_size": (4,)}, TypeError, "local_size"),
        ({"ndrange": 4, "no_such_option": 1}, TypeError, "no_such_option"),
        ({"ndrange": 4, "wait_on": [1]}, TypeError, "wait_on"),
        ({"ndrange": 4, "sub_group_size": 3}, ValueError, "sub_group_size"),
    ],
    ids=str,
)
def test_a_bad_launch_is_refused_before_it_runs(device, sizes, error, word):
    visits = device.zeros((2, 2, 8), np.int32)
    with pytest.raises(error, match=word):
        ki.launch(device.backend, count_visits, visits, **sizes)
    assert not device.get(visits).any()


def read_context(out):
    scale, table = ki.get_context()
    i = ki.get_global_id().x
    out[i] = scale * table[i] + ki.get_capabilities().max_group_size


def is_odd():
    return ki.get_global_id().x % 2 == 1


def test_the_geometry_carries_a_context_and_further_padding(device):
    backend, table = device.backend, sample(9, np.int64)
    plain = ki.make_geometry(backend, (9,), None, run_padding=False)
    for scale in (3, -5):
        out = device.zeros(9)
        geometry = plain._replace(context=(scale, device.put(table)), is_padding=is_odd, padded=True)
        ki.CompiledKernel(backend, read_context, ki.Options()).run((out,), geometry)
        device.expect(out, (scale * table + backend.capabilities.max_group_size) * (np.arange(9) % 2 == 0))


def test_inspect_gives_text(device):
    kernel = ki.compile(device.backend, vadd, *operands(device, 5)[0])
    assert kernel.inspect(stage="ir").strip()
    for stage in ("llvm", "native"):
        try:
            assert kernel.inspect(stage=stage).strip()
        except ValueError as error:  # A backend need not have every stage.
            assert str(error)
    with pytest.raises(ValueError, match="stage"):
        kernel.inspect(stage="assembly")


def test_intrinsics_raise_on_the_host():
    for intrinsic in (f for f in vars(ki).values() if getattr(f, "__module__", "") == ki.barrier.__module__):
        with pytest.raises(RuntimeError, match=intrinsic.__name__):
            intrinsic()
