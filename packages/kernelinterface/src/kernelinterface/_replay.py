"""Host functions that decide once, for each kind of call, what to allocate and launch."""

import functools
import operator
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any, TypeVar, cast

import numpy as np

from ._backend import Replay
from ._dynamo import untraced
from ._frameworks import backend_of_tensors

_F = TypeVar("_F", bound=Callable[..., Any])

FIRST_AFTER, _LONGEST_WAIT = 8, 128
"""Calls of one kind before it is recorded. Recording takes as long as about a hundred."""
_MAX_KINDS, _MAX_REPLAYS = 512, 8


def replayed(function: _F) -> _F:
    """Decorates a function that allocates, makes views, copies and launches, so that small calls cost little.

    A frequent call is run once more, on the stand-ins of `Backend.record`, and then replayed. So what the
    function does may depend only on its arguments: their types, shapes, strides and overlap, the values of
    numbers, and `Backend.result_of`. It takes its backend from its arrays, keeps none of them, never
    calls `type` on a number, and leaves all else to `Backend.on_host`. One that reads an array
    itself is not replayed.
    """
    return _replaying(function, None)


def algorithm(function: _F) -> _F:
    """`replayed`, for a function that users call: given PyTorch's tensors, it gives tensors back."""
    return _replaying(function, replayed(function))  # A replay for other memory would serve tensors slowly.


def _replaying(function: _F, on_tensors: _F | None) -> _F:
    kinds: dict[object, _Kind] = {}
    latest: Replay = _misses
    patience = 0

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        nonlocal latest, patience
        if outcome := latest(args, keywords):
            return outcome[0]
        if on_tensors and (backend := backend_of_tensors((*args, *keywords.values()))):
            return backend.call_on_tensors(on_tensors, args, keywords)
        key = (*map(_hint, args), *map(_hint, keywords.values()))
        if (kind := kinds.get(key)) is None:
            if len(kinds) >= _MAX_KINDS:
                kinds.clear()
            kind = kinds[key] = _Kind(min(FIRST_AFTER + patience, _LONGEST_WAIT))
        for replay in kind.replays:
            if outcome := replay(args, keywords):
                latest = replay
                return outcome[0]
        kind.misses += 1
        if kind.misses < kind.due:
            return function(*args, **keywords)
        # The more kinds there have been, and replays of this one, the less likely the next is to pay.
        kind.due, patience = 2 * kind.misses + 1, patience + 1
        recorded = _record(function, args, keywords)
        result = function(*args, **keywords)
        if recorded:  # Only now, since stand-ins may pass where the arguments themselves are refused.
            kind.replays = recorded, *kind.replays[: _MAX_REPLAYS - 1]
        return result

    return cast(_F, untraced(call))


class _Kind:
    __slots__ = ("due", "misses", "replays")

    def __init__(self, due: int) -> None:
        self.due, self.misses = due, 0
        self.replays: tuple[Replay, ...] = ()


def _misses(args: Any, keywords: Any) -> None:
    return None


def _hint(value: Any) -> object:
    """It only narrows the search, since each replay tests its arguments. It keeps nothing of a user's."""
    return HINTS.get(type(value), _other_hint)(value)


def _other_hint(value: Any) -> object:
    shape = getattr(value, "shape", None) if hasattr(type(value), "__dlpack__") else None
    return id(type(value)), shape if isinstance(shape, tuple) else None


HINTS: dict[type, Callable[[Any], object]] = {
    **dict.fromkeys((np.ufunc, BuiltinFunctionType, type, type(np.sum), bool), id),
    **dict.fromkeys((int, float, NoneType), type),
    **dict.fromkeys((tuple, list), lambda items: (*map(_hint, items),)),
    str: str,
    FunctionType: lambda function: id(function.__code__),
    np.ndarray: operator.attrgetter("dtype", "shape"),
}


def _record(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Replay | None:
    from ._memory import get_backend

    try:
        backend = get_backend(_as_tuples((*args, *keywords.values())))
    except Exception:  # The call itself will say what is wrong, if anything is.
        return None
    return backend.record(function, args, keywords)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if type(value) in (tuple, list) else value
