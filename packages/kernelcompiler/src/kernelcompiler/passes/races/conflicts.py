"""Finding the accesses of a kernel at which two items may meet."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ... import ir
from ...analysis.ranges import NOTHING, Assumptions, Proof, both
from ...analysis.ranges.induction import ZERO
from ...analysis.uniformity import Uniformity, analyse
from ...signature import Facts
from .accesses import Accesses, is_own_access
from .aliases import are_alike, find_aliases, in_elements
from .dependence import Dependence
from .phases import Phases

# Past this many tests for one answer, items are taken to meet.
_MAX_TESTS = 256


class Conflicts:
    """For simplified code. What its answers need from the launch becomes guards, in `add_guards`."""

    def __init__(self, kernel: ir.Kernel, facts: Facts) -> None:
        self.kernel, self.facts = kernel, facts
        self.nodes: defaultdict[ir.Buffer, list[ir.Node]] = defaultdict(list)
        """Those that are no `ir.Access` may meet anything."""
        for node in ir.walk(kernel.body):
            for buffer in node.buffers_used if is_own_access(node) else ():
                if buffer.may_race:
                    self.nodes[buffer].append(node)
        self.opaque = any(not isinstance(node, ir.Access) for nodes in self.nodes.values() for node in nodes)
        self.written = {
            b: None for b, nodes in self.nodes.items() if any(b in n.buffers_written for n in nodes)
        }
        arrays = [buffer for buffer in self.nodes if buffer.source]
        self.distances = find_aliases(
            [b for b in arrays if b in self.written], [b for b in arrays if b not in self.written], facts
        )
        # An update costs too much as an atomic to give up on guards, however many versions there are.
        self._assumptions = Assumptions(facts, allowed=True)
        self._proofs: dict[object, Proof] = {}

    def contested(self) -> set[ir.Buffer]:
        """The buffers in which an item stores an element after a load, while another may update it."""
        updates = {buffer: self._updates(buffer) for buffer in self.written}
        rivals = {b: [*updates[b], *(n for n in self.nodes[b] if n.effects.atomic)] for b in updates}
        return {
            buffer
            for buffer, nodes in updates.items()
            if not self._are_apart(nodes, [rivals[other] for other in self._aliases(buffer)])
        }

    def stale_reads(self, loads: Iterable[ir.Load], stores: Iterable[ir.Access]) -> bool:
        """Whether one item may load an element that another stores, with nothing to order them."""
        by_buffer: defaultdict[ir.Buffer, tuple[list[ir.Access], list[ir.Access]]] = defaultdict(
            lambda: ([], [])
        )
        for node in (*loads, *stores):
            by_buffer[node.buffer][bool(node.effects.writes)].append(node)
        return not all(
            self._are_apart(by_buffer[buffer][0], [by_buffer[other][1] for other in self._aliases(buffer)])
            for buffer in self.nodes
        )

    def overwrites(self, buffer: ir.Buffer) -> bool:
        """Whether two items may write one element of a buffer."""
        stores = [node for node in self.nodes[buffer] if isinstance(node, ir.Access) and node.effects.writes]
        return not self._are_apart(stores, [stores])

    def add_guards(self) -> None:
        self._assumptions.add_guards()

    def _aliases(self, buffer: ir.Buffer) -> list[ir.Buffer]:
        if not self.distances:
            return [buffer] * (buffer in self.written)
        return [other for other in self.written if other is buffer or (buffer, other) in self.distances]

    def _updates(self, buffer: ir.Buffer) -> list[ir.Access]:
        loads = [node for node in self.nodes[buffer] if node.effects.reads and not node.effects.atomic]
        stores: list[ir.Access] = [node for node in self.nodes[buffer] if isinstance(node, ir.Store)]
        phases = {self._phases.of[node] for node in loads}
        return [node for node in stores if self._phases.overlap_any(self._phases.of[node], phases)]

    def _are_apart(self, nodes: Sequence[ir.Access], others: Iterable[Sequence[ir.Node]]) -> bool:
        proof: Proof = NOTHING
        tests = itertools.chain.from_iterable(self._tests(nodes, rivals) for rivals in others)
        for count, test in enumerate(tests):
            if (proof := both(proof, test)) is None or count == _MAX_TESTS:
                return False
        return self._assumptions.accept(proof)

    def _tests(self, nodes: Sequence[ir.Access], rivals: Sequence[ir.Node]) -> Iterator[Proof]:
        """Each of the two lists is of one buffer."""
        others = [node for node in rivals if isinstance(node, ir.Access)]
        if nodes and len(others) < len(rivals):
            yield None
        if not nodes or not others:
            return
        buffer, other, phases = nodes[0].buffer, others[0].buffer, self._phases
        mine, theirs = ({phases.of[node] for node in side} for side in (nodes, others))
        if buffer.space is ir.Space.LOCAL and not any(phases.overlap_any(phase, theirs) for phase in mine):
            return
        accesses, shift = self._dependence.accesses, ZERO
        if buffer is not other:
            size = buffer.element.size
            is_plain = all(node.type.size == node.buffer.element.size == size for node in (*nodes, *others))
            apart = self.distances[buffer, other]
            is_comparable = is_plain or (self.facts.peek(apart) == 0 and are_alike(buffer, other, self.facts))
            distance = in_elements(apart, size, self.facts) if is_comparable else None
            if distance is None:
                yield None
                return
            shift = accesses.form(distance).polynomial
        elif (proof := self._all_apart(buffer)) is not None:
            yield proof
            return
        for pair in itertools.product(accesses.of(nodes), accesses.of(others)):
            # The load and the store of an update have the same test, either way round.
            key = frozenset((each.buffer, each.phase, each.offset, each.facts) for each in pair)
            if key not in self._proofs:
                self._proofs[key] = self._dependence.never_meet(*pair, shift)
                # A launch that can do without atomics gets its own version.
                for near_miss in self._dependence.near_misses[:1] if self._proofs[key] is None else ():
                    self._assumptions.insist(near_miss)
            yield self._proofs[key]

    def _all_apart(self, buffer: ir.Buffer) -> Proof:
        """One test for all its accesses, if they differ only as those to an item's own row do."""
        if buffer not in self._proofs:
            dependence = self._dependence
            found = [] if self.opaque else dependence.accesses.of(self.nodes[buffer], merged=True)
            self._proofs[buffer] = (
                dependence.never_meet(found[0], found[0], ZERO) if len(found) == 1 else None
            )
        return self._proofs[buffer]

    @functools.cached_property
    def _uniformity(self) -> Uniformity:
        # Items that load one element can get different values, if they update it.
        varying = set[ir.Node]()
        for nodes in self.nodes.values():
            stored = {n.args[0] if isinstance(n, ir.Access) else None for n in nodes if n.effects.writes}
            varying.update(node for node in nodes if None in stored or not stored.isdisjoint(node.args[:1]))
        return analyse(self.kernel, varying=varying)

    @functools.cached_property
    def _phases(self) -> Phases:
        return Phases(self.kernel, self._uniformity)

    @functools.cached_property
    def _dependence(self) -> Dependence:
        return Dependence(Accesses(self.kernel, self._assumptions, self._uniformity, self._phases))
