"""The nodes of a body that do not change which items are active."""

from collections.abc import Mapping, Sequence

from ... import ir
from ...analysis.intervals import bounds, least
from ...analysis.offsets import Offsets
from ...passes.simd.flow import Flow
from ...passes.simd.schedule import LINE, MAX_ITEMS
from ..llvm import Operand, constant
from .arithmetic import Arithmetic
from .atomics import Atomics
from .butterflies import Butterfly
from .code import FALSE, TRUE, StackSlot
from .division import divide_small
from .folds import fold_together
from .frame import RunFunction
from .gathers import VectorAccess
from .items import ItemBox
from .masks import Mask, Masks, every_lane, is_full
from .memory import VectorMemory
from .records import load_record
from .scatters import Scatter, rows_of
from .shuffles import permute
from .transposes import Strip, load_columns
from .values import Part, Ramp, Value, is_scalar, is_uniform, linear, operand, ramp_operand, steps_of

_PREFETCH_BYTES, _PREFETCH_BYTES_IN_LOOPS = 2048, 512


class Expressions:
    """`outer` holds the scalars that were computed once for the whole group."""

    def __init__(
        self, frame: RunFunction, items: ItemBox, flow: Flow, outer: Mapping[ir.Node, Value]
    ) -> None:
        self.frame, self.code, self.items, self.flow, self.outer = frame, frame.code, items, flow, outer
        self.layout, self.schedule = items.layout, frame.schedule
        self.masks = Masks(self.code, self.layout)
        self.arithmetic = Arithmetic(
            self.code, self.layout, frame.kernel.fastmath, self.schedule.estimates_roots
        )
        self.memory = VectorMemory(frame, self.masks)
        self.atomics = Atomics(self.memory)
        self.values: dict[ir.Node, Value] = {}
        self.mask = items.mask
        """The active items. Code only runs while there is one, unless it has no effect."""
        self.kept: set[ir.Var] = set()
        """The variables that inactive items still need."""
        self.is_divergent = False
        """Whether some inactive items may be waiting to go on."""
        self.spare: tuple[Mask, set[ir.Var]] | None = None
        """More items than `mask`, which need no variable but those of the set. Using it saves a mask."""
        self.prefetches = self.schedule.prefetches
        self._guessed = flow.addressing if self.schedule.guesses_strides else set()
        self.streams: Mapping[ir.Buffer, Operand] = {}
        """For each buffer whose stores may bypass the cache, the `streams` of `VectorMemory.store`."""
        self._records: dict[ir.Buffer, list[Value]] = {}
        """The private arrays of the transfers that stay in registers."""
        self._slots = {var: self._new_slots(var) for var in flow.variables}

    def get(self, value: ir.Value) -> Value:
        if found := self.values.get(value):
            return found
        if isinstance(value, ir.Id):
            return self.items.id(value)
        scalar = self.outer[value][0] if value in self.outer else self.frame.scalar(value)
        return (scalar,) * self.layout.parts

    def scalar(self, value: ir.Value) -> Operand:
        """A value that is the same in all active items."""
        return self.first_lane(self.get(value))

    def first_lane(self, value: Value) -> Operand:
        part = value[0]
        if isinstance(part, Ramp) and not part.exact:
            return self.code.op("add", part.base, part.offsets[0])
        return self.code.extract(operand(self.code, part), 0)

    def define(self, node: ir.Value, value: Value) -> None:
        if not is_uniform(value) and self.flow.stride(node) == 0:
            value = self.arithmetic.uniform(self.first_lane(value))
        self.values[node] = value

    def leader(self, node: ir.Leader) -> Value:
        spill = self.memory.spill(0, node.type).fill(self.get(node.args[0]))
        return self.arithmetic.uniform(self.code.cast(spill.get(self.masks.first(self.mask)), node.type))

    def op(self, node: ir.Op) -> Value:
        if node.op in ("floordiv", "mod") and (quick := self._divide_small(node)):
            return quick
        lows = (least(node.args[0]), least(node.args[1])) if node.op in ("floordiv", "mod") else (-1, -1)
        args = map(self.get, _widened(node))
        return self.arithmetic.apply(node.op, node.type, *args, guess=node in self._guessed, lows=lows)

    def _divide_small(self, node: ir.Op) -> Value | None:
        dividend, divisor = self.get(node.args[0]), node.args[1]
        if node.type is not ir.I32 or not isinstance(divisor, ir.Const) or divisor.value < 3:
            return None
        vectors = [part for part in dividend if isinstance(part, Operand) and part.lanes]
        if divisor.value.bit_count() == 1 or len(vectors) < len(dividend):
            return None
        return divide_small(self.code, node.op, vectors, divisor.value, *bounds(node.args[0]))

    # Variables. One that is linear is kept as the first item's value alone.

    def _new_slots(self, var: ir.Var) -> list[StackSlot]:
        if self.flow.stride(var) is not None:
            return [StackSlot(self.code, constant(var.type, 0))]
        return [
            StackSlot(self.code, constant(var.type, 0, self.layout.lanes)) for _ in range(self.layout.parts)
        ]

    def read(self, node: ir.Read) -> Value:
        parts, stride = tuple(slot.get() for slot in self._slots[node.var]), self.flow.stride(node.var)
        if stride == 0:
            return parts * len(self.mask)
        if stride is not None:
            return linear(self.code, self.layout, parts[0], (stride, 0, 0), False)
        if node in self._guessed and node.var in self.frame.hints and not self.layout.spans_rows:
            steps = steps_of(self.layout, (self.frame.hints[node.var], 0, 0))
            return tuple(map(self._guess_linear, parts, steps, self.mask))
        return parts

    def _guess_linear(self, vector: Operand, steps: tuple[int, ...], active: Operand) -> Part:
        code, offsets = self.code, tuple(step - steps[0] for step in steps)
        ramp = Ramp(code.extract(vector, 0), offsets, min(offsets), max(offsets))
        agrees = code.op("or", code.op("eq", vector, ramp_operand(code, ramp)), code.op("not", active))
        return self.arithmetic.guess(ramp, every_lane(code, agrees), lambda: vector, 0)

    def assign(self, node: ir.Assign) -> None:
        code, value, slots = self.code, self.get(node.args[0]), self._slots[node.var]
        if isinstance(value[0], Ramp) and node.var.type.size >= 4:
            if 0 < abs(step := value[0].offsets[1] - value[0].offsets[0]) <= 4:
                self.frame.hints[node.var] = step
        if self.flow.stride(node.var) is not None:
            slots[0].set(self.first_lane(value))
            return
        mask = self.spare[0] if self.spare and node.var not in self.spare[1] else self.mask
        for slot, part, active in zip(slots, value, mask):
            new = operand(code, part)
            slot.set(code.op("select", active, new, slot.get()) if node.var in self.kept else new)

    # Memory

    def _access(self, node: ir.Access) -> VectorAccess:
        buffer, type, offset = node.buffer, node.type, self.get(node.args[0])
        if buffer.space is ir.Space.PRIVATE:
            offset = self._private_offset(buffer, offset)
        pointer = self._pointer(buffer)
        ahead = self._ahead(node) if self.prefetches and buffer.space is ir.Space.GLOBAL else 0
        alignment = type.size if buffer.aligned else 1
        is_local = buffer.space is ir.Space.LOCAL and not buffer.is_unsized  # The heap may be anywhere.
        return VectorAccess(pointer, buffer.element.size, type, alignment, offset, ahead, is_local)

    def prefetch(self, node: ir.Prefetch) -> None:
        """Of a team, whose members' elements lie side by side."""
        buffer, offset = node.buffer, self.get(node.args[0])
        access = VectorAccess(self._pointer(buffer), buffer.element.size, buffer.element, 1, offset, 0, False)
        address = self.memory.address(access, self.first_lane(offset))
        for ahead in range(0, self.layout.lanes * self.layout.parts * buffer.element.size, LINE):
            self.code.prefetch(address, ahead)

    def _ahead(self, node: ir.Node) -> int:
        if node in self.flow.once:
            return _PREFETCH_BYTES
        return _PREFETCH_BYTES_IN_LOOPS if node in self.frame.prefetched_in_loops else 0

    def _pointer(self, buffer: ir.Buffer) -> str:
        return self.frame.pointer(buffer, MAX_ITEMS if buffer in self.flow.strips else self.items.sharers)

    def _private_offset(self, buffer: ir.Buffer, offset: Value) -> Value:
        """The items' copies of an element lie side by side, unless accesses can span several elements."""
        apply, items, type = self.arithmetic.apply, self.items, offset[0].type
        if buffer in self.flow.strips:
            return apply("add", type, self._scaled(offset, self.layout.items), items.position(type))
        place = items.place(type)
        if buffer in self.frame.punned:
            return apply("add", type, self._scaled(place, buffer.length), offset)
        return apply("add", type, self._scaled(offset, items.sharers), place)

    def _scaled(self, value: Value, factor: int) -> Value:
        type = value[0].type
        return self.arithmetic.apply("mul", type, value, self.arithmetic.uniform(constant(type, factor)))

    def load(self, node: ir.Load) -> Value:
        if node.buffer in self._records and isinstance(field := node.args[0], ir.Const):
            return self._records[node.buffer][field.value]
        access = self._access(node)
        transposes = self.schedule.transposes and node.buffer.space is not ir.Space.PRIVATE
        if transposes and self._is_transposed(node.args[0], access):
            return load_columns(self.memory, access)
        if butterfly := self._butterfly(node, access):
            return butterfly.load(lambda: self.memory.gather(access, self.mask, is_rare=True))
        if length := self.frame.lookups.get(node):
            access = access._replace(table=(length, self.frame.span(node.buffer)[1]))
        mask = self.masks.full if self._is_side_by_side(node) else self.mask
        return self.memory.load(access, mask, self.flow.neighbourhoods.get(node, (0, 0)))

    def _is_side_by_side(self, node: ir.Load | ir.Store) -> bool:
        """Whether it is to one element of a private array, which idle lanes have room for too."""
        is_private = node.buffer.space is ir.Space.PRIVATE and node.buffer not in self.frame.punned
        return is_private and is_uniform(self.get(node.args[0]))

    def _butterfly(self, node: ir.Load | ir.Store, access: VectorAccess) -> Butterfly | None:
        is_shuffled = node in self.frame.butterflies and not is_uniform(access.offset)
        return Butterfly(self.memory, access, node.buffer.length) if is_shuffled else None

    def _is_transposed(self, offset: ir.Value, access: VectorAccess) -> bool:
        """Whether the parts are rows, and each lane's elements in them are next to each other."""
        lanes, (width, rows, _), first = self.layout.lanes, self.layout.shape, access.offset[0]
        fits = width == lanes >= rows > 1 and is_full(self.mask)
        step = self._step_down(offset, 8) if fits and isinstance(first, Operand) and first.lanes else None
        return step is not None and step * access.unit == access.type.size

    def _step_down(self, value: ir.Value, depth: int) -> int | None:
        """What each row adds to an integer, if that is a constant."""
        if len(set(self.get(value))) == 1:
            return 0
        if isinstance(value, ir.Id):
            return 1
        if (
            not isinstance(value, ir.Op)
            or not depth
            or (first := self._step_down(value.args[0], depth - 1)) is None
        ):
            return None
        if value.op == "add" and (second := self._step_down(value.args[1], depth - 1)) is not None:
            return first + second
        return first if value.op == "within" else None

    def store(self, node: ir.Store) -> None:
        access, value = self._access(node), self.get(node.args[1])
        if node.buffer.space is ir.Space.PRIVATE and is_uniform(self.get(node.args[0])):
            is_free = self._is_side_by_side(node) and not (self.is_divergent or self.schedule.has_barriers)
            self.memory.merge(access, value, self.masks.full if is_free else self.mask)
        elif butterfly := self._butterfly(node, access):
            vectors = [self.code.splat(operand(self.code, part), self.layout.lanes) for part in value]
            butterfly.store(
                vectors, self.mask, lambda: self.memory.scatter(access, vectors, self.mask, is_rare=True)
            )
        else:
            self.memory.store(access, value, self.mask, self._streams(node))

    def store_all(self, nodes: Sequence[ir.Store]) -> None:
        """Stores of one type to one global or local buffer."""
        offsets = Offsets()
        if len({offsets[node.args[0]].varying for node in nodes}) > 1:
            for node in nodes:
                self.store(node)
            return
        latest = {offsets[node.args[0]].constant: node for node in nodes}
        nodes = [node for node in nodes if node in latest.values()]
        accesses = [self._access(node) for node in nodes]
        values = [self.get(node.args[1]) for node in nodes]
        self.memory.store_all(accesses, values, self.mask, self._streams(nodes[0]))

    def _streams(self, node: ir.Store) -> Operand | None:
        return self.streams.get(node.buffer) if node in self.flow.once else None

    def transfer(self, node: ir.Transfer) -> None:
        (offset, count), type = map(self.get, node.args), node.buffer.element
        rows = VectorAccess(self._pointer(node.rows), type.size, type, type.size, offset)
        if not node.is_back and isinstance(length := node.args[1], ir.Const):
            self._records[node.buffer] = load_record(self.memory, rows, length.value, self.mask)
            return
        strip = Strip(self.memory, rows, count, self.mask, node.buffer.length, self._pointer(node.buffer))
        strip.prefetches = self.schedule.prefetches and not isinstance(node.args[1], ir.Const)
        (strip.store if node.is_back else strip.load)()

    def atomic(self, node: ir.Atomic) -> Value:
        access, args = self._access(node), [self.get(arg) for arg in node.args[1:]]
        is_alone = TRUE if node.buffer.space is ir.Space.LOCAL else FALSE
        if node.buffer.space is ir.Space.GLOBAL and node.op not in ("load", "store"):
            is_alone = self.code.op("ne", self.frame.alone.get(), 0)
        return self.atomics.apply(node.op, access, args, self.mask, is_alone, node in self.flow.used)

    def accumulate(self, nodes: Sequence[ir.Atomic]) -> None:
        """Updates of privatised buffers."""
        for row in rows_of(nodes):
            first, size = min(row, key=row.__getitem__), next(iter(row)).type.size
            operands = [(size * (at - row[first]), self.get(node.args[1])) for node, at in row.items()]
            tally = self.frame.privatised[first.buffer]
            Scatter(self.atomics, tally, self._access(first), operands).apply(self.mask)

    def reserve(self, node: ir.Reserve) -> Value:
        assert self.frame.heap is not None
        spill = self.memory.spill(0, ir.I64).fill(self.get(node.args[0]))
        with self.masks.each(self.mask) as position:
            spill.set(position, self.frame.heap.reserve(spill.get(position), node.buffer.element.size))
        return spill.value()

    def across(self, nodes: Sequence[ir.Across]) -> None:
        """Several of one operation and type share their shuffles."""
        code, lanes = self.code, self.layout.lanes
        values = [
            [code.splat(operand(code, part), lanes) for part in self.get(node.args[0])] for node in nodes
        ]
        for node, total in zip(nodes, fold_together(code, nodes[0].op, values)):
            self.values[node] = self.arithmetic.uniform(total)

    # Sub-groups, each of which is a block of one part

    def ballot(self, node: ir.Ballot) -> Value:
        return (self.masks.bits(self.masks.where(self.mask, self.get(node.args[0]))),)

    def shuffle(self, node: ir.Shuffle) -> Value:
        code, lanes = self.code, self.layout.lanes
        source, choice = (operand(code, self.get(arg)[0]) for arg in node.args)
        if is_scalar(source) or is_scalar(choice):
            return (code.extract(source, code.op("and", choice, max(lanes - 1, 0))),)
        return (permute(code, source, choice),)

    # Reports

    def report(self, site: ir.Site, args: Sequence[ir.Value], mask: Mask) -> None:
        """A `print` of each item of a mask, or the failure of the first."""
        spills = [self.memory.spill(number, arg.type).fill(self.get(arg)) for number, arg in enumerate(args)]
        if site.error is None:
            with self.masks.each(mask) as position:
                self.frame.report(site, [spill.get(position) for spill in spills], ())
        else:
            position = self.masks.first(mask)
            self.frame.report(site, [spill.get(position) for spill in spills], self.items.locate(position))


def _widened(node: ir.Op) -> tuple[ir.Value, ...]:
    """The operands, less the narrowing of a remainder that is only compared: that would cost a shuffle."""
    first, last = node.args[0], node.args[-1]
    if node.op in ir.ops.COMPARISONS and isinstance(last, ir.Const) and last.type is ir.I32:
        inner = first.args[0] if isinstance(first, ir.Op) and first.op == "cast" else first
        if isinstance(inner, ir.Op) and inner.op in ("mod", "and") and inner.type is ir.I64:
            if isinstance(bound := inner.args[1], ir.Const) and 0 < bound.value <= ir.I32.max:
                return inner, ir.const(ir.I64, last.value)
    return node.args
