"""How a value varies from item to item: the domain, its rules and the propagation.

A *stride* is what one step from an item to the next adds to an integer, wrapping. It is 0 if the value is
*uniform*, a number if it is *affine* in the item's id, `RUN_TIME` if that number is only known when the
kernel runs, and else `IRREGULAR`. There are two questions to ask of it: `uniformity` proves strides along the
lanes of a vector, for correct code, and `strides` estimates them along each axis, for cost models.
"""

import heapq
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Final, Generic, TypeAlias, TypeVar

from .. import ir

Stride: TypeAlias = float
"""One that is proved, and a number, is an int."""
RUN_TIME: Final = math.inf
IRREGULAR: Final = math.nan
"""Never made by arithmetic, so tuples that hold it can be compared."""

_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1, 0), "not": (-1, 0), "cast": (1, 0)}
_F = TypeVar("_F")


def stride_of(node: ir.Op, strides: Sequence[Stride]) -> Stride:
    """Of an integer operation with an operand that is not uniform. A cast is taken not to meet wrapping."""
    op, first, last = node.op, strides[0], strides[-1]
    if op == "within":
        return first
    if IRREGULAR in strides:
        return IRREGULAR
    if op == "select":
        return last if first == 0 and strides[1] == last != RUN_TIME else IRREGULAR
    if op in _SIGNS:
        is_known, stride = RUN_TIME not in strides, first * _SIGNS[op][0] + last * _SIGNS[op][1]
    elif (op == "mul" and 0 in strides) or (op == "shl" and last == 0):
        factor, stride = node.args[last == 0], first + last
        if not isinstance(factor, ir.Const):
            return RUN_TIME
        is_known = stride != RUN_TIME
        stride *= factor.value if op == "mul" else 1 << factor.value % 64
    else:
        return IRREGULAR
    return RUN_TIME if not is_known else node.type.signed.wrap(stride) if isinstance(stride, int) else stride


class Propagation(ABC, Generic[_F]):
    """Sparse forward data flow, in time about linear in the code's size.

    Each value has a fact, and each variable the join of all that is assigned to it. Nodes are visited once
    in source order, and then only if a fact that they use has changed.
    """

    def __init__(self) -> None:
        self._facts: dict[ir.Node | ir.Var, _F] = {}
        self._nodes: list[ir.Node] = []
        self._users: defaultdict[ir.Node | ir.Var, list[int]] = defaultdict(list)
        self._pending: list[int] = []

    @abstractmethod
    def _initial(self, thing: ir.Value | ir.Var) -> _F:
        """The fact of a leaf, of a value from outside the code, or of a variable before any assignment."""

    @abstractmethod
    def _visit(self, node: ir.Node) -> None:
        """`_learn` what follows from the facts of its operands."""

    @abstractmethod
    def _join(self, a: _F, b: _F) -> _F: ...

    def _fact(self, thing: ir.Value | ir.Var) -> _F:
        if (fact := self._facts.get(thing)) is None:
            fact = self._facts[thing] = self._initial(thing)
        return fact

    def _enter(self, node: ir.Node) -> None:
        self._visit(node)
        for used in (node.var,) if isinstance(node, ir.Read) else node.args:
            self._users[used].append(len(self._nodes))
        self._nodes.append(node)

    def _learn(self, thing: ir.Value | ir.Var, fact: _F) -> None:
        if (known := self._facts.setdefault(thing, fact)) != fact:
            self._facts[thing] = fact = self._join(known, fact) if isinstance(thing, ir.Var) else fact
            for position in self._users[thing] if fact != known else ():
                heapq.heappush(self._pending, position)

    def _settle(self) -> None:
        while self._pending:
            self._visit(self._nodes[heapq.heappop(self._pending)])
