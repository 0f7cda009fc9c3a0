"""Updates that meet, wherever they go. This file runs itself in a process that has five threads."""

import mmap
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import kernelabstractions as ka

rng = np.random.default_rng(0)
LAUNCHES = 4
"""The first is shared, and the next start alone."""


def launch(kernel, *args, items, times=LAUNCHES):
    for _ in range(times):
        kernel(ka.backend("cpu"))(*args, ndrange=items)


@ka.kernel
def add(out, at, w):
    i = ka.index()
    out[at[i]] += w[i]


@ka.kernel
def several(sums, least, bits, at, w):
    i = ka.index()
    sums[at[i]] += w[i]
    least[at[i] // 2] = min(least[at[i] // 2], w[i])
    bits[at[i]] |= np.uint8(1 << (i & 7))


@ka.kernel
def add_blocks(out, at, w):
    e = ka.index()
    for a in range(2):
        for i, j in np.ndindex(3, 3):
            out[at[e, a], i, j] += w[e] + (3 * i + j)


@ka.kernel
def add_rows(out, at, rows):
    i, j = ka.index()
    out[at[i], j] += rows[i, j]


@ka.kernel
def take_ticket(tickets, counts, at):
    i = ka.index()
    tickets[i] = ka.atomic_add(counts, at[i], 1)


@ka.kernel
def add_often(out, trips):
    for k in range(trips):
        out[(k * 7 + ka.index()) % len(out)] += 1


def case(length, items, dtype=np.int32):
    return np.zeros(length, dtype), rng.integers(0, length, items), rng.integers(1, 9, items).astype(dtype)


def check_any_length_and_number_of_updates():
    for length, items in (1, 300_000), (700, 90_000), (90_000, 400_000), (3_000_000, 40_000), (50, 9):
        for dtype in np.int16, np.float64:
            out, at, w = case(length, items, dtype)
            launch(add, out, at, w, items=items)
            expected = np.bincount(at, w, length).astype(np.int64) * LAUNCHES
            assert np.array_equal(out, expected.astype(dtype)), (length, items, dtype)


def check_several_targets_on_one_page():
    memory, (_, at, w) = np.zeros(70_000, np.uint8), case(5001, 100_000, np.float32)
    sums, least = memory[4:20_008].view(np.float32), memory[20_008:30_012].view(np.float32)
    bits, least[:] = memory[30_013:35_014], 5
    expected = np.bincount(at, w) * LAUNCHES, least.copy(), bits.copy()
    np.minimum.at(expected[1], at // 2, w)
    np.bitwise_or.at(expected[2], at, (1 << (np.arange(len(at)) & 7)).astype(np.uint8))
    launch(several, sums, least, bits, at, w, items=len(at))
    assert all(map(np.array_equal, (sums, least, bits), expected))
    assert not memory[:4].any() and not memory[35_014:].any()


def check_rows_that_cross_pages():
    out, at, w = np.zeros((9000, 3, 3)), rng.integers(0, 9000, (50_000, 2)), np.arange(50_000.0)
    expected = out.copy()
    np.add.at(expected, at, LAUNCHES * (w[:, None, None, None] + np.arange(9).reshape(3, 3)))
    launch(add_blocks, out, at, w, items=len(w))
    assert np.array_equal(out, expected)


def check_whole_vectors():
    out, at, rows = (
        np.zeros((900, 101), np.int32),
        rng.integers(0, 900, 5000),
        rng.integers(0, 9, (5000, 101)),
    )
    expected = out.copy()
    np.add.at(expected, at, LAUNCHES * rows)
    launch(add_rows, out, at, rows.astype(np.int32), items=rows.shape)
    assert np.array_equal(out, expected)


def check_elements_with_no_update_keep_their_bits():
    _, at, w = case(20_000, 300_000, np.float32)
    memory = np.full((40_000, 2), 0x7FA00001, np.uint32)  # A signalling NaN, which any sum would change.
    out = memory.view(np.float32)[::-1, 1]
    out[::2], out[1::4] = 0, -0.0
    expected = memory.copy()
    expected.view(np.float32)[::-2, 1] = np.bincount(at, w) * LAUNCHES
    launch(add, out, 2 * at, w, items=len(at))
    assert np.array_equal(memory, expected)


def check_a_long_sum_of_float32_does_not_stall():
    out, items = np.zeros(3, np.float32), 20_000_000
    launch(add, out, np.broadcast_to(1, items), np.broadcast_to(np.float32(1), items), items=items, times=2)
    assert abs(out[1] / (2 * items) - 1) < 1e-4


def check_the_other_items_updates_outlive_an_error():
    out, at, w = case(30_000, 200_000)
    expected = np.bincount(np.delete(at, 777), np.delete(w, 777), len(out)) * LAUNCHES
    at[777] = len(out)
    for _ in range(LAUNCHES):
        with pytest.raises(IndexError, match="work-item 777"):
            launch(add, out, at, w, items=len(at))
    assert np.array_equal(out, expected)


def check_a_target_that_is_passed_twice():
    @ka.kernel
    def twice(first, second, at, seen):
        i = ka.index()
        ka.atomic_add(first, at[i], 1)
        seen[i] = ka.atomic_load(second, at[i])

    out, at, seen = case(50_000, 100_000)
    launch(twice, out, out, at, seen, items=len(at), times=1)
    assert seen.min() >= 1 and np.array_equal(out, np.bincount(at, minlength=len(out)))


def check_tickets_are_unique():
    counts, at, _ = case(10, 50_000)
    tickets = np.zeros((LAUNCHES, len(at)), np.int32)
    for row in tickets:
        launch(take_ticket, row, counts, at, items=len(at), times=1)
    assert len(np.unique(tickets * 10 + at)) == tickets.size == counts.sum()


def check_launches_from_several_threads_lose_nothing():
    out, at, w = case(70_000, 100_000)

    def work():
        for _ in range(8):
            launch(add, out, at, w, items=len(at), times=1)
            launch(take_ticket, np.empty_like(w), out, at, items=len(at), times=1)
            launch(add_often, out, 70_000, items=1, times=1)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for method in threading.Thread.start, threading.Thread.join:
        list(map(method, threads))
    expected = np.bincount(at, w + 1, len(out)) + 7 * (np.arange(len(out)) % 7 == 0)
    assert np.array_equal(out, 24 * expected)


def check_processes_that_share_an_array_lose_nothing():
    out, at, w = case(70_000, 100_000)
    launch(add_often, out[:2], 1, items=1)
    out = np.frombuffer(mmap.mmap(-1, out.nbytes), out.dtype)
    launch(add, out, at, w, items=len(at), times=1)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    launch(add, out, at, w, items=len(at), times=10)
    launch(add_often, out[:2], 10**7, items=1, times=1)
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
    assert np.array_equal(out, 21 * np.bincount(at, w, len(out)) + 10**7 * (np.arange(len(out)) < 2))


def check_a_launch_that_is_shared_in_mid_item():
    out = np.zeros(100_003, np.int64)
    launch(add_often, out, 1, items=40)
    launch(add_often, out, 3 * len(out), items=40, times=1)
    assert np.array_equal(out, 120 + LAUNCHES * (np.arange(len(out)) < 40))


def check_a_signal_handler_may_launch_and_stop():
    out, at, w = case(100_003, 100_000, np.int64)
    other = out.copy()

    def handler(*_):
        launch(add, other, at, w, items=len(at), times=1)
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handler)
    for items in 1, 40:
        add_often(ka.backend("cpu")).inspect(out, 2**50, ndrange=items, stage="ir")  # Compiles it.
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            launch(add_often, out, 2**50, items=items)
    assert np.array_equal(other, 2 * np.bincount(at, w, len(out))) and out.sum() > 1000


def check_copies_are_bounded_and_given_back():
    def megabytes():
        with open("/proc/self/statm") as counts:
            return int(counts.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

    @ka.kernel
    def sweep(out):
        for page in range(len(out) >> 9):
            out[(page << 9) + (ka.index() & 511)] += 1

    out = np.ones(14 << 20, np.int64)
    launch(sweep, out[:1024], items=2048, times=1)
    before = megabytes()
    launch(sweep, out, items=512, times=1)
    assert megabytes() - before < 270 and out[1024:].min() == out[1024:].max() == 2
    deadline = time.monotonic() + 20
    while megabytes() - before > 20:
        assert time.monotonic() < deadline
        time.sleep(0.1)


CHECKS = [name for name in globals() if name.startswith("check_")]


@pytest.fixture(scope="module")
def outcomes():
    env = {**os.environ, "KA_NUM_THREADS": "5"}
    return subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True, timeout=200)


@pytest.mark.skipif(sys.platform != "linux", reason="uses signals and /proc")
@pytest.mark.parametrize("name", CHECKS)
def test_with_five_threads(outcomes, name):
    assert name in outcomes.stdout.split(), outcomes.stderr


if __name__ == "__main__":
    for check in CHECKS:
        globals()[check]()
        print(check, flush=True)
