"""python -m benchmarks.calls cpu|cuda: small calls of algorithms and operators, against their peers."""

import argparse
import contextlib
import functools
import importlib.util
import itertools
import operator
import re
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
# Ours, and PyTorch's own.
ON_TENSORS = {
    "bound(out, a, b, ndrange=n)": "torch.add(a, b, out=out)",
    "add(ka.get_backend(a))(out, a, b, ndrange=n)": "torch.add(a, b, out=out)",
    "ka.map(np.add, a, b)": "a + b",
    "ka.reduce(np.add, a, out=total)": "torch.sum(a, 0, out=total)",
    "ka.reduce(np.add, rows, axis=1)": "rows.sum(1)",
    "ka.scan(np.add, a)": "a.cumsum(0)",
    "ka.sort(a)": "a.sort().values",
    "ka.compress(mask, a)": "a[mask]",
    "axpy(a, b)": "2.0 * a + b",
}


def formula(a, b, c):
    return a * b + np.sin(c) * 2


@ka.kernel
def copy(out, a):
    i = ka.index()
    out[i] = a[i]


@ka.kernel
def add(out, a, b):
    i = ka.index()
    out[i] = a[i] + b[i]


@ka.program
def axpy(a, b):
    return 2.0 * a + b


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


def on_tensors(device: str) -> str:
    """Each call has arrays that no other call has had. They are made before the clock starts."""
    import torch

    n, backend, usual = _LENGTHS[device], ka.backend(device), contextlib.nullcontext()
    host = {name: array for name, array in _names(n, np.copy).items() if isinstance(array, np.ndarray)}
    shared = {"torch": torch, "np": np, "ka": ka, "n": n, "add": add, "bound": add(backend), "axpy": axpy}
    wait = torch.cuda.synchronize if device == "cuda" else "pass"

    def tensor(array: Any) -> Any:
        return torch.tensor(array, device=device)

    def time(text: str, move: Any, context: Any) -> float:
        used = [name for name in host if re.search(rf"\b{name}\b(?!=)", text)]
        with context:
            fresh = [[move(host[name]) for name in used] for _ in range(_CALLS)]
            loop = f"for {', '.join(used)}, in fresh: {text}"
            return timeit.timeit(loop, wait, number=1, globals=shared | {"fresh": fresh}) / _CALLS

    def value(text: str) -> Any:
        names = {name: tensor(array) for name, array in host.items()}
        result = eval(text, shared | names)
        return (names["out"] if result is None else result).cpu()

    streams = [usual, torch.cuda.stream(torch.cuda.Stream())] if device == "cuda" else [usual]
    rows = []
    for ours, theirs in ON_TENSORS.items():
        sides = [(ours, functools.partial(ka.asarray, backend, copy=True), usual)]
        sides += [*((ours, tensor, stream) for stream in streams), (theirs, tensor, usual)]
        times = np.min([[time(*side) for side in sides] for _ in range(3 * _ROUNDS)], axis=0)
        torch.testing.assert_close(value(ours), value(theirs), rtol=1e-4, atol=0)
        rows.append((f"`{ours}`", *(figure(each, 1e6) for each in times)))
    on_new = ("on new tensors", "on another stream")[: len(streams)]
    header = f"on {n} elements, µs", "on our arrays", *on_new, "PyTorch's own"
    hardware = f"On one {backend.description}" if device == "cuda" else harness.processor()
    return f"{harness.table(header, rows)}\n\n{hardware}. PyTorch {torch.__version__}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls")
    parser.add_argument("backend", choices=_LENGTHS)
    parser.add_argument("words", nargs="*", help='only the calls that contain one of these, or "launches"')
    parser.add_argument("--tensors", action="store_true", help="calls on PyTorch's tensors instead")
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()

    def wanted(texts: Any) -> list[str]:
        return [text for text in texts if any(word in text for word in options.words or [""])]

    on_arrays = on_cpu if options.backend == "cpu" else on_cuda
    print(text := on_tensors(options.backend) if options.tensors else on_arrays(wanted))
    if options.publish:
        harness.publish(f"{'tensors' if options.tensors else 'calls'}-{options.backend}", text)


if __name__ == "__main__":
    main()
