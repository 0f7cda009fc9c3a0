"""Functions whose derivative is given by a rule, and not by their code.

A call gets a rule for each level. That of a level is plain code to the levels around it, so they can
differentiate it in turn.
"""

import contextlib
from collections.abc import Iterator, Sequence

from ... import ir
from .. import calls, copying, structs
from ..context import Context, Level
from ..values import Array, Constant, PyValue, Tuple, describe, is_none, tuple_of
from . import mirrors, variables
from .regions import at_levels, independent
from .variables import buffers_of, mistake

_CAPTURES = "a function with custom_vjp captures a value that is differentiated. Pass that as an argument"
_WRITES = "custom_vjp gives no rule for what a function writes to its arguments. Return it"
_FORWARD = "a function with custom_vjp has no rule for forward mode, so it cannot be used under jvp"


@contextlib.contextmanager
def _rule(
    cx: Context, level: Level, inputs: Sequence[Array], outputs: Sequence[Array], refusal: str = ""
) -> Iterator[tuple[list[Array], list[Array]]]:
    """Compiles the rule's code, given the shadows of the inputs and of the outputs."""
    shadows = [variables.shadow_view(cx, home) for home in (*inputs, *outputs)]
    node = ir.Rule(level.number, buffers_of(inputs), buffers_of(outputs), buffers_of(shadows), refusal)
    env, path = dict(cx.env), cx.path
    with cx.builder.when(cx.builder.emit(node)), at_levels(cx, cx.levels[: cx.levels.index(level)]):
        with cx.going_on():
            yield shadows[: len(inputs)], shadows[len(inputs) :]
    cx.env, cx.path = env, path


def call_with_rule(cx: Context, function: PyValue, backward: PyValue, /, *args: PyValue) -> PyValue:
    return _custom(cx, cx.levels, function, backward, tuple_of(args))


def _custom(
    cx: Context, levels: Sequence[Level], function: PyValue, backward: PyValue, args: Tuple
) -> PyValue:
    if not levels:
        return calls.call(cx, function, args.items)
    level, originals = levels[-1], variables.leaves(cx, args)
    variables.require_real(cx, args, "an argument of a function with custom_vjp")
    inputs = [variables.copy(cx, leaf) for leaf in originals]
    homes = [variables.following(cx, [level], home) for home in inputs]
    start = len(cx.builder.block)
    result = _custom(cx, levels[:-1], function, backward, independent(cx, args, homes))
    written = ir.summarise(cx.builder.block[start:]).written
    for original, home in zip(originals, homes):
        if variables.buffer_of(home) in written:
            copying.assign(cx, original, _unknown(cx, level, home, inputs))
    variables.require_real(cx, result, "the result of a function with custom_vjp")
    found = (variables.following(cx, [level], x, x, _CAPTURES) for x in variables.leaves(cx, result))
    outputs = [variables.copy(cx, leaf) for leaf in found]
    with _rule(cx, level, inputs, outputs, _FORWARD * level.is_forward) as (gradients, cotangents):
        if not level.is_forward:
            given = [variables.like(cx, args, inputs), variables.like(cx, result, outputs)]
            given.append(variables.derivative_like(cx, result, cotangents))
            answer = calls.call(
                cx, backward, [structs.as_const(cx, x, "a rule only reads it") for x in given]
            )
            _add_gradients(cx, args, answer, gradients)
    for leaf, output in zip(variables.leaves(cx, result), outputs):
        for original, home in zip(originals, homes):
            if any(place.buffer is variables.buffer_of(home) for place in getattr(leaf, "places", ())):
                mirrors.note(cx, cx.builder.block[start:], original, output, "this function with custom_vjp")
    return variables.like(cx, result, outputs)


def _unknown(cx: Context, level: Level, home: Array, inputs: Sequence[Array]) -> Array:
    """A copy, whose derivative it is an error to need."""
    with _rule(cx, level, inputs, [copy := variables.copy(cx, home)], _WRITES):
        return copy


def _add_gradients(cx: Context, args: Tuple, answer: PyValue, gradients: Sequence[Array]) -> None:
    if not (isinstance(answer, Tuple) and len(answer.items) == len(args.items)):
        message = (
            f"backward must return a tuple of {len(args.items)}, with a gradient or None for each argument"
        )
        raise mistake(cx, TypeError, f"{message}, not {describe(answer)}")
    what = "a gradient that backward returns"
    for home, given in zip(gradients, variables.matching(cx, args, answer, what)):
        if not is_none(given):
            variables.fill(cx, home, given, what, adds=True)


def with_rules(
    cx: Context, function: PyValue, forward: PyValue, backward: PyValue, *args: PyValue
) -> PyValue:
    """As `primitives.with_rules`."""
    with at_levels(cx, ()):
        result = calls.call(cx, function, args)
    varying = {k: arg for k, arg in enumerate(args) if variables.leaves(cx, arg, "fc")}
    for level in cx.levels if varying else ():
        result = variables.following(cx, [level], result)
        for k, arg in varying.items():
            with _rule(cx, level, [variables.copy(cx, arg)], [result]) as ([mine], [its]):
                rule, source, target = (forward, mine, its) if level.is_forward else (backward, its, mine)
                term = calls.call(cx, rule, [Constant(k), source, result, *args])
                variables.fill(cx, target, term, "a derivative", adds=True)
    return result


def with_tangent(
    cx: Context, function: PyValue, rule: PyValue, *args: PyValue, has_products: PyValue | None = None
) -> PyValue:
    """As `primitives.with_tangent`."""
    levels, given = cx.levels, tuple_of(args)
    with at_levels(cx, ()):
        result = variables.detached(cx, levels, calls.call(cx, function, args))
    for count, level in enumerate(levels):
        fixed = variables.detached(cx, [level], given)
        with at_levels(cx, levels[: count + bool(has_products)]):
            tangent = calls.call(cx, rule, [given, result, *fixed.items])  # type: ignore[attr-defined]
        proxies = iter(tangent.items if isinstance(tangent, Tuple) else [tangent])
        follow = lambda leaf: variables.following(cx, [level], leaf, next(proxies))  # noqa: B023, E731
        result = variables.mapped(cx, result, follow, sorts="fc")
    return result
