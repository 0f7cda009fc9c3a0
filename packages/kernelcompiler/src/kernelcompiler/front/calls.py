"""Calls. Every Python function is inlined."""

import dataclasses
import importlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir
from ..library import primitives
from ..signature.pins import is_fixed
from . import choices, control, functions, host, markers, namespaces, statements, static, structs, wrappers
from .context import Context, Ended, Environment, Frame, NotStatic, ScopeEnd
from .values import (
    NONE,
    Choice,
    Constant,
    Keywords,
    Native,
    Partial,
    PyFunction,
    PyValue,
    Struct,
    descendants,
    describe,
    is_none,
    tuple_of,
)

MAX_DEPTH = 64
RESULT = "<result>"

_INSPECTING = ("isinstance", "type", "callable", "getattr", "hasattr")
_WITH_RULES = "floats", "complexes", "powers"
_LIBRARY = __name__.replace("front.calls", "library")


def call(
    cx: Context, function: PyValue, args: Sequence[PyValue], keywords: Mapping[str, PyValue] = {}
) -> PyValue:
    function = control.usable(cx, function)
    match wrappers.stand_in(cx, function) if cx.is_program else function:
        case PyFunction() as callee:
            return _inline(cx, callee, args, keywords)
        case Partial() as partial:
            return call(cx, partial.function, [*partial.args, *args], {**partial.keywords, **keywords})
        case Native() as native:
            return _run_handler(cx, native.name, native.handler, args, keywords)
        case Choice():
            return choices.apply(cx, lambda option: call(cx, option, args, keywords), function)
        case Struct(cls=wrappers.CACHE, origin=origin) as cache if origin:
            return wrappers.call_cached(cx, cache, args, keywords)
    if method := structs.user_method(cx, function, "__call__"):
        return call(cx, method, args, keywords)
    if isinstance(function, Constant) and callable(function.value):
        if cx.levels and (stand_in := functions.under_derivative(cx, function.value, args)):
            return call(cx, stand_in, args, keywords)
        return call_constant(cx, function.value, args, keywords)
    raise cx.error(
        f"{describe(function)} cannot be called in a kernel", "Index an array with [ ], and multiply with *."
    )


def underlying(callee: PyValue) -> PyFunction | None:
    while isinstance(callee, Partial):
        callee = callee.function
    return callee if isinstance(callee, PyFunction) else None


def name_of(callee: PyValue) -> str:
    return found.definition.name if (found := underlying(callee)) else "kernel"


def is_library(callee: PyValue) -> bool:
    return bool((found := underlying(callee)) and found.host.function.__globals__.get("__kernel_library__"))


def title(callee: PyValue, args: Sequence[PyValue]) -> str:
    """As `ki.KernelName` has it: one of the library's is named with the function that it is given."""
    names = [name_of(callee), *(name_of(_users(arg)) for arg in args if underlying(arg))]
    return f"{names[0].strip('_')}({names[1]})" if is_library(callee) and names[1:] else names[0]


def _users(function: PyValue) -> PyValue:
    """The function that the library's own have been wrapped around."""
    is_wrapper = isinstance(function, Partial) and is_library(function)
    inner = next((arg for arg in function.args if underlying(arg)), None) if is_wrapper else None  # type: ignore[attr-defined]
    return function if inner is None else _users(inner)


def library(cx: Context, module: str, name: str) -> PyValue | None:
    """A function of `kernelcompiler.library`, if it has it. Under a derivative, with any rule for it."""
    function = getattr(importlib.import_module(f"{_LIBRARY}.{module}"), name, None)
    if cx.levels and module in _WITH_RULES and (rule := library(cx, f"derivatives.{module}", name)):
        return Partial(host.lift(cx, primitives.with_tangent), (host.lift(cx, function), rule))
    return function and host.lift(cx, function)


def call_library(cx: Context, module: str, name: str, *args: PyValue, **keywords: PyValue) -> PyValue:
    function = library(cx, module, name)
    assert function is not None, name
    return call(cx, function, args, keywords)


def call_constant(
    cx: Context, thing: Any, args: Sequence[PyValue], keywords: Mapping[str, PyValue]
) -> PyValue:
    if isinstance(thing, type) and (
        tuple in thing.__mro__[1:] or not is_fixed(thing) or _is_library_struct(thing)
    ):
        return structs.construct(cx, thing, list(args), dict(keywords))
    if handler := functions.program_handler(cx, thing) if cx.is_program else functions.handler_for(thing):
        return _run_handler(cx, thing.__name__, handler, args, keywords)
    raise cx.error(*functions.refusal(thing))


def _is_library_struct(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) and hasattr(cls, "__kernel_library__")


def _run_handler(
    cx: Context, name: str, handler: Any, args: Sequence[PyValue], keywords: Mapping[str, PyValue]
) -> PyValue:
    values = [control.usable(cx, value) for value in (*args, *keywords.values())]

    def run(*given: PyValue) -> PyValue:
        return handle(cx, name, handler, given[: len(args)], dict(zip(keywords, given[len(args) :])))

    if name in _INSPECTING:
        return choices.each(cx, run, *(choices.of_enum(cx, value) for value in values))
    has_choice = cx.choosing and any(isinstance(part, Choice) for v in values for part in descendants(v))
    if not has_choice or name == "print":
        return run(*values)
    # Some only pass their arguments on, as tuple() does. The others refuse a Choice.
    return choices.or_else(cx, lambda: run(*values), lambda: choices.apply(cx, run, *values, deep=True))


def handle(
    cx: Context, name: str, handler: Any, args: Sequence[PyValue], keywords: Mapping[str, PyValue]
) -> PyValue:
    try:
        return handler(cx, *args, **keywords)
    except np.exceptions.DTypePromotionError as error:  # As of a datetime and a float.
        raise cx.error(f"{name}() in a kernel: {error}") from None
    except TypeError:
        signature = inspect.signature(handler)
        try:
            signature.bind(cx, *args, **keywords)
        except TypeError as error:
            taken = [key for key in signature.parameters if key[0] != "_"][1:]
            raise _bad_call(cx, f"{name}() in a kernel: {error}", taken) from None
        raise


def bind(
    cx: Context,
    name: str,
    positional: Sequence[str],
    keyword_only: Sequence[str],
    args: Sequence[PyValue],
    keywords: Mapping[str, PyValue],
    variadic: str | None = None,
) -> dict[str, PyValue]:
    """The parameters that a call gives."""
    given = dict(zip(positional, args))
    if variadic:
        given[variadic] = tuple_of(args[len(positional) :])
    elif len(args) > len(positional):
        raise _bad_call(
            cx,
            f"{name}() takes {len(positional)} positional arguments but {len(args)} were given",
            positional,
        )
    for key, value in keywords.items():
        if key in given or key not in (*positional, *keyword_only):
            problem = "multiple values for" if key in given else "an unexpected keyword"
            raise _bad_call(cx, f"{name}() got {problem} argument {key!r}", [*positional, *keyword_only])
        given[key] = value
    return given


def require_all(cx: Context, name: str, parameters: Sequence[str], given: Mapping[str, PyValue]) -> None:
    if missing := [parameter for parameter in parameters if parameter not in given]:
        plural = "s" * (len(missing) > 1)
        raise _bad_call(
            cx,
            f"{name}() is missing {len(missing)} required argument{plural}: {', '.join(missing)}",
            parameters,
        )


def require_count(cx: Context, name: str, count: int, args: Sequence[PyValue]) -> None:
    if len(args) != count:
        raise cx.error(f"{name}() takes {count} argument{'s' * (count > 1)}, not {len(args)}")


def _bad_call(cx: Context, message: str, parameters: Sequence[str]) -> Exception:
    return cx.error(message, f"It takes ({', '.join(parameters)}).") if cx.frame else TypeError(message)


def _arguments(
    cx: Context, function: PyFunction, args: Sequence[PyValue], keywords: Mapping[str, PyValue]
) -> dict[str, PyValue]:
    definition = function.definition
    parameters = (*definition.positional, *definition.keyword_only)
    named = {
        key: value for key, value in keywords.items() if key in parameters or not definition.other_keywords
    }
    given = bind(
        cx, definition.name, definition.positional, definition.keyword_only, args, named, definition.variadic
    )
    if definition.other_keywords:
        given[definition.other_keywords] = Keywords(
            {key: keywords[key] for key in keywords if key not in named}
        )
    for name in parameters:
        if name not in given:
            default = (
                function.defaults.get(name)
                if function.parent
                else namespaces.default(cx, function.host, name)
            )
            if default:
                given[name] = default
    require_all(cx, definition.name, parameters, given)
    for name, marker in markers.of(cx, function).items():
        if marker is ki.Static:
            given[name] = static.frozen(cx, given[name], f"the Static parameter `{name}`")
        else:
            given[name] = structs.as_const(cx, given[name], f"the parameter `{name}` is Const")
    return given


def new_frame(cx: Context, function: PyFunction, names: frozenset[str]) -> Frame:
    outer, library = cx.frame, bool(function.host.function.__globals__.get("__kernel_library__"))
    depth = outer.depth + 1 if outer else 0
    if depth >= MAX_DEPTH:
        hint = (
            "Every call is inlined, so recursion must end on a value that is known at launch. Write a loop."
        )
        raise NotStatic(cx.error(f"calls are nested more than {MAX_DEPTH} deep: is this recursion?", hint))
    checked = not cx.options.inbounds and not namespaces.is_marked(cx, function.host, "__kernel_inbounds__")
    user_depth = (outer.user_depth if outer else -1) + (not library)
    return Frame(
        function.definition,
        function.host,
        names,
        function.parent,
        cx.builder.position,
        depth,
        user_depth,
        library,
        checked,
    )


def _inline(
    cx: Context, function: PyFunction, args: Sequence[PyValue], keywords: Mapping[str, PyValue]
) -> PyValue:
    cx.step()
    given = _arguments(cx, function, args, keywords)
    if converting := getattr(function.definition, "call", None):  # See `jitted`.
        return converting(cx, given, lambda converted: _run(cx, function, converted))
    return _run(cx, function, given)


def _run(cx: Context, function: PyFunction, given: Mapping[str, PyValue]) -> PyValue:
    definition = function.definition
    frame = new_frame(cx, function, definition.names)
    cx.env.update(((frame, name), value) for name, value in given.items())

    def run(exit: ScopeEnd | None) -> None:
        frame.exit = exit
        statements.block(cx, definition.body)
        cx.env.setdefault((frame, RESULT), NONE)

    def prune(env: Environment) -> None:
        for name in frame.names - definition.cells:
            env.pop((frame, name), None)

    with cx.entering(frame):
        if definition.returns_early and not is_kernel(cx):
            control.scope(cx, run, prune)
        else:
            run(None)
    result = control.usable(cx, cx.env.pop((frame, RESULT)))
    close(cx, frame, result, definition.cells)
    return result


def close(cx: Context, frame: Frame, result: PyValue, cells: frozenset[str]) -> None:
    """Forget a finished frame's variables, but for those that a closure may still use."""
    kept = cells if cells and (cx.closures_escape or structs.holds_closure(result)) else ()
    for name in frame.names.difference(kept):
        cx.env.pop((frame, name), None)


def is_kernel(cx: Context) -> bool:
    return cx.is_kernel and cx.frame.depth == cx.kernel_depth


def finish(cx: Context, value: PyValue) -> None:
    """A `return`."""
    frame = cx.frame
    if is_kernel(cx):
        if not is_none(value) and frame.definition.name != "<lambda>":
            raise cx.error("a kernel cannot return a value", "Store it in an array.")
        if frame.definition.name == "<lambda>":
            return
        cx.builder.emit(ir.Return())
        raise Ended
    cx.env[frame, RESULT] = value
    if frame.exit:
        control.leave(cx, frame.exit)
