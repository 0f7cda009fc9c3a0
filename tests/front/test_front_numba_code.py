"""Code that was written for Numba works unchanged, or is refused by the name that its author knows."""

import collections
import operator
import os
import subprocess
import sys

import numpy as np
import pytest

import kernelabstractions as ka

numba = pytest.importorskip("numba")
extending = pytest.importorskip("numba.extending")
types, literal_unroll = numba.types, numba.literal_unroll  # Numba finds the second only by its bare name.

BYTES = np.uint8([200, 3, 255, 16])
INTS = np.array([2**32 - 1, -5, 200, 2**40 + 3])
FLOATS = np.float32([0.1, -2.75, 1e-3, 100.5])
ROWS = np.float32([[0.1, 0.2, 0.7], [3, -1.5, 2.25]])


def identity(x):
    return x


def check(function, x):
    """Each item of `x`, which may be a row, gives what it gives in Python."""
    expected = [function(item) for item in x]
    out = np.zeros(np.shape(expected), np.asarray(expected).dtype)

    def run(i):
        out[i] = function(x[i])

    ka.foreach_index(run, x[:, 0] if x.ndim > 1 else x)
    assert out.tolist() == np.asarray(expected).tolist()


def loops(x):
    total = 0
    for j in numba.prange(1, int(x) % 7):
        total += j
    for j, k in numba.pndindex((2, 3)):
        total += j * k
    return total


@numba.njit
def unrolled(x):
    total = 0.0
    for item in literal_unroll((1, 2.5, np.float32(3))):
        total += item * x
    return total


@numba.njit
def scratch(x):
    bytes, wide = np.zeros(3, numba.uint8), np.ones(2, dtype=types.float64)
    bytes[0] = 7
    return bytes.astype(numba.int16)[0] * wide[1] * x + np.iinfo(numba.int8).max


@extending.register_jitable
def doubled(x):
    return x + x


@numba.njit("i1(i8)", inline="always")
def pasted(x):
    return x


CASES = {
    "loops": (loops, BYTES),
    "loops, jitted": (numba.njit(loops), BYTES),
    "literal_unroll": (unrolled, FLOATS),
    "casts": (lambda x: numba.uint8(x) + types.int16(x) * numba.float32(0.1), INTS),
    "casts, jitted": (numba.njit(lambda x: numba.uint8(x) + numba.uint8(x) + numba.intp(x / 3)), INTS),
    "builtins widen": (numba.njit(lambda x: pow(x, 2) + sum((x, x)) + operator.mul(x, x)), BYTES),
    "ufuncs widen": (numba.njit(lambda x: np.add(x, 100) + np.sqrt(x)), BYTES),
    "float keeps float32": (numba.njit(lambda x: float(x) * x), FLOATS),
    "boolean": (lambda x: numba.boolean(x) + types.bool_(x - 3), BYTES),
    "dtypes": (scratch, FLOATS),
    "jitable from Python": (lambda x: doubled(x // 2 + 1) // 2, BYTES // 2),
    "jitable from Numba": (numba.njit(lambda x: doubled(x)), BYTES),
    "inlined from Python": (pasted, INTS),
    "inlined from Numba": (numba.njit(lambda x: pasted(x)), INTS),
}


@pytest.mark.parametrize("name", CASES)
def test_numbas_functions_and_types(name):
    check(*CASES[name])


def test_a_rebound_type_takes_effect():
    for cast in (numba.int8, numba.uint16):
        check(lambda x: cast(x), INTS)  # noqa: B023


def test_typeof():
    assert ka.map(lambda x: np.zeros(1, numba.typeof(x))[0], BYTES).dtype == np.uint8


def ends(a, b):
    return a[0] - b[-1] * 100


def scaled(x, by=300):
    return x * by


Pair = collections.namedtuple("Pair", "row factor")
READ_ONLY = types.Array(types.float32, 1, "C", readonly=True)
SIGNATURES = {
    "contiguous": ("i2(f4[::1], f4[::1])", ends, lambda f, a: f(a, a)),
    "any layout": ("i2(f4[:], f4[::1])", ends, lambda f, a: f(a[::2], a)),
    "read-only": (types.int16(READ_ONLY, READ_ONLY), ends, lambda f, a: f(a, a)),
    "both": (["i2(f4[::1], f4[::1])", types.int16(READ_ONLY, READ_ONLY)], ends, lambda f, a: f(a, a)),
    "by dtype": (["f8(f8[:], f8[:])", "i2(f4[:], f4[:])"], ends, lambda f, a: f(a, a)),
    "two orders": (
        "i2(f4[:, ::1], f4[::1, :])",
        lambda a, b: a[0, 1] * 50 + b[1, 0],
        lambda f, a: f(ROWS, ROWS.T),
    ),
    "no result type": ((numba.float32[:], numba.int8), lambda a, k: a[0] * k, lambda f, a: f(a, 300)),
    "tuples": (
        "UniTuple(i2, 2)(Tuple((f4[::1], i1)))",
        lambda t: (t[0][0] * t[1], t[1]),
        lambda f, a: sum(f((a, 300))),
    ),
    "named tuple": (
        types.int16(numba.typeof(Pair(ROWS[0], 1.0))),
        lambda p: p.row[0] * p.factor,
        lambda f, a: f(Pair(a, 55.0)),
    ),
    "optional": ("i2(f4, optional(i1))", lambda x, k: x if k is None else x * k, lambda f, a: f(a[0], 300)),
    "omitted": (["f8(f4, i1)", types.int16(types.float32, types.Omitted(300))], scaled, lambda f, a: f(a[0])),
    "given": (
        ["f8(f4, i1)", types.int16(types.float32, types.Omitted(300))],
        scaled,
        lambda f, a: f(a[0], 300),
    ),
    "string": ("i2(f4, unicode_type)", lambda x, s: x * 50 if s == "up" else x, lambda f, a: f(a[0], "up")),
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    signature, function, call = SIGNATURES[name]
    jitted = numba.njit(signature)(function)
    check(lambda a: call(jitted, a), ROWS)


def test_a_signature_with_records():
    points = np.array([(1.5, 2), (-3.25, 7)], [("x", "f4"), ("n", "i4")])
    record = numba.from_dtype(points.dtype)
    product = numba.njit(types.int8(record, record[::1]))(lambda p, others: p.x * others[1].n)
    check(lambda k: product(points[k], points), np.arange(2))


def test_a_signature_with_a_time():
    count = numba.njit(types.int64(numba.from_dtype(np.dtype("m8[ms]"))))(lambda span: np.int64(span))
    check(count, INTS.astype("m8[ms]"))


def test_match():
    @numba.njit
    def classify(x):
        match x > 100:
            case True:
                return 1
        match x + x:
            case 6 | 400:
                return 2
        return 3

    check(classify, BYTES)


def test_signatures_that_differ_only_in_layout_and_result_are_refused():
    function = numba.njit(["i1(f4[::1], f4[::1])", "f4(f4[:], f4[:])"])(ends)
    with pytest.raises(ka.CompileError, match="no one Numba signature"):
        check(lambda a: function(a, a), ROWS)


def positive(x, y):
    if x > 0:
        return x * y
    return 0


TYPED = ["i2(i2, i2)", "f4(f4, f4)", "f8(f8, f8)"]
OPERANDS = {
    "numbers": (lambda f, x: f(x, x // 2), BYTES),
    "float32": (lambda f, x: f(x, x), FLOATS),
    "a Python number": (lambda f, x: f(x, 0.1), FLOATS),
    "int64": (lambda f, x: f(x % 1000, x % 7), INTS),
    "rows": (lambda f, x: f(x, x[::-1]), ROWS),
    "broadcast": (lambda f, x: f(x[:, None], x)[1], ROWS),
    "out": (lambda f, x: f(x, x[0], np.zeros(3)), ROWS),
}


@pytest.mark.parametrize("name", OPERANDS)
@pytest.mark.parametrize("signatures", [[], TYPED], ids=["lazy", "typed"])
def test_vectorize(signatures, name):
    function, (call, x) = numba.vectorize(signatures)(positive), OPERANDS[name]

    def with_size(x):
        result = call(function, x)
        return result.astype(np.float64) + 1000 * result.itemsize

    check(with_size, x)


def test_numbas_own_code_chooses_another_loop_than_numpy():
    function = numba.vectorize(TYPED)(positive)
    check(numba.njit(lambda x: function(x, 3) + function(x, 0.1)), FLOATS)


def test_a_device_function():
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit(device=True)
    def inner(x):
        held = cuda.local.array(2, dtype=numba.float32)
        held[0] = x
        return held[0] + held[0]

    @cuda.jit(device=True)
    def count(counts, x):
        cuda.atomic.add(counts, 0, x + x)
        return inner(x)

    counts = np.zeros(1, np.int64)
    result = ka.map(lambda x: count(counts, x), BYTES)
    assert result.dtype == np.float32 and result.tolist() == [2.0 * x for x in BYTES.tolist()]
    assert counts[0] == result.sum()


def run_script(tmp_path, text, **environment):
    (path := tmp_path / "script.py").write_text("import numpy as np, kernelabstractions as ka\n" + text)
    subprocess.run([sys.executable, path], env=os.environ | environment, check=True)


def test_a_device_function_of_the_simulator(tmp_path):
    text = """
from numba import cuda
twice = cuda.jit(device=True)(lambda x: 2 * x)
assert ka.map(twice, np.arange(3)).tolist() == [0, 2, 4]
"""
    run_script(tmp_path, text, NUMBA_ENABLE_CUDASIM="1")


def test_numba_is_never_imported(tmp_path):
    run_script(tmp_path, "import sys\nka.map(lambda x: x + 1, np.ones(1))\nassert 'numba' not in sys.modules")


def stub(x):
    raise NotImplementedError


def replaced(x):
    return x


for overloaded in (stub, replaced):
    extending.overload(overloaded)(lambda x: lambda x: x + 1)


@extending.intrinsic
def intrinsic(context, x):
    return None


@numba.njit
def in_object_mode(x):
    with numba.objmode(y="f8"):
        y = x
    return y


@numba.experimental.jitclass([("x", numba.float64)])
class Box:
    def __init__(self, x):
        self.x = x


TYPED_LIST = numba.typed.List.__new__(numba.typed.List)
REFUSED = {
    "typed List": lambda x: numba.typed.List.empty_list(numba.int64),
    "`TYPED_LIST` is Numba's typed List": lambda x: TYPED_LIST[0],
    "typed Dict": lambda x: numba.typed.Dict(),
    "`stub` gets its code from Numba's @overload": lambda x: stub(x),
    "`replaced` gets its code from Numba's @overload": numba.njit(lambda x: replaced(x)),
    "@intrinsic": lambda x: intrinsic(x),
    "@stencil": numba.stencil(lambda a: a[0]),
    "objmode": in_object_mode,
    "@jitclass": lambda x: Box(x).x,
    "get_num_threads": lambda x: numba.get_num_threads(),
    "type unicode_type": lambda x: types.unicode_type(x),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_feature(message):
    with pytest.raises(ka.CompileError, match=message):
        ka.map(REFUSED[message], np.ones(1))


def test_python_calls_the_text_of_an_overloaded_function():
    check(replaced, INTS)


def test_a_parallel_ufunc_is_refused(tmp_path):
    """In another process, since it starts Numba's threads."""
    text = """
import numba, pytest
with pytest.raises(ka.CompileError, match="target='parallel'"):
    ka.map(numba.vectorize(["f8(f8)"], target="parallel")(lambda x: x), np.ones(1))
"""
    run_script(tmp_path, text)


@numba.guvectorize(["f4[:], f4, f4[:], f4[:]", "f8[:], f8, f8[:], f8[:]"], "(n),()->(n),()")
def shifted(row, shift, result, total):
    for k in range(len(row)):
        result[k] = row[-1 - k] + shift
    total[0] = row.sum()


@numba.guvectorize("(n),(n)->()")
def inner(u, v, result):
    result[0] = (u * v).sum()


def generalised_calls(a, n):
    rows, totals = shifted(a, a[:, 0])
    row, total = shifted(a[0].astype(np.float32), n)
    inner(a, a[1], totals)
    shifted(a[2], 1, a[2], a[3, 0, ...])
    return *rows.flat, *totals, *row, total, row.itemsize


def test_a_generalised_ufunc_broadcasts_casts_and_takes_outputs(agrees):
    agrees(generalised_calls, rtol=1e-6)
