"""Joining the numbers that several paths bring, through variables or through a select."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeAlias

from .. import ir
from ..library.constants import is_exact
from . import arithmetic, control, convert, kinds, mixed, single
from .context import Context
from .kinds import Kind
from .literals import Literals, common_kind, constants_of, fits, name_of
from .values import Constant, Maybe, Number, PyValue, kind_of

Path: TypeAlias = tuple[Any, ...]
"""A variable's `Key`, and then the way to a part of its value."""
Computations: TypeAlias = dict[int, Callable[[], ir.Value]]

_MAX_CONSTANTS = 3
"""Of one type, that stay options of their own, so that whatever is computed from them is folded."""


class Join(Protocol):
    """Where paths meet. They are known by their numbers."""

    cx: Context
    is_loop: bool
    signature: dict[Path, Hashable]
    literals: dict[Path, Literals]

    def variable(self, path: Path, type: ir.Type, values: Computations) -> Callable[[], ir.Value]: ...

    def on(self, number: int) -> contextlib.AbstractContextManager[Any]:
        """Where code for one path goes."""

    def count(self, path: Path, constants: set[Hashable]) -> int:
        """How many constants have come here, in all attempts at a loop."""


class _Select:
    is_loop = False

    def __init__(self, cx: Context, is_below: Callable[[int], ir.Value]) -> None:
        self.cx, self.is_below = cx, is_below
        self.signature: dict[Path, Hashable] = {}
        self.literals: dict[Path, Literals] = {}

    def variable(self, path: Path, type: ir.Type, values: Computations) -> Callable[[], ir.Value]:
        def among(numbers: list[int]) -> ir.Value:
            if not (half := len(numbers) // 2):
                return values[numbers[0]]()
            low, high = among(numbers[:half]), among(numbers[half:])
            return self.cx.builder.select(self.is_below(numbers[half]), low, high)

        result = among(sorted(values))
        return lambda: result

    def on(self, number: int) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def count(self, path: Path, constants: set[Hashable]) -> int:
        return len(constants)


def select(cx: Context, is_below: Callable[[int], ir.Value], values: Sequence[PyValue]) -> Number | None:
    """One of some numbers, unless they have no common kind. `is_below(k)` tests for one of the first k."""
    kind = all(map(kind_of, values)) and common_kind(cx, values)
    if not kind:
        return None
    return plan(_Select(cx, is_below), (), dict(enumerate(values)), kind, cx.frame.has_one_type)()


def pick(cx: Context, options: Sequence[Maybe]) -> PyValue:
    """Whichever is assigned, of some options that have one kind."""
    result = options[-1].value
    for option in options[:-1]:
        if name_of(result) is None or name_of(result) != name_of(option.value):
            result = control.choose(cx, option.assigned, option.value, result)
    return result


def any_of(cx: Context, flags: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(cx.op, "or"), flags) if flags else ir.FALSE


def plan(
    join: Join, path: Path, incoming: dict[int, PyValue], kind: Kind, one_type: bool
) -> Callable[[], Number]:
    """Gives the function that reads the result. `kind` is the numbers' common one."""
    cx = join.cx
    if kind is kinds.SINGLE and any(single.needs_double(cx, x, is_compared=True) for x in incoming.values()):
        kind = kinds.FLOAT
    if one_type or all(own is kind for value in incoming.values() for own in mixed.kinds_of(value)):
        return _plain(join, path, incoming, kind, convert.for_store if kind is kinds.INT64 else convert.cast)
    if kind is kinds.INT64 and not all(_fits_int64(cx, value) for value in incoming.values()):
        kind = kinds.INT
    read_merged, found = _plain(join, path, incoming, kind), _sorted_out(join, path, incoming, kind)
    if all(own is kind for own, _ in found):
        return read_merged
    join.signature[(*path, "options")] = frozenset(found)

    def option(own: Kind, name: Hashable, by_path: dict[int, list[Maybe]]) -> Callable[[Number], Maybe]:
        flags = {n: [each.assigned for each in by_path.get(n, ())] for n in incoming}
        computations: Computations = {n: functools.partial(any_of, cx, flags[n]) for n in incoming}
        assigned = join.variable((*path, own, name, "assigned"), ir.BOOL, computations)
        if name is not None:
            return lambda _: Maybe(next(iter(by_path.values()))[0].value, assigned())
        if mixed.is_held(own, kind):
            return lambda number: Maybe(convert.cast(cx, number, own), assigned())
        picked = {}
        for number, options in by_path.items():
            with join.on(number):
                picked[number] = pick(cx, options)
        read = _plain(join, (*path, own), picked, own)
        return lambda _: Maybe(read(), assigned())

    readers = [option(*key, by_path) for key, by_path in found.items()]

    def read() -> Number:
        number = read_merged()
        return mixed.make(number, [read(number) for read in readers])

    return read


def _plain(
    join: Join, path: Path, incoming: dict[int, PyValue], kind: Kind, conversion: Any = None
) -> Callable[[], Number]:
    """A join in one type."""
    cx, values = join.cx, list(incoming.values())
    literals = Literals(values) if kind.weak and kind.sort != "b" else None
    if literals:
        join.literals[path] = literals

    def part(value: PyValue, which: int) -> ir.Value:
        return (conversion or convert.cast)(cx, value, kind).parts[which]

    reads = [
        join.variable((*path, k), kind.type, {n: functools.partial(part, v, k) for n, v in incoming.items()})
        for k in range(kind.width)
    ]
    join.signature[path] = kind
    is_carried = kind.sort == "f" and (join.is_loop or any(single.is_carried(cx, x) for x in values))

    def read() -> Number:
        number = Number(kind, tuple(read() for read in reads), literals)
        if is_carried:
            single.carry(cx, number)
        return number

    return read


def _fits_int64(cx: Context, value: PyValue) -> bool:
    if kind_of(value) is not kinds.INT:
        return kind_of(value) is not kinds.UINT64
    found = constants_of(value)
    return found is not None and all(fits(cx, constant, ir.I64) for constant in found)


def _sorted_out(
    join: Join, path: Path, incoming: dict[int, PyValue], kind: Kind
) -> dict[tuple[Kind, Hashable], dict[int, list[Maybe]]]:
    """The options of the result, by their kinds and names, each with what it is on some paths."""
    cx = join.cx
    by_kind: dict[Kind, list[tuple[int, Maybe]]] = {}
    for number, value in incoming.items():
        for option in mixed.options(value):
            option = Maybe(_as_constant(option.value), option.assigned)
            by_kind.setdefault(convert.require_kind(cx, option.value), []).append((number, option))
    for own in [own for own in by_kind if own is not kind] if kind in by_kind else ():
        if all(merges_into(cx, option.value, kind) for _, option in by_kind[own]):
            by_kind[kind] += by_kind.pop(own)
    found: dict[tuple[Kind, Hashable], dict[int, list[Maybe]]] = {}
    for own, entries in by_kind.items():
        names = [name_of(option.value) for _, option in entries]
        if None in names or join.count((*path, own), set(names)) > _MAX_CONSTANTS:
            names = [None] * len(names)
        for name, (number, option) in zip(names, entries):
            found.setdefault((own, name), {}).setdefault(number, []).append(option)
    return found


def _as_constant(value: PyValue) -> PyValue:
    """The constant that a Python number is known to be, or else itself."""
    if not isinstance(value, Number) or not value.kind.weak or value.kind is kinds.BOOL:
        return value
    if isinstance(value.value, ir.Const) and value.kind is kinds.FLOAT:
        return Constant(value.value.value)
    found = constants_of(value) or []
    return found[0] if len(set(map(name_of, found))) == 1 and kind_of(found[0]) is value.kind else value


def merges_into(cx: Context, value: PyValue, kind: Kind) -> bool:
    """Whether a Python float takes the type of a narrower one: if it is exact there, or the device's is."""
    own = convert.require_kind(cx, value)
    if own is kinds.SINGLE:
        return kind is kinds.FLOAT or kind.type is ir.F32
    if not kind.is_narrow_float or own.sort not in "fc":
        return False
    if own.weak and (found := constants_of(value)):
        verdicts = (arithmetic.fold(cx, is_exact, [each, Constant(kind.part.dtype)]) for each in found)
        if all(isinstance(verdict, Constant) and verdict.value for verdict in verdicts):
            return True
    return own.type is ir.F64 and isinstance(value, Number) and not cx.has_float64
