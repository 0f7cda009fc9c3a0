"""What a kernel can know of its launch: ids, sizes, the context, and padding."""

import kernelinterface as ki

from .. import ir
from ..diagnostics import traceback_text
from ..signature import geometry_field
from . import arrays, calls, control, host, operators
from .context import Context, Ended, Launching
from .values import SMALL, Origin, PyValue, i64, is_none

_EXTENTS, _GROUP = geometry_field("extents"), geometry_field("group")


def _in_program(cx: Context) -> Launching | None:
    if cx.is_program and not cx.launching:
        raise cx.error("only a kernel's items have indices and groups", "Launch a kernel from the program.")
    return cx.launching


def rank(cx: Context) -> int:
    return len(given.extents) if (given := _in_program(cx)) else cx.example.pin(geometry_field("rank"))


def _is_static(cx: Context) -> bool:
    return cx.example.pin(geometry_field("static_extents"))


def extents(cx: Context) -> tuple[ir.Value, ...]:
    if given := _in_program(cx):
        return given.extents
    sources = [_EXTENTS.item(axis, "ndrange") for axis in range(rank(cx))]
    if _is_static(cx):  # An empty range never runs, but is compiled.
        return tuple(i64(max(cx.example.pin(source), 1)) for source in sources)
    return tuple(cx.param(source, ir.I64) for source in sources)


def group(cx: Context) -> ki.Dim3:
    """The group size. A kernel that asks is compiled for that size alone."""
    if cx.group is None:
        pinned = (cx.example.pin(_GROUP.item(axis, "workgroupsize")) for axis in range(3))
        cx.group = given.choose_group() if (given := _in_program(cx)) else ki.Dim3(*pinned)
    return cx.group


def id_of(cx: Context, kind: ir.IdKind, axis: int = 0) -> ir.Value:
    if kind is not ir.IdKind.GLOBAL and group(cx)[axis] == 1 and kind is ir.IdKind.LOCAL or axis >= rank(cx):
        return i64(0)
    return cx.ids.setdefault((kind, axis), ir.Id(kind, axis))


def context(cx: Context) -> PyValue:
    if given := _in_program(cx):
        return given.context
    return control.usable(cx, host.wrap(cx, Origin(geometry_field("context"), static=_is_static(cx))))


def skip_padding(cx: Context) -> None:
    is_padding = (
        cx.launching.is_padding if cx.launching else host.wrap(cx, Origin(geometry_field("is_padding")))
    )
    if is_none(is_padding):
        return

    def skip() -> None:
        cx.builder.emit(ir.Return())
        raise Ended

    cx.is_kernel = False
    control.branch(cx, operators.truth(cx, calls.call(cx, is_padding, [])), skip, lambda: None)
    cx.is_kernel = True


def is_padded(cx: Context) -> bool:
    """Whether the code must cope with padding items. Raises if the kernel must say how, and does not."""
    if cx.group is None:
        return True
    padded = cx.example.pin(geometry_field("padded"))
    if padded and cx.localmem_at and cx.options.padding is None and 0 not in cx.example[_EXTENTS]:
        raise ki.PaddingError(padding_message(cx))
    if padded and cx.localmem_at and cx.options.padding is None:
        cx.example.pin(_EXTENTS.item(cx.example[_EXTENTS].index(0)))
    return padded


def padding_message(cx: Context) -> str:
    return (
        "the range is no multiple of the group size, so the last groups have padding items, and this "
        "kernel uses local memory, so it must say what they do:\n"
        '  @ka.kernel(padding="skip") if they do nothing; what they would have stored stays unwritten\n'
        '  @ka.kernel(padding="run") if they run, as when items load a tile together; '
        "guard each access to an array\n" + traceback_text(cx.localmem_at[0])
    )


def check_room(cx: Context, kernel: ir.Kernel) -> None:
    totals = {ir.Space.LOCAL: 0, ir.Space.PRIVATE: 0}
    for buffer in ir.buffers(kernel):
        # Small arrays end up in registers.
        if buffer.space is ir.Space.LOCAL or 2 * SMALL < buffer.length < ir.UNSIZED:
            totals[buffer.space] += buffer.length * buffer.element.size
    for space, nbytes in totals.items():
        arrays.require_room(
            cx, space, nbytes, cx.localmem_at[-1] if space is ir.Space.LOCAL and cx.localmem_at else None
        )
