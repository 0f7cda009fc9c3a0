"""Joining the variables of several paths into one environment, through IR variables."""

import contextlib
import dataclasses
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from .. import ir
from ..signature import Pinned, same
from . import extents, joins, kinds, static, structs, times
from .context import Context, Edge, Ended, Environment, Frame, Key
from .joins import Path
from .literals import Literals, common_kind
from .relocate import Relocation
from .values import (
    SMALL,
    Array,
    Captured,
    Choice,
    Constant,
    Flat,
    Formatted,
    Invalid,
    Maybe,
    Number,
    Partial,
    Place,
    PyFunction,
    PyValue,
    Records,
    Span,
    Struct,
    Tuple,
    descendants,
    describe,
    is_none,
    kind_of,
    now,
)

_T = TypeVar("_T", bound=Hashable)
Reader: TypeAlias = Callable[[], PyValue]
Incoming: TypeAlias = dict[int, Any]
"""What each edge brings, by its number. An edge on which the variable is unassigned is left out."""

_birth = operator.attrgetter("birth")
_ALIASED = "it is one of several, depending on the path taken, and others may refer to it"


@dataclass
class Storage:
    """The IR variables and buffers of one join. A loop keeps them from one attempt to the next."""

    vars: dict[Hashable, ir.Var] = field(default_factory=dict)
    homes: dict[Hashable, ir.Buffer] = field(default_factory=dict)
    ranks: dict[Hashable, int] = field(default_factory=dict)
    constants: defaultdict[Hashable, set[Hashable]] = field(default_factory=lambda: defaultdict(set))

    def stays(self, path: Path, constant: ir.Const) -> bool:
        """Whether no attempt has had another constant there, as one that reverses an array does."""
        return self.count(path, {constant}) == 1

    def count(self, path: Path, constants: set[Hashable]) -> int:
        self.constants[path] |= constants
        return len(self.constants[path])

    def in_order(self, things: Iterable[_T]) -> list[_T]:
        """As they were first seen, so that attempts agree."""
        return sorted(things, key=lambda thing: self.ranks.setdefault(thing, len(self.ranks)))


class Merge:
    """The plan for one join. Making it emits nothing.

    `start` is when the branch or loop began. Only the environment can refer to what was born after `floor`.
    For a loop, the first edge is its entry, and `widened` are the variables that it is expected to assign.
    """

    def __init__(
        self,
        cx: Context,
        edges: Sequence[Edge],
        start: int,
        floor: int,
        node: ir.Node,
        storage: Storage | None = None,
        widened: Iterable[Key] = (),
    ) -> None:
        self.cx, self.edges, self.start, self.floor, self.node = cx, edges, start, floor, node
        self.is_loop, self.storage = storage is not None, storage or Storage()
        self.signature: dict[Path, Hashable] = {}
        """Two plans for a loop with equal signatures read the same values."""
        self.literals: dict[Path, Literals] = {}
        self._assignments: list[list[tuple[ir.Var, Callable[[], ir.Value]]]] = [[] for _ in edges]
        self._shared: dict[Hashable, tuple[Path, Reader]] = {}
        self._made: dict[Path, PyValue] = {}
        self._arrays: dict[Path, dict[int, Array]] = {}
        self._array_readers: dict[Path, Reader] = {}
        self._definition: Sequence[ir.Node] | None = None
        self.kept: Environment = {}
        self.readers: dict[Key, Reader] = {}
        self._plan_variables(set(widened))
        self.relocation = Relocation(self, self._arrays)
        for path, arrays in self._arrays.items():
            self._array_readers[path] = self._array(path, arrays)

    def commit(self, target: Any = None) -> None:
        """Make each edge assign the variables and then, unless it falls out of `target`, leave that."""
        builder, position = self.cx.builder, self.cx.builder.position
        for number, edge in enumerate(self.edges):
            with builder.inside(edge.block):
                builder.position = edge.position
                try:
                    self.relocation.emit(number)
                    for var, compute in self._assignments[number]:
                        builder.assign(var, compute())
                except Ended:
                    continue
                if target is not None and edge.block is not target.blocks[0]:
                    builder.emit(ir.Leave(target))
        builder.position = position

    def read(self, definition: Sequence[ir.Node] | None = None) -> Environment:
        """The environment after the join. `definition` is the finished code that leads up to it."""
        self._made, self._definition = {}, definition
        return self.kept | {key: read() for key, read in self.readers.items()}

    def _plan_variables(self, widened: set[Key]) -> None:
        envs = [edge.env for edge in self.edges]
        # Most variables are the same on every edge, and there may be thousands, so no loop here visits them.
        everything, changed = dict(envs[0]), set(widened)
        for env in envs[1:]:
            everything |= env
            changed.update(key for key, _ in envs[0].items() ^ env.items())
        self.kept = dict(envs[0])
        for key in changed:
            self.kept.pop(key, None)
        if max(map(_birth, self.kept.values()), default=0) >= self.start:
            changed.update(key for key, value in self.kept.items() if value.birth >= self.start)
            self.kept = {key: value for key, value in self.kept.items() if key not in changed}
        for key in filter(changed.__contains__, everything):
            values, (owner, name) = [env.get(key) for env in envs], key
            is_struct = isinstance(owner, Struct)
            if owner.birth > self.start and (is_struct or self.is_loop):
                continue
            if is_struct:
                values = [value or owner.fields.get(name) for value in values]
            incoming = {number: value for number, value in enumerate(values) if value}
            self.readers[key] = self._optional((key,), incoming, key in widened)

    def _optional(self, path: Path, incoming: Incoming, widen: bool) -> Reader:
        inner = {n: value.value if isinstance(value, Maybe) else value for n, value in incoming.items()}
        read = self._plan(path, inner, widen)
        if len(incoming) == len(self.edges) and not any(isinstance(v, Maybe) for v in incoming.values()):
            return read
        flags = {
            n: getattr(incoming[n], "assigned", ir.TRUE) if n in incoming else ir.FALSE
            for n in range(len(self.edges))
        }
        assigned = self.variable(
            (*path, "assigned"), ir.BOOL, {n: lambda flag=flag: flag for n, flag in flags.items()}
        )
        return lambda: Maybe(read(), assigned())

    def _plan(self, path: Path, incoming: Incoming, widen: bool) -> Reader:
        values = list(incoming.values())
        first = values[0]
        identical = all(_equivalent(value, first) for value in values)
        if identical and not (widen and self._widens(first)):
            lasting = first.birth < self.start or isinstance(first, Constant | Captured)
            if lasting or isinstance(first, PyFunction) and not first.defaults:
                # Each attempt at a loop makes its lambdas anew.
                return self._keep(path, first, None if lasting else _sort(first))
        if invalid := next((value for value in values if isinstance(value, Invalid)), None):
            return self._keep(path, invalid, "invalid")
        if all(map(kind_of, values)):
            return self._number(path, incoming)
        if choice := self._choice(path, incoming, widen):
            return choice
        if isinstance(first, Struct | Array):
            identical &= len(incoming) == len(self.edges)
            # Variables that hold one object on every path still do afterwards.
            identity = tuple((number, id(value)) for number, value in incoming.items())
            if identity in self._shared:
                self.signature[path], read = self._shared[identity]
                return read
            read = self._once(path, self._compound(path, incoming, widen, identical))
            self._shared[identity] = path, read
            return read
        return self._compound(path, incoming, widen, identical)

    def _choice(self, path: Path, incoming: Incoming, widen: bool) -> Reader | None:
        """Each sort of value is joined as a variable of its own, which only some paths assign."""
        found: dict[Hashable, Incoming] = {}
        for number, value in incoming.items():
            for option in value.options if isinstance(value, Choice) else [value]:
                found.setdefault(_sort(option), {})[number] = option
        if len(found) < 2 or not _can_alternate(set(found)):
            return None
        self.cx.could_choose = True
        if not self.cx.choosing:
            return None
        self.signature[path] = order = tuple(self.storage.in_order(found))
        reads: list[Any] = [self._optional((*path, sort), found[sort], widen) for sort in order]
        return lambda: Choice(tuple(read() for read in reads))

    def _widens(self, value: PyValue) -> bool:
        return isinstance(value, Tuple) or (kind_of(value) is not None and not _is_enum(value))

    def _keep(self, path: Path, value: PyValue, signature: Hashable = None) -> Reader:
        self.signature[path] = signature or (repr(value.value) if isinstance(value, Constant) else value)
        return lambda: value

    def _once(self, path: Path, read: Reader) -> Reader:
        return lambda: self._made.get(path) or self._made.setdefault(path, read())

    def conflict(self, path: Path, what: str, hint: str = "") -> Reader:
        owner, name = path[0]
        is_users = name.isidentifier() and not getattr(owner, "library", False)
        subject = f"`{name}`" if is_users else "this value"
        return self._keep(path, Invalid(f"{subject} {what}", hint, self.node), "invalid")

    def _mismatch(self, path: Path, values: Sequence[PyValue]) -> Reader:
        found = list(dict.fromkeys(map(describe, values)))
        what = (
            f"is {found[0]} on one path and {found[1]} on another" if found[1:] else "differs between paths"
        )
        return self.conflict(path, what, _way_out(values))

    def variable(self, path: Path, type: ir.Type, values: Incoming) -> Callable[[], ir.Value]:
        var = self.storage.vars.setdefault((path, type), ir.Var(type, path[0][1]))
        self.signature[path] = var
        for number, compute in values.items():
            self._assignments[number].append((var, compute))

        def read() -> ir.Value:
            value = self.cx.builder.read(var)
            if self._definition is not None:
                self.cx.definitions[value] = self._definition
            return value

        return read

    def _number(self, path: Path, incoming: Incoming) -> Reader:
        cx, owner = self.cx, path[0][0]
        one_type = (owner if isinstance(owner, Frame) else cx.frame).has_one_type
        kind = common_kind(cx, list(incoming.values()))
        if kind is None and times.among(*incoming.values()):
            return self._mismatch(path, list(incoming.values()))
        if kind is None:
            return self.conflict(path, "is np.uint64 on one path and signed on another", "Cast one of them.")
        return joins.plan(self, path, incoming, kind, one_type)

    def on(self, number: int) -> contextlib.AbstractContextManager[Any]:
        return self.cx.builder.inside(self.edges[number].block)

    def count(self, path: Path, constants: set[Hashable]) -> int:
        return self.storage.count(path, constants)

    def _compound(self, path: Path, incoming: Incoming, widen: bool, identical: bool) -> Reader:
        values = list(incoming.values())
        if all(isinstance(value, Array) for value in values):
            if len({(array.kind, len(array.shape)) for array in values}) > 1:
                return self._mismatch(path, values)
            self._arrays[path] = dict(incoming)
            return lambda: self._array_readers[path]()
        pieces = {n: _take_apart(self.cx, value, self.edges[n].env) for n, value in incoming.items()}
        tags = {piece and piece[0] for piece in pieces.values()}
        if len(tags) > 1 or None in tags:
            return self._mismatch(path, values)
        self.signature[path] = tag = tags.pop()
        count = len(next(iter(pieces.values()))[1])  # type: ignore[index]
        reads = [
            self._plan((*path, k), {n: p[1][k] for n, p in pieces.items() if p}, widen) for k in range(count)
        ]
        template = values[0]
        if isinstance(template, Struct):
            for number, struct in incoming.items():
                if not identical and self._is_shared(struct, number):
                    structs.freeze(struct, _ALIASED)
            template = next((struct for struct in values if struct.frozen), template)
            self.signature[path] = tag, template.frozen is None
        return lambda: _put_together(template, tag, [read() for read in reads])

    def _is_shared(self, struct: Struct, number: int) -> bool:
        """Whether anything but one variable may refer to it on this edge, and so notice that it is copied."""
        env = self.edges[number].env
        owners = [key[0] for key, value in env.items() for part in descendants(value) if part is struct]
        is_own = struct.birth > self.floor and not struct.viewed
        return not is_own or len(owners) != 1 or isinstance(owners[0], Struct)

    def _array(self, path: Path, arrays: dict[int, Array]) -> Reader:
        first = next(iter(arrays.values()))
        shape = [
            self._extent((*path, "extent", axis), {n: (a, a.shape[axis]) for n, a in arrays.items()})
            for axis in range(len(first.shape))
        ]
        found: dict[ir.Buffer, dict[int, tuple[Array, Place]]] = {}
        for number, array in arrays.items():
            for place in array.places:
                found.setdefault(place.buffer, {})[number] = array, place
        order = self.storage.in_order(found)
        places = [self._place((*path, buffer), buffer, found[buffer]) for buffer in order]
        selector: Callable[[], ir.Value | None] = lambda: None  # noqa: E731
        if len(order) > 1:
            choices = {n: lambda array=array: _renumber(self.cx, array, order) for n, array in arrays.items()}
            selector = self.variable((*path, "selector"), ir.I32, choices)
        const = next(filter(None, (array.const for array in arrays.values())), None)
        names = " or ".join(dict.fromkeys(part for a in arrays.values() for part in a.name.split(" or ")))
        self.signature[path] = first.kind, tuple(order), const is None
        return lambda: Array(
            names,
            first.kind,
            tuple(read() for read in shape),
            tuple(read() for read in places),
            selector(),
            const,
        )

    def _place(
        self, path: Path, buffer: ir.Buffer, found: dict[int, tuple[Array, Place]]
    ) -> Callable[[], Place]:
        rank = len(next(iter(found.values()))[1].strides)
        reads = [
            self._integer(
                (*path, k), {n: (array, (p.offset, *p.strides)[k]) for n, (array, p) in found.items()}
            )
            for k in range(rank + 1)
        ]
        return lambda: Place(buffer, reads[0](), tuple(read() for read in reads[1:]))

    def _pinned(self, value: ir.Value) -> ir.Value:
        """So that a row and a small array made from it are seen to have one shape."""
        example = self.cx.example
        if isinstance(value, ir.Param) and ("equals", value.source) in example.guards:
            return ir.const(value.type, example[value.source])
        return value

    def _extent(self, path: Path, found: dict[int, tuple[Array, ir.Value]]) -> Callable[[], ir.Value]:
        """Arrays of one length on every path still count as that long, and a bound on all still holds."""
        cx, read = self.cx, self._integer(path, found)
        if not isinstance(self.signature[path], ir.Var):
            return read
        known = static.common_length(cx, (extent for _, extent in found.values()))
        known = known if known and known.const.value <= SMALL else None
        limits = [extents.limit(cx, extent) for _, extent in found.values()]
        most = None if self.is_loop and len(set(limits)) > 1 else extents.largest(limits)
        self.signature[(*path, "nominal")] = known, most

        def read_nominal() -> ir.Value:
            extent = read()
            if known:
                cx.nominal_lengths[extent] = known
            if most is not None:
                cx.limits[extent] = most
            return extent

        return read_nominal

    def _integer(self, path: Path, found: dict[int, tuple[Array, ir.Value]]) -> Callable[[], ir.Value]:
        found = {n: (array, self._pinned(value)) for n, (array, value) in found.items()}
        first = next(iter(found.values()))[1]
        older = any(array.birth < self.start for array, _ in found.values())
        is_made = any(place.buffer.is_temporary for array, _ in found.values() for place in array.places)
        if (
            self.cx.is_program and (path, ir.I64) in self.storage.vars
        ):  # Or rotating arrays would never settle.
            is_same = False
        elif (is_made or self.cx.is_program) and ir.is_leaf(first):
            is_same = all(extents.same(self.cx, first, value) for _, value in found.values())
        else:
            is_same = all(value is first for _, value in found.values())
        if is_same and (older or ir.is_leaf(first)):
            if not isinstance(first, ir.Const) or self.storage.stays(path, first):
                self.signature[path] = first
                return lambda: first
        return self.variable(path, ir.I64, {n: lambda value=value: value for n, (_, value) in found.items()})


def _sort(value: PyValue) -> Any:
    """What a `Choice` has one option for."""
    match value:
        case Maybe():
            return _sort(value.value)
        case _ if is_none(value):
            return None
        case _ if kind_of(value):
            return Number
        case Constant():
            return value.value if type(value.value) is str else Pinned(value.value)
        case PyFunction():
            return value.definition, value.parent, value.host.origin
        case Formatted():
            return Formatted, value.template
        case Tuple() | Struct() | Span():
            return value.cls
    return type(value)


def _can_alternate(sorts: set[Hashable]) -> bool:
    """Anything can with None. Otherwise, data of two sorts is more likely a mistake; but sums start at 0."""
    sorts = sorts - {None}
    return len(sorts) == 1 or sorts == {Number, Array} or not sorts & {Number, Array, Records, tuple, list}


def _way_out(values: Sequence[PyValue]) -> str:
    """What to write in place of a variable that holds all these."""
    if any(isinstance(value, Array) for value in values):
        return "Give it one dtype and rank on all paths, as by starting from np.zeros(shape, dtype)."
    return "Give it one type on all paths, or use it within each."


def _is_enum(value: PyValue) -> bool:
    return isinstance(value, Constant) and type(value.value) not in (bool, int, float, complex)


def _equivalent(a: PyValue, b: PyValue) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return same(a.value, b.value)
    if isinstance(a, PyFunction) and isinstance(b, PyFunction) and not (a.defaults or b.defaults):
        return (a.definition, a.parent, a.host.origin) == (b.definition, b.parent, b.host.origin)
    return a is b


def _renumber(cx: Context, array: Array, order: list[ir.Buffer]) -> ir.Value:
    numbers = [order.index(place.buffer) for place in array.places]
    if array.selector is not None and numbers == list(range(len(numbers))):
        return array.selector
    result: ir.Value = ir.const(ir.I32, numbers[-1])
    for old, new in enumerate(numbers[:-1]):
        assert array.selector is not None
        result = cx.builder.select(cx.op("eq", array.selector, old), ir.const(ir.I32, new), result)
    return result


def _take_apart(cx: Context, value: PyValue, env: Environment) -> tuple[Hashable, Sequence[PyValue]] | None:
    """A tag that is equal for values of one structure, and the values inside."""
    match value:
        case Tuple() | Span():
            return (value.cls, len(value.items)), value.items
        case Records():
            return (value.dtype, value.ndim), value.items
        case Formatted():
            return _sort(value), [Number(kinds.strong(part.type.dtype), (part,)) for part in value.values]
        case Flat():
            return Flat, (value.array,)
        case Struct():
            fields = structs.fields(cx, value, env)
            return (value.cls, tuple(fields)), tuple(fields.values())
        case Partial():
            return (Partial, len(value.args), *value.keywords), (
                value.function,
                *value.args,
                *value.keywords.values(),
            )
        case PyFunction():
            return (value.definition, value.parent, value.host.origin), tuple(value.defaults.values())
    return None


def _put_together(template: PyValue, tag: Any, items: list[Any]) -> PyValue:
    match template:
        case Struct():
            return Struct(template.cls, dict(zip(tag[1], items)), frozen=template.frozen)
        case Formatted():
            return Formatted(template.template, tuple(item.value for item in items))
        case Flat():
            return Flat(items[0])
        case Partial():
            count = len(template.args) + 1
            return Partial(items[0], tuple(items[1:count]), dict(zip(template.keywords, items[count:])))
        case PyFunction():
            return PyFunction(
                template.definition, template.host, template.parent, dict(zip(template.defaults, items))
            )
    if isinstance(template, Records) and (
        invalid := next((i for i in items if isinstance(i, Invalid)), None)
    ):
        return invalid
    return dataclasses.replace(template, items=tuple(items), birth=now())  # type: ignore[call-arg]
