"""The heap of one call of `@run`: blocks from `malloc`, which are handed out in order until a group ends.

A block starts with the address of the one before. Each is at least twice as large as that, and the last is
kept for the next group, so after a few groups no more are needed.
"""

from ... import ir
from ..llvm import Operand
from .code import StackSlot, VectorCode, int64

ANCHOR = "%thread"
"""Offsets count from here, rounded down to a line: LLVM knows nothing of what this points into."""

_LINE = 64
_LEAST_BYTES = 1 << 14


class Heap:
    def __init__(self, code: VectorCode) -> None:
        self.code = code
        self._block, self._next, self._end = (StackSlot(code, int64(0)) for _ in range(3))
        here = code.position(ANCHOR)
        self._origin = code.op("and", here, -_LINE)
        self.pointer = code.address(ANCHOR, code.op("sub", self._origin, here))

    def reserve(self, count: Operand, size: int) -> Operand:
        """What an `ir.Reserve` gives."""
        code = self.code
        nbytes = code.op("and", code.op("add", code.op("mul", count, size), _LINE - 1), -_LINE)
        with code.when(
            code.op("lt", code.op("sub", self._end.get(), self._next.get()), nbytes), likely=False
        ):
            self._grow(nbytes)
        start = self._next.get()
        fits = code.op("le", nbytes, code.op("sub", self._end.get(), start))
        self._next.set(code.op("select", fits, code.op("add", start, nbytes), start))
        offset = code.op("shr", code.op("sub", start, self._origin), size.bit_length() - 1)
        return code.op("select", fits, offset, int64(ir.I64.min))

    def _grow(self, nbytes: Operand) -> None:
        code, last = self.code, self._block.get()
        # A last vector may be read and written back whole.
        room = code.op("add", code.op("add", nbytes, code.op("sub", self._end.get(), last)), _LEAST_BYTES)
        address = code.call("ptr", "malloc", code.op("add", room, _LEAST_BYTES // 8))
        with code.when(code.op("ne", block := code.position(address), 0)):
            code.store(last, address)
            self._use(block)
            self._end.set(code.op("add", block, room))

    def _use(self, block: Operand) -> None:
        self._block.set(block)
        self._next.set(self.code.op("and", self.code.op("add", block, 2 * _LINE - 1), -_LINE))

    def rewind(self) -> None:
        """Make all of the last block free, and drop the others."""
        code = self.code
        with code.when(code.op("ne", block := self._block.get(), 0)):
            self._free(code.load(ir.I64, 0, address := _pointer(code, block)))
            code.store(int64(0), address)
            self._use(block)

    def close(self) -> None:
        self._free(self._block.get())

    def _free(self, first: Operand) -> None:
        code, block = self.code, StackSlot(self.code, first)
        top, done = code.new_label("free"), code.new_label("freed")
        code.start(top)
        with code.scope():
            code.unless(code.op("ne", here := block.get(), 0), done)
            block.set(code.load(ir.I64, 0, address := _pointer(code, here)))
            code.call("void", "free", f"ptr {address}")
        code.jump(top)
        code.start(done)


def _pointer(code: VectorCode, address: Operand) -> str:
    return code.assign(f"inttoptr {address} to ptr")
