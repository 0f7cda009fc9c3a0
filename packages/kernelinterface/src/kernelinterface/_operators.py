"""Where a device array hands its computing to the layer above, which is loaded on first use."""

from collections.abc import Callable
from typing import Any

from numpy.lib.mixins import NDArrayOperatorsMixin

from ._plugins import provider


def delegated(name: str) -> Callable[..., Any]:
    """A method that the `kernelinterface.operations` module implements, as `member(name)`."""

    def method(*args: Any, **options: Any) -> Any:
        operations = provider(
            "operations", "computing with device arrays needs the kernelabstractions package"
        )
        return operations.member(name)(*args, **options)

    method.__name__ = method.__qualname__ = name
    return method


class Operators(NDArrayOperatorsMixin):
    """Only names: `__getattr__` would need none, but would slow every attribute that a launch reads."""

    __slots__ = ()

    __array_ufunc__, __array_function__ = map(delegated, ("__array_ufunc__", "__array_function__"))
    __contains__, astype, conj, clip = map(delegated, ("__contains__", "astype", "conj", "clip"))
    sum, prod, mean, min, max = map(delegated, ("sum", "prod", "mean", "min", "max"))
    any, all, argmin, argmax = map(delegated, ("any", "all", "argmin", "argmax"))
    cumsum, cumprod, argsort = map(delegated, ("cumsum", "cumprod", "argsort"))
    ravel, flatten, broadcast_to = map(delegated, ("ravel", "flatten", "broadcast_to"))
    real, imag = map(property, map(delegated, ("real", "imag")))
