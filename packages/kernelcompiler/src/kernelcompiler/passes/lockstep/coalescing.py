"""Copy coalescing: merging variables that copy each other. Beside a barrier, a copy is a loop on a CPU."""

from collections import Counter, defaultdict

from ... import ir
from ...analysis.uniformity import analyse


def coalesce(kernel: ir.Kernel) -> ir.Kernel:
    """Only varying variables are merged, so that no value becomes less uniform."""
    renamer = ir.Rewriter()
    renamer.mapped.update(_Merger(kernel).names().items())
    return renamer.kernel(kernel) if renamer.mapped else kernel


class _Merger:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.uniformity = analyse(kernel)
        self.liveness = self.uniformity.liveness
        self.versions: Counter[ir.Var] = Counter()
        """Goes up wherever the variable may change."""
        self.reads: dict[ir.Node, int] = {}
        self.copies: list[tuple[ir.Var, ir.Var]] = []
        self.clobbers: dict[ir.Var, int] = defaultdict(int)
        """The variables that are live, with another value, where this one is assigned."""
        self._scan(kernel.body)

    def names(self) -> dict[ir.Var, ir.Var]:
        """The variable that stands for each one that is merged."""
        names: dict[ir.Var, ir.Var] = {}
        members, clobbers = dict(self.liveness.bits), self.clobbers
        for pair in self.copies:
            a, b = (names.get(var, var) for var in pair)
            if a is b or clobbers[a] & members[b] or clobbers[b] & members[a]:
                continue
            if members[a].bit_count() < members[b].bit_count():
                a, b = b, a
            members[a] |= members[b]
            clobbers[a] |= clobbers[b]
            names.update(dict.fromkeys(self.liveness.variables(members[b]), a))
        return names

    def _scan(self, block: ir.Block) -> None:
        for node in block:
            if isinstance(node, ir.Read):
                self.reads[node] = self.versions[node.var]
            elif isinstance(node, ir.Assign):
                self._assignment(node)
            elif isinstance(node, ir.Loop | ir.For):
                self.versions.update(self.liveness.variables(self.liveness.assigned[node][0]))
            for nested in node.blocks:
                self._scan(nested)

    def _assignment(self, node: ir.Assign) -> None:
        live, value = self.liveness.after[node], node.args[0]
        if isinstance(value, ir.Read) and self.reads[value] == self.versions[value.var]:
            live &= ~self.liveness.bits[value.var]
            if self.uniformity.stride(node.var) is None and self.uniformity.stride(value.var) is None:
                self.copies.append((node.var, value.var))
        self.clobbers[node.var] |= live
        self.versions[node.var] += 1
