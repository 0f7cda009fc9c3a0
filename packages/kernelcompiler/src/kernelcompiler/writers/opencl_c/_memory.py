"""Pointers, accesses and atomics."""

from collections.abc import Sequence

from ... import ir
from ..names import Names
from ._expressions import TYPES, Binding, Expression, call, constant

_ATOMICS = {"swap": "xchg", "store": "xchg", "cas": "cmpxchg", "load": "or"}


class Memory:
    """Spells the buffers of one kernel. `preamble` collects the declarations that this needs."""

    def __init__(self, kernel: ir.Kernel, names: Names, preamble: dict[str, None]) -> None:
        self.names, self.preamble = names, preamble
        accesses = [node for node in ir.walk(kernel.body) if isinstance(node, ir.Load | ir.Store | ir.Atomic)]
        self.written = {node.buffer for node in accesses if not isinstance(node, ir.Load)}
        self.accessed: dict[object, set[ir.Type]] = {}
        self.widest: dict[ir.Buffer, int] = {}
        for node in accesses:
            type = node.args[1].type if isinstance(node, ir.Store) else node.type
            self.widest[node.buffer] = max(self.widest.get(node.buffer, 0), type.size)
            if type.size > 1:
                self.accessed.setdefault(_region(node.buffer), set()).add(
                    type.unsigned if type.is_int else type
                )

    def declaration(self, buffer: ir.Buffer) -> str:
        name, element = self.names.add(buffer, buffer.name, "buffer"), self._type(buffer, buffer.element)
        if buffer.space is ir.Space.GLOBAL:
            return f"{self._qualifiers(buffer)} {element} *{name}"
        widest = self.widest.get(buffer, 0)
        alignment = f" __attribute__((aligned({widest})))" if widest > buffer.element.size else ""
        return f"{buffer.space.value} {element} {name}[{max(buffer.length, 1)}]{alignment};"

    def place(self, buffer: ir.Buffer, offset: Expression, type: ir.Type) -> Expression:
        if type is buffer.element:
            return Expression(f"{self.names[buffer]}[{offset.text}]")
        pointer = f"({self._qualifiers(buffer)} {self._type(buffer, type)} *)"
        return Expression(f"*{pointer}({self._address(buffer, offset)})", Binding.PREFIX)

    def atomic(self, node: ir.Atomic, args: Sequence[Expression]) -> Expression:
        """OpenCL 1.2 has only integer read-modify-writes, and 64-bit ones under another prefix."""
        if node.type.size == 8:
            kind = "extended" if node.op in ("min", "max", "and", "or", "xor", "load") else "base"
            self.preamble[f"#pragma OPENCL EXTENSION cl_khr_int64_{kind}_atomics : enable"] = None
        function = f"{'atom' if node.type.size == 8 else 'atomic'}_{_ATOMICS.get(node.op, node.op)}"
        address = self._address(node.buffer, args[0])
        if node.type is not node.buffer.element:
            address = f"({node.buffer.space.value} {TYPES[node.type]} *)({address})"
        return call(function, Expression(address), *(args[1:] or [constant(node.type, 0)]))

    def _address(self, buffer: ir.Buffer, offset: Expression) -> str:
        return f"{self.names[buffer]} + {offset.at(Binding.PRODUCT)}"

    def _qualifiers(self, buffer: ir.Buffer) -> str:
        return buffer.space.value + " const" * (
            buffer.space is ir.Space.GLOBAL and buffer not in self.written
        )

    def _type(self, buffer: ir.Buffer, type: ir.Type) -> str:
        """C assumes that accesses of two types never meet, but two arguments may be views of one array."""
        if type.size == 1 or (buffer.aligned and len(self.accessed.get(_region(buffer), ())) < 2):
            return TYPES[type]
        name = f"{'any' if buffer.aligned else 'unaligned'}_{TYPES[type]}"
        attributes = "may_alias" if buffer.aligned else "may_alias, aligned(1)"
        self.preamble[f"typedef {TYPES[type]} __attribute__(({attributes})) {name};"] = None
        return name


def _region(buffer: ir.Buffer) -> object:
    """Equal for buffers that can overlap."""
    return buffer.space if buffer.space is ir.Space.GLOBAL and buffer.source else buffer
