"""Butterfly shuffles: an access at `lane ^ k` is one vector, with its lanes swapped."""

from collections.abc import Callable, Sequence

from ..llvm import Operand, vector_of
from .gathers import Gathers, VectorAccess
from .masks import Mask, every_lane
from .shuffles import permute
from .values import Value, operand


class Butterfly:
    """For a local buffer of `length` elements, where idle lanes may be read and written back."""

    def __init__(self, memory: Gathers, access: VectorAccess, length: int) -> None:
        self.code, self.access = memory.code, access
        code, lanes, type = memory.code, memory.lanes, access.offset[0].type
        self.offsets = [code.splat(operand(code, part), lanes) for part in access.offset]
        firsts = [code.extract(part, 0) for part in self.offsets]
        expected = (code.op("xor", first, vector_of(type, range(lanes))) for first in firsts)
        agrees = code.all_of(*(code.op("eq", part, other) for part, other in zip(self.offsets, expected)))
        inside = (code.op("lt", code.cast(first, type.unsigned), length) for first in firsts)
        self.holds = code.all_of(every_lane(code, agrees), *inside)
        self.addresses = [memory.address(access, code.op("and", first, -lanes)) for first in firsts]

    def load(self, otherwise: Callable[[], Value]) -> Value:
        code, lanes = self.code, self.offsets[0].lanes
        return tuple(
            code.either(
                self.holds,
                lambda: list(map(self._load, self.addresses, self.offsets)),
                lambda: [code.splat(operand(code, part), lanes) for part in otherwise()],
                likely=True,
            )
        )

    def store(self, vectors: Sequence[Operand], mask: Mask, otherwise: Callable[[], None]) -> None:
        code = self.code

        def swapped() -> None:
            for address, offsets, vector, active in zip(self.addresses, self.offsets, vectors, mask):
                merged = code.op("select", active, vector, self._load(address, offsets))
                # Swapping twice is no change.
                code.store(permute(code, merged, offsets), address, f", align {self.access.alignment}")

        code.either(self.holds, swapped, otherwise, likely=True)

    def _load(self, address: str, offsets: Operand) -> Operand:
        loaded = self.code.load(self.access.type, offsets.lanes, address, f", align {self.access.alignment}")
        return permute(self.code, loaded, offsets)
