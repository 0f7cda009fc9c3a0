"""The base class of backends that use this compiler: from a call to cached, specialised code."""

import contextlib
import functools
import os
import sys
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

import kernelinterface as ki

from . import front, ir, passes
from .history import History
from .matcher import Arguments, Matcher, make_matcher
from .pins import watch
from .signature import Example, Guard
from .target import Target

_T = TypeVar("_T")
_MAX_FUNCTIONS = 512
_MAX_VERSIONS = 256
_RECURSION_LIMIT = 10_007  # A number that no user would choose.

# One compilation at a time: they are all Python, so threads would gain nothing.
compile_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit half a compilation.
    os.register_at_fork(
        before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
    )


def _compiling(work: Callable[[], _T]) -> _T:
    """Do work that recurses as deeply as the kernel is nested. Users' errors show none of its frames."""
    with compile_lock:
        try:
            try:
                return work()
            except (RecursionError, ki.CompileError) as error:
                if not any(isinstance(cause, RecursionError) for cause in (error, error.__context__)):
                    raise
            return _with_deep_stack(work)
        except ki.CompileError as error:
            raise error.with_traceback(None) from None
        except RecursionError:
            raise ki.CompileError("the kernel is nested too deeply: flatten its branches") from None


def _with_deep_stack(work: Callable[[], _T]) -> _T:
    """The limit is every thread's. So it is raised only at need, and stays if another has set it since."""
    limit = sys.getrecursionlimit()
    if limit < _RECURSION_LIMIT:
        sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        return work()
    finally:
        if sys.getrecursionlimit() == _RECURSION_LIMIT:
            sys.setrecursionlimit(limit)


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


_P = TypeVar("_P", bound=Program)


class Version(Generic[_P]):
    """One specialisation of a function: a program, and the guards under which it is valid."""

    def __init__(self, program: _P, guards: list[Guard]) -> None:
        self.program, self.guards = program, guards
        self.arrays = [buffer.source for buffer in ir.buffers(program.kernel) if buffer.source]
        self.numbers = [param.source for param in ir.params(program.kernel)]
        self.match: Matcher = make_matcher(guards, self.arrays, self.numbers)

    def inspect(self, stage: ki.Stage) -> str:
        if stage == "ir":
            return _compiling(lambda: ir.to_text(self.program.kernel))
        return _compiling(lambda: self.program.inspect(stage))


class Dispatcher(ki.Launcher, Generic[_P]):
    """All versions of one function's code, for one backend and one set of options."""

    def __init__(self, backend: "CompilingBackend[_P]", options: ki.Options) -> None:
        super().__init__(self.dispatch)
        self.backend, self.options = backend, options
        self.versions: tuple[Version[_P], ...] = ()
        self.history = History()

    def dispatch(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        for version in self.versions:
            if arguments := version.match(function, args, geometry):
                break
        else:
            version = self.find(function, args, geometry)
            arguments = _arguments(version, function, args, geometry)
        if 0 not in geometry[0]:
            version.program.run(arguments[0], arguments[1], geometry)

    def find(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> Version[_P]:
        """The version for this launch, compiled if need be."""
        seen = self.versions
        for version in seen:
            if version.match(function, args, geometry):
                return version
        with compile_lock:
            if self.versions is not seen:
                return self.find(function, args, geometry)
            with contextlib.closing(Example(function, args, geometry)) as example:
                self.history.note_changes(example)
                version, warning = _compiling(lambda: self._add_version(example))
        if warning:
            warnings.warn(warning, ki.RecompileWarning, stacklevel=4)
        return version

    def _add_version(self, example: Example) -> tuple[Version[_P], str | None]:
        backend, history = self.backend, self.history
        kernel = front.translate(example, backend, self.options, history.changing)
        warning = history.record(kernel.name, example)
        may_assume = history.may_assume(kernel)
        kernel = passes.prepare(kernel, example, backend.target, backend.capabilities, may_assume)
        version = Version(backend.build(kernel, example), list(example.guards.values()))
        # A version that assumes nothing goes last, or it would take the launches of the faster ones.
        kept = self.versions[: _MAX_VERSIONS - 1]
        self.versions = (version, *kept) if may_assume else (*kept, version)
        return version, warning


def _arguments(
    version: Version[Any], function: Any, args: tuple[Any, ...], geometry: ki.Geometry
) -> Arguments:
    arguments = version.match(function, args, geometry)
    if arguments is None:
        raise RuntimeError(
            "a value that this kernel uses changed while it was being compiled; launch it again"
        )
    return arguments


class CompilingBackend(ki.Backend, Generic[_P]):
    """Implements `compile`, `launch`, `launcher` and `result_of`. A subclass sets `target` and builds."""

    target: Target = Target()
    dispatcher: Callable[["CompilingBackend[_P]", ki.Options], Dispatcher[_P]] = Dispatcher

    def __init__(self, device: int = 0) -> None:
        """A backend with several devices checks `device` itself, and passes none."""
        super().__init__(device)
        # Bound kernels keep their own dispatchers, so this only limits the code that dead functions leave.
        self._dispatcher_for = functools.lru_cache(_MAX_FUNCTIONS)(
            lambda code, options: self.dispatcher(self, options)
        )
        self._results_for: Callable[[Any], _Results] = functools.lru_cache(_MAX_FUNCTIONS)(
            lambda _: _Results()
        )
        self.converter = front.Converter(self)

    @abstractmethod
    def build(self, kernel: ir.Kernel, example: Example) -> _P:
        """Turn what `passes.prepare` gave into loaded code. It may add guards to `example`."""

    def launcher(self, function: Any, options: ki.Options) -> Dispatcher[_P]:
        return self._dispatcher_for(_code_of(function), options)

    def compile(self, call: ki.Call) -> Version[_P]:
        return self.launcher(call.function, call.options).find(*call[:3])

    def launch(self, executable: Version[_P], call: ki.Call, **options: Any) -> None:
        if call.geometry.items:
            arrays, numbers = _arguments(executable, *call[:3])
            executable.program.run(arrays, numbers, call.geometry, **options)

    def result_of(self, function: Any, args: tuple[Any, ...]) -> Any:
        known = self._results_for(_code_of(function))
        for match, result in known.results:
            if match(function, args, front.ONE_ITEM):
                return result()
        with compile_lock, contextlib.closing(Example(function, args, front.ONE_ITEM)) as example:
            known.history.note_changes(example)
            result = _compiling(lambda: front.result_of(example, self, known.history.changing))
            known.history.record("", example)
            match = make_matcher(list(example.guards.values()), (), ())
            known.results = ((match, result), *known.results[: _MAX_VERSIONS - 1])
        return result()


def _code_of(function: Any) -> Any:
    """What the callables that share versions have in common. It must not keep a user's class alive."""
    return getattr(function, "__code__", None) or watch(type(function))


class _Results:
    """What `result_of` has found for one function's code."""

    def __init__(self) -> None:
        self.results: tuple[tuple[Matcher, Callable[[], Any]], ...] = ()
        self.history = History()
