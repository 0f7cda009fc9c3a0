"""Promotion, weak Python numbers, casts and stores."""

import math

import numpy as np
import pytest

import kernelinterface as ki

from .._tables import Table, check
from .._values import FLOATS, INTEGERS, NUMBERS, bfloat16, edges, pairs


def mixed(a, b):
    return (a + b, a * b, a < b)


MIXTURES = [
    (np.int8, np.uint8),
    (np.int16, np.uint32),
    (np.uint8, np.uint64),
    (np.int32, np.int64),
    (np.uint32, np.int32),
    (np.bool_, np.int8),
    (np.bool_, np.float32),
    (np.int16, np.float32),
    (np.int32, np.float32),
    (np.int64, np.float32),
    (np.uint64, np.float64),
    (np.uint8, np.float16),
    (np.int16, np.float16),
    (np.float16, np.float32),
    (np.int8, bfloat16),
    (np.float16, bfloat16),
    (np.float32, np.float64),
]


def test_promotion_is_numpys(device):
    check(device, *(Table(mixed, *pairs(edges(a)[:7], edges(b)[:7])) for a, b in MIXTURES))


def with_complex(a, z):
    return (a + z, a * 1j, z * 0.5)


def true_division(a, b):
    return (a / b, a / 2, int(a) / 8, a * 0.5)


def test_promotion_to_floats_and_complex(device):
    z = np.complex64([1 + 2j, -0.5j])
    check(
        device,
        *(Table(with_complex, dtype([3, 5]), z, ulps=2) for dtype in (np.float32, np.int8, np.float64)),
        *(Table(true_division, *pairs(dtype([0, 1, 7, 100]))) for dtype in (np.uint8, np.int32, np.int64)),
    )


def weak_with_floats(x, n):
    return (0.5 * x, x + 1, x * int(n), 2 - x, x * 0.1, x + True, x < 0.1, x == 0.1)


def weak_with_integers(a, n):
    return (a + 1, 3 * a, a - int(n), a // int(n), a & 0x7F, a << int(n), a + True)


@pytest.mark.quick
def test_python_numbers_are_weak(device):
    n = np.int64([1, 2, 3, 4])
    check(
        device,
        *(Table(weak_with_floats, np.array([0.1, 3.3, -7, 0], dtype), n) for dtype in FLOATS),
        *(Table(weak_with_integers, np.array([0, 127, 100, 9], dtype), n) for dtype in INTEGERS),
    )


def scale(out, typed, x, factor, count):
    i = ki.get_global_id().x
    product = factor * x[i] + count + i
    out[i] = product
    typed[i] = isinstance(product, np.float32)


def test_arguments_and_indices_are_weak(device):
    x = np.float32([0.1, 3.3, -7.7, 1e-3])
    out, typed = device.output(4, np.float32), device.output(4, bool)
    device.run(scale, out, typed, device.put(x), 0.3, 2, items=4)
    device.expect(out, [0.3 * value + 2 + i for i, value in enumerate(x)])
    device.expect(typed, [True] * 4)


def store_constants(out, argument):
    out[0] = 0.3
    out[1] = argument
    out[2] = 0.1 + 0.2
    out[3] = math.pi


def test_a_python_float_stored_in_float64_is_exact(device):
    out = device.output(4, np.float64)
    device.run(store_constants, out, 0.3)
    device.expect(out, [0.3, 0.3, 0.1 + 0.2, math.pi])


def saturated(value, dtype):
    info = np.iinfo(dtype)
    return dtype(0 if np.isnan(value) else int(max(info.min, min(info.max, float(value)))))


def casts_to(dtypes):
    def casts(a):
        return tuple(dtype(a) for dtype in dtypes)

    def on_the_host(a):
        saturates = ki.dtype_kind(a.dtype) == "f"
        return tuple(saturated(a, t) if saturates and t in INTEGERS else a.astype(t) for t in dtypes)

    return {"function": casts, "oracle": on_the_host, "names": [f"to {t.__name__}" for t in dtypes]}


def cast_operands(dtype):
    if ki.dtype_kind(np.dtype(dtype)) != "f":
        return np.append(edges(dtype), np.array([2**24 + 1, 2**53 + 2**29 + 1]).astype(dtype))
    near_limits = [
        sign * 2.0**bits + step for sign in (1, -1) for bits in (7, 8, 31, 32, 63, 64) for step in (-1, 0)
    ]
    with np.errstate(over="ignore"):
        return np.append(edges(dtype), np.array([-0.9, 255.9, 3e9, 1e19, *near_limits]).astype(dtype))


@pytest.mark.parametrize(
    "sources",
    [(np.bool_, *INTEGERS), pytest.param(FLOATS, marks=pytest.mark.quick)],
    ids=["integers", "floats"],
)
def test_casts_wrap_truncate_and_saturate(device, sources):
    casts = casts_to(tuple(dtype.type for dtype in device.supported(np.bool_, *INTEGERS, *FLOATS)))
    function = casts.pop("function")
    check(device, *(Table(function, cast_operands(dtype), **casts) for dtype in sources))


def python_casts(a):
    return (int(a), bool(a), float(a), complex(a), np.uint8(int(a)), np.int8(int(a) * 100), a.item())


def wrapping_casts(a):
    narrowed = (np.int64(int(a)).astype(np.uint8), np.int64(int(a) * 100).astype(np.int8))
    return (int(a), bool(a), float(a), complex(a), *narrowed, a.item())


def test_conversion_to_and_from_python_numbers(device):
    columns = (edges(bool), np.int16([-300, 0, 255, 256]), np.uint32([3e9]), np.float32([-2.7, 0.5, 300.9]))
    check(device, *(Table(python_casts, column, oracle=wrapping_casts) for column in columns))


def copy_each(destinations, sources):
    i = ki.get_global_id().x
    for k in ki.unroll(range(len(sources))):
        destinations[k][i] = sources[k][i]


STORES = [
    (np.int32([-1, 5, -(2**31)]), np.int64([-1, 5, -(2**31)])),
    (np.uint8([200, 255, 0]), np.float64([200, 255, 0])),
    (np.uint8([200, 255, 0]), np.int32([200, 255, 0])),
    (np.int64([255, 0, 128]), np.uint8([255, 0, 128])),
    (np.int64([2**63 - 1, 0, 1]), np.uint64([2**63 - 1, 0, 1])),
    (np.uint64([2**64 - 1, 2**63, 1]), np.float32([2.0**64, 2.0**63, 1])),
    (np.float32([3e9, 0.9, -0.9]), np.uint32([3_000_000_000, 0, 0])),
    (np.float64([-128.9, 127.9, -2.5]), np.int8([-128, 127, -2])),
    (np.float32([0.5, np.nan, -0.0]), np.array([True, True, False])),
    (np.int32([256, 0, -1]), np.array([True, False, True])),
    (np.array([True, False, True]), np.float32([1, 0, 1])),
    (np.float64([0.1, 1e300, 1e-30]), np.float32([0.1, np.inf, 1e-30])),
    (np.float32([0.1, 1e5, -2]), np.float16([0.1, np.inf, -2])),
    (np.float32([0.1, 1, -2]), np.complex64([0.1, 1, -2])),
    (np.complex128([0.1j, 1, -2 + 3j]), np.complex64([0.1j, 1, -2 + 3j])),
]


def test_stores_convert(device):
    stores = [pair for pair in STORES if len(device.supported(*(a.dtype for a in pair))) == 2]
    outs = tuple(device.output(3, expected.dtype) for _, expected in stores)
    device.run(copy_each, outs, tuple(device.put(source) for source, _ in stores), items=3)
    for out, (source, expected) in zip(outs, stores):
        device.expect(out, expected, f"{source.dtype} stored in {expected.dtype}")


@pytest.mark.quick
def test_every_declared_type_is_loaded_and_stored(device):
    def values(dtype):
        if dtype.kind == "c":
            return np.resize(edges(np.finfo(dtype).dtype), 2 * 37).view(dtype)
        return np.resize(edges(dtype), 37)

    sources = [values(dtype) for dtype in device.supported(*NUMBERS)]
    outs = tuple(device.output(37, source.dtype) for source in sources)
    device.run(copy_each, outs, tuple(map(device.put, sources)), items=37)
    for out, source in zip(outs, sources):
        device.expect(out, source, str(source.dtype))


def classify(a):
    return (
        isinstance(a, np.floating),
        isinstance(a, np.integer),
        isinstance(a, (np.int32, np.bool_)),
        isinstance(a, int),
        isinstance(int(a), int),
        isinstance(a, tuple),
        a.dtype == np.float32,
        a.dtype.itemsize,
        a.dtype.kind == "u",
        a.dtype.type(1) + a,
    )


def test_types_can_be_asked_about(device):
    check(
        device, *(Table(classify, np.ones(1, dtype)) for dtype in (np.bool_, np.int32, np.uint8, np.float32))
    )


def widen(out, x):
    out[0] = np.float64(x[0]) * np.float64(x[1])


def test_float64_works_or_is_refused_at_its_expression(device):
    out, x = device.output(1, np.float32), device.put(np.float32([3, 5]))
    if device.supported(np.float64):
        device.run(widen, out, x)
        device.expect(out, [15])
    else:
        with pytest.raises(ki.CompileError, match=r"np\.float64\(x\[0\]\)"):
            device.run(widen, out, x)
