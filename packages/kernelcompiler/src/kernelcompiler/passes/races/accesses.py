"""A kernel's accesses as polynomials, with what is known there and what the polynomials' atoms stand for."""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import NamedTuple

from ... import ir
from ...analysis.intervals import UNBOUNDED
from ...analysis.polynomials import RING, Atom
from ...analysis.ranges import Assumptions, Polynomial, Proof, RangeAnalysis, both, holds
from ...analysis.ranges.flow import State
from ...analysis.ranges.induction import Invariant
from ...analysis.ranges.prover import Case, Fact
from ...analysis.ranges.values import Form
from ...analysis.uniformity import Level, Uniformity
from .bits import as_arithmetic
from .phases import Phases

_MAX_UNMERGED = 6


def is_own_access(node: ir.Node) -> bool:
    """Whether an item touches memory here by itself, and not as a whole group starts or fills an array."""
    return bool(node.effects.accesses) and not isinstance(node, ir.Renew | ir.Fill)


class SharedBy(IntEnum):
    """Which items have the same value of an atom."""

    LAUNCH = 0
    GROUP = 1
    TRIP = 2  # those of one group, in one trip of the loops that have barriers
    NONE = 3


class Reference(NamedTuple):
    """An array reference, for one or more nodes: each has some such offset, where all of `facts` hold."""

    buffer: ir.Buffer
    phase: int
    offset: Form
    facts: tuple[Fact, ...]


class Accesses(RangeAnalysis):
    def __init__(
        self, kernel: ir.Kernel, assumptions: Assumptions, uniformity: Uniformity, phases: Phases
    ) -> None:
        super().__init__(kernel, assumptions)
        self.uniformity, self.phases = uniformity, phases
        self.sharing: dict[Atom, SharedBy] = {}
        self.definitions: dict[Atom, Case] = {}
        """What an atom is, in terms of those that it was made from."""
        self.xors: list[tuple[Form, ...]] = []
        """Each of the three is the xor of the other two."""
        self._written = ir.written_buffers(kernel)
        self._accesses: dict[ir.Node, Reference] = {}
        self._counters: dict[tuple[ir.Var, ir.Value], tuple[Atom, Form, Atom]] = {}
        """By a loop's only assignment to a variable: its atom, its value on entry, and the loop's mark."""
        self._limits: dict[ir.Node, list[Form]] = {}
        self._marks: dict[ir.Node, Atom] = {}
        """For each loop, an atom that outranks all from before it."""
        self.run()
        self.forget(0)
        for (kind, _), id in self.ids.items():
            for atom in id.atoms if kind is not ir.IdKind.GLOBAL or not kernel.group else ():
                self.sharing[atom] = SharedBy.GROUP if kind is ir.IdKind.GROUP else SharedBy.NONE
        self._explain(kernel.body, SharedBy.LAUNCH)

    def of(self, nodes: Collection[ir.Node], merged: bool = False) -> list[Reference]:
        """A few accesses that cover the nodes."""
        # Some are never reached.
        accesses = [self._accesses[node] for node in nodes if node in self._accesses]
        families: defaultdict[object, list[Reference]] = defaultdict(list)
        merged = merged or len(accesses) > _MAX_UNMERGED
        for access in accesses:
            offset = access.offset.polynomial
            key = _varying_part(offset) if merged else (offset, access.facts)
            families[access.buffer, access.phase, key].append(access)
        return [_covering(family) for family in families.values()]

    def prove_in(self, steps: int, claim: Polynomial) -> Proof:
        self._effort = steps
        return self.prove(claim)

    def sharing_of(self, polynomial: Polynomial) -> SharedBy:
        levels = (self.sharing.get(atom, SharedBy.NONE) for atom in polynomial.atoms if not atom.source)
        return max(levels, default=SharedBy.LAUNCH)

    # During the walk

    def visit(self, node: ir.Node) -> None:
        if isinstance(node, ir.Access) and node.buffer.may_race:
            # An offset is a sum of checked indices times strides, so it has not wrapped.
            offset = self.form(node.args[0])
            self._accesses[node] = Reference(node.buffer, self.phases.of[node], offset, tuple(self.facts))
        elif isinstance(node, ir.Read) and isinstance(held := self._state.get(node.var), Form):
            self._state[node.var] = self._decided(held)
        elif node.effects.repeats:
            self._marks[node], self._limits[node] = Atom(0, 0), [*map(self.exact, node.args)]
        elif isinstance(node, ir.Assign) and (counter := self._counters.pop((node.var, node.args[0]), None)):
            self._explain_counter(self.exact(node.args[0]), *counter)

    def define(self, node: ir.Op) -> None:
        if node.op == "within" and node.type is ir.I64:  # An index, or a range's item: it has not wrapped.
            self.forms[node.args[0]] = self.form(node.args[0])._replace(exact=True)
        if form := as_arithmetic(self, node):
            self.forms[node] = form
        else:
            super().define(node)
            self.forms[node] = self._decided(self.forms[node])

    def _decided(self, form: Form) -> Form:
        """A choice that the launch settles, as it does the clamping of most slices, is what is chosen."""
        atoms, needs, live = form.polynomial.atoms, form.needs, []
        if len(atoms) != 1 or form.polynomial != Polynomial.of(atoms[0]) or not form.exact:
            return form
        for case in atoms[0].cases:
            with self.briefly():
                proof = (
                    both(self.prove(-case.facts[0].claim - 1), case.facts[0].needs) if case.facts else None
                )
            if proof is not None and holds(proof):
                needs |= proof
            else:
                live.append(case)
        if len(live) != 1:
            return form
        self.learn(Fact(fact.claim, fact.needs | needs) for fact in live[0].facts)
        return Form(live[0].value, needs | live[0].needs)

    def _start_iteration(self, node: ir.Node, before: State, guess: bool) -> list[Invariant]:
        invariants = super()._start_iteration(node, before, guess)
        for var, values in self._assigned[node].items():
            entry, head = before.get(var), self._state.get(var)
            if len(values) == 1 and isinstance(entry, Form) and isinstance(head, Form):
                self._counters[var, values[0]] = head.polynomial.atoms[0], entry, self._marks[node]
        return invariants

    def _explain_counter(self, following: Form, head: Atom, entry: Form, mark: Atom) -> None:
        """If a loop only ever advances a variable by one fixed step, as a grid-stride `while` does."""
        step = following.polynomial - Polynomial.of(head)
        if all(atom.rank < mark.rank for atom in step.atoms):
            value = entry.polynomial + step * Polynomial.of(Atom(0, ir.I64.max))
            self.definitions[head] = Case(value, entry.needs | following.needs, ())

    # After it

    def _is_fixed(self, buffer: ir.Buffer) -> bool:
        return buffer.source is not None and buffer not in self._written

    def _explain(self, block: ir.Block, limit: SharedBy) -> None:
        """`limit` is the most that the loops around the block let items share."""
        for node in block:
            inner = limit
            if node.effects.repeats:
                inner = max(limit, SharedBy.TRIP if node in self.phases.holders else SharedBy.NONE)
            if isinstance(node, ir.Value) and node in self.forms:
                atoms = self.forms[node].polynomial.atoms
                is_lone = len(atoms) == 1 and self.forms[node].polynomial == Polynomial.of(atoms[0])
                if is_lone and not atoms[0].source and atoms[0] not in self.sharing:
                    self._explain_atom(atoms[0], node, inner)
            for nested in node.blocks:
                self._explain(nested, inner)

    def _explain_atom(self, atom: Atom, node: ir.Value, limit: SharedBy) -> None:
        levels = {Level.LAUNCH: SharedBy.LAUNCH, Level.GROUP: SharedBy.GROUP}
        sharing = levels.get(self.uniformity.level(node), SharedBy.NONE)
        args = [self.form(arg) for arg in node.args[: 2 if isinstance(node, ir.Index) else None]]
        is_function = isinstance(node, ir.Op | ir.Index) or (
            isinstance(node, ir.Load) and self._is_fixed(node.buffer)
        )
        if is_function and all(arg.type.is_int for arg in node.args):  # It may be the same in every trip.
            limit = min(limit, max(self.sharing_of(arg.polynomial) for arg in args))
        self.sharing[atom] = max(sharing, limit)
        if isinstance(node, ir.Op) and node.op == "xor":
            if all(arg.exact for arg in args):
                self.xors.append((Form(Polynomial.of(atom)), *args))
        elif isinstance(node, ir.For):
            (start, needs, _), (stop, stop_needs, _), trips = *self._limits[node], Atom(0, ir.I64.max)
            if not start.is_uniform:
                room = Fact(stop - start - 1 - Polynomial.of(trips), needs | stop_needs, trips)
                self.definitions[atom] = Case(start + Polynomial.of(trips), needs, [room])
        elif value := _congruent(node, args):
            bits = min(node.type.bits, node.args[0].type.bits)
            wraps = Polynomial.of(0 if isinstance(node, ir.Index) and args[0].exact else Atom(*UNBOUNDED)) * (
                1 << bits
            )
            needs = frozenset().union(*(arg.needs for arg in args))
            self.definitions[atom] = Case(value + wraps, needs, ())


def _congruent(node: ir.Value, args: Sequence[Form]) -> Polynomial | None:
    """What a value is, but for wrapping."""
    if not args or not node.args[0].type.is_int:
        return None
    a, b = args[0].polynomial, args[-1].polynomial
    if isinstance(node, ir.Index):
        return a + b * Polynomial.of(Atom(0, 1))
    op = node.op if isinstance(node, ir.Op) else None
    return RING[op](a, b) if op in ("add", "sub", "mul") else a if op == "cast" else None


def _varying_part(polynomial: Polynomial) -> Polynomial:
    return Polynomial({key: n for key, n in polynomial.terms.items() if key and not key[-1].source})


def _covering(family: list[Reference]) -> Reference:
    """Where the offsets differ in the factor of a term, a new atom ranges over those factors."""
    offsets = [access.offset.polynomial for access in family]
    total = _varying_part(offsets[0])
    for monomial in dict.fromkeys(key for offset in offsets for key in (offset - total).terms):
        factors = [offset.terms.get(monomial, 0) for offset in offsets]
        least = min(factors)
        step = math.gcd(*(factor - least for factor in factors))
        factor = Polynomial.of(Atom(0, (max(factors) - least) // step) if step else 0) * step + least
        total += Polynomial({monomial: 1}) * factor
    common = functools.reduce(set.intersection, (set(access.facts) for access in family))
    needs = frozenset().union(*(access.offset.needs for access in family))
    facts = tuple(fact for fact in family[0].facts if fact in common)
    return family[0]._replace(offset=Form(total, needs), facts=facts)
