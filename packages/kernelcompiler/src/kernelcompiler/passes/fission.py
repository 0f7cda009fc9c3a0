"""Loop fission at barriers, after `lockstep`: what runs once for a group, and regions that each item runs."""

from collections.abc import Iterator

from .. import ir
from ..analysis.liveness import Liveness
from ..analysis.uniformity import Level, analyse

_MAX_RECOMPUTED = 24
"""Up to this many operations on ids are done again in each region, which keeps their results linear."""
_ZERO = ir.const(ir.I32, 0)


def split(kernel: ir.Kernel) -> ir.Block:
    """Scalar code with `Region`s in it, and no barrier."""
    waiting = [node for node in ir.walk(kernel.body) if node.effects.waits_for_group]
    for node in waiting:
        if not isinstance(node, ir.Barrier):
            ir.refuse(node, "loop fission")
    if not waiting:
        return [ir.Region(kernel.body)]
    splitter = _Splitter(kernel)
    splitter.block(kernel.body)
    return _Carrier(kernel, splitter).block(splitter.builder.block)


def _skeleton(body: ir.Block) -> set[ir.Node]:
    """The barriers, the `Leave`s that get past one, and the constructs around these."""
    found: set[ir.Node] = set()

    def visit(block: ir.Block) -> bool:
        for node in block:
            holds = [visit(nested) for nested in node.blocks]
            if any(holds) or isinstance(node, ir.Barrier) or getattr(node, "target", None) in found:
                found.add(node)
        return not found.isdisjoint(block)

    count = -1
    while count < (count := len(found)):
        visit(body)
    return found


class _Stretch(ir.Rewriter):
    """A region that is being collected."""

    def __init__(self) -> None:
        super().__init__()
        self.read: set[ir.Var] = set()
        self.written: set[ir.Var] = set()
        self.is_pure = True

    def add(self, top: ir.Node) -> None:
        self.block([top])
        for node in ir.walk([top]):
            if isinstance(node, ir.Read | ir.Assign):
                (self.read if isinstance(node, ir.Read) else self.written).add(node.var)
            self.is_pure &= not _matters(node)


def _matters(node: ir.Node) -> bool:
    return node.effects.observable or node.effects.stops


class _Splitter(ir.Rewriter):
    """Makes each region a `Scope`. Only variables carry what is computed in one region to another."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.uniformity, self.skeleton = analyse(kernel), _skeleton(kernel.body)
        self.regions: set[ir.Node] = set()
        self.shared = {var for var in self.uniformity.liveness.bits if self._is_shared(var)}
        self._stretch, self._is_hoisting = _Stretch(), False
        self._homes: dict[ir.Node, _Stretch] = {}
        self._saved: dict[ir.Value, ir.Var] = {}
        self._costs: dict[ir.Node, int] = {}

    def _is_shared(self, thing: ir.Value | ir.Var) -> bool:
        return self.uniformity.is_uniform(thing, Level.GROUP)

    def block(self, block: ir.Block) -> None:
        if self._is_hoisting:
            super().block(block)
            return
        for node in block:
            if node in self.skeleton:
                self._close()
            elif not self._can_hoist(node):
                self._collect(node)
                continue
            if not isinstance(node, ir.Barrier):
                self._is_hoisting = node not in self.skeleton
                self.mapped[node] = self.copy(node)
                self._is_hoisting = False
        self._close()

    def value(self, value: ir.Value) -> ir.Value:
        if value in self._homes:
            self.shared.add(var := self._save(value))
            return self.builder.read(var)
        return super().value(value)

    def _close(self) -> None:
        if self._stretch.builder.block:
            self.regions.add(self.builder.emit(ir.Scope(self._stretch.builder.block)))
        self._stretch = _Stretch()

    def _can_hoist(self, node: ir.Node) -> bool:
        """Whether `node` can run once for the group, ahead of the region that is being collected."""
        stretch = self._stretch
        if not all(self._is_shared(arg) and self._homes.get(arg) is not stretch for arg in node.args):
            return False
        if isinstance(node, ir.Read | ir.Assign):
            is_used = node.var in stretch.written or (
                isinstance(node, ir.Assign) and node.var in stretch.read
            )
            return node.var in self.shared and not is_used
        if isinstance(node, ir.Load):
            return stretch.is_pure and self._is_shared(node)
        if isinstance(node, ir.For | ir.If):
            return stretch.is_pure and all(self._can_hoist(inner) for block in node.blocks for inner in block)
        return isinstance(node, ir.Op)

    def _collect(self, top: ir.Node) -> None:
        inside = dict.fromkeys(ir.walk([top]))
        for node in inside:
            for arg in node.args:
                if arg not in inside:
                    self._bring(arg)
        self._stretch.add(top)
        self._homes[top] = self._stretch
        if isinstance(top, ir.Op):
            costs = (self._costs.get(arg, _MAX_RECOMPUTED) for arg in top.args if arg in self._homes)
            self._costs[top] = 1 + sum(costs)

    def _bring(self, value: ir.Value) -> None:
        """Make a value from outside the region available in it."""
        stretch = self._stretch
        if value in stretch.mapped or ir.is_leaf(value):
            return
        if value not in self._homes:
            stretch.mapped[value] = self.value(value)
        elif self._costs.get(value, _MAX_RECOMPUTED) < _MAX_RECOMPUTED:
            for arg in value.args:
                self._bring(arg)
            stretch.block([value])
        elif self._is_shared(value):
            stretch.mapped[value] = self.value(value)
        else:
            stretch.mapped[value] = stretch.builder.read(self._save(value))

    def _save(self, value: ir.Value) -> ir.Var:
        if value not in self._saved:
            home, self._saved[value] = self._homes[value], ir.Var(value.type)
            home.builder.assign(self._saved[value], home.value(value))
        return self._saved[value]


class _Carrier:
    """Gives the variables that live between regions a place: a private array, or the group's own variable."""

    def __init__(self, kernel: ir.Kernel, splitter: _Splitter) -> None:
        self.kernel, self.regions, self.shared = kernel, splitter.regions, splitter.shared
        self.liveness = Liveness(splitter.builder.block)
        self.places: dict[ir.Var, ir.Buffer] = {}

    def block(self, block: ir.Block) -> ir.Block:
        """Changes the block, which the splitter has made, in place."""
        builder = ir.Builder()
        for node in block:
            if node in self.regions:
                self._region(builder, node)
                continue
            builder.block.append(node)
            for nested in node.blocks:
                self.block(nested)
        block[:] = builder.block
        return block

    def _region(self, group: ir.Builder, scope: ir.Node) -> None:
        liveness, body, item = self.liveness, scope.blocks[0], ir.Builder()
        leaving = list(liveness.variables(liveness.assigned[scope][0] & liveness.after[scope]))
        if not leaving and not any(map(_matters, ir.walk(body))):
            return
        used = {node.var for node in ir.walk(body) if isinstance(node, ir.Read | ir.Assign)}
        for var in liveness.variables(liveness.entering[scope][0]):
            if var in used:
                item.assign(var, group.read(var) if var in self.shared else self._load(item, var))
        item.block += body
        for var in leaving:
            place = self._place(var)
            item.emit(ir.Store(place, _ZERO, item.cast(item.read(var), place.element)))
        results = [var for var in leaving if var in self.shared]
        limits = [] if results else list(_limits(body, set(ir.walk(body))))
        group.emit(ir.Region(item.block, limits))
        for var in results:
            group.assign(var, self._load(group, var))

    def _place(self, var: ir.Var) -> ir.Buffer:
        if var not in self.places:
            space = ir.Space.LOCAL if var in self.shared else ir.Space.PRIVATE
            self.places[var] = ir.Buffer("", space, ir.U8 if var.type is ir.BOOL else var.type, 1)
        return self.places[var]

    def _load(self, builder: ir.Builder, var: ir.Var) -> ir.Value:
        place = self._place(var)
        return builder.cast(builder.emit(ir.Load(place, _ZERO, place.element)), var.type)


def _limits(block: ir.Block, inside: set[ir.Node]) -> Iterator[tuple[ir.Value, int]]:
    """`Region.limits`, from the branches that everything of consequence stands in."""
    acting = [node for node in block if not node.effects.only_reads]
    if len(acting) == 1 and isinstance(branch := acting[0], ir.If) and not branch.blocks[1]:
        yield from _bounds(branch.args[0], inside)
        yield from _limits(branch.blocks[0], inside)


def _bounds(condition: ir.Value, inside: set[ir.Node]) -> Iterator[tuple[ir.Value, int]]:
    if not isinstance(condition, ir.Op):
        return
    if condition.op == "and":
        for arg in condition.args:
            yield from _bounds(arg, inside)
    elif condition.op in ("lt", "le", "eq") and _is_local_x(condition.args[0]):
        bound = condition.args[1]
        if bound not in inside and not isinstance(bound, ir.Id):
            yield bound, int(condition.op != "lt")


def _is_local_x(value: ir.Value) -> bool:
    while (
        isinstance(value, ir.Op)
        and value.op in ("within", "cast")
        and value.type.is_signed
        and value.type.size >= 4
    ):
        value = value.args[0]
    return isinstance(value, ir.Id) and value.kind is ir.IdKind.LOCAL and value.axis == 0
