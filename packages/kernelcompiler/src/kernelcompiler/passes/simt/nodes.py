"""The nodes that only lowered kernels hold."""

import contextlib
from collections.abc import Iterator

from ... import ir


@contextlib.contextmanager
def unlikely(builder: ir.Builder, condition: ir.Value) -> Iterator[ir.Unlikely]:
    """As `Builder.when`."""
    branch = builder.emit(ir.Unlikely(condition, [], []))
    with builder.inside(branch.blocks[0]):
        yield branch
