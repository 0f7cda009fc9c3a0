"""Pure operations on the values of a block: scalar where lanes agree, ramps where they are linear."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ... import ir
from ...passes.simd import VectorLayout
from ..llvm import Operand
from .code import VectorCode
from .division import divide, divide_all
from .ramps import Ramps, as_ramp
from .roots import has_estimate, square_root
from .values import Part, Ramp, Value, operand, ramp_operand

_MAX_DEPTH = 16
"""Each use of a wrong guess works through the whole chain again, so chains must end."""


class Arithmetic:
    def __init__(
        self, code: VectorCode, layout: VectorLayout, fastmath: bool = False, estimates_roots: bool = False
    ) -> None:
        self.code, self.layout, self.fastmath, self.estimates_roots = code, layout, fastmath, estimates_roots
        self.ramps = Ramps(code)

    def uniform(self, scalar: Operand) -> Value:
        return (scalar,) * self.layout.parts

    def apply(
        self,
        op: str,
        type: ir.Type,
        *args: Value,
        guess: bool = False,
        lows: tuple[int, int] = (-1, -1),
    ) -> Value:
        """With `guess`, the result may be a ramp that does not always hold. `lows` are for `divide`."""
        if op in ("floordiv", "mod") and type.size >= 4 and not guess:
            pairs = [(operand(self.code, a), operand(self.code, b)) for a, b in zip(*args)]
            distinct = list(dict.fromkeys(pairs))
            return tuple(
                map(dict(zip(distinct, divide_all(self.code, op, distinct, lows))).__getitem__, pairs)
            )
        done: dict[tuple[Part, ...], Part] = {}
        for parts in zip(*args):
            if parts not in done:
                done[parts] = self._part(op, type, parts, guess, lows)
        return tuple(done[parts] for parts in zip(*args))

    def guess(self, ramp: Ramp, holds: Operand, exact: Callable[[], Operand], depth: int) -> Part:
        """`ramp` where `holds`, and else whatever `exact` emits."""
        if holds.number is None:
            if depth >= _MAX_DEPTH:
                return exact()
            return replace(ramp, holds=holds, exact=exact, depth=depth + 1)
        if not holds.number:
            return exact()
        return ramp_operand(self.code, ramp) if ramp.flat else replace(ramp, holds=holds, exact=None, depth=0)

    def _part(
        self, op: str, type: ir.Type, parts: Sequence[Part], guess: bool, lows: tuple[int, int]
    ) -> Part:
        code = self.code

        def exact() -> Operand:
            return self._compute(op, type, [operand(code, part) for part in parts], lows)

        if op == "within" and not isinstance(parts[0], Ramp):
            return parts[0]
        given = [part for part in parts if isinstance(part, Ramp)]
        if not given or any(isinstance(part, Operand) and part.lanes for part in parts):
            return exact()
        if not guess and any(ramp.exact for ramp in given):
            return exact()
        ramps = [as_ramp(part, self.layout.lanes) for part in parts]
        if all(ramp.flat for ramp in given):
            scalar = self._compute(op, type, [ramp_operand(code, ramp) for ramp in ramps], lows)
            result: Ramp | None = replace(as_ramp(scalar, self.layout.lanes), steady=False)
        else:
            result = self.ramps.apply(op, type, ramps, guess)
        if result is None:
            return exact()
        holds = code.all_of(*(ramp.holds for ramp in given), result.holds)
        return self.guess(result, holds, exact, max(ramp.depth for ramp in given))

    def _compute(self, op: str, type: ir.Type, args: Sequence[Operand], lows: tuple[int, int]) -> Operand:
        if op in ("floordiv", "mod"):
            return divide(self.code, op, args[0], args[1], lows)
        if op == "within":
            return args[0]
        if op == "sqrt" and self.estimates_roots and has_estimate(args[0]):
            return square_root(self.code, args[0])
        return self.code.op(op, *args, type=type, fastmath=self.fastmath)
