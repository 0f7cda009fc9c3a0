"""From a launch to the version of a function's code that fits it."""

import contextlib
import sys
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import kernelinterface as ki

from .. import ir
from ..passes.remarks import Remark
from ..recovery.sources import is_ours
from ..signature import Example, Guard, Source
from . import torch_profiler
from .history import History
from .lock import compile_lock, compiling
from .plans import Arguments, Matcher

if TYPE_CHECKING:
    from .compiling import CompilingBackend

MAX_VERSIONS = 256


class Program(Protocol):
    """A backend's loaded code for one `ir.Kernel`."""

    kernel: ir.Kernel
    """The IR after the backend's own passes. Its global buffers and params are the arguments.

    A global buffer with no source is the backend's own, and is left out.
    """

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        """Queue a launch with at least one item. The order is that of `ir.buffers` and `ir.params`.

        The numbers are Python's or NumPy's, and fit their types, except that a float may need rounding.
        """

    def inspect(self, stage: ki.Stage) -> str:
        """The "llvm" or "native" code."""


class Measuring(ABC):
    """A base for a `Program` that reports its own launches to `ki.Observer`s. Others' `run` is timed."""

    @abstractmethod
    def measure_as(self, name: ki.KernelName) -> None:
        """Called once, before any launch."""


_P = TypeVar("_P", bound=Program)
_observers = ki.Observer.active


class Version(Matcher, Generic[_P]):
    """One specialisation of a function: a program, and the guards under which it is valid."""

    remarks: Sequence[Remark] = ()

    def __init__(
        self,
        program: _P,
        guards: list[Guard],
        name: ki.KernelName | None = None,
        others: Sequence[Source] = (),
    ) -> None:
        """The objects at `others` follow the arrays."""
        arrays = [*(buffer.source for buffer in ir.buffers(program.kernel) if buffer.source), *others]
        super().__init__(guards, arrays, [param.source for param in ir.params(program.kernel)])
        self.program, self.guards, self.name = program, guards, name
        self._is_timed = not isinstance(program, Measuring)
        if name and isinstance(program, Measuring):
            program.measure_as(name)

    def run(self, arguments: Arguments, geometry: ki.Geometry, **options: Any) -> None:
        if not (_observers and self._is_timed and self.name):
            return self.program.run(*arguments, geometry, **options)
        with ki.Measurement.launch(self.name):
            self.program.run(*arguments, geometry, **options)

    def inspect(self, stage: ki.Stage) -> str:
        if stage == "ir":
            return compiling(lambda: ir.to_text(self.program.kernel))
        return compiling(lambda: self.program.inspect(stage))


class Dispatcher(ki.Launcher, Generic[_P]):
    """All versions of one function's code, for one backend and one set of options."""

    def __init__(self, backend: "CompilingBackend[_P]", options: ki.Options) -> None:
        super().__init__(self.dispatch)
        self.own_run = self.run
        """While `run` is anything else, someone has wrapped it, and no launch may pass it by."""
        self.backend, self.options = backend, options
        self.versions: tuple[Version[_P], ...] = ()
        self.history = History()
        torch_profiler.watch()
        self.shared: Dispatcher[_P] | None = None
        """That of which this is a `private` one. Its launches are then known to be frequent."""

    def private(self, *versions: Version[_P]) -> "Dispatcher[_P]":
        """One for a caller that nearly always launches one version, and need not pass by the others."""
        private = type(self)(self.backend, self.options)
        private.versions, private.shared = versions, self
        return private

    def dispatch(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        for version in self.versions:
            if arguments := version.match(function, args, geometry):
                break
        else:
            version = self.find(function, args, geometry)
            arguments = arguments_for(version, function, args, geometry)
        if 0 not in geometry[0]:
            version.run(arguments, geometry)
            self.launched(version, function, args, geometry)

    def launched(self, version: Version[_P], *roots: Any) -> None:
        """For a subclass that makes frequent launches quicker. It gets `dispatch`'s arguments."""

    def find(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> Version[_P]:
        """The version for this launch, compiled if need be."""
        seen = self.versions
        for version in seen:
            if version.match(function, args, geometry):
                return version
        if shared := self.shared:
            version = shared.find(function, args, geometry)
            self.versions = tuple(each for each in shared.versions if each is version or each in seen)
            return version
        with compile_lock:
            if self.versions is not seen:
                return self.find(function, args, geometry)
            start = time.perf_counter() - self.backend.take_preparation()
            with contextlib.closing(Example(function, args, geometry)) as example:
                self.history.note_changes(example)
                version, warning = compiling(lambda: self._add_version(example))
        torch_profiler.watch()
        if _observers and version.name:
            ki.Measurement.since(start, version.name, "compile").report()
        if warning:
            warnings.warn(warning, ki.RecompileWarning, stacklevel=_users_level())
        return version

    def make_version(self, example: Example) -> tuple[Version[_P], bool, str | None]:
        return self.backend.make_version(example, self.options, self.history)

    def _add_version(self, example: Example) -> tuple[Version[_P], str | None]:
        version, may_assume, warning = self.make_version(example)
        # A version that assumes nothing goes last, or it would take the launches of the faster ones.
        kept = self.versions[: MAX_VERSIONS - 1]
        self.versions = (version, *kept) if may_assume else (*kept, version)
        return version, warning


def _users_level() -> int:
    """The caller's `stacklevel` for the line that made the launch."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and is_ours(frame.f_globals.get("__name__")):
        level, frame = level + 1, frame.f_back
    return level


def arguments_for(
    version: Version[Any], function: Any, args: tuple[Any, ...], geometry: ki.Geometry
) -> Arguments:
    arguments = version.match(function, args, geometry)
    if arguments is None:
        raise RuntimeError(
            "a value that this kernel uses changed while it was being compiled; launch it again"
        )
    return arguments
