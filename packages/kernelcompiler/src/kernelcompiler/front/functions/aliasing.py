"""Asking which memory a function uses."""

import kernelinterface as ki

from ... import ir
from ...signature import fixed, overlap
from .. import arrays, calls, control, sequences
from ..context import Context
from ..values import FALSE, Array, Constant, PyValue, Records, describe
from . import implements


@implements(ki.touches)
def _touches(cx: Context, function: PyValue, candidates: PyValue) -> PyValue:
    given = []
    for array in sequences.items(cx, candidates):
        if not isinstance(array, Array | Records):
            raise cx.error(f"touches takes a tuple of arrays, not one with {describe(array)}")
        given += [place.buffer for place in arrays.plain_arrays(array)[0].places]
    code: ir.Block = []

    def run() -> PyValue:
        with cx.builder.inside(code):
            return calls.call(cx, function, [])

    control.dry_run(cx, run)
    used = dict.fromkeys(node.buffer for node in ir.walk(code) if hasattr(node, "buffer"))
    ours, theirs = ([buffer.source for buffer in buffers if buffer.source] for buffers in (given, used))
    if not theirs:
        return FALSE
    return Constant(bool(cx.example.pin(fixed(len(ours)).through(overlap, *ours, *theirs))))
