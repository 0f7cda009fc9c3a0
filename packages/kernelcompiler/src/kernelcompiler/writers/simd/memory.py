"""Loads and stores: whole vectors where the addresses allow, and never an access for an inactive item."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ..llvm import Operand, constant, suffix
from .code import TRUE, int64
from .frame import Frame
from .masks import Mask, Masks, Spill, any_lane, is_full
from .ramps import as_ramp
from .shuffles import Span, transposed
from .values import Part, Value, is_scalar, is_uniform, operand

_MAX_STEP = 4
"""Up to this many elements from lane to lane, loading all of them and shuffling beats a gather."""


class Access(NamedTuple):
    """Elements of one type, at offsets from `pointer` that count in steps of `unit` bytes."""

    pointer: str
    unit: int
    type: ir.Type
    alignment: int
    offset: Value


class _Run(NamedTuple):
    """The lanes of a part lie `steps` elements after `address`."""

    address: str
    steps: tuple[int, ...]

    @property
    def is_contiguous(self) -> bool:
        return self.steps == tuple(range(len(self.steps)))


class Memory:
    def __init__(self, frame: Frame, masks: Masks) -> None:
        self.frame, self.masks = frame, masks
        self.code, self.machine, self.lanes = frame.code, frame.machine, masks.layout.lanes

    def spill(self, number: int, type: ir.Type) -> Spill:
        """Room for a value. Those that are in use together need different numbers."""
        return Spill(self.code, self.masks.layout, self.frame.scratch(("spill", number)), type)

    def address(self, access: Access, offset: Operand) -> str:
        return self.code.address(access.pointer, self.code.cast(offset, ir.I64), access.unit)

    def load(self, access: Access, mask: Mask) -> Value:
        code = self.code
        if is_uniform(access.offset):
            address = self.address(access, operand(code, access.offset[0]))
            return (code.load(access.type, 0, address, f", align {access.alignment}"),) * len(mask)
        runs = self._runs(access)
        if runs is None:
            return self._gather(access, mask, is_rare=False)
        needs_all = any(self._needs_all(access, run) for run in runs if any(run.steps))
        is_direct, likely = self._condition(access, mask, needs_all)

        def direct() -> Sequence[Operand]:
            parts = _each_once(
                lambda *part: self._load_run(access, *part), runs, self.masks.full if needs_all else mask
            )
            return parts if is_direct.number else [code.splat(part, self.lanes) for part in parts]

        return tuple(code.either(is_direct, direct, lambda: self._gather(access, mask, is_rare=True), likely))

    def load_columns(self, access: Access) -> Value:
        """For a full block in which each part's elements directly follow those of the part before."""
        code, rows = self.code, len(access.offset)
        starts, alignment = self.spill(0, access.offset[0].type), f", align {access.alignment}"
        starts.fill(access.offset[:1])
        addresses = [self.address(access, starts.get(int64(lane))) for lane in range(self.lanes)]
        return transposed(code, [code.load(access.type, rows, address, alignment) for address in addresses])

    def store(self, access: Access, value: Value, mask: Mask, streams: Operand | None = None) -> None:
        """Aligned vectors bypass the cache if `streams`, an I64, is 0 and not -1."""
        code = self.code
        if is_uniform(access.offset):
            scalar = self.spill(0, access.type).fill(value).get(self.masks.first(mask))
            address = self.address(access, operand(code, access.offset[0]))
            code.store(scalar, address, f", align {access.alignment}")
            return
        vectors = [code.splat(operand(code, part), self.lanes) for part in value]
        runs = self._runs(access)
        if runs is None or not all(self._can_store(access, run) for run in runs):
            self._scatter(access, vectors, mask, is_rare=False)
            return
        needs_all = any(self._needs_all(access, run) for run in runs)
        is_direct, likely = self._condition(access, mask, needs_all)

        def direct() -> None:
            for run, vector, active in zip(runs, vectors, self.masks.full if needs_all else mask):
                self._store_run(access, run, vector, active, streams)

        code.either(is_direct, direct, lambda: self._scatter(access, vectors, mask, is_rare=True), likely)

    def merge(self, access: Access, value: Value, mask: Mask) -> None:
        """A store to scratch memory, where every lane may be read and written back."""
        if not is_full(mask) and all(run.is_contiguous for run in self._runs(access) or [_Run("", (1,))]):
            code, full = self.code, self.masks.full
            # Part by part, because the spare lanes of one may lie on the next.
            for run, part, active in zip(self._runs(access) or (), value, mask):
                old = self._load_run(access, run, full[0])
                self._store_run(
                    access, run, code.op("select", active, operand(code, part), old), full[0], None
                )
        else:
            self.store(access, value, mask)

    # Lanes that lie close together

    def _runs(self, access: Access) -> list[_Run] | None:
        runs = [self._run(access, part) for part in access.offset]
        return None if None in runs else runs  # type: ignore[return-value]

    def _run(self, access: Access, part: Part) -> _Run | None:
        if isinstance(part, Operand) and part.lanes:
            return None
        ramp, size = as_ramp(part, self.lanes), access.type.size
        least = min(ramp.offsets)
        distances = [(offset - least) * access.unit for offset in ramp.offsets]
        if max(distances) >= _MAX_STEP * self.lanes * size or any(distance % size for distance in distances):
            return None
        address = self.code.address(self.address(access, ramp.base), least, access.unit)
        return _Run(address, tuple(distance // size for distance in distances))

    def _needs_all(self, access: Access, run: _Run) -> bool:
        return not (run.is_contiguous and self.machine.masks(access.type))

    def _can_store(self, access: Access, run: _Run) -> bool:
        has_gaps = max(run.steps) >= self.lanes
        return len(set(run.steps)) == self.lanes and (self.machine.masks(access.type) or not has_gaps)

    def _condition(self, access: Access, mask: Mask, needs_all: bool) -> tuple[Operand, bool | None]:
        """Whether the runs can be used, and whether that is likely."""
        holds = self.code.all_of(*(as_ramp(part, 1).holds for part in access.offset))
        is_filled = self.masks.all(mask) if needs_all else TRUE
        return self.code.all_of(holds, is_filled), True if is_filled.number else None

    def _load_run(self, access: Access, run: _Run, active: Operand) -> Operand:
        code, type, alignment = self.code, access.type, f"align {access.alignment}"
        if not any(run.steps):
            address = run.address
            if not active.number:
                spare = self.frame.scratch("spare")
                address = code.assign(f"select {any_lane(code, active)}, ptr {address}, ptr {spare}")
            return code.load(type, 0, address, f", {alignment}")
        if not run.is_contiguous:
            return Span(code, run.address, type, run.steps, access.alignment).load()
        if active.number:
            return code.load(type, self.lanes, run.address, f", {alignment}")
        zero, name = constant(type, 0, self.lanes), f"llvm.masked.load.{suffix(type, self.lanes)}.p0"
        return zero._replace(
            number=None, text=code.call(zero.type_name, name, f"ptr {alignment} {run.address}", active, zero)
        )

    def _store_run(
        self, access: Access, run: _Run, vector: Operand, active: Operand, streams: Operand | None
    ) -> None:
        code, size = self.code, self.lanes * access.type.size
        span = Span(code, run.address, access.type, run.steps, access.alignment)
        if not run.is_contiguous:
            span.store(vector)
        elif streams is None or size < 16:
            span.store_piece(0, vector, active)
        else:
            self.frame.has_streamed = True
            low_bits = code.op("and", code.position(run.address), code.op("or", streams, size - 1))
            code.either(
                code.all_of(code.op("eq", low_bits, 0), self.masks.all((active,))),
                lambda: code.store(vector, run.address, f", align {size}, !nontemporal !{{i32 1}}"),
                lambda: span.store_piece(0, vector, active),
            )

    # Lanes that lie anywhere

    def _gather(self, access: Access, mask: Mask, is_rare: bool) -> tuple[Operand, ...]:
        code, type = self.code, access.type
        in_words = type.size < 4 and access.unit == access.alignment == type.size
        if self.machine.gathers and in_words:
            return _each_once(lambda *part: self._gather_in_words(access, *part), access.offset, mask)
        if (self.machine.gathers and type.size >= 4) or (is_full(mask) and not is_rare):
            return _each_once(
                lambda part, active: self._gather_part(access, operand(code, part), active),
                access.offset,
                mask,
            )
        offsets, result = self.spill_offsets(access), self.spill(1, type)
        with self.masks.each(mask) as position:
            address = self.address(access, offsets.get(position))
            result.set(position, code.load(type, 0, address, f", align {access.alignment}"))
        return result.value()

    def spill_offsets(self, access: Access) -> Spill:
        return self.spill(0, access.offset[0].type).fill(access.offset)

    def _pointers(self, access: Access, offsets: Operand) -> str:
        pointers = self.code.address(access.pointer, self.code.splat(offsets, self.lanes), access.unit)
        return f"<{self.lanes} x ptr> align {access.alignment} {pointers}"

    def _gather_part(self, access: Access, offsets: Operand, active: Operand) -> Operand:
        zero = constant(access.type, 0, self.lanes)
        name = f"llvm.masked.gather.{suffix(access.type, self.lanes)}.v{self.lanes}p0"
        result = self.code.call(zero.type_name, name, self._pointers(access, offsets), active, zero)
        return Operand(access.type, self.lanes, result)

    def _gather_in_words(self, access: Access, part: Part, active: Operand) -> Operand:
        """Gathers fetch 32 bits or more. The aligned word around an element is on the element's page."""
        code, type = self.code, access.type
        slack = code.op("and", code.position(access.pointer), 3)
        words = Access(code.address(access.pointer, code.op("neg", slack)), 4, ir.U32, 4, ())
        offsets = code.op(
            "add", operand(code, part), code.cast(code.op("shr", slack, type.size - 1), part.type)
        )
        loaded = self._gather_part(words, code.op("shr", offsets, 3 - type.size), active)
        shift = code.op("and", code.op("mul", code.cast(offsets, ir.U32), type.bits), 31)
        return code.cast(code.op("shr", loaded, shift), type)

    def _scatter(self, access: Access, vectors: Sequence[Operand], mask: Mask, is_rare: bool) -> None:
        code, type = self.code, access.type
        is_native = self.machine.scatters and type.size >= 4 and not any(map(is_scalar, access.offset))
        if is_native or (is_full(mask) and not is_rare):
            name = f"llvm.masked.scatter.{suffix(type, self.lanes)}.v{self.lanes}p0"
            for part, vector, active in zip(access.offset, vectors, mask):
                code.call("void", name, vector, self._pointers(access, operand(code, part)), active)
            return
        offsets, values = self.spill_offsets(access), self.spill(1, type).fill(tuple(vectors))
        with self.masks.each(mask) as position:
            address = self.address(access, offsets.get(position))
            code.store(values.get(position), address, f", align {access.alignment}")


def _each_once(emit: Callable[..., Operand], places: Sequence[object], mask: Mask) -> tuple[Operand, ...]:
    """`emit(place, active)` for each part. Rows often load the same elements."""
    pairs = list(zip(places, mask))
    results = {pair: emit(*pair) for pair in dict.fromkeys(pairs)}
    return tuple(results[pair] for pair in pairs)
