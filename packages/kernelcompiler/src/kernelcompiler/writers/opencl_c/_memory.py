"""The kernel's arguments, and pointers, accesses and atomics."""

from collections.abc import Sequence

from ... import ir
from ...lowered import Lowered
from ..interface import fields, read_only_handles
from ..names import Names
from ._expressions import TYPES, Expression, Precedence, call, constant

_ATOMICS = {"swap": "xchg", "store": "xchg", "cas": "cmpxchg", "load": "or"}
_FLOAT_SUM = """\
{name} atomic_add_{name}(global void *place, {name} x) {{
    asm volatile("atom.global.add.f{bits} %0, [%1], %0;" : "+{register}"(x) : "l"(place) : "memory");
    return x;
}}"""


class CMemory:
    """Spells the buffers of one kernel. `preamble` collects the declarations that this needs."""

    def __init__(self, lowered: Lowered, names: Names, preamble: dict[str, None]) -> None:
        self.lowered, self.names, self.preamble = lowered, names, preamble
        self.written: set[ir.Buffer] = set()
        self.accessed: dict[object, set[ir.Type]] = {}
        for node in ir.walk(lowered.kernel.body):
            self.written.update(node.buffers_written)
            if isinstance(node, ir.Access | ir.LoadVector | ir.StoreVector):
                self._note(node.buffer, node.type if isinstance(node, ir.Value) else node.args[1].type)

    def _note(self, buffer: ir.Buffer, type: ir.Type) -> None:
        if type.size > 1:
            self.accessed.setdefault(_region(buffer), set()).add(type.unsigned if type.is_int else type)

    def interface(self) -> tuple[list[str], list[str]]:
        """The kernel's parameters, and the declarations that unpack them."""
        arguments = self.lowered.arguments
        block = "arguments->" if arguments.indirect else "arguments."
        members, declarations = [], []
        for field in fields(self.lowered):
            name = self.names.add(field.thing or field, field.hint)
            members.append(f"    {TYPES[field.type]} {name};\n")
            if isinstance(field.thing, ir.Param):
                declarations.append(f"const {TYPES[field.type]} {name} = {block}{name};")
            elif field.thing:
                pointer, handle = self._pointer(field.thing), arguments.buffers[field.thing].handle
                declarations.append(f"{pointer}{name} = ({pointer})(memory{handle} + {block}{name});")
        self.preamble[f"typedef struct {{\n{''.join(members)}}} Arguments;"] = None
        declarations += (
            self._array(b) for b in ir.buffers(self.lowered.kernel) if b not in arguments.buffers
        )
        constant = read_only_handles(self.lowered)
        parameters = [
            f"global const uchar *restrict memory{k}" if k in constant else f"global uchar *memory{k}"
            for k in range(arguments.handles)
        ]
        last = "global const Arguments *restrict arguments" if arguments.indirect else "Arguments arguments"
        return [*parameters, last], declarations

    def _array(self, buffer: ir.Buffer) -> str:
        name, element = self.names.add(buffer, buffer.name, "buffer"), self._type(buffer, buffer.element)
        widest = max((type.size for type in self.accessed.get(buffer, ())), default=1)
        alignment = f" __attribute__((aligned({widest})))" if widest > buffer.element.size else ""
        return f"{buffer.space.value} {element} {name}[{max(buffer.length, 1)}]{alignment};"

    def place(self, buffer: ir.Buffer, offset: Expression, type: ir.Type, count: int = 1) -> Expression:
        """One scalar, or a vector of `count`."""
        if type is buffer.element and count == 1:
            return Expression(f"{self.names[buffer]}[{offset.text}]")
        pointer = self._pointer(buffer, f"{TYPES[type]}{count}" if count > 1 else self._type(buffer, type))
        return Expression(f"*({pointer})({self._address(buffer, offset)})", Precedence.PREFIX)

    def atomic(self, node: ir.Atomic, args: Sequence[Expression]) -> Expression:
        """OpenCL 1.2 has only integer read-modify-writes, and 64-bit ones under another prefix."""
        buffer, address = node.buffer, self._address(node.buffer, args[0])
        # It may be memory that kernels must not write. And a CPU's loads are whole, and see all stores.
        if buffer not in self.written or (node.op == "load" and not self.lowered.device.gpu):
            pointer = self._pointer(buffer, self._type(buffer, node.type))
            return Expression(f"*(volatile {pointer})({address})", Precedence.PREFIX)
        if node.type.is_float:
            return call(self._float_sum(node.type), Expression(f"(global void *)({address})"), args[1])
        if node.type.size == 8:
            kind = "extended" if node.op in ("min", "max", "and", "or", "xor", "load") else "base"
            self.preamble[f"#pragma OPENCL EXTENSION cl_khr_int64_{kind}_atomics : enable"] = None
        function = f"{'atom' if node.type.size == 8 else 'atomic'}_{_ATOMICS.get(node.op, node.op)}"
        if node.type is not buffer.element:
            address = f"({self._pointer(buffer, TYPES[node.type])})({address})"
        return call(function, Expression(address), *(args[1:] or [constant(node.type, 0)]))

    def _float_sum(self, type: ir.Type) -> str:
        """Only a device with `Hardware.ptx_atomics` is left with one."""
        name, register = TYPES[type], TYPES[type][0]
        self.preamble[_FLOAT_SUM.format(name=name, bits=type.bits, register=register)] = None
        return f"atomic_add_{name}"

    def _address(self, buffer: ir.Buffer, offset: Expression) -> str:
        return f"{self.names[buffer]} + {offset.at(Precedence.PRODUCT)}"

    def _pointer(self, buffer: ir.Buffer, pointee: str | None = None) -> str:
        const = " const" * (buffer not in self.written)
        return f"{buffer.space.value}{const} {pointee or self._type(buffer, buffer.element)} *"

    def _type(self, buffer: ir.Buffer, type: ir.Type) -> str:
        """C assumes that accesses of two types never meet, but two arguments may be views of one array."""
        alone = buffer in self.lowered.read_only or len(self.accessed.get(_region(buffer), ())) < 2
        if type.size == 1 or (buffer.aligned and alone):
            return TYPES[type]
        name = f"{'any' if buffer.aligned else 'unaligned'}_{TYPES[type]}"
        attributes = "may_alias" if buffer.aligned else "may_alias, aligned(1)"
        self.preamble[f"typedef {TYPES[type]} __attribute__(({attributes})) {name};"] = None
        return name


def _region(buffer: ir.Buffer) -> object:
    """Equal for buffers that can overlap."""
    return buffer.space if buffer.source else buffer
