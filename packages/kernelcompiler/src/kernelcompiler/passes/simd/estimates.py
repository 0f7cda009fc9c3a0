"""The cycles that a body takes for each item, as scalar code and with an item to each lane.

Data decide trip counts and branches, so these are guesses. Where the two are near, launches are timed.
"""

import itertools
import math
from dataclasses import replace

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.uniformity import analyse
from ...analysis.variation import IRREGULAR
from .cost_model import GUESSED_TRIPS, CostModel, is_near, trips
from .interleaved_access import neighbourhoods
from .machine import Machine

_DIVIDER = {"div": 4.5, "sqrt": 8, "floordiv": 6, "mod": 6} | dict.fromkeys(ir.ops.MATH, 15)
_LATENCIES = {"div": 13, "sqrt": 18, "floordiv": 14, "mod": 14, "mul": 3}
_LOAD_LATENCY, _FLOAT_LATENCY = 5, 3
_MISPREDICTION = 16
_BUSY_IN_FOR, _BUSY_IN_WHILE = 0.75, 0.6
"""The share of lanes that are active in a loop which items leave at different times."""
_BUSY_IN_ROWS = 0.4
"""Where data say where each starts too, as in a graph, nothing caps a row and a few may be very long."""
_ROW_CYCLES = 1.1
"""For each element of a lane that is moved with the rest of its row, and transposed."""
_SCATTER_CYCLES, _UPDATE_CYCLES = 2.5, 3


class Estimate:
    def __init__(self, kernel: ir.Kernel, body: ir.Block, cost: CostModel, machine: Machine, lanes: int):
        self._machine, self._lanes, self._offsets = machine, lanes, Offsets()
        self._uniformity = analyse(replace(kernel, body=body))
        self._accesses = {each.node: each for each in cost.accesses}
        self._insides: dict[ir.For, set[ir.Node]] = {}
        self._neighbours = neighbourhoods(body)
        self.is_regular = True
        """Whether lanes neither wait for each other in loops, nor do much but whole loads and stores."""
        self.scalar, register = self._block(body, None, is_masked=False)
        self.vector = register / lanes

    def _block(self, block: ir.Block, loop: ir.For | None, is_masked: bool) -> tuple[float, float]:
        """For one item, and for one register of them. `loop` is the innermost around, if it counts."""
        scalar = vector = 0.0
        constructs = [node for node in block if node.blocks]
        fast = {node for node, then in itertools.pairwise(constructs) if isinstance(then, ir.Unlikely)}
        for node in block:
            if isinstance(node, ir.Op):
                one, whole = self._op(node)
            elif isinstance(node, ir.Access):
                one, whole = self._access(node, loop, is_masked)
            elif node.effects.repeats:
                one, whole = self._loop(node, is_masked)
            elif isinstance(node, ir.If) and (node not in fast or isinstance(node, ir.Unlikely)):
                one, whole = self._branch(node, loop, is_masked)
            elif node.blocks:
                one, whole = self._block(node.blocks[0], loop, is_masked)
            else:
                one, whole = (0.3, 1.0) if node.effects.fails else (0.0, 0.0)
            scalar, vector = scalar + one, vector + whole
        return scalar, vector

    def _op(self, node: ir.Op) -> tuple[float, float]:
        one = _DIVIDER.get(node.op, 0.3)
        if self._uniformity.stride(node) is not None:
            return one, one
        registers = self._lanes * node.args[-1].type.size / self._machine.register_bytes
        return one, one * max(registers, 1) * (2 if self._machine.register_bytes > 32 else 1.3)

    def _access(self, node: ir.Access, loop: ir.For | None, is_masked: bool) -> tuple[float, float]:
        machine, lanes, each = self._machine, self._lanes, self._accesses[node]
        stride = abs(each.strides[0])
        is_private = node.buffer.space is ir.Space.PRIVATE
        if (is_private or not stride) and not self._uniformity.is_uniform(node.args[0]):
            stride = IRREGULAR
        if node.effects.atomic:
            self.is_regular &= not stride
            return _UPDATE_CYCLES, (_UPDATE_CYCLES + 3) * (lanes if stride else 2)
        is_store = isinstance(node, ir.Store)
        one, masked = 0.7 if is_store else 0.5, machine.masked_store_cycles / 2  # Lanes often agree.
        if stride <= 1 or each.is_crossed:
            if not (is_masked and stride) or is_private:
                return one, 1 + each.is_crossed * lanes * _ROW_CYCLES
            if not machine.masks(node.type):
                self.is_regular = False
                return one, lanes * _SCATTER_CYCLES
            return one, masked if is_store else 1
        self.is_regular = False
        if is_near(stride):
            return one, 1 + math.log2(stride) + is_masked * is_store * masked / 2
        if node in self._neighbours:
            return one, lanes * (min(machine.gather_cycles, 1.5) + 0.2)
        if loop and not is_private and self._follows_row(node, loop):
            return one, lanes * _ROW_CYCLES * (1 + is_store)
        return one, lanes * (_SCATTER_CYCLES if is_store else machine.gather_cycles)

    def _follows_row(self, node: ir.Access, loop: ir.For) -> bool:
        return not self._uniformity.diverges(loop) and self._step(node, loop) == 1

    def _step(self, node: ir.Access, loop: ir.For) -> int:
        if loop not in self._insides:
            self._insides[loop] = set(ir.walk(loop.blocks[0]))
        offset = node.args[0]
        return self._offsets.step(offset, loop, self._insides[loop]) or self._offsets.coefficients(
            offset
        ).get(loop, 0)

    def _branch(self, node: ir.If, loop: ir.For | None, is_masked: bool) -> tuple[float, float]:
        if isinstance(node, ir.Unlikely):
            return 0, 0
        diverges = self._uniformity.diverges(node)
        ones, wholes = zip(*(self._block(block, loop, is_masked or diverges) for block in node.blocks))
        if not diverges:
            return sum(ones) / 2, sum(wholes) / 2
        self.is_regular &= not ir.summarise([node]).effects.repeats
        return sum(ones) / 2 + _MISPREDICTION / 8, sum(wholes) + 1

    def _loop(self, node: ir.Node, is_masked: bool) -> tuple[float, float]:
        body, is_uneven = node.blocks[0], self._uniformity.diverges(node)
        counted = node if isinstance(node, ir.For) else None
        one, whole = self._block(body, counted, is_masked or is_uneven)
        count, inside = trips(node), list(ir.walk(body))
        count = GUESSED_TRIPS if count is None else count
        if not any(inner.effects.repeats for inner in inside):
            one = max(one, _recurrence(inside)) / (self._own_lanes(counted, inside) if counted else 1)
        if not is_uneven:
            return count * (one + 0.3), count * (whole + 0.5)
        self.is_regular = False
        busy = _BUSY_IN_WHILE
        if counted:
            busy = _BUSY_IN_FOR if self._uniformity.stride(counted) is not None else _BUSY_IN_ROWS
        return count * (one + 0.3) + _MISPREDICTION, count * (whole + 2) / busy + _MISPREDICTION

    def _own_lanes(self, loop: ir.For, inside: list[ir.Node]) -> float:
        """About what LLVM gains by vectorising an innermost loop of scalar code."""
        accesses = [node for node in inside if isinstance(node, ir.Access)]
        steps = {node: self._step(node, loop) for node in accesses}
        is_blocked = any(
            node.effects.exits
            or node.effects.atomic
            or (isinstance(node, ir.Assign) and node.var.type.is_float)
            for node in inside
        )
        if is_blocked or 1 not in steps.values() or _recurrence(inside) > 1:
            return 1
        if any(isinstance(node, ir.Store) and step != 1 for node, step in steps.items()):
            return 1
        return max(self._machine.register_bytes / max(node.type.size for node in accesses) / 2, 1)


def _recurrence(nodes: list[ir.Node]) -> float:
    """The latency of the longest chain from one trip's variables to those of the next."""
    assigned = {node.var for node in nodes if isinstance(node, ir.Assign)}
    depths: dict[ir.Node | ir.Var, float] = {}
    for node in nodes:
        depth = max((depths[arg] for arg in node.args if arg in depths), default=None)
        if isinstance(node, ir.Read) and node.var in assigned:
            depths[node] = depths.get(node.var, 0)
        elif isinstance(node, ir.Assign) and depth is not None:
            depths[node.var] = max(depth, depths.get(node.var, 0))
        elif isinstance(node, ir.Op) and depth is not None:
            depths[node] = depth + _LATENCIES.get(node.op, _FLOAT_LATENCY if node.type.is_float else 1)
        elif isinstance(node, ir.Load | ir.Index) and depth is not None:
            depths[node] = depth + _LOAD_LATENCY * isinstance(node, ir.Load)
    return max((depths.get(var, 0) for var in assigned), default=0)
