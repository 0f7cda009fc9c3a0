"""Keeping `torch.compile` out of host code, which it cannot trace. PyTorch is never imported here.

Its tracer breaks the graph at a function that has two attributes. It would then compile that function's own
frame, and those below, unless their code is marked, which can be done only once PyTorch is there.
"""

import functools
import sys
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

_T = TypeVar("_T")
_REASON = (
    "a graph cannot hold this call of KernelAbstractions: make an operator with kernelabstractions.torch.op"
)
_codes: set[CodeType] = set()


def untraced(thing: _T) -> _T:
    """Decorates a host function, or each method of a class: `torch.compile` breaks its graph to call it."""
    if isinstance(thing, type):
        for member in vars(thing).values():
            untraced(member.func if type(member) is functools.cached_property else member)
    elif type(thing) is FunctionType:
        vars(thing).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=_REASON)
        if (code := cast(FunctionType, thing).__code__) not in _codes:
            _codes.add(code)
            if "torch._dynamo" in sys.modules:
                _skip(code)
    return thing


def _skip(*codes: CodeType) -> None:
    frames = getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)
    if frames and hasattr(frames, "set_code_exec_strategy"):
        for code in codes:
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


class _Watcher:
    """A finder that finds nothing. It only sees the tracer's import begin."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == "torch._dynamo":
            _skip(*_codes.copy())


sys.meta_path.insert(0, _Watcher)
