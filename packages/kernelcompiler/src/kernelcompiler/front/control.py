"""Run-time control flow: branches, scopes that can be left, and loops whose types are found by iteration."""

from collections.abc import Callable
from typing import Any, NoReturn

from .. import ir
from ..signature import Source
from . import choices, joins, static
from .context import (
    Context,
    Edge,
    Ended,
    Environment,
    Key,
    LoopFacts,
    NeedsDecision,
    NotStatic,
    Prune,
    ScopeEnd,
)
from .merge import Merge, Storage
from .values import Invalid, Maybe, PyValue, Tuple, now

_MAX_ATTEMPTS = 16


def usable(cx: Context, value: PyValue) -> PyValue:
    if isinstance(value, Maybe):
        cx.check(value.assigned, AttributeError, "this field has not been assigned")
        value = value.value
    if isinstance(value, Invalid):
        for node in ir.walk([value.join] if value.join else []):
            cx.builder.position = cx.builder.position or node.position  # A program's result has none.
            known = static.peek(cx, node.args[0]) if isinstance(node, ir.If) else None
            if known and not known.sources <= cx.deciding:
                raise NeedsDecision(known.sources)
        raise NotStatic(cx.error(value.message, value.hint))
    return value


def untaken(cx: Context) -> frozenset[Source]:
    """If this launch never comes to the code being compiled: the sources that keep it away."""
    for condition, side in cx.path:
        known = static.peek(cx, condition)
        if known and known.const.value != side:
            return known.sources
    return frozenset()


def _decided(cx: Context, condition: ir.Value) -> ir.Value:
    known = static.peek(cx, condition) if cx.deciding else None
    return ir.const(ir.BOOL, static.pin(cx, known)) if known and known.sources <= cx.deciding else condition


def leave(cx: Context, exit: ScopeEnd) -> NoReturn:
    exit.edges.append(Edge(cx.builder.block, cx.env, cx.builder.position))
    raise Ended


def _follow(
    cx: Context, block: ir.Block, env: Environment, run: Callable[[], Any], *test: tuple[ir.Value, bool]
) -> list[Edge]:
    """Compile one path into `block`. Gives the edge at its end, unless it has none."""
    position, path = cx.builder.position, cx.path
    cx.env, cx.path, edges = env, (*path, *test), []
    if cx.verdicts and test:
        env.update({key: choices.assuming(cx, value, *test[0]) for key, value in env.items()})
    try:
        with cx.builder.inside(block), cx.going_on():
            run()
            edges.append(Edge(block, cx.env, cx.builder.position))
    finally:
        cx.builder.position = position
    cx.path = path  # After an error, it stays where that was.
    return edges


def _join(cx: Context, node: ir.Node, edges: list[Edge], start: int, prune: Prune | None) -> None:
    if not edges:
        raise Ended
    for edge in edges if prune else ():
        prune(edge.env)  # type: ignore[misc]
    merge = Merge(cx, edges, start, cx.frame.birth if prune else start, node)
    merge.commit(None if isinstance(node, ir.If) else node)
    cx.env = merge.read([node])


def branch(
    cx: Context,
    condition: ir.Value,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    prune: Prune | None = None,
) -> None:
    if isinstance(condition := _decided(cx, condition), ir.Const):
        (then if condition.value else otherwise)()
        return
    start, env = now(), cx.env
    node = cx.builder.emit(ir.If(condition, [], []))
    edges = _follow(cx, node.blocks[0], dict(env), then, (condition, True))
    edges += _follow(cx, node.blocks[1], env, otherwise, (condition, False))
    if len(edges) == 1:  # The other path has ended, so this one just goes on.
        cx.path += ((condition, edges[0].block is node.blocks[0]),)
        cx.builder.block += edges[0].block
        edges[0].block.clear()
        cx.env = edges[0].env
    else:
        _join(cx, node, edges, start, prune)


def branch_value(
    cx: Context, condition: ir.Value, then: Callable[[], PyValue], otherwise: Callable[[], PyValue]
) -> PyValue:
    if isinstance(condition, ir.Const):
        return (then if condition.value else otherwise)()
    key = hidden_key()

    def setter(compute: Callable[[], PyValue]) -> Callable[[], None]:
        def run() -> None:
            value = compute()
            cx.env[key] = value

        return run

    branch(cx, condition, setter(then), setter(otherwise))
    return usable(cx, cx.env.pop(key))


def hidden_key() -> Key:
    """A variable that has no name."""
    return PyValue(), "<value>"


def choose(cx: Context, condition: ir.Value, then: PyValue, otherwise: PyValue) -> PyValue:
    """One of two values that both exist already, with no branch if they are numbers."""
    if isinstance(condition, ir.Const):
        return then if condition.value else otherwise
    if isinstance(then, Tuple) and isinstance(otherwise, Tuple):
        if (then.cls, len(then.items)) == (otherwise.cls, len(otherwise.items)):
            return Tuple(
                tuple(choose(cx, condition, *pair) for pair in zip(then.items, otherwise.items)), then.cls
            )
    number = joins.select(cx, lambda _: condition, [then, otherwise])
    return number or branch_value(cx, condition, lambda: then, lambda: otherwise)


def scope(cx: Context, run: Callable[[ScopeEnd], Any], prune: Prune | None = None) -> None:
    start, exit = now(), ScopeEnd()
    parent, node = cx.builder.block, cx.builder.emit(ir.Scope([]))
    cx.exits.append(exit)
    try:
        last = _follow(cx, node.blocks[0], cx.env, lambda: run(exit))
    finally:
        cx.exits.pop()
    edges = exit.edges + last
    if len(edges) == 1 and edges[0].block is node.blocks[0]:
        parent[-1:] = node.blocks[0]
        cx.env = edges[0].env
    else:
        _join(cx, node, edges, start, prune)


def checkpoint(cx: Context) -> Callable[[], None]:
    """Gives a function that forgets the jumps and assignments compiled since."""
    env, path, counts = dict(cx.env), cx.path, [len(exit.edges) for exit in cx.exits]

    def undo() -> None:
        cx.env, cx.path = dict(env), path
        for exit, count in zip(cx.exits, counts):
            del exit.edges[count:]

    return undo


def dry_run(cx: Context, run: Callable[[], PyValue]) -> PyValue | None:
    """The value that `run` would give, good only for its type. None if it always fails."""
    undo = checkpoint(cx)
    with cx.builder.inside([]):
        try:
            return run()
        except Ended:
            return None
        finally:
            undo()


def loop(cx: Context, node: ir.Loop | ir.For, body: Callable[[], Any], facts: LoopFacts) -> None:
    """Compile `body` into `node`, again and again until the variables at its head keep their types."""
    start, floor, storage = now(), cx.frame.birth, Storage()
    facts.prune(cx.env)
    entry = Edge([], dict(cx.env), cx.builder.position)
    head = Merge(cx, [entry], start, floor, node, storage, facts.assigned)
    undo = checkpoint(cx)
    for _ in range(_MAX_ATTEMPTS):
        undo()
        back = _iteration(cx, node, head, body)
        for edge in back:
            facts.prune(edge.env)
        merge = Merge(cx, [entry, *back], start, floor, node, storage, facts.assigned)
        if _settled(head, merge):
            break
        head = merge
    else:
        raise _unsettled(cx, head, Merge(cx, [entry], start, floor, node, storage, facts.assigned))
    merge.commit()
    cx.builder.block += entry.block
    cx.builder.emit(node)
    if isinstance(node, ir.Loop):
        raise Ended
    cx.env = merge.read([*entry.block, node])


def _iteration(cx: Context, node: ir.Node, head: Merge, body: Callable[[], Any]) -> list[Edge]:
    def run() -> None:
        cx.env = head.read()
        body()

    node.blocks = ([],)
    cx.loop_depth += 1
    try:
        return _follow(cx, node.blocks[0], {}, run)
    finally:
        cx.loop_depth -= 1


def _settled(head: Merge, merge: Merge) -> bool:
    if head.signature != merge.signature:
        return False
    settled = True
    for path, literals in head.literals.items():
        assumed = literals.summary() if literals.consulted else None
        literals.values += merge.literals[path].values
        settled &= not literals.consulted or assumed == literals.summary()
    return settled


def _unsettled(cx: Context, last: Merge, first: Merge) -> Exception:
    changed = {path[0][1] for path in last.signature if last.signature[path] != first.signature.get(path)}
    return NotStatic(
        cx.error(
            f"the type of one of these changes with every iteration: {', '.join(sorted(changed))}",
            "Give it its final type before the loop. If it is a small array that others share, .copy() it.",
        )
    )
