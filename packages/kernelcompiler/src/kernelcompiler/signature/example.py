"""The live objects of the launch that is being compiled for."""

from typing import Any

import kernelinterface as ki

from .facts import Facts
from .guards import Guard, GuardKind
from .pins import Pinned, watch
from .sources import FUNCTION, Source


class Example(Facts):
    """What the front end sees: any object that the launch leads to. Passes take it only as `Facts`."""

    def __init__(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        super().__init__(args, geometry)
        self._values[FUNCTION] = function

    def __getitem__(self, source: Source) -> Any:
        return self._value(source)

    def guard(self, kind: GuardKind, source: Source, expected: Any) -> None:
        if kind == "between":
            self.require(source, *expected)
        elif source.kind != "fixed" or kind == "function":
            expected = watch(expected.object) if kind in ("is", "type") else expected
            self.guards[kind, source] = Guard(kind, source, expected)

    def close(self) -> None:
        """Let go of the launch's objects, since compiled code and garbage may still refer to this."""
        self._values.clear()

    def pin(self, source: Source) -> Any:
        """Specialise on the value of a number, string or dtype, and return it."""
        self.guard("equals", source, Pinned(self[source]))
        return self[source]

    def note(self, source: Source) -> Any:
        """As `pin`, for plain data that is taken not to change in a process. It is a premise, not a guard."""
        self.add_premise("equals", source)
        return self[source]
