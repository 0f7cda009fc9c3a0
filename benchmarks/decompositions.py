"""Races `np.linalg.eigh` and `svd` at 3 x 3 against Jacobi's method written out, and times compiling.

python -m benchmarks.decompositions [--backend NAME] [--count N] [--publish]
"""

import argparse
import functools
import importlib.util
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelabstractions as ka

from . import harness

Function = Callable[..., Any]


def jacobi(real: Any, exits_early: bool, helper: Function = lambda function: function) -> dict[str, Function]:
    """The peers, for Numba and for us: all in registers, with no scaling and no care for rank below 2.

    Either a sweep that changes nothing ends the loop, or there are as few sweeps as random matrices need.
    """
    zero, half, one = real(0), real(0.5), real(1)
    tolerance, tiny = real(3 * np.finfo(real).eps ** 2), np.finfo(real).tiny
    sweeps = 12 if exits_early else 4 if real is np.float32 else 5

    @helper
    def dot(x, y):
        return x[0] * y[0] + x[1] * y[1] + x[2] * y[2]

    @helper
    def times(x, k):
        return x[0] * k, x[1] * k, x[2] * k

    @helper
    def turn(x, y, c, s):
        first = c * x[0] - s * y[0], c * x[1] - s * y[1], c * x[2] - s * y[2]
        return first, (s * x[0] + c * y[0], s * x[1] + c * y[1], s * x[2] + c * y[2])

    @helper
    def angle(pp, qq, pq):
        d = half * (qq - pp)
        t = pq / (d + np.copysign(np.sqrt(d * d + pq * pq + tiny), d))
        c = one / np.sqrt(one + t * t)
        return c, c * t, t

    @helper
    def clear(pp, qq, pq, pr, qr, x, y, busy):
        if exits_early and pq * pq <= tolerance * abs(pp * qq):
            return pp, qq, pq, pr, qr, x, y, busy
        c, s, t = angle(pp, qq, pq)
        x, y = turn(x, y, c, s)
        return pp - t * pq, qq + t * pq, zero, c * pr - s * qr, s * pr + c * qr, x, y, True

    @helper
    def separate(a, b, x, y, busy):
        pp, qq, pq = dot(a, a), dot(b, b), dot(a, b)
        if exits_early and pq * pq <= tolerance * pp * qq:
            return a, b, x, y, busy
        c, s, _ = angle(pp, qq, pq)
        (a, b), (x, y) = turn(a, b, c, s), turn(x, y, c, s)
        return a, b, x, y, True

    @helper
    def in_order(first, second):
        return (second, first) if second[0] < first[0] else (first, second)

    @helper
    def ascending(p, q, r):
        p, q = in_order(p, q)
        p, r = in_order(p, r)
        q, r = in_order(q, r)
        return p, q, r

    @helper
    def put_rows(out, i, x, y, z):
        out[i, 0, 0], out[i, 0, 1], out[i, 0, 2] = x
        out[i, 1, 0], out[i, 1, 1], out[i, 1, 2] = y
        out[i, 2, 0], out[i, 2, 1], out[i, 2, 2] = z

    @helper
    def put_columns(out, i, x, y, z):
        put_rows(out, i, (x[0], y[0], z[0]), (x[1], y[1], z[1]), (x[2], y[2], z[2]))

    @helper
    def eigh(i, m, outputs):
        w, v = outputs
        xx, yy, zz, xy, xz, yz = m[i, 0, 0], m[i, 1, 1], m[i, 2, 2], m[i, 1, 0], m[i, 2, 0], m[i, 2, 1]
        x, y, z = (one, zero, zero), (zero, one, zero), (zero, zero, one)
        for _ in range(sweeps):
            xx, yy, xy, xz, yz, x, y, busy = clear(xx, yy, xy, xz, yz, x, y, False)
            xx, zz, xz, xy, yz, x, z, busy = clear(xx, zz, xz, xy, yz, x, z, busy)
            yy, zz, yz, xy, xz, y, z, busy = clear(yy, zz, yz, xy, xz, y, z, busy)
            if exits_early and not busy:
                break
        p, q, r = ascending((xx, x), (yy, y), (zz, z))
        w[i, 0], w[i, 1], w[i, 2] = p[0], q[0], r[0]
        put_columns(v, i, p[1], q[1], r[1])

    @helper
    def svd(i, m, outputs):
        u, s, vh = outputs
        a = m[i, 0, 0], m[i, 1, 0], m[i, 2, 0]
        b = m[i, 0, 1], m[i, 1, 1], m[i, 2, 1]
        c = m[i, 0, 2], m[i, 1, 2], m[i, 2, 2]
        x, y, z = (one, zero, zero), (zero, one, zero), (zero, zero, one)
        for _ in range(sweeps):
            a, b, x, y, busy = separate(a, b, x, y, False)
            a, c, x, z, busy = separate(a, c, x, z, busy)
            b, c, y, z, busy = separate(b, c, y, z, busy)
            if exits_early and not busy:
                break
        r, q, p = ascending((dot(a, a), a, x), (dot(b, b), b, y), (dot(c, c), c, z))
        first, second = np.sqrt(p[0]), np.sqrt(q[0])
        a, b = times(p[1], one / first), times(q[1], one / second)
        c = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
        third = dot(c, r[1])
        s[i, 0], s[i, 1], s[i, 2] = first, second, abs(third)
        put_columns(u, i, a, b, times(c, np.copysign(one, third)))
        put_rows(vh, i, p[2], q[2], r[2])

    return {"eigh": eigh, "svd": svd}


def from_library(name: str) -> Function:
    function = getattr(np.linalg, name)

    def item(i, m, outputs):
        for out, part in ka.unroll(zip(outputs, as_tuple(function(m[i])))):
            out[i] = part

    return item


def as_tuple(result: Any) -> Any:
    return result if isinstance(result, tuple) else (result,)


@ka.kernel
def each(item, m, outputs):
    item(ka.index(), m, outputs)


def in_numba(name: str, real: Any, exits_early: bool) -> Function:
    import numba

    item = jacobi(real, exits_early, numba.njit(error_model="numpy", forceinline=True))[name]

    @numba.njit(parallel=True, error_model="numpy")
    def run(m, outputs):
        for i in numba.prange(len(m)):
            item(np.int64(i), m, outputs)

    return run


def problem(backend: ka.Backend, name: str, real: Any, count: int, size: int = 3) -> tuple[Any, Any]:
    """Random matrices that suit the function, and arrays for its results."""
    m = np.random.default_rng(0).normal(size=(count, size, size)).astype(real)
    m = m + m.mT if name == "eigh" else m @ m.mT + np.eye(size, dtype=real) if name == "cholesky" else m
    parts = as_tuple(getattr(np.linalg, name)(m[0]))
    return ka.asarray(backend, m), tuple(ka.zeros(backend, (count, *part.shape), real) for part in parts)


def verify(m: Any, outputs: Any, who: str) -> None:
    m, *parts = (ka.to_numpy(array) for array in (m, *outputs))
    u, values, vh = parts if len(parts) == 3 else (parts[1], parts[0], parts[1].mT)
    expected = np.linalg.svdvals(m) if len(parts) == 3 else np.linalg.eigvalsh(m)
    norms = np.linalg.norm(m, axis=(1, 2))[:, None]
    residual = (u * values[:, None] @ vh - m) / norms[:, None]
    errors = residual, (values - expected) / norms, u @ u.mT - np.eye(3), vh @ vh.mT - np.eye(3)
    if not all(abs(error).max() < 16 * np.finfo(m.dtype).eps for error in errors):
        raise AssertionError(f"{who} is wrong")


def race(backend: ka.Backend, name: str, real: Any, count: int) -> list[str]:
    """Each peer counts with the quicker of its two forms."""

    def launch(item: Function, m: Any, outputs: Any) -> None:
        each(backend)(item, m, outputs, ndrange=count)
        ka.synchronize(backend)

    def seconds(run: Function, who: str) -> float:
        m, outputs = problem(backend, name, real, count)
        run(m, outputs)
        verify(m, outputs, f"{name} {who}")
        return harness.best_time(lambda: run(m, outputs), seconds=1)

    ours = seconds(functools.partial(launch, from_library(name)), "of the library")
    forms = True, False
    written = min(seconds(functools.partial(launch, jacobi(real, f)[name]), "written out") for f in forms)
    has_numba = backend.capabilities.host_arrays and importlib.util.find_spec("numba")
    numba = min(seconds(in_numba(name, real, f), "in Numba") for f in forms) if has_numba else None
    return [
        f"{name}, {real.__name__}",
        *(harness.figure(t, 1e9 / count) for t in (ours, written, numba)),
        *(harness.figure(harness.ratio(t, ours)) for t in (written, numba)),
    ]


def first_launches(backend_name: str, size: int) -> dict[str, float]:
    backend, times = ka.backend(backend_name), {}
    # The first one only warms up the compiler.
    for name in ("inv", "svd", "eigh", "qr", "cholesky"):
        m, outputs = problem(backend, name, np.float32, 64, 2 if name == "inv" else size)
        start = time.perf_counter()
        each(backend)(from_library(name), m, outputs, ndrange=len(m))
        ka.synchronize(backend)
        times[name] = time.perf_counter() - start
    del times["inv"]
    return times


def compile_times(backend_name: str) -> str:
    rows = []
    for size in (3, 4, 8):
        with tempfile.TemporaryDirectory() as folder:
            times = harness.isolated(first_launches, backend_name, size, env=harness.caches_in(folder))
        rows.append([f"{size} x {size}", *map(harness.figure, times.values())])
    return harness.table(["first launch, s", *times], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--count", type=int, help="of matrices (default: 2^14 on the host, else 2^20)")
    parser.add_argument("--publish", action="store_true", help="write the tables into docs/arrays.md")
    options = parser.parse_args()
    backend = ka.backend(options.backend)
    count = options.count or 1 << (14 if backend.capabilities.host_arrays else 20)
    reals = [real for real in (np.float32, np.float64) if np.dtype(real) in backend.capabilities.types]
    header = ["3 x 3", "np.linalg, ns", "written out, ns", "Numba, ns", "× written out", "× Numba"]
    rows = [race(backend, name, real, count) for name in ("eigh", "svd") for real in reals]
    caption = f"For each of {count:,} random matrices, on {backend.description}; {harness.processor()}."
    text = "\n\n".join([caption, harness.table(header, rows), compile_times(options.backend)])
    print(text)
    if options.publish:
        harness.publish(f"decompositions-{options.backend}", text, harness.PAGE.with_name("arrays.md"))


if __name__ == "__main__":
    main()
