"""With no GPU: steered plans and their recordings, which the host replays here as a CUDA graph would."""

import collections
import contextlib
import struct

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.lowered.arguments import REPORTS
from kernelcompiler.runtime.memory import Memory
from kernelcompiler.runtime.program import QueuedProgram
from kernelcompiler.runtime.programs import recording as recorded
from kernelcompiler.runtime.programs.replay import Replayable, ReplayingExecutor
from kernelcompiler.runtime.programs.runner import Runner

cl = pytest.importorskip("pyopencl")
from kernelabstractions_opencl import _backend, _program  # noqa: E402

N = 9001
"""Enough for an array expression to get a launch of its own."""
ARENA, ALIGNMENT = 1 << 25, 1 << 12


class ArenaProgram(_program.OpenCLProgram):
    plan_enqueue = QueuedProgram.plan_enqueue

    def enqueue(self, queue, launch, memories, block):
        assert not self.backend.queues_nothing
        super().enqueue(queue, launch, [self.backend.arena] * self.lowered.arguments.handles, block)


class Flat(_backend.OpenCLBackend):
    """A recording needs addresses. So all memory lies in one buffer, and kernels are given only that."""

    name = "flat"
    queues_nothing = False

    def __init__(self, **options):
        super().__init__(**options)
        self.arena, self._top = Memory(*super().create_memory(ARENA), ARENA), ALIGNMENT
        self.counts = collections.Counter()
        """Of recordings, of their launches, and of the kinds of item that those ran."""

    def create_memory(self, nbytes):
        address, self._top = self._top, self._top - -nbytes // ALIGNMENT * ALIGNMENT
        return self.arena.handle.get_sub_region(address, nbytes), address

    def report_buffer(self, nbytes):
        return self.scratch(nbytes), None

    def load(self, code):
        return ArenaProgram(self, code)

    def new_runner(self, options):
        return SteeredRunner(self, options)

    def fill(self, dst, pattern):
        return not self.queues_nothing and super().fill(dst, pattern)

    def copy(self, dst, src):
        if not self.queues_nothing:
            return super().copy(dst, src)
        if type(dst) is not type(src):
            raise recorded.Unrecordable
        return recorded.copy_by_kernel(dst, src)

    def synchronize(self):
        if self.queues_nothing:
            raise recorded.Unrecordable
        super().synchronize()


class SteeredRunner(Runner):
    def traits(self):
        return {**super().traits(), "floats": False, "steers": True}

    def executor(self, plan):
        return HostExecutor(self.backend, plan, steers=True)


class HostExecutor(ReplayingExecutor):
    @contextlib.contextmanager
    def recording(self):
        self.backend.queues_nothing = True
        try:
            yield
        finally:
            self.backend.queues_nothing = False

    def build(self, recording):
        self.backend.counts["recordings"] += 1
        return HostGraph(self.backend, recording)


def bases_of(items):
    for item in items:
        if isinstance(item, recorded.Dispatch):
            yield from (field.base for field in item.fields)
        else:
            yield item[0].block
            for block in item.blocks if isinstance(item, recorded.Branch) else [item.body]:
                yield from bases_of(block)


class HostGraph(Replayable):
    def __init__(self, backend, recording):
        self.backend, self.items, self.stopped = backend, recording.items, recording.stopped
        stopped = [self.stopped.block] if self.stopped else []
        self.bases = [*dict.fromkeys([REPORTS, *stopped, *bases_of(self.items)])]

    def launch(self, queue, values):
        self.backend.counts["replays"] += 1
        self.queue, self.values = queue, dict(zip(self.bases, values, strict=True))
        self.run(self.items)

    def run(self, items):
        for item in items:
            self.backend.counts[type(item)] += 1
            match item:
                case recorded.Dispatch(program, launch, block, fields):
                    program.enqueue(self.queue, launch, [], self.patched(block, fields))
                case recorded.Branch(test, blocks):
                    self.run(blocks[not self.read(self.address(test), 1)] if self.may_go_on() else [])
                case recorded.While(ends, body):
                    while self.may_go_on() and not self.read(self.address(ends), 1):
                        self.run(body)
                case recorded.Repeat(counter, step, stop, body):
                    for count in range(0, stop, step):
                        self.write(self.address(counter), count)
                        self.run(body if self.may_go_on() else [])
                    self.write(self.address(counter), 0)

    def patched(self, block, fields):
        block = bytearray(block)
        for offset, type, base, addend in fields:
            number = ir.const(type, self.values[base] + addend if addend else self.values[base]).value
            block[offset : offset + type.size] = type.dtype.type(number).tobytes()
        return bytes(block)

    def may_go_on(self):
        words = self.values[REPORTS], self.stopped and self.address(self.stopped)
        return not any(self.read(address, 4) for address in words if address)

    def address(self, cell):
        return self.values[cell.block] + cell.offset

    def read(self, address, size):
        self.queue.read(data := np.zeros(size, np.uint8), self.backend.arena, address)
        return data.any()

    def write(self, address, count):
        cl.enqueue_copy(
            self.queue.handle, self.backend.arena.handle, struct.pack("q", count), dst_offset=address
        )


@pytest.fixture(scope="module")
def shared(opencl):
    return Flat(**opencl.options)


@pytest.fixture
def flat(shared):
    shared.counts.clear()
    return shared


def numbers(seed, n=N):
    return np.random.default_rng(seed).integers(-3, 4, n)


def check(backend, program, *args):
    """The result, and the writes to the arguments, are those of the undecorated function."""
    ours = [ka.asarray(backend, arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    theirs = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    for actual, expected in zip([program(*ours), *ours], [program.function(*theirs), *theirs]):
        is_array = isinstance(actual, ki.DeviceArray)
        np.testing.assert_array_equal(ka.to_numpy(actual) if is_array else actual, expected, strict=True)


@ka.kernel
def bump(x, by):
    x[ka.index()] += by


def test_a_solvers_loop_is_steered_by_its_residual(flat):
    @ka.program
    def solve(x, b, tolerance):
        trips = 0
        while np.abs(b - x).max() > tolerance:
            x += (b - x) * np.float32(0.5)
            trips += 1
        return trips

    for seed, tolerance in enumerate([0.1, 0.001, 100.0, 0.5]):
        check(flat, solve, np.zeros(N, np.float32), numbers(seed).astype(np.float32), tolerance)
    assert (flat.counts["recordings"], flat.counts["replays"], flat.counts[recorded.While]) == (1, 4, 4)


def test_one_recording_takes_either_branch_and_each_result_has_its_own_memory(flat):
    @ka.program
    def choose(x, y):
        if x.sum() > 0:
            x -= y
        else:
            y += x[::-1]
        return x * y

    pairs = [(numbers(seed) + shift, numbers(seed + 1)) for seed, shift in enumerate([1, -1, 1, -1])]
    results = [choose(*ka.asarray(flat, pair)) for pair in pairs]
    for result, pair in zip(results, pairs):
        np.testing.assert_array_equal(ka.to_numpy(result), choose.function(*pair))
    assert flat.counts["recordings"] == 1 and flat.counts[recorded.Branch] >= 3


def test_break_and_continue_skip_the_rest_of_a_trip(flat):
    @ka.program
    def climb(x, limit):
        for k in range(20):
            x += k
            if x[0] % 2:
                continue
            if x.max() > limit:
                break
            x[1:] -= 1
        return k

    for seed, limit in enumerate([30, -5, 1000, 70]):
        check(flat, climb, numbers(seed), limit)
    assert flat.counts["replays"] == flat.counts[recorded.While] == 4


def test_a_counted_loop_that_swaps_its_arrays_is_repeated_in_whole_rounds(flat):
    @ka.program
    def relax(u, v, steps):
        for k in range(steps):
            v[1:-1] = (u[2:] - u[:-2] + k) & 1023
            u, v = v, u
        return u

    for seed, steps in enumerate([401, 401, 3, 0]):
        check(flat, relax, numbers(seed), numbers(9), steps)
    assert flat.counts[recorded.Repeat] == 2


def test_new_arrays_and_numbers_are_patched_into_the_recording(flat):
    @ka.program
    def thrice(x, y, by):
        for array in (x, y, x):
            bump(ka.get_backend(x))(array, by, ndrange=len(array))

    kept = [
        (by, ka.zeros(flat, 70, np.int64), ka.zeros(flat, 70, np.int64)) for by in (5, 6, 7, -8, 0, 2**40)
    ]
    for by, x, y in kept:
        thrice(x, y, by)
    for by, x, y in kept:
        assert (set(ka.to_numpy(x)), set(ka.to_numpy(y))) == ({2 * by}, {by})
    assert flat.counts["replays"] == 5 and flat.counts["recordings"] <= 2
    for _ in range(3):
        thrice(x := ka.zeros(flat, 70, np.int64), x, 5)
        assert set(ka.to_numpy(x)) == {15}


def test_a_failure_ends_a_steered_loop_and_the_next_call_is_sound(flat):
    @ka.kernel
    def look_up(out, table, places):
        out[ka.index()] = table[places[ka.index()]]

    @ka.program
    def walk(out, table, places, last):
        while places.max() < last:
            look_up(ka.get_backend(out))(out, table, places, ndrange=len(out))
            places += 1

    out, table = ka.zeros(flat, N, np.int64), ka.asarray(flat, np.arange(5) * 10)
    with pytest.raises(IndexError, match="(?s)index 5 .*look_up"):
        walk(out, table, ka.zeros(flat, N, np.int64), 1000)
        ka.synchronize(flat)
    assert flat.counts[recorded.While] == 1 and flat.counts[recorded.Dispatch] < 100
    walk(out, table, ka.zeros(flat, N, np.int64), 3)
    assert set(ka.to_numpy(out)) == {20}


def test_an_array_that_a_loop_never_binds_has_no_stale_length(flat):
    @ka.program
    def idle(x, y, z, trips):
        for k in range(trips):
            while k == 2:
                gap = x - y
                ka.foreach_index(lambda i: put(y, i, gap[i]), gap)  # noqa: B023
                x, z = z, x

    def put(array, i, value):
        array[i] = value

    arrays = [ka.ones(flat, N, np.int64) for _ in range(3)]
    for _ in range(3):
        for length in range(1, 70):  # The pool then has only memory that is full of large numbers.
            ka.allocate(flat, length, np.int64).fill(1 << 45)
        idle(*arrays, 1)
        assert set(ka.to_numpy(arrays[1])) == {1}
