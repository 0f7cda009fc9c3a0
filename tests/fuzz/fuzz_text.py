"""Prints and parses a case's IR at every stage of every pipeline, and compiles on from what was parsed."""

import contextlib
import dataclasses
import struct

import fuzz_compare

from kernelcompiler import ir
from kernelcompiler.passes import pipeline, shared
from kernelcompiler.signature import Pinned, notation


class Matcher:
    """Asserts that two kernels are alike in every slot and field. It knows nothing of the text form."""

    def __init__(self):
        self.originals, self.copies = {}, {}

    def match(self, a, b, where="kernel"):
        assert type(a) is type(b), f"{where}: {a!r} became {b!r}"
        if isinstance(a, ir.Node | ir.Buffer | ir.Var | ir.Site) and not isinstance(a, ir.Const | ir.Id):
            is_new = a not in self.copies
            assert self.copies.setdefault(a, b) is b and self.originals.setdefault(b, a) is a, where
            if not is_new:
                return
        if isinstance(a, ir.Node):
            names = [name for cls in type(a).__mro__ for name in getattr(cls, "__slots__", ())]
        elif dataclasses.is_dataclass(a) and not isinstance(a, type):
            names = [field.name for field in dataclasses.fields(a)]
        elif isinstance(a, Pinned):
            names = ["object"]
        elif isinstance(a, tuple | list):
            assert len(a) == len(b), f"{where}: {len(a)} items became {len(b)}"
            for pair in zip(a, b):
                self.match(*pair, where)
            return
        else:
            is_same = struct.pack("d", a) == struct.pack("d", b) if isinstance(a, float) else a == b
            assert is_same, f"{where}: {a!r} became {b!r}"
            return
        for name in names:
            self.match(getattr(a, name), getattr(b, name), f"{type(a).__name__}.{name}")


def round_trip(kernel):
    """The parsed kernel, and for each of its things the original."""
    printer, matcher = notation.Printer(), Matcher()
    text = ir.to_text(kernel, printer)
    parsed = ir.parse(text, notation.Parser(objects=printer.objects))
    matcher.match(kernel, parsed)
    assert ir.to_text(parsed) == text
    bare = ir.to_text(kernel, bare=True)
    assert ir.to_text(ir.parse(bare), bare=True) == bare
    return parsed, matcher.originals


def _with_original_inputs(kernel, originals):
    """A backend's passes note which buffers, parameters and sites they have decided things for."""

    def restored(thing):
        if type(thing) is tuple:
            return tuple(map(restored, thing))
        return originals[thing] if isinstance(thing, ir.Buffer | ir.Param | ir.Site) else thing

    for node in ir.walk(kernel.body):
        for name in ("args", *node.attributes):
            setattr(node, name, restored(getattr(node, name)))
    return dataclasses.replace(kernel, extents=restored(kernel.extents))


@contextlib.contextmanager
def through_text():
    """Meanwhile the front end's kernel, and each that a pass makes, is replaced by what its text parses to.

    Gives the list of the passes after which that has happened.
    """
    run, stages = pipeline.run, []

    def run_each(passes, kernel, state=None):
        is_shared = isinstance(state, shared.SharedState)
        if passes is shared.PASSES:
            kernel = round_trip(kernel)[0]
        for each in passes:
            if (result := run([each], kernel, state)) is not kernel:
                stages.append(each.name)
                kernel, originals = round_trip(result)
                kernel = kernel if is_shared else _with_original_inputs(kernel, originals)
        return kernel

    with fuzz_compare.running_passes(run_each):
        yield stages


def compare(text, backends, compare=fuzz_compare.compare):
    with through_text():
        return compare(text, backends)
