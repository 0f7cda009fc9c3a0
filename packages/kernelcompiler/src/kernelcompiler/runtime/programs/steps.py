"""A plan's steps as things to launch."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import kernelinterface as ki

from ... import ir
from ...ir import templates
from ...signature import ARGS, ArrayFacts, Example, Pinned, notation
from .. import cache
from ..dispatch import Dispatcher
from ..reports import NO_LINE

_GEOMETRIES = 2048
_OPTIONS = ki.Options(padding="skip")


class LoadedStep:
    """It stands where a launch has its function. Equal steps have one, and so share their compiled code."""

    def __init__(self, step: ir.Step, digest: bytes) -> None:
        self.kernel, self.naming, self.__step__ = step.kernel, step.naming, digest
        self.__name__ = step.kernel.name

    def __call__(self, *args: Any) -> None:
        raise TypeError("a program's step can only be launched")

    def name_on(self, backend: ki.Backend) -> ki.KernelName:
        return ki.KernelName(self.__name__, backend, *self.naming[:2] if self.naming else ())

    def translate(self, example: Example) -> ir.Kernel:
        """In place of the front end."""
        written = ir.written_buffers(self.kernel)
        example.guard("length", ARGS, len(example[ARGS]))
        for buffer in ir.buffers(self.kernel):
            if path := buffer.source:
                array = example[path]
                facts = ArrayFacts(
                    ki.layouts.layout_of(array), buffer in written, getattr(array, "kind", None)
                )
                example.guard("type", path, Pinned(type(array)))
                example.guard("array", path, facts)
        return ir.Rewriter().kernel(self.kernel)


_loaded: "weakref.WeakValueDictionary[object, LoadedStep]" = weakref.WeakValueDictionary()


def load(step: ir.Step) -> LoadedStep:
    printer = notation.Printer()
    digest = cache.digest([ir.to_text(step.kernel, printer), [*map(str, (step.naming or ())[:2])]])
    return _loaded.setdefault((digest, *map(id, printer.objects)), LoadedStep(step, digest))


class BoundStep:
    """One `Launch` of a plan, on a backend."""

    def __init__(self, backend: ki.Backend, node: ir.Launch) -> None:
        self.head, self.function = node.step.head, load(node.step)
        self.compiled = ki.CompiledKernel(backend, self.function, _OPTIONS)
        shared = self.compiled.launcher
        self.launcher: Any = shared.private() if isinstance(shared, Dispatcher) else shared
        self.compiled.launcher = self.launcher
        self.geometry: Callable[..., ki.Geometry | None] = functools.lru_cache(_GEOMETRIES)(
            functools.partial(_geometry, backend, node.step, node.position)
        )
        """Of the launch's first `head` args. None if it has no items."""


def _geometry(backend: ki.Backend, step: ir.Step, line: ir.Position | None, *head: int) -> ki.Geometry | None:
    """Its context is the program's line, for messages."""
    rank = len(step.kernel.extents)
    if min(extents := head[:rank]) <= 0:
        return None
    geometry = ki.make_geometry(backend, extents, step.group and step.group[:rank], run_padding=False)
    describe = step.naming and functools.partial(_item_name, step.naming.items, head[rank:], rank)
    return geometry._replace(context=line or NO_LINE, describe=describe)


def _item_name(template: ir.Template, numbers: tuple[int, ...], rank: int, ids: ki.Dim3) -> object:
    describe, context = templates.evaluate(template, numbers)
    return describe(context, ids) if describe else ki.Geometry(ids, ids, rank).item_name(ids)
