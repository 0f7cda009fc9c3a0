"""A launch that has got a stub still notices whatever changes."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler.runtime.memory import Borrowed
from kernelcompiler.runtime.plans import Matcher
from kernelcompiler.runtime.plans.executor import generate, interpret
from kernelcompiler.runtime.plans.stubs import _Specialiser
from kernelcompiler.signature import ARGS, ONE_ITEM, Example, Source

OFFSET = 1


def shift(out, a, factor):
    i = ka.index()
    out[i] = a[i] * factor + OFFSET


@pytest.fixture
def warm(gpu):
    """The bound kernel, and its two arrays."""
    bound, out, a = (
        ka.kernel(shift)(gpu),
        ka.zeros(gpu, 4, np.float32),
        ka.asarray(gpu, np.float32([1, 2, 3, 4])),
    )
    for _ in range(40):
        bound(out, a, 2.0, ndrange=4)
    return bound, out, a


def test_a_stub_takes_other_arrays_and_numbers(gpu, warm, monkeypatch):
    bound, out, _ = warm
    other = ka.asarray(gpu, np.arange(9, dtype=np.float32))[5:]
    monkeypatch.setattr("kernelcompiler.runtime.program.QueuedProgram.run", None)
    bound(out, other, 10.0, ndrange=4)
    assert ka.to_numpy(out).tolist() == [51, 61, 71, 81]


def test_other_strides_types_and_globals_take_effect(warm, monkeypatch):
    bound, out, a = warm
    for source, factor, expected in (
        (a[::-1], 1.0, [5, 4, 3, 2]),
        (a, 3, [4, 7, 10, 13]),
        (a, 1e300, [np.inf] * 4),
    ):
        bound(out, source, factor, ndrange=4)
        assert ka.to_numpy(out).tolist() == expected
    monkeypatch.setitem(globals(), "OFFSET", -1)
    bound(out, a, 1.0, ndrange=4)
    assert ka.to_numpy(out).tolist() == [0, 1, 2, 3]


def test_mistakes_are_still_refused(gpu, warm):
    bound, out, a = warm
    for args, options in (
        ((out, a), {"ndrange": 4}),
        ((out, a, 2.0), {"ndrange": 4.0}),
        ((out, a, 2.0), {"ndrange": 4, "x": 1}),
    ):
        with pytest.raises(TypeError):
            bound(*args, **options)
    for source, ndrange in ((a[:3], 4), (a, 5)):
        bound(out, source, 2.0, ndrange=ndrange)
        with pytest.raises(IndexError):
            ka.synchronize(gpu)
    ka.unsafe_free(a)
    with pytest.raises(ValueError, match="unsafe_free"):
        bound(out, a, 2.0, ndrange=4)


def test_an_error_in_a_stub_is_reported(gpu):
    @ka.kernel
    def poke(out, where):
        out[where[0]] = 1

    out, where = ka.zeros(gpu, 4), ka.zeros(gpu, 1, np.int32)
    for _ in range(40):
        poke(gpu)(out, where, ndrange=1)
    ka.synchronize(gpu)
    ka.copyto(where, np.int32([4]))
    poke(gpu)(out, where, ndrange=1)
    with pytest.raises(IndexError):
        ka.synchronize(gpu)


def test_a_stub_notices_arrays_that_overlap(gpu):
    @ka.kernel
    def accumulate(total, a):
        for k in range(len(a)):
            total[0] += a[k]

    whole, other = ka.ones(gpu, 6, np.int32), ka.zeros(gpu, 6, np.int32)
    for total in [other[:1]] * 40 + [whole[5:]] * 40:
        accumulate(gpu)(total, whole[:3], ndrange=1)
    accumulate(gpu)(whole[1:2], whole[:3], ndrange=1)
    assert ka.to_numpy(whole).tolist() == [1, 5, 1, 1, 1, 121]


def test_the_shortcut_follows_the_launches_that_are_made_now(gpu, warm, monkeypatch):
    bound, out, a = warm
    for source in (a[::-1], a):
        for _ in range(100):
            bound(out, source, 2.0, ndrange=4)
    monkeypatch.setattr(ki.CompiledKernel, "run", None)
    bound(out, a, 3.0, ndrange=4)
    assert ka.to_numpy(out).tolist() == [4, 7, 10, 13]


def bump(*arrays):
    i = ka.index()
    for array in arrays:
        array[i] += 1


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize("are_rows", [False, True], ids=["own memory", "rows of one array"])
def test_a_stub_notices_when_arrays_start_to_overlap(gpu, monkeypatch, count, are_rows):
    whole, bound = ka.zeros(gpu, 4 * count, np.int32), ka.kernel(bump)(gpu)
    arrays = [whole[4 * k : 4 * k + 4] if are_rows else ka.zeros(gpu, 4, np.int32) for k in range(count)]
    for _ in range(40):
        bound(*arrays, ndrange=4)
    with monkeypatch.context() as patch:
        patch.setattr("kernelcompiler.runtime.program.QueuedProgram.run", None)
        bound(*arrays[::-1], ndrange=4)
    assert ka.to_numpy(arrays[0]).tolist() == [41] * 4
    whole.fill(0)
    bound(whole[:4], whole[3:7], *arrays[2:], ndrange=4)
    assert ka.to_numpy(whole)[:8].tolist() == [1, 1, 1, 2, 1, 1, 1, 0]


def test_a_stub_in_place_notices_a_shift(gpu):
    a, bound = ka.zeros(gpu, 5, np.float32), ka.kernel(shift)(gpu)
    for _ in range(40):
        bound(a[:4], a[:4], 1.0, ndrange=4)
    with pytest.raises(ka.RaceError):
        bound(a[1:], a[:4], 1.0, ndrange=4)
    assert ka.to_numpy(a).tolist() == [40, 40, 40, 40, 0]


class Shared(Borrowed):
    resume = staticmethod(lambda queue, memories, writes: id)


@pytest.mark.parametrize("count", [3, 12])
@pytest.mark.parametrize("is_shared", [False, True], ids=["own", "shared"])
def test_a_stub_takes_only_launches_that_its_plan_takes_and_packs_the_same(
    gpu, monkeypatch, count, is_shared
):
    queue, pick, blocks, taken = gpu.threads.queue, random.Random(count), [], 0
    memories = [Shared(None, 1024 * k, 2048) if is_shared else gpu.scratch(2048) for k in range(count)]
    if is_shared:
        monkeypatch.setattr(gpu, "distance", lambda first, second: second.address - first.address)
        for memory in memories:
            memory.sharer = queue
    program = SimpleNamespace(
        backend=gpu,
        writes=[True] * count,
        intervenes=None,
        plan_enqueue=lambda plan, *rest: plan.test(
            "call", blocks.append, plan.step("tuple", *rest[-1]), expects=False
        ),
        prepared=lambda geometry: SimpleNamespace(
            sites=[], launches=[((), None, SimpleNamespace(enter=None))]
        ),
    )
    sources = [ARGS.item(k) for k in range(count)]

    def view(memory, places):
        shape, strides = (pick.choice([0, 4, 4, 4, 4, 4]),), (pick.choice([1, 1, 1, 1, 1, -2]),)
        offset = 8 + pick.randrange(places)
        return ki.DeviceArray(gpu, ki.Allocation(memory), shape, np.dtype("u1"), strides, offset)

    for _ in range(40):
        choices, places = memories[: pick.choice([1, 2, count])], pick.choice([12, 200, 200, 2000])
        is_apart = pick.random() < 0.2
        arrays = [view(memories[k] if is_apart else pick.choice(choices), places) for k in range(count)]
        example, numbers = Example(None, tuple(arrays), ONE_ITEM), [Source("extent", (sources[0],), 0)]
        example.overlap(pick.choice([1, count // 2, count // 2, count]), sources)
        if example.overlap(1, sources[:2]):
            numbers.append(sources[0].through(ki.layouts.byte_distance, sources[1]))
        plan = Matcher(example.guards.values(), sources, numbers).plan
        values = interpret(plan, None, tuple(arrays), ONE_ITEM)
        stub = generate(_Specialiser(program, plan, values).finish())
        assert stub(None, tuple(arrays), ONE_ITEM)
        for _ in range(60):
            args, changed = arrays.copy(), pick.randrange(count)
            args[changed] = view(pick.choice([args[changed].memory, pick.choice(choices)]), places)
            if stub(None, tuple(args), ONE_ITEM):
                values, taken = interpret(plan, None, tuple(args), ONE_ITEM), taken + 1
                starts = [array.memory.address + array.offset for array in args]
                assert blocks[-1] == (0, 0, *starts, *(values[number] for number in plan.numbers))
    assert taken > 100


def test_a_replay_has_its_first_stub_built_in_and_still_takes_any_launch(gpu, monkeypatch):
    host = np.arange(24, dtype=np.int32).reshape(4, 2, 3)
    rows, table = ka.asarray(gpu, host), ka.asarray(gpu, np.arange(20, dtype=np.int32) * 2)

    def look_up(k):
        return ka.map(lambda at, k: table[at] + k, rows[k], k)

    for _ in range(160):
        look_up(1)
    with monkeypatch.context() as patch:
        patch.setattr("kernelcompiler.runtime.dispatch.Dispatcher.dispatch", None)
        assert ka.to_numpy(look_up(1)).tolist() == (2 * host[1] + 1).tolist()
    for k in (0, 2):  # They are otherwise aligned.
        assert ka.to_numpy(look_up(k)).tolist() == (2 * host[k] + k).tolist()
    with pytest.raises(IndexError, match="index 20"):
        ka.to_numpy(look_up(3))
