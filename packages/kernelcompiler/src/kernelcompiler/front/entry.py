"""The ways into the front end."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import kernelinterface as ki

from .. import ir
from ..ir import templates
from ..signature import ARGS, FUNCTION, ONE_ITEM, Example, Source
from . import arrays, calls, control, convert, host, host_arrays, kinds, launch, text
from .context import Context, Ended, NeedsDecision, NeedsTrace, NotStatic, bind
from .values import SMALL, Choice, Number, Origin, Partial, PyFunction, PyValue, Tuple, descendants, describe

_T = TypeVar("_T")


def translate(example: Example, backend: Any, options: ki.Options, changing: Counter[Source]) -> ir.Kernel:
    """The IR of a launch, whose guards go into `example`. Captured numbers in `changing` become params."""

    def run(cx: Context) -> ir.Kernel:
        cx.is_kernel = True
        return _kernel(cx)

    return _attempts(example, backend, options, changing, run)


def result_of(example: Example, backend: Any, changing: Counter[Source]) -> ir.Template:
    """The template of what `Backend.result_of` gives, for as long as the guards that go into `example` hold.

    The result itself would keep the user's classes alive.
    """

    def run(cx: Context) -> ir.Template:
        callee, values = _callee_and_arguments(cx)
        try:
            value = calls.call(cx, callee, values)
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


def _callee_and_arguments(cx: Context) -> tuple[PyValue, list[PyValue]]:
    callee = control.usable(cx, host.wrap(cx, Origin(FUNCTION, captured=True)))
    count = len(cx.example[ARGS])
    cx.example.guard("length", ARGS, count)
    labels = callee.definition.positional if isinstance(callee, PyFunction) else []
    sources = [ARGS.item(k, labels[k] if k < len(labels) else f"argument {k}") for k in range(count)]
    values = [host.wrap(cx, Origin(source)) for source in sources]
    for value in values:
        host.reject_unsupported(value)
    return callee, values


def _name(callee: PyValue) -> str:
    while isinstance(callee, Partial):
        callee = callee.function
    return callee.definition.name if isinstance(callee, PyFunction) else "kernel"


def _kernel(cx: Context) -> ir.Kernel:
    extents = launch.extents(cx)
    callee, values = _callee_and_arguments(cx)
    with cx.going_on():
        launch.skip_padding(cx)
        calls.call(cx, callee, values)
    body = cx.prologue.block + cx.builder.block
    padded = launch.is_padded(cx)
    kernel = ir.Kernel(
        _name(callee), body, extents, cx.group, padded, cx.options.fastmath, cx.options.inbounds
    )
    kernel.position = next((node.position for node in ir.walk(body) if node.position), None)
    host_arrays.check_access(cx, body)
    _check_room(cx, kernel)
    return kernel


def _check_room(cx: Context, kernel: ir.Kernel) -> None:
    totals = {ir.Space.LOCAL: 0, ir.Space.PRIVATE: 0}
    for buffer in ir.buffers(kernel):
        # Small arrays end up in registers.
        if buffer.space is ir.Space.LOCAL or 2 * SMALL < buffer.length < ir.UNSIZED:
            totals[buffer.space] += buffer.length * buffer.element.size
    for space, nbytes in totals.items():
        arrays.require_room(
            cx, space, nbytes, cx.localmem_at[-1] if space is ir.Space.LOCAL and cx.localmem_at else None
        )
