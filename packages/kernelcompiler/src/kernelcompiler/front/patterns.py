"""The `match` statement. Each test of a pattern is a branch, with all that follows the test inside it."""

import ast
import collections.abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .. import ir
from . import (
    attributes,
    calls,
    choices,
    classes,
    control,
    expressions,
    host,
    joins,
    names,
    namespaces,
    operators,
    sequences,
    statements,
    static,
)
from .context import Context, ScopeEnd
from .scopes import stored_names
from .values import FALSE, TRUE, Constant, Maybe, PyValue, Tuple, describe, kind_of, python_type, tuple_of

Captures: TypeAlias = dict[str, PyValue]
Then: TypeAlias = Callable[[Captures], None]
"""Compiles what follows once a pattern has matched. Python assigns no variable until all of it has."""
Part: TypeAlias = tuple[ast.pattern, PyValue]

_MATCH_THEMSELVES = bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple

_SEQUENCE = 1 << 5
"""CPython's `Py_TPFLAGS_SEQUENCE`."""


def match(cx: Context, node: ast.Match) -> None:
    subject = control.hidden_key()  # As a variable, it loses the options that each failed test rules out.
    cx.env[subject] = expressions.evaluate(cx, node.subject)

    def take(case: ast.match_case, end: ScopeEnd, captures: Captures) -> None:
        def run() -> None:
            del cx.env[subject]
            statements.block(cx, case.body)
            control.leave(cx, end)

        for name, value in captures.items():
            names.store(cx, name, value)
        _when(cx, expressions.condition(cx, case.guard) if case.guard else ir.TRUE, run)

    def cases(end: ScopeEnd) -> None:
        for case in node.cases:
            statements.trace(cx, case.pattern)
            value = control.usable(cx, cx.env[subject])
            _match(cx, case.pattern, value, {}, functools.partial(take, case, end))
        del cx.env[subject]

    control.scope(cx, cases, names.pruner(cx, cx.frame.definition.liveness.after[node]))


def _when(cx: Context, test: ir.Value, then: Callable[[], None]) -> None:
    control.branch(cx, test, then, lambda: None)


def _if_it_is(cx: Context, value: PyValue, answer: PyValue, then: Callable[[PyValue], None]) -> None:
    """Go on with what is left of `value` where a test of it holds."""
    test = operators.truth(cx, answer)
    _when(cx, test, lambda: then(control.usable(cx, choices.assuming(cx, value, test, True))))


def _match(
    cx: Context, pattern: ast.pattern, value: PyValue, found: Captures, then: Then, name: str | None = None
) -> None:
    """`name` is that after an `as` which follows the pattern."""
    cx.locate(pattern)  # type: ignore[arg-type]
    cx.step()

    def go_on(narrowed: PyValue, parts: Sequence[Part] = (), captures: Captures = found) -> None:
        _match_all(cx, parts, captures | ({name: narrowed} if name else {}), then)

    match pattern:
        case ast.MatchValue() | ast.MatchSingleton():
            _if_it_is(cx, value, _compare(cx, pattern, control.usable(cx, value)), go_on)
        case ast.MatchAs(pattern=ast.pattern() as inner):
            _match(cx, inner, value, found, lambda captures: go_on(value, (), captures), pattern.name)
        case ast.MatchAs() | ast.MatchStar():
            go_on(value, (), found | ({pattern.name: value} if pattern.name else {}))
        case ast.MatchOr():
            _either(cx, pattern, value, lambda captures: go_on(value, (), found | captures))
        case ast.MatchSequence():
            _sequence(cx, pattern, control.usable(cx, value), go_on)
        case ast.MatchClass():
            _instance(cx, pattern, control.usable(cx, value), go_on)
        case ast.MatchMapping():
            _mapping(cx, pattern, control.usable(cx, value), go_on)


def _match_all(cx: Context, parts: Sequence[Part], found: Captures, then: Then) -> None:
    if not parts:
        return then(found)
    _match(cx, *parts[0], found, lambda captures: _match_all(cx, parts[1:], captures, then))


def _compare(cx: Context, pattern: ast.MatchValue | ast.MatchSingleton, value: PyValue) -> PyValue:
    if isinstance(pattern, ast.MatchSingleton):
        return operators.identical(cx, value, host.lift(cx, pattern.value))
    return operators.binary(cx, "eq", value, expressions.evaluate(cx, pattern.value))


def _either(cx: Context, pattern: ast.MatchOr, value: PyValue, then: Then) -> None:
    """The alternatives meet again before `then`: it may hold a barrier, and a failed guard tries no other."""
    plain = [each for each in pattern.patterns if isinstance(each, ast.MatchValue)]
    if kind_of(value) and plain == pattern.patterns:
        tests = [operators.truth(cx, _compare(cx, each, value)) for each in plain]
        return _when(cx, joins.any_of(cx, tests), lambda: then({}))
    has_matched, held = control.hidden_key(), {n: control.hidden_key() for n in sorted(stored_names(pattern))}

    def alternatives(end: ScopeEnd) -> None:
        def take(captures: Captures) -> None:
            cx.env.update({has_matched: TRUE, **{key: captures[name] for name, key in held.items()}})
            control.leave(cx, end)

        for alternative in pattern.patterns:
            _match(cx, alternative, value, {}, take)
        cx.env[has_matched] = FALSE

    control.scope(cx, alternatives)
    test = operators.truth(cx, cx.env.pop(has_matched))
    found = {name: cx.env.pop(key) for name, key in held.items() if key in cx.env}
    _when(cx, test, lambda: then({n: v.value if isinstance(v, Maybe) else v for n, v in found.items()}))


def _has_class(cx: Context, value: PyValue, test: Callable[[type], bool]) -> PyValue:
    return choices.each(cx, lambda option: Constant(test(python_type(option))), value)


def _sequence(cx: Context, pattern: ast.MatchSequence, value: PyValue, go_on: Callable[..., None]) -> None:
    """To a pattern, a string is no sequence, and an array is one only in newer versions of NumPy."""
    parts = pattern.patterns
    star = next((k for k, part in enumerate(parts) if isinstance(part, ast.MatchStar)), None)

    def is_sequence(cls: type) -> bool:
        if cls.__flags__ & _SEQUENCE:
            return True
        return not issubclass(cls, str) and classes.is_subclass(cx, cls, collections.abc.Sequence)

    def unpack(whole: PyValue) -> None:
        if isinstance(whole, Tuple):
            classes.refuse_hooks(cx, whole.cls, "match it", "__getitem__", "__len__", "__iter__")
        items = [*sequences.items(cx, whole)]
        if star is not None and len(items) >= len(parts) - 1:
            end = star + len(items) - len(parts) + 1
            items[star:end] = [tuple_of(items[star:end], list)]
        if len(items) == len(parts):
            go_on(whole, [*zip(parts, items)])

    _if_it_is(cx, value, _has_class(cx, value, is_sequence), unpack)


def _mapping(cx: Context, pattern: ast.MatchMapping, value: PyValue, go_on: Callable[..., None]) -> None:
    def look_up(whole: PyValue, items: list[PyValue]) -> None:
        if pattern.rest:
            raise cx.error(f"**{pattern.rest} would make a dict, which a kernel cannot", "Name the keys.")
        if len(items) == len(pattern.keys):
            return go_on(whole, [*zip(pattern.patterns, items)])
        classes.refuse_hooks(cx, python_type(whole), "match it", "get", "__contains__", "__len__")
        key, get = expressions.evaluate(cx, pattern.keys[len(items)]), attributes.get(cx, whole, "get")
        has_key = operators.truth(cx, operators.contains(cx, whole, key))
        _when(cx, has_key, lambda: look_up(whole, [*items, calls.call(cx, get, [key])]))

    is_mapping = _has_class(cx, value, lambda cls: classes.is_subclass(cx, cls, collections.abc.Mapping))
    _if_it_is(cx, value, is_mapping, lambda whole: look_up(whole, []))


def _instance(cx: Context, pattern: ast.MatchClass, value: PyValue, go_on: Callable[..., None]) -> None:
    wanted = expressions.evaluate(cx, pattern.cls)
    if not (isinstance(wanted, Constant) and isinstance(cls := wanted.value, type)):
        raise cx.error(f"a class pattern needs a class, not {describe(wanted)}")

    def read(whole: PyValue, fields: Sequence[str | None], items: list[PyValue]) -> None:
        if len(items) == len(fields):
            return go_on(whole, [*zip([*pattern.patterns, *pattern.kwd_patterns], items)])
        if (name := fields[len(items)]) is None:
            return read(whole, fields, [*items, whole])
        exists = choices.each(cx, functools.partial(_has, cx, name), whole)
        _if_it_is(cx, whole, exists, lambda it: read(it, fields, [*items, attributes.get(cx, it, name)]))

    is_instance = calls.call(cx, Constant(isinstance), [value, wanted])
    _if_it_is(cx, value, is_instance, lambda whole: read(whole, _fields(cx, pattern, cls), []))


def _has(cx: Context, name: str, value: PyValue) -> PyValue:
    """Only in doubt is it `hasattr`, for which each launch would call into Python."""
    is_sure = attributes.has(cx, value, name)
    return TRUE if is_sure else operators.boolean(attributes.exists(cx, value, name))


def _fields(cx: Context, pattern: ast.MatchClass, cls: type) -> list[str | None]:
    """The attribute that each sub-pattern is for, or None where it is for the object itself."""
    count, allowed = len(pattern.patterns), tuple[Any, ...]()
    if count and (declared := namespaces.member(cx, cls, "__match_args__")):
        allowed = static.to_object(cx, control.usable(cx, declared), "__match_args__")
    elif issubclass(cls, _MATCH_THEMSELVES):
        allowed = (None,)
    if count > len(allowed):
        raise cx.error(f"{cls.__name__}() accepts {len(allowed)} positional sub-patterns ({count} given)")
    fields = [*allowed[:count], *pattern.kwd_attrs]
    if len(set(fields)) < len(fields):
        raise cx.error(f"{cls.__name__}() got multiple sub-patterns for one attribute")
    return fields
