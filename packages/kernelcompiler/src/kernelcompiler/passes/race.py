"""The one race that every backend refuses: all items updating one global element, as in `out[0] += x`."""

from collections import defaultdict

from kernelinterface import RaceError

from .. import ir
from .uniformity import Level, analyse


def refuse_races(kernel: ir.Kernel) -> ir.Kernel:
    """Check that the launch has one item before each store that updates one element from all of them.

    The store must be unconditional: the items that have not failed a check all get to it, or none does.
    """
    loaded: set[ir.Buffer] = set()
    stored: set[ir.Buffer] = set()
    for node in ir.walk(kernel.body):
        if isinstance(node, (ir.Load, ir.Store)) and node.buffer.space is ir.Space.GLOBAL:
            (loaded if isinstance(node, ir.Load) else stored).add(node.buffer)
    if loaded.isdisjoint(stored):
        return kernel
    races = _Finder(kernel).races()
    return _Guard(kernel, races).kernel(kernel) if races else kernel


class _Finder:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.uniformity = analyse(kernel)
        self.numbers: dict[object, object] = {}
        """Gives one object to values that are plainly equal, and to a variable that of its present value."""
        self.loads: dict[object, set[ir.Node]] = defaultdict(set)
        self.writers: dict[object, list[ir.Node]] = defaultdict(list)
        self.updates: list[tuple[ir.Store, set[ir.Node]]] = []
        self.thinned: set[ir.Node | None] = set()
        """The constructs that only some of the items have left. None stands for the kernel."""
        self._block(kernel.body, True)

    def races(self) -> set[ir.Node]:
        return {store for store, loads in self.updates if self._depends(store.args[1], loads)}

    def _block(self, block: ir.Block, is_for_all: bool) -> None:
        for node in block:
            if isinstance(node, ir.Op | ir.Index):
                operands = map(self._number, node.args if isinstance(node, ir.Op) else node.args[:2])
                key = (getattr(node, "op", None), node.type, *operands)
                self.numbers[node] = self.numbers.setdefault(key, node)
            elif isinstance(node, ir.Read):
                self.numbers[node] = self.numbers.setdefault(node.var, node)
            elif isinstance(node, ir.Assign):
                self.numbers[node.var] = self._number(node.args[0])
                self.writers[node.var].append(node)
            elif isinstance(node, ir.Load | ir.Store):
                self._access(node, is_for_all and not self.thinned)
            elif isinstance(node, ir.Leave) and self.uniformity.diverges(node, Level.LAUNCH):
                self.thinned.add(node.target)
            elif isinstance(node, ir.Return) and not (is_for_all and not self.thinned):
                self.thinned.add(None)
            elif node.blocks:
                self._construct(node, is_for_all)

    def _construct(self, node: ir.Node, is_for_all: bool) -> None:
        liveness, earlier = self.uniformity.liveness, len(self.updates)
        is_for_all &= isinstance(node, ir.Scope) or not self.uniformity.diverges(node, Level.LAUNCH)
        for block, assigned in zip(node.blocks, liveness.assigned[node]):
            changed = list(liveness.variables(assigned))
            for var in changed if isinstance(node, ir.Loop | ir.For) else ():
                self.numbers.pop(var, None)
            self._block(block, is_for_all)
            for var in changed:
                self.numbers.pop(var, None)
        if self.thinned and isinstance(node, ir.Loop | ir.For):
            del self.updates[earlier:]  # Later trips may have a single item.
        self.thinned.discard(node)

    def _access(self, node: ir.Load | ir.Store, is_for_all: bool) -> None:
        if node.buffer.space is ir.Space.PRIVATE and isinstance(node, ir.Store):
            self.writers[node.buffer].append(node)
        if node.buffer.space is not ir.Space.GLOBAL or not self.uniformity.is_uniform(
            node.args[0], Level.LAUNCH
        ):
            return
        element = (node.buffer, self._number(node.args[0]))
        if isinstance(node, ir.Load):
            self.numbers[node] = self.numbers.setdefault(element, node)
            self.loads[element].add(node)
        elif is_for_all and element in self.loads:
            self.updates.append((node, set(self.loads[element])))

    def _number(self, value: ir.Value) -> object:
        return self.numbers.get(value, value)

    def _depends(self, value: ir.Value, loads: set[ir.Node]) -> bool:
        pending: list[ir.Node] = [value]
        seen: set[ir.Node] = set()
        while pending:
            node = pending.pop()
            if node in loads:
                return True
            if node not in seen:
                seen.add(node)
                pending += node.args
                if isinstance(node, ir.Read | ir.Load):
                    pending += self.writers.get(node.var if isinstance(node, ir.Read) else node.buffer, ())
        return False


class _Guard(ir.Rewriter):
    def __init__(self, source: ir.Kernel, races: set[ir.Node]) -> None:
        super().__init__()
        self.extents, self.races = source.extents, races

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.races and isinstance(node, ir.Store):
            builder = self.builder
            is_alone: ir.Value = ir.TRUE
            for extent in self.extents:
                is_alone = builder.op("and", is_alone, builder.op("eq", extent, 1))
            message = (
                f"every work-item updates the same element of {node.buffer.name}, so updates would be lost; "
                "use atomic_add, another atomic operation, or a reduction"
            )
            builder.emit(ir.Check(is_alone, ir.Site(RaceError, node.position, lambda _: message, ()), []))
        return self.copy(node)
