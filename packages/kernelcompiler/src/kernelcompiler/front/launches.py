"""A program's launch. Its kernel is translated in place, so it sees the program's views and numbers."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import kernelinterface as ki

from .. import ir
from ..diagnostics import called_from
from ..signature import Source, exact
from . import calls, control, convert, extents, launch, static, structs, text
from .context import Context, Ended, Launching, bind
from .derivatives import mirrors
from .values import NONE, PyValue, Struct, Tuple, descendants, i64, is_none

_LONG = 1 << 20
"""What an extent is taken to be if the call does not show it."""


class _HasPadding(Exception):
    """The kernel cannot have the group that was chosen for it."""


def launch_at(
    cx: Context, geometry: PyValue, options: PyValue, function: PyValue, /, *args: PyValue, **own: PyValue
) -> PyValue:
    assert isinstance(geometry, Tuple) and isinstance(options, Struct)
    given = dict(zip(ki.Geometry._fields, geometry.items))
    fields = ((name, structs.field(cx, options, name)) for name in vars(ki.Options()))
    chosen = ki.Options(**{name: static.to_object(cx, value or NONE, name) for name, value in fields})
    assert isinstance(sizes := given["extents"], Tuple)
    lengths = [convert.index(cx, item) for item in sizes.items[: static.to_int(cx, given["rank"], "a rank")]]
    group = None
    if not is_none(given["group"]):
        asked = ki.sizes(static.to_object(cx, given["group"], "workgroupsize"), "workgroupsize", 1)
        group = ki.make_geometry(cx.backend, (1,), asked, run_padding=False).group
    attempt = functools.partial(_Launch(cx, given, chosen, function, args, own).emit, lengths)
    undo = control.checkpoint(cx)
    try:
        attempt(group, group is None)
    except _HasPadding:
        undo()
        known = [static.peek(cx, length) for length in lengths]
        counts = tuple(static.pin(cx, each) if each else 1 for each in known)
        attempt(ki.Dim3(*(*ki.dividing_group(counts, cx.capabilities), 1, 1)[:3]), False)
    return NONE


@dataclasses.dataclass
class _Launch:
    cx: Context
    geometry: Mapping[str, PyValue]
    options: ki.Options
    function: PyValue
    args: Sequence[PyValue]
    keywords: Mapping[str, PyValue]

    def emit(self, lengths: Sequence[ir.Value], group: ki.Dim3 | None, may_change: bool) -> None:
        cx, geometry, position = self.cx, self.geometry, self.cx.builder.position
        if self.options.padding == "run":
            group = group or _automatic_group(cx, lengths)
            lengths = [_rounded_up(cx, length, size) for length, size in zip(lengths, group)]
        choose = lambda: group or _automatic_group(cx, lengths)  # noqa: E731
        state = Launching(tuple(lengths), geometry["context"], geometry["is_padding"], choose)
        with _as_kernel(cx, state, self.options) as outside:
            kernel = self._translate(state)
            message = launch.padding_message(cx) if cx.localmem_at and not self.options.padding else None
            buffers = tuple(b for b in ir.buffers(kernel) if b.source or b in outside)
            copies = tuple(map(dataclasses.replace, buffers))
        if kernel.group:
            has_padding = _has_padding(cx, lengths, kernel.group) if is_none(state.is_padding) else ir.TRUE
            if message and has_padding is not ir.FALSE and may_change:
                raise _HasPadding
            if message:
                cx.check(cx.op("not", has_padding), ki.PaddingError, message)
            kernel.padded = not message and has_padding is not ir.FALSE
        changed = ir.written_buffers(kernel)
        kernel = ir.Renamer(dict(zip(buffers, copies))).kernel(kernel)
        items, slots = bind(("tuple", *(text.snapshot(cx, geometry[k]) for k in ("describe", "context"))))
        inputs = ir.free_values(kernel.body)
        naming = ir.Naming(*self._place(), items, len(slots))
        step = ir.Step(kernel, kernel.group or group, naming, inputs, copies)
        written = tuple(buffer for buffer in buffers if buffer in changed)
        cx.builder.position = position
        cx.builder.emit(ir.Launch(step, (*lengths, *slots, *inputs), buffers, written))

    def _translate(self, state: Launching) -> ir.Kernel:
        cx, before, start = self.cx, dict(self.cx.env), len(self.cx.prologue.block)
        cx.builder.position = None  # Launches that differ only in their lines can then share their code.
        with cx.builder.inside([]) as body, cx.going_on():
            launch.skip_padding(cx)
            calls.call(cx, self.function, self.args, self.keywords)
        changed = [key[1] for key, value in before.items() if not _is_same(cx.env.get(key, value), value)]
        if changed:
            raise cx.error(f"a kernel cannot assign the program's `{changed[0]}`", "Store it in an array.")
        cx.env = before
        mirrors.check(cx, body, [b for b in ir.summarise(body).read if b.space is ir.Space.GLOBAL])
        fills = [node for node in cx.prologue.block[start:] if isinstance(node, ir.Fill)]
        cx.prologue.block[start:] = [node for node in cx.prologue.block[start:] if node not in fills]
        name, options = calls.title(self.function, self.args), self.options
        kernel = ir.Kernel(
            name, fills + body, state.extents, cx.group, True, options.fastmath, options.inbounds
        )
        kernel.is_repeatable, kernel.is_repeat = cx.is_repeatable, cx.is_repeat
        kernel.position = next((node.position for node in ir.walk(body) if node.position), None)
        launch.check_room(cx, kernel)
        return kernel

    def _place(self) -> tuple[str, int]:
        functions = filter(
            None, map(calls.underlying, self.args if calls.is_library(self.function) else [self.function])
        )
        if (function := next(functions, None)) is None:
            return "", 0
        node = function.definition.node
        return function.definition.file, min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))


def _is_same(now: PyValue, before: PyValue) -> bool:
    """A test in the kernel may have narrowed a value to one of its options."""
    return now is before or any(part is now for part in descendants(before))


@contextlib.contextmanager
def _as_kernel(cx: Context, state: Launching, options: ki.Options) -> Iterator[set[ir.Buffer]]:
    """Meanwhile the program's own arrays are global ones. It gives their buffers."""
    fresh: dict[str, Any] = {
        "launching": state,
        "options": options,
        "is_kernel": True,
        "kernel_depth": cx.frame.depth + 1,
        "group": None,
        "loop_depth": 0,
        "localmem_at": [],
        **{name: {} for name in ("ids", "scratch", "births")},
    }
    saved, owned = {name: getattr(cx, name) for name in fresh}, set(cx.births)
    position, path = cx.builder.position, cx.path
    vars(cx).update(fresh)
    for buffer in owned:
        buffer.space = ir.Space.GLOBAL
    try:
        yield owned
        cx.path = path
    except ki.CompileError as error:
        error.args = (called_from(position, str(error)),)
        raise
    except Ended:
        raise AssertionError("a kernel's failure does not end the program's path") from None
    finally:
        vars(cx).update(saved)
        cx.builder.position = position
        for buffer in (*owned, *cx.global_buffers.values()):
            buffer.space, buffer.may_race = ir.Space.PRIVATE if buffer in owned else ir.Space.GLOBAL, False


def _automatic_group(cx: Context, lengths: Sequence[ir.Value]) -> ki.Dim3:
    """Guards keep each extent within the powers of two by which backends choose."""
    guesses = []
    for length in lengths:
        found = extents.known(cx, length)
        guesses.append(_LONG if found is None else max(extents.value_of(cx, found), 1))
        if isinstance(found, Source) and not cx.example.at_least(found, cx.capabilities.max_group_size):
            power = 1 << (guesses[-1] - 1).bit_length()
            cx.example.require(found, power // 2 + (power > 1), power)
    return cx.backend.choose_group(ki.Dim3(*(*guesses, 1, 1)[:3]))


def _rounded_up(cx: Context, length: ir.Value, size: int) -> ir.Value:
    return cx.op("mul", cx.op("floordiv", cx.op("add", length, size - 1), size), size)


def _has_padding(cx: Context, lengths: Sequence[ir.Value], group: ki.Dim3) -> ir.Value:
    answer: ir.Value = ir.FALSE
    for length, size in zip([*lengths, i64(1), i64(1)], group):
        is_ragged = cx.op("ne", cx.op("mod", length, size), 0)
        if isinstance(found := extents.known(cx, length), Source) and size > 1:
            rest = exact("sub", found, exact("mul", exact("floordiv", found, size), size))
            is_ragged = ir.const(ir.BOOL, cx.example.at_least(rest, 1))
        answer = cx.op("or", answer, is_ragged)
    return answer
