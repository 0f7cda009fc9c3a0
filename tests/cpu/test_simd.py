"""What the vectorising writer's code computes, for each kind of processor that this one can stand in for."""

import ctypes
import functools
import mmap
import os
import signal
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from simd_kernels import CASES

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_cpu import CpuBackend
from kernelabstractions_cpu._executable import CpuProgram
from kernelabstractions_debug import with_passes
from kernelcompiler import ir
from kernelcompiler.passes import simd
from kernelcompiler.runtime.native import jit
from kernelcompiler.writers.simd import write

_CHOICES = "scalar-mapping lane-refilling loop-flattening waterfall"
_PROCESSORS = {"avx2": "x86-64-v3", "sse2": "x86-64"}


class Variant(CpuBackend):
    """Compiles for this processor, or one with one feature or none. It uses vectors wherever it can."""

    name = "cpu"

    def __init__(self, feature):
        super().__init__()
        self.feature = feature
        if feature != "host":
            self._use(simd.Machine.with_features([feature]))

    def build(self, kernel, example):
        with mock.patch.dict(os.environ, KA_DISABLE=f"{os.environ.get('KA_DISABLE', '')} {_CHOICES}"):
            scheduled = simd.lower(kernel, example, self.machine)
        text = write(scheduled)
        if self.feature in _PROCESSORS:
            target = f'"target-cpu"="{_PROCESSORS[self.feature]}" "target-features"="+sse2" "prefer'
            text = text.replace('"prefer', target)
        return CpuProgram(scheduled.kernel, lambda: text, [text])


@functools.cache
def variant(name):
    if name in _PROCESSORS and name not in jit.features():
        pytest.skip(f"this processor has no {name}")
    return Variant(name)


VECTORS = ["host", *_PROCESSORS]


def fenced(array, at_end):
    """A copy with the same strides, against a page that it is fatal to touch."""
    if not isinstance(array, np.ndarray):
        return array
    low, high = ki.layouts.byte_span(array.shape, array.strides, array.itemsize)
    room = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, room + 2 * mmap.PAGESIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for start in (address, address + mmap.PAGESIZE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    offset = mmap.PAGESIZE + (room - high if at_end else -low)
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy


def results(backend, case, at_end=True):
    args = [fenced(arg, at_end) for arg in case.args]
    case.kernel(backend, case.group)(*args, ndrange=case.ndrange)
    return [np.frombuffer(arg.tobytes(), arg.dtype) for arg in args if isinstance(arg, np.ndarray)]


@pytest.mark.parametrize("name", CASES)
def test_one_lane_agrees_with_the_interpreter(name):
    for actual, expected in zip(results(variant("none"), CASES[name]), results(with_passes(), CASES[name])):
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5)
        else:
            assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("vectors", VECTORS)
def test_vectors_agree_with_one_lane_and_stay_inside_their_arrays(vectors, name):
    expected = [array.tobytes() for array in results(variant("none"), CASES[name])]
    for at_end in (False, True):
        assert [array.tobytes() for array in results(variant(vectors), CASES[name], at_end)] == expected


@ka.kernel
def _divide(out, a, b):
    i = ka.index()
    out[0, i], out[1, i] = a[i] // b[i], a[i] % b[i]
    out[2, i], out[3, i] = a[i] // b[0], a[i] % b[0]
    out[4, i], out[5, i] = a[i] // 100, a[i] % 7


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("vectors", ["host", "avx2"])
def test_division_is_exact_at_every_magnitude(vectors, dtype):
    random, bits = np.random.default_rng(1), 8 * np.dtype(dtype).itemsize
    limits = np.iinfo(dtype)

    def numbers(shift):
        return random.integers(limits.min, limits.max, 96, dtype, endpoint=True) >> dtype(shift)

    for a_shift in range(0, bits, 3):
        for b_shift in range(bits):
            a, b = numbers(a_shift), numbers(b_shift)
            b[b == 0] = 1
            b[0] = b[0] if a_shift % 2 else 1 << b_shift % (bits - 1)
            with np.errstate(over="ignore"):
                a[:32] = a[:32] // b[0] * b[0] - (np.arange(32) % 2).astype(dtype)
                a[-2:] = limits.min >> a_shift, limits.max >> a_shift
                expected = [a // b, a % b, a // b[0], a % b[0], a // 100, a % 7]
            out = np.zeros((6, len(a)), dtype)
            _divide(variant(vectors))(out, a, b, ndrange=len(a))
            assert np.array_equal(out, expected)


@ka.kernel
def _divide_narrow(out, a):
    i = ka.index()
    x = int(a[i])
    out[0, i], out[1, i], out[2, i] = x // 3, x % 255, (x >> 8) * (x & 255) // 255
    out[3, i], out[4, i] = ((x & 255) - 84) % 26, ((x & 4095) - 2000) // 7


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_division_of_narrow_values_is_exact_for_all(dtype):
    a, out = np.arange(1 << 16).astype(dtype), np.zeros((5, 1 << 16), np.int32)
    _divide_narrow(variant("host"))(out, a, ndrange=len(a))
    x = a.astype(int)
    expected = x // 3, x % 255, (x >> 8) * (x & 255) // 255, ((x & 255) - 84) % 26, ((x & 4095) - 2000) // 7
    assert np.array_equal(out, expected)


def _cell(table, x, cells):
    k = int(x)
    return table[min(max(k, -3), len(table) - 2) + 1] + (k + cells) % cells + (k > cells) + (x - k)


@ka.kernel
def _cells(out, table, x, cells):
    out[ka.index()] = _cell(table, x[ka.index()], cells)


@pytest.mark.parametrize("cells", [7, 1 << 40])
def test_floats_of_any_size_become_ints(cells):
    table, x, out = np.arange(9.0), np.linspace(-20, 20, 400), np.zeros(400)
    x[::50] = 2.0 ** np.array([27, 28, 29, 30, 31, 32, 50, 62]) * [1, -1, 1, -1, 1, -1, 1, -1]
    _cells(variant("host"))(out, table, x, cells, ndrange=len(x))
    assert out.tolist() == [_cell(table, each, cells) for each in x.tolist()]
    x[211] = np.nan
    with pytest.raises(ValueError, match="work-item 211"):
        _cells(variant("host"))(out, table, x, cells, ndrange=len(x))


@ka.kernel
def _root(out, a):
    out[ka.index()] = np.sqrt(a[ka.index()])


def test_square_roots_have_numpys_bits():
    one, four = np.float32([1, 4]).view(np.uint32)
    for bits in (np.arange(one, four, dtype=np.uint32), np.arange(0, 2**32, 4099).astype(np.uint32)):
        a = bits.view(np.float32)
        out = np.empty_like(a)
        _root(variant("host"))(out, a, ndrange=len(a))
        with np.errstate(invalid="ignore"):
            assert np.array_equal(out, np.sqrt(a), equal_nan=True)


def test_the_square_root_iteration_rounds_correctly_from_any_estimate():
    """Its error is under 2**-45 before the last rounding, so only roots that near a tie can go wrong."""

    def rounded(value):
        return np.float64(np.float32(value))

    ties = np.arange(2**24 + 1, 2**25, 2)
    spacing = np.where(ties**2 < 2**49, 2**25, 2**26)
    squares = (ties**2 + spacing // 2) // spacing * spacing
    is_hard = abs(squares - ties**2) <= 64
    assert is_hard.sum() > 10
    for tie, x in zip(ties[is_hard] / 2**24, squares[is_hard] / 2**48):
        estimates = (np.float32(x**-0.5).view(np.int32) + np.arange(-1025, 1026, dtype=np.int32)).view(
            np.float32
        )
        root, half = rounded(x * np.float64(estimates)), np.float64(estimates) / 2
        error = rounded(0.5 - root * half)
        root, half = rounded(root + root * error), rounded(half + half * error)
        for g, h in set(zip(root, half)):
            result = Fraction(g) + Fraction(rounded(x - g * g)) * Fraction(h)
            assert (result > tie) == (np.sqrt(np.float32(x)) > tie) and result != tie


@ka.kernel
def _count_then_read(counts, view, out):
    ka.atomic_add(counts, 0, 5)
    out[0] = view[0]


def test_an_item_sees_its_atomic_addition_through_another_argument():
    counts, out = np.zeros(1, np.int32), np.zeros(1, np.int32)
    _count_then_read(variant("host"))(counts, counts[:], out, ndrange=1)
    assert counts[0] == out[0] == 5


@ka.kernel
def _queue(queue, length, a):
    i = ka.index()
    if a[i]:
        at = ka.atomic_add(length, 0, a[i])
        queue[at : at + a[i]] = i


@pytest.mark.parametrize("vectors", VECTORS)
def test_items_that_add_to_one_counter_each_get_their_own_share(vectors):
    a = np.random.default_rng(2).integers(0, 4, 5000)
    queue, length = np.full(a.sum(), -1), np.zeros(1, int)
    _queue(variant(vectors))(queue, length, a, ndrange=len(a))
    assert length[0] == a.sum() and np.array_equal(np.bincount(queue, minlength=len(a)), a)


@ka.kernel
def _number(out):
    i, j = ka.index()
    out[i, j] = i * 3 + j


@pytest.mark.parametrize("start", [0, 1, 13])
def test_large_outputs_are_whole_at_any_alignment(start):
    padded = ka.zeros(variant("host"), (1100, 4099), np.int32)
    out = padded[:, start:-1]
    _number(variant("host"))(out, ndrange=out.shape)
    assert np.array_equal(out, np.add.outer(3 * np.arange(1100), np.arange(out.shape[1])))
    assert not padded[:, :start].any() and not padded[:, -1].any()


@ka.kernel
def _copy_twice(out, a, where):
    i = ka.index()
    out[0, i] = a[where[0, i]]
    out[1, i] = a[where[1, i]]


@pytest.mark.parametrize("vectors", [*VECTORS, "none"])
@pytest.mark.parametrize("row", [0, 1])
def test_the_neighbours_of_a_failing_item_go_on(vectors, row):
    out, where = np.zeros((2, 100)), np.zeros((2, 100), int)
    where[row, [37, 70]] = 9
    with pytest.raises(IndexError, match="work-item 37"):
        _copy_twice(variant(vectors))(out, np.ones(3), where, ndrange=100)
    expected = np.ones((2, 100))
    expected[row:, [37, 70]] = 0
    assert np.array_equal(out, expected)


@ka.kernel
def _hoard(out):
    own, shared = ka.private(8192, np.float64), ka.localmem(100_000, np.float64, fill=1)
    i = ka.index()
    own[8191 - i] = i
    ka.barrier()
    out[i] = own[8191 - i] + shared[99_999 - i]


def test_large_local_and_private_arrays_need_no_stack():
    out = np.zeros(2048)
    _hoard(variant("host"), 1024)(out, ndrange=len(out))
    assert np.array_equal(out, np.arange(2048) + 1)


def test_new_arrays_start_on_a_cache_line():
    for length in (1, 7, 1000):
        assert ka.allocate(variant("host"), length, np.uint8).ctypes.data % 64 == 0


@ka.kernel
def _smear(out, a):
    i = ka.index()
    for k in range(a.shape[1]):
        out[i, k] = a[i, k] + 1


@pytest.mark.parametrize("vectors", ["host", "avx2"])
def test_a_row_that_is_stored_just_ahead_of_its_loads_is_seen(vectors):
    rows = np.zeros((50, 41), np.float32)
    _smear(variant(vectors))(rows[:, 1:], rows[:, :-1], ndrange=50)
    assert (rows == np.arange(41)).all()
    _smear(variant(vectors))(rows[:, 1:], np.ones((50, 41), np.float32)[:, :-1], ndrange=50)
    assert (rows[:, 1:] == 2).all() and not rows[:, 0].any()


@ka.kernel(padding="run")
def _forever(out, groups: ka.Static):
    while out[0] == 0:
        if groups:
            for k in range(10_000):
                out[ka.index() + 1] += k
            ka.barrier()


@pytest.mark.parametrize("groups", [False, True])
@pytest.mark.parametrize("vectors", ["host", "none"])
def test_an_endless_loop_can_be_interrupted(vectors, groups):
    def interrupt(number, frame):
        raise TimeoutError

    bound, out = _forever(variant(vectors), 256), np.zeros(257)
    bound(out + 1, groups, ndrange=256)
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            bound(out, groups, ndrange=256)
    finally:
        signal.signal(signal.SIGALRM, previous)


@ka.kernel
def _brighten(out, a, gain):
    i = ka.index()
    out[0, i] = min(max(a[i] * gain, 0), 255)
    out[1, i] = a[i] * np.float32(0.5) + 127
    out[2, i] = a[i] * np.float32(0.5) + 129


def test_only_floats_that_may_not_fit_are_checked():
    bound, out, a = _brighten(variant("host")), np.zeros((3, 2), np.uint8), np.uint8([3, 253])
    text = _brighten(variant("none")).inspect(out, a, np.float32(2), ndrange=2, stage="ir")
    assert sum(isinstance(node, ir.Check) for node in ir.walk(ir.parse(text).body)) == 2
    bound(out, a, np.float32(np.inf), ndrange=2)
    assert out.tolist() == [[255, 255], [128, 253], [130, 255]]
    with pytest.raises(ValueError, match="NaN"):
        bound(out, a, np.float32(np.nan), ndrange=2)
    with pytest.raises(OverflowError):
        bound(out, a + 1, np.float32(2), ndrange=2)


@ka.kernel
def _accumulate(out, a):
    i = ka.index()
    for k in range(4):
        out[i] += a[i] + k


@pytest.mark.parametrize("count", [100, 210])
def test_the_native_launcher_takes_many_written_arrays(count):
    @ka.kernel
    def bump(*arrays):
        i = ka.index()
        for array in arrays:
            array[i] += 1

    rows, bound = np.zeros((count, 4), np.int32), bump(ka.backend("cpu"))
    for _ in range(20):
        bound(*rows, ndrange=4)
    assert (rows == 20).all()


def test_the_native_launcher_notices_when_arguments_start_to_alias():
    bound, memory = _accumulate(variant("host")), np.zeros(200, np.int64)
    for _ in range(100):
        for a, total in ((memory[100:], 11), (memory[:100], 27)):
            memory[:] = 1
            bound(memory[:100], a, ndrange=100)
            assert (memory[:100] == total).all()


@ka.kernel
def _sum_rows(out, starts, columns, x):
    i = ka.index()
    total = 0
    for k in range(starts[i], starts[i + 1]):
        total ^= x[columns[k]]
    out[i] = total


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_looking_ahead_stays_on_the_last_page_of_the_indices(dtype):
    backend, x, out = CpuBackend(), np.arange(5000), np.zeros(300, int)
    backend._use(
        simd.Machine.with_features(jit.features() & {"neon", "sse2"}, core_cache_bytes=1000, cache_bytes=1000)
    )
    starts, columns = np.arange(0, 903, 3), (np.arange(900) * 37 % 5000).astype(dtype)
    arguments = out, starts, fenced(columns, at_end=True), x
    _sum_rows(backend)(*arguments, ndrange=300)
    assert "llvm.prefetch" in _sum_rows(backend).inspect(*arguments, ndrange=300, stage="llvm")
    assert np.array_equal(out, np.bitwise_xor.reduceat(columns, starts[:-1]))


@ka.kernel
def _add_blocks(out, where, a):
    i = ka.index()
    if a[i] != 3:
        for k in ka.unroll((0, 1, 2, 3, 4, 5, 6, 8, 9, 9, 10)):
            ka.atomic_add(out, (where[i], k), a[i] * (k + 1))


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
@pytest.mark.parametrize("vectors", [*VECTORS, "none"])
def test_each_element_of_a_long_row_gets_its_own_updates(vectors, dtype):
    random = np.random.default_rng(3)
    where, a = random.integers(0, 5000, 200_000), random.integers(0, 9, 200_000).astype(dtype)
    out, totals = np.zeros((5000, 11), dtype), np.bincount(where, a * (a != 3), 5000)
    for _ in range(3):
        _add_blocks(variant(vectors))(out, where, a, ndrange=len(a))
    assert np.array_equal(out, 3 * np.outer(totals, [1, 2, 3, 4, 5, 6, 7, 0, 9, 20, 11]))
