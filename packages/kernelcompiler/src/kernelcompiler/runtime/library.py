"""The IR of `library`'s functions, for the passes that inline them."""

import functools
import importlib
import pickle
import sys

import numpy as np

from .. import ir
from ..passes.lower import Template
from . import cache


@functools.cache
def library_function(module: str, function: str, types: tuple[ir.Type, ...], fastmath: bool) -> Template:
    parts = [module, function, repr(types), repr(fastmath), sys.version, np.__version__]
    return pickle.loads(
        cache.fetch(parts, lambda: pickle.dumps(_translate(module, function, types, fastmath)))
    )


def _translate(module: str, function: str, types: tuple[ir.Type, ...], fastmath: bool) -> Template:
    # Here, because most kernels never need the library.
    from .. import front

    library = importlib.import_module(f"..library.{module}", __package__)
    builder = ir.Builder()
    operands = [builder.read(ir.Var(type)) for type in types]
    result = front.inline(builder, getattr(library, function), operands, fastmath=fastmath)
    return builder.block, result if isinstance(result, tuple) else (result,)
