"""Making, moving and copying arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same
from .._values import NUMBERS, sample

SHAPES = [(), 0, 5, (3, 0, 2), (2, 3, 7)]


@pytest.mark.quick
@pytest.mark.parametrize("dtype", NUMBERS)
def test_new_arrays(backend, dtype):
    for shape in SHAPES:
        for make, expected in [(ki.zeros, np.zeros(shape, dtype)), (ki.ones, np.ones(shape, dtype))]:
            array = make(backend, shape, dtype)
            assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
            assert_same(ki.to_numpy(array), expected, f"{make.__name__}({shape})")


def test_defaults_and_similar(backend):
    array = ki.allocate(backend, (2, 3))
    assert array.dtype == np.float64
    assert isinstance(array, np.ndarray if backend.capabilities.host_arrays else ki.DeviceArray)
    other = ki.similar(array.T)
    assert (other.shape, other.dtype, type(other)) == ((3, 2), array.dtype, type(array))
    assert not ki.layouts.may_overlap(array, other)


@pytest.mark.needs("device_arrays")
def test_an_array_knows_its_backend(backend):
    array = ki.zeros(backend, 4, np.int32)
    for holder in (array, array[1:], (1, array), ki.similar(array)):
        assert ki.get_backend(holder) is backend


def test_reused_memory_is_zeroed_and_live_memory_is_not_reused(backend):
    kept = []
    for k in range(20):
        ki.ones(backend, 1000, np.int32)
        assert not ki.to_numpy(ki.zeros(backend, 1000, np.int32)).any()
        kept.append(ki.asarray(backend, np.full(1000, k, np.int32), copy=True)[10:])
    assert_same(ki.to_numpy(tuple(kept)), np.repeat(np.arange(20), 990).reshape(20, -1))


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [(-1, int, ValueError), (2.0, int, TypeError), (2, object, TypeError), (2, "U3", TypeError)],
    ids=["negative", "float", "object", "string"],
)
def test_a_bad_allocation(backend, shape, dtype, error):
    with pytest.raises(error):
        ki.allocate(backend, shape, dtype)


@pytest.mark.quick
@pytest.mark.parametrize("nbytes", [2**58, 2**70], ids=["2**58", "2**70"])
def test_too_large_an_allocation_is_a_memory_error(backend, nbytes):
    with pytest.raises(MemoryError):
        ki.allocate(backend, nbytes, np.uint8)
    assert ki.to_numpy(ki.ones(backend, 2, np.int32)).tolist() == [1, 1]


@pytest.mark.quick
@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_round_trip(backend, dtype):
    x = sample((5, 7), dtype)
    for host in (x, x.T, x[::-1, 1::2], x[:0], x[1, 2, ...], np.broadcast_to(x[0], (2, 7))):
        back = ki.to_numpy(ki.asarray(backend, host))
        assert back.dtype == host.dtype
        assert_same(back, host)


def test_copies_are_made_only_when_needed_or_asked_for(backend):
    array = ki.asarray(backend, np.arange(4))
    assert ki.asarray(backend, array) is array
    assert ki.asarray(backend, array, copy=False) is array
    copy, host = ki.asarray(backend, array, copy=True), ki.to_numpy(array, copy=True)
    array.fill(9)
    assert ki.to_numpy(copy).tolist() == host.tolist() == [0, 1, 2, 3]
    assert ki.to_numpy(host) is host
    if backend.capabilities.host_arrays:
        assert ki.asarray(backend, host) is host
    else:
        with pytest.raises(ValueError, match="copy"):
            ki.asarray(backend, host, copy=False)


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclass(frozen=True)
class State:
    pair: Pair
    name: str
    step: float


def test_structures_move_whole(backend):
    x, y = np.arange(3), np.ones((2, 2), np.float32)
    moved = ki.asarray(backend, (State(Pair(x, y), "ocean", np.float32(0.5)), x, None))
    assert type(moved[0].step) is np.float32
    assert isinstance(moved[0].pair.second, type(ki.allocate(backend, 1)))
    assert moved[0].pair.first is moved[1]
    state, again, none = ki.to_numpy(moved)
    assert (type(state), type(state.pair), state.name, state.step, none) == (State, Pair, "ocean", 0.5, None)
    assert_same(state.pair.second, y)
    assert_same(again, x)


def test_a_structure_that_contains_itself_is_refused(backend):
    state = State(Pair(np.ones(2), None), "ocean", 0.5)
    object.__setattr__(state, "pair", Pair(np.ones(2), state))
    for call in (ki.get_backend, lambda x: ki.asarray(backend, x)):
        with pytest.raises(TypeError, match="State contains itself"):
            call(state)


REGIONS = {
    "whole": (np.s_[:], np.s_[:]),
    "rows": (np.s_[1:3], np.s_[4:6]),
    "columns": (np.s_[:, 1], np.s_[:, 4]),
    "reversed": (np.s_[::-1, ::2], np.s_[:, 3:]),
    "empty": (np.s_[:0], np.s_[6:]),
}


@pytest.mark.quick
@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("direction", ["to-device", "to-host", "on-device"])
def test_copyto(device, direction, region):
    into, out_of = REGIONS[region]
    expected, source = sample((6, 6), np.int32), sample((6, 6), np.int32, 1)
    dst = expected.copy() if direction == "to-host" else device.put(expected)
    ki.copyto(dst[into], (source if direction == "to-device" else device.put(source))[out_of])
    expected[into] = source[out_of]
    device.expect(dst, expected)


@pytest.mark.quick
def test_copies_of_a_few_bytes_stay_within_their_views(device):
    expected = np.arange(1, 42, dtype=np.uint8)
    array = device.put(expected)
    for region in np.s_[1:6], np.s_[10:11], np.s_[16:35]:
        expected[region] += 100
        ki.copyto(array[region], expected[region])
    device.expect(array, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.complex128])
def test_strided_copies_of_any_rank_and_size(device, dtype):
    x = sample((2, 3, 2, 3, 2), dtype)
    out = device.output(x.shape, dtype)
    ki.copyto(out, device.put(x).T)
    device.expect(out, x.T)


def test_overlapping_copies_act_as_if_buffered(device):
    expected = np.arange(300, dtype=np.int32)
    array = device.put(expected)
    for into, out_of in [(np.s_[1:], np.s_[:-1]), (np.s_[:-7], np.s_[7:]), (np.s_[:], np.s_[::-1])]:
        ki.copyto(array[into], array[out_of])
        expected[into] = expected[out_of].copy()
        device.expect(array, expected)


def test_copyto_refuses_other_shapes_and_lossy_kinds(device):
    out = device.zeros((2, 3), np.int32)
    for shape in [(3, 2), (6,), (3,), (2, 4)]:
        with pytest.raises(ValueError, match="shape"):
            ki.copyto(out, np.ones(shape, np.int32))
    with pytest.raises(TypeError):
        ki.copyto(out, np.ones((2, 3), np.float32))
    device.expect(out, np.zeros((2, 3)))
    ki.copyto(out, device.put(np.full((2, 3), -7, np.int8)))
    device.expect(out, np.full((2, 3), -7))


@pytest.mark.quick
@pytest.mark.parametrize("dtype", NUMBERS)
def test_fill_stays_within_its_view(device, dtype):
    expected = sample(41, dtype)
    array = device.put(expected)
    for region, value in [(np.s_[1:-3], 7), (np.s_[5:6], 0), (np.s_[9:9], 1)]:
        array[region].fill(value)
        expected[region] = value
    device.expect(array, expected)


def test_fill_follows_strides(device):
    expected = sample((5, 6), np.float32)
    array = device.put(expected)
    array[::2, ::-3].fill(-0.0)
    expected[::2, ::-3] = -0.0
    device.expect(array, expected)


def double(x):
    x[ki.get_global_id().x] *= 2


@pytest.mark.parametrize("memory", ["unified", "pinned"])
def test_memory_that_the_host_can_address(device, memory):
    if not getattr(device.capabilities, f"{memory}_memory"):
        with pytest.raises(ValueError, match=memory):
            ki.allocate(device.backend, 4, np.int32, memory=memory)
        return
    array = ki.zeros(device.backend, 4, np.int32, memory=memory)
    ki.to_numpy(array[1:], copy=False)[:] = [1, 2, 3]
    device.run(double, array, items=4)
    assert ki.to_numpy(array, copy=False).tolist() == [0, 2, 4, 6]
