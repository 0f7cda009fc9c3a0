"""Software pipelining, where too few threads run to hide a wait for memory: a trip loads for the next."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.intervals import least
from ...analysis.offsets import Offsets
from .state import SimtState
from .tuning import are_aligned, work

_MAX_WORDS = 72
"""The 32-bit registers that may wait for the next trip."""
_LEAST_WORK, _ENOUGH_WORK = 100, 700
"""Below the first, trips are unrolled and their loads overlap. The second covers a load from the cache."""

_Word = Sequence[ir.Load]
"""What one variable holds: an element, or two adjacent ones of 16 bits."""


class _Ahead(NamedTuple):
    words: list[_Word]
    code: ir.Block
    """The operations of a trip that give their offsets."""
    batch: int
    """The trips whose loads go together."""


def pipeline_loads(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    if kernel.team > 1:
        kernel, read_only = ir.Rewriter().kernel(kernel), state.read_only
        for loop in (node for node in ir.walk(kernel.body) if type(node) is ir.For):
            # A driver would move loads from read-only arrays back past the barriers.
            state.read_only -= _load_first(loop.blocks[0], read_only)
        return kernel
    loops = (node for node in ir.walk(kernel.body, closed=ir.Unlikely) if type(node) is ir.For)
    found = {loop: ahead for loop in loops if (ahead := _ahead(loop, state))}
    return _Pipeliner(found).kernel(kernel) if found else kernel


def _ahead(loop: ir.For, state: SimtState) -> _Ahead | None:
    """For an innermost loop, each trip of which is sure to follow the last."""
    body, summary = loop.blocks[0], ir.summarise(loop.blocks[0])
    inside = set(ir.walk(body))
    if summary.effects.repeats or summary.left - inside or work(body) < _LEAST_WORK:
        return None
    if least(loop.args[0]) < 0:  # The number of trips might not fit its type.
        return None
    known: dict[ir.Node, None] = {}
    loads = []
    for node in body:
        if all(arg in known or arg not in inside for arg in node.args):
            known.update({node: None} if node.effects.pure else {})
            if isinstance(node, ir.Load) and (node.args[0] is loop or node.args[0] in inside):
                is_own = node.buffer.space is ir.Space.PRIVATE and node.buffer not in summary.written
                loads += [node] * (is_own or node.buffer in state.read_only)
    words = _words(sorted(loads, key=lambda load: load.buffer.space is ir.Space.PRIVATE), state)
    while (size := sum(-(-word[0].type.size // 4) for word in words)) > _MAX_WORDS:
        words.pop()
    batch = 1
    while batch * work(body) < _ENOUGH_WORK and 2 * batch * size <= _MAX_WORDS:
        batch *= 2
    wanted = set[ir.Node](word[0].args[0] for word in words)
    for node in reversed(known):
        wanted.update(node.args if node in wanted else ())
    return _Ahead(words, [node for node in known if node in wanted], batch) if words else None


def _words(loads: list[ir.Load], state: SimtState) -> list[_Word]:
    """Halves stay packed until their trip, since taking them apart would wait for the load."""
    offsets, words = Offsets(), list[_Word]()
    places = {(load.buffer, offsets[load.args[0]]): load for load in loads}
    for (buffer, place), load in [*places.items()]:
        if (buffer, place) in places:
            other = places.get((buffer, place + 1))
            is_pair = other and load.type is other.type is ir.U16 and buffer in state.aligned
            if other and is_pair and are_aligned(state.facts, offsets, [(load, place)], 2):
                del places[buffer, place + 1]
                words.append((load, other))
            else:
                words.append((load,))
            del places[buffer, place]
    return words


class _Pipeliner(ir.Rewriter):
    def __init__(self, loops: dict[ir.For, _Ahead]) -> None:
        super().__init__()
        self.loops = loops

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.For) or node not in self.loops:
            return self.copy(node)
        builder, (words, code, batch), (start, stop) = self.builder, self.loops[node], self.values(node.args)
        held = [
            [ir.Var(ir.U32 if word[1:] else word[0].type, "ahead") for word in words] for _ in range(batch)
        ]
        loaded = {part for word in words for part in word}
        rest = [each for each in node.blocks[0] if each not in loaded]

        def load(first: ir.Value, ahead: int) -> None:
            left = builder.op("sub", builder.op("sub", stop, 1), first)
            for k, variables in enumerate(held):
                trip = ir.Rewriter(builder)
                trip.mapped = self.mapped | {
                    node: builder.op("add", first, builder.op("min", left, ahead + k))
                }
                trip.block(code)
                for var, (like, *_) in zip(variables, words):
                    builder.assign(
                        var, builder.emit(ir.Load(like.buffer, trip.value(like.args[0]), var.type))
                    )

        with builder.when(builder.op("lt", start, stop)):
            load(start, 0)
            last = builder.op("sub", builder.op("sub", stop, 1), start)
            batches = builder.op("add", builder.op("shr", last, batch.bit_length() - 1), 1)
            loop = builder.emit(ir.Rolled(ir.const(node.type, 0), batches, []))
            with builder.inside(loop.blocks[0]):
                done = builder.op("mul", loop, batch)
                first, values = builder.op("add", start, done), [[*map(builder.read, each)] for each in held]
                load(first, batch)
                for k, own in enumerate(values):
                    with builder.when(builder.op("le", k, builder.op("sub", last, done)) if k else ir.TRUE):
                        self.mapped[node] = builder.op("add", first, k)
                        self._unpack(words, own)
                        self.block(rest)
        return None

    def _unpack(self, words: list[_Word], values: list[ir.Value]) -> None:
        builder = self.builder
        for word, value in zip(words, values):
            for k, part in enumerate(word):
                self.mapped[part] = builder.cast(builder.op("shr", value, 16) if k else value, part.type)


def _load_first(body: ir.Block, read_only: Collection[ir.Buffer]) -> set[ir.Buffer]:
    """A team's trip starts all its loads before its first barrier. In place. Gives their buffers."""
    if not any(isinstance(node, ir.Barrier) for node in body):
        return set()
    early, inside = dict[ir.Node, None](), set(body)
    for node in body:
        if ir.summarise([node]).effects.exits:
            break
        is_load = isinstance(node, ir.LoadVector) and node.buffer in read_only
        if (is_load or node.effects.pure) and all(arg in early or arg not in inside for arg in node.args):
            early[node] = None
    wanted = {node for node in early if node.effects.reads}
    for node in reversed(early):
        wanted.update(node.args if node in wanted else ())
    body.sort(key=lambda node: node not in wanted)
    return {buffer for node in wanted for buffer in node.buffers_read}
