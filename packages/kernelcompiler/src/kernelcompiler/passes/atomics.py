"""What the passes share about atomics, and building products and narrow ones from compare-and-swap."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from kernelinterface import Capabilities

from .. import ir
from ..diagnostics import compile_error
from ..signature import exact, host_address

COMBINABLE = frozenset(("add", "mul", "min", "max", "and", "or", "xor"))
"""The atomic operations whose operands can be combined with each other first."""
MOVES = "swap", "cas", "load", "store"
"""Those that only look at bits."""
_HINT = "If no two items ever meet at an element, promise that with disjoint=True."


def differ(builder: ir.Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """In their bits."""
    return builder.op("ne", *(builder.bitcast(value, value.type.unsigned) for value in (a, b)))


def combine(builder: ir.Builder, op: str, old: ir.Value, operands: Sequence[ir.Value]) -> ir.Value:
    """What an atomic operation leaves in memory."""
    if op in ("min", "max"):
        pair = (operands[0], old) if op == "min" else (old, operands[0])
        return builder.select(builder.op("lt", *pair), operands[0], old)
    if short := ir.ops.SHORT_SUMS.get(op):
        terms = (builder.op(short.from_bits, bits) for bits in (old, *operands))
        return builder.op(short.to_bits, builder.op("add", *terms))
    if op == "cas":
        return builder.select(differ(builder, old, operands[0]), old, operands[1])
    return operands[0] if op in ("swap", "store") else builder.op(op, old, operands[0])


def privatisable(kernel: ir.Kernel) -> dict[ir.Buffer, str]:
    """The global buffers whose only use is one atomic operation, whose old values go unused."""
    nodes = list(ir.walk(kernel.body))
    if any(node.effects.orders and not node.effects.convergent for node in nodes):
        return {}
    used = {arg for node in nodes for arg in node.args}
    ops: defaultdict[ir.Buffer, set[str]] = defaultdict(set)
    for node in nodes:
        for buffer in node.buffers_used if node.effects.accesses else ():
            if buffer.space is ir.Space.GLOBAL:
                is_plain = isinstance(node, ir.Atomic) and node not in used and node.type is buffer.element
                ops[buffer].add(node.op if is_plain else "")  # type: ignore[attr-defined]
    return {buffer: min(kinds) for buffer, kinds in ops.items() if len(kinds) == 1 and kinds <= COMBINABLE}


def retry(
    builder: ir.Builder, atomic: Callable[..., ir.Value], change: Callable[[ir.Value], ir.Value]
) -> ir.Value:
    """Change an integer until no other item has come between, and give the old one.

    `atomic(op, *operands)` emits a "load" or a "cas" of it.
    """
    first = atomic("load")
    seen = ir.Var(first.type, "seen")
    builder.assign(seen, first)
    loop = builder.emit(ir.Loop([]))
    with builder.inside(loop.blocks[0]):
        old = builder.read(seen)
        new = change(old)
        with builder.when(builder.op("ne", new, old)):
            builder.assign(seen, atomic("cas", old, new))
        with builder.when(builder.op("eq", builder.read(seen), old)):
            builder.emit(ir.Leave(loop))
    return builder.read(seen)


def require_atomics(kernel: ir.Kernel, capabilities: Capabilities) -> None:
    """Raise `CompileError` at an update that the device cannot make atomic."""
    for node in ir.walk(kernel.body):
        if isinstance(node, ir.Atomic):
            start = (
                f"items may meet at this element of `{node.buffer.name}`, so it must be changed atomically"
            )
            dtype = (ir.U32 if node.type.size < 4 else node.type).dtype
            if not node.buffer.aligned:
                hint = f"Use align=True in its dtype. {_HINT}"
                raise compile_error(f"{start}, but it is not aligned", node.position, hint)
            if dtype not in capabilities.atomics:
                message = f"{start}, but this device has no atomic operations on {dtype}"
                raise compile_error(message, node.position, _HINT)


def lower_unusual_atomics(kernel: ir.Kernel, on_host: bool = False, pairs: Container[str] = ()) -> ir.Kernel:
    """Leave only `ops.ATOMICS`, on 32 or 64 bits. A narrow element is changed through its whole word.

    `pairs` are the members of `ops.SHORT_SUMS` that the device has for a u32 of global memory.
    """
    nodes = [
        n for n in ir.walk(kernel.body) if isinstance(n, ir.Atomic) and (n.op == "mul" or n.type.size < 4)
    ]
    return _UnusualAtomics(kernel, nodes, on_host, pairs).kernel(kernel) if nodes else kernel


class _UnusualAtomics(ir.Rewriter):
    def __init__(
        self, kernel: ir.Kernel, nodes: list[ir.Atomic], on_host: bool, pairs: Container[str]
    ) -> None:
        super().__init__()
        self.nodes, self.on_host, self.pairs = set(nodes), on_host, pairs
        step = math.lcm(4, *(len(node.args) for node in ir.walk(kernel.body) if isinstance(node, ir.Fill)))
        self.whole_words = {
            node.buffer: dataclasses.replace(
                node.buffer, length=node.buffer.length + -node.buffer.length % step
            )
            for node in nodes
            if node.buffer.space is ir.Space.LOCAL and node.type.size < 4
        }
        self.skews: dict[ir.Buffer, ir.Param] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Atomic) and node in self.nodes:
            return self._lower(node, self.whole_words.get(node.buffer, node.buffer), *self.values(node.args))
        result = self.copy(node)
        for name in node.effects.accesses if self.whole_words else ():
            held, padded = getattr(node, name), self.whole_words.get
            setattr(
                result, name, tuple(map(padded, held, held)) if type(held) is tuple else padded(held, held)
            )
        return result

    def _lower(self, node: ir.Atomic, buffer: ir.Buffer, offset: ir.Value, *operands: ir.Value) -> ir.Value:
        builder, bits = self.builder, node.type.unsigned
        word = bits if bits.size >= 4 else ir.U32
        shift: ir.Value = ir.const(word, 0)
        if word is not bits:
            byte = builder.op("mul", offset, buffer.element.size)
            byte = builder.op("and", builder.op("add", byte, self._skew(buffer, offset.type)), 3)
            offset = builder.op("sub", offset, builder.op("shr", byte, buffer.element.size // 2))
            shift = builder.cast(builder.op("mul", byte, 8), word)

        def atomic(op: str, *values: ir.Value) -> ir.Value:
            return builder.emit(ir.Atomic(op, buffer, offset, values, word))

        def element(whole: ir.Value) -> ir.Value:
            return builder.bitcast(builder.cast(builder.op("shr", whole, shift), bits), node.type)

        def change(whole: ir.Value) -> ir.Value:
            old = element(whole)
            pair = (builder.bitcast(value, bits) for value in (old, combine(builder, node.op, old, operands)))
            return builder.op(
                "xor", whole, builder.op("shl", builder.cast(builder.op("xor", *pair), word), shift)
            )

        if node.op not in self.pairs or not _has_plain_elements(buffer):
            return element(atomic("load") if node.op == "load" else retry(builder, atomic, change))
        # The other half gets -0.0, which may change a NaN's bits. So it must be an element of this array.
        old, first = ir.Var(word, "old"), builder.cast(offset, ir.I64)
        is_inside = builder.op("lt", builder.op("add", first, 1), _dense_length(builder, buffer))
        with builder.when(builder.op("and", builder.op("le", 0, first), is_inside)) as branch:
            term = builder.op("shl", builder.op("xor", builder.cast(operands[0], word), 0x8000), shift)
            builder.assign(old, atomic(node.op, builder.op("xor", term, 0x8000_8000)))
        with builder.inside(branch.blocks[1]):
            builder.assign(old, retry(builder, atomic, change))
        return element(builder.read(old))

    def _skew(self, buffer: ir.Buffer, type: ir.Type) -> ir.Value:
        """The bytes from the start of a word to the buffer's."""
        if buffer.source is None:
            return ir.const(type, 0)
        address = host_address(buffer.source) if self.on_host else buffer.source.attribute("offset")
        return self.builder.cast(
            self.skews.setdefault(buffer, ir.Param(ir.I32, exact("and", address, 3))), type
        )


def _has_plain_elements(buffer: ir.Buffer) -> bool:
    """A record's fields are a last axis of fixed extent."""
    return bool(buffer.geometry) and not isinstance(buffer.geometry[-1][0], ir.Const)


def _dense_length(builder: ir.Builder, buffer: ir.Buffer) -> ir.Value:
    """The number of elements of a C-contiguous array, and 0 for any other."""
    length: ir.Value = ir.const(ir.I64, 1)
    for axis in reversed(buffer.geometry):
        extent, stride = (builder.cast(value, ir.I64) for value in axis)
        is_dense = builder.op("or", builder.op("eq", stride, length), builder.op("eq", extent, 1))
        length = builder.select(is_dense, builder.op("mul", length, extent), ir.const(ir.I64, 0))
    return length
