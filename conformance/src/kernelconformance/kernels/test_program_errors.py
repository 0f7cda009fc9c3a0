"""How a program fails, and what it refuses."""

import re

import numpy as np
import pytest

import kernelabstractions as ka

from .._programs import CALLS, line_of, long, numbers
from ..interface.test_processes import python


class Diverged(Exception):
    pass


def names(caught, function, text):
    """Whether the message, or a note of the error, names the line of `function` that has `text`."""
    parts = str(caught.value), *getattr(caught.value, "__notes__", ())
    return any(re.search(line_of(function, text), part) for part in parts)


@ka.kernel
def gather(out, x, at):
    i = ka.index()
    out[i] = x[at[i]]


@pytest.mark.quick
def test_a_kernels_error_names_its_line_and_the_programs(device):
    @ka.program
    def lookup(out, x, good, bad):
        gather(ka.get_backend(x))(out, x, good, ndrange=2)
        gather(ka.get_backend(x))(out, x, bad, ndrange=2)

    out, x, good = device.zeros(2), device.put([5, 6, 7]), device.put([2, 0])
    for _ in range(CALLS):
        with device.raises(IndexError, "33") as caught:
            lookup(out, x, good, device.put([1, 33]))
        assert names(caught, gather, "x[at[i]]") and names(caught, lookup, "x, bad, ndrange")
        assert not names(caught, lookup, "x, good, ndrange")
        lookup(out, x, good, good)
        device.expect(out, [7, 5])


def bad_element(x, k):
    return x[k * len(x)]  # here


def bad_gather(x, k):
    return x[x * k * len(x)]  # here


def bad_shapes(x, k):
    return x + x[2 * k :]  # here


def bad_shapes_from_the_data(x, k):
    x[:] = x[x >= k - 3]  # here


def bad_divisor(x, k):
    x //= np.abs(x) + 1 - k  # here


def bad_length(x, k):
    return np.zeros(-k, np.int32)  # here


def nothing_to_reduce(x, k):
    return x[x > 100 * k - 50].max()  # here


def bad_assertion(x, k):
    assert x.max() > 100 * k, "too low"  # here


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (bad_element, IndexError),
        (bad_gather, IndexError),
        (bad_shapes, ValueError),
        (bad_shapes_from_the_data, ValueError),
        (bad_divisor, ZeroDivisionError),
        (bad_length, ValueError),
        (nothing_to_reduce, ValueError),
        (bad_assertion, AssertionError),
    ],
)
def test_a_programs_own_errors_are_pythons_and_name_the_line(device, backend, function, error):
    program, x = ka.program(function), numbers(long(device), dtype=np.int64)
    for _ in range(2):
        with device.raises(error) as caught:
            program(device.put(x), 1)
        assert names(caught, function, "# here")
        program(device.put(x), 0)
        ka.synchronize(backend)


def test_a_raise_keeps_the_writes_before_it_and_makes_none_after(device):
    @ka.program
    def grow(x, y, limit):
        for step in range(100):
            x += 1
            if x.max() > limit:
                raise Diverged(f"at step {step}, with {x[0]}")
            y += x

    n = long(device)
    for limit in range(CALLS):
        x, y = device.zeros(n), device.zeros(n)
        with device.raises(Diverged, f"at step {limit}, with {limit + 1}") as caught:
            grow(x, y, limit)
        assert names(caught, grow, "raise")
        device.expect(x, np.full(n, limit + 1))
        device.expect(y, np.full(n, limit * (limit + 1) // 2))


def test_a_raise_on_the_device_keeps_later_steps_from_writing(device):
    @ka.program
    def checked(x, y, z, at):
        x += 1
        if x[0] > 0:
            raise Diverged
        y += 1
        gather(ka.get_backend(x))(z, x, at, ndrange=1)

    n = long(device)
    for _ in range(CALLS):
        x, y, z = device.zeros(n), device.zeros(n), device.zeros(1)
        with device.raises(Diverged):
            checked(x, y, z, device.zeros(1))
        device.expect(x, np.ones(n))
        device.expect(y, np.zeros(n))
        device.expect(z, [0])


def test_a_kernels_failure_ends_every_loop(device):
    @ka.program
    def until_set(out, x, at):
        while out[0] == 0:
            gather(ka.get_backend(x))(out, x, at, ndrange=1)

    @ka.program
    def for_ages(out, x, at):
        for _ in range(10**6):
            for _ in range(10**6):
                gather(ka.get_backend(x))(out, x, at, ndrange=1)

    for program in (until_set, for_ages) * 2:
        with device.raises(IndexError):
            program(device.zeros(1), device.put([1]), device.put([9]))


def test_a_proven_race_in_a_launch_is_an_error(device):
    @ka.kernel
    def shift(out, x):
        out[ka.index()] = x[ka.index() + 1]

    @ka.program
    def step(out, x):
        shift(ka.get_backend(x))(out, x, ndrange=len(x) - 1)

    x = device.put(range(100))
    step(device.zeros(100), x)
    with device.raises(ka.RaceError):
        step(x, x)


def test_a_read_only_argument_is_not_written(device):
    @ka.program
    def clear(x: ka.Const):
        x[1:] = 0

    with pytest.raises(ka.CompileError, match="Const") as caught:
        clear(device.zeros(3))
    assert names(caught, clear, "x[1:]")


HISTORY = []


def writes_a_file(x):
    x += 1
    open("refused.txt", "w").write("text")  # here


def saves_an_array(x):
    x += 1
    np.save("refused.npy", x)  # here


def keeps_a_list(x):
    x += 1
    HISTORY.append(x[0])  # here


def sets_a_global(x):
    global HISTORY
    HISTORY = x  # here


def draws_from_the_hosts_generator(x):
    x += 1
    x += np.random.randint(5)  # here


@pytest.mark.parametrize(
    "function", [writes_a_file, saves_an_array, keeps_a_list, sets_a_global, draws_from_the_hosts_generator]
)
def test_what_cannot_be_compiled_is_refused_at_its_line_and_nothing_runs(
    device, function, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    x = device.zeros(3)
    with pytest.raises(ka.CompileError) as caught:
        ka.program(function)(x)
    assert names(caught, function, "# here")
    assert HISTORY == [] and not [*tmp_path.iterdir()]
    device.expect(x, [0, 0, 0])


@pytest.mark.parametrize("step", ["x += 1", "bump(backend)(x, ndrange=len(x))"], ids=["arrays", "launches"])
def test_ctrl_c_stops_a_program(backend, tmp_path, step):
    code = f"""
        import signal, threading
        import kernelabstractions as ka
        @ka.kernel
        def bump(x):
            x[ka.index()] += 1
        @ka.program
        def spin(x, last):
            while x[0] != last:
                {step}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = ka.zeros(backend, 20_000 if backend.capabilities.compiled else 4, np.int64)
        spin(x, 2)
        spin(x, 4)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            spin(x, -1)
            ka.synchronize(backend)  # A device may run the loop by itself.
        except KeyboardInterrupt:
            ka.synchronize(backend)
            x.fill(0)
            spin(x, 3)
            print("interrupted", ka.to_numpy(x)[-1])
    """
    assert "interrupted 3" in python(backend, code, script=tmp_path / "main.py")
