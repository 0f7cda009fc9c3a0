"""The base class of backends that use this compiler: from a call to cached, specialised code."""

import contextlib
import functools
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import kernelinterface as ki

from .. import ir
from ..ir import templates
from ..passes import remarks
from ..signature import ARGS, FUNCTION, ONE_ITEM, Example, Facts
from ..signature.pins import watch
from ..target import Target
from . import cache
from .converter import Converter
from .dispatch import MAX_VERSIONS, Dispatcher, Program, Version, arguments_for
from .history import History
from .lock import compile_lock, compiling
from .plans import Matcher
from .programs.steps import LoadedStep
from .stored import Lookup

_P = TypeVar("_P", bound=Program)
_MAX_FUNCTIONS = 512


class CompilingBackend(ki.Backend, Generic[_P]):
    """Implements `compile`, `launch`, `launcher` and `result_of`. A subclass sets `target` and builds."""

    measures = True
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
        self._runner_for = functools.lru_cache(_MAX_FUNCTIONS)(lambda code, options: self.new_runner(options))
        self._stagers_for = functools.lru_cache(_MAX_FUNCTIONS)(lambda code, options: self._stagers(options))
        self.converter = Converter(self)
        self._preparation = 0.0

    @abstractmethod
    def build(self, kernel: ir.Kernel, example: Example) -> _P:
        """Turn what `passes.shared` gave into loaded code. It may add guards to `example`."""

    @functools.cached_property
    def total_memory(self) -> int:
        """The device's, in bytes. This is the host's."""
        import psutil  # type: ignore[import-untyped]  # Here, because only derivatives ask.

        return psutil.virtual_memory().total

    def stored_key(self) -> tuple[object, ...]:
        """Plain data with all that stored code depends on, but for the source of the backend's package."""
        return self.description, self.capabilities, self.target

    def make_version(
        self, example: Example, options: ki.Options, history: History
    ) -> tuple[Version[_P], bool, str | None]:
        """Also gives whether it assumes facts about the launch, and any warning about recompiling."""
        # A `build` that is not the one of `StoringBackend` may do anything, so it is always called.
        storing: Any = self if getattr(self.build, "__func__", None) is StoringBackend.build else None
        lookup = Lookup(
            self, example, history, options, bool(storing), getattr(example[FUNCTION], "__step__", None)
        )
        with remarks.collecting() as noted:
            if found := lookup.find():
                name, translation, code, noted[:] = found
                program = storing.load_stored(code, example) if storing else self.build(code, example)
            else:
                name, translation, kernel = _prepare(self, example, options, history)
                program, code = storing.build_and_load(kernel, example) if storing else (None, kernel)
                lookup.add((name, translation, code, [*dict.fromkeys(noted)]))
                program = program if storing else self.build(kernel, example)
        may_assume = history.may_assume(translation)
        history.translations[translation] += 1
        version = Version(program, list(example.guards.values()), _name_of(self, example))
        version.remarks = noted
        return version, may_assume, history.record(name, example)

    def take_preparation(self) -> float:
        """The seconds that `result_of` has compiled for, which a profile counts to the next kernel."""
        seconds, self._preparation = self._preparation, 0.0
        return seconds if ki.Observer.active else 0.0

    def launcher(self, function: Any, options: ki.Options) -> Dispatcher[_P]:
        return self._dispatcher_for(_code_of(function), options)

    def compile(self, call: ki.Call) -> Version[_P]:
        return self.launcher(call.function, call.options).find(*call[:3])

    def launch(self, executable: Version[_P], call: ki.Call, **options: Any) -> None:
        if call.geometry.items:
            executable.run(arguments_for(executable, *call[:3]), call.geometry, **options)

    def explain(self, call: ki.Call) -> str:
        from .explanation import Survey, explain

        version, history = self.compile(call), self.launcher(call.function, call.options).history

        def work() -> str:
            with contextlib.closing(Example(*call[:3])) as example:
                name, _, item = _prepare(self, example, call.options, history)
                survey = Survey(item, example.__getitem__, call.geometry, self, version.remarks)
                return explain(version.program, survey, f"{name} on {self.name}")

        return compiling(work)

    def runner(self, function: Any, options: ki.Options) -> ki.Runner:
        return self._runner_for(_code_of(function), options)

    def new_runner(self, options: ki.Options) -> ki.Runner:
        """A backend with an executor of its own gives a subclass."""
        from .programs.runner import Runner

        return Runner(self, options)

    def _stagers(self, options: ki.Options) -> tuple[Any, Any]:
        from .routines.outlines import Outliner
        from .routines.routine import RoutineRunner

        return Outliner(self, options), RoutineRunner(self, options)

    def outline(
        self,
        function: Any,
        args: tuple[Any, ...],
        options: ki.Options,
        example_of: Callable[[Any], Any] = int,
    ) -> ki.Outline:
        return self._stagers_for(_code_of(function), options)[0].outline(function, args, example_of)

    def routine(self, function: Any, args: tuple[Any, ...], options: ki.Options) -> ki.Routine | None:
        cls = self.routine_class()
        return cls and cls.of(self._stagers_for(_code_of(function), options)[1], function, args)

    def routine_class(self) -> Any:
        """A subclass of `routines.routine.NativeRoutine`, if native code can make the backend's launches."""
        return None

    def record(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> ki.Replay | None:
        return self._recorder.replay_of(function, args, keywords)

    @functools.cached_property
    def _recorder(self) -> Any:
        from .plans.recording import Recorder

        return Recorder(self)

    def allocator(self, shape: tuple[int, ...], dtype: Any, near_host: bool = False) -> Callable[[], Any]:
        """The quickest way to make many arrays of one shape. One that is only fetched may lie `near_host`."""
        return functools.partial(ki.allocate, self, shape, dtype)

    def result_of(self, function: Any, args: tuple[Any, ...]) -> Any:
        return self.find_result(function, args)[1]

    def find_result(self, function: Any, args: tuple[Any, ...]) -> tuple[Matcher, Any]:
        """`result_of`, after what tests that it holds."""
        known = self._results_for(_code_of(function))
        for matcher, result in known.results:
            if matcher.match(function, args, ONE_ITEM):
                return matcher, templates.evaluate(result)
        with compile_lock, contextlib.closing(Example(function, args, ONE_ITEM)) as example:
            known.history.note_changes(example)
            start = time.perf_counter()
            result = compiling(lambda: _result(self, example, known.history))
            self._preparation += (time.perf_counter() - start) * bool(ki.Observer.active)
            known.history.record("", example)
            matcher = Matcher(example.guards.values())
            known.results = ((matcher, result), *known.results[: MAX_VERSIONS - 1])
        return matcher, templates.evaluate(result)


class StoringBackend(CompilingBackend[_P]):
    """Builds in two steps, so that the disk cache can skip the first: its own passes and its writer."""

    @abstractmethod
    def build_stored(self, kernel: ir.Kernel, facts: Facts) -> Any:
        """Plain data, from what `passes.shared` gave. It may depend only on those two and `stored_key`."""

    @abstractmethod
    def load_stored(self, code: Any, example: Example) -> _P:
        """Load what `build_stored` gave, perhaps in another process. All its guards are in `example`."""

    def build_and_load(self, kernel: ir.Kernel, example: Example) -> tuple[_P, Any]:
        code = self.build_stored(kernel, example)
        return self.load_stored(code, example), code

    def build(self, kernel: ir.Kernel, example: Example) -> _P:
        return self.build_and_load(kernel, example)[0]


def _prepare(
    backend: CompilingBackend[Any], example: Example, options: ki.Options, history: History
) -> tuple[str, bytes, ir.Kernel]:
    """The kernel's name, the digest of its translation, and what the shared passes make of that."""
    # Here, because a process that finds its kernels on disk needs none of these.
    from ..passes.shared import prepare
    from .library import library_function

    if isinstance(step := example[FUNCTION], LoadedStep):
        kernel = step.translate(example)
    else:
        from .. import front

        kernel = front.translate(example, backend, options, history.changing)
    kernel.name = _name_of(backend, example).name
    translation = outline_of(kernel)
    example.add_premise("assumed", FUNCTION, translation)
    may_assume = history.may_assume(translation)
    prepared = prepare(kernel, example, backend.target, backend.capabilities, library_function, may_assume)
    return kernel.name, translation, prepared


def outline_of(kernel: ir.Kernel) -> bytes:
    """Quicker than the text's digest. Translations that share one only share a limit in `History`."""
    parts: list[object] = [kernel.name, kernel.group, len(kernel.extents)]
    for node in ir.walk(kernel.body):
        parts.append(getattr(node, "op", node.opcode))
        parts += [arg.value if isinstance(arg, ir.Const) else arg.type.dtype.num for arg in node.args]
    return cache.digest([parts])


def _name_of(backend: ki.Backend, example: Example) -> ki.KernelName:
    """A function that no guard tests may be another in the next launch, so it is left out."""
    if isinstance(step := example[FUNCTION], LoadedStep):
        return step.name_on(backend)
    tested = (guard.source for guard in example.guards.values() if guard.kind in ("function", "is", "type"))
    return ki.KernelName.of(backend, example[FUNCTION], example[ARGS], {id(example[each]) for each in tested})


def _result(backend: CompilingBackend[Any], example: Example, history: History) -> ir.Template:
    lookup = Lookup(backend, example, history, "result")
    if not (found := lookup.find()):
        from .. import front

        lookup.add(found := [front.result_of(example, backend, history.changing)])
    return found[0]


def _code_of(function: Any) -> Any:
    """What the callables that share versions have in common. It must not keep a user's class alive."""
    if type(function) is functools.partial:  # Every derivative is one function, given the user's.
        return tuple([_code_of(_innermost(f)) for f in (function.func, *function.args) if callable(f)])
    return getattr(function, "__code__", None) or (
        function if type(function) is LoadedStep else watch(type(function))
    )


def _innermost(function: Any) -> Any:
    is_ours = type(function).__module__.startswith("kernelabstractions.")
    return _innermost(function.function) if is_ours and hasattr(function, "function") else function


class _Results:
    """What `result_of` has found for one function's code."""

    def __init__(self) -> None:
        self.results: tuple[tuple[Matcher, ir.Template], ...] = ()
        self.history = History()
