"""`reduce` and `mapreduce`: levels of short runs, so that rounding errors stay those of a tree."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import kernelinterface as ki

from .._kernel import kernel
from .columns import (
    Column,
    Shape,
    Template,
    allocate,
    assemble,
    convert,
    memory_order,
    parts_of,
    prepare,
    stored_type,
    template_of,
)
from .elementwise import delivered, identity, result_of, result_type, room_for, write
from .folding import (
    SYMMETRIC,
    arithmetic_ufunc,
    associative,
    is_among,
    needs_identity,
    on_python_ints,
    tree,
    widened,
)
from .lines import Lines, Runs, enough_items, lines_of
from .teams import teams_for

__kernel_library__ = "reduce"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_BATCH = 8
"""Values that an item loads together, and folds as a tree. Odd runs spread over a cache's sets."""
_LONGEST_RUN, _UPPER_RUN = 16 * _BATCH + 1, 4 * _BATCH + 1
_HOST_BYTES = 1 << 14


@ki.algorithm
def reduce(op: Callable[[Any, Any], Any], x: Any, axis: Any = None, init: Any = None, out: Any = None) -> Any:
    """Fold `x` along an axis, a tuple of them or all, in order, with an associative `op`.

    `init` comes first, once. A ufunc gives the type that its `reduce` does. With no axes left the result is
    on the host, as NumPy scalars. With `out`, which is then a 0-d array, it does not wait.
    """
    return mapreduce(identity, op, x, axis=axis, init=init, out=out)


@ki.algorithm
def mapreduce(
    f: Callable[..., Any],
    op: Callable[[Any, Any], Any],
    *arrays: Any,
    axis: Any = None,
    init: Any = None,
    out: Any = None,
) -> Any:
    """`reduce(op, map(f, *arrays), axis, init, out)`, without the array in between."""
    backend, columns, shape = prepare(*arrays)
    given = result_of(backend, f, columns)
    like = with_init(stored_type(given), init)
    final, wide = widened(associative(op, like), like)
    if type(given) is int and not isinstance(init, float | complex | np.generic):
        op = on_python_ints(op)
    if axis is init is out is None and type(final) is type(wide):
        if (total := total_with_host(backend, f, op, columns, shape, wide)) is not None:
            return total
    folded = reduce_columns(backend, f, op, columns, shape, axis, init, wide, out)
    return delivered(backend, out, narrowed(backend, folded, final, wide))


def total_with_host(
    backend: ki.Backend, f: Any, op: Any, columns: list[Column], shape: Shape, like: Any
) -> Any:
    """The fold of all values, if the host can take a GPU's last level: that is quicker than a launch."""
    ufunc = arithmetic_ufunc(op := associative(op, like))
    if not (ufunc and ki.is_number(like)) or backend.capabilities.serial_groups:
        return None
    axes = memory_order(next(column for column in columns if column.arrays()), shape, range(len(shape)))
    lines = lines_of(columns, shape, axes, like, f)
    teams = teams_for(backend, lines, commutes=True)
    if not (teams and 1 < teams.blocks <= _HOST_BYTES // like.itemsize):
        return None
    totals, start = lines.scratch(backend, teams.blocks), start_of(op, like, None, False)
    teams.fold(backend, totals, op, lines, None)
    on_host = backend.on_host(ki.to_numpy, totals.columns[0].parts[0])
    return backend.on_host(_last_level, ufunc, on_host, start and start()[0])


@np.errstate(all="ignore")
def _last_level(ufunc: np.ufunc, totals: Any, start: Any) -> Any:
    return ufunc.reduce(totals, dtype=totals.dtype, initial=start)


def narrowed(backend: ki.Backend, column: Column, final: Any, wide: Any) -> Column:
    """Results in the type of `final`, if they were computed in another."""
    if final is wide or all(a.dtype == b.dtype for a, b in zip(parts_of(final), parts_of(wide))):
        return column
    array, ndim = column.arrays()[0]
    result = allocate(backend, array.shape[:ndim], final)
    write(backend, result, identity, [column], array.shape[:ndim])
    return result


def reduce_columns(
    backend: ki.Backend,
    f: Any,
    op: Any,
    columns: list[Column],
    shape: Shape,
    axis: Any,
    init: Any,
    like: Any = None,
    out: Any = None,
) -> Column:
    """Values are converted to the type of `like`, by default that of `f`'s results, and `init` is too."""
    axes = sorted(normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape)))
    kept = tuple(extent for k, extent in enumerate(shape) if k not in axes)
    is_empty = any(shape[k] == 0 for k in axes)
    like = result_type(backend, f, columns) if like is None else like
    op = associative(op, like)
    like, commutes = folded_type(backend, op, like)
    start = start_of(op, like, init, is_empty)
    if start is None and is_empty:
        raise ValueError("cannot reduce an empty array without init")
    result = room_for(backend, out, like, kept, f, op, columns)
    if is_empty and start:
        write(backend, result, lambda: start()[0], [], kept)
    elif 0 not in kept:
        if commutes:
            axes = memory_order(next(column for column in columns if column.arrays()), shape, axes)
        ones = tuple(1 if k in axes else extent for k, extent in enumerate(shape))
        target = result.view(lambda array, ndim: array.reshape(ones + array.shape[ndim:]))
        lines = lines_of(columns, shape, axes, like, f)
        _fold_lines(backend, op, lines, lines_of([target], ones, axes, like), start, commutes)
    return result


def with_init(like: Any, init: Any) -> Any:
    """`like`, in the type that NumPy gives it beside `init`."""
    if init is None:
        return like
    pairs = _paired(like, init)
    return assemble(
        like, [a if a.dtype.names else np.zeros(a.shape, np.result_type(a, b))[()] for a, b in pairs]
    )


def start_of(op: Any, like: Any, init: Any, is_empty: bool) -> Template | None:
    """What a fold starts from, if not from its first value."""
    if init is None and (is_empty or needs_identity(op, like)) and getattr(op, "identity", None) is not None:
        init = np.asarray(op.identity).astype(like.dtype)[()]
    return None if init is None else template_of(_converted(init, like))


def _converted(init: Any, like: Any) -> Any:
    if type(init) is type(like) and ki.is_number(like):
        return init
    return assemble(
        like, [np.broadcast_to(np.array(b, a.dtype), a.shape).copy()[()] for a, b in _paired(like, init)]
    )


def _paired(like: Any, init: Any) -> list[tuple[Any, Any]]:
    parts, given = parts_of(like), (init,) if isinstance(like, np.void) else parts_of(init)
    if len(parts) != len(given):
        raise TypeError(f"init must be a value like those that are folded, such as {like!r}, not {init!r}")
    return list(zip(parts, given))


def folded_type(backend: ki.Backend, op: Any, like: Any) -> tuple[Any, bool]:
    """The type that values take as `op` folds them, and whether their order is of no account."""
    is_number = isinstance(like, np.generic)
    folded, commutes = backend.result_of(_fold_unknown, (op, template_of(like), 2))
    folded = stored_type(folded)
    if type(folded) is not type(like) or not is_number:
        _require_alike(folded, like)
    return folded, commutes or (is_number and is_among(op, SYMMETRIC))


def _require_alike(folded: Any, like: Any) -> None:
    if sum(part.size for part in parts_of(folded)) != sum(part.size for part in parts_of(like)):
        raise TypeError(f"op must give a value with the same parts as those that it takes, such as {like!r}")


def _fold_unknown(op: Any, template: Template, count: int) -> tuple[Any, bool]:
    total = convert(template, template()[0])
    for _ in range(count):
        total = op(total, total)
    return total, ki.commutes(op, total)


def _fold_lines(
    backend: ki.Backend, op: Any, lines: Lines, target: Lines, start: Template | None, commutes: bool
) -> None:
    is_first = True
    while True:
        plan = teams_for(backend, lines, commutes) or (
            first_runs(backend, lines) if is_first else Runs(-(-lines.length // _UPPER_RUN), _UPPER_RUN)
        )
        is_last = plan.blocks == 1
        totals, first = (target, start) if is_last else (lines.scratch(backend, plan.blocks), None)
        if isinstance(plan, Runs):
            _fold(backend)(totals, op, lines, plan, first, ndrange=plan.ndrange(lines))
        else:
            plan.fold(backend, totals, op, lines, first)
        if is_last:
            return
        lines, is_first = totals, False


def first_runs(backend: ki.Backend, lines: Lines) -> Runs:
    length, side_by_side = lines.length, math.prod(lines.inner) >= 2 * _BATCH
    batches = max(lines.count * length // enough_items(backend) // _BATCH, 1)
    size = min(batches * _BATCH + 1, _LONGEST_RUN)
    # Totals that are far wider than the values need long runs, or they would outweigh the input.
    shortest = max(-(-lines.widening() // _BATCH), 1) * _BATCH + 1
    size = max(size, shortest)
    if length <= max(2 * _LONGEST_RUN if backend.capabilities.serial_groups else _UPPER_RUN, shortest):
        return Runs(1, length)
    if (
        not side_by_side
    ):  # Neighbouring items are a run apart in memory, which a GPU bears only if runs are short.
        size = max(min(size, _UPPER_RUN), shortest) if backend.capabilities.serial_groups else shortest
    return Runs(-(-length // size), size)


def fold_runs(backend: ki.Backend, op: Any, lines: Lines, runs: Runs) -> Lines:
    """Shorter lines, of each item's total."""
    totals = lines.scratch(backend, runs.blocks)
    _fold(backend)(totals, op, lines, runs, None, ndrange=runs.ndrange(lines))
    return totals


@kernel
def _fold(target: Lines, op: Any, lines: Lines, runs: Runs, start: Template | None) -> None:
    outer, block, inner = runs.locate(lines)
    base = block * runs.size
    room = min(lines.length - base, runs.size)
    total = convert(lines.template, lines.template()[0])
    for k in range(room // _BATCH):
        batch = [lines.get(outer, base + k * _BATCH + offset, inner) for offset in range(_BATCH)]
        value = tree(lambda a, b: lines.fold(op, a, b), batch)
        total = lines.fold(op, total, value) if k else value
    for offset in range(room // _BATCH * _BATCH, room):
        value = lines.get(outer, base + offset, inner)
        total = lines.fold(op, total, value) if offset else value
    if start is not None:
        total = lines.fold(op, convert(start, start()[0]), total)
    target.put(outer, block, inner, total)
