"""The math library, as the cpu backend compiles it, against wider arithmetic.

Set KA_MATH_SAMPLES for a denser run.
"""

import functools
import itertools
import math
import os

import mpmath
import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import ir
from kernelcompiler.library.primitives import op

SAMPLES = int(os.environ.get("KA_MATH_SAMPLES", 20_000))
FLOATS = [np.float32, np.float64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def by_mpmath(function, by_python, at_pole):
    """For what NumPy lacks. Python's own is wide enough for float32, and knows the special values."""

    def ordinary(x):
        try:
            return by_python(x)
        except (ValueError, OverflowError):
            return at_pole(x)

    def wide(x):
        rough = ordinary(x)
        if not math.isfinite(rough) or (by_python is not math.lgamma and not 0 < abs(x) < 1000):
            return np.longdouble(rough)
        with mpmath.workprec(90):
            mantissa, exponent = mpmath.frexp(function(x))
            return np.ldexp(np.longdouble(float(mantissa)) + float(mantissa - float(mantissa)), exponent)

    return lambda x: np.array(
        [(ordinary if x.dtype == np.float64 else wide)(float(each)) for each in x], x.dtype
    )


def gamma_at_pole(x):
    return math.nan if x < 0 and (x == -math.inf or x == round(x)) else math.copysign(math.inf, x)


def remainder(x, y):
    defined = np.isfinite(x) & (y != 0)
    result = [math.remainder(a, b) if ok else math.nan for a, b, ok in zip(x.tolist(), y.tolist(), defined)]
    return np.array(result, x.dtype)


SLOW = {
    "erf": by_mpmath(mpmath.erf, math.erf, None),
    "erfc": by_mpmath(mpmath.erfc, math.erfc, None),
    "tgamma": by_mpmath(mpmath.gamma, math.gamma, gamma_at_pole),
    "lgamma": by_mpmath(lambda x: mpmath.loggamma(x).real, math.lgamma, lambda x: math.inf),
    "remainder": remainder,
}
# The greatest error in ulps. OpenCL allows more for each.
BOUNDS = {
    **dict.fromkeys(("fmod", "remainder"), 0),
    **{"cbrt": 0.6, "pow": 2},
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "hypot"), 1.5),
    **dict.fromkeys(("sin", "cos", "asin", "acos", "atan", "atan2"), 2),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 2.2),
    **{"tan": 3.2, "erf": 3, "erfc": 6, "tgamma": 7, "lgamma": 7},
}


@functools.cache
def compiled(name, fastmath):
    operands = ["x", "y"][: ir.ops.MATH[name]]
    source = f"""
def {name}(out, {", ".join(operands)}):
    i = ka.index()
    out[i] = op({name!r}, {", ".join(f"{operand}[i]" for operand in operands)})
"""
    return ka.kernel_from_source(source, namespace={"op": op}, fastmath=fastmath)(ka.backend("cpu"))


def evaluate(name, *operands, fastmath=False, dtype=None):
    out = np.empty(len(operands[0]), dtype or operands[0].dtype)
    compiled(name, fastmath)(out, *map(np.ascontiguousarray, operands), ndrange=len(out))
    return out


def reference(name, *operands):
    wider = np.float64 if operands[0].dtype == np.float32 else np.longdouble
    numpy_name = "power" if name == "pow" else "arc" + name[1:] if name[0] == "a" else name
    return (SLOW.get(name) or getattr(np, numpy_name))(*(x.astype(wider) for x in operands))


def edge_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.25, 0.5, 0.625, 1, 1.5, 2, 3, 8.5, np.pi / 2]
    sizes += [1 / info.eps, 2 / info.eps, 2.0**18, 2.0**40, 2.0**60, np.log(info.max), info.max / 2, info.max]
    sizes = np.array([*sizes, np.inf, np.nan], dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, dtype(0)), np.nextafter(sizes, dtype(np.inf))])
    return np.concatenate([sizes, -sizes])


def random_values(rng, dtype, count):
    """Evenly over all bit patterns, over a few ranges, and near 1."""
    part = count // 8
    patterns = np.frombuffer(rng.bytes(2 * part * np.dtype(dtype).itemsize), dtype)
    ranges = [rng.uniform(-limit, limit, part) for limit in (1, 4, 36, 1.2 * np.log(np.finfo(dtype).max))]
    near_one = 1 + rng.uniform(-1, 1, part) * 2.0 ** -rng.uniform(0, 20, part)
    scaled = rng.uniform(-1, 1, part) * 2.0 ** rng.uniform(-30, 64, part)
    return rng.permutation(
        np.concatenate([np.where(patterns == patterns, patterns, 0), *ranges, near_one, scaled], dtype=dtype)
    )


def inputs(name, dtype):
    rng, edges = np.random.default_rng(0), edge_values(dtype)
    count = SAMPLES // 40 if name in SLOW and dtype is np.float64 else SAMPLES
    x = random_values(rng, dtype, count)
    if name in ("sin", "cos", "tan"):
        turns = np.rint(2.0 ** rng.uniform(0, 50, count // 4)).astype(np.longdouble)
        # The last two are the float32 and the float64 that lie nearest to a multiple of pi / 2.
        hard = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
        x = np.concatenate([x, turns * np.arccos(np.longdouble(0)), hard], dtype=dtype)
    if ir.ops.MATH[name] == 1:
        return [np.concatenate([edges, x])]
    y = random_values(rng, dtype, count)
    if name == "pow":
        y[::2] = (rng.uniform(-1.2, 1.2, len(y)) * np.log(np.finfo(dtype).max) / np.log(abs(x)))[::2]
        y[::3] = np.rint(y[::3])
    return [np.concatenate([grid.ravel(), more]) for grid, more in zip(np.meshgrid(edges, edges), (x, y))]


def errors(name, operands, got):
    """In ulps. A special value that is wrong, in its sign too, counts as infinite."""
    wanted, info = reference(name, *operands), np.finfo(got.dtype)
    rounded = wanted.astype(got.dtype)
    size = abs(wanted)
    if name == "lgamma":
        size = np.where(operands[0] < 0, np.maximum(size, 16), size)
    ulp = np.maximum(np.ldexp(size.dtype.type(info.epsneg), np.frexp(size)[1]), info.smallest_subnormal)
    result = (
        np.where(got == rounded, 0, abs(got - wanted) / ulp) if not BOUNDS[name] else abs(got - wanted) / ulp
    )
    same = np.where(
        np.isnan(wanted), np.isnan(got), (got == rounded) & (np.signbit(got) == np.signbit(rounded))
    )
    special = ~np.isfinite(rounded) | ~np.isfinite(got) | (wanted == 0)
    return np.where(special, np.where(same, 0, np.inf), result)


def check(name, dtype, fastmath):
    operands = inputs(name, dtype)
    got = evaluate(name, *operands, fastmath=fastmath)
    error = errors(name, operands, got)
    worst = error.argmax()
    print(f"{name} {dtype.__name__}: {error[worst]:.2f} ulp at", *(x[worst] for x in operands))
    bound = 4 if fastmath and name == "pow" else BOUNDS[name]
    assert error[worst] <= bound, ([x[worst] for x in operands], got[worst])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BOUNDS)
def test_accuracy_and_special_values(name, dtype):
    if dtype is np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("this machine has nothing wider than float64 to compare with")
    check(name, dtype, fastmath=False)


@pytest.mark.parametrize("name", ["exp2", "log1p", "sin", "pow", "fmod", "atan2", "erf"])
def test_fastmath_leaves_the_exact_steps_alone(name):
    check(name, np.float32, fastmath=True)


def test_every_function_is_covered():
    assert {*BOUNDS, "ldexp", *ir.ops.CONVERSIONS} == set(ir.ops.MATH)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_results(dtype):
    info = np.finfo(dtype)

    def expect(name, cases):
        exact = [
            case for case in cases if all(abs(n) <= float(info.max) and float(dtype(n)) == n for n in case)
        ]
        *operands, wanted = np.array(exact, dtype).T
        np.testing.assert_array_equal(evaluate(name, *operands), wanted, name)

    exponents = range(info.minexp - info.nmant, info.maxexp)
    expect("exp2", [(k, 2.0**k) for k in exponents])
    expect("log2", [(2.0**k, k) for k in exponents])
    expect("log10", [(10**k, k) for k in range(23)])
    expect("pow", [(2, k, 2.0**k) for k in exponents])
    expect("pow", [(x, k, x**k) for x, k in itertools.product(range(-300, 300), range(35))])
    expect("pow", [(x * x, 0.5, x) for x in range(4000)])
    expect("pow", [(x, 1, x) for x in random_values(np.random.default_rng(1), dtype, 4000).tolist()])
    expect("cbrt", [(x**3, x) for x in range(-5000, 5000)])
    expect("tgamma", [(k + 1, math.factorial(k)) for k in range(30)])
    expect("hypot", [(m * m - n * n, 2 * m * n, m * m + n * n) for m in range(40) for n in range(40)])
    for name in ("exp", "cos", "cosh", "erfc"):
        expect(name, [(0, 1)])
    pi = float(dtype(math.pi))
    expect("sin", [(pi / 2, 1)])
    expect("cos", [(pi, -1)])
    expect("atan", [(1, pi / 4)])
    expect("asin", [(1, pi / 2)])
    expect("acos", [(-1, pi), (0, pi / 2)])
    expect("atan2", [(0, -1, pi), (1, 0, pi / 2), (3, 3, pi / 4)])
    expect("erf", [(7, 1), (-1e10, -1)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_ldexp(dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([edge_values(dtype), random_values(rng, dtype, SAMPLES)])
    limit = 3 * np.finfo(dtype).maxexp
    for exponent in (rng.integers(-limit, limit, len(x)), rng.choice([-(2**31), 0, 2**31 - 1], len(x))):
        exponent = exponent.astype(np.int32)
        np.testing.assert_array_equal(evaluate("ldexp", x, exponent), np.ldexp(x, exponent))


def test_halves():
    words = np.arange(2**16, dtype=np.uint16)
    halves = words.view(np.float16).astype(np.float32)
    got = evaluate("from_half", words, dtype=np.float32)
    np.testing.assert_array_equal(got, halves)
    assert (np.signbit(got) == np.signbit(halves)).all()
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([halves, ties, edge_values(np.float32), [65519.996, 65520]], dtype=np.float32)
    x = np.concatenate([x, np.nextafter(x, np.float32(0)), np.nextafter(x, np.float32(np.inf))])
    got = evaluate("to_half", x, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(got, x.astype(np.float16))
    assert (np.signbit(got) == np.signbit(x)).all()
