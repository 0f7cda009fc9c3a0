"""The nodes that only lowered kernels hold."""

import contextlib
from collections.abc import Iterator

from ... import ir
from ...ir import Element as Element
from ...ir import LoadVector as LoadVector
from ...ir import Rolled as Rolled
from ...ir import StoreVector as StoreVector
from ...ir import Unlikely as Unlikely


@contextlib.contextmanager
def unlikely(builder: ir.Builder, condition: ir.Value) -> Iterator[Unlikely]:
    """As `Builder.when`."""
    branch = builder.emit(Unlikely(condition, [], []))
    with builder.inside(branch.blocks[0]):
        yield branch
