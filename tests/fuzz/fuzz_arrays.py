"""Runs the programs of fuzz_array_programs.py on backends and in NumPy, and says where they disagree.

Floats hold small integers, so the order of a sum does not matter. A launch in which NumPy rounds is skipped.
"""

import ast
import contextlib
import inspect
import traceback
import types
import warnings

import numpy as np
from fuzz_compare import Finding, _kind_of, open_backend

import kernelabstractions as ka
from kernelabstractions_debug import UnwrittenReadError

_ERRORS = IndexError, ValueError
_WIDER = {"f": np.float64, "c": np.complex128}
_LONG = 300


def compare(text, backends):
    """The first finding, or None."""
    *functions, type, launches = ast.parse(text).body
    source = "\n".join(text.splitlines()[: functions[-1].end_lineno]) + "\n"
    dtype = np.dtype(ast.literal_eval(type.value))
    launches = ast.literal_eval(launches.value)
    kernel = ka.kernel_from_source(source, "kernel", {"T": dtype.type}, disjoint=launches[0]["disjoint"])
    names = [arg.arg for arg in functions[-1].args.args]
    for launch in launches:
        errors, expected = _in_numpy(source, dtype, launch)
        if dtype.kind in _WIDER and not _is_exact(expected, _in_numpy(source, _WIDER[dtype.kind], launch)[1]):
            continue
        for name in backends:
            if found := _difference(open_backend(name), kernel, names, dtype, launch, errors, expected):
                return Finding(name, found[0], f"{found[1]}\nin the launch {launch}")
    return None


def _is_exact(narrow, wide):
    most = 2.0 ** min(np.finfo(narrow["a"].dtype).nmant, 40)
    return all(
        np.array_equal(narrow[key], value) and not (abs(value) > most).any() for key, value in wide.items()
    )


def _parents(dtype, launch):
    """Each holds an argument, and guard cells."""
    items, n, m = launch["items"], launch["n"], launch["m"]
    numbers, parents = np.random.default_rng(launch["seed"]), {}
    shapes = {
        "a": (items, n),
        "b": (items, n),
        "c": (items, m),
        "M": (items, m, n),
        "x": (items, n),
        "W": (m, n),
    }
    for name, shape in shapes.items():
        shape = (*shape[:-1], _room(shape[-1], launch))
        parts = numbers.integers(-2, 3, (2, *shape))
        values = parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]
        parents[name] = values.astype(dtype)
        if launch["layout"] == "transposed":
            parents[name] = parents[name].T.copy()
    parents["g"] = numbers.integers(0, 3, (items, _LONG)).astype(dtype)
    parents["k"] = numbers.integers(0, 1000, (items, _LONG))
    ends = np.sort(numbers.integers(-2, n + 3, (items, 2)))
    parents["p"] = np.column_stack([ends, numbers.integers(0, 4, items), numbers.integers(0, 2, items)])
    return parents


def _room(length, launch):
    is_dense = launch["layout"] == "dense" and launch["overlap"] in (None, 0, "reversed")
    return length if is_dense else length * (1 + (launch["layout"] == "strided")) + 8


def _arguments(parents, launch):
    def view(name, length, shift=0):
        parent = parents[name].T if launch["layout"] == "transposed" else parents[name]
        if parent.shape[-1] == length:
            return parent
        inner = parent[..., 4 + shift :: 1 + (launch["layout"] == "strided")][..., :length]
        return inner[..., ::-1] if launch["layout"] == "reversed" else inner

    views = {name: view(name, launch["m" if name == "c" else "n"]) for name in "abcMxW"}
    if (overlap := launch["overlap"]) is not None:
        views["b"] = views["a"][:, ::-1] if overlap == "reversed" else view("a", launch["n"], overlap)
        views["x"] = views["a"] if launch["seed"] % 2 else views["x"]
    return parents | views | {"s": launch["s"]}


def _in_numpy(source, dtype, launch):
    """The errors of the items that fail, by their index, and the parents afterwards."""
    parents, errors, item = _parents(dtype, launch), {}, 0
    names = {
        "np": np,
        "T": np.dtype(dtype).type,
        "ka": types.SimpleNamespace(index=lambda: item, barrier=lambda: None),
    }
    exec(source, names)
    arguments = _arguments(parents, launch)
    for item in range(launch["items"]):
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
                names["kernel"](*(arguments[name] for name in inspect.signature(names["kernel"]).parameters))
        except _ERRORS as error:
            errors[item] = error
    return errors, parents


def _is_harmless(error, dtype):
    """A narrow atomic takes its whole word, and a small array is moved with its unwritten elements."""
    if isinstance(error, ka.RaceError):
        return dtype.itemsize < 4 and "atomically" in str(error)
    return isinstance(error, UnwrittenReadError) and "File" not in str(error)


def _difference(backend, kernel, names, dtype, launch, errors, expected):
    parents = {name: ka.asarray(backend, parent) for name, parent in _parents(dtype, launch).items()}
    arguments, raised = _arguments(parents, launch), None
    try:
        with warnings.catch_warnings(action="ignore", category=ka.RecompileWarning):
            kernel(backend)(*(arguments[name] for name in names), ndrange=launch["items"])
        ka.synchronize(backend)
    except Exception as error:
        is_refusal = isinstance(error, ka.CompileError) and "broadcast" in str(error)
        if (is_refusal and errors) or (backend.name == "simulated" and _is_harmless(error, dtype)):
            with contextlib.suppress(*_ERRORS):  # Or the next launch would raise what is pending.
                ka.synchronize(backend)
            return None
        if not (type(error) in _ERRORS and "work-item" in str(error)):
            return _kind_of(error), "".join(traceback.format_exception(error, limit=-6))
        raised = error
    wanted = sorted({type(error).__name__ for error in errors.values()})
    if type(raised).__name__ not in (wanted or ["NoneType"]):
        return f"raised {raised and type(raised).__name__}, not {wanted}", f"{raised}\n{errors}"
    for name, parent in parents.items():
        found = ka.to_numpy(parent)
        differs = found != expected[name]
        if name in "abcM":  # A statement with a bad index may have stored some of its elements.
            rows = differs.T if launch["layout"] == "transposed" else differs
            rows[[item for item, error in errors.items() if isinstance(error, IndexError)]] = False
        if len(wrong := np.argwhere(differs)):
            at = tuple(map(int, wrong[0]))
            detail = f"{name}'s parent has {found[at]} at {at}, not {expected[name][at]}; {len(wrong)} differ"
            return "wrong values", f"{detail}\n{errors or ''}"
    return None
