"""`@program`: finding the backend of a call, and handing it the function."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import kernelinterface as ki
from kernelinterface import structures

from .._transport import keep_source

__kernel_library__ = True

_P = ParamSpec("_P")
_R = TypeVar("_R")
_pack = ki.KeywordNames.pack


class _NoRunner:
    @staticmethod
    def attempt(function: Any, args: Any) -> None:
        return None


@ki.untraced
class Program(Generic[_P, _R]):
    """A host function that is compiled whole, for the backend of its arrays."""

    def __init__(self, function: Callable[_P, _R], options: ki.Options) -> None:
        if hasattr(type(function), "__in_programs__") or not callable(function):
            raise TypeError(f"@program takes a plain function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        keep_source(function)
        self.function, self.options = function, options
        self._runners: dict[ki.Backend, ki.Runner] = {}
        self._latest: Any = _NoRunner

    def __call__(self, /, *args: _P.args, **keywords: _P.kwargs) -> _R:
        packed = _pack(args, keywords) if keywords else args
        if outcome := self._latest.attempt(self.function, packed):
            return outcome[0]
        if backend := ki.backend_of_tensors(packed):
            self._latest = _NoRunner
            return backend.call_on_tensors(functools.partial(self._run_on, backend), packed, {})
        self._latest = runner = self._runner(packed)
        return self._run(runner, packed)

    def _run_on(self, backend: ki.Backend, *packed: Any) -> Any:
        runner = self._runners.get(backend)
        if runner and (outcome := runner.attempt(self.function, packed)):
            return outcome[0]
        return self._run(self._runner(packed), packed)

    def _run(self, runner: ki.Runner, packed: tuple[Any, ...]) -> Any:
        try:
            return runner.run(self.function, packed)
        except ki.CompileError as error:  # Its message has the frames that matter.
            raise error.with_traceback(None) from None

    def explain(self, /, *args: _P.args, **keywords: _P.kwargs) -> str:
        """The steps of the plan for such a call, by source line. Nothing is run."""
        packed = _pack(args, keywords)
        if backend := ki.backend_of_tensors(packed):
            return backend.call_on_tensors(self._explain, packed, {})
        return self._explain(*packed)

    def _explain(self, *packed: Any) -> str:
        return self._runner(packed).explain(self.function, packed)

    def _runner(self, args: tuple[Any, ...]) -> ki.Runner:
        leaves = [*structures.walk(args)]
        if any(hasattr(leaf, "shape") and hasattr(leaf, "__len__") for leaf in leaves):
            backend = ki.get_backend(args)
        else:
            places = (x for x in leaves if isinstance(x, ki.Backend) or ki.is_from_torch(x, "device"))
            backend = ki.backend(next(places, "cpu"))
        if backend not in self._runners:
            self._runners[backend] = backend.runner(self.function, self.options)
        return self._runners[backend]

    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return self if owner is None else _Method(self, owner)

    def __get_in_programs__(self, owner: Any) -> Any:
        return functools.partial(self.function, owner)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return ki.reduce_with_source(self, Program, self.function, self.options)

    def __repr__(self) -> str:
        return f"<program {getattr(self, '__qualname__', self.function)}>"


class _Method(functools.partial[Any]):
    """`owner.program`."""

    __slots__ = ()

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        return self.func.explain(*self.args, *args, **keywords)  # type: ignore[attr-defined]


@ki.in_programs(Program)
def _inlined(self: Any, /, *args: Any, **keywords: Any) -> Any:
    return self.function(*args, **keywords)


@overload
def program(function: Callable[_P, _R], /) -> Program[_P, _R]: ...
@overload
def program(
    *, inbounds: bool = False, fastmath: bool = False
) -> Callable[[Callable[_P, _R]], Program[_P, _R]]: ...
@ki.untraced
def program(function: Any = None, /, *, inbounds: bool = False, fastmath: bool = False) -> Any:
    """Compile a host function: its launches, algorithms, array expressions, loops and branches.

    The options are as in `kernel`, and are for the program's own code. Its kernels keep theirs.
    """
    decorate = functools.partial(Program, options=ki.Options(inbounds=inbounds, fastmath=fastmath))
    return decorate if function is None else decorate(function)
