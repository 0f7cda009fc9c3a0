"""The intrinsics of derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from ...library import primitives
from .. import calls, delegation, static
from ..context import Context
from ..derivatives import regions, rules, variables
from ..values import Array, Constant, PyValue, Tuple, describe
from . import implements

implements(ki.pull_back)(regions.pull_back)
implements(ki.push_forward)(regions.push_forward)
implements(ki.detach)(lambda cx, value: variables.detached(cx, cx.levels, value, "stop_gradient"))
implements(ki.call_with_rule)(rules.call_with_rule)
implements(primitives.with_rules)(rules.with_rules)
implements(primitives.with_tangent)(rules.with_tangent)


@implements(ki.repeatable)
def _repeatable(cx: Context, function: PyValue, args: PyValue, is_repeat: PyValue) -> PyValue:
    if not cx.on_host:
        raise cx.error("repeatable() is for programs, so a kernel cannot call it")
    if not isinstance(args, Tuple):
        raise cx.error(f"repeatable() takes a tuple of arguments, not {describe(args)}")
    before, cx.is_repeatable = (cx.is_repeatable, cx.repeated_at), True
    try:
        if static.to_object(cx, is_repeat, "is_repeat") and not cx.is_repeat:
            cx.repeated_at = cx.levels
        return calls.call(cx, function, args.items)
    finally:
        cx.is_repeatable, cx.repeated_at = before


@implements(primitives.plainly)
def _plainly(cx: Context, function: Constant, /, *args: PyValue, **keywords: PyValue) -> PyValue:
    return calls.call_constant(cx, function.value, args, keywords)


_LINALG = {
    getattr(np.linalg, name): name for name in "eigh eigvalsh svd svdvals qr cholesky solve inv det".split()
}
_ON_HOST = {np.sort: "sort", np.partition: "partition", np.cumsum: "cumsum"}


def stand_in(cx: Context, function: Any, args: Sequence[PyValue]) -> PyValue | None:
    """What is called under a derivative in place of one of NumPy's functions."""
    if not (args and isinstance(args[0], Array) and args[0].kind.sort in "fc"):
        return None
    if name := next((name for each, name in _LINALG.items() if each is function), None):
        return calls.library(cx, "derivatives.linalg", name)
    name = next((name for each, name in _ON_HOST.items() if each is function), None)
    if name and cx.on_host and delegation.is_delegated(cx, function, args):
        return calls.library(cx, "derivatives.hosts", name)
    return None
