"""The functions of NumPy that a program leaves to NumPy itself, or on a device to its arrays' own version.

The library's sorts, scans and factorisations are for one item, so they serve only short arrays here. A
function that the library lacks is called too, if a trial on small arrays shows what it gives.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir
from ..ir.launch_bounds import compute
from ..signature import Source
from . import calls, choices, extents, functions, host_calls, kinds, static, temporaries
from .context import Context
from .values import Array, Constant, Number, PyValue, Tuple, descendants

_SHORT = 2048
_EVERYWHERE = np.sort, np.argsort, np.unique, np.nonzero, np.flatnonzero
_ON_HOST = (
    *(np.partition, np.argpartition, np.median, np.quantile, np.percentile, np.isin),
    *(np.linalg.solve, np.linalg.inv, np.linalg.det, np.linalg.eigh, np.linalg.svd, np.linalg.cholesky),
)
_ON_DEVICES = np.cumsum, np.cumprod, np.bincount, np.histogram
_GIVING_INTEGERS = np.argsort, np.argpartition, np.nonzero, np.flatnonzero, np.isin
_DISPATCHER = type(np.sum)
_WITH_EFFECTS = np.save, np.savez, np.savez_compressed, np.savetxt
_TRIAL_INTEGER = 8


def is_large(cx: Context, lengths: Sequence[ir.Value], least: int = _SHORT) -> bool:
    """Whether their product may reach `least`."""
    limits: list[Any] = [extents.limit(cx, length) for length in lengths]
    if None in limits:
        return True
    most = functools.reduce(functools.partial(compute, "mul"), [1, *limits])
    return cx.example.at_least(most, least) if isinstance(most, Source) else most >= least


def is_delegated(cx: Context, function: Any, args: Sequence[PyValue]) -> bool:
    if function not in (*_EVERYWHERE, *(_ON_HOST if cx.capabilities.host_arrays else _ON_DEVICES)):
        return False
    least = 64 if function.__module__ == "numpy.linalg" else _SHORT
    return any(is_large(cx, arg.shape, least + 1) for arg in args if isinstance(arg, Array))


def handler_for(
    cx: Context, function: Any, own: Callable[..., PyValue] | None
) -> Callable[..., PyValue] | None:
    """`own` is that of kernels."""
    if type(function) is not _DISPATCHER or function in _WITH_EFFECTS:
        return own

    def handle(cx: Context, *args: PyValue, **keywords: PyValue) -> PyValue:
        def compiled() -> PyValue:
            if own is None:
                raise cx.error(*functions.refusal(function))
            return calls.handle(cx, function.__name__, own, args, keywords)

        def delegated() -> PyValue:
            return host_calls.call(cx, Constant(function), args, keywords, compiled)

        def tried() -> PyValue:
            like = _trial(cx, function, args, keywords)
            return (
                compiled() if like is None else host_calls.call(cx, Constant(function), args, keywords, like)
            )

        has_floats = any(
            isinstance(arg, Array) and arg.kind.sort in "fc" for arg in (*args, *keywords.values())
        )
        needs_code = cx.levels and has_floats and function not in _GIVING_INTEGERS
        is_long = not needs_code and is_delegated(cx, function, args)
        return choices.or_else(cx, delegated if is_long else compiled, tried)

    return handle


def _trial(
    cx: Context, function: Any, args: Sequence[PyValue], keywords: Mapping[str, PyValue]
) -> Callable[[], PyValue] | None:
    """What makes values like its result. None if it fails, writes to an argument, or gives a view of one."""
    arrays = [
        part
        for value in (*args, *keywords.values())
        for part in descendants(value)
        if isinstance(part, Array)
    ]
    lengths = sorted({1, *(_length(cx, length) for array in arrays for length in array.shape)})
    given: list[Any] = []

    def sample(value: PyValue) -> Any:
        if isinstance(value, Array):
            given.append(_sample([1 + lengths.index(_length(cx, n)) for n in value.shape], value.dtype))
            return given[-1]
        if isinstance(value, Tuple):
            return [*map(sample, value.items)] if value.cls is list else tuple(map(sample, value.items))
        if isinstance(value, Number) and value.kind.sort in "ifc":
            known = static.peek(cx, value.value)
            number = known.const.value if known else 1
            return value.kind.scalar(min(number, _TRIAL_INTEGER) if value.kind.sort == "i" else number)
        return static.to_object(cx, value, "this argument")

    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        result = function(*map(sample, args), **{name: sample(value) for name, value in keywords.items()})
        parts = [*ki.structures.walk(result)]
        is_new = not any(np.may_share_memory(part, each) for part in parts for each in given)
        if arrays and is_new and all(isinstance(part, np.ndarray | np.generic) for part in parts):
            return lambda: _like(cx, result)
    return None


def _length(cx: Context, length: ir.Value) -> int:
    known = static.peek(cx, length)
    return max(known.const.value, 1) if known else _SHORT


def _sample(shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    """A matrix is positive definite, so that it can be factorised."""
    array = np.ones(shape, dtype)
    if len(shape) > 1:
        array[...] = 1 + np.eye(shape[-2], shape[-1])
    array.flags.writeable = False
    return array


def _like(cx: Context, result: Any) -> PyValue:
    if isinstance(result, tuple):
        return Tuple(tuple(_like(cx, part) for part in result), type(result))
    unknown = cx.builder.read(ir.Var(ir.I64))
    if isinstance(result, np.generic):
        kind = kinds.strong(result.dtype)
        return Number(kind, (ir.const(kind.type, 0),) * kind.width)
    return temporaries.allocate(cx, [unknown] * result.ndim, result.dtype)


def scatter(cx: Context, function: Any, array: Array, positions: Sequence[PyValue], *values: PyValue) -> None:
    """`function(array, positions, *values)`. Equal positions must be written in order, which needs a sort."""
    host_calls.call(cx, Constant(function), [array, Tuple(tuple(positions)), *values], {}, written=[array])


def matmul(cx: Context, left: Array, right: Array, dtype: np.dtype[Any]) -> PyValue | None:
    """A large product of matrices, by BLAS or the device arrays' kernel. Others fuse with their operands."""
    if (
        len(left.shape) < 2
        or len(right.shape) < 2
        or (cx.capabilities.host_arrays and dtype.char not in "fdFD")
    ):
        return None
    inner, columns = left.shape[-1], right.shape[-1]
    rows = left.shape[:-1] if len(right.shape) == 2 else left.shape[-2:-1]
    if not all(is_large(cx, lengths, 2) for lengths in (rows, [inner], [columns])):
        return None
    if not is_large(cx, [*rows, inner, columns], 1 << 15):
        return None
    return calls.call_library(
        cx, "derivatives.hosts" if cx.levels else "hosts", "matmul", left, right, Constant(dtype)
    )
