"""Running a list of passes, with the settings that dump, disable and verify them.

A pass is a function of a kernel. Its further parameters, unless they have defaults, are filled in by name
from the attributes of the pipeline's state, so its signature says all that it may look at. One that is
called `state` gets the state itself, where a pass may leave what it has decided. A dump shows the state's
`decisions`, a dict, if it has them.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import ir, settings
from ..diagnostics import suggest

_PIPELINES = ("shared", "simplify", "lockstep", "simt.lowering", "simd.lowering", "programs")


class Pass(NamedTuple):
    name: str
    """For the settings. A pass that runs at several places has one name."""
    run: Callable[..., ir.Kernel | None]
    """None stands for the same kernel, from a pass that only checks or decides."""
    when: Callable[..., object] | None = None
    """Whether it runs. It takes its parameters as `run` does, and may name `kernel` among them."""
    optional: bool = False
    """Whether it is there for speed alone, so that it can be disabled."""
    cleanup: Sequence["Pass"] = ()
    """What runs after it only if it gave another kernel."""
    unbounded: bool = False
    """Whether it comes before Python's ints are fitted into words, so that it leaves `ops.UNBOUNDED`."""


def run(passes: Sequence[Pass], kernel: ir.Kernel, state: object = None) -> ir.Kernel:
    chosen = settings.read()
    check_names(chosen)
    for each in passes:
        if each.name in chosen.disable or (
            each.when and not each.when(**_arguments(each.when, kernel, state))
        ):
            continue
        before, kernel = kernel, each.run(**_arguments(each.run, kernel, state)) or kernel
        if each.name in chosen.dump or "all" in chosen.dump:
            text = "unchanged\n" if kernel is before and each.name not in chosen.dump else ir.to_text(kernel)
            decided = (f"# {name} = {value}\n" for name, value in getattr(state, "decisions", {}).items())
            sys.stderr.write(f"# after {each.name}\n{''.join(decided)}{text}")
        if chosen.verify and kernel is not before:
            try:
                ir.validate(kernel, unbounded=each.unbounded)
            except Exception as error:
                raise AssertionError(f"the pass {each.name} left invalid IR: {error}") from error
        if each.cleanup and kernel is not before:
            kernel = run(each.cleanup, kernel, state)
    return kernel


def only(when: Callable[..., object], *passes: Pass) -> list[Pass]:
    """Passes that other lists hold too, under a condition of this list's."""
    assert not any(each.when for each in passes)
    return [each._replace(when=when) for each in passes]


def all_passes() -> list[Pass]:
    """Those of every pipeline, with their cleanups."""
    found = [each for name in _PIPELINES for each in importlib.import_module(f"..{name}", __name__).PASSES]
    for each in found:
        found += each.cleanup
    return found


def check_names(chosen: settings.Settings) -> None:
    if not (chosen.dump or chosen.disable):
        return
    passes = all_passes()
    names = {each.name for each in passes}
    optional = names - {each.name for each in passes if not each.optional}
    for variable, given, known in (
        ("KA_DUMP", chosen.dump, {"all", *names}),
        ("KA_DISABLE", chosen.disable, optional),
    ):
        for name in sorted(set(given) - known):
            reason = "which results depend on" if name in names else "which is no pass"
            hint = suggest(name, known) or f"It takes {', '.join(sorted(known))}."
            raise ValueError(f"{variable} names {name!r}, {reason}. {hint}")


def _arguments(function: Callable[..., Any], kernel: ir.Kernel, state: object) -> dict[str, Any]:
    given = {"kernel": kernel, "state": state}
    return {name: given[name] if name in given else getattr(state, name) for name in _parameters(function)}


@functools.cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]
