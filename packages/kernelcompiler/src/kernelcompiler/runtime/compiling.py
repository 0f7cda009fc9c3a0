"""The base class of backends that use this compiler: from a call to cached, specialised code."""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import kernelinterface as ki

from .. import front, ir
from ..ir import templates
from ..passes.shared import prepare
from ..signature import ONE_ITEM, Example
from ..signature.pins import watch
from ..target import Target
from .dispatch import MAX_VERSIONS, Dispatcher, Program, Version, arguments_for
from .history import History
from .library import library_function
from .lock import compile_lock, compiling
from .matcher import Matcher, make_matcher

_P = TypeVar("_P", bound=Program)
_MAX_FUNCTIONS = 512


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
        """Turn what `passes.shared` gave into loaded code. It may add guards to `example`."""

    def make_version(
        self, example: Example, options: ki.Options, history: History
    ) -> tuple[Version[_P], bool, str | None]:
        """Also gives whether it assumes facts about the launch, and any warning about recompiling."""
        kernel = front.translate(example, self, options, history.changing)
        warning = history.record(kernel.name, example)
        may_assume = history.may_assume(kernel)
        kernel = prepare(kernel, example, self.target, self.capabilities, library_function, may_assume)
        return Version(self.build(kernel, example), list(example.guards.values())), may_assume, warning

    def launcher(self, function: Any, options: ki.Options) -> Dispatcher[_P]:
        return self._dispatcher_for(_code_of(function), options)

    def compile(self, call: ki.Call) -> Version[_P]:
        return self.launcher(call.function, call.options).find(*call[:3])

    def launch(self, executable: Version[_P], call: ki.Call, **options: Any) -> None:
        if call.geometry.items:
            arrays, numbers = arguments_for(executable, *call[:3])
            executable.program.run(arrays, numbers, call.geometry, **options)

    def result_of(self, function: Any, args: tuple[Any, ...]) -> Any:
        known = self._results_for(_code_of(function))
        for match, result in known.results:
            if match(function, args, ONE_ITEM):
                return templates.evaluate(result)
        with compile_lock, contextlib.closing(Example(function, args, ONE_ITEM)) as example:
            known.history.note_changes(example)
            result = compiling(lambda: front.result_of(example, self, known.history.changing))
            known.history.record("", example)
            match = make_matcher(list(example.guards.values()), (), ())
            known.results = ((match, result), *known.results[: MAX_VERSIONS - 1])
        return templates.evaluate(result)


def _code_of(function: Any) -> Any:
    """What the callables that share versions have in common. It must not keep a user's class alive."""
    return getattr(function, "__code__", None) or watch(type(function))


class _Results:
    """What `result_of` has found for one function's code."""

    def __init__(self) -> None:
        self.results: tuple[tuple[Matcher, ir.Template], ...] = ()
        self.history = History()
