"""python -m benchmarks.calls cpu|cuda: small calls of algorithms and operators, against Numba and CuPy."""

import argparse
import importlib.util
import itertools
import operator
import timeit
from typing import Any

import numpy as np

import kernelabstractions as ka
import kernelinterface as ki

from . import harness
from .harness import figure

_LENGTHS = {"cpu": 100, "cuda": 1000}
_WARM, _CALLS, _ROUNDS = 200, 50, 10

# Ours, and the same in NumPy's or CuPy's words, by which it is also checked.
ALGORITHMS = {
    "ka.map(formula, a, b, c)": "a * b + xp.sin(c) * 2",
    "ka.map(np.multiply, a, b, out=out)": "xp.multiply(a, b, out=out)",
    "float(ka.reduce(np.add, a))": "float(a.sum())",
    "ka.reduce(np.add, a, out=total)": "a.sum(out=total)",
    "ka.reduce(np.add, rows, axis=1)": "rows.sum(axis=1)",
    "float(ka.mapreduce(operator.mul, operator.add, a, b))": "float(a @ b)",
    "ka.scan(np.add, a)": "a.cumsum()",
    "ka.sort(a)": "xp.sort(a)",
    "ka.argsort(a)": "a.argsort()",
    "ka.compress(mask, a)": "a[mask]",
    "ka.bincount(keys)": "xp.bincount(keys)",
    "ka.searchsorted(ordered, a)": "xp.searchsorted(ordered, a)",
}
OPERATIONS = (
    *("a * b", "a * 2", "a < b", "xp.sin(a)", "a * b + xp.sin(c) * 2", "xp.where(mask, a, 0)"),
    *("a.astype(np.float64)", "a.copy()", "xp.zeros_like(a)", "a.clip(0.2, 0.8)", "xp.concatenate([a, b])"),
    *("float(a.sum())", "float(a.mean())", "int(a.argmax())", "a[1:-1]", "float(total)"),
)
LAUNCHES = (
    "bound(out, a, ndrange=n)",
    "bound(out, a, ndrange=next(few))",
    "bound(long, longer, ndrange=next(many))",
    "copy(backend)(out, a, ndrange=n)",
    "ki.launch(backend, copy_first, out, a, numgroups=1)",
    "ka.foreach_index(clear, out)",
    "ka.allocate(backend, n)",
    "ka.zeros(backend, n)",
)


def formula(a, b, c):
    return a * b + np.sin(c) * 2


@ka.kernel
def copy(out, a):
    i = ka.index()
    out[i] = a[i]


def copy_first(out, a):
    out[0] = a[0]


def _names(n: int, move: Any, xp: Any = np) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    a, b, c, out = rng.random((4, n), np.float32)
    arrays = {"a": a, "b": b, "c": c, "out": out, "rows": a.reshape(10, -1), "ordered": np.sort(b)}
    arrays |= {"mask": b > 0.5, "keys": rng.integers(0, 20, n), "total": np.zeros((), np.float32)}
    names = {"xp": xp, "np": np, "ka": ka, "operator": operator, "formula": formula}
    return names | {name: move(array) for name, array in arrays.items()}


def _on_host(result: Any) -> Any:
    return result if isinstance(result, int | float | np.generic) else ka.to_numpy(result)


def _times(cases: list[tuple[str, dict[str, Any]]], wait: Any, expected: Any = None) -> list[float]:
    """They take turns, because the host's speed drifts by more than they differ."""
    timers = [timeit.Timer(text, wait, globals=names) for text, names in cases]
    for timer, (text, names) in zip(timers, cases):
        timer.timeit(_WARM)
        if expected is not None:
            np.testing.assert_allclose(_on_host(eval(text, names)), expected, rtol=1e-4, err_msg=text)
    return list(np.min([[timer.timeit(_CALLS) for timer in timers] for _ in range(_ROUNDS)], axis=0) / _CALLS)


def launches(backend: ka.Backend, n: int, wait: Any) -> list[tuple[str, float]]:
    names = _names(n, lambda array: ka.asarray(backend, array))
    out = names["out"]

    def clear(i):
        out[i] = 0

    names |= {"backend": backend, "bound": copy(backend), "copy": copy, "copy_first": copy_first}
    names |= {
        "ki": ki,
        "n": n,
        "clear": clear,
        "long": ka.zeros(backend, 9000),
        "longer": ka.zeros(backend, 9001),
    }
    names |= {"few": itertools.cycle(range(1, 50)), "many": itertools.cycle(range(257, 9000))}
    return [(text, _times([(text, names)], wait)[0]) for text in LAUNCHES]


def numba_launch() -> float:
    import numba

    @numba.njit(parallel=True)
    def total(a):
        result = 0.0
        for i in numba.prange(len(a)):
            result += a[i]
        return result

    return _times([("total(a)", {"total": total, "a": np.ones(_LENGTHS["cpu"])})], "pass", _LENGTHS["cpu"])[0]


def on_cpu(wanted: Any) -> str:
    n, backend = _LENGTHS["cpu"], ka.backend("cpu")
    peer = harness.isolated(numba_launch) if importlib.util.find_spec("numba") else None
    ours, host = (_names(n, np.copy) for _ in range(2))
    times = [
        (text, _times([(text, ours)], "pass", eval(ALGORITHMS[text], host))[0]) for text in wanted(ALGORITHMS)
    ]
    times += launches(backend, n, "pass") if wanted(["launches"]) else []
    rows = [(f"`{text}`", figure(time, 1e6), figure(peer and time / peer)) for text, time in times]
    header = f"on {n} elements", "µs", f"times parallel Numba's launch, of {figure(peer, 1e6)} µs"
    return f"{harness.table(header, rows)}\n\n{harness.processor()}."


def on_cuda(wanted: Any) -> str:
    import cupy

    n, backend, wait = _LENGTHS["cuda"], ka.backend("cuda"), cupy.cuda.Device().synchronize
    ours, host = _names(n, lambda array: ka.asarray(backend, array)), _names(n, np.copy)
    theirs, rows = _names(n, cupy.asarray, cupy), []
    cases = ALGORITHMS | dict(zip(OPERATIONS, OPERATIONS))
    for text in wanted(cases):
        calls = [(text, ours), (cases[text], theirs), *[(text, theirs)] * (text in ALGORITHMS)]
        mine, peer, *foreign = _times(calls, wait, eval(cases[text], host))
        figures = (figure(time, 1e6) for time in (mine, foreign[0] if foreign else None, peer))
        rows.append((f"`{text}`", *figures, figure(peer / mine)))
    if wanted(["launches"]):
        rows += [(f"`{text}`", figure(time, 1e6), "", "", "") for text, time in launches(backend, n, wait)]
    header = f"on {n} elements, µs", "ours", "ours on CuPy's arrays", "CuPy", "times CuPy"
    return f"{harness.table(header, rows)}\n\nOn one {backend.description}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls")
    parser.add_argument("backend", choices=_LENGTHS)
    parser.add_argument("words", nargs="*", help='only the calls that contain one of these, or "launches"')
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()

    def wanted(texts: Any) -> list[str]:
        return [text for text in texts if any(word in text for word in options.words or [""])]

    print(text := (on_cpu if options.backend == "cpu" else on_cuda)(wanted))
    if options.publish:
        harness.publish(f"calls-{options.backend}", text)


if __name__ == "__main__":
    main()
