"""`grad` and its kin. Kernels and programs compile this code. On the host it makes a program of itself."""

import dataclasses
import functools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

import kernelinterface as ki

from ._programs import Program
from ._transport import keep_source

__kernel_library__ = True

_T = TypeVar("_T")


def _program(transform: Callable[..., Any], function: Any, *constants: Any) -> Program[..., Any]:
    """It has the options of the program that is differentiated."""
    if not callable(function):
        raise TypeError(f"only a function has a derivative, not {type(function).__name__}")
    original = function
    while isinstance(original, Gradient | WithRule):
        original = original.function
    keep_source(original)
    options = original.options if isinstance(original, Program) else ki.Options()
    return Program(functools.partial(transform, function, *constants), options)


def _budget(memory: Any) -> int | None:
    if memory is not None and not (isinstance(memory, numbers.Real) and 0 <= float(memory) < 2**63):
        raise ValueError(f"memory= is a number of bytes, so it cannot be {memory!r}")
    return None if memory is None else int(float(memory))


@ki.untraced
@dataclasses.dataclass(frozen=True, eq=False)
class Gradient:
    """What `grad` and `value_and_grad` give."""

    __kernel_library__ = True

    function: Any
    argnums: Any
    memory: int | None
    with_value: bool

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if ki.is_compiled():
            return _gradient(self.function, self.argnums, self.memory, self.with_value, *args, **keywords)
        _chosen(self.argnums, len(args))
        return self._program(*args, **keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """As a program's: the steps of both sweeps, by source line."""
        return self._program.explain(*args, **keywords)

    @functools.cached_property
    def _program(self) -> Program[..., Any]:
        return _program(_gradient, self.function, self.argnums, self.memory, self.with_value)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return ki.reduce_with_source(
            self, Gradient, self.function, self.argnums, self.memory, self.with_value
        )


def _chosen(argnums: Any, count: int) -> tuple[int, ...]:
    given = argnums if isinstance(argnums, tuple) else (argnums,)
    for k in ki.unroll(given) if ki.is_compiled() else given:
        if not -count <= k < count:
            raise TypeError(f"argnums has {k}, but the call has {count} positional arguments")
    chosen = tuple([k % count for k in given])
    if any(chosen.count(k) > 1 for k in chosen):
        raise ValueError(f"argnums has one argument twice: {given}")
    return chosen


def _gradient(f: Any, argnums: Any, memory: Any, with_value: bool, /, *args: Any, **keywords: Any) -> Any:
    chosen = _chosen(ki.static(argnums), len(args))
    bound = functools.partial(f, **keywords)

    def of_chosen(*values: Any) -> Any:
        return bound(*[values[chosen.index(k)] if k in chosen else args[k] for k in range(len(args))])

    value, pullback = ki.pull_back(of_chosen, tuple([args[k] for k in chosen]), memory)
    gradients = pullback() if isinstance(argnums, tuple) else pullback()[0]
    return (value, gradients) if with_value else gradients


def _checked(f: Any, argnums: Any, memory: Any, with_value: bool) -> Gradient:
    if ki.is_compiled():
        return Gradient(f, tuple(argnums) if isinstance(argnums, list) else argnums, memory, with_value)
    positions = tuple(map(operator.index, argnums)) if np.iterable(argnums) else operator.index(argnums)
    gradient = Gradient(f, positions, _budget(memory), with_value)
    assert gradient._program
    return gradient


@ki.untraced
def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, memory: int | None = None) -> Gradient:
    """The function that gives the gradient of `f`, whose result is a number, by the arguments at `argnums`.

    A loop is recomputed in parts if its states would take more than `memory` bytes.
    """
    return _checked(f, argnums, memory, False)


@ki.untraced
def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, memory: int | None = None
) -> Gradient:
    """As `grad`, but the function gives `(value, gradient)`."""
    return _checked(f, argnums, memory, True)


def _vjp(f: Any, memory: Any, /, *args: Any) -> Any:
    return ki.pull_back(f, args, memory)


@ki.untraced
def vjp(
    f: Callable[..., _T], /, *args: Any, memory: int | None = None
) -> tuple[_T, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and its pullback: the function from a cotangent of that to a gradient for each argument."""
    if ki.is_compiled():
        return _vjp(f, memory, *args)
    return _program(_vjp, f, _budget(memory))(*args)


def _jvp(f: Any, primals: Any, tangents: Any) -> Any:
    return ki.push_forward(f, primals, tangents)


@ki.untraced
def jvp(f: Callable[..., _T], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[_T, Any]:
    """`f(*primals)`, and its derivative along `tangents`."""
    if not (isinstance(primals, (tuple, list)) and isinstance(tangents, (tuple, list))):
        raise TypeError("jvp takes a tuple of arguments and one of tangents, as in jvp(f, (x,), (v,))")
    if ki.is_compiled():
        return _jvp(f, tuple(primals), tuple(tangents))
    return _program(_jvp, f)(tuple(primals), tuple(tangents))


def stop_gradient(x: _T) -> _T:
    """`x`, with no derivative."""
    return ki.detach(x) if ki.is_compiled() else x


@dataclasses.dataclass(frozen=True, eq=False)
class WithRule:
    """What `custom_vjp` gives."""

    __kernel_library__ = True

    function: Any
    backward: Any

    def __call__(self, /, *args: Any) -> Any:
        if ki.is_compiled():
            return ki.call_with_rule(self.function, self.backward, *args)
        return self.function(*args)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return ki.reduce_with_source(self, WithRule, self.function, self.backward)


@ki.untraced
def custom_vjp(f: Callable[..., Any], backward: Callable[[Any, Any, Any], Any]) -> WithRule:
    """`f`, with a rule of one's own for reverse mode.

    `backward(args, result, cotangent)` gets the values on entry, and returns a tuple with a gradient or None
    for each argument.
    """
    if not ki.is_compiled():
        for function in (f, backward):
            if not callable(function):
                raise TypeError(f"custom_vjp takes two functions, not {type(function).__name__}")
            keep_source(function)
    return WithRule(f, backward)
