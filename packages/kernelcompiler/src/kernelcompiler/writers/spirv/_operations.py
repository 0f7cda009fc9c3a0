"""A function's instructions, and those of the pure operations."""

from collections.abc import Sequence

from ... import ir
from ._grammar import EXTENDED
from ._module import Instruction, Literal, Operand, SpirvModule, keyword, number, string

# For floats, signed integers and unsigned integers. Names in lower case are those of OpenCL.std.
_INSTRUCTIONS = {
    "add": ("FAdd", "IAdd", "IAdd"),
    "sub": ("FSub", "ISub", "ISub"),
    "mul": ("FMul", "IMul", "IMul"),
    "neg": ("FNegate", "SNegate", "SNegate"),
    "abs": ("fabs", "", ""),
    "div": ("FDiv", "", ""),
    "quot": ("", "SDiv", "UDiv"),
    "rem": ("", "SRem", "UMod"),
    "mulhi": ("", "s_mul_hi", "u_mul_hi"),
    "min": ("", "s_min", "u_min"),
    "max": ("", "s_max", "u_max"),
    "shl": ("", "ShiftLeftLogical", "ShiftLeftLogical"),
    "shr": ("", "ShiftRightArithmetic", "ShiftRightLogical"),
    "popcount": ("", "BitCount", "BitCount"),
    "and": ("", "BitwiseAnd", "BitwiseAnd"),
    "or": ("", "BitwiseOr", "BitwiseOr"),
    "xor": ("", "BitwiseXor", "BitwiseXor"),
    "not": ("", "Not", "Not"),
    "eq": ("FOrdEqual", "IEqual", "IEqual"),
    "ne": ("FUnordNotEqual", "INotEqual", "INotEqual"),
    "lt": ("FOrdLessThan", "SLessThan", "ULessThan"),
    "le": ("FOrdLessThanEqual", "SLessThanEqual", "ULessThanEqual"),
    "bitcast": ("Bitcast", "Bitcast", "Bitcast"),
}
_LOGICAL = {"not": "LogicalNot", "xor": "LogicalNotEqual", "ne": "LogicalNotEqual", "eq": "LogicalEqual"}


class SpirvFunction:
    """Appends to the body of a module's one function."""

    def __init__(self, module: SpirvModule) -> None:
        self.module = module
        self.variables: list[Instruction] = []
        """These must open the first block."""
        self.body: list[Instruction] = []
        self._library = module.new_id("std")
        module.header.append(Instruction("ExtInstImport", None, self._library, (string("OpenCL.std"),)))

    def effect(self, op: str, *operands: Operand) -> None:
        self.body.append(Instruction(op, None, None, operands))

    def value(self, op: str, type: ir.Type | int, *operands: Operand) -> int:
        if op in EXTENDED:
            op, operands = "ExtInst", (self._library, Literal(op, (EXTENDED[op],)), *operands)
        result = self.module.new_id()
        self.body.append(Instruction(op, self._type(type), result, operands))
        return result

    def variable(self, type: ir.Type | int, name: str | None = None, *initial: int) -> int:
        pointer, result = self.module.pointer("Function", self._type(type)), self.module.new_id(name)
        self.variables.append(Instruction("Variable", pointer, result, (keyword("Function"), *initial)))
        return result

    def _type(self, type: ir.Type | int) -> int:
        return self.module.scalar(type) if isinstance(type, ir.Type) else type

    def operation(self, node: ir.Op, args: Sequence[int]) -> int:
        op, type, source = node.op, node.type, node.args[0].type
        if op == "select":
            return self.value("Select", type, *args)
        if op == "cast":
            return self.cast(args[0], source, type)
        if op in ("from_half", "to_half"):
            return self._convert_half(args[0], type)
        if source is ir.BOOL:
            return self._logical(op, args)
        if op == "abs" and type.is_int:
            return self._absolute(args[0], type)
        if op in ("shl", "shr") and not _is_valid_count(node.args[1]):  # LLVM would make it poison.
            args = args[0], self.value("BitwiseAnd", type, args[1], self.module.constant(type, type.bits - 1))
        return self.plain(op, type, source, *args)

    def plain(self, op: str, type: ir.Type, source: ir.Type, *args: int) -> int:
        """An operation that is one instruction."""
        choices = _INSTRUCTIONS.get(op, (op,) * 3)
        return self.value(choices["fiu".index(source.dtype.kind)], type, *args)

    def cast(self, value: int, source: ir.Type, type: ir.Type) -> int:
        if source is ir.BOOL:
            return self.value("Select", type, value, *(self.module.constant(type, bit) for bit in (1, 0)))
        if source.is_float == type.is_float:
            op = "FConvert" if type.is_float else "SConvert" if source.is_signed else "UConvert"
            return value if source.size == type.size else self.value(op, type, value)
        if type.is_float:
            return self.value("ConvertSToF" if source.is_signed else "ConvertUToF", type, value)
        return self.value("ConvertFToS" if type.is_signed else "ConvertFToU", type, value)

    def _logical(self, op: str, args: Sequence[int]) -> int:
        """A select keeps an arbitrary second operand from mattering where the first decides."""
        if op in _LOGICAL:
            return self.value(_LOGICAL[op], ir.BOOL, *args)
        decided = self.module.constant(ir.BOOL, op == "or")
        arms = (decided, args[1]) if op == "or" else (args[1], decided)
        return self.value("Select", ir.BOOL, args[0], *arms)

    def _absolute(self, value: int, type: ir.Type) -> int:
        """Some drivers take the operand of s_abs never to be the most negative one."""
        if not type.is_signed:
            return value
        negative = self.value("SLessThan", ir.BOOL, value, self.module.constant(type, 0))
        return self.value("Select", type, negative, self.value("SNegate", type, value), value)

    def _convert_half(self, value: int, type: ir.Type) -> int:
        """Every device can load and store a half, though not all compute with one."""
        module = self.module
        module.require("Float16Buffer")
        slot, zero = self.variable(ir.U16), module.constant(ir.U64, 0)
        half = module.declare("f16", "TypeFloat", number(16))
        pointer = self.value("Bitcast", module.pointer("Function", half), slot)
        if type is ir.F32:
            self.effect("Store", slot, value)
            return self.value("vload_half", type, zero, pointer)
        self.value("vstore_half_r", module.declare("void", "TypeVoid"), value, zero, pointer, keyword("RTE"))
        return self.value("Load", type, slot)


def _is_valid_count(count: ir.Value) -> bool:
    return isinstance(count, ir.Const) and 0 <= count.value < count.type.bits
