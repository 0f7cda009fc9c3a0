"""Splitting a loop's trip into the part that any lane can run for it, and the part that must run in order."""

from collections.abc import Container
from dataclasses import dataclass

from ... import ir
from ...analysis.liveness import Liveness

_MAX_NODES = 200
_MAX_LENT, _MAX_ORDERED, _MAX_TERMS = 16, 12, 3


@dataclass
class Trip:
    loop: ir.For
    free: ir.Block
    """The part that depends on no other trip."""
    ordered: ir.Block
    """The operations on what the trips carry."""
    carried: list[ir.Var]
    terms: list[ir.Value]
    """What `ordered` takes from elsewhere."""
    conjunctions: dict[ir.Var, list[ir.Value]]
    """The carried bools that only gather whether some terms held in every trip, which needs no order."""
    exits: set[ir.Node]
    """The targets of the jumps that end the loop."""

    @property
    def results(self) -> list[ir.Value]:
        return [
            *dict.fromkeys((*self.terms, *(term for terms in self.conjunctions.values() for term in terms)))
        ]

    @property
    def needs(self) -> list[ir.Value]:
        """The values from outside the loop."""
        return [value for value in _operands(self.loop.blocks[0], self.loop) if not ir.is_leaf(value)]

    @property
    def lent(self) -> list[ir.Value]:
        """Those that another lane needs from the owner, ids included."""
        hot = _operands(self.loop.blocks[0], self.loop, skipped=self.exiting())
        return [value for value in hot if not isinstance(value, ir.Const | ir.Param)]

    def exiting(self) -> set[ir.Node]:
        """What stands in a block that ends the loop."""
        blocks = (block for node in ir.walk(self.free) for block in node.blocks if _leaves(block, self.exits))
        return {node for block in blocks for node in ir.walk(block)}

    def attempt(self, builder: ir.Builder, given: dict[ir.Value, ir.Value], leaves: ir.Var) -> None:
        """Emit a trip that changes nothing, and sets `leaves` if the real one would end the loop."""
        scope = builder.emit(ir.Scope([]))
        with builder.inside(scope.blocks[0]):
            _TripCopier(builder, given, self.exits, (leaves, scope)).block(self.free)

    def run(
        self, builder: ir.Builder, given: dict[ir.Value, ir.Value], results: dict[ir.Value, ir.Var]
    ) -> None:
        """Emit the free part of a trip that does not end the loop."""
        copier = _TripCopier(builder, given, self.exits, None)
        copier.block(self.free)
        for value, var in results.items():
            builder.assign(var, copier.value(value))


def plan_trip(
    loop: ir.For,
    liveness: Liveness,
    read_only: Container[ir.Buffer],
    tallies: Container[ir.Buffer],
    inbounds: bool,
) -> Trip | None:
    """None unless the loop only loads what is `read_only`, updates `tallies`, and carries little."""
    body, summary = loop.blocks[0], ir.summarise(loop.blocks[0])
    exits = summary.left - set(ir.walk(body))
    # With no index checks, a load may rely on an earlier trip's having ended the loop.
    if (exits and inbounds) or ir.ends(body) or summary.used - summary.assigned.keys():
        return None
    live = liveness.entering[loop][0] | liveness.after[loop]
    carried = [var for var in summary.assigned if live & liveness.bits[var]]
    chained: dict[ir.Node, None] = {}
    for node in body:
        is_carried = isinstance(node, ir.Read | ir.Assign) and node.var in carried
        if is_carried or (isinstance(node, ir.Op) and not chained.keys().isdisjoint(node.args)):
            chained[node] = None
    conjunctions = {var: terms for var in carried if (terms := _conjunction(var, [*chained])) is not None}
    unordered = {node for var in conjunctions for node in _chain(var, [*chained])}
    ordered = [node for node in chained if node not in unordered]
    terms = [value for value in _operands(ordered, None) if not isinstance(value, ir.Const | ir.Param)]
    free = [node for node in body if node not in chained]
    trip = Trip(loop, free, ordered, carried, terms, conjunctions, exits)
    exiting = trip.exiting()
    hot = [node for node in ir.walk(free) if node not in exiting]
    for node in hot:
        if isinstance(node, ir.Read | ir.Assign):
            is_free = node.var not in carried
        elif isinstance(node, ir.Load | ir.Atomic):
            is_free = node.buffer in (read_only if isinstance(node, ir.Load) else tallies)
        else:
            is_free = node.effects.pure or node.effects.jumps or isinstance(node, ir.If | ir.Scope)
        if not is_free or not chained.keys().isdisjoint(node.args):
            return None
    sizes = (hot, _MAX_NODES), (trip.lent, _MAX_LENT), (ordered, _MAX_ORDERED), (terms, _MAX_TERMS)
    return trip if all(len(part) <= most for part, most in sizes) else None


def _operands(block: ir.Block, loop: ir.For | None, skipped: Container[ir.Node] = ()) -> list[ir.Value]:
    """Those that the block does not define, but for the loop's counter."""
    nodes = dict.fromkeys(ir.walk(block))
    used = (arg for node in nodes if node not in skipped for arg in node.args)
    return [value for value in dict.fromkeys(used) if value not in nodes and value is not loop]


def _chain(var: ir.Var, chained: ir.Block) -> ir.Block:
    """Its reads and assignments, and all that depends on those."""
    found: dict[ir.Node, None] = {}
    for node in chained:
        if getattr(node, "var", None) is var or not found.keys().isdisjoint(node.args):
            found[node] = None
    return [*found]


def _conjunction(var: ir.Var, chained: ir.Block) -> list[ir.Value] | None:
    """The terms, if a trip does no more with the variable than `var = var and term`."""
    chain, terms = _chain(var, chained), []
    if var.type is not ir.BOOL or len(chain) % 3:
        return None
    for read, both, assign in zip(chain[::3], chain[1::3], chain[2::3]):
        is_step = isinstance(read, ir.Read) and isinstance(both, ir.Op) and both.op == "and"
        is_step = is_step and isinstance(assign, ir.Assign) and assign.var is var and assign.args == (both,)
        if not (is_step and both.args[0] is read and both.args[1] not in chained):
            return None
        terms.append(both.args[1])
    return terms


def _leaves(block: ir.Block, exits: Container[ir.Node]) -> bool:
    return bool(block) and isinstance(block[-1], ir.Leave) and block[-1].target in exits


class _TripCopier(ir.Rewriter):
    def __init__(
        self,
        builder: ir.Builder,
        given: dict[ir.Value, ir.Value],
        exits: set[ir.Node],
        alarm: tuple[ir.Var, ir.Scope] | None,
    ) -> None:
        super().__init__(builder)
        self.mapped.update(given.items())
        self.exits, self.alarm = exits, alarm
        """For an attempt, the variable to set and the scope to leave, in place of ending the loop."""

    def variable(self, var: ir.Var) -> ir.Var:
        return self.mapped.setdefault(var, ir.Var(var.type, var.name))

    def block(self, block: ir.Block) -> None:
        if not _leaves(block, self.exits):
            super().block(block)
        elif self.alarm:
            self.builder.assign(self.alarm[0], True)
            self.builder.emit(ir.Leave(self.alarm[1]))

    def node(self, node: ir.Node) -> ir.Node | None:
        return None if self.alarm and isinstance(node, ir.Atomic) else self.copy(node)
