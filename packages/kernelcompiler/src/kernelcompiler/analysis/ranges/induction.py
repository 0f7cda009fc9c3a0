"""Invariants of loops: bounds on their variables, which are guessed and then proved by induction."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ... import ir
from ..intervals import widens
from ..polynomials import Atom, Polynomial
from .assumptions import Need, both, holds
from .prover import ONE, Fact
from .values import Form, Values

LIMIT = 2**31 - 2**20
"""What counts as fitting 32 bits. Padding items and idle lanes go a little further, hence the margin."""

ZERO = Polynomial.of(0)

_MAX_RATE = 1 << 24
_MAX_WIDE_RATE = 1 << 32
"""For an I64: a total of 32-bit numbers cannot overflow in a loop of ordinary length."""
_MODULI = (1 << 31, 1 << 32, 1 << 48)
_MAX_ESTIMATE_DEPTH = 10


class Guess(NamedTuple):
    """That a variable does not pass `base + rate * trips`. With no base, its value on entry is meant."""

    upper: bool
    base: int | None = None
    rate: Polynomial = ZERO


_RISES, _FALLS = Guess(False), Guess(True)
_NOT_NEGATIVE, _JUST_NEGATIVE = Guess(False, 0), Guess(False, -1)
_SMALL_ABOVE, _SMALL_BELOW = Guess(True, LIMIT), Guess(False, -LIMIT)
_INT32 = [Guess(True, ir.I32.max), Guess(False, ir.I32.min)]


class Invariant(NamedTuple):
    var: ir.Var
    guess: Guess
    head: Atom
    """The variable's value when an iteration starts."""
    base: Polynomial
    need: Need

    def claim(self, value: Polynomial, trips: Polynomial) -> Polynomial:
        room = self.base + self.guess.rate * trips - value
        return room if self.guess.upper else -room

    def fact(self, trips: Form) -> Fact:
        return Fact(
            self.claim(Polynomial.of(self.head), trips.polynomial), trips.needs | {self.need}, self.head
        )


class Induction:
    """Remembers each loop's guesses, so that walking an outer loop again does not repeat their failures."""

    def __init__(self, values: Values, kernel: ir.Kernel) -> None:
        self.values, self._kernel = values, kernel
        self._guesses: dict[tuple[ir.Node, ir.Var], list[Guess]] = {}
        self._refuted: set[tuple[ir.Node, ir.Var, Guess]] = set()
        self._totals: defaultdict[Atom, dict[bool, Polynomial]] = defaultdict(dict)
        """How far a variable can have got when its loop ends, downward and upward."""

    @functools.cached_property
    def mixes_int32(self) -> bool:
        """Whether Python's ints and int32s meet, as in `best = max(best, scores[k])`."""
        choices = (
            n for n in ir.walk(self._kernel.body) if getattr(n, "op", None) in ("min", "max", "select")
        )
        return any(widens(arg) and arg.args[0].type is ir.I32 for node in choices for arg in node.args)

    def guess(
        self, loop: ir.Node, var: ir.Var, assigned: list[ir.Value], entry: Form, head: Atom
    ) -> Iterator[Invariant]:
        """The guesses that hold on entry."""
        if (loop, var) not in self._guesses:
            self._guesses[loop, var] = _likely(var, assigned, var.type is ir.I64 and self.mixes_int32)
        for guess in self._guesses[loop, var]:
            base = entry.polynomial if guess.base is None else Polynomial.of(guess.base)
            invariant = Invariant(var, guess, head, base, Need())
            proof = both(self.values.prove(invariant.claim(entry.polynomial, ZERO)), entry.needs)
            if proof is not None and holds(proof):
                invariant.need.rests_on = proof
                yield invariant

    def is_kept(self, loop: ir.Node, invariant: Invariant, value: Form, trips: Form) -> bool:
        """Whether it holds again after an iteration, which leaves `value`. If not, it is dropped."""
        var, guess = invariant.var, invariant.guess
        proof = both(self.values.prove(invariant.claim(value.polynomial, trips.polynomial + 1)), value.needs)
        if proof is not None and holds(proof):
            invariant.need.rests_on |= (proof | trips.needs) if guess.rate.terms else proof
            return True
        self._refuted.add((loop, var, guess))
        self._guesses[loop, var].remove(guess)
        if guess is _SMALL_ABOVE:
            self._guess_modulus(loop, invariant, value.polynomial)
        if (
            isinstance(loop, ir.For)
            and not guess.rate.terms
            and (guess.base is None or abs(guess.base) == LIMIT)
        ):
            self._guess_rate(loop, invariant, value.polynomial)
        return False

    def _guess_rate(self, loop: ir.For, failed: Invariant, value: Polynomial) -> None:
        upper = failed.guess.upper
        rate = self._estimate(value - Polynomial.of(failed.head), upper, failed.head, _MAX_ESTIMATE_DEPTH)
        limit = _MAX_WIDE_RATE if failed.var.type is ir.I64 else _MAX_RATE
        if rate is not None and all(abs(factor) <= limit for factor in rate.terms.values()):
            self._add(loop, failed.var, Guess(upper, None, rate))

    def _guess_modulus(self, loop: ir.Node, failed: Invariant, value: Polynomial) -> None:
        """A remainder, such as a generator's state, may be small enough for its products to fit."""
        if not any(atom is failed.head or atom.cases for atom in value.atoms):
            with self.values.briefly():
                limit = next((limit for limit in _MODULI if holds(self.values.prove(-value + limit))), None)
            if limit:
                self._add(loop, failed.var, Guess(True, limit))

    def _add(self, loop: ir.Node, var: ir.Var, guess: Guess) -> None:
        if guess not in self._guesses[loop, var] and (loop, var, guess) not in self._refuted:
            self._guesses[loop, var].append(guess)

    def _estimate(self, step: Polynomial, upper: bool, head: Atom, depth: int) -> Polynomial | None:
        """A likely bound on what one iteration adds, in terms of params alone."""
        others = [
            atom for atom in step.atoms if atom is not head and not self.values.assumptions.is_param(atom)
        ]
        if not others or not depth:
            return None if others or head in step.atoms else step
        atom = others[0]
        factor, rest = step.split(atom)
        side = upper == (sum(factor.interval()) >= 0)
        if side in self._totals.get(atom, ()):
            choices = [self._totals[atom][side]]
        elif atom.cases and max(map(abs, atom.interval)) > _MAX_RATE:
            choices = [case.value for case in atom.cases[:2]]
        elif abs(atom.interval[side]) > _MAX_WIDE_RATE and (limit := self._limit(atom, side)):
            choices = [limit]
        else:
            choices = [Polynomial.of(atom.interval[side])]
        found = [
            self._estimate(rest + factor * choice, upper, head, max(depth - len(choices), 0))
            for choice in choices
        ]
        bounds = [bound for bound in found if bound is not None]
        return (max if upper else min)(bounds, key=lambda bound: bound.interval()[upper], default=None)

    def _limit(self, atom: Atom, upper: bool) -> Polynomial | None:
        """A bound that is known here, such as the stop of an outer loop on its counter."""
        bound = next((bound for bound in atom.bounds[upper] if bound.scale == ONE), None)
        return bound and (bound.rest if upper else -bound.rest)

    def at_end(self, invariants: list[Invariant], start: Form, stop: Form) -> list[Fact]:
        """What the invariants say once a `For` has run its course."""
        count = stop.polynomial - start.polynomial
        for each in invariants:
            if each.guess.base is None:
                self._totals[each.head][each.guess.upper] = each.base + each.guess.rate * count
        growing = [each for each in invariants if each.guess.rate.terms]
        proof = both(self.values.prove(count), start.needs | stop.needs) if growing else None
        return (
            [each.fact(Form(count, proof)) for each in growing] if proof is not None and holds(proof) else []
        )


def _likely(var: ir.Var, assigned: list[ir.Value], may_be_int32: bool) -> list[Guess]:
    """The guesses worth a walk of the loop's body, weakest first."""
    steps = [_step(var, value) for value in assigned]
    if all(step > 0 for step in steps):
        guesses = [_SMALL_ABOVE, _RISES]
    elif all(step < 0 for step in steps):
        guesses = [_SMALL_BELOW, _JUST_NEGATIVE, _NOT_NEGATIVE, _FALLS]
    else:
        guesses = [*_INT32 * may_be_int32, _SMALL_ABOVE, _SMALL_BELOW, _NOT_NEGATIVE, _RISES, _FALLS]
    return [guess for guess in guesses if var.type is ir.I64 or guess not in (_SMALL_ABOVE, _SMALL_BELOW)]


def _step(var: ir.Var, value: ir.Value) -> int:
    """The constant that `value` adds to the variable, if that is all it does. Else 0."""
    match value:
        case ir.Op(op="add", args=(ir.Read(var=read), ir.Const(value=step))) if read is var:
            return var.type.signed.wrap(step)
    return 0
