"""Statements. Syntax that has no function here is refused."""

import ast
import functools
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from .. import ir
from ..recovery.syntax import all_nodes
from . import (
    attributes,
    calls,
    choices,
    control,
    expressions,
    gathers,
    host,
    indexing,
    masked,
    names,
    operators,
    patterns,
    row_updates,
    sequences,
    static,
    subscripts,
    text,
    updates,
)
from .context import Context, LoopFacts, ScopeEnd
from .scopes import LoopNode, jumps, stored_names
from .values import NONE, Array, Constant, PyValue, Records, Tuple, describe, tuple_of

_MAX_NESTED_ARMS = 24
_REFUSED: dict[type, tuple[str, str]] = {
    **dict.fromkeys(
        (ast.Try, ast.TryStar), ("try", "Test the condition with `if`; the host can catch errors.")
    ),
    ast.With: ("with", "Write the statements without it."),
    ast.ClassDef: ("a class definition", "Define the dataclass outside the kernel."),
}


def block(cx: Context, body: Sequence[ast.stmt]) -> None:
    for node in body:
        cx.locate(node)
        cx.step()
        handler = _HANDLERS.get(type(node))
        if handler is None:
            what, hint = _REFUSED.get(type(node), (f"this statement ({type(node).__name__})", ""))
            raise cx.error(f"{what} cannot be used in a kernel", hint)
        if not isinstance(node, ast.While):
            trace(cx, node)
        handler(cx, node)


def trace(cx: Context, node: ast.stmt | ast.pattern) -> None:
    cx.locate(node)  # type: ignore[arg-type]
    if cx.tracing and not cx.frame.library:
        text.trace(cx)


def assign(cx: Context, target: ast.expr, value: PyValue) -> None:
    position = cx.builder.position
    cx.locate(target)
    match target:
        case ast.Name():
            names.store(cx, target.id, value)
        case ast.Subscript():
            subscripts.put(
                cx, expressions.evaluate(cx, target.value), expressions.evaluate(cx, target.slice), value
            )
        case ast.Attribute():
            attributes.put(cx, expressions.evaluate(cx, target.value), target.attr, value)
        case ast.Tuple() | ast.List():
            value = choices.present(cx, value, arrays=True)
            starred = any(isinstance(part, ast.Starred) for part in target.elts)
            items = sequences.items(cx, value) if starred else sequences.exactly(cx, value, len(target.elts))
            _unpack(cx, target.elts, items)
    cx.builder.position = position


def _unpack(cx: Context, targets: list[ast.expr], items: Sequence[PyValue]) -> None:
    stars = [k for k, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if len(items) < len(targets) - 1 if stars else len(items) != len(targets):
        raise cx.error(
            f"cannot unpack {len(items)} values into {len(targets)} targets",
            "Give one target for each, or take the rest with *.",
        )
    if stars:
        end = len(items) - (len(targets) - stars[0] - 1)
        items = [*items[: stars[0]], tuple_of(items[stars[0] : end], list), *items[end:]]
    for target, item in zip(targets, items):
        assign(cx, target.value if isinstance(target, ast.Starred) else target, item)


def _import(cx: Context, node: ast.Import | ast.ImportFrom) -> None:
    """In a program, of a module that has been imported, so that no code of it would run."""
    for alias in node.names:
        name = alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        if not (cx.is_program and name in sys.modules):
            where = "for the first time in a program" if cx.is_program else "in a kernel"
            raise cx.error(f"import cannot be used {where}", "Import it at the top of the module.")
        if isinstance(node, ast.ImportFrom):
            value = attributes.get(cx, host.lift(cx, sys.modules[name]), alias.name)
        else:
            value = host.lift(cx, sys.modules[name if alias.asname else name.partition(".")[0]])
        names.store(cx, alias.asname or alias.name.partition(".")[0], value)


def _assign(cx: Context, node: ast.Assign | ast.AnnAssign) -> None:
    if not node.value:
        return
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    if len(targets) == 1 and isinstance(targets[0], ast.Subscript | ast.Attribute):
        if masked.assign(cx, targets[0], node.value):
            return
        if way := _way_to(targets[0], node.value):
            return _assign_update(cx, targets[0], node.value, way)
    value = expressions.evaluate(cx, node.value)
    for target in targets:
        assign(cx, target, value)


def _assign_update(
    cx: Context, target: ast.Subscript | ast.Attribute, node: ast.expr, way: set[ast.expr]
) -> None:
    undo = control.checkpoint(cx)
    with updates.marking(cx) as update:
        value = _evaluate_along(cx, node, way, update)
        with update.part():
            assign(cx, target, value)
        if not (isinstance(value, Array) and isinstance(target, ast.Subscript) and update.is_quiet()):
            return
        if not row_updates.applies(cx, target, node, update.has_loops()):
            return
        update.nodes.clear()
    undo()
    row_updates.assign(cx, target, node)


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.Call) and not node.keywords and ast.Starred not in map(type, node.args):
        return [node.func, *node.args]
    return []


def _way_to(target: ast.expr, node: ast.expr) -> set[ast.expr]:
    """In a value such as `max(a[k] + u, v)`, the parts that may read `target`, and the operations on them."""
    if operands := _operands(node):
        inner = {part for operand in operands for part in _way_to(target, operand)}
        return inner and {node, *inner}
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    reads = (part.value for part in all_nodes(node) if isinstance(part, ast.Subscript | ast.Attribute))
    return {node} if any(_are_alike(owner, target) for owner in reads) else set()


def _are_alike(a: ast.expr, b: ast.expr) -> bool:
    return type(a) is type(b) and (a.id == b.id if isinstance(a, ast.Name) else ast.dump(a) == ast.dump(b))  # type: ignore[attr-defined]


def _evaluate_along(cx: Context, node: ast.expr, way: set[ast.expr], update: "updates.Update") -> PyValue:
    if node not in way:
        return expressions.evaluate(cx, node)
    values, position = (
        [_evaluate_along(cx, part, way, update) for part in _operands(node)],
        cx.builder.position,
    )
    with update.part():
        cx.locate(node)
        if isinstance(node, ast.BinOp):
            value = expressions.binary(cx, node, *values)
        else:
            value = calls.call(cx, values[0], values[1:]) if values else expressions.evaluate(cx, node)
    cx.builder.position = position
    return value


def _augmented(cx: Context, node: ast.AugAssign) -> None:
    target = node.target
    if isinstance(target, ast.Name):
        old = names.load(cx, target.id)
        return names.store(
            cx, target.id, expressions.binary(cx, node, old, expressions.evaluate(cx, node.value))
        )
    if masked.assign(cx, target, node.value, node.op):
        return
    owner = expressions.evaluate(cx, target.value)
    if isinstance(target, ast.Attribute):
        return _update(cx, node, attributes, owner, target.attr)
    key = expressions.evaluate(cx, target.slice)
    if isinstance(owner, Array) and gathers.is_advanced(key):
        operand, name = expressions.evaluate(cx, node.value), expressions.OPERATORS[type(node.op)]
        return gathers.update(cx, owner, key, [operand], operators.combiner(cx, name, owner))
    if isinstance(owner, Array | Records):
        owner, is_element = indexing.select(cx, owner, choices.present(cx, key, deep=True))
        key = Tuple(()) if is_element else Constant(...)
    _update(cx, node, subscripts, owner, key)


def _update(cx: Context, node: ast.AugAssign, access: ModuleType, owner: PyValue, key: PyValue | str) -> None:
    """`access` has the `get` and `put` that take such a key."""
    with updates.marking(cx) as update:
        with update.part():
            old = access.get(cx, owner, key)
        operand = expressions.evaluate(cx, node.value)
        with update.part():
            new = expressions.binary(cx, node, old, operand)
            if new is not old or not isinstance(old, Array):  # An array has been changed in place.
                access.put(cx, owner, key, new)


def _if(cx: Context, node: ast.If) -> None:
    if len(arms := _arms(node)) > _MAX_NESTED_ARMS:
        return _long_chain(cx, arms)
    test = expressions.condition(cx, node.test)
    if isinstance(test, ir.Const):
        return block(cx, node.body if test.value else node.orelse)
    prune = names.pruner(cx, cx.frame.definition.liveness.after[node])
    control.branch(cx, test, lambda: block(cx, node.body), lambda: block(cx, node.orelse), prune)


def _arms(node: ast.If) -> list[ast.If]:
    arms = [node]
    while len(rest := arms[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        arms.append(rest[0])
    return arms


def _long_chain(cx: Context, arms: list[ast.If]) -> None:
    """Each `elif` follows the last and leaves one scope, since passes are quadratic in the depth."""

    def run(end: ScopeEnd) -> None:
        def take(arm: ast.If) -> None:
            block(cx, arm.body)
            control.leave(cx, end)

        for arm in arms:
            if arm is not arms[0]:
                trace(cx, arm)
            test = expressions.condition(cx, arm.test)
            control.branch(cx, test, functools.partial(take, arm), lambda: None)
        block(cx, arms[-1].orelse)

    control.scope(cx, run, names.pruner(cx, cx.frame.definition.liveness.after[arms[0]]))


def _facts(cx: Context, node: LoopNode) -> LoopFacts:
    assigned = stored_names(node.target if isinstance(node, ast.For) else node.test, *node.body)
    return LoopFacts(names.keys(cx, assigned), names.pruner(cx, cx.frame.definition.liveness.head[node]))


def _loop_body(cx: Context, node: LoopNode, end: ScopeEnd | None, facts: LoopFacts) -> None:
    loops = cx.frame.loops

    def run(again: ScopeEnd | None) -> None:
        loops.append((end, again))
        try:
            block(cx, node.body)
        finally:
            loops.pop()

    if jumps(node, ast.Continue):
        control.scope(cx, run, facts.prune)
    else:
        run(None)


def _breakable(cx: Context, node: LoopNode, run: Callable[[Any], None], always: bool = False) -> None:
    if always or jumps(node, ast.Break):
        control.scope(cx, run, names.pruner(cx, cx.frame.definition.liveness.after[node]))
    else:
        run(None)


def _for(cx: Context, node: ast.For) -> None:
    iterable, facts = expressions.evaluate(cx, node.iter), _facts(cx, node)

    def run(end: ScopeEnd | None) -> None:
        def body(item: PyValue) -> None:
            assign(cx, node.target, item)
            _loop_body(cx, node, end, facts)
            trace(cx, node)

        sequences.for_each(cx, iterable, body, facts)
        block(cx, node.orelse)

    _breakable(cx, node, run)


def _while(cx: Context, node: ast.While) -> None:
    facts = _facts(cx, node)

    def repeat(end: ScopeEnd, done: ScopeEnd) -> None:
        def body() -> None:
            trace(cx, node)
            control.branch(
                cx,
                cx.op("not", expressions.condition(cx, node.test)),
                lambda: control.leave(cx, done),
                lambda: None,
            )
            _loop_body(cx, node, end, facts)

        control.loop(cx, ir.Loop([]), body, facts)

    def with_else(end: ScopeEnd) -> None:
        live = cx.frame.definition.liveness.head[node] | stored_names(node.test)
        control.scope(cx, lambda done: repeat(end, done), names.pruner(cx, live))
        block(cx, node.orelse)

    _breakable(cx, node, with_else if node.orelse else lambda end: repeat(end, end), always=True)


def _jump(cx: Context, node: ast.Break | ast.Continue) -> None:
    exit = cx.frame.loops[-1][isinstance(node, ast.Continue)]
    assert exit is not None
    control.leave(cx, exit)


def _assert(cx: Context, node: ast.Assert) -> None:
    def fail() -> None:
        message = (
            expressions.evaluate(cx, node.msg) if node.msg else Constant(f"assert {ast.unparse(node.test)}")
        )
        cx.fail(AssertionError, text.message(cx, message))

    control.branch(cx, cx.op("not", expressions.condition(cx, node.test)), fail, lambda: None)


def _raise(cx: Context, node: ast.Raise) -> None:
    if node.exc is None:
        raise cx.error("raise needs an exception in a kernel", 'Name one, as in raise ValueError("...").')
    call = node.exc if isinstance(node.exc, ast.Call) else None
    value = expressions.evaluate(cx, call.func if call else node.exc)
    error = value.value if isinstance(value, Constant) else None
    if not (isinstance(error, type) and issubclass(error, BaseException)):
        raise cx.error(f"cannot raise {describe(value)}", 'Name the class, as in raise ValueError("...").')
    args, keywords = expressions.arguments(cx, call) if call else ([], {})
    if keywords or any(isinstance(method, FunctionType) for method in (error.__init__, error.__str__)):
        cx.fail(error, text.exception(cx, error, args, keywords))
    message = tuple_of(args) if len(args) > 1 else args[0] if args else Constant("")
    if cx.frame.library and error is TypeError:  # A library's way to refuse its arguments.
        raise cx.error(static.to_object(cx, message, "the message"))
    cx.fail(error, text.message(cx, message))


def _define(cx: Context, node: ast.FunctionDef) -> None:
    decorators = expressions.spread(cx, node.decorator_list)
    value = expressions.function(cx, node)
    for decorator in reversed(decorators):
        value = calls.call(cx, decorator, [value])
    names.store(cx, node.name, value)


def _delete(cx: Context, node: ast.Delete) -> None:
    for target in node.targets:
        if not isinstance(target, ast.Name) or not (key := names.key_of(cx, target.id)):
            raise cx.error("only a kernel's own variables can be deleted")
        names.load(cx, target.id)
        del cx.env[key]


_HANDLERS: dict[type, Callable[[Context, Any], object]] = {
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal), lambda cx, node: None),
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _assign),
    **dict.fromkeys((ast.Break, ast.Continue), _jump),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
    ast.Assert: _assert,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.Expr: lambda cx, node: expressions.evaluate(cx, node.value),
    ast.For: _for,
    ast.FunctionDef: _define,
    ast.If: _if,
    ast.Match: lambda cx, node: patterns.match(cx, node),
    ast.Raise: _raise,
    ast.Return: lambda cx, node: calls.finish(
        cx, expressions.evaluate(cx, node.value) if node.value else NONE
    ),
    ast.While: _while,
}
