"""Telling a driver which offsets never overflow, so that it sees which accesses are consecutive."""

import dataclasses

from ... import ir
from ..narrow import exact_ops
from ..widen import widen_offsets
from .state import SimtState


def infer_no_wrap(kernel: ir.Kernel, state: SimtState) -> None:
    """Later passes must say what these operations become, or they are forgotten."""
    threads = dataclasses.replace(kernel, extents=state.source.extents, padded=False)
    state.no_wrap = frozenset(exact_ops(threads, state.facts))


def widen(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    kernel, no_wrap = widen_offsets(kernel, state.no_wrap)
    state.no_wrap = frozenset(no_wrap)
    return kernel
