"""Deciding what every item runs, dead or alive, and where the items must vote.

The *skeleton* is the control flow that all items follow: the collectives, the constructs around them, and
whatever steers those. A value is *steady* if it is uniform even in dead items, which evaluate pure
operations but load nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from ... import ir
from ...analysis import trip_counts
from ...analysis.trip_counts import Trips
from ...analysis.uniformity import Level, analyse
from ...signature import Facts


def level_of(node: ir.Node, sub_groups: bool) -> Level | None:
    """Who takes part in a collective, if it is one that must be made safe."""
    if node.effects.waits_for_group:
        return Level.GROUP
    return Level.SUB_GROUP if sub_groups and node.effects.waits_for_sub_group else None


class LockstepPlan:
    def __init__(self, kernel: ir.Kernel, head: ir.Block, sub_groups: bool, place: ir.Var) -> None:
        """`head` is the body up to its last collective."""
        self.place = place
        """Where an inactive item waits, as `at_end` or `at_branch` of an enclosing construct."""
        self._parent: dict[ir.Node, ir.Node | None] = {}
        self._assignments: dict[ir.Var, list[ir.Assign]] = defaultdict(list)
        self._leaves: dict[ir.Node, list[ir.Leave]] = defaultdict(list)
        self._index(head, None)
        self.collectives = {node: level for node in self._parent if (level := level_of(node, sub_groups))}
        self._narrowest = max(self.collectives.values())
        self.detours = [node for node in self._parent if isinstance(node, ir.Detour)]
        self.waits = dict(self.collectives)
        """The collectives and the constructs around them, with the widest set of items that they wait for."""
        for collective, level in self.collectives.items():
            for construct in self._around(collective):
                self.waits[construct] = min(level, self.waits.get(construct, level))
        self.waits.update({detour: self.collectives[detour.collective] for detour in self.detours})

        unsteady = {place}
        while True:
            self.steady = analyse(kernel, trust_memory=False, varying=unsteady)
            self.skeleton: dict[ir.Node, Level] = {}
            """The nodes that all items run, with the set of items that must run them together."""
            self.shared: set[ir.Var] = set()
            """The variables that dead items keep up to date."""
            if not (mistaken := self._build_skeleton()):
                break
            unsteady |= mistaken
        self._share_counters()

        self.soft = {
            leave for target in self.skeleton for leave in self._leaves[target] if leave not in self.skeleton
        }
        """The `Leave`s that only clear the item's flag until the skeleton gets to the end of their target."""
        self.quits = self._holding(lambda effects: effects.returns)
        """The nodes that an item can enter active and come out of inactive, with no error."""
        self.missable = self._missable(kernel)
        """The collectives that some live items may reach without the others, and that have no detour."""
        self.hold_missable = {outer for node in self.missable for outer in self._around(node)}
        self.watched = set(self._watched(head))
        """The loops that might wait forever for an item that has failed."""
        self.stops = self._holding(lambda effects: effects.stops)
        """The nodes that an item can enter active and come out of inactive."""
        self.stops.update(outer for loop in self.watched for outer in (loop, *self._around(loop)))

    def is_voted(self, construct: ir.Node) -> bool:
        """Whether the items that must go through this part of the skeleton together may disagree."""
        return self.steady.diverges(construct, self.skeleton[construct])

    def has_steady_operands(self, construct: ir.Node) -> bool:
        return all(self.steady.is_uniform(arg, self.skeleton[construct]) for arg in construct.args)

    def has_exits(self, loop: ir.Node) -> bool:
        """Whether an item may get out of a loop early, other than by failing."""
        inside = set(ir.walk(loop.blocks[0]))
        return loop in self.quits or any(
            isinstance(node, ir.Leave) and node.target not in inside for node in inside
        )

    def branch_order(self, branch: ir.Node) -> dict[int, Level]:
        """The blocks of a voted `If` in the order that they run, with the set of items that each waits for.

        One with no collective goes first: its items may be about to return.
        """
        levels = (
            min((self.waits[node] for node in block if node in self.waits), default=Level.VARYING)
            for block in branch.blocks
        )
        return dict(sorted(enumerate(levels), key=lambda pair: -pair[1]))

    def at_end(self, construct: ir.Node) -> int:
        """The place just past a construct. Places grow with depth."""
        return 2 * len(list(self._around(construct)))

    def at_branch(self, construct: ir.Node) -> int:
        """The place of an item whose branch has yet to run. All places further inside are greater."""
        return self.at_end(construct) + 1

    def trips(self, loop: ir.Node, facts: Facts | None = None) -> Trips:
        level = self.skeleton.get(loop, self._narrowest)
        if isinstance(loop, ir.For):
            return trip_counts.of_for(loop, facts)

        def is_exit(node: ir.Node) -> bool:
            if not isinstance(node, ir.Leave):
                return False
            return not self.steady.diverges(node, level) if node.target is loop else node in self.skeleton

        return trip_counts.of_loop(loop, is_exit, self._assignments, facts)

    def _index(self, block: ir.Block, parent: ir.Node | None) -> None:
        for node in block:
            self._parent[node] = parent
            if isinstance(node, ir.Assign):
                self._assignments[node.var].append(node)
            elif isinstance(node, ir.Leave):
                self._leaves[node.target].append(node)
            for nested in node.blocks:
                self._index(nested, node)

    def _around(self, node: ir.Node, below: ir.Node | None = None) -> Iterator[ir.Node]:
        parent = self._parent[node]
        while parent is not None and parent is not below:
            yield parent
            parent = self._parent[parent]

    def _build_skeleton(self) -> set[ir.Var]:
        """Gives the variables that were taken to be steady, but that dead items cannot keep so."""
        self._needed: list[ir.Value] = []
        for node, level in self.waits.items():
            self._open(node, level)
        mistaken: set[ir.Var] = set()
        seen: set[ir.Value] = set()
        while self._needed:
            value = self._needed.pop()
            if value in seen:
                continue
            seen.add(value)
            if isinstance(value, ir.Op | ir.For):
                self._needed += value.args if isinstance(value, ir.Op) else value.args[:1]
            elif isinstance(value, ir.Read) and value.var not in self.shared and not self._share(value.var):
                mistaken.add(value.var)
        for node in self.skeleton:
            if node.blocks and self.steady.diverges(node, Level.GROUP):
                mistaken.update(self._overrated(node))
            elif isinstance(node, ir.Loop | ir.For) and self.skeleton[node] is Level.SUB_GROUP:
                mistaken.update(self._cut_short(node))
        return mistaken

    def _open(self, node: ir.Node, level: Level) -> None:
        if self.skeleton.get(node, Level.VARYING) <= level:
            return
        self.skeleton[node] = level = min(level, self.waits.get(node, level))
        if node.blocks and self.has_steady_operands(node):
            self._needed += node.args
        for leave in self._leaves[node]:
            if not self.steady.diverges(leave, level):
                for crossed in (leave, *self._around(leave, node)):
                    self._open(crossed, level)

    def _share(self, var: ir.Var) -> bool:
        assignments = self._assignments[var]
        closed = [
            outer for assign in assignments for outer in self._around(assign) if outer not in self.skeleton
        ]
        for construct in closed:
            if self.steady.diverges(construct, self._narrowest):
                return False
            if isinstance(construct, ir.Loop) and self.trips(construct) is Trips.UNKNOWN:
                return False
        self.shared.add(var)
        self._needed += (assign.args[0] for assign in assignments)
        for construct in closed:
            self._open(construct, self._narrowest)
        return True

    def _overrated(self, construct: ir.Node) -> Iterator[ir.Var]:
        """What the analysis takes to be more uniform than it is once inactive items run `construct` too."""
        steady, liveness = self.steady, self.steady.liveness
        level = Level.VARYING if self.is_voted(construct) else steady.divergence(construct)
        assigned = liveness.assigned[construct]
        outliving = liveness.variables((assigned[0] | assigned[-1]) & liveness.after[construct])
        return (var for var in (*outliving, *liveness.escaping(construct)) if steady.level(var) < level)

    def _cut_short(self, loop: ir.Node) -> Iterator[ir.Var]:
        """What would differ across the group after a loop that a sub-group of dead lanes leaves early."""
        liveness = self.steady.liveness
        outliving = 0 if self.trips(loop) is Trips.FEW else liveness.assigned[loop][0] & liveness.after[loop]
        for var in liveness.variables(outliving):
            if var in self.shared and self.steady.is_uniform(var, Level.GROUP):
                yield var

    def _share_counters(self) -> None:
        """Also share the uniform and linear variables that cost nothing to, so that they stay so."""
        candidates = {
            var
            for var, assignments in self._assignments.items()
            if self.steady.stride(var) is not None and all(map(self._is_run_by_all, assignments))
        }
        while True:
            known: set[ir.Node] = set()
            count = len(candidates := candidates | self.shared)
            for node in self._parent:
                is_known = all(arg in known or ir.is_leaf(arg) for arg in node.args)
                if isinstance(node, ir.Assign) and not is_known and node.var not in self.shared:
                    candidates.discard(node.var)
                elif node in self.skeleton or (isinstance(node, ir.Op) and is_known):
                    known.add(node)
                elif isinstance(node, ir.Read) and node.var in candidates:
                    known.add(node)
            if len(candidates) == count:
                self.shared = candidates
                return

    def _is_run_by_all(self, node: ir.Node) -> bool:
        return all(outer in self.skeleton and not self.is_voted(outer) for outer in self._around(node))

    def _holding(self, has: Callable[[ir.Effects], bool]) -> set[ir.Node]:
        """The nodes with such effects, the soft `Leave`s, and the constructs that they get out of."""
        found: set[ir.Node] = set()
        for node in self._parent:
            if has(node.effects) or node in self.soft:
                found.update((node, *self._around(node, getattr(node, "target", None))))
        return found

    def _watched(self, head: ir.Block) -> Iterator[ir.Node]:
        may_fail = False
        for top in head:
            nodes = list(ir.walk([top]))
            may_fail |= any(node.effects.fails or node in self.missable for node in nodes)
            for node in nodes if may_fail else ():
                if node in self.waits and self._is_steered(node):
                    yield node

    def _is_steered(self, node: ir.Node) -> bool:
        """Whether `node` is a loop that may go on until the items choose to leave it."""
        if not isinstance(node, ir.Loop | ir.For):
            return False
        is_chosen = node in self.quits or node in {leave.target for leave in self.soft}
        return is_chosen and self.trips(node) in (Trips.COUNTED, Trips.UNKNOWN)

    def _missable(self, kernel: ir.Kernel) -> dict[ir.Node, int]:
        """Each gets a number, from 1. Items that load one element agree, unless the kernel has a race."""
        if not any(self.is_voted(node) for node in self.waits):
            return {}
        live = analyse(kernel, varying={self.place})
        awaited = {detour.collective for detour in self.detours}
        missable = (
            node
            for node, level in self.collectives.items()
            if node not in awaited and any(live.diverges(outer, level) for outer in self._around(node))
        )
        return {node: number for number, node in enumerate(missable, 1)}
