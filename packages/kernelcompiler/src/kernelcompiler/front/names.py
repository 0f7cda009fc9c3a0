"""Variables: finding, assigning and forgetting them."""

import builtins
from collections.abc import Iterable

from ..diagnostics import suggest
from . import arrays, control, namespaces, structs
from .context import Context, Environment, Frame, Key, Prune
from .values import Array, Constant, Maybe, Number, PyFunction, PyValue, Records, Tuple, descendants

_PLAIN = {Number, Array, Constant, Tuple, PyFunction}
"""The usual values that are sure to be usable."""


def key_of(cx: Context, name: str) -> Key | None:
    """The variable that `name` means here, unless it is the host's."""
    frame: Frame | None = cx.frame
    while frame and name not in frame.names:
        frame = None if name in frame.definition.globals else frame.parent
    return (frame, name) if frame else None


def load(cx: Context, name: str) -> PyValue:
    key = key_of(cx, name)
    if key is None:
        found = namespaces.free_variable(cx, cx.frame.host, name)
        if found is None:
            known = [*cx.frame.names, *vars(builtins), *cx.frame.host.function.__globals__]
            raise cx.error(f"name `{name}` is not defined", suggest(name, known))
        return control.usable(cx, found)
    value = cx.env.get(key)
    if type(value) in _PLAIN:
        return value  # type: ignore[return-value]
    message = f"cannot access local variable `{name}` where it is not associated with a value"
    if value is None:
        cx.fail(UnboundLocalError, message)
    if isinstance(value, Maybe):
        cx.check(value.assigned, UnboundLocalError, message)
        return control.usable(cx, value.value)
    return control.usable(cx, value)


def store(cx: Context, name: str, value: PyValue) -> None:
    key = key_of(cx, name)
    if key is None:
        raise cx.error(
            f"a kernel cannot assign to `{name}`, which is the host's variable",
            "Store the value in an array.",
        )
    if key[0] is not cx.frame:
        structs.note_escape(cx, value)
    if isinstance(value, Array | Records) and not cx.frame.library:
        arrays.christen(value, name)
    cx.env[key] = value


def keys(cx: Context, names: Iterable[str]) -> list[Key]:
    return [key for name in sorted(names) if (key := key_of(cx, name))]


def pruner(cx: Context, live: frozenset[str]) -> Prune:
    """Removes the current function's variables that are not `live`."""
    frame, tracing = cx.frame, cx.tracing
    cells = frame.definition.cells

    def prune(env: Environment) -> None:
        for key in [key for key in env if key[0] is frame and key[1] in frame.names]:
            if key[1] not in live and key[1] not in cells:
                # The debugger shows dead variables too; a dead private array would change what moves.
                if not tracing or _holds_private(cx, env[key]):
                    del env[key]

    return prune


def _holds_private(cx: Context, value: PyValue) -> bool:
    return any(
        p.buffer in cx.births for part in descendants(value) if isinstance(part, Array) for p in part.places
    )
