"""Walking a kernel in order, with the facts that hold for a live item at each point."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import kernelinterface as ki

from ... import ir
from ..intervals import MAX_EXTENT, clamp
from ..polynomials import Atom, Polynomial
from .assumptions import NOTHING, Assumptions, Proof, both, holds
from .induction import ZERO, Induction, Invariant
from .prover import MAX_CASE_FACTS, Case, Fact
from .values import Flag, Form, Merged, Values, bounded, one_of, unknown

_MAX_ROUNDS = 5
_MAX_CASES = 8

State: TypeAlias = dict[ir.Var, Form | Flag]


class Path(NamedTuple):
    """One way to reach the end of a construct."""

    state: State
    facts: list[Fact]
    """Those learned since the construct began."""


class IndexProofs(NamedTuple):
    """What is known about an `Index` of i and n."""

    inside: Proof = None
    """0 <= i < n"""
    from_end: Proof = None
    """-n <= i < 0"""
    not_negative: Proof = None
    either: Proof = None
    """-n <= i < n"""


class RangeAnalysis(Values):
    """Calls `visit` ahead of each node, when it can ask for proofs about the node's operands.

    A loop's body is walked until its invariants stand, so only the last visit to a node counts. Proofs
    must not be accepted before `run` has returned.
    """

    def __init__(self, kernel: ir.Kernel, assumptions: Assumptions) -> None:
        super().__init__(assumptions)
        self.kernel = kernel
        self.indices: dict[ir.Index, IndexProofs] = {}
        self._state: State = {}
        self._assigned: dict[ir.Node, dict[ir.Var, list[ir.Value]]] = {}
        self._starts: dict[ir.Node, int] = {}
        self._exits: dict[ir.Node, dict[ir.Node, Path]] = {}
        self.induction = Induction(self, kernel)

    def visit(self, node: ir.Node) -> None:
        pass

    def run(self) -> None:
        self._find_assignments(self.kernel.body)
        self._define_ids()
        self._block(self.kernel.body)

    def _find_assignments(self, block: ir.Block) -> dict[ir.Var, list[ir.Value]]:
        found = defaultdict(list)
        for node in block:
            if isinstance(node, ir.Assign) and not node.var.type.is_float:
                found[node.var].append(node.args[0])
            elif node.blocks:
                self._assigned[node] = self._find_assignments([n for nested in node.blocks for n in nested])
                for var, values in self._assigned[node].items():
                    found[var] += values
        return found

    def _define_ids(self) -> None:
        group = self.kernel.group
        for axis in range(3):
            extent = Polynomial.of(1)
            if axis < len(self.kernel.extents):
                extent = self.form(self.kernel.extents[axis]).polynomial
            for atom in extent.atoms:
                atom.interval = clamp(atom.interval, 1, MAX_EXTENT)
            if group is None:
                position = Polynomial.of(Atom(0, max(extent.interval()[1] - 1, 0)))
            else:
                position = self._define_group(group, axis, extent)
            self.ids[ir.IdKind.GLOBAL, axis] = position
            self.learn([Fact(extent - 1 - position)])
        if group is not None:
            self.ids[ir.IdKind.SUB_GROUP, 0] = Polynomial.of(Atom(0, group.x * group.y * group.z - 1))
            self.ids[ir.IdKind.LANE, 0] = Polynomial.of(Atom(0, ir.U64.bits - 1))

    def _define_group(self, group: ki.Dim3, axis: int, extent: Polynomial) -> Polynomial:
        size = group[axis]
        number = Polynomial.of(Atom(0, max(extent.interval()[1] - 1, 0) // size))
        local = Polynomial.of(Atom(0, size - 1) if size > 1 else 0)
        self.ids[ir.IdKind.GROUP, axis], self.ids[ir.IdKind.LOCAL, axis] = number, local
        if size > 1 and not extent.is_constant:
            if self.kernel.padded:
                last = self.quotient(extent - 1, Polynomial.of(size), NOTHING, ir.I64).polynomial
                self.learn([Fact(last - number)])
            else:
                self.learn([Fact(extent - (number + 1) * size)])
        return number * size + local

    def _block(self, block: ir.Block) -> bool:
        """Whether its end can be reached."""
        for node in block:
            self.visit(node)
            if isinstance(node, ir.Op):
                if node.type.is_int:
                    self.define(node)
                elif node.type is ir.BOOL:
                    self.define_test(node)
            elif node.blocks:
                if not self._construct(node):
                    return False
            elif isinstance(node, ir.Leave):
                self._exits[node.target][node] = self._path(node.target)
                return False
            elif isinstance(node, ir.Return):
                return False
            else:
                self._statement(node)
        return True

    def _statement(self, node: ir.Node) -> None:
        if isinstance(node, ir.Assign) and not node.var.type.is_float:
            value = node.args[0]
            known: Form | Flag | None = self.exact(value) if value.type.is_int else self._flag(value)
            self._state[node.var] = value if known is None else known
        elif isinstance(node, ir.Read) and not node.type.is_float:
            if node.type.is_int:
                self.forms[node] = self._held(node.var)
            elif not isinstance(known := self._state.get(node.var), Form):
                self.flags[node] = known
        elif isinstance(node, ir.Check):
            self.learn(self.consequences(node.args[0], True))
        elif isinstance(node, ir.Index):
            self.indices[node], self.forms[node] = self._index(node)
        elif isinstance(node, ir.Count):
            self.forms[node] = Form(Polynomial.of(Atom(0, ir.I32.max)))
        elif isinstance(node, ir.Value) and node.type.is_int:
            self.forms[node] = unknown(node.type)

    def _index(self, node: ir.Index) -> tuple[IndexProofs, Form]:
        (i, needs, _), length = self.form(node.args[0]), self.exact(node.args[1])
        n, needs = length.polynomial, needs | length.needs
        # A polynomial that is in range cannot have wrapped, so it need not be known to be exact.
        above = both(self.prove(i), needs)
        inside = None if above is None else both(above, self.prove(n - 1 - i))
        if inside is not None and holds(inside):
            return IndexProofs(inside), Form(i, inside)
        if not holds(above) and holds(negative := both(self.prove(-i - 1), needs)):
            from_end = both(negative, self.prove(i + n))
            if from_end is not None and holds(from_end):
                return IndexProofs(from_end=from_end), Form(i + n, from_end)
            return IndexProofs(inside, from_end), self._somewhere(node, length)
        if holds(above) and (form := self.at_least(node.args[0], 0)):
            self.learn([Fact(n - 1 - form.polynomial, form.needs | length.needs)])
            return IndexProofs(inside, not_negative=form.needs), form
        with self.briefly():
            either = both(self.prove(n - 1 - i), needs)
            either = both(either, self.prove(i + n)) if holds(either) else None
        return IndexProofs(inside, either=either), self._somewhere(node, length)

    def _somewhere(self, node: ir.Index, length: Form) -> Form:
        index, n = self.exact(node.args[0]), length.polynomial
        atom, needs = bounded(node, (index, length)), index.needs | length.needs
        self.learn([Fact(n - 1 - index.polynomial, needs), Fact(n + index.polynomial, needs)])
        self.learn([Fact(length.polynomial - 1 - Polynomial.of(atom), length.needs, atom)])
        return Form(Polynomial.of(atom))

    # Control flow

    def _path(self, construct: ir.Node) -> Path:
        return Path(self._state.copy(), self.facts[self._starts[construct] :])

    def _construct(self, node: ir.Node) -> bool:
        self._starts[node], self._exits[node] = len(self.facts), {}
        if isinstance(node, ir.If):
            paths = list(self._branches(node))
        elif isinstance(node, ir.Scope):
            paths = [self._path(node)] if self._block(node.blocks[0]) else []
        else:
            paths = self._loop(node)
        self.forget(self._starts[node])
        paths += self._exits.pop(node).values()
        if paths:
            self._merge(node, paths)
        return bool(paths)

    def _branches(self, node: ir.If) -> Iterator[Path]:
        before = self._state
        for block, truth in zip(node.blocks, (True, False)):
            self._state = before.copy()
            self.learn(self.consequences(node.args[0], truth))
            if self._block(block):
                yield self._path(node)
            self.forget(self._starts[node])

    def _merge(self, node: ir.Node, paths: list[Path]) -> None:
        shared = 0
        for facts in zip(*(path.facts for path in paths)):
            if any(fact is not facts[0] for fact in facts):
                break
            shared += 1
        self.learn(paths[0].facts[:shared])
        self._state = paths[0].state.copy()
        own = [path.facts[shared : shared + MAX_CASE_FACTS] for path in paths]
        for var in self._assigned[node]:
            known = [path.state.get(var) for path in paths]
            if all(each is known[0] for each in known):
                continue
            forms = [each for each in known if isinstance(each, Form)]
            if var.type is ir.BOOL:
                self._state[var] = Merged(
                    tuple((k, f) for k, f in zip(known, own) if not isinstance(k, Form))
                )
            elif len(forms) == len(paths) <= _MAX_CASES:
                self._state[var] = one_of(
                    [Case(*form[:2], facts) for form, facts in zip(forms, own)], var.type
                )
            else:
                self._state[var] = unknown(var.type)

    def _loop(self, node: ir.Node) -> list[Path]:
        """Guess invariants, walk the body, and drop those that it does not keep, until all stand."""
        before, limits = self._state, [self.exact(arg) for arg in node.args]
        if isinstance(node, ir.For):
            # First, so that proofs eliminate the variables before it.
            self.forms[node] = Form(Polynomial.of(bounded(node, limits)))
        for attempt in range(_MAX_ROUNDS + 1):
            self.forget(self._starts[node])
            invariants = self._start_iteration(node, before, guess=attempt < _MAX_ROUNDS)
            trips, finished = Form(ZERO), []
            self.learn(each.fact(trips) for each in invariants if not each.guess.rate.terms)
            if isinstance(node, ir.For):
                finished = [self._path(node)]
                finished[0].facts.extend(self.induction.at_end(invariants, *limits))
                trips = self._enter(node, *limits)
                self.learn(each.fact(trips) for each in invariants if each.guess.rate.terms)
            repeats = self._block(node.blocks[0])
            kept = [
                self.induction.is_kept(node, each, self._held(each.var), trips)
                for each in invariants
                if repeats
            ]
            if all(kept):
                break
        return finished

    def _start_iteration(self, node: ir.Node, before: State, guess: bool) -> list[Invariant]:
        self._state, invariants = before.copy(), list[Invariant]()
        for var, assigned in self._assigned[node].items():
            entry = self._state.pop(var, None)
            if isinstance(entry, Form):
                head = Atom(var.type.min, var.type.max)
                self._state[var] = Form(Polynomial.of(head))
                invariants += self.induction.guess(node, var, assigned, entry, head) if guess else ()
        return invariants

    def _held(self, var: ir.Var) -> Form:
        known = self._state.get(var)
        return known if isinstance(known, Form) else unknown(var.type)

    def _enter(self, node: ir.For, start: Form, stop: Form) -> Form:
        """Learns the bounds of the loop's value, and gives the number of iterations before this one."""
        value = self.forms[node].polynomial
        if start.needs or not start.polynomial.is_constant:
            self.learn([Fact(value - start.polynomial, start.needs)])
        if stop.needs or not stop.polynomial.is_constant:
            self.learn([Fact(stop.polynomial - 1 - value, stop.needs)])
        return Form(value - start.polynomial, start.needs)
