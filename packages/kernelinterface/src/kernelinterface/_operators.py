"""Where a device array hands its computing to the layer above, which is loaded on first use."""

from collections.abc import Callable
from typing import Any

from numpy.lib.mixins import NDArrayOperatorsMixin

from ._plugins import provider


def delegated(name: str) -> Callable[..., Any]:
    """A method that the `kernelinterface.operations` module implements, as `member(name)`."""

    member: Any = None

    def method(*args: Any, **options: Any) -> Any:
        nonlocal member
        if member is None:
            needs = "computing with device arrays needs the kernelabstractions package"
            member = provider("operations", needs).member(name)
        return member(*args, **options)

    method.__name__ = method.__qualname__ = name
    return method


_namespace, _to_device = map(delegated, ("namespace", "to_device"))


class Operators(NDArrayOperatorsMixin):
    """Only names: `__getattr__` would need none, but would slow every attribute that a launch reads."""

    __slots__ = ()

    __array_ufunc__, __array_function__ = map(delegated, ("__array_ufunc__", "__array_function__"))
    __contains__, astype, conj, clip = map(delegated, ("__contains__", "astype", "conj", "clip"))
    sum, prod, mean, min, max = map(delegated, ("sum", "prod", "mean", "min", "max"))
    any, all, argmin, argmax = map(delegated, ("any", "all", "argmin", "argmax"))
    cumsum, cumprod, argsort = map(delegated, ("cumsum", "cumprod", "argsort"))
    ravel, flatten, broadcast_to = map(delegated, ("ravel", "flatten", "broadcast_to"))
    std, var, dot, trace, round = map(delegated, ("std", "var", "dot", "trace", "round"))
    squeeze, swapaxes, diagonal, view = map(delegated, ("squeeze", "swapaxes", "diagonal", "view"))
    take, put, compress, repeat = map(delegated, ("take", "put", "compress", "repeat"))
    nonzero, searchsorted, sort = map(delegated, ("nonzero", "searchsorted", "sort"))
    conjugate, tolist = map(delegated, ("conjugate", "tolist"))
    real, imag, mT, device = map(property, map(delegated, ("real", "imag", "mT", "device")))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The functions of the Python array API standard, on this array's backend."""
        return _namespace(self.device, api_version)

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        """This array on another backend, as from `asarray`."""
        return _to_device(self, device, stream)


for _name, _value in vars(NDArrayOperatorsMixin).items():
    if callable(_value):  # The way through NumPy's ufunc takes as long as the rest of a small call.
        setattr(Operators, _name, delegated(_name))
