"""What the derivatives promise about arguments, effects and memory, and what they refuse."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka

from .._derivatives import close, distinct, real
from .._programs import CALLS, expect_alike, line_of
from .test_program_errors import names


def floats(*values):
    return np.array(values, np.float32)


@ka.program
def weighted(x, y, scale, power):
    return scale * (x**power * y).sum()


@pytest.mark.quick
def test_argnums_and_the_types_of_gradients(device):
    args = device.put(floats(1, 2)), device.put(floats(3, 5)), 2.0, 2
    for _ in range(CALLS):
        expect_alike(device, ka.grad(weighted)(*args), floats(12, 40))
    expected = np.float32(46), (23.0, floats(2, 8))
    expect_alike(device, ka.value_and_grad(weighted, argnums=(2, 1))(*args), expected)
    gradients = ka.vjp(weighted, *args)[1](np.float32(1))
    expect_alike(device, gradients, (floats(12, 40), floats(2, 8), 23.0, None))


class Material(NamedTuple):
    stiffness: Any
    power: Any


@dataclasses.dataclass
class Model:
    x: Any
    counts: Any
    unused: Any
    material: Material


def test_a_structs_gradient_is_a_struct(device):
    def energy(model):
        terms = model.x**model.material.power * model.counts.astype(np.float32)
        return model.material.stiffness * terms.sum()

    x, counts, unused = device.put(floats(1, 2)), device.put([3, 5]), device.put(floats(7))
    model = Model(x, counts, unused, Material(np.float32(2), 2))
    expected = Model(floats(12, 40), None, floats(0), Material(np.float32(23), None))
    expect_alike(device, ka.grad(energy)(model), expected)
    tangent = Model(x, None, unused, Material(np.float32(1), None))
    expect_alike(device, ka.jvp(energy, (model,), (tangent,)), (np.float32(46), np.float32(115)))


def test_arguments_and_captures_that_share_memory_are_independent(device):
    x = device.put(floats(1, 2, 3))

    def f(a, b):
        return (a * a * b * x[:2]).sum()

    gradient = ka.grad(f, argnums=(0, 1))
    expect_alike(device, gradient(x[:2], x[:2]), (floats(2, 16), floats(1, 8)))
    expect_alike(device, gradient(x[:2], x[1:]), (floats(4, 24), floats(1, 8)))
    tangents = device.put(floats(1, 0)), device.put(floats(0, 1))
    assert ka.jvp(f, (x[:2], x[:2]), tangents) == (17, 10)


def test_writing_memory_that_a_differentiated_argument_shares_is_refused(device):
    x = device.put(floats(1, 2, 3, 4))

    def scale(a, b):
        b *= 2
        return a @ b

    def scale_capture(a):
        x[0] = 5
        return a @ a

    for attempt in (
        lambda: ka.grad(scale)(x[:2], x[:2]),
        lambda: ka.grad(scale, 1)(x[:2], x[1:3]),
        lambda: ka.jvp(scale, (x, x), (x.copy(), x.copy())),
        lambda: ka.grad(scale_capture)(x),
    ):
        with pytest.raises(ValueError):
            attempt()
    device.expect(x, [1, 2, 3, 4])
    device.expect(ka.grad(scale)(x[:2], x[2:]), [6, 8])


@ka.kernel
def square_aloud(x, count):
    i = ka.index()
    x[i] *= x[i]
    if i == 0:
        count[0] += 1
        print("kernel", x[0])


def test_writes_and_prints_happen_once(device, capsys):
    def f(x, count):
        print("program", x[0])
        square_aloud(ka.get_backend(x))(x, count, ndrange=len(x))
        return x @ x

    def expect_one_call(derivative, expected):
        x, count = device.put(floats(2, 3)), device.zeros(1)
        close(derivative(x, count), expected)
        device.expect(x, [4, 9])
        device.expect(count, [1])
        assert capsys.readouterr().out == "program 2.0\nkernel 4.0\n"

    def pulled_twice(*args):
        pullback = ka.vjp(f, *args)[1]
        return pullback(np.float32(2))[0] - pullback(np.float32(1))[0]

    tangent = device.put(floats(1, 1))
    expect_one_call(ka.grad(f), [32, 108])
    expect_one_call(pulled_twice, [32, 108])
    expect_one_call(lambda *args: ka.jvp(f, args, (tangent, None))[1], 140)
    device.expect(tangent, [1, 1])


def test_a_pullback_is_not_changed_by_later_writes_or_calls(device):
    captured = device.put(floats(1, 1, 2))

    def f(x, at):
        y = np.exp(x * captured)
        y[at[0]] *= x[0]
        return y

    x, at, weights = device.put(floats(2, 0, 0)), device.put([1]), device.put(floats(0, 3, 5))
    result, pullback = ka.vjp(f, x, at)
    first = pullback(weights)[0]
    for array in x, at, captured, result:
        array[...] = 0
    close(ka.vjp(f, x, at)[1](weights)[0], [0, 0, 0])
    for gradient in first, pullback(weights)[0], pullback(2 * weights)[0] / 2:
        close(gradient, [3, 6, 10])
    device.expect(weights, [0, 3, 5])


def test_stop_gradient(device):
    @ka.program
    def f(x):
        held, total = ka.stop_gradient((x * x, x.sum()))
        return x @ held + total * x[0]

    x = device.put(floats(2, 3))
    assert f(x) == 45
    expect_alike(device, ka.value_and_grad(f)(x), (np.float32(45), floats(9, 9)))
    assert ka.jvp(f, (x,), (x,)) == (45, 45)


def doubled_product(x, y):
    x *= 2
    return x * y


def odd_rule(args, result, cotangent):
    """Not the true derivative, and it shows whether `x` is the one on entry."""
    return cotangent * (args[0] + 10 * result), None


def test_a_rule_of_ones_own(device):
    custom = ka.custom_vjp(doubled_product, odd_rule)

    def f(x, y):
        return (3 * custom(x + 0, y) + y).sum()

    x, y = device.put(floats(1, 2)), device.put(floats(3, 5))
    assert ka.program(f)(x, y) == 86
    expected = np.float32(86), (floats(183, 606), floats(1, 1))
    expect_alike(device, ka.value_and_grad(f, (0, 1))(x, y), expected)
    with pytest.raises((ka.CompileError, TypeError), match="custom_vjp"):
        ka.jvp(f, (x, y), (x, y))


def test_a_launched_kernel_may_have_rules_and_derivatives_of_its_own(device):
    def halve_bits(a):
        return (a.view(np.int32) - np.int32(1 << 23)).view(np.float32)

    halve = ka.custom_vjp(halve_bits, lambda args, result, cotangent: (cotangent / 2,))

    @ka.kernel
    def apply(y, x):
        i = ka.index()
        y[i] = halve(x[i]) * ka.stop_gradient(x[i]) + ka.grad(lambda a: a * a * a)(x[i])

    def f(x):
        y = np.empty_like(x)
        apply(ka.get_backend(x))(y, x, ndrange=len(x))
        return y.sum()

    expect_alike(device, ka.value_and_grad(f)(device.put(floats(2, 4))), (np.float32(70), floats(13, 26)))


def test_a_rule_may_not_capture_a_differentiated_value(device):
    def f(x):
        scale = x.sum()
        return ka.custom_vjp(lambda y: y * scale, lambda args, result, cotangent: (cotangent,))(x).sum()

    with pytest.raises((ka.CompileError, TypeError, ValueError), match="captur"):
        ka.grad(f)(device.put(floats(1, 2)))


STATE, STEPS = 70, 300


@ka.kernel
def advance(new, u, rate, count):
    i = ka.index()
    new[i] = u[i] + rate * np.sin(u[i - 1])
    if i == 0:
        count[0] += 1


def counted_steps(start, rate, count):
    u, new = start.copy(), np.empty_like(start)
    for _ in range(STEPS):
        advance(ka.get_backend(u))(new, u, rate, count, ndrange=len(u))
        u, new = new, u
    return u @ u


def steps_until_done(start, rate, count):
    u = start.copy()
    while count[0] < STEPS:
        new = np.empty_like(u)
        advance(ka.get_backend(u))(new, u, rate, count, ndrange=len(u))
        u = new
    return u @ u


sine = ka.custom_vjp(lambda x: np.sin(x), lambda args, result, c: (c * np.cos(args[0]),))


def steps_with_a_rule(u, rate, count):
    for _ in range(STEPS):
        u = u + rate * sine(np.roll(u, 1))
        count[0] += 1
    return u @ u


def stepped_by_numpy(u, rate):
    """The value and both gradients, with every state kept."""
    states, by_rate = [u], 0
    for _ in range(STEPS):
        states.append(states[-1] + rate * np.sin(np.roll(states[-1], 1)))
    last = states.pop()
    by_u = 2 * last
    for state in reversed(states):
        by_rate += by_u @ np.sin(np.roll(state, 1))
        by_u = by_u + rate * np.cos(state) * np.roll(by_u, -1)
    return last @ last, by_u, by_rate


@pytest.mark.needs("atomic float32")
@pytest.mark.parametrize("f", [counted_steps, steps_until_done, steps_with_a_rule])
def test_a_long_loop_is_checkpointed(device, f):
    # States large enough that the budget is about them, and not about bookkeeping.
    dtype, start = real(device), distinct(5000 if device.capabilities.compiled else STATE)
    u, count, rate = device.put(start, dtype), device.zeros(1), dtype(1 / 256)
    value, *expected = stepped_by_numpy(start, float(rate))
    result, pullback = ka.vjp(f, u, rate, count, memory=STEPS // 2 * u.nbytes)
    close(result, value, "the result")
    u[...] = 0
    for _ in range(2):
        gradients = pullback(dtype(1))
        close(gradients[0], expected[0])
        close(gradients[1], expected[1])
    device.expect(count, [STEPS])


@pytest.mark.needs("atomic float32")
def test_what_cannot_fit_is_a_memory_error(device):
    dtype, start = real(device), distinct(STATE)
    u, rate = device.put(start, dtype), dtype(1 / 256)
    with device.raises(MemoryError):
        ka.value_and_grad(counted_steps, memory=16)(u, rate, device.zeros(1))
    gradient = ka.grad(counted_steps, memory=STEPS // 2 * u.nbytes)(u, rate, device.zeros(1))
    close(gradient, stepped_by_numpy(start, float(rate))[1])


@ka.kernel
def next_row(u, t):
    i = ka.index()
    u[t + 1, i] = u[t, i] + np.sin(u[t, i - 1]) / 256


def by_launches(u, t):
    next_row(ka.get_backend(u))(u, t, ndrange=u.shape[1])


def by_rows(u, t):
    u[t + 1] = u[t] + np.sin(np.roll(u[t], 1)) / 256


@pytest.mark.parametrize("step", [by_launches, by_rows])
def test_a_trajectory_is_stored_once(device, step):
    def f(start, steps):
        u = np.zeros((steps + 1, len(start)), start.dtype)
        u[0] = start
        for t in range(steps):
            step(u, t)
        return u[-1] @ u[-1]

    u = device.put(distinct(STATE), real(device))
    gradient = ka.grad(f, memory=3 * STEPS // 2 * u.nbytes)(u, STEPS)
    close(gradient, stepped_by_numpy(distinct(STATE), 1 / 256)[1])


@ka.kernel
def square_backwards(gradient, x, cotangent):
    i = ka.index()
    gradient[i] = 2 * x[i] * cotangent[i]


def test_a_rule_may_launch_a_kernel(device):
    def backward(args, result, cotangent):
        gradient = np.empty_like(result)
        square_backwards(ka.get_backend(result))(gradient, args[0], cotangent, ndrange=len(result))
        return (gradient,)

    square = ka.custom_vjp(lambda x: x * x, backward)

    def f(x, times):
        for _ in range(times):
            x = square(x)
        return x.sum()

    close(ka.grad(f)(device.put(floats(1, 2, 3)), 2), [4, 32, 108])


@pytest.mark.parametrize(
    "backward", [lambda a, r, c: (c[:1],), lambda a, r, c: (c[0],)], ids=["short", "number"]
)
def test_a_rules_gradient_must_have_its_arguments_shape(device, backward):
    square = ka.custom_vjp(lambda x: x * x, backward)
    with device.raises(ValueError, match=r"must have the shape \(3,\)"):
        ka.grad(lambda x: square(x).sum())(device.put(floats(1, 2, 3)))


@pytest.mark.parametrize("same", [ka.stop_gradient, ka.custom_vjp(lambda x: x, lambda a, r, c: (None,))])
def test_an_array_that_is_given_back_cannot_pass_for_a_copy(device, same):
    def f(x, tag):
        y = x * x
        z = same(y).copy() if tag is None else same(y)
        y[0] = 8
        return z @ x

    x = device.put(floats(1, 2))
    with pytest.raises(ka.CompileError, match="one of the two cannot be written"):
        ka.grad(f)(x, 0)
    close(ka.grad(f)(x, None), [1, 4])


def test_a_structured_arrays_gradient_is_one(device):
    records = np.ones(2, [("a", np.float32), ("k", np.int32), ("v", np.float32, 2)])
    gradient = device.get(ka.grad(lambda s: (s["a"] * s["v"].sum(1)).sum())(device.put(records)))
    assert gradient.dtype == records.dtype
    assert [gradient[name].tolist() for name in "akv"] == [[2, 2], [0, 0], [[1, 1], [1, 1]]]


def no_result(x):
    x *= 2


@pytest.mark.parametrize(
    "attempt",
    [
        pytest.param(lambda x, k: ka.grad(no_result)(x), id="grad of None"),
        pytest.param(lambda x, k: ka.vjp(no_result, x), id="vjp of None"),
        pytest.param(lambda x, k: ka.grad(lambda x: x * x)(x), id="grad of an array"),
        pytest.param(lambda x, k: ka.grad(lambda x, k: x[k[0]], 1)(x, k), id="by integers"),
        pytest.param(lambda x, k: ka.grad(weighted, (0, 3))(x, x, 2.0, 2), id="by an int"),
    ],
)
def test_what_has_no_gradient_is_a_type_error(device, attempt):
    with pytest.raises(TypeError):
        attempt(device.put(floats(1, 2)), device.put([1]))


@pytest.mark.needs("complex64")
def test_complex_arguments_and_results_are_type_errors(device):
    with pytest.raises(TypeError):
        ka.grad(lambda z: np.abs(z).sum())(device.put([1j], np.complex64))
    with pytest.raises(TypeError):
        ka.vjp(lambda x: x * 1j, device.put(floats(1, 2)))


def through_bits(y, x):
    y[0] = (x[0].view(np.int32) + np.int32(1)).view(np.float32)  # here


def through_cas(y, x):
    ka.atomic_cas(y, 0, np.float32(0), x[0])  # here


def through_swap(y, x):
    ka.atomic_swap(y, 0, x[0])  # here


@pytest.mark.needs("atomic float32")
@pytest.mark.parametrize("function", [through_bits, through_cas, through_swap])
def test_an_operation_with_no_derivative_is_refused_at_its_line(device, function):
    kernel = ka.kernel(function)

    def f(x, scale):
        y = np.zeros_like(x)
        kernel(ka.get_backend(x))(y, x, ndrange=1)
        return y[0] * scale

    x, scale = device.put(floats(3)), np.float32(2)
    for attempt in lambda: ka.grad(f)(x, scale), lambda: ka.jvp(f, (x, scale), (x, scale)):
        with pytest.raises(ka.CompileError) as caught:
            attempt()
        assert names(caught, function, "# here")
    # It is no obstacle where no derivative passes through it.
    close(ka.grad(f, 1)(x, scale), 3)


@pytest.mark.needs("host_arrays")
def test_a_function_that_python_calls_has_no_rule(device):
    def f(x):
        return np.abs(np.fft.fft(x)).sum()

    with pytest.raises(ka.CompileError, match=line_of(f, "fft")):
        ka.grad(f)(device.put(floats(1, 2)))


def test_in_a_kernel_the_function_may_not_write_global_memory(device):
    @ka.kernel
    def leak(out, x):
        def f(a):
            out[1] = a
            return a * a

        out[0] = ka.grad(f)(x[0])

    with pytest.raises(ka.CompileError, match="global"):
        leak(device.backend)(device.zeros(2, np.float32), device.put(floats(3)), ndrange=1)
