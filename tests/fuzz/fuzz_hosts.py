"""Runs the functions of fuzz_host_programs.py with and without `ka.program`, and says where they disagree."""

import ast
import contextlib
import dataclasses
import itertools
import linecache
import operator
import sys
import traceback
import warnings
import zlib
from unittest import mock

import numpy as np
from fuzz_compare import Finding, _kind_of, open_backend
from fuzz_routines import NoRoutine, as_routine

import kernelabstractions as ka
from kernelcompiler.passes.programs import columns, lags, nests, rows, sizes
from kernelcompiler.runtime.stored import Lookup

_GUARD = 4
_LINES = 2000
_INTERPRETED = 131
"""The longest axis on a backend that does not compile."""


class Stop(Exception):
    pass


@dataclasses.dataclass
class Box:
    a: object
    by: object

    def plus(self, b):
        return self.a + b - self.by


def blend(a, b):
    c = a - b
    c[::2] += 1
    return c


def accumulate(a, b):
    a += b


def put(a, i, value):
    a[i] = value


@ka.kernel
def axpy(out, a, *, by):
    out[ka.index()] += a[ka.index()] - by


@ka.kernel
def tally(out, idx, a):
    out[idx[ka.index()] % len(out)] += a[ka.index()]


@ka.kernel
def stencil(out, a):
    i = ka.index()
    out[i] = a[i + 1] - a[i - 1]


@ka.kernel(padding="run")
def rotate(out, a):
    i, j, tile = ka.index(), ka.index(ka.Local), ka.localmem(4, a.dtype)
    tile[j] = a[i] if i < len(a) else 0
    ka.barrier()
    if i < len(a):
        out[i] = tile[(j + 1) % 4]


_NAMES = {"np": np, "ka": ka, "operator": operator, "axpy": axpy, "tally": tally, "stencil": stencil}
_NAMES |= {"rotate": rotate} | {thing.__name__: thing for thing in (Stop, Box, blend, accumulate, put)}


class _Undecided(Exception):
    """Floats have grown so large that the order of a sum may matter, or shrinking has made a loop endless."""


def compare(text, backends):
    """The first finding, or None."""
    function, *settings = ast.parse(text).body
    source = "\n".join(text.splitlines()[: function.end_lineno]) + "\n"
    dtype, is_lowered, calls = (ast.literal_eval(node.value) for node in settings)
    for name in backends:
        backend = open_backend(name)
        if np.dtype(dtype) not in backend.capabilities.types:
            continue
        with warnings.catch_warnings(action="ignore"), _lowered() if is_lowered else contextlib.nullcontext():
            if found := _first_difference(backend, source, np.dtype(dtype), calls):
                return Finding(name, *found)
    return None


@contextlib.contextmanager
def _lowered():
    """Short arrays get the launches of long ones."""
    with (
        mock.patch.multiple(sizes, _HEAVY=16, _TEAM=4),
        mock.patch.multiple(nests, _BLOCK=16, _SHORT_BLOCK=8),
        mock.patch.multiple(columns, _LEAST_ROWS=4, _LEAST_COLUMNS=2, _ROWS=2),
        mock.patch.multiple(lags, _BANDS={4: (1, 2), 0: (4,)}, _CHUNK=3, _LEAST_CHUNKS=1, _CACHED=1),
        mock.patch.object(rows, "_MANY_ROWS", 4),
        mock.patch.object(Lookup, "_root", lambda self, parts: None),
    ):
        yield


def _define(source, dtype, nested):
    file = f"<program {zlib.crc32(source.encode())}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = _NAMES | {"__name__": file, "T": dtype.type, "nested": nested}
    exec(compile(source, file, "exec"), names)
    return names["program"]


def _first_difference(backend, source, dtype, calls):
    plain, decorated = _define(source, dtype, blend), ka.program(_define(source, dtype, ka.program(blend)))
    earlier, routine = [], as_routine(decorated)
    for number, call in enumerate(calls):
        if not backend.capabilities.compiled:
            call = call | {"n": min(call["n"], _INTERPRETED)}
        expected, actual = _Call(ka.backend("cpu"), dtype, call), _Call(backend, dtype, call)
        with _watching(plain, dtype, call):
            expected.run(plain, plain.__globals__)
        if isinstance(expected.error, _Undecided):
            continue
        actual.run(decorated, decorated.function.__globals__)
        if found := _difference(actual, expected):
            return found[0], f"{found[1]}\nin call {number}, {call}"
        earlier.append((actual, expected))
        if backend.name == "cpu" and call["overlap"] is None and call["layout"] != "reversed":
            (again := _Call(backend, dtype, call)).run(routine, decorated.function.__globals__)
            if not isinstance(again.error, NoRoutine) and (found := _difference(again, expected, False)):
                return f"as a routine, {found[0]}", f"{found[1]}\nin call {number}, {call}"
    changed = next(filter(None, (_difference(*pair) for pair in earlier)), None)
    return changed and ("a later call changed a result", changed[1])


@contextlib.contextmanager
def _watching(function, dtype, call):
    def check(frame, event, result):
        values = *frame.f_locals.values(), frame.f_globals["G"], frame.f_locals["box"].a
        floats = [value for value in values if dtype.kind == "f" and getattr(value, "dtype", "?") == dtype]
        if next(lines) > _LINES or any((abs(value) > most).any() for value in floats):
            raise _Undecided
        return check

    earlier, lines = sys.gettrace(), itertools.count()
    terms = 4 * max(call["n"], 16) * call["m"] * call["k"]
    most = 2.0 ** np.finfo(dtype).nmant / terms if dtype.kind == "f" else None
    sys.settrace(lambda frame, *_: check if frame.f_code is function.__code__ else None)
    try:
        yield
    finally:
        sys.settrace(earlier)


class _Call:
    """Its arrays are views of `parents`, which have guard cells."""

    def __init__(self, backend, dtype, call):
        self.backend, self.call, self.parents, self.result, self.error = backend, call, {}, None, None
        numbers, (n, m, k) = np.random.default_rng(call["seed"]), (call[name] for name in "nmk")
        shapes = {"x": (n,), "y": (n,), "z": (n,), "w": (m,), "v": (k,), "A": (n, m), "B": (n, m)}
        shapes |= {"V": (k, n, m), "Q": (k, m, k, n), "G": (n,), "a": (n,)}
        self.step = {"dense": 1, "strided": 2, "reversed": -1}[call["layout"]]
        for name, (length, *rest) in shapes.items():
            values = numbers.integers(-3, 4, (length * abs(self.step) + 2 * _GUARD, *rest))
            self.parents[name] = ka.asarray(backend, values.astype(dtype))
        arrays = {name: self._view(name) for name in shapes}
        if (overlap := call["overlap"]) is not None:
            for name, other in [("y", "x"), ("B", "A"), *[("G", "z"), ("a", "z")] * (call["seed"] % 2)]:
                same = arrays[other][::-1] if overlap == "reversed" else arrays[other]
                arrays[name] = same if overlap in (0, "reversed") else self._view(other, overlap)
        self.captures = {"G": arrays.pop("G"), "CAPTURED": call["captured"]}
        box, t = Box(arrays.pop("a"), 1), dtype.type(numbers.integers(-2, 3))
        self.args = [*arrays.values(), ka.asarray(backend, numbers.integers(-n, n, n)), box, call["s"], t]

    def _view(self, name, shift=0):
        return self.parents[name][_GUARD + shift : shift - _GUARD][:: self.step]

    def run(self, function, namespace):
        namespace.update(self.captures)
        try:
            self.result = function(*self.args)
            ka.synchronize(self.backend)
        except Exception as error:
            self.result, self.error = None, error
            with contextlib.suppress(Exception):  # Or the next call would raise what is pending.
                ka.synchronize(self.backend)

    def results(self):
        return self.result if isinstance(self.result, tuple) else (self.result,)

    def describe(self, value):
        if not isinstance(value, np.ndarray | ka.DeviceArray):
            return type(value).__name__
        is_here = ka.get_backend(value) is self.backend
        return f"{value.dtype}{list(value.shape)}, on {'this' if is_here else 'another'} backend"


def _difference(actual, expected, is_program=True):
    """An operator gives new arrays for all else, and may raise before it has written anything."""
    error = actual.error
    if type(error) is not type(expected.error):
        if isinstance(error, ka.CompileError) and "broadcast" in str(error):
            return None  # Shapes that are known at the call are refused on any path, as in kernels.
        if error is None:
            return f"did not raise {type(expected.error).__name__}", str(expected.error)
        return _kind_of(error), "".join(traceback.format_exception(error, limit=-5)) + repr(expected.error)
    if error and not (isinstance(error, Stop) and is_program):
        return None
    pairs = {name: (parent, expected.parents[name]) for name, parent in actual.parents.items()}
    for k, (ours, theirs) in enumerate(zip(actual.results(), expected.results(), strict=True)):
        theirs = theirs if is_program or theirs is None else np.asarray(theirs)
        if (found := actual.describe(ours)) != (wanted := expected.describe(theirs)):
            return "wrong type of result", f"result {k} is {found}, not {wanted}"
        if any(b is theirs and a is not ours for a, b in zip(actual.args[:-2], expected.args)):
            return "a result is not the argument", f"result {k}"
        pairs[f"result {k}"] = ours, theirs
        if (
            is_program
            and isinstance(ours, np.ndarray)
            and _sharing(ours, actual) != _sharing(theirs, expected)
        ):
            return "wrong sharing of memory", f"result {k}"
    for name, (ours, theirs) in pairs.items():
        ours, theirs = np.asarray(ka.to_numpy(ours) if np.ndim(theirs) else ours), np.asarray(theirs)
        if len(wrong := np.argwhere(ours != theirs)):
            at = tuple(map(int, wrong[0]))
            return "wrong values", f"{name} has {ours[at]} at {at}, not {theirs[at]}; {len(wrong)} differ"
    return None


def _sharing(array, call):
    return [np.shares_memory(array, other) for other in (*call.parents.values(), *call.results())]
