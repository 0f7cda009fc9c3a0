"""`kernelabstractions.jax.op`, on the CPU and on any GPU."""

import os
import subprocess
import sys

import numpy as np
import operator_cases as cases
import pytest

import kernelabstractions as ka

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

from kernelabstractions.jax import op  # noqa: E402

softmax, mixed, gathered = map(op, (cases.softmax, cases.mixed, cases.gathered))


@pytest.fixture(params=["cpu", "cuda"])
def devices(request):
    try:
        found = jax.devices(request.param)
    except RuntimeError as error:
        pytest.skip(str(error))
    with jax.default_device(found[0]), jax.enable_x64():
        yield found


@pytest.fixture
def random(devices):
    generator = np.random.default_rng(0)
    return lambda *shape, dtype=float: jnp.asarray(generator.normal(size=shape), dtype)


def assert_close(ours, theirs, tolerance=1e-9):
    def compare(a, b):
        assert (a.shape, a.dtype) == (np.shape(b), np.asarray(b).dtype)
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), tolerance, tolerance)

    jax.tree.map(compare, ours, theirs)


def their_mixed(x, w, scale, shift):
    y = jnp.tanh(x * w * scale) + shift
    return y, (y * y).sum(), y.argmax(1)


# Calls


def test_numbers_may_be_traced_or_not(random):
    w = random(6)
    for x in (random(4, 6), random(0, 6), np.ones((2, 6))):
        for scale, shift in ((0.5, 1), (-0.25, 2**40)):
            expected = their_mixed(x, w, scale, shift)
            for function in (mixed, jax.jit(mixed), jax.jit(mixed, static_argnums=(2, 3))):
                assert_close(function(x, w, scale, shift), expected)
    x, w = random(4, 6, dtype=jnp.float32), random(6, dtype=jnp.float32)
    assert_close(jax.jit(mixed)(x, w, 0.5, 1), their_mixed(x, w, 0.5, 1), 1e-5)  # They stay weak.


@pytest.mark.parametrize(
    ("function", "shape", "numbers", "is_native"),
    [
        (cases.softmax, (3, 4099), [], True),
        (cases.pooled, (7, 3), [3], True),
        (cases.stepped, (5000,), [1001], True),
        (cases.converged, (5000,), [1e-3], True),
        (cases.medians, (40, 3001), [], True),
        (cases.weighed, (10,), [], True),
        (cases.views, (5, 4), [], True),
        (cases.delegated, (70, 60), [], False),
    ],
)
def test_any_program(random, function, shape, numbers, is_native):
    operator = op(function)
    compiled = jax.jit(lambda x: operator(x, *numbers))
    for x in (random(*shape), random(*shape)):
        assert_close(compiled(x), function(np.array(x), *numbers))
    assert ("callback" not in compiled.lower(x).as_text()) == is_native


def test_a_float_that_keeps_changing_stops_being_a_constant(random):
    scaled, sized, compiled = op(lambda x, t: x * (t * 1e60)), op(lambda x, t: x[: int(t)]), []
    with jax.enable_x64(False):
        x = random(12, dtype=jnp.float32)
        for t in range(12):
            assert_close((scaled(x, t * 1e-60), sized(x, t + 0.5)), (x * t, x[:t]), 1e-6)
            compiled.append(jax.make_jaxpr(lambda x, t=t: scaled(x, t * 1e-60))(x).eqns[-1].params["call"])
    assert len(set(compiled)) <= 5


def test_a_traced_count_of_steps(random):
    x, stepped = random(5000), jax.jit(op(cases.stepped))
    for steps in (0, 3, 8):
        assert_close(stepped(x, steps), cases.stepped(np.array(x), steps))


def test_structures_and_keywords(random):
    def loss(x, table):
        given = cases.Affine(x, 0.5), cases.Pair(x, x * x), table
        layer, [count] = op(cases.structured)(*given, activation=np.tanh, flip=True, dtype=np.float64)
        assert (layer.bias, layer.name) == (None, "out")
        return layer.weight.first[0] + layer.weight.second * count

    def theirs(x, table):
        return (jnp.tanh(x * x + 0.5) * table["gain"] + 1)[-1] + (x * x).sum() * 5

    args = random(5), {"gain": random(5)}
    assert_close(*(jax.jit(jax.value_and_grad(f, (0, 1)))(*args) for f in (loss, theirs)))


def test_without_64_bits(random):
    with jax.enable_x64(False):
        x = random(4, 6, dtype=jnp.float32)
        assert_close(jax.jit(mixed)(x, x[0], 0.5, 1), their_mixed(x, x[0], 0.5, 1), 1e-5)
        half = x.astype(jnp.bfloat16)
        assert_close(softmax(half), jax.nn.softmax(half), 0.02)
        assert_close(jax.grad(op(lambda x: x.astype(np.float64).sum()))(x), jnp.ones_like(x))
        with pytest.raises(Exception, match="does not fit in 32 bits"):
            op(lambda x: np.int64(x[0, 0] * 1e15))(x).block_until_ready()


def test_each_trace_sees_what_is_captured_then(random):
    factor, x = 2.0, random(6)
    scaled = op(lambda x: x * factor)
    for factor in (2.0, 3.0, 4.0, -0.5):
        assert_close((scaled(x), jax.jit(lambda x: scaled(x))(x)), (x * factor,) * 2)
    compiled, (_, pullback) = jax.jit(lambda x: scaled(x)), jax.vjp(scaled, x)
    before, factor = compiled(x), 7.0
    assert_close(compiled(x), before)
    with pytest.raises(RuntimeError, match="captures has changed"):
        pullback(x)


def test_a_failed_check_is_an_error_of_jax(random, capsys):
    x, compiled = random(4), jax.jit(gathered)
    for _ in range(2):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)IndexError: index 9 is out.*x\[at\[i\]\]"):
            compiled(x, jnp.array([0, 9])).block_until_ready()
        assert_close(compiled(x, jnp.array([0, 3])), x[::3] ** 2)

    @op
    def require_positive(x):
        assert (x > 0).all(), "not positive"

    with pytest.raises(jax.errors.JaxRuntimeError, match="not positive"):
        jax.jit(jax.grad(lambda x: (require_positive(x), x.sum())[1]))(-abs(x)).block_until_ready()

    @op
    def noisy(x):
        print("sum", int(x.size + 0 * x[0]))
        return 2 * x

    jax.block_until_ready(jax.value_and_grad(lambda x: noisy(x).sum())(x))
    assert capsys.readouterr().out == "sum 4\n"


def test_refusals(random):
    def in_place(x, out):
        out[:] = x

    x = random(4)
    for error, text, call in [
        (TypeError, "writes to its argument `out`", lambda: op(in_place)(x, x)),
        (TypeError, "depends on the contents", lambda: op(lambda x: x[x > 0])(x)),
        (TypeError, "traced number", lambda: jax.jit(op(lambda n: np.zeros(n)))(3)),
        (TypeError, "key_data", lambda: softmax(jax.random.key(0))),
        (TypeError, "complex", lambda: jax.grad(lambda x: abs(op(lambda x: x * 1j)(x)).sum())(x)),
        (ValueError, "could not be broadcast", lambda: jax.eval_shape(mixed, random(2, 3), x, 1.0, 1)),
        (TypeError, "kernelabstractions.jax.op", lambda: jax.jit(ka.program(cases.softmax))(random(2, 2))),
    ]:
        with pytest.raises(error, match=text):
            call()


# Transformations


def test_derivatives_of_both_modes_and_second_order(random):
    check_grads(softmax, (random(3, 4),), order=2)
    check_grads(lambda x, w, scale: mixed(x, w, scale, 1)[:2], (random(3, 4), random(4), 0.7), order=1)
    check_grads(lambda x: gathered(x, jnp.array([2, 0, 2])), (random(4),), order=1)
    x, linear = random(4), op(lambda x: np.cumsum(x))
    assert_close(jax.linear_transpose(linear, x)(x), jax.linear_transpose(jnp.cumsum, x)(x))
    clipped = op(ka.custom_vjp(lambda x: 3 * x, lambda args, result, cotangent: (cotangent / 2,)))
    assert_close(jax.grad(lambda x: clipped(x).sum())(x), np.full(4, 0.5))


def test_vmap_scan_and_checkpoint(random):
    x, w = random(3, 5, 4), random(4, 3)
    given = x, w, jnp.arange(3.0), 1
    assert_close(*(jax.vmap(f, (0, 1, 0, None))(*given) for f in (mixed, their_mixed)))

    def scanned(f):
        body = jax.checkpoint(lambda carry, row: (f(carry + row) * row, None))
        return jax.grad(lambda x: jax.lax.scan(body, x[0], x)[0].sum())

    for transform in (
        lambda f: jax.vmap(jax.grad(f)),
        lambda f: jax.grad(lambda x: jax.vmap(f)(x).sum()),
        lambda f: lambda x: jax.hessian(f)(x[0]),
        lambda f: lambda x: jax.vmap(f)(x[:0]),
        scanned,
    ):
        ours, theirs = (transform(lambda x, f=f: (f(x) ** 2).sum()) for f in (softmax, jax.nn.softmax))
        assert_close(jax.jit(ours)(x), theirs(x))


def test_sharded_arrays(random, devices):
    mesh = jax.make_mesh((len(devices),), ("rows",), (jax.sharding.AxisType.Explicit,), devices=devices)
    x, w, rows = random(4, 6), random(6), jax.P("rows")
    expected = jax.value_and_grad(lambda x, w: their_mixed(x, w, 0.5, 1)[1], (0, 1))(x, w)
    with jax.set_mesh(mesh):
        x, w = jax.device_put(x, rows), jax.device_put(w, jax.P())

        @jax.shard_map(in_specs=(rows, jax.P()), out_specs=jax.P())
        def by_shards(x, w):
            return jax.lax.psum(mixed(x, w, 0.5, 1)[1], "rows")

        for loss in (by_shards, lambda x, w: mixed(x, w, 0.5, 1)[1]):
            assert_close(jax.jit(jax.value_and_grad(loss, (0, 1)))(x, w), expected)
        assert_close(by_shards(x, w), expected[0])


def test_another_process_compiles_the_same_call_and_refuses_a_stale_one(tmp_path):
    """So JAX's persistent cache keeps working."""
    script = """if True:
        import pathlib, sys, jax, jax.numpy as jnp, operator_cases as cases
        from kernelabstractions.jax import op
        assert "torch" not in sys.modules
        x, path = jnp.ones((2, 3)), pathlib.Path(sys.argv[1])
        compiled = jax.jit(op(cases.softmax))
        if path.exists():
            jax.jit(op(cases.weighed))(x[0]).block_until_ready()
            try:
                jax.export.deserialize(bytearray(path.read_bytes())).call(x).block_until_ready()
            except jax.errors.JaxRuntimeError as error:
                assert "not compiled by this process" in str(error)
            else:
                sys.exit("it ran")
        allowed = [jax.export.DisabledSafetyCheck.custom_call("kernelabstractions")]
        path.write_bytes(jax.export.export(compiled, disabled_checks=allowed)(x).serialize())
        print(compiled.lower(x).as_text())
    """
    pytest.importorskip("flatbuffers")
    command = [sys.executable, "-c", script, tmp_path / "exported"]
    first, second = (subprocess.check_output(command, cwd=os.path.dirname(__file__)) for _ in range(2))
    assert first == second and b"@kernelabstractions" in first
