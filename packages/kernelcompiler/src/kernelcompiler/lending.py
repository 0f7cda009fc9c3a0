"""For backends with `host_arrays`: NumPy's view of an array whose library must hear of its use."""

from typing import Any

import numpy as np


class Loan:
    """Stands for another library's array. A NumPy array made from its `__array_interface__` keeps it."""

    __slots__ = ("__array_interface__",)
    __array_interface__: dict[str, Any]

    def announce(self, written: bool) -> None:
        """Tell the library that the array is about to be read or written. Raise if that must not be."""
        raise NotImplementedError


def loan_of(array: Any) -> Loan | None:
    """That of which `array` is a view."""
    while array is not None and not isinstance(array, Loan):
        array = getattr(array, "base", None)
    return array


def announce(written: bool, array: Any) -> None:
    if loan := loan_of(array):
        loan.announce(written)


class LentArray(np.ndarray[Any, Any]):
    """It computes as a plain array does. Its type tells a launch to `announce` it, at no cost to others."""

    __slots__ = ()

    def __kernel_write__(self) -> None:
        announce(True, self)

    def __setitem__(self, key: Any, value: Any) -> None:
        announce(True, self)
        super().__setitem__(key, value)

    def fill(self, value: Any) -> None:
        announce(True, self)
        super().fill(value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        outs = options.get("out", ())
        for array in inputs[:1] if method == "at" else outs:
            announce(True, array)
        options = {name: _plain(value) for name, value in options.items()}
        result = getattr(ufunc, method)(*_plain(inputs), **options)
        return outs[0] if len(outs) == 1 else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        announce(True, args[0] if function is np.copyto and args else kwargs.get("out"))
        return super().__array_function__(function, types, args, kwargs)

    def copy(self, *args: Any, **options: Any) -> Any:
        return _plain(self).copy(*args, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(_plain(self))


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    return value.view(np.ndarray) if type(value) is LentArray else value
