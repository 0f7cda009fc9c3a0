"""The ways into the front end."""

import dataclasses
import difflib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import kernelinterface as ki

from .. import ir
from ..ir import templates
from ..signature import ARGS, FUNCTION, ONE_ITEM, Example, Pinned, Source
from . import calls, control, convert, host, host_arrays, kinds, launch, text
from .context import Context, Ended, NeedsDecision, NeedsTrace, NotStatic, bind
from .values import Choice, Number, Origin, Partial, PyFunction, PyValue, Tuple, descendants, describe, i64

_T = TypeVar("_T")
_LAUNCH_OPTIONS = "ndrange", "workgroupsize", "wait_on"


def translate(example: Example, backend: Any, options: ki.Options, changing: Counter[Source]) -> ir.Kernel:
    """The IR of a launch, whose guards go into `example`. Captured numbers in `changing` become params."""

    def run(cx: Context) -> ir.Kernel:
        cx.is_kernel = True
        return _kernel(cx)

    return _attempts(example, backend, options, changing, run)


def translate_program(
    example: Example, backend: Any, options: ki.Options, changing: Counter[Source]
) -> ir.Kernel:
    """A program, as a kernel of one item that has the nodes of `ir.programs` too."""
    from . import host_calls  # Few processes need it.

    def run(cx: Context) -> ir.Kernel:
        cx.is_program = True
        callee, values, keywords = _callee_and_arguments(cx)
        with cx.going_on():
            host_calls.give(cx, calls.call(cx, callee, values, keywords))
        body = cx.prologue.block + cx.builder.block
        host_arrays.check_access(cx, body)
        flags = {"fastmath": options.fastmath, "inbounds": options.inbounds, "of_program": True}
        name = calls.title(callee, callee.args if isinstance(callee, Partial) else ())
        return ir.Kernel(name, body, (i64(1),), **flags)  # type: ignore[arg-type]

    return _attempts(example, backend, dataclasses.replace(options, disjoint=True), changing, run)


def result_of(example: Example, backend: Any, changing: Counter[Source]) -> ir.Template:
    """The template of what `Backend.result_of` gives, for as long as the guards that go into `example` hold.

    The result itself would keep the user's classes alive.
    """

    def run(cx: Context) -> ir.Template:
        try:
            value = calls.call(cx, *_callee_and_arguments(cx))
            if choice := next((part for part in descendants(value) if isinstance(part, Choice)), None):
                raise cx.error(f"the function must give one type, not {describe(choice)}")
            template, numbers = bind(text.snapshot(cx, value))
        except Ended:
            raise cx.error("the function always raises, so its result has no type") from None
        return templates.fill(template, [0] * len(numbers))

    return _attempts(example, backend, ki.Options(), changing, run)


def _attempts(
    example: Example,
    backend: Any,
    options: ki.Options,
    changing: Counter[Source],
    run: Callable[[Context], _T],
) -> _T:
    """Start again whenever the code turns out to need what only a new start can give."""
    tracing, choosing, deciding = False, False, frozenset[Source]()
    while True:
        example.guards.clear()
        example.premises.clear()
        cx = Context(example, backend, options, changing=changing)
        cx.tracing, cx.choosing, cx.deciding = tracing, choosing, deciding
        try:
            return run(cx)
        except (NotStatic, ki.CompileError) as error:
            sources = control.untaken(cx)
            if not sources <= deciding:
                deciding |= sources
            elif isinstance(error, NotStatic) and cx.could_choose and not choosing:
                choosing = True
            else:
                raise error.args[0] if isinstance(error, NotStatic) else error from None
        except RecursionError:
            raise cx.error("the code is nested too deeply", "Split it into several statements.") from None
        except NeedsTrace:
            tracing = True
        except NeedsDecision as need:
            deciding |= need.args[0]


def inline(builder: ir.Builder, function: Any, args: Sequence[ir.Value], fastmath: bool = False) -> Any:
    """Compile library code into `builder`, unchecked. Gives an `ir.Value`, or a tuple of them."""
    cx = Context(Example(function, (), ONE_ITEM), None, ki.Options(inbounds=True, fastmath=fastmath), builder)
    values = [Number(kinds.strong(arg.type.dtype), (arg,)) for arg in args]
    return _plain(cx, calls.call(cx, host.lift(cx, function), values))


def _plain(cx: Context, value: PyValue) -> Any:
    if isinstance(value, Tuple):
        return tuple(_plain(cx, item) for item in value.items)
    return convert.cast(cx, value, convert.require_kind(cx, value)).value


def _callee_and_arguments(cx: Context) -> tuple[PyValue, list[PyValue], dict[str, PyValue]]:
    callee = control.usable(cx, host.wrap(cx, Origin(FUNCTION, captured=True)))
    args = cx.example[ARGS]
    cx.example.guard("length", ARGS, len(args))
    if names := ki.KeywordNames.of(args):
        last = ARGS.item(len(args) - 1, "the keywords")
        cx.example.guard("type", last, Pinned(ki.KeywordNames))
        cx.example.guard("equals", last.item(0), Pinned(names))
    count = len(ki.KeywordNames.unpack(args)[0])
    known = callee.definition.positional if isinstance(callee, PyFunction) else []
    labels = [*(known[k] if k < len(known) else f"argument {k}" for k in range(count)), *names]
    values = [host.wrap(cx, Origin(ARGS.item(k, label))) for k, label in enumerate(labels)]
    if cx.is_kernel:
        _check_names(cx, callee, count, names)
    for value in values:
        host.reject_unsupported(value)
    return callee, values[:count], dict(zip(names, values[count:]))


def _check_names(cx: Context, callee: PyValue, count: int, names: tuple[str, ...]) -> None:
    """The mistakes that only a launch can make, since its options are keywords too."""
    while isinstance(callee, Partial):
        count, names = count + len(callee.args), (*names, *callee.keywords)
        callee = callee.function
    if not isinstance(callee, PyFunction):
        return
    definition, options = callee.definition, (*_LAUNCH_OPTIONS, *cx.backend.launch_options)
    positional, written = definition.positional, definition.node.args
    required = positional[count : len(positional) - len(callee.host.function.__defaults__ or ())]
    for name in (*required, *definition.keyword_only):
        if name in options and name not in names:
            raise TypeError(
                f"{name}= goes to the launch, and never to the parameter `{name}` of {definition.name}(). "
                "Pass that by position, or rename it"
            )
    parameters = [*positional[len(written.posonlyargs) :], *definition.keyword_only]
    for name in (name for name in names if name not in parameters):
        if name in positional:
            raise TypeError(f"{definition.name}() takes its argument {name!r} only by position")
        if not definition.other_keywords:
            close = difflib.get_close_matches(name, [*parameters, *options], 1)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            raise TypeError(
                f"{definition.name}() got an unexpected keyword argument {name!r}.{guess} "
                f"It takes ({', '.join(parameters)}), and the launch options are {', '.join(options)}"
            )


def _kernel(cx: Context) -> ir.Kernel:
    extents = launch.extents(cx)
    callee, values, keywords = _callee_and_arguments(cx)
    with cx.going_on():
        launch.skip_padding(cx)
        calls.call(cx, callee, values, keywords)
    body = cx.prologue.block + cx.builder.block
    padded = launch.is_padded(cx)
    kernel = ir.Kernel(
        calls.name_of(callee), body, extents, cx.group, padded, cx.options.fastmath, cx.options.inbounds
    )
    kernel.position = next((node.position for node in ir.walk(body) if node.position), None)
    host_arrays.check_access(cx, body)
    launch.check_room(cx, kernel)
    return kernel
