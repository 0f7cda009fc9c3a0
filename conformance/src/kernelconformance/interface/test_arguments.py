"""What a launch accepts as an argument, and what it refuses before any memory is touched."""

import array

import numpy as np
import pytest

import kernelinterface as ki

from .._values import NUMBERS, edges, sample


def store_each(outs, values):
    for k in ki.unroll(range(len(outs))):
        outs[k][0] = values[k]


@pytest.mark.quick
def test_numpy_scalars_arrive_exactly(device):
    dtypes = device.supported(*NUMBERS)
    outs = tuple(device.output(1, dtype) for dtype in dtypes)
    for k in range(13):
        values = [t.type(k - 0.1j) if t.kind == "c" else np.resize(edges(t), 13)[k] for t in dtypes]
        device.run(store_each, outs, tuple(values))
        for out, value in zip(outs, values):
            device.expect(out, [value], str(value.dtype))


def test_python_numbers_arrive_exactly(device):
    outs = tuple(device.output(1, dtype) for dtype in (bool, np.int64, np.float64, np.complex128))
    for values in [(True, 1, 0.1, 0.1j), (False, 2**63 - 1, -0.0, 2 + 0j), (True, -(2**63), 1e-310, -1e300j)]:
        device.run(store_each, outs, values)
        for out, value in zip(outs, values):
            device.expect(out, [value], type(value).__name__)


def add_to(out, x, amount):
    i = ki.get_global_id().x
    out[i] = x[i] + amount


def test_an_argument_of_another_type_gets_its_own_version(device):
    x, out = np.uint8([250, 3]), device.output(2)
    for amount in (10, np.int32(10), True, 10):
        device.run(add_to, out, device.put(x), amount, items=2)
        device.expect(out, x + amount, f"the sum with {amount!r}")


@pytest.mark.parametrize("count", [0, 2, 4])
def test_a_wrong_number_of_arguments(device, count):
    out = device.zeros(2)
    device.run(add_to, out, out, 0, items=2)
    with pytest.raises(TypeError, match="argument"):
        device.run(add_to, *(out, out, 1, 1)[:count], items=2)
    device.expect(out, [0, 0])


@pytest.mark.parametrize(
    "value",
    [
        [1, 2],
        {1, 2},
        object(),
        np.array(["a", "b"]),
        np.array([None, 1]),
        np.zeros(2, ">i4"),
        np.zeros(2, ">M8[s]"),
    ],
    ids=["list", "set", "object", "strings", "objects", "big-endian", "big-endian dates"],
)
def test_an_unsupported_argument(device, value):
    out = device.zeros(2)
    with pytest.raises(TypeError, match=r"\bx\b"):
        device.run(add_to, out, value, 1, items=2)
    device.expect(out, [0, 0])


@pytest.mark.parametrize(
    "value",
    [np.array([1, 2], ">i4"), np.array([1, 2], np.int32).view(np.recarray), array.array("i", [1, 2])],
    ids=["big-endian", "subclass", "buffer"],
)
def test_asarray_gives_what_a_launch_takes(device, value):
    moved, out = ki.asarray(device.backend, value), device.zeros(2)
    assert type(moved) is type(out) and moved.dtype == np.int32
    device.run(add_to, out, moved, 1, items=2)
    device.expect(out, [2, 3])


def test_what_cannot_be_moved_is_not_passed_back_as_if_it_had_been(device):
    x = device.zeros(2)
    with pytest.raises(TypeError, match="dict"):
        ki.asarray(device.backend, {"x": np.ones(2)})
    with pytest.raises(TypeError, match="list"):
        ki.to_numpy([x, x])
    with pytest.raises(TypeError, match="astype"):
        ki.asarray(device.backend, x, np.float32)


def test_an_int_past_64_bits_is_never_truncated(device):
    out = device.zeros(2)
    device.run(add_to, out, out, 0, items=2)
    with device.raises(OverflowError):
        device.run(add_to, out, out, 2**64 + 1, items=2)
    device.expect(out, [0, 0])


def read_only(array):
    if isinstance(array, ki.DeviceArray):
        return array.restride(array.shape, array.strides, writeable=False)
    return np.broadcast_to(array, array.shape)


def test_a_read_only_array_can_be_read_but_not_written(device):
    x, out = device.put([1, 2]), device.zeros(2)
    device.run(add_to, out, x, 1, items=2)
    device.run(add_to, out, read_only(x), 2, items=2)
    with pytest.raises(ValueError, match="read-only"):
        device.run(add_to, read_only(out), x, 3, items=2)
    device.expect(out, [3, 4])


@pytest.mark.quick
@pytest.mark.needs("device_arrays")
def test_a_host_array_is_never_copied_silently(device):
    out = device.zeros(2)
    device.run(add_to, out, out, 0, items=2)
    with pytest.raises(TypeError, match="asarray"):
        device.run(add_to, out, np.ones(2, np.int64), 1, items=2)
    device.expect(out, [0, 0])


class Elsewhere(ki.Backend):
    """A device that holds nothing."""

    name, capabilities = "elsewhere", ki.Capabilities()
    allocate = copy = compile = launch = synchronize = lambda *args: object()


def test_an_array_of_another_backend_or_device_is_refused(device):
    out = device.zeros(2)
    device.run(add_to, out, out, 0, items=2)
    for other in [Elsewhere(), *device.backend.devices()[:2]]:
        if other is not device.backend:
            with pytest.raises(TypeError, match=other.name):
                device.run(add_to, out, ki.allocate(other, 2, np.int64), 1, items=2)


class Foreign:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_a_dlpack_array_is_used_in_place_or_refused(device):
    x = sample(8, np.int64)
    out = device.zeros(8)
    if hasattr(out, "__dlpack__") and out.__dlpack_device__()[0] in device.backend.dlpack_device_types:
        device.run(add_to, Foreign(out), Foreign(device.put(x)[::-1]), 1, items=8)
        device.expect(out, x[::-1] + 1)
    if not device.capabilities.host_arrays:
        with pytest.raises(TypeError):
            device.run(add_to, out, Foreign(x), 1, items=8)


@pytest.mark.needs("device_arrays")
def test_access_limits_kernels_but_not_copies(device):
    source, sink = (ki.allocate(device.backend, 2, np.int64, access=access) for access in ("read", "write"))
    ki.copyto(source, np.array([1, 2]))
    device.run(add_to, sink, source, 1, items=2)
    device.expect(sink, [2, 3])
    for args in [(source, source), (sink, sink)]:
        with pytest.raises(ValueError, match="read|write"):
            device.run(add_to, *args, 1, items=2)


@pytest.mark.needs("device_arrays")
def test_a_freed_array_is_refused_but_queued_work_finishes(device):
    x, out = ki.asarray(device.backend, np.array([1, 2])), device.zeros(2)
    view = x[:]
    ki.launch(device.backend, add_to, out, x, 1, numgroups=2)
    ki.unsafe_free(x)
    ki.zeros(device.backend, 2, np.int64)
    with pytest.raises(ValueError, match="free"):
        ki.launch(device.backend, add_to, out, view, 5, numgroups=2)
    device.expect(out, [2, 3])
