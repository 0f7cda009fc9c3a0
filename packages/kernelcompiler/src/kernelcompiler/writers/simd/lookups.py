"""In-register lookup: reading small tables with permutations in place of gathers. Needs AVX-512."""

from ... import ir
from ...passes.simd.instructions import LOOKUP_LANES as LANES
from ...passes.simd.schedule import LINE
from ..llvm import Operand, constant, vector_of
from .code import VectorCode
from .shuffles import load_some


def load_table(code: VectorCode, address: str, type: ir.Type, length: int) -> list[Operand]:
    """Registers of 32-bit words, a power of two of them and at least two."""
    each, registers = LINE // type.size, []
    for start in range(0, length, each):
        some = vector_of(ir.BOOL, [start + lane < length for lane in range(each)])
        active = constant(ir.BOOL, True, each) if start + each <= length else some
        loaded = load_some(code, type, code.address(address, start, type.size), type.size, active)
        registers.append(code.reinterpret(loaded, ir.U32, LANES))
    count = max(1 << (len(registers) - 1).bit_length(), 2)
    return registers + [constant(ir.U32, 0, LANES)] * (count - len(registers))


def look_up(code: VectorCode, registers: list[Operand], type: ir.Type, offsets: Operand) -> Operand:
    offsets = code.cast(offsets, ir.U32)
    words, name = (
        code.op("shr", offsets, (4 // type.size).bit_length() - 1),
        "llvm.x86.avx512.vpermi2var.d.512",
    )
    found = [
        Operand(ir.U32, LANES, code.call(low.type_name, name, low, words, high, pure=True))
        for low, high in zip(registers[::2], registers[1::2])
    ]
    bit = 2 * LANES
    while len(found) > 1:
        is_high = code.op("ne", code.op("and", words, bit), 0)
        found, bit = [code.op("select", is_high, b, a) for a, b in zip(found[::2], found[1::2])], 2 * bit
    return element_of(code, found[0], type, offsets)


def element_of(code: VectorCode, words: Operand, type: ir.Type, offsets: Operand) -> Operand:
    """The elements at `offsets`, from the aligned 32-bit words that hold them."""
    if type.size == 4:
        return code.op("bitcast", words, type=type) if type.is_float else code.cast(words, type)
    shift = code.op("and", code.op("mul", code.cast(offsets, ir.U32), type.bits), 31)
    return code.cast(code.op("shr", words, shift), type)
