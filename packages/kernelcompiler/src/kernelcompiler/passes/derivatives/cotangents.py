"""Where a backward sweep keeps the cotangents of values and variables, while it is written."""

from collections.abc import Collection, Iterator
from typing import Any

from ... import ir
from .activity import Activity
from .code import NO_TERM, add_to
from .residuals import Frame, Residuals


class Block(Frame):
    def __init__(self) -> None:
        super().__init__()
        self.cotangents: dict[ir.Value, ir.Value] = {}
        """What this block has found so far for its own values."""
        self.totals: dict[ir.Value, ir.Var] = {}
        """What nested blocks add to those."""
        self.held: dict[ir.Var, tuple[ir.Value | None, ir.Value | None]] = {}
        """A variable's cotangent, with None for 0, and what its own variable holds, if that is known."""


class Cotangents:
    """`variables` has those of the region's variables, which all its sweeps share."""

    def __init__(self, residuals: Residuals, active: Activity, variables: dict[ir.Var, ir.Var]) -> None:
        self.residuals: Residuals = residuals
        self.active, self.variables = active, variables
        self.frame = self.root = residuals.frames[id(residuals.block)] = Block()

    def variable(self, var: ir.Var) -> ir.Var:
        return self.variables.setdefault(var, ir.Var(var.type.wide, var.name))

    def total_of(self, value: ir.Value) -> ir.Var:
        """The variable to which nested code adds a value's cotangent."""
        home: Any = self.residuals.frame_of(value) or self.root
        if value not in home.totals:
            home.totals[value] = ir.Var(value.type.wide, "cotangent")
            home.prologue.assign(home.totals[value], NO_TERM)
        return home.totals[value]

    def add(self, value: ir.Value, term: ir.Value) -> None:
        if value not in self.active:
            return
        frame, builder = self.frame, self.frame.builder
        term = builder.cast(term, value.type.wide)
        if self.residuals.frame_of(value) is not frame:
            return add_to(builder, self.total_of(value), term)
        earlier = frame.cotangents.get(value)
        frame.cotangents[value] = builder.op("add", earlier, term) if earlier else term

    def cotangent(self, value: ir.Value) -> ir.Value | None:
        frame = self.frame
        if value in frame.totals:
            self.add(value, frame.builder.read(frame.totals[value]))
        return frame.cotangents.get(value)

    def held(self, var: ir.Var) -> ir.Value | None:
        if var not in self.frame.held:
            self.frame.held[var] = (self.frame.builder.read(self.variable(var)),) * 2
        return self.frame.held[var][0]

    def flush(self, variables: Collection[ir.Var]) -> None:
        """A sum's cotangent ends as it began, so it is not assigned, and its loop carries nothing."""
        for var in [var for var in self.frame.held if var in variables]:
            now, stored = self.frame.held.pop(var)
            if now is None or now is not stored:
                self.frame.builder.assign(self.variable(var), now or 0)

    def exports(self) -> Iterator[tuple[ir.Value, ir.Value]]:
        """The cotangents of the values from outside."""
        for value, var in self.root.totals.items():
            if value not in self.residuals.places:
                yield value, self.root.builder.read(var)
