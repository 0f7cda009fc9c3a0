"""What is outside the language is a `CompileError` that shows the user's own line."""

import inspect
import random
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest

import kernelinterface as ki

REFUSED = []
COUNTER = 0


def refused(function):
    """Register a kernel of an int64 and a uint64 array, whose last line is at fault unless one is marked."""
    REFUSED.append(function)
    return function


@refused
def a_growing_list(a, u):
    found = [a[0]]
    for k in range(a[0]):
        found.append(k)


@refused
def a_dictionary(a, u):
    a[0] = {a[1]: 1}[a[2]]


@refused
def a_set(a, u):
    a[0] = len({a[1], a[2]})


@refused
def a_try(a, u):
    try:  # here
        a[0] = 1 // a[1]
    except ZeroDivisionError:
        a[0] = 0


@refused
def a_with(a, u):
    with np.errstate(all="ignore"):  # here
        a[0] = 1


@refused
def a_global_statement(a, u):
    global COUNTER  # here
    COUNTER = a[0]  # here


@refused
def a_host_function(a, u):
    a[0] = random.getrandbits(8)


@refused
def an_array_function(a, u):
    a[0] = np.fft.fft(a)[0].real


@refused
def an_undefined_name(a, u):
    a[0] = no_such_name  # noqa: F821


@refused
def an_unknown_attribute(a, u):
    a[0] = a.no_such_attribute


@refused
def a_run_time_string(a, u):
    a[0] = len(str(a[1]))


@refused
def a_float_index(a, u):
    a[0] = a[np.float32(a[1])]


@refused
def too_many_indices(a, u):
    a[0, 0] = 1


@refused
def uint64_with_a_signed_integer(a, u):
    u[0] = u[1] + a[0]


@refused
def bits_of_a_float(a, u):
    a[0] = np.float32(a[0]) & 1


@refused
def a_size_from_memory(a, u):
    a[0] = ki.private(a[1], np.int32, fill=0)[0]


@refused
def a_size_from_the_item(a, u):
    a[0] = ki.localmem(ki.get_global_id().x + 1, np.int32, fill=0)[0]


@refused
def an_unroll_count_from_memory(a, u):
    for k in ki.unroll(range(a[1])):  # here
        a[0] += k


@refused
def a_comprehension_of_run_time_length_that_holds_tuples(a, u):
    a[0] = [(k, k) for k in range(a[1]) if k][0][0]


@refused
def small_arrays_that_do_not_broadcast(a, u):
    a[0] = (np.ones(2, np.int32) + np.ones(3, np.int32))[0]


@refused
def a_run_time_subscript_of_a_mixed_tuple(a, u):
    a[0] = (1, a, None)[a[1]]


@refused
def a_number_or_a_tuple(a, u):
    a[0] = 1 if a[1] else (1, 2)


@refused
def unpacking_too_few(a, u):
    a[0], a[1], a[2] = 1, 2


@refused
def a_missing_argument(a, u):
    a[0] = factorial()


@refused
def an_atomic_on_private_memory(a, u):
    ki.atomic_add(ki.private(4, np.int32, fill=0), 0, 1)


@refused
def an_atomic_on_bytes(a, u):
    ki.atomic_add(ki.localmem(4, np.uint8, fill=0), 0, 1)


@refused
def a_bitwise_atomic_on_floats(a, u):
    ki.atomic_or(ki.localmem(4, np.float32, fill=0), 0, 1)


@refused
def a_result(a, u):
    return a[0]


@refused
def writing_const(a: ki.Const, u):
    a[0] = 1


@refused
def writing_a_view_of_const(a: ki.Const[np.ndarray], u):
    view = a[1:]
    view[0] += 1


@refused
def writing_const_flat(a: "ki.Const", u):
    a.flat[0] = 1


@refused
def an_atomic_on_const(a: ki.Const, u):
    ki.atomic_add(a, 0, 1)


def refusal(device, function, *args):
    """The message, once it is clear that nothing ran."""
    a, u = device.zeros(4), device.zeros(4, np.uint64)
    with pytest.raises(ki.CompileError) as caught:
        device.run(function, *(args or (a, u)))
    assert not device.get(a).any()
    return str(caught.value)


def shows(message, function):
    """Whether the message gives the file, the number and the text of the line at fault."""
    lines, first = inspect.getsourcelines(function)
    marked = [k for k, line in enumerate(lines) if line.endswith("# here\n")] or [len(lines) - 1]
    return __file__ in message and any(
        f"line {first + k}" in message and lines[k].strip() in message for k in marked
    )


@pytest.mark.quick
@pytest.mark.parametrize("function", REFUSED)
def test_the_error_shows_the_line(device, function):
    message = refusal(device, function)
    assert shows(message, function), message


def neighbours(a):
    found = []  # here
    found.append(a[0])  # here


def forces(a, u):
    neighbours(a)


def test_the_error_shows_the_chain_of_calls_and_a_way_out(device):
    message = refusal(device, forces)
    assert shows(message, forces) and shows(message, neighbours), message
    assert message.index("in forces") < message.index("in neighbours")
    assert message.count("File ") == 2, "only the user's own frames belong there"
    assert "private" in message
    with pytest.raises(ki.CompileError) as caught:
        ki.launch(device.backend, forces, device.zeros(4), 0, ndrange=1)
    assert not any("kernelcompiler" in Path(entry.path).parts for entry in caught.traceback)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def recursive(a, u):
    a[0] = factorial(a[1])


def test_recursion_on_a_run_time_value(device):
    message = refusal(device, recursive)
    assert shows(message, recursive) and "recurs" in message.lower(), message


def clear(array):
    array[0] = 0


def clear_second(arrays: ki.Const):
    clear(arrays[1])


def clear_read_only(array: ki.Const):
    array[0] = 0


def calls_a_const_helper(a, u):
    clear_read_only(a)


def test_const_reaches_into_tuples_and_helpers(device):
    message = refusal(device, clear_second, (device.zeros(1), device.zeros(1)))
    assert shows(message, clear) and "Const" in message, message
    assert shows(refusal(device, calls_a_const_helper), clear_read_only)


def set_field(options):
    options.size = 1


def test_the_numbers_in_an_argument_are_read_only(device):
    assert shows(refusal(device, set_field, make_dataclass("Options", ["size"])(3)), set_field)
