"""Where arguments and buffers are, and the accesses to them."""

import copy

from ... import ir
from ...lowered import Lowered
from ..interface import Field, fields
from ..llvm import Function, Operand, apply, constant, type_name

_STATIC_LOCAL_BYTES = 48 * 1024
_POINTERS = {ir.Space.GLOBAL: "ptr addrspace(1)", ir.Space.LOCAL: "ptr addrspace(3)", ir.Space.PRIVATE: "ptr"}
GLOBAL = _POINTERS[ir.Space.GLOBAL]
_INVARIANT = ", !invariant.load !{}"


def local_bytes(kernel: ir.Kernel) -> int:
    return sum(map(_bytes, _local_buffers(kernel)))


def dynamic_local_bytes(kernel: ir.Kernel) -> int:
    """What each launch must ask for. A kernel cannot declare more than 48 KiB itself."""
    return total if (total := local_bytes(kernel)) > _STATIC_LOCAL_BYTES else 0


def _local_buffers(kernel: ir.Kernel) -> list[ir.Buffer]:
    return [buffer for buffer in ir.buffers(kernel) if buffer.space is ir.Space.LOCAL]


def _bytes(buffer: ir.Buffer) -> int:
    """In whole vectors, so that adjacent elements can be loaded together."""
    return max(-(-buffer.length * buffer.element.size // 16), 1) * 16


def parameters(lowered: Lowered) -> str:
    """One for each field of the block, so that they lie as it does, or else the block's address."""
    if lowered.arguments.indirect:
        return f"{GLOBAL} %block"
    unshared = _unshared(lowered)
    return ", ".join(f"{_declared(field, lowered, unshared)} %at{field.offset}" for field in fields(lowered))


def _unshared(lowered: Lowered) -> frozenset[ir.Buffer]:
    """Those whose accesses may move past any other. No fence holds back an access that is `noalias`."""
    kernel = lowered.kernel
    if not kernel.distinct or ir.summarise(kernel.body).effects.orders:
        return lowered.read_only
    atomic = {buffer for node in ir.walk(kernel.body) if node.effects.atomic for buffer in node.buffers_used}
    return frozenset(buffer for buffer in lowered.arguments.buffers if buffer.source) - atomic


def _declared(field: Field, lowered: Lowered, unshared: frozenset[ir.Buffer]) -> str:
    if not isinstance(field.thing, ir.Buffer):
        return type_name(field.type)
    read_only, aligned = field.thing in lowered.read_only, field.thing in lowered.aligned
    return GLOBAL + " noalias" * (field.thing in unshared) + " readonly" * read_only + " align 16" * aligned


class PtxMemory:
    """Emits, on entry, the params and the start of each buffer."""

    def __init__(self, code: Function, lowered: Lowered) -> None:
        self.code, self.lowered = code, lowered
        arguments = lowered.arguments
        self.params = {
            param: Operand(param.type, 0, self._field(type_name(param.type), offset))
            for param, offset in arguments.params.items()
        }
        for param in (param for param in self.params if param in lowered.multiples):
            # This changes nothing, but shows LLVM which accesses are aligned, and so can merge.
            mask = constant(param.type, -lowered.multiples[param])
            self.params[param] = apply(code, "and", param.type, [self.params[param], mask])
        self.starts = {buffer: self._field(GLOBAL, at) for buffer, (_, at) in arguments.buffers.items()}
        self._declare_local()
        for buffer in ir.buffers(lowered.kernel):
            if buffer.space is ir.Space.PRIVATE:
                self.starts[buffer] = code.slot(
                    f"[{max(buffer.length, 1)} x {type_name(buffer.element)}]", 16
                )

    def inside(self, code: Function, starts: dict[ir.Buffer, str]) -> "PtxMemory":
        """For another function, which is given these global buffers."""
        memory = copy.copy(self)
        memory.code, memory.starts = code, starts
        return memory

    def _field(self, type: str, offset: int) -> str:
        if not self.lowered.arguments.indirect:
            return f"%at{offset}"
        address = self.code.assign(f"getelementptr i8, {GLOBAL} %block, i64 {offset}")
        return self.code.assign(f"load {type}, {GLOBAL} {address}{_INVARIANT}")

    def _declare_local(self) -> None:
        lines, kernel = self.code.module.lines, self.lowered.kernel
        if dynamic := dynamic_local_bytes(kernel):
            lines.append("@local = external addrspace(3) global [0 x i8], align 16")
        offset = 0
        for number, buffer in enumerate(_local_buffers(kernel)):
            if dynamic:
                self.starts[buffer] = self.code.assign(
                    f"getelementptr i8, ptr addrspace(3) @local, i64 {offset}"
                )
                offset += _bytes(buffer)
            else:
                name = self.starts[buffer] = f"@local{number}"
                lines.append(f"{name} = internal addrspace(3) global [{_bytes(buffer)} x i8] undef, align 16")

    def pointer(self, buffer: ir.Buffer, offset: Operand, further: int = 0) -> str:
        """With its type, as an argument."""
        kind, element = _POINTERS[buffer.space], type_name(buffer.element)
        wide = apply(self.code, "cast", ir.I64, [offset])
        if further:
            wide = apply(self.code, "add", ir.I64, [wide, constant(ir.I64, further)])
        return f"{kind} {self.code.assign(f'getelementptr {element}, {kind} {self.starts[buffer]}, {wide}')}"

    def load(self, buffer: ir.Buffer, pointer: str, type: ir.Type, count: int = 0) -> Operand:
        tail = _alignment(buffer, type, count) + _INVARIANT * (buffer in self.lowered.read_only)
        return Operand(type, count, self.code.assign(f"load {type_name(type, count)}, {pointer}{tail}"))

    def store(self, buffer: ir.Buffer, pointer: str, value: Operand) -> None:
        self.code.emit(f"store {value}, {pointer}{_alignment(buffer, value.type, value.lanes)}")


def _alignment(buffer: ir.Buffer, type: ir.Type, count: int) -> str:
    return f", align {type.size * max(count, 1) if buffer.aligned else 1}"
