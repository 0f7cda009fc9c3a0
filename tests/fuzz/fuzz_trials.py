"""Nodes that no pass has heard of, which stand in for some of a case's own while it goes through a pipeline.

Passes know only what these declare. So if the case then runs differently, one has ignored an effect.
"""

import contextlib
import random

import fuzz_compare

from kernelcompiler import ir
from kernelcompiler.passes import pipeline


class TrialStore(ir.Node):
    """args: the value, then the offset, so that a pass that takes it for a `Store` goes wrong."""

    __slots__ = ("buffer",)
    effects = ir.Effects(writes=("buffer",))

    def check(self, rules):
        rules.require(len(self.args) == 2 and self.args[1].type.is_int, "it takes a value and an offset")


class TrialLoad(ir.Value):
    __slots__ = ("buffer",)
    effects = ir.Effects(reads=("buffer",))

    def check(self, rules):
        rules.access(self.type)


class TrialBarrier(ir.Node):
    __slots__ = ()
    effects = ir.Effects(waits_for_group=True, orders=True)

    def check(self, rules):
        rules.operands()


class TrialCheck(ir.Node):
    """args: those of a `Check`, backwards."""

    __slots__ = ("site",)
    effects = ir.Effects(fails=True)

    def check(self, rules):
        rules.operands(*self.site.types[::-1], ir.BOOL)


TRIALS = {ir.Store: TrialStore, ir.Load: TrialLoad, ir.Barrier: TrialBarrier, ir.Check: TrialCheck}
_ORIGINALS = {trial: kind for kind, trial in TRIALS.items()}


def exchange(nodes, kinds):
    """In place, since a pipeline's state may refer to them."""
    for node in nodes:
        if type(node) in kinds:
            node.__class__, node.args = kinds[type(node)], node.args[::-1]


@contextlib.contextmanager
def on_trial(seed, kinds=tuple(TRIALS), only=None):
    """Meanwhile, trial nodes replace half of those of the `kinds`, in every pass or `only` in that one.

    A pass may refuse them, and then gets the real ones. Gives the names of those that have not, and have.
    """
    run, stream, passed, refused = pipeline.run, random.Random(seed), [], []

    def run_each(passes, kernel, state=None):
        hidden = []

        def hide():
            hidden.extend(
                node for node in ir.walk(kernel.body) if type(node) in kinds and stream.random() < 0.5
            )
            exchange(hidden, TRIALS)

        def reveal():
            exchange([*hidden, *ir.walk(kernel.body)], _ORIGINALS)
            hidden.clear()

        with fuzz_compare.running_passes(run):
            for each in passes:
                if not hidden and only in (None, each.name):
                    hide()
                try:
                    kernel = run([each], kernel, state)
                    passed.append(each.name)
                except ir.InternalError as error:
                    if "cannot handle Trial" not in str(error):
                        raise
                    refused.append(each.name)
                    reveal()
                    kernel = run([each], kernel, state)
                if only:
                    reveal()
        reveal()
        return kernel

    with fuzz_compare.running_passes(run_each):
        yield passed, refused


def compare(text, backends, compare=fuzz_compare.compare):
    with on_trial(text):
        return compare(text, backends)
