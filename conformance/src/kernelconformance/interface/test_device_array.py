"""The array class of the backends whose memory is not the host's."""

import copy
import pickle

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same
from .._values import sample

pytestmark = pytest.mark.needs("device_arrays")

X = sample((4, 5, 6), np.int32)
VIEWS = {
    "whole": lambda a: a[...],
    "plane": lambda a: a[-2],
    "column": lambda a: a[:, 1, 2],
    "stepped": lambda a: a[::-1, 1::2, 5:0:-2],
    "new-axis": lambda a: a[None, ..., 3],
    "clamped": lambda a: a[2:99, -99:2],
    "transposed": lambda a: a.T,
    "permuted": lambda a: a.transpose(np.array([1, -1, 0])),
    "reshaped": lambda a: a.reshape(2, -1),
    "reshaped-view": lambda a: a[:, :, ::2].reshape(20, 3),
    "zero-d": lambda a: a[1, 2, 3, ...],
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_are_numpys(device, name):
    parent, expected = device.put(X), X.copy()
    view, wanted = VIEWS[name](parent), VIEWS[name](expected)
    for attribute in ("shape", "ndim", "size", "dtype", "strides"):
        assert getattr(view, attribute) == getattr(wanted, attribute), attribute
    device.expect(view, wanted)
    view.fill(-1)
    wanted.fill(-1)
    device.expect(parent, expected, "the parent")


def test_a_reshape_that_needs_a_copy_makes_one(device):
    device.expect(device.put(X).T.reshape(-1), X.T.reshape(-1))
    with pytest.raises(ValueError, match="reshape"):
        device.put(X).reshape(7, -1)


@pytest.mark.quick
def test_len_and_item(device):
    array = device.put(X)
    assert (len(array), len(array.T)) == (4, 6)
    assert (array.item(1, 2, 3), array.item(-1), array[1:2, 2, 3].item()) == (
        X[1, 2, 3],
        X.item(-1),
        X[1, 2, 3],
    )
    assert type(array.item(0)) is int
    assert (int(array[1, 2, 3, ...]), float(array[0, 0, 0, ...])) == (X[1, 2, 3], X[0, 0, 0])
    with pytest.raises(ValueError, match="size 1"):
        array.item()
    with pytest.raises(ValueError, match="3 axes"):
        array[:, :, :1].item(1, 2)
    with pytest.raises(TypeError, match="0-d"):
        float(array)


@pytest.mark.parametrize(
    "duplicate",
    [lambda a: a.copy(), copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_a_copy_is_independent(device, duplicate):
    array = device.put(X)
    other = duplicate(array[1:])
    array.fill(0)
    assert ki.get_backend(other) is device.backend
    assert_same(ki.to_numpy(other), X[1:])


RECORDS = np.array([(1, 2.5, (3, 4)), (5, 6.5, (7, 8))], [("a", "u1"), ("b", "f4"), ("c", "i2", 2)])


def test_a_copy_into_some_fields_leaves_the_others(device):
    host = RECORDS.copy()
    ki.copyto(host[["a", "c"]], ki.zeros(device.backend, 2, host[["a", "c"]].dtype))
    assert host["b"].tolist() == [2.5, 6.5] and not host["a"].any() and not host["c"].any()


def test_records_are_converted_field_by_field(device):
    wider = np.dtype([("p", "i4"), ("q", "f4"), ("r", "i4", 2)], align=True)
    out = device.zeros(2, wider)
    ki.copyto(out, device.put(RECORDS)[::-1])
    device.expect(out, RECORDS[::-1].astype(wider))


def test_unsafe_free_reaches_into_structures(device):
    array = ki.zeros(device.backend, 2, np.int32)
    ki.unsafe_free((1, (array, array)))
    with pytest.raises(ValueError, match="unsafe_free"):
        ki.to_numpy(array)


def test_the_host_cannot_read_it_by_accident(device):
    array = device.put(X)
    for attempt in (lambda: array[1, 2, 3], lambda: np.asarray(array), lambda: list(array[0, 0])):
        with pytest.raises(TypeError, match="to_numpy"):
            attempt()
    with pytest.raises(ValueError, match="ambiguous"):
        bool(array)
    with pytest.raises(IndexError):
        array[4]


def test_repr_shows_the_contents_and_the_backend(device):
    text = repr(device.put(np.int32([11, 22, 33])))
    assert "[11, 22, 33]" in text and "int32" in text and device.backend.name in text
