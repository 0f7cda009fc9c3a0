"""Ufuncs, their `reduce` and `accumulate`, and assignment, with NumPy's types and broadcasting."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import kernelinterface as ki

from .._algorithms import map
from .._algorithms.columns import as_dtype, prepare, scalar_of
from .._algorithms.elementwise import delivered, identity
from .._algorithms.folding import associative, ufunc_types
from .._algorithms.prefix import scan_columns
from .._algorithms.reduction import reduce_columns, total_with_host
from .functions import implements
from .limits import with_limits
from .views import broadcast_to

__kernel_library__ = True

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_FEW_ITEMS = 16
_SIMPLE_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


class Cast(NamedTuple):
    """A function whose results are cast as `astype` does."""

    function: Any
    inputs: tuple[Any, ...]
    """The dtype to give each argument, or None to leave it."""
    outputs: tuple[Any, ...]

    def __call__(self, *args: Any) -> Any:
        result = self.function(
            *[x if dtype is None else as_dtype(dtype, x) for x, dtype in zip(args, self.inputs)]
        )
        if len(self.outputs) == 1:
            return as_dtype(self.outputs[0], result)
        return tuple(as_dtype(dtype, x) for x, dtype in zip(result, self.outputs))


def cast_to(dtype: Any) -> Any:
    return identity if dtype.names else Cast(identity, (None,), (dtype,))


def operand(x: Any) -> Any:
    """A device array or a number."""
    if isinstance(x, np.ndarray) and x.ndim == 0:
        return x[()]
    if isinstance(x, np.ndarray | list | tuple):
        raise TypeError(
            f"cannot mix a device array with a host {type(x).__name__}: move it with asarray(backend, x)"
        )
    if not isinstance(x, ki.DeviceArray | int | float | complex | np.generic):
        raise TypeError(f"cannot compute with a device array and this {type(x).__name__}")
    return x


def strong(x: Any) -> Any:
    """An operand of a product, where NumPy gives a Python number a type of its own."""
    return operand(x if isinstance(x, ki.DeviceArray) else np.asarray(x))


def placed(backend: ki.Backend, x: Any, dtype: Any = None) -> Any:
    """As a device array, an argument that may well be the host's, such as a list of indices."""
    if isinstance(x, ki.DeviceArray):
        return x
    if backend.is_recording and isinstance(x, list | tuple) and len(x) > _FEW_ITEMS:
        raise TypeError("a replay would test each item")
    return ki.asarray(backend, np.asarray(x, dtype))


def weak_type(x: Any) -> Any:
    """What NumPy promotes by."""
    if isinstance(x, ki.DeviceArray | np.generic | bool):
        return np.dtype(bool) if isinstance(x, bool) else x.dtype
    return next(cls for cls in (int, float, complex) if isinstance(x, cls))


def _refuse_options(name: str, options: dict[str, Any]) -> None:
    if given := [key for key, value in options.items() if not (key == "where" and value is True)]:
        raise TypeError(f"{name} on a device array does not take {', '.join(given)}=")


@implements(np.ufunc.__call__)
def _call(
    function: np.ufunc,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "same_kind",
    **others: Any,
) -> Any:
    _refuse_options(f"np.{function.__name__}", others)
    args = [operand(x) for x in operands]
    outs = tuple(out or (None,) * function.nout)
    if any(target is not None and not isinstance(target, ki.DeviceArray) for target in outs):
        raise TypeError("out must be a device array: copy the result with to_numpy or copyto")
    signature = (None,) * function.nin + (dtype and np.dtype(dtype),) * function.nout
    given = (*[weak_type(x) for x in args], *[None if target is None else target.dtype for target in outs])
    loop = function.resolve_dtypes(given, signature=signature, casting=casting)
    # An int that is out of range compares exactly; elsewhere NumPy raises, as the conversion here does.
    inputs = [
        None if function in _COMPARISONS and isinstance(x, int) and t.kind in "iu" else t
        for x, t in zip(args, loop)
    ]
    is_float_power = function is np.power and ki.dtype_kind(loop[0]) in "fc"
    if is_float_power and args[1].__class__ in (int, float) and args[1] in _SIMPLE_POWERS:
        function, args = _SIMPLE_POWERS[args[1]], args[:1]
    backend = next(x for x in (*args, *outs) if isinstance(x, ki.DeviceArray)).backend
    args = [
        x if isinstance(x, ki.DeviceArray) or t is None else backend.on_host(t.type, x)
        for x, t in zip(args, inputs)
    ]
    results = [t if target is None else target.dtype for t, target in zip(loop[-function.nout :], outs)]
    f: Any = Cast(with_limits(function, loop[0]), tuple(inputs), tuple(results))
    if out is None:
        return map(f, *args)
    first = next(target for target in outs if target is not None)
    outs = tuple(ki.similar(first, dtype=t) if target is None else target for t, target in zip(results, outs))
    return map(f, *args, out=outs[0] if function.nout == 1 else outs)


@implements(np.ufunc.outer)
def _outer(function: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = strong(a), strong(b)
    spread = a[(..., *[None] * np.ndim(b))] if isinstance(a, ki.DeviceArray) else a
    return _call(function, spread, b, **options)


def assign(dst: Any, value: Any) -> None:
    if dst.dtype.names and isinstance(value, tuple):
        return dst.fill(value)
    if isinstance(value, np.ndarray | list | tuple | range):  # It is plain where these are to go.
        value = placed(dst.backend, value, dst.dtype)
    value = operand(value)
    while value.ndim > dst.ndim and value.shape[0] == 1:
        value = value.reshape(value.shape[1:])
    if value.backend is dst.backend and value.dtype == dst.dtype:
        ki.copyto(dst, broadcast_to(value, dst.shape))
    else:
        map(cast_to(dst.dtype), value, out=dst)


def _accumulator(function: np.ufunc, a: Any, dtype: Any) -> tuple[Any, Any]:
    associative(function, np.zeros((), a.dtype if dtype is None else dtype))
    return ufunc_types(function, a.dtype, None if dtype is None else np.dtype(dtype))


@implements(np.ufunc.reduce)
def reduce(
    function: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    **others: Any,
) -> Any:
    _refuse_options(f"np.{function.__name__}.reduce", others)
    result, wide = _accumulator(function, a, dtype)
    if initial is None and function.identity is None and 0 in [a.shape[k] for k in axes_of(a, axis)]:
        raise ValueError(f"zero-size array to reduction operation {function.__name__} which has no identity")
    start = None if initial is None else as_dtype(wide, initial)
    backend, columns, shape = prepare(a)
    out = out[0] if isinstance(out, tuple) else out
    if isinstance(out, ki.DeviceArray) and out.dtype == wide and not keepdims:
        _require_out(out, tuple(n for k, n in enumerate(shape) if k not in axes_of(a, axis)))
        column = reduce_columns(backend, cast_to(wide), function, columns, shape, axis, start, None, out)
        return delivered(backend, out, column)
    if axis is start is out is None and result == wide and not keepdims:
        total = total_with_host(backend, cast_to(wide), function, columns, shape, as_dtype(wide, 0))
        if total is not None:
            return total
    folded = reduce_columns(backend, cast_to(wide), function, columns, shape, axis, start).result()
    return finish(folded, result, a, axis, out, keepdims)


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim))


def finish(folded: Any, dtype: Any, a: Any, axis: Any, out: Any, keepdims: bool) -> Any:
    """A reduction's result as NumPy gives it."""
    if keepdims:
        folded = folded.reshape([1 if k in axes_of(a, axis) else extent for k, extent in enumerate(a.shape)])
    if out is not None:
        return into(out, folded)
    if folded.ndim:
        return folded.astype(dtype, copy=False)
    backend, total = folded.backend, scalar_of(folded.backend, folded)
    return total if folded.dtype == dtype else backend.on_host(np.dtype(dtype).type, total)


def into(out: Any, result: Any) -> Any:
    """The result, or `out` with a copy of it."""
    if out is None:
        return result
    out = out[0] if isinstance(out, tuple) else out
    _require_out(out, result.shape)
    assign(out, result)
    return out


def _require_out(out: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(out, ki.DeviceArray) or out.shape != shape:
        raise ValueError(f"out must be a device array of shape {shape}")


@implements(np.ufunc.accumulate)
def accumulate(function: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    result, wide = _accumulator(function, a, dtype)
    backend, columns, shape = prepare(a)
    scanned = scan_columns(backend, function, columns, shape, axis, as_dtype(wide, 0), cast_to(wide)).result()
    return scanned.astype(result, copy=False) if out is None else into(out, scanned)
