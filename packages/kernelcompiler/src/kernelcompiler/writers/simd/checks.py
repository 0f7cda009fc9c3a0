"""Checks. A scalar test passes a whole block where the values are linear; the rest is out of line."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from ... import ir
from ...analysis.intervals import least
from ..llvm import Operand
from .code import FALSE
from .expressions import Expressions
from .masks import MaskSlot
from .ramps import as_ramp, ends
from .values import Part, Ramp, Value, is_scalar, is_uniform, operand


class Checks(Expressions):
    empty: str
    """Where to go when no item is left active: the next point at which some may be waiting."""
    restart: str
    """Where to go to give the block up, for the checks in `Flow.restarts`."""

    def check(self, node: ir.Check) -> None:
        condition = self.get(node.args[0])
        passes = FALSE
        if self._is_linear(condition) and not is_uniform(condition):
            ramps = [as_ramp(part, 1) for part in condition]
            passes = self.code.all_of(*(test for ramp in ramps for test in (ramp.holds, ramp.base)))
        self._require(node, node.args[1:], passes, lambda: condition)

    def index(self, node: ir.Index) -> Value:
        code, index, length = self.code, self.get(node.args[0]), self.get(node.args[1])
        passes = FALSE
        if self._is_linear(index) and all(map(is_scalar, length)) and not is_uniform(index):
            ramps = [as_ramp(part, 1) for part in index]
            inside = (self._below(end, n) for ramp, n in zip(ramps, length) for end in ends(code, ramp))
            passes = code.all_of(*(ramp.holds for ramp in ramps), *inside)
            if node in self.flow.restarts and not any(ramp.exact for ramp in ramps):
                code.unless(passes, self.restart, likely=True)
                return tuple(map(_steady, index))
        if least(node.args[0]) < 0:
            index = tuple(map(self._wrapped, index, length))
        self._require(node, node.args[2:], passes, lambda: tuple(map(self._below, index, length)))
        return tuple(map(_steady, index))

    def _is_linear(self, value: Value) -> bool:
        return all(isinstance(part, Ramp) or is_scalar(part) for part in value)

    def _below(self, index: Part, length: Part) -> Operand:
        code = self.code
        return code.op(
            "lt", *(code.cast(operand(code, part), part.type.unsigned) for part in (index, length))
        )

    def _wrapped(self, index: Part, length: Part) -> Part:
        code = self.code

        def exact() -> Operand:
            given = operand(code, index)
            return code.op(
                "select", code.op("lt", given, 0), code.op("add", given, operand(code, length)), given
            )

        if not isinstance(index, Ramp):
            return exact()
        least_lane, greatest_lane = ends(code, index)
        holds = code.all_of(index.holds, code.op("le", 0, code.op("or", least_lane, greatest_lane)))
        return self.arithmetic.guess(index, holds, exact, index.depth)

    def _require(
        self,
        node: ir.Check | ir.Index,
        values: tuple[ir.Value, ...],
        passes: Operand,
        condition: Callable[[], Value],
    ) -> None:
        """Stop the items in which the condition fails. That is none of them if the scalar `passes` holds."""
        code, masks = self.code, self.masks
        if passes.number:
            return
        is_screened = passes.number is None
        if not is_screened and is_uniform(holds := condition()):
            self._require_of_all(node, values, operand(code, holds[0]))
            return
        survivors = None if node in self.flow.restarts else MaskSlot(masks, self.mask)
        with code.when(code.op("not", passes), likely=False) if is_screened else contextlib.nullcontext():
            holds = condition()
            failing = masks.where(self.mask, holds, wanted=False)
            with code.when(masks.any(failing), likely=False):
                if survivors is None:
                    code.jump(self.restart)
                    return
                self.report(node.site, values, failing)
                survivors.set(left := masks.where(self.mask, holds))
                code.unless(masks.any(left), self.empty)
        self.mask = survivors.get()

    def _require_of_all(
        self, node: ir.Check | ir.Index, values: tuple[ir.Value, ...], holds: Operand
    ) -> None:
        code = self.code
        if node in self.flow.restarts:
            code.unless(holds, self.restart, likely=True)
            return
        with code.when(code.op("not", holds), likely=False):
            self.report(node.site, values, self.mask)
            code.jump(self.empty)


def _steady(index: Part) -> Part:
    """A checked index is below a length, and lengths keep well clear of the limit of their type."""
    return replace(index, steady=True) if isinstance(index, Ramp) and index.type.size >= 4 else index
