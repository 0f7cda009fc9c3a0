"""Programs from leaves to a tuple of new arrays, and those that frameworks derive from them.

A derivative is a program of the leaves too, and computes again what it needs. So a framework saves only an
operator's arguments, and derivatives of any order are all alike.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import kernelinterface as ki
from kernelinterface import ArraySpec

from .._programs import Program
from . import transforms

Positions = tuple[int, ...]
Results = Callable[..., Sequence[ArraySpec]]

_MAX_KINDS, _MAX_ROUTINES = 1024, 4


class Operation:
    """`kinds` has a letter for each leaf: "a" for an array, "i" or "f". It gives `count` arrays.

    `results(backend, leaves, example_of)` is as `Backend.outline`, for leaves whose arrays are `ArraySpec`s.
    """

    def __init__(
        self,
        name: str,
        function: Any,
        options: ki.Options,
        kinds: str,
        count: int,
        results: Results,
        rule: object,
        written: Positions = (),
    ) -> None:
        self.name, self.function, self.options, self.kinds = name, function, options, kinds
        self.count, self.results, self.written = count, results, written
        self.rule = hashlib.sha256(repr((rule, kinds)).encode()).hexdigest()[:12]
        """As an outline's."""
        self.is_repeatable, self.recorded = False, 0
        self.primal: tuple[Operation, Positions, Positions] | None = None
        """Of a `tangent`: what it is one of."""
        self.influences: dict[object, set[int]] = {}
        self.settings: dict[object, Any] = {}
        """For the framework, by its key for a kind of call."""
        self._derived: dict[object, Operation] = {}
        self._routines: dict[object, list[ki.Routine | None]] = {}

    def __repr__(self) -> str:
        return self.name

    def leaves(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        sources = iter(numbers), iter(arrays)
        return [next(sources[kind == "a"]) for kind in self.kinds]

    @functools.cached_property
    def program(self) -> Program[..., Any]:
        """For the calls that have no routine."""
        return Program(self.function, self.options)

    def _derive(
        self, name: str, transform: Any, constants: tuple[Any, ...], kinds: str, count: int, results: Results
    ) -> "Operation":
        if (key := (transform, constants)) not in self._derived:
            function, rule = (
                functools.partial(transform, self.function, *constants),
                (self.rule, name, constants),
            )
            derived = Operation(self.name + name, function, self.options, kinds, count, results, rule)
            derived.is_repeatable = self.is_repeatable or transform not in (
                transforms.vmap,
                transforms.functional,
            )
            self._derived.setdefault(key, derived)
        return self._derived[key]

    def repeatable(self) -> "Operation":
        """The one to run where a derivative will be taken, so that both see the items in one order."""
        if self.is_repeatable:
            return self
        return self._derive("_forward", transforms.forward, (), self.kinds, self.count, self.results)

    def functional(self) -> "Operation":
        """It writes copies of the arguments, which follow its results."""

        def results(backend: ki.Backend, leaves: Sequence[Any], *rest: Any) -> list[ArraySpec]:
            return [*self.results(backend, leaves, *rest), *(leaves[k] for k in self.written)]

        count = self.count + len(self.written)
        return self._derive("_functional", transforms.functional, (self.written,), self.kinds, count, results)

    def tangent(self, chosen: Positions, outputs: Positions) -> "Operation":
        """From the leaves, and then the tangents of those `chosen`, to the tangents of some results."""

        def results(backend: ki.Backend, leaves: Sequence[Any], *rest: Any) -> list[ArraySpec]:
            found = self.results(backend, leaves[: len(self.kinds)], *rest)
            return [found[k] for k in outputs]

        kinds = self.kinds + "a" * len(chosen)
        derived = self._derive("_jvp", transforms.jvp, (chosen, outputs), kinds, len(outputs), results)
        derived.primal = self, chosen, outputs
        return derived

    def cotangent(self, chosen: Positions, outputs: Positions) -> "Operation":
        """From the leaves, and then the cotangents of some results, to the gradients of those `chosen`."""

        def results(backend: ki.Backend, leaves: Sequence[Any], *rest: Any) -> list[ArraySpec]:
            return [leaves[k] for k in chosen]

        kinds = self.kinds + "a" * len(outputs)
        return self._derive("_backward", transforms.backward, (chosen, outputs), kinds, len(chosen), results)

    def batched(self, mapped: Positions) -> "Operation":
        """The `mapped` leaves and the results have one more axis, in front. It must not be empty."""

        def results(backend: ki.Backend, leaves: Sequence[Any], *rest: Any) -> list[ArraySpec]:
            inner = [ArraySpec(x.shape[1:], x.dtype) if k in mapped else x for k, x in enumerate(leaves)]
            found, size = self.results(backend, inner, *rest), leaves[mapped[0]].shape[0]
            return [ArraySpec((size, *spec.shape), spec.dtype) for spec in found]

        return self._derive("_batched", transforms.vmap, (mapped,), self.kinds, self.count, results)

    def routine(
        self, backend: ki.Backend, key: object, arrays: Sequence[ArraySpec], numbers: Sequence[Any]
    ) -> tuple[ki.Routine, bytes] | None:
        """With what it binds, or None if Python must run it. `key` must tell the backend and the specs."""
        routines = self._routines.get(key) or remember(self._routines, key, [])
        for routine in routines:
            if routine is None:
                return None
            if (bound := routine.bind(numbers)) is not None:
                return routine, bound
        self.recorded += 1
        routine = backend.routine(self.function, tuple(self.leaves(arrays, numbers)), self.options)
        if routine and (len(routine.results) != self.count or not {*routine.written} <= {*self.written}):
            raise RuntimeError(f"{self.name} has changed what it gives or writes since it was traced")
        routines[:] = [routine, *routines[: _MAX_ROUTINES - 1]] if routine else [*routines, None]
        bound = routine.bind(numbers) if routine else None
        return None if routine is None or bound is None else (routine, bound)


@dataclasses.dataclass(frozen=True)
class Call:
    """An operation, with what its function captured when it was called or traced."""

    operation: Operation
    captures: ki.Captures | None
    held: object = dataclasses.field(default=None, compare=False, kw_only=True)
    """What the operation refers to only weakly."""

    def to(self, operation: Operation) -> Self:
        return dataclasses.replace(self, operation=operation)

    def require_same_captures(self) -> None:
        if self.captures and not self.captures.are_current():
            raise RuntimeError(
                f"{self.operation} cannot run: a value that its function captures has changed since the call "
                "that it was traced or derived from. Pass that value as an argument"
            )


def remember(known: dict[Any, Any], key: object, value: Any) -> Any:
    if len(known) >= _MAX_KINDS:
        known.clear()
    known[key] = value
    return value
