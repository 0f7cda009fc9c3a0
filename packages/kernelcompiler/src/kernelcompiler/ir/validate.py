"""Checking the invariants of `nodes` and the operand types of `ops`."""

from collections.abc import Callable
from typing import Any

from . import nodes, ops
from .nodes import Block, Buffer, Const, Id, IdKind, Kernel, Node, Param, Site, Space, Value
from .types import BOOL, F32, I32, I64, U16, Type
from .walk import is_leaf


class InternalError(Exception):
    """The compiler made IR that breaks its own rules. It is never the kernel's fault."""


def validate(kernel: Kernel) -> None:
    """Raise `InternalError` unless `kernel` is well formed."""
    _Validator(kernel).run()


class _Validator:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.seen: set[Node] = set()
        self.visible: set[Node] = set()
        self.enclosing: list[Node] = []
        self.node: Node | None = None

    def require(self, condition: object, rule: str) -> None:
        if condition:
            return
        node = self.node
        what = f"{type(node).__name__} {getattr(node, 'op', '')}".strip() if node else "the kernel"
        if node and node.args:
            what += f" of {', '.join(str(getattr(arg, 'type', arg)) for arg in node.args)}"
        if node and node.position:
            what += f" from {node.position.file}, line {node.position.line}"
        raise InternalError(f"compiler bug in {self.kernel.name!r}, please report it: {what}: {rule}")

    def run(self) -> None:
        extents = self.kernel.extents
        self.require(1 <= len(extents) <= 3, "there must be 1 to 3 extents")
        for extent in extents:
            self.require(isinstance(extent, Const | Param), "an extent must be a Const or a Param")
            self.require(extent.type in (I32, I64), "an extent must be an i32 or an i64")
        self.block(self.kernel.body)

    def block(self, block: Block) -> None:
        for node in block:
            self.node = node
            self.require(node not in self.seen, "a node must stand in one block, once")
            self.seen.add(node)
            for arg in node.args:
                if arg not in self.visible:
                    self.leaf(arg)
            (_RULES.get(type(node)) or _inherited_rule(node))(self, node)
            if isinstance(node, (nodes.Leave, nodes.Return)):
                self.require(node is block[-1], "nothing may follow it in its block")
            if isinstance(node, Value):
                self.visible.add(node)
            if node.blocks:
                self.nested(node)
        self.visible.difference_update(block)

    def nested(self, node: Node) -> None:
        self.enclosing.append(node)
        for block in node.blocks:
            self.block(block)
        self.visible.discard(self.enclosing.pop())

    def leaf(self, value: Value) -> None:
        self.require(is_leaf(value), "an operand must be defined earlier, in this block or one around it")
        if isinstance(value, Param):
            self.require(value.type is not BOOL, "a Param is never a bool")
        elif isinstance(value, Id):
            self.require(
                value.type in (I32, I64) and 0 <= value.axis < 3, "an Id is an i32 or i64 of axis 0 to 2"
            )
            self.require(value.kind is IdKind.GLOBAL or self.kernel.group, "this Id needs Kernel.group")
        elif isinstance(value, Const) and value.type.is_int:
            self.require(value.type.min <= value.value <= value.type.max, "a Const must fit its type")
        self.visible.add(value)

    def operands(self, node: Node, *types: Type) -> None:
        if tuple([arg.type for arg in node.args]) != types:
            self.require(False, f"its operands must be {types}")

    def op(self, node: nodes.Op) -> None:
        op, result = node.op, node.type
        self.require(ops.ARITY.get(op) == len(node.args), "unknown operation, or wrong number of operands")
        source = node.args[0].type
        if op in _ACCEPTS:
            self.require(_ACCEPTS[op](result), "it does not work on this type")
            self.operands(node, *[result] * len(node.args))
        elif op in ops.COMPARISONS:
            self.require(result is BOOL, "it must give a bool")
            self.require(source is not BOOL or op in ("eq", "ne"), "bools have no order")
            self.operands(node, source, source)
        elif op in ops.OVERFLOW_TESTS:
            self.require(result is BOOL, "it must give a bool")
            self.operands(node, I64, I64)
        elif op == "select":
            self.operands(node, BOOL, result, result)
        elif op == "cast":
            self.require(result is not BOOL, "nothing is cast to bool")
        elif op == "bitcast":
            is_valid = source.bits == result.bits and source.is_float != result.is_float
            self.require(is_valid, "it goes between a float and an integer of one size")
        elif op == "ldexp":
            self.require(result.is_float, "it must give a float")
            self.operands(node, result, I32)
        else:
            expected = (U16, F32) if op == "from_half" else (F32, U16)
            self.require((source, result) == expected, "it goes between u16 and f32")

    def read(self, node: nodes.Read) -> None:
        self.require(node.type is node.var.type, "it must have its variable's type")

    def access(self, node: nodes.Load | nodes.Store | nodes.Atomic) -> None:
        self.require(node.args[0].type in (I32, I64), "an offset must be an i32 or an i64")
        accessed = node if isinstance(node, Value) else node.args[1]
        self.require(accessed.type is not BOOL, "memory holds no bools")
        self.buffer(node.buffer)

    def buffer(self, buffer: Buffer) -> None:
        self.require(buffer.space is not Space.LOCAL or self.kernel.group, "local memory needs Kernel.group")
        self.require(
            buffer.space is Space.GLOBAL or buffer.source is None, "only a global buffer has a source"
        )

    def atomic(self, node: nodes.Atomic) -> None:
        self.access(node)
        self.require(node.op in (*ops.ATOMICS, "mul"), "unknown atomic operation")
        self.require(node.type.is_int or node.op not in ops.BITWISE, "it needs integers")
        self.require(node.buffer.space is not Space.PRIVATE, "it needs global or local memory")
        self.require(node.buffer.aligned, "it needs an aligned buffer")
        self.operands(node, node.args[0].type, *[node.type] * {"load": 0, "cas": 2}.get(node.op, 1))

    def counted(self, node: nodes.For) -> None:
        self.require(node.type.is_int, "it must count in integers")
        self.operands(node, node.type, node.type)

    def leave(self, node: nodes.Leave) -> None:
        is_valid = node.target in self.enclosing and not isinstance(node.target, nodes.If)
        self.require(is_valid, "its target must be a Scope, Loop or For around it")

    def reporting(self, node: Node, site: Site, *leading: Type) -> None:
        self.require(len(site.types) <= nodes.MAX_SITE_VALUES, "its site has too many values")
        self.require(site.error or not leading, "its site must have an error")
        self.operands(node, *leading, *site.types)

    def index(self, node: nodes.Index) -> None:
        self.require(node.type.is_signed, "an index must be signed")
        self.reporting(node, node.site, node.type, node.type)

    def collective(self, node: Node, *types: Type) -> None:
        self.require(self.kernel.group, "it needs Kernel.group")
        self.operands(node, *types)

    def fill(self, node: nodes.Fill) -> None:
        self.require(node.buffer.space is Space.LOCAL, "it needs a local buffer")
        self.require(
            node.args and node.buffer.length % len(node.args) == 0, "its values must tile the buffer"
        )
        self.collective(node, *[node.buffer.element] * len(node.args))

    def shuffle(self, node: nodes.Shuffle) -> None:
        self.require(node.type.bits in (32, 64), "it must have 32 or 64 bits")
        self.collective(node, node.type, I32)


# The operations whose operands and result have one type, and which types.
_ACCEPTS: dict[str, Callable[[Type], bool]] = {
    **dict.fromkeys(ops.ARITHMETIC, lambda type: type is not BOOL),
    **dict.fromkeys(ops.INTEGER, lambda type: type.is_int),
    **dict.fromkeys(ops.BITWISE, lambda type: not type.is_float),
    **dict.fromkeys(
        (ops.FLOAT | ops.MATH).keys() - {"ldexp", "from_half", "to_half"}, lambda type: type.is_float
    ),
}
_RULES: dict[type, Callable[[_Validator, Any], None]] = {
    nodes.Op: _Validator.op,
    nodes.Read: _Validator.read,
    nodes.Assign: lambda check, node: check.operands(node, node.var.type),
    nodes.Load: _Validator.access,
    nodes.Store: _Validator.access,
    nodes.Atomic: _Validator.atomic,
    nodes.If: lambda check, node: check.operands(node, BOOL),
    nodes.For: _Validator.counted,
    nodes.Leave: _Validator.leave,
    nodes.Check: lambda check, node: check.reporting(node, node.site, BOOL),
    nodes.Index: _Validator.index,
    nodes.Report: lambda check, node: check.reporting(node, node.site),
    nodes.Node: lambda check, node: check.require(not is_leaf(node), "a leaf stands in no block"),
    nodes.Fill: _Validator.fill,
    nodes.Shuffle: _Validator.shuffle,
    **dict.fromkeys((nodes.Fence, nodes.Scope, nodes.Loop, nodes.Return), _Validator.operands),
    **dict.fromkeys((nodes.Barrier, nodes.SubGroupBarrier), _Validator.collective),
    **dict.fromkeys((nodes.Count, nodes.Ballot), lambda check, node: check.collective(node, BOOL)),
}


def _inherited_rule(node: Node) -> Callable[[_Validator, Any], None]:
    """A pass's own kinds of node are held to the rule of their nearest base."""
    return next(_RULES[base] for base in type(node).__mro__ if base in _RULES)
