"""Derives the constants of `kernelcompiler.library.maths`, and rewrites its `_constants.py`.

Run `python tools/fit_maths.py`; it needs mpmath. It prints each polynomial's error, in units of 2**-24 or
2**-53 of the function's value, once its coefficients have been rounded.
"""

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "packages/kernelcompiler/src/kernelcompiler/library/maths/_constants.py"
GRID = 300
REFITS = 3

Real = Any
Function = Callable[[Real], Real]


class Format(NamedTuple):
    bits: int
    precision: int
    max_exponent: int

    def pick(self, single: Any, double: Any) -> Any:
        return single if self.bits == 32 else double

    def round(self, value: Real) -> float:
        return float(mp.fadd(value, 0, prec=self.precision))

    def pieces(self, value: Real, count: int, spare: int = 0, rounding: str = "n") -> tuple[float, ...]:
        """Floats that add up to `value`. The first leaves `spare` low bits clear."""
        piece = mp.fadd(value, 0, prec=self.precision - spare, rounding=rounding)
        return (float(piece), *(self.pieces(value - piece, count - 1, 0, rounding) if count > 1 else ()))


class Fit(NamedTuple):
    """A polynomial for `target`, whose error counts `weight` times in the result's relative error."""

    meaning: str
    terms: int
    low: Real
    high: Real
    target: Function
    weight: Function


def evaluate(coefficients: Sequence[Real], x: Real) -> Real:
    result = mp.mpf(0)
    for coefficient in reversed(coefficients):
        result = result * x + coefficient
    return result


def remez(xs: list[Real], ys: list[Real], weights: list[Real], terms: int) -> list[Real]:
    """The polynomial with the least greatest weighted error on these points."""
    chosen = [round((k + 0.5) * len(xs) / (terms + 1)) for k in range(terms + 1)]
    for _ in range(40):
        rows = [
            [xs[at] ** j for j in range(terms)] + [(-1) ** k / weights[at]] for k, at in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(rows, [ys[at] for at in chosen])
        errors = [(y - evaluate(coefficients, x)) * weight for x, y, weight in zip(xs, ys, weights)]
        if max(map(abs, errors)) < 1.02 * abs(level):
            break
        chosen = alternating_peaks(errors, terms + 1)
    return coefficients


def alternating_peaks(errors: list[Real], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), lambda at: errors[at] > 0)
    peaks = [max(run, key=lambda at: abs(errors[at])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def solve(fit: Fit, format: Format) -> tuple[tuple[float, ...], float]:
    """The coefficients and their error. The first few are rounded in turn, so the rest make up for it."""
    low, high = mp.mpf(fit.low), mp.mpf(fit.high)
    xs = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * k + 1) / (2 * GRID))) / 2 for k in range(GRID)]
    ys, weights = [fit.target(x) for x in xs], [abs(fit.weight(x)) for x in xs]
    result: list[float] = []
    for done in range(min(REFITS, fit.terms)):
        rest = [(y - evaluate(result[:done], x)) / x**done for x, y in zip(xs, ys)]
        scaled = [weight * abs(x) ** done for x, weight in zip(xs, weights)]
        result[done:] = map(format.round, remez(xs, rest, scaled, fit.terms - done))
    error = max(abs(y - evaluate(result, x)) * weight for x, y, weight in zip(xs, ys, weights))
    return tuple(result), float(error * 2**format.precision)


def odd(name: str, terms: int, limit: Real, function: Function) -> Fit:
    return Fit(
        f"{name}(x) = x + x**3 * P(x**2)",
        terms,
        0,
        limit**2,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def exponentials(format: Format) -> Iterator[tuple[str, Fit]]:
    pick, edge = format.pick, mp.ln2 / 2 * 1.001

    def tail(x: Real) -> Real:
        return (mp.expm1(x) - x) / x**2

    def power(x: Real) -> Real:
        return (2**x - 1) / x

    meaning = "exp(x) = 1 + x + x**2 * P(x)"
    yield "EXP", Fit(meaning, pick(5, 10), -edge, edge, tail, lambda x: x**2 / mp.exp(x))
    yield "EXPM1", Fit(meaning, pick(6, 11), -edge, edge, tail, lambda x: x**2 / mp.expm1(x))
    meaning = "2**x = 1 + x * P(x)"
    yield "EXP2", Fit(meaning, pick(6, 11), -0.5, 0.5, power, lambda x: x / 2**x)
    yield "EXP2M1", Fit(meaning, pick(6, 12), -0.5, 0.5, power, lambda x: 1 / power(x))
    yield "SINH", odd("sinh", pick(4, 7), mp.mpf(1), mp.sinh)
    yield "TANH", odd("tanh", pick(5, 12), mp.mpf(0.625), mp.tanh)


def logarithms(format: Format) -> Iterator[tuple[str, Fit]]:
    root = mp.sqrt(2)
    edge = (root - 1) / (root + 1) * 1.0001
    meaning = "float32: log1p(x) = x + x**2 * P(x). float64: atanh(x) = x + x**3 * P(x**2)"
    single = Fit(
        meaning, 9, 1 / root - 1, root - 1, lambda x: (mp.log1p(x) - x) / x**2, lambda x: x**2 / mp.log1p(x)
    )
    yield "LOG", format.pick(single, odd("atanh", 7, edge, mp.atanh)._replace(meaning=meaning))
    yield (
        "LOG_WIDE",
        Fit(
            "atanh(x) = x + x**3 / 3 + x**5 * P(x**2)",
            format.pick(3, 8),
            0,
            edge**2,
            lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
            lambda z: z**2 * format.max_exponent * mp.ln2,
        ),
    )


def trigonometry(format: Format) -> Iterator[tuple[str, Fit]]:
    # A large argument's nearest multiple of pi / 2 is only found roughly.
    pick, edge = format.pick, mp.pi / 4 * format.pick(1.015, 1.001)
    yield "SIN", odd("sin", pick(3, 6), edge, mp.sin)
    yield (
        "COS",
        Fit(
            "cos(x) = 1 + x**2 * P(x**2)",
            pick(4, 7),
            0,
            edge**2,
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
        ),
    )
    yield "TAN", odd("tan", pick(7, 14), edge, mp.tan)
    yield "ASIN", odd("asin", pick(5, 12), mp.mpf(0.5), mp.asin)
    yield "ATAN", odd("atan", pick(5, 13), mp.mpf(0.5), mp.atan)


def special(format: Format) -> Iterator[tuple[str, Fit]]:
    pick = format.pick
    yield (
        "ERF",
        Fit(
            "erfc(x) = 2**(x * P(x))",
            pick(9, 24),
            0,
            pick(4, 6),
            lambda x: mp.log(mp.erfc(x), 2) / x,
            lambda x: x * mp.ln2 * mp.erfc(x) / mp.erf(x),
        ),
    )
    yield (
        "ERFC_SMALL",
        Fit(
            "erfc(x) = 1 + x * P(x**2)",
            pick(5, 9),
            0,
            0.25,
            lambda z: -mp.erf(mp.sqrt(z)) / mp.sqrt(z),
            lambda z: mp.sqrt(z) / mp.erfc(mp.sqrt(z)),
        ),
    )

    def scaled(t: Real) -> Real:
        x = 3 * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (x + 3)

    low, high = ((mp.mpf(x) - 3) / (x + 3) for x in (0.5, pick(11, 28)))
    meaning = "erfc(x) = exp(-x**2) * P((x - 3) / (x + 3)) / (x + 3)"
    yield "ERFC", Fit(meaning, pick(9, 21), low, high, scaled, lambda t: 1 / scaled(t))

    def near_two(x: Real) -> Real:
        return mp.loggamma(2 + x) / x

    yield (
        "LGAMMA",
        Fit("lgamma(2 + x) = x * P(x)", pick(9, 19), -0.5, 0.5, near_two, lambda x: 1 / near_two(x)),
    )

    def stirling(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    meaning = "lgamma(x) = (x - 0.5) * (log(x) - 1) + STIRLING_BASE + P(x**-2) / x"
    yield "STIRLING", Fit(meaning, pick(2, 6), 0, 1 / 8.5**2, stirling, mp.sqrt)
    yield "SINPI", odd("1 / pi * sinpi", pick(5, 8), mp.mpf(0.5), lambda x: mp.sinpi(x) / mp.pi)


def two_over_pi(format: Format, first: int) -> tuple[int, ...]:
    """Words of 2 / pi. The first starts at the bit that is worth 2 once multiplied by ulp(2**first)."""
    count = (format.max_exponent - first) // format.bits + 4
    with mp.workprec(2000):
        digits = int(mp.ldexp(2 / mp.pi, first - format.precision - 1 + count * format.bits))
    return tuple(digits >> format.bits * k & 2**format.bits - 1 for k in reversed(range(count)))


def constants(format: Format) -> Iterator[tuple[str, str, Any]]:
    pieces, spare, first = format.pieces, format.pick(8, 11), format.pick(18, 40)
    yield "LN2", "log(2), as a sum", pieces(mp.ln2, 2)
    exact = "as a sum of positive terms. Any exponent times the first is exact"
    yield "LN2_SHORT", f"log(2), {exact}", pieces(mp.ln2, 2, spare, "d")
    yield "LOG10_2_SHORT", f"log10(2), {exact}", pieces(mp.log10(2), 2, spare, "d")
    yield "LOG2_E", "log2(e), as a sum", pieces(1 / mp.ln2, 2)
    yield "LOG10_E", "log10(e), as a sum", pieces(1 / mp.ln10, 2)
    yield "THIRD", "1 / 3, as a sum", pieces(mp.mpf(1) / 3, 2)
    yield "QUARTER_PI", "pi / 4, as a sum", pieces(mp.pi / 4, 2)
    yield "HALF_PI", "pi / 2, as a sum of positive terms", pieces(mp.pi / 2, 3, 0, "d")
    yield "STIRLING_BASE", "(log(2 * pi) - 1) / 2, as a sum", pieces((mp.log(2 * mp.pi) - 1) / 2, 2)
    yield "HUGE_ANGLE", "The exponent from which angles are reduced with TWO_OVER_PI", first
    yield "TWO_OVER_PI", "The bits of 2 / pi that matter to huge angles", two_over_pi(format, first)
    for family in (exponentials, logarithms, trigonometry, special):
        for name, fit in family(format):
            coefficients, error = solve(fit, format)
            print(f"float{format.bits} {name:10} {fit.terms:2} terms, error {error:.3f}")
            yield name, fit.meaning, coefficients


def main() -> None:
    mp.mp.prec = 200
    lines = [
        '"""Written by tools/fit_maths.py. Each constant is a pair: for float32, and for float64.',
        "",
        'Polynomials start with their constant term.\n"""\n\n# fmt: off',
    ]
    for (name, meaning, single), (_, _, double) in zip(
        *map(constants, (Format(32, 24, 128), Format(64, 53, 1024)))
    ):
        lines += ["", f"# {meaning}", f"{name} = ("]
        for value in (single, double):
            lines += textwrap.wrap(f"{value},", 110, initial_indent=" " * 4, subsequent_indent=" " * 5)
        lines.append(")")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
