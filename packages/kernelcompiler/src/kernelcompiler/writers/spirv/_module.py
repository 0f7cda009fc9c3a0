"""A SPIR-V module under construction, and its binary and text forms."""

import math
import struct
from array import array
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ... import ir
from ._grammar import CAPABILITIES, KEYWORDS, OPCODES

_MAGIC = 0x07230203
_SIZE_CAPABILITIES = {ir.U8: "Int8", ir.U16: "Int16", ir.F64: "Float64"}


class Literal(NamedTuple):
    """An operand that is no id."""

    text: str
    words: tuple[int, ...]


Operand: TypeAlias = int | Literal
"""A plain int is an id."""


class Instruction(NamedTuple):
    op: str
    type: int | None
    result: int | None
    operands: tuple[Operand, ...]


def keyword(name: str) -> Literal:
    return Literal(name, (KEYWORDS[name],))


def number(value: int) -> Literal:
    return Literal(str(value), (value,))


def string(text: str) -> Literal:
    return Literal(f'"{text}"', _words(text.encode("ascii") + b"\0"))


def _words(data: bytes) -> tuple[int, ...]:
    count = -(-len(data) // 4)
    return struct.unpack(f"<{count}I", data.ljust(4 * count, b"\0"))


class SpirvModule:
    """Instructions, in the sections that the specification orders them by."""

    def __init__(self, version: tuple[int, int]) -> None:
        self.version = version
        self.capabilities = dict.fromkeys(("Addresses", "Kernel", "Int64"))
        self.header: list[Instruction] = []
        self.decorations: list[Instruction] = []
        self.globals: list[Instruction] = []
        self.code: list[Instruction] = []
        self.names: dict[int, str] = {}
        """What the text form calls an id, in place of its number."""
        self._bound = 1
        self._declared: dict[tuple[object, ...], int] = {}

    def new_id(self, name: str | None = None) -> int:
        self._bound += 1
        if name:
            self.names[self._bound - 1] = name
        return self._bound - 1

    def require(self, *capabilities: str) -> None:
        self.capabilities |= dict.fromkeys(capabilities)

    def decorate(self, target: int, decoration: str, *operands: Literal) -> None:
        self.decorations.append(Instruction("Decorate", None, None, (target, keyword(decoration), *operands)))

    def declare(self, name: str | None, op: str, *operands: Operand, type: int | None = None) -> int:
        """A type or constant, which must not be declared twice."""
        key = (op, type, *operands)
        if key not in self._declared:
            self._declared[key] = self.new_id(name)
            self.globals.append(Instruction(op, type, self._declared[key], operands))
        return self._declared[key]

    def scalar(self, type: ir.Type) -> int:
        """Integer types have no sign here: the instructions do."""
        if type is ir.BOOL:
            return self.declare("bool", "TypeBool")
        if capability := _SIZE_CAPABILITIES.get(type if type.is_float else type.unsigned):
            self.require(capability)
        if type.is_float:
            return self.declare(str(type), "TypeFloat", number(type.bits))
        return self.declare(f"i{type.bits}", "TypeInt", number(type.bits), number(0))

    def vector(self, type: ir.Type, length: int) -> int:
        """A scalar, for a length of 1."""
        element = self.scalar(type)
        if length == 1:
            return element
        return self.declare(f"{self.names[element]}x{length}", "TypeVector", element, number(length))

    def pointer(self, storage: str, pointee: int) -> int:
        return self.declare(f"{storage}_{self.names[pointee]}", "TypePointer", keyword(storage), pointee)

    def constant(self, type: ir.Type, value: ir.Number) -> int:
        scalar = self.scalar(type)
        if type is ir.BOOL:
            return self.declare(str(bool(value)), f"Constant{bool(value)}", type=scalar)
        if type.is_float:
            literal = _float_literal(type, value)
            return self.declare(None, "Constant", literal, type=scalar)
        bits = type.unsigned.wrap(int(value))
        literal = Literal(str(bits), _words(bits.to_bytes(type.size, "little")))
        return self.declare(f"{self.names[scalar]}_{bits}", "Constant", literal, type=scalar)

    def _instructions(self) -> Iterator[Instruction]:
        for name in self.capabilities:
            yield Instruction("Capability", None, None, (Literal(name, (CAPABILITIES[name],)),))
        for section in (self.header, self.decorations, self.globals, self.code):
            yield from section

    def binary(self) -> bytes:
        words = array("I", (_MAGIC, self.version[0] << 16 | self.version[1] << 8, 0, self._bound, 0))
        for op, type, result, operands in self._instructions():
            rest = [id for id in (type, result) if id]
            for operand in operands:
                rest += operand.words if isinstance(operand, Literal) else (operand,)
            words.extend((len(rest) + 1 << 16 | OPCODES[op], *rest))
        return words.tobytes()

    def text(self) -> str:
        """In the syntax of spirv-as."""
        lines = [f"; SPIR-V {self.version[0]}.{self.version[1]}"]
        for op, type, result, operands in self._instructions():
            target = f"{self._spell(result)} = " if result else ""
            spelled = map(self._spell, (type, *operands) if type else operands)
            lines.append(" ".join((f"{target:>24}Op{op}", *spelled)))
        return "\n".join(lines) + "\n"

    def _spell(self, operand: Operand) -> str:
        return operand.text if isinstance(operand, Literal) else f"%{self.names.get(operand, operand)}"


def _float_literal(type: ir.Type, value: ir.Number) -> Literal:
    scalar = type.dtype.type(value)
    text = str(scalar)
    if not math.isfinite(value) or 0 < abs(value) < 1e-37:  # The assembler reads these only in hexadecimal.
        past_largest = 128 if type is ir.F32 else 1024
        sign = "-" * (math.copysign(1, value) < 0)
        special = f"{sign}0x1{'.8' * math.isnan(value)}p+{past_largest}"
        text = float(value).hex() if math.isfinite(value) else special
    return Literal(text, _words(scalar.tobytes()))
