"""What Numba's own objects mean in a kernel. They are known by their names, so Numba is never imported."""

import ast
import enum
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import kernelinterface as ki

from ..signature.descriptions import is_numbas, numba_class
from ..signature.pins import Pinned
from . import convert, guvectorized, host, jitted, vectorized
from .context import Context
from .numba_types import types
from .values import Constant, Invalid, Native, Origin, PyFunction, PyValue

_PLAIN = "pndindex", "literal_unroll", "literally"
"""Their text says what they do."""
_NAMESPACES = "local", "shared", "const", "atomic"
"""Classes of `numba.cuda` that only hold functions."""
_ALIKE: dict[str, Any] = {
    "prange": range,
    "local.array": ki.private,
    "fma": ki.fma,
    **{f"atomic.{name}": getattr(ki, f"atomic_{name.strip('_')}") for name in "add sub and_ or_ xor".split()},
    "atomic.exch": ki.atomic_swap,
}

_USE_ARRAYS = "Use an array, with a counter if it is to grow."
_USE_INDEX = "Use ka.index(), ka.ndrange() and ka.groupsize()."
# By the name of the thing or of its class: what the user knows it as, and what to write.
_REFUSED = {
    "List": ("typed List", _USE_ARRAYS),
    "Dict": ("typed Dict", "Use arrays, or a plain dict with constant keys."),
    "_Intrinsic": (
        "@intrinsic",
        "Write it as a plain function. Ints have .bit_count(), and numbers .view().",
    ),
    "StencilFunc": ("@stencil", "Write a kernel that indexes the neighbours, as in a[I + (0, 1)]."),
    "_ObjModeContextType": ("objmode", "Do that part before the launch, or after it."),
    "CFunc": ("@cfunc", "Pass the plain function."),
    "JitClassType": ("@jitclass", "Use a dataclass."),
    "StructRefProxy": ("structref", "Use a dataclass."),
    "shared.array": ("cuda.shared.array", "Use ka.localmem(shape, dtype)."),
    "syncthreads": ("cuda.syncthreads", "Use ka.barrier()."),
    **{
        name: (f"cuda.{name}", _USE_INDEX)
        for name in "grid gridsize threadIdx blockIdx blockDim gridDim".split()
    },
    **{name: (name, "Give each item its own np.zeros(n).") for name in ("get_num_threads", "get_thread_id")},
    **{f"atomic.{n}": (f"cuda.atomic.{n}", f"Use ka.atomic_{n}.") for n in ("min", "max", "cas")},
}


def wrap(cx: Context, thing: Any, origin: Origin) -> PyValue | None:
    """None for what means the same as it would without Numba."""
    if type(thing) is FunctionType and not is_numbas(thing.__globals__.get("__name__")):
        return _users_function(cx, thing, origin)
    if (name := _name(thing)) is None or name in (*_PLAIN, *_NAMESPACES):
        return None
    match numba_class(type(thing)):
        case "CPUDispatcher" | "CUDADispatcher":
            return jitted.function(cx, thing, origin, boxes=name == "CPUDispatcher")
        case "DUFunc":
            return vectorized.function(cx, thing, origin)
        case "GUFunc":
            return guvectorized.function(cx, thing, origin)
        case "FakeCUDAKernel":  # The simulator runs the text as Python.
            host.guard(cx, origin, "type", Pinned(type(thing)))
            return host.attribute(cx, origin, "fn")
    if (value := _meaning(thing, name)) is None:
        host.guard(cx, origin, "type", Pinned(type(thing)))
        return _refusal(thing, name, origin)
    host.guard(cx, origin, "is", Pinned(thing))
    return host.lift(cx, value)


def _name(thing: Any) -> str | None:
    """Of one of Numba's functions or classes, or of the class of one of its objects."""
    cls = type(thing)
    if cls is FunctionType:
        return thing.__qualname__
    if issubclass(cls, ModuleType | enum.Enum | np.ndarray) or hasattr(cls, "__cuda_array_interface__"):
        return None
    if issubclass(cls, type) and issubclass(thing, BaseException | enum.Enum):
        return None
    if issubclass(cls, type) and is_numbas(thing.__module__) and cls.__name__ != "JitClassType":
        return thing.__qualname__
    if "jitclass" in str(cls.__module__) and numba_class(cls):  # An instance has its user's class's name.
        return "JitClassType"
    return next(filter(None, map(numba_class, cls.__mro__)), None)


def _meaning(thing: Any, name: str) -> Any:
    if isinstance(thing, types.Boolean):
        return bool
    if isinstance(thing, types.Number):  # In Python and in Numba's code alike, it does what NumPy's does.
        return getattr(np, thing.name, None)
    return Native(name, _typeof) if name == "typeof" else _ALIKE.get(name)


def _typeof(cx: Context, val: PyValue) -> PyValue:
    return Constant(convert.require_kind(cx, val, "numba.typeof").dtype.type)


def _refusal(thing: Any, name: str, origin: Origin) -> Invalid:
    if isinstance(thing, types.Type):
        what, hint = f"type {thing}", "Only its types of numbers work there, as casts and as dtypes."
    else:
        own = _REFUSED.get(thing._name) if name == "_Intrinsic" else None  # As `cuda.grid` is one.
        what, hint = own or _REFUSED.get(name, (name, "Write it as a plain function."))
    return Invalid(f"`{origin.source}` is Numba's {what}, which kernels cannot use", hint)


def _users_function(cx: Context, function: FunctionType, origin: Origin) -> PyValue:
    """One that only stands in for its overloads is refused. Any other means what it does in Python."""
    value = host.plain_function(cx, function, origin)
    if isinstance(value, PyFunction) and all(map(_does_nothing, value.definition.body)):
        if jitted.registration(function) == "overload":
            return jitted.overloaded(value.host)
    return value


def _does_nothing(node: ast.stmt) -> bool:
    match node:
        case ast.Pass() | ast.Raise() | ast.Expr(ast.Constant()) | ast.Return(None | ast.Constant(None)):
            return True
    return False
