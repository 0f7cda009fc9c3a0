"""The namespace's arrays. They differ from other device arrays only where the standard demands it."""

import functools
from collections.abc import Callable
from typing import Any

from numpy.lib.mixins import NDArrayOperatorsMixin

import kernelinterface as ki

from .._algorithms.products import matmul
from .._operations.products import operands

_DLPACK_HOST, _DLPACK_OTHER = (1, 0), 12


class Array(ki.DeviceArray):
    """A device array of which `x[0]` is a 0-d view, and `x @ y` never a host scalar. So are its results."""

    __slots__ = ()

    def __dlpack_device__(self) -> tuple[int, int]:
        own = getattr(_as(ki.DeviceArray, self), "__dlpack_device__", None)
        return own() if own else (_DLPACK_OTHER, self.backend.device)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Any backend can export a copy on the host, if that is asked for."""
        if dl_device == _DLPACK_HOST and copy is not False:
            return ki.to_numpy(self).__dlpack__(max_version=max_version)
        if own := getattr(_as(ki.DeviceArray, self), "__dlpack__", None):
            return own(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
        raise BufferError(f"DLPack cannot share memory of {self.backend!r}: ask for a copy on the cpu device")

    def __reduce__(self) -> tuple[Any, ...]:
        return _as, (Array, _as(ki.DeviceArray, self))


def _as(cls: type, array: ki.DeviceArray) -> Any:
    view = array.moved(array.allocation, array.offset)
    object.__setattr__(view, "__class__", cls)
    return view


def with_standard_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """It is given plain device arrays, which replays know, and the arrays that it returns become `Array`s."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        originals: dict[int, tuple[Any, Any]] = {}

        def plain(array: Any) -> Any:
            view = _as(ki.DeviceArray, array)
            originals[id(view)] = view, array
            return view

        def standard(array: Any) -> Any:
            return originals[id(array)][1] if id(array) in originals else _as(Array, array)

        result = function(*_each(Array, plain, args), **_each(Array, plain, options))
        for out in ki.structures.walk(options["out"]) if "out" in options else ():
            originals[id(out)] = out, out
        return _each(ki.DeviceArray, standard, result)

    return call


def _each(cls: type, change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `change` applied to what is exactly of `cls` in it."""
    if type(value) is cls:
        return change(value)
    if type(value) is dict:
        return {key: _each(cls, change, item) for key, item in value.items()}
    if make := type(value) if type(value) in (tuple, list) else getattr(value, "_make", None):
        return make([_each(cls, change, item) for item in value])
    return value


def _inherit(*names: str) -> None:
    for name in names:
        member = getattr(ki.DeviceArray, name)
        is_property = isinstance(member, property)
        lifted = with_standard_arrays(member.fget if is_property else member)
        setattr(Array, name, property(lifted) if is_property else lifted)


def _getitem(array: Any, key: Any) -> Any:
    """With `...`, one element is a view."""
    return array[_with_ellipsis(key)]


def _setitem(array: Any, key: Any, value: Any) -> None:
    array[_with_ellipsis(key)] = value


def _with_ellipsis(key: Any) -> Any:
    entries = key if isinstance(key, tuple) else (key,)
    return key if any(entry is Ellipsis or isinstance(entry, str) for entry in entries) else (*entries, ...)


_inherit(*[name for name, member in vars(NDArrayOperatorsMixin).items() if callable(member)])
_inherit(*[name for name in vars(ki.DeviceArray.__base__) if name[0] != "_"])
_inherit("__array_ufunc__", "__array_function__", "__contains__", "__copy__", "__deepcopy__")
_inherit("restride", "transpose", "T", "reshape", "fill", "copy")
_OWN: dict[str, Callable[..., Any]] = {
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "__matmul__": lambda a, b: matmul(*operands(a, b)),
    "__rmatmul__": lambda b, a: matmul(*operands(a, b)),
}
for _name, _function in _OWN.items():
    setattr(Array, _name, with_standard_arrays(_function))
