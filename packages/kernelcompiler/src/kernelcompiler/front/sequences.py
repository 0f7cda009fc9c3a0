"""Iteration: over tuples, ranges, arrays and generators, in a loop or unrolled."""

import ast
import contextlib
import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from .. import ir
from . import (
    arrays,
    calls,
    choices,
    control,
    convert,
    expressions,
    host,
    indexing,
    ints,
    names,
    ranges,
    single,
    small,
    statements,
    static,
    structs,
    subscripts,
)
from .context import Context, Frame, LoopFacts, NotStatic
from .scopes import loaded_names, stored_names
from .values import (
    NONE,
    Array,
    Constant,
    Flat,
    GenExpr,
    Items,
    PyValue,
    Records,
    Span,
    Tuple,
    describe,
    i64,
    integer,
    now,
    tuple_of,
)

Body: TypeAlias = Callable[[PyValue], None]
Comprehension: TypeAlias = ast.GeneratorExp | ast.ListComp
_Route: TypeAlias = tuple[int, ...]
"""The position of an item in each clause of a comprehension."""

MAX_UNROLL = 4096
"""Of nested unrolled loops together."""
_MAX_RETRY_UNROLL = 64
_MAX_GENERATOR_UNROLL = 8
_LAZY = "A loop may have any length, and so may a generator in sum, min, max, any or all: drop the [ ]."


def indexed(cx: Context, value: PyValue) -> Items:
    """Any iterable, as a length and a way to get each item."""
    match value := choices.present(cx, value, arrays=True):
        case Items():
            if value.once:
                _consume(cx, value)
            return value
        case Array() | Records() if value.shape:
            return Items(
                value.shape[0], lambda k: indexing.element(cx, value, [convert.index(cx, k)]), (value,)
            )
        case Flat(array=array):
            get = lambda k: indexing.element(cx, indexing.flat_view(cx, array, convert.index(cx, k)), [])  # noqa: E731
            return Items(arrays.size_of(cx, array.shape), get, (value,))
        case Span() if value.cls is range:
            return ranges.items(cx, value)
        case Tuple() if not structs.user_method(cx, value, "__iter__"):
            return _unrolled(cx, Tuple(value.items))  # Iteration does not call a subclass's `__getitem__`.
        case Records():
            return _unrolled(cx, tuple_of(indexing.element(cx, item, []) for item in value.items))
        case GenExpr(node=ast.GeneratorExp(generators=[ast.comprehension(ifs=[])])):
            return _lazy(cx, value)
        case GenExpr():
            return _filtered(cx, value)
        case Constant(value=str() | frozenset() | enum.EnumType() as thing):
            with _unrolling(cx, len(thing)):
                return _unrolled(cx, tuple_of(host.lift(cx, item) for item in thing))
    if method := structs.user_method(cx, value, "__iter__"):
        return indexed(cx, calls.call(cx, method, []))
    raise cx.error(f"cannot iterate over {describe(value)}", "Loop over a range, a tuple or an array.")


def _unrolled(cx: Context, value: Tuple) -> Items:
    return Items(i64(len(value.items)), lambda k: subscripts.get(cx, value, k), (value,), len(value.items))


def _lazy(cx: Context, generator: GenExpr) -> Items:
    """Each item is computed when its turn comes, and so sees what the loop has done by then."""
    _consume(cx, generator)
    inner = indexed(cx, generator.first)
    if (known := static.peek(cx, inner.length)) and known.const.value <= _MAX_RETRY_UNROLL:
        inner = unroll(cx, inner)

    def get(position: PyValue) -> PyValue:
        return comprehend(cx, generator.node, generator.frame, Tuple((inner.get(position),)))[0]

    return Items(inner.length, get, (generator,), inner.unrolled, once=True)


def _consume(cx: Context, iterator: Items | GenExpr) -> None:
    """A loop that uses it again sees the mark on its second attempt."""
    if (iterator, "<used>") in cx.env:
        raise cx.error("this iterator has been used already", "Make a tuple of it first, and index that.")
    cx.env[iterator, "<used>"] = NONE


@contextlib.contextmanager
def _unrolling(cx: Context, count: int) -> Iterator[None]:
    outer = cx.unrolling
    if outer * count > MAX_UNROLL:
        message = f"this would unroll to {outer * count} copies, and the limit is {MAX_UNROLL}"
        raise cx.error(message, "Write an ordinary for loop.")
    cx.unrolling *= max(count, 1)
    try:
        yield
    finally:
        cx.unrolling = outer


def unroll(cx: Context, sequence: Items) -> Items:
    count = max(static.constant(cx, sequence.length, "the length of this sequence", _LAZY), 0)
    return dataclasses.replace(sequence, length=i64(count), unrolled=count, once=False, birth=now())


def items(cx: Context, value: PyValue) -> Sequence[PyValue]:
    """All the items, of which there must be a number known at launch."""
    if isinstance(value, Tuple) and not structs.user_method(cx, value, "__iter__"):
        return value.items
    if isinstance(value, GenExpr):
        _consume(cx, value)
        return comprehend(cx, value.node, value.frame, value.first)
    sequence = unroll(cx, indexed(cx, value))
    with _unrolling(cx, sequence.unrolled or 0):
        return [sequence.get(Constant(k)) for k in range(sequence.unrolled or 0)]


def exactly(cx: Context, value: PyValue, count: int) -> Sequence[PyValue]:
    """The items of something that is unpacked into `count` targets. A run-time length is checked then."""
    if not isinstance(value, Array | Records) or not value.shape:
        return items(cx, value)
    sequence = indexed(cx, value)
    if isinstance(value, Array) and static.peek(cx, sequence.length):
        small.try_shape(cx, value)
    message = "cannot unpack ", sequence.length, f" values into {count} targets"
    cx.check(cx.op("eq", sequence.length, count), ValueError, *message)
    return [sequence.get(Constant(k)) for k in range(count)]


def _comprehension_frame(cx: Context, node: Comprehension, parent: Frame) -> Frame:
    targets = frozenset(stored_names(*(clause.target for clause in node.generators)))
    return dataclasses.replace(
        parent, names=targets, parent=parent, depth=cx.frame.depth + 1, loops=[], birth=now()
    )


def comprehend(cx: Context, node: Comprehension, parent: Frame, first: PyValue) -> list[PyValue]:
    frame, results = _comprehension_frame(cx, node, parent), []
    with cx.entering(frame):
        _clauses(cx, node, first, lambda _: results.append(expressions.evaluate(cx, node.elt)))
    calls.close(cx, frame, tuple_of(results), frame.names)
    return results


def _clauses(
    cx: Context, node: Comprehension, iterable: PyValue, visit: Callable[[_Route], None], route: _Route = ()
) -> None:
    """Assign the targets of each item in turn, and visit those that pass."""
    clause, *inner = node.generators[len(route) :]
    found = items(cx, iterable)
    with _unrolling(cx, len(found)):
        for position, item in enumerate(found):
            if not _passes(cx, clause, item):
                continue
            if inner:
                _clauses(cx, node, expressions.evaluate(cx, inner[0].iter), visit, (*route, position))
            else:
                visit((*route, position))


def _passes(cx: Context, clause: ast.comprehension, item: PyValue) -> bool:
    cx.step()
    statements.assign(cx, clause.target, item)
    tests = (expressions.condition(cx, test) for test in clause.ifs)
    return all(static.constant(cx, test, "a comprehension's condition", _LAZY) for test in tests)


def _filtered(cx: Context, generator: GenExpr) -> Items:
    """As `_lazy`, with an `if` or a second `for`. A dry run finds which items there are."""
    _consume(cx, generator)
    node, outer = generator.node, unroll(cx, indexed(cx, generator.first))
    frame, routes = _comprehension_frame(cx, node, generator.frame), list[_Route]()
    deciding = [test for clause in node.generators for test in clause.ifs]
    deciding += [clause.iter for clause in node.generators[1:]]
    last: _Route = ()

    def find_routes() -> PyValue:
        _clauses(cx, node, outer, routes.append)
        return NONE

    def get(position: PyValue) -> PyValue:
        nonlocal last
        route = routes[static.to_int(cx, position, "the position in a generator")]
        if changed := [key[1] for key, value in before.items() if cx.env.get(key) is not value]:
            message = f"`{changed[0]}` changes while it decides which items a generator has"
            raise cx.error(message, "Loop over the generator itself, without zip or enumerate.")
        with cx.entering(frame):
            for level, clause in enumerate(node.generators):
                is_assigned = all((frame, name) in cx.env for name in stored_names(clause.target))
                if not (is_assigned and last < route and last[: level + 1] == route[: level + 1]):
                    inner = unroll(cx, indexed(cx, expressions.evaluate(cx, clause.iter))) if level else outer
                    _passes(cx, clause, inner.get(Constant(route[level])))
            last = route
            return expressions.evaluate(cx, node.elt)

    with cx.entering(frame):
        used = loaded_names(*deciding) - frame.names - stored_names(*deciding)
        before = {key: cx.env.get(key) for key in names.keys(cx, used)}
        if not control.dry_run(cx, find_routes):
            find_routes()  # It fails.
    return Items(i64(len(routes)), get, (generator,), len(routes), once=True)


def for_each(cx: Context, iterable: PyValue, body: Body, facts: LoopFacts, unroll_up_to: int = 0) -> None:
    """Run `body` on each item."""
    if isinstance(iterable, GenExpr):
        return _generate(cx, iterable, body, facts)
    if isinstance(iterable, Span) and iterable.cls is range:
        start, stop, step = ranges.bounds_of_loop(cx, iterable)
        if isinstance(step, ir.Const) and step.value == 1:
            sequence = Items(stop, lambda index: index, ())
        else:
            start, sequence = i64(0), ranges.items(cx, iterable, for_loop=True)
    else:
        start, sequence = i64(0), indexed(cx, iterable)
    # Whatever it refers to must be seen to be in use, or it might be moved.
    key = control.hidden_key()
    cx.env[key] = iterable
    count = ints.exact(cx, "sub", sequence.length, start)
    if sequence.unrolled is not None:
        _run_unrolled(cx, sequence, range(sequence.unrolled), body, facts)
    elif isinstance(start, ir.Const) and isinstance(count, ir.Const) and count.value <= unroll_up_to:
        _run_unrolled(cx, sequence, range(start.value, start.value + count.value), body, facts)
    else:
        _run_loop(cx, sequence, start, body, facts)
    cx.env.pop(key, None)


def _run_loop(cx: Context, sequence: Items, start: ir.Value, body: Body, facts: LoopFacts) -> None:
    node, undo = ir.For(start, sequence.length, []), control.checkpoint(cx)
    try:
        control.loop(cx, node, lambda: body(sequence.get(integer(node))), facts)
    except NotStatic:  # The body may be sound for each value of the index by itself.
        first, last = static.peek(cx, start), static.peek(cx, sequence.length)
        if not (first and last) or last.const.value - first.const.value > _MAX_RETRY_UNROLL:
            raise
        undo()
        positions = range(static.pin(cx, first), static.pin(cx, last))
        _run_unrolled(cx, dataclasses.replace(sequence, length=last.const), positions, body, facts)


def _run_unrolled(cx: Context, sequence: Items, positions: range, body: Body, facts: LoopFacts) -> None:
    carried = [key for key in facts.assigned if not key[0].library]
    with _unrolling(cx, len(positions)):
        for position in positions:
            cx.step()
            for key in carried if position != positions[0] else ():
                single.carry(cx, cx.env.get(key, NONE))
            run = lambda k=position: body(sequence.get(Constant(k)))  # noqa: E731
            control.branch(cx, cx.op("lt", i64(position), sequence.length), run, lambda: None)


def _generate(cx: Context, generator: GenExpr, body: Body, facts: LoopFacts) -> None:
    """The generator's loops, around the consumer's body."""
    _consume(cx, generator)
    node, consumer, position = generator.node, cx.frame, cx.builder.position
    frame = _comprehension_frame(cx, node, generator.frame)

    def clause(level: int, iterable: PyValue) -> None:
        targets = stored_names(node.generators[level].target)

        def visit(item: PyValue) -> None:
            statements.assign(cx, node.generators[level].target, item)
            passes(level, node.generators[level].ifs)
            for name in targets:
                cx.env.pop((frame, name), None)

        for_each(cx, iterable, visit, facts, _MAX_GENERATOR_UNROLL)

    def passes(level: int, tests: list[ast.expr]) -> None:
        if tests:
            control.branch(
                cx, expressions.condition(cx, tests[0]), lambda: passes(level, tests[1:]), lambda: None
            )
        elif level + 1 < len(node.generators):
            clause(level + 1, expressions.evaluate(cx, node.generators[level + 1].iter))
        else:
            item = expressions.evaluate(cx, node.elt)
            with cx.entering(consumer):
                cx.builder.position = position
                body(item)

    with cx.entering(frame):
        clause(0, generator.first)
