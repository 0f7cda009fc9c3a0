"""Dependence testing: proving that two accesses reach one element only if one item makes both."""

from ... import ir
from ...analysis.ranges import NOTHING, Polynomial, Proof, both
from ...analysis.ranges.values import Form
from .accesses import Accesses, Reference, SharedBy
from .other import OtherItem
from .solver import Solver


class Dependence:
    def __init__(self, accesses: Accesses) -> None:
        self.accesses = accesses
        self._others = {level: OtherItem(accesses, level) for level in SharedBy}
        self.near_misses: list[Proof] = []
        """From the last test that failed: proofs of steps that another launch could take."""

    def never_meet(self, a: Reference, b: Reference, shift: Polynomial) -> Proof:
        """A proof that holds, or None. `b`'s buffer starts `shift` elements after `a`'s."""
        accesses, phases = self.accesses, self.accesses.phases
        kinds = ir.IdKind
        if accesses.kernel.group is None:
            return self._implies(a, b, shift, SharedBy.LAUNCH, [kinds.GLOBAL])
        proof: Proof = NOTHING
        if a.buffer.space is ir.Space.GLOBAL:
            proof = self._implies(a, b, shift, SharedBy.LAUNCH, [kinds.GROUP])
        if proof is None or not phases.overlap(a.phase, b.phase):
            return proof
        level = SharedBy.TRIP if phases.in_one_trip(a.phase, b.phase) else SharedBy.GROUP
        return both(proof, self._implies(a, b, shift, level, [kinds.LOCAL], [kinds.SUB_GROUP, kinds.LANE]))

    def _implies(
        self,
        a: Reference,
        b: Reference,
        shift: Polynomial,
        level: SharedBy,
        *goals: list[ir.IdKind],
    ) -> Proof:
        """That one element implies equal ids, for all the kinds of one goal."""
        accesses, other = self.accesses, self._others[level]
        gaps = [
            [
                id - other.polynomial(id)
                for (kind, _), id in accesses.ids.items()
                if kind in goal and any(id.interval())
            ]
            for goal in goals
        ]
        solver = Solver(accesses, other, gaps, [a.facts, [*map(other.fact, b.facts)]])
        equation = a.offset.polynomial - other.polynomial(b.offset.polynomial) - shift
        proof = solver.solve(Form(equation, a.offset.needs | b.offset.needs))
        self.near_misses = solver.near_misses
        return proof
