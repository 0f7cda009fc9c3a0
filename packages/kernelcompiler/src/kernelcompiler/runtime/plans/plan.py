"""A launch plan as data, and its builder."""

from typing import Any, NamedTuple

from ...signature.operations import PURE


class Register(int):
    """Holds one value: first the `ROOTS`, then each step's. Constants are counted back from the end."""

    __slots__ = ()


ROOTS = FUNCTION, ARGS, GEOMETRY = Register(0), Register(1), Register(2)


class Step(NamedTuple):
    op: str
    """A key of `signature.operations.OPERATIONS`."""
    operands: tuple[int, ...]
    expects: bool | None = None
    """For a test, the truth that its value must have. Else the launch is a miss."""


class LaunchPlan(NamedTuple):
    """A step relies on the tests before it. One that is no test or action may be dropped or put off."""

    steps: tuple[Step, ...]
    constants: tuple[Any, ...]
    """In the order of their registers, which ends with -1."""
    arrays: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()
    """The registers of the kernel's arguments."""
    actions: int = 0
    """So many of the last steps have effects, and cannot miss. They run in order."""
    classes: tuple[int, ...] = ()
    class_steps: int = 0
    """So many of the last steps can fail only after a change to one of `classes`, and give no argument."""
    result: int | None = None
    """For a replay, which has no kernel of its own: the register of what it returns."""

    def registers(self, roots: Any) -> list[Any]:
        """Something for each root, None for each step, and the constants."""
        return [*roots, *[None] * len(self.steps), *self.constants]


class PlanBuilder:
    """It folds constants and merges equal steps (CSE). An operand that is no `Register` is a constant."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._known: dict[Step, Register] = {}
        self.constants: dict[int, Any] = {}
        self._committed: int | None = None
        self._registers: dict[int, Register] = {}

    def register(self, operand: Any) -> Register:
        if type(operand) is Register:
            return operand
        if (key := id(operand)) not in self._registers:
            self._registers[key] = register = Register(~len(self.constants))
            self.constants[register] = operand
        return self._registers[key]

    def step(self, op: str, *operands: Any, expects: bool | None = None) -> Register:
        registers = tuple(map(self.register, operands))
        if op in PURE and max(registers, default=-1) < 0:
            value = PURE[op](*map(self.constants.__getitem__, registers))
            if expects in (None, bool(value)):
                return self.register(value)
        if (step := Step(op, registers, expects)) not in self._known:
            self._known[step] = self._append(step)
        return self._known[step]

    def effect(self, op: str, *operands: Any) -> Register:
        """A step that is never merged with its like."""
        return self._append(Step(op, tuple(map(self.register, operands))))

    def _append(self, step: Step) -> Register:
        self.steps.append(step)
        return Register(len(ROOTS) + len(self.steps) - 1)

    def test(self, op: str, *operands: Any, expects: bool = True) -> Register:
        return self.step(op, *operands, expects=expects)

    def attribute(self, owner: Any, *names: str) -> Register:
        for name in names:
            owner = self.step("attribute", owner, name)
        return owner

    def commit(self) -> None:
        """The steps that follow are actions."""
        self._committed = len(self.steps)

    def plan(self, **rest: Any) -> LaunchPlan:
        actions = 0 if self._committed is None else len(self.steps) - self._committed
        return LaunchPlan(
            tuple(self.steps), tuple(reversed(self.constants.values())), actions=actions, **rest
        )
