"""From a call of a program to the plan that fits it."""

from typing import Any

import kernelinterface as ki

from ... import ir
from ...signature import FUNCTION, ONE_ITEM, Example
from ..dispatch import Dispatcher, Version, arguments_for
from ..lock import compiling
from ..stored import Lookup
from .executor import PlainExecutor, sources_of
from .steps import LoadedStep


class Runner(Dispatcher[Any]):
    """A `ki.Runner`. Each version's `program` is an executor, whose `run` takes objects and numbers."""

    run: Any
    """It takes no geometry, unlike a launcher's."""

    def traits(self) -> dict[str, bool]:
        """Those of `passes.programs.Executor`."""
        return {
            "optimize": self.backend.target.optimize,
            "is_immediate": self.backend.capabilities.host_arrays,
        }

    def executor(self, plan: ir.Kernel) -> Any:
        return PlainExecutor(self.backend, plan)

    def __init__(self, backend: Any, options: ki.Options) -> None:
        super().__init__(backend, options)
        self.attempt: Any = self._attempt
        self.run = self.own_run = self._run  # type: ignore[assignment]

    def _attempt(self, function: Any, args: tuple[Any, ...]) -> tuple[Any] | None:
        for version in self.versions:
            if arguments := version.match(function, args, ONE_ITEM):
                self.launched(version, function, args, ONE_ITEM)
                return (version.program.run(*arguments),)
        return None

    def _run(self, function: Any, args: tuple[Any, ...]) -> Any:
        version = self.find(function, args, ONE_ITEM)
        return version.program.run(*arguments_for(version, function, args, ONE_ITEM))

    def explain(self, function: Any, args: tuple[Any, ...]) -> str:
        from .listing import listing

        return compiling(lambda: listing(self.find(function, args, ONE_ITEM).program.kernel, self.backend))

    def make_version(self, example: Example) -> tuple[Version[Any], bool, str | None]:
        history = self.history
        lookup = Lookup(
            self.backend,
            example,
            history,
            self.options,
            "program",
            [*self.traits().items()],
            getattr(example[FUNCTION], "__step__", None),
        )
        if not (found := lookup.find()):
            lookup.add(found := self._plan(example))
        translation, plan = found
        may_assume = history.may_assume(translation)
        history.translations[translation] += 1
        version = Version(self.executor(plan), list(example.guards.values()), None, sources_of(plan))
        return version, may_assume, history.record(plan.name, example)

    def _plan(self, example: Example) -> tuple[bytes, ir.Kernel]:
        from ... import front
        from ...passes.programs import Executor, make_plan
        from ..compiling import outline_of

        if isinstance(pullback := example[FUNCTION], LoadedStep):
            program = pullback.translate(example)
        else:
            program = front.translate_program(example, self.backend, self.options, self.history.changing)
        example.add_premise("assumed", FUNCTION, translation := outline_of(program))
        may_assume = self.history.may_assume(translation)
        return translation, make_plan(
            program, example, self.backend.capabilities, Executor(**self.traits()), may_assume
        )
