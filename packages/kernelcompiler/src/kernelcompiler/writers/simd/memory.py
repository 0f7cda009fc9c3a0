"""Loads and stores: whole vectors where the addresses allow, and never an access for an inactive item."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ... import ir
from ...passes.simd.cost_model import NEAR
from ...passes.simd.schedule import LINE
from ..llvm import Operand
from .code import FALSE, TRUE
from .gathers import Gathers, VectorAccess, each_once
from .masks import Mask, any_lane, is_full
from .ramps import as_ramp
from .shuffles import LaneSpan, assemble, load_some, spread, store_some
from .values import Part, Ramp, Value, is_uniform, operand


class _Run(NamedTuple):
    """The lanes of a part lie `steps` elements after `address`."""

    address: str
    steps: tuple[int, ...]

    @property
    def is_contiguous(self) -> bool:
        return self.steps == tuple(range(len(self.steps)))


class VectorMemory(Gathers):
    def load(self, access: VectorAccess, mask: Mask, around: tuple[int, int] = (0, 0)) -> Value:
        """Each item is sure to load the elements that lie so far before and after its own, too."""
        code = self.code
        if is_uniform(access.offset):
            address = self.address(access, operand(code, access.offset[0]))
            return (code.load(access.type, 0, address, f", align {access.alignment}"),) * len(mask)
        runs = self._runs(access)
        if runs is None:
            return self.gather(access, mask, is_rare=False)
        self._prefetch(access)
        needs_all = any(self._needs_all(access, run) for run in runs if any(run.steps))
        is_direct, likely = self._condition(access, mask, needs_all)

        def direct() -> Sequence[Operand]:
            parts = each_once(
                functools.partial(self._load_run, access, around=around),
                runs,
                self.masks.full if needs_all else mask,
            )
            return parts if is_direct.number else [code.splat(part, self.lanes) for part in parts]

        return tuple(code.either(is_direct, direct, lambda: self.gather(access, mask, is_rare=True), likely))

    def _prefetch(self, access: VectorAccess) -> None:
        """Ask for what later blocks will load. Processors' own prefetchers stop at the end of each page."""
        code = self.code
        for part in access.offset if access.ahead else ():
            if (
                not isinstance(part, Ramp)
                or not (run := self._run(access, part))
                or run.steps[-1] <= run.steps[0]
            ):
                continue
            for start in range(0, run.steps[-1] * access.type.size, LINE):
                line = access.pointer, part.base, round((part.offsets[0] * access.unit + start) / LINE + 0.1)
                if line not in code.known:
                    code.known[line] = None
                    code.prefetch(run.address, start + access.ahead)

    def store(self, access: VectorAccess, value: Value, mask: Mask, streams: Operand | None = None) -> None:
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
            self.scatter(access, vectors, mask, is_rare=False)
            return
        needs_all = any(self._needs_all(access, run) for run in runs)
        is_direct, likely = self._condition(access, mask, needs_all)

        def direct() -> None:
            if all(run.is_contiguous for run in runs):
                pieces = [(run.address, vector) for run, vector in zip(runs, vectors)]
                self._store_pieces(access, pieces, self.masks.full if needs_all else mask, streams)
                return
            for run, vector, active in zip(runs, vectors, self.masks.full if needs_all else mask):
                LaneSpan(code, run.address, access.type, run.steps, access.alignment).store(vector, active)

        code.either(is_direct, direct, lambda: self.scatter(access, vectors, mask, is_rare=True), likely)

    def store_all(
        self, accesses: Sequence[VectorAccess], values: Sequence[Value], mask: Mask, streams: Operand | None
    ) -> None:
        """Stores of one type to one buffer. The fields of neighbouring structs make whole vectors."""
        code, lanes, first = self.code, self.lanes, accesses[0]
        places = [_interleaving([access.offset[part] for access in accesses]) for part in range(len(mask))]

        def apart() -> None:
            for access, value in zip(accesses, values):
                self.store(access, value, mask, streams)

        def together() -> None:
            pieces, actives = [], []
            for part, place in enumerate(places):
                vectors = [code.splat(operand(code, value[part]), lanes) for value in values]
                base = self.address(first, as_ramp(first.offset[part], lanes).base)
                for start in range(min(place), max(place) + 1, lanes):
                    picks = [place.get(at) for at in range(start, start + lanes)]
                    if filler := next(filter(None, picks), None):
                        sources = [
                            (vectors[field], lane) for field, lane in (pick or filler for pick in picks)
                        ]
                        pieces.append((code.address(base, start, first.unit), assemble(code, sources)))
                        actives.append(spread(code, used[part], [pick and pick[1] for pick in picks]))
            self._store_pieces(first, pieces, tuple(actives), streams)

        widest = max(len(accesses), NEAR * self._masks_gaps(first.type))
        is_dense = all(place and max(place) - min(place) < widest * lanes for place in places)
        is_possible = is_dense and first.unit == first.type.size
        has_masks = self.machine.masks(first.type)
        used = mask if has_masks else self.masks.full
        code.either(
            FALSE if not is_possible else TRUE if has_masks else self.masks.all(mask), together, apart
        )

    def merge(self, access: VectorAccess, value: Value, mask: Mask) -> None:
        """A store to scratch memory, where every lane may be read and written back."""
        code, full = self.code, self.masks.full[0]
        if (
            is_full(mask)
            or (runs := self._runs(access)) is None
            or not all(run.is_contiguous for run in runs)
        ):
            self.store(access, value, mask)
            return
        # Part by part, because the spare lanes of one may lie on the next.
        for run, part, active in zip(runs, value, mask):
            old = self._load_run(access, run, full)
            if not self.machine.mask_registers:  # Or LLVM makes a masked store of it, which is slower.
                old = code.value(old.type, old.lanes, f"freeze {old}")
            store_some(
                code, code.op("select", active, operand(code, part), old), run.address, access.alignment, full
            )

    def contiguous(self, access: VectorAccess, mask: Mask) -> tuple[Operand, list[str]] | None:
        """If each part may be a whole vector in memory: whether it is, and their addresses."""
        runs = self._runs(access)
        if runs is None or not all(run.is_contiguous for run in runs):
            return None
        return self._condition(access, mask, needs_all=True)[0], [run.address for run in runs]

    def _runs(self, access: VectorAccess) -> list[_Run] | None:
        runs = [self._run(access, part) for part in access.offset]
        return None if None in runs else runs  # type: ignore[return-value]

    def _run(self, access: VectorAccess, part: Part) -> _Run | None:
        if isinstance(part, Operand) and part.lanes:
            return None
        ramp, size = as_ramp(part, self.lanes), access.type.size
        least = min(ramp.offsets)
        distances = [(offset - least) * access.unit for offset in ramp.offsets]
        if max(distances) >= NEAR * self.lanes * size or any(distance % size for distance in distances):
            return None
        address = self.code.address(self.address(access, ramp.base), least, access.unit)
        return _Run(address, tuple(distance // size for distance in distances))

    def _needs_all(self, access: VectorAccess, run: _Run) -> bool:
        return not (len(set(run.steps)) == self.lanes and self.machine.masks(access.type))

    def _can_store(self, access: VectorAccess, run: _Run) -> bool:
        has_gaps = max(run.steps) >= self.lanes
        return len(set(run.steps)) == self.lanes and (self._masks_gaps(access.type) or not has_gaps)

    def _masks_gaps(self, type: ir.Type) -> bool:
        return self.machine.masks(type) and not self.machine.slow_masked_stores

    def _condition(self, access: VectorAccess, mask: Mask, needs_all: bool) -> tuple[Operand, bool | None]:
        """Whether the runs can be used, and whether that is likely."""
        holds = self.code.all_of(*(as_ramp(part, 1).holds for part in access.offset))
        is_filled = self.masks.all(mask) if needs_all else TRUE
        return self.code.all_of(holds, is_filled), True if is_filled.number else None

    def _load_run(
        self, access: VectorAccess, run: _Run, active: Operand, around: tuple[int, int] = (0, 0)
    ) -> Operand:
        code, type = self.code, access.type
        if run.is_contiguous:
            return load_some(code, type, run.address, access.alignment, active)
        if any(run.steps):
            is_struct = active.number and sum(around) < max(run.steps) / (self.lanes - 1)
            return LaneSpan(code, run.address, type, run.steps, access.alignment).load(
                active, *(around if is_struct else ())
            )
        address = run.address
        if not active.number:
            address = code.compute(
                f"select {any_lane(code, active)}, ptr {address}, ptr {self.frame.scratch('spare')}"
            )
        return code.load(type, 0, address, f", align {access.alignment}")

    def _store_pieces(
        self, access: VectorAccess, pieces: Sequence[tuple[str, Operand]], mask: Mask, streams: Operand | None
    ) -> None:
        """Whole vectors, each with its address. One branch for all keeps the parts' work interleaved."""
        code, size = self.code, self.lanes * access.type.size
        is_streamed = FALSE
        if streams is not None and size >= 16:
            self.frame.has_streamed = True
            bits = functools.reduce(functools.partial(code.op, "or"), (code.position(at) for at, _ in pieces))
            low_bits = code.op("and", bits, code.op("or", streams, size - 1))
            is_row = len(self.frame.kernel.extents) > 1 and self.masks.layout.shape[1] == 1
            if is_row and size * len(pieces) % LINE == 0:
                # A line that is partly streamed, as at the ends of rows, costs as much as fifty whole ones.
                low_bits = code.op("or", low_bits, code.op("and", code.position(pieces[0][0]), LINE - 1))
            is_streamed = code.all_of(code.op("eq", low_bits, 0), self.masks.all(mask))

        def streamed() -> None:
            for address, vector in pieces:
                code.store(vector, address, f", align {size}, !nontemporal !{{i32 1}}")

        def cached(mask: Mask) -> None:
            for (address, vector), active in zip(pieces, mask):
                store_some(code, vector, address, access.alignment, active)

        def plain() -> None:
            self._prefetch(access)
            is_whole = self.masks.all(mask) if self.machine.slow_masked_stores else FALSE
            code.either(is_whole, lambda: cached(self.masks.full[:1] * len(mask)), lambda: cached(mask))

        code.either(is_streamed, streamed, plain)


def _interleaving(parts: Sequence[Part]) -> dict[int, tuple[int, int]]:
    """Which lane of which part is at each offset from a common base. Empty if they overlap."""
    ramps = [part for part in parts if isinstance(part, Ramp) and not part.exact]
    if len(ramps) < len(parts) or len({ramp.base for ramp in ramps}) > 1:
        return {}
    places = {at: (field, lane) for field, ramp in enumerate(ramps) for lane, at in enumerate(ramp.offsets)}
    return places if len(places) == len(ramps) * len(ramps[0].offsets) else {}
