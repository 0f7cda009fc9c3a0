"""The prover's claims, checked at every point of a small grid, where being one out shows."""

import itertools
import math
import random

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.analysis.polynomials import Atom
from kernelcompiler.analysis.ranges import NOTHING, Assumptions, Polynomial
from kernelcompiler.analysis.ranges.prover import Fact
from kernelcompiler.analysis.ranges.values import Values
from kernelcompiler.signature import Example

ONE = ki.Dim3(1, 1, 1)


def at(polynomial, point):
    return sum(factor * math.prod(map(point.get, key)) for key, factor in polynomial.terms.items())


def random_polynomial(rng, atoms):
    result = Polynomial.of(rng.randint(-3, 5))
    for _ in range(2):
        factors = map(Polynomial.of, rng.choices(atoms, k=rng.choice([1, 1, 1, 2])))
        result += math.prod(factors, start=Polynomial.of(rng.choice([-3, -2, -1, -1, 1, 1, 2])))
    return result


def test_the_least_value_is_never_overestimated():
    rng, tight, total = random.Random(0), 0, 0
    for _ in range(300):
        values = Values(Assumptions(Example(None, (), ki.Geometry(ONE, ONE, 1)), False))
        atoms = [Atom(1, 4), Atom(0, 5), Atom(-3, 4)]
        ranges = (range(atom.interval[0], atom.interval[1] + 1) for atom in atoms)
        points = [dict(zip(atoms, numbers)) for numbers in itertools.product(*ranges)]
        a, b = random_polynomial(rng, atoms), Polynomial.of(rng.choice([atoms[0], 2, 3]))
        atoms += values.quotient(a, b, NOTHING, ir.I64).polynomial.atoms
        points = [{**point, atoms[-1]: at(a, point) // at(b, point)} for point in points]
        facts = [random_polynomial(rng, atoms) for _ in range(2)]
        values.learn(map(Fact, facts))
        points = [point for point in points if all(at(fact, point) >= 0 for fact in facts)]
        for claim in (random_polynomial(rng, atoms) for _ in range(4 if points else 0)):
            least = min(at(claim, point) for point in points)
            assert values.prove(claim - least - 1) is None
            tight += values.prove(claim - least) is not None
            total += 1
    assert tight > total // 4
