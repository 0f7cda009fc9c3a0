"""Nodes that no pass has heard of, which stand in for some of a case's own while it goes through a pipeline.

Passes know only what these declare. So if the case then runs differently, one has ignored an effect.
"""

import contextlib
import dataclasses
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


class TrialAtomic(ir.Value):
    """args: those of an `Atomic`, backwards."""

    __slots__ = ("buffer", "op")
    effects = ir.Effects(reads=("buffer",), writes=("buffer",), atomic=True)

    def check(self, rules):
        rules.require(self.args[-1].type.is_int, "it ends with an offset")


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


TRIALS = {
    ir.Store: TrialStore,
    ir.Load: TrialLoad,
    ir.Atomic: TrialAtomic,
    ir.Barrier: TrialBarrier,
    ir.Check: TrialCheck,
}
_ORIGINALS = {trial: kind for kind, trial in TRIALS.items()}


def exchange(nodes, kinds):
    """In place, since a pipeline's state may refer to them."""
    for node in nodes:
        if type(node) in kinds:
            node.__class__, node.args = kinds[type(node)], node.args[::-1]


@contextlib.contextmanager
def on_trial(is_chosen, only=None):
    """Meanwhile, trial nodes replace the chosen ones, in every pass or `only` in that one.

    A pass may refuse them, and then gets the real ones.
    """
    trial = _Trial(is_chosen, only)
    with fuzz_compare.running_passes(trial.run):
        yield trial


class _Trial:
    def __init__(self, is_chosen, only):
        self.is_chosen, self.only, self.plain_run = is_chosen, only, pipeline.run
        self.hidden, self.is_running = [], False
        self.passed, self.refused = set(), set()
        """The names of the passes that have changed a kernel with trial nodes, and that have refused one."""

    def run(self, passes, kernel, state=None):
        if self.is_running:  # A pass's own list.
            return self.plain_run(passes, kernel, state)
        self.is_running = True
        try:
            for each in passes:
                kernel = self.run_one(each, kernel, state)
            return kernel
        finally:
            self.is_running = False
            self.reveal(kernel)

    def run_one(self, each, kernel, state):
        if not self.hidden and self.only in (None, each.name):
            self.hidden = [n for n in ir.walk(kernel.body) if type(n) in TRIALS and self.is_chosen(n)]
            exchange(self.hidden, TRIALS)
        try:
            result = self.plain_run([each], kernel, state)
        except ir.InternalError as error:
            if "cannot handle Trial" not in str(error):
                raise
            self.refused.add(each.name)
            self.reveal(kernel)
            return self.plain_run([each], dataclasses.replace(kernel), state)  # Analyses go by identity.
        self.hidden += (node for node in ir.walk(result.body) if type(node) in _ORIGINALS)
        self.passed.update([each.name] * (bool(self.hidden) and result is not kernel))
        if self.only:
            self.reveal(result)
        return result

    def reveal(self, kernel):
        exchange([*self.hidden, *ir.walk(kernel.body)], _ORIGINALS)
        self.hidden = []


def compare(text, backends, compare=fuzz_compare.compare):
    stream = random.Random(text)
    with on_trial(lambda node: stream.random() < 0.3):
        return compare(text, backends)
