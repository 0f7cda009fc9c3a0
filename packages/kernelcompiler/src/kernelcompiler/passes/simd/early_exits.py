"""Giving up a loop's fast copy as soon as one of its tests fails, once the layout is known.

Loop versioning makes a failed test clear a flag, and makes the loads after it harmless. A branch costs less:
scalar code leaves the loop, and a speculative block restarts, so that it needs no slow copy of its own.
"""

from collections.abc import Iterator

from ... import ir
from ..loop_versioning.speculation import Usual
from .regions import rewrite_regions
from .schedule import Schedule, VectorLayout
from .speculation import NEVER_REPORTED, prevents_restart


def exit_early(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    def change(region: ir.Kernel, layout: VectorLayout, is_speculative: bool) -> ir.Kernel:
        if layout.lanes and not is_speculative:
            return region
        is_versioned = any(isinstance(node, ir.Unlikely) for node in ir.walk(region.body))
        return (_Restarter() if is_speculative else _Leaver()).kernel(region) if is_versioned else region

    return rewrite_regions(kernel, schedule, change)


def _is_flag(node: ir.Node) -> bool:
    return isinstance(node, ir.Read | ir.Assign) and isinstance(node.var, Usual)


def _terms(test: ir.Value) -> Iterator[ir.Value]:
    """Those of a conjunction. The two ends of a range stay together, to become one comparison."""
    if isinstance(test, ir.Op) and test.op == "and":
        if any(getattr(arg, "op", None) not in ir.ops.COMPARISONS for arg in test.args):
            for arg in test.args:
                yield from _terms(arg)
            return
    yield test


class _Exits(ir.Rewriter):
    """Branches on each test where it is made, and takes it to hold from there to the end of the block."""

    def wanted(self, node: ir.Node) -> dict[ir.Value, bool]:
        """What must hold for a node to be reached as usual."""
        raise NotImplementedError

    def give_up_unless(self, test: ir.Value, owner: ir.Node) -> bool:
        """Gives whether that is possible here."""
        raise NotImplementedError

    def block(self, block: ir.Block) -> None:
        # An item that jumps away never gets to the later tests, which may well fail for it.
        places, first = {node: at for at, node in enumerate(block)}, 0
        tests: dict[int, list[tuple[ir.Value, bool, ir.Node]]] = {}
        for at, node in enumerate(block):
            for test, is_true in self.wanted(node).items():
                tests.setdefault(max(places.get(test, -1) + 1, first), []).append((test, is_true, node))
            if isinstance(node, ir.If) and any(map(ir.ends, node.blocks)):
                first = at + 1
        before: dict[ir.Node | ir.Var, ir.Value] = {}
        for at, node in enumerate(block):
            for test, is_true, owner in tests.get(at, ()) if not ir.ends(self.builder.block) else ():
                holds = self.value(test) if is_true else self.builder.op("not", self.value(test))
                if holds is ir.TRUE or self.give_up_unless(holds, owner):
                    before.setdefault(test, self.value(test))
                    self.mapped[test] = ir.const(ir.BOOL, is_true)
            super().block([node])
        self.mapped.update(before)


class _Leaver(_Exits):
    loop: ir.Node

    def wanted(self, node: ir.Node) -> dict[ir.Value, bool]:
        terms = list(_terms(node.args[0])) if isinstance(node, ir.Assign) and _is_flag(node) else []
        is_in_loop = any(isinstance(term, ir.Read) and term.var is node.var for term in terms)  # type: ignore[attr-defined]
        return {term: True for term in terms if is_in_loop and not _is_flag(term)}

    def give_up_unless(self, test: ir.Value, owner: ir.Node) -> bool:
        assert isinstance(owner, ir.Assign)
        with self.builder.when(self.builder.op("not", test), ir.Unlikely):
            self.builder.assign(owner.var, ir.FALSE)
            self.builder.emit(ir.Leave(self.mapped[self.loop]))
        return True

    def node(self, node: ir.Node) -> ir.Node | None:
        if node.effects.repeats:  # Only innermost loops are versioned.
            self.loop = node
        return self.copy(node)


class _Restarter(_Exits):
    may_restart = True

    def wanted(self, node: ir.Node) -> dict[ir.Value, bool]:
        if isinstance(node, ir.Assign) and _is_flag(node):
            return {term: True for term in _terms(node.args[0]) if not _is_flag(term)}
        if not isinstance(node, ir.Unlikely):
            return {}
        test = node.args[0]
        return {test.args[0]: True} if isinstance(test, ir.Op) and test.op == "not" else {test: False}

    def give_up_unless(self, test: ir.Value, owner: ir.Node) -> bool:
        if self.may_restart:
            self.builder.emit(ir.Check(test, NEVER_REPORTED, ()))
        return self.may_restart

    def node(self, node: ir.Node) -> ir.Node | None:
        if self.may_restart and isinstance(node, ir.Read) and _is_flag(node):
            return ir.TRUE
        if isinstance(node, ir.Unlikely) and all(
            self.value(test) is ir.const(ir.BOOL, is_true) for test, is_true in self.wanted(node).items()
        ):
            self.block(node.blocks[1])
            return None
        if node.effects.repeats or not node.blocks:
            self.may_restart = self.may_restart and not prevents_restart([node])
        return self.copy(node)
