"""Which variables still matter at each point. Sets of variables are the bits of an int."""

from collections.abc import Iterator

from .. import ir


class Liveness:
    """A variable is live where some path reads it before assigning it."""

    def __init__(self, body: ir.Block) -> None:
        self.bits: dict[ir.Var, int] = {}
        self.after: dict[ir.Node, int] = {}
        """The variables that are live just past each node that has blocks, and each `Assign`."""
        self.entering: dict[ir.Node, list[int]] = {}
        """The variables that are live at the start of each block of a node."""
        self.leaving: dict[int, int] = {}
        """Those that are live at the end of each block, by its id."""
        self.assigned: dict[ir.Node, list[int]] = {}
        """The variables that each block of a node assigns, at any depth."""
        self._variables: list[ir.Var] = []
        self._relevant: dict[int, ir.Block] = {}
        """Each block, by its id, less the nodes that only compute or touch memory."""
        self._number(body)
        self._settled = False
        while not self._settled:
            self._settled = True
            self.at_start = self._block(body, 0)

    def variables(self, bits: int) -> Iterator[ir.Var]:
        while bits:
            yield self._variables[index := bits.bit_length() - 1]
            bits ^= 1 << index

    def escaping(self, node: ir.Node) -> Iterator[ir.Var]:
        """The variables that `node` assigns, and that items which took another way through it may need."""
        assigned, after = self.assigned[node], self.after[node]
        if not isinstance(node, ir.If):
            return self.variables(assigned[0] & after)
        then, otherwise = (
            live if ir.ends(block) else live | after for live, block in zip(self.entering[node], node.blocks)
        )
        return self.variables(assigned[0] & otherwise | assigned[1] & then)

    def _number(self, block: ir.Block) -> int:
        assigned = 0
        nodes = self._relevant[id(block)] = [
            node for node in block if not node.effects.pure and not node.effects.accesses
        ]
        for node in nodes:
            if isinstance(node, (ir.Read, ir.Assign)):
                if node.var not in self.bits:
                    self.bits[node.var] = 1 << len(self._variables)
                    self._variables.append(node.var)
                if isinstance(node, ir.Assign):
                    assigned |= self.bits[node.var]
            elif node.blocks:
                self.assigned[node] = [self._number(nested) for nested in node.blocks]
                self.entering[node] = [0]
                for bits in self.assigned[node]:
                    assigned |= bits
        return assigned

    def _block(self, block: ir.Block, live: int) -> int:
        self.leaving[id(block)] = live
        for node in reversed(self._relevant[id(block)]):
            if isinstance(node, ir.Read):
                live |= self.bits[node.var]
            elif isinstance(node, ir.Assign):
                self.after[node] = live
                live &= ~self.bits[node.var]
            elif isinstance(node, ir.Leave):
                live = self.after[node.target]
            elif isinstance(node, ir.Return):
                live = 0
            elif node.blocks:
                live = self._construct(node, live)
        return live

    def _construct(self, node: ir.Node, live: int) -> int:
        self.after[node] = live
        if isinstance(node, (ir.If, ir.Scope)):
            entering = self.entering[node] = [self._block(block, live) for block in node.blocks]
            return entering[0] | entering[-1]
        skipped = live if isinstance(node, ir.For) else 0
        assumed = self.entering[node][0] | skipped
        start = self._block(node.blocks[0], assumed) | skipped
        self.entering[node] = [start]
        self._settled &= start == assumed
        return start
