"""Checking the invariants of `core`, each node's own rule, and the operand types of `ops`."""

from collections.abc import Callable
from typing import Any, NoReturn

from . import nodes, ops
from .core import NODES, Block, Buffer, Kernel, Node, Space, Value, Var
from .effects import Effects
from .simd import Region
from .sites import MAX_SITE_VALUES, Site
from .types import BOOL, I32, I64, Type
from .walk import is_leaf

# Dataflow analyses follow variables and control flow by class. To add to these is to teach each of them.
_STRUCTURAL = (
    nodes.Read | nodes.Assign | nodes.If | nodes.Scope | nodes.Loop | nodes.For | nodes.Leave | nodes.Return
) | Region
_SOUND: set[tuple[type, Effects]] = set()


class InternalError(Exception):
    """The compiler made IR that breaks its own rules. It is never the kernel's fault."""

    rule = ""


def validate(kernel: Kernel, *, unbounded: bool = False) -> None:
    """Raise `InternalError` unless `kernel` is well formed. `unbounded` allows `ops.UNBOUNDED`."""
    Rules(kernel, unbounded).run()


def refuse(node: Node, who: str) -> NoReturn:
    """For a pass or a writer that has met a node which it cannot handle."""
    raise InternalError(f"compiler bug, please report it: {who} cannot handle {_describe(node)}")


def _describe(node: Node) -> str:
    what = f"{type(node).__name__} {getattr(node, 'op', '')}".strip()
    if args := getattr(node, "args", ()):
        what += f" of {', '.join(str(getattr(arg, 'type', arg)) for arg in args)}"
    if position := getattr(node, "position", None):
        what += f" from {position.file}, line {position.line}"
    return what


class Rules:
    """What `Node.check` is given. Each method speaks of the node that is being checked."""

    def __init__(self, kernel: Kernel, unbounded: bool) -> None:
        self.kernel, self.unbounded = kernel, unbounded
        self.has_group = kernel.group is not None or kernel.threads
        self.enclosing: list[Node] = []
        self._seen: set[Node] = set()
        self._visible: set[Node] = set()
        self.node: Any = None

    def require(self, condition: object, rule: str) -> None:
        if not condition:
            what = _describe(self.node) if self.node else "the kernel"
            error = InternalError(f"compiler bug in {self.kernel.name!r}, please report it: {what}: {rule}")
            error.rule = rule
            raise error

    def operands(self, *types: Type) -> None:
        if tuple([arg.type for arg in self.node.args]) != types:
            self.require(False, f"its operands must be {types}")

    def signature(self, result: Type, *operands: Type) -> None:
        if not isinstance(self.node, Value) or self.node.type is not result:
            self.require(False, f"it must give {result}")
        self.operands(*operands)

    def access(self, type: Type, *operands: Type) -> None:
        """It touches memory as `type`. Its args are an offset, then `operands`."""
        args = self.node.args
        self.require(args and args[0].type in (I32, I64), "an offset must be an i32 or an i64")
        self.require(type is not BOOL, "memory holds no bools")
        self.operands(args[0].type, *operands)

    def op(self, node: nodes.Op) -> None:
        op, result = node.op, node.type
        arity = ops.UNBOUNDED[op] if self.unbounded and op in ops.UNBOUNDED else ops.ARITY.get(op)
        self.require(arity == len(node.args), "unknown operation, or wrong number of operands")
        source = node.args[0].type
        if op in _ACCEPTS:
            self.require(_ACCEPTS[op](result), "it does not work on this type")
            self.operands(*[result] * len(node.args))
        elif op in ops.COMPARISONS:
            self.require(result is BOOL, "it must give a bool")
            self.require(source is not BOOL or op in ("eq", "ne"), "bools have no order")
            self.operands(source, source)
        elif op in ops.UNBOUNDED:
            self.signature(I64, *[I64] * len(node.args))
        elif op in ops.OVERFLOW_TESTS:
            self.signature(BOOL, I64, I64)
        elif op == "select":
            self.operands(BOOL, result, result)
        elif op == "cast":
            self.require(result is not BOOL, "nothing is cast to bool")
        elif op == "bitcast":
            is_valid = source.bits == result.bits and source.is_float != result.is_float
            self.require(is_valid, "it goes between a float and an integer of one size")
        elif op == "ldexp":
            self.require(result.is_float, "it must give a float")
            self.operands(result, I32)
        else:
            self.require((source, result) == ops.CONVERSIONS[op], "it goes between f32 and its own bits")

    def run(self) -> None:
        extents = self.kernel.extents
        self.require(1 <= len(extents) <= 3, "there must be 1 to 3 extents")
        for extent in extents:
            self.require(isinstance(extent, nodes.Const | nodes.Param), "an extent is a Const or a Param")
            self.require(extent.type in (I32, I64), "an extent must be an i32 or an i64")
        self._block(self.kernel.body)

    def _block(self, block: Block) -> None:
        for node in block:
            self.node = node
            self.require(NODES.get(getattr(node, "opcode", "")) is type(node), "unknown kind of node")
            self.require(node not in self._seen, "a node must stand in one block, once")
            self._seen.add(node)
            for arg in node.args:
                if arg not in self._visible:
                    self._leaf(arg)
            if type(node) is not nodes.Op:
                self._effects(node, node is block[-1])
            node.check(self)
            if isinstance(node, Value):
                self._visible.add(node)
            if node.blocks:
                self.enclosing.append(node)
                for nested in node.blocks:
                    self._block(nested)
                self._visible.discard(self.enclosing.pop())
        self._visible.difference_update(block)

    def _leaf(self, value: Value) -> None:
        self.require(is_leaf(value), "an operand must be defined earlier, in this block or one around it")
        value.check(self)
        self._visible.add(value)

    def _effects(self, node: Node, is_last: bool) -> None:
        """The rules that follow from what a node declares."""
        effects = node.effects
        if (type(node), effects) not in _SOUND:
            self._declaration(node, effects)
            _SOUND.add((type(node), effects))
        self.require(len(node.blocks) == node.block_count, "wrong number of blocks")
        self.require(is_last or not effects.terminates, "nothing may follow it in its block")
        self.require(self.has_group or not effects.convergent, "it needs Kernel.group")
        for buffer in node.buffers_used if effects.accesses else ():
            self.require(self.has_group or buffer.space is not Space.LOCAL, "local memory needs Kernel.group")
            self.require(buffer.space is Space.GLOBAL or not buffer.source, "only an array has a source")
        if site := getattr(node, "site", None):
            self.require(len(site.types) <= MAX_SITE_VALUES, "its site has too many values")
            self.require(site.raises or not effects.fails, "its site must have an error")

    def _declaration(self, node: Node, effects: Effects) -> None:
        """Catch effects that a node's attributes belie."""
        self.require(not is_leaf(node), "a leaf stands in no block")
        self.require(isinstance(effects, Effects), "its effects must be an ir.Effects")
        if isinstance(node, _STRUCTURAL):
            return
        flows = effects.reads_var or effects.assigns_var or effects.terminates or effects.nests
        self.require(not (flows or node.blocks), "passes do not know its control flow or its variables")
        for name in (*effects.accesses, *node.attributes, *["site"] * effects.fails):
            self.require(name in node.attributes and hasattr(node, name), f"it has no attribute `{name}`")
            held = getattr(node, name)
            for each in held if type(held) is tuple else (held,):
                self.require(not isinstance(each, Var | Node), f"`{name}` hides a variable or an operand")
                if name in effects.accesses:
                    self.require(isinstance(each, Buffer), f"`{name}` must hold buffers")
                elif isinstance(each, Buffer):
                    self.require(effects.marks, f"its effects must say whether it reads or writes `{name}`")
                elif isinstance(each, Site):
                    is_declared = name == "site" and (effects.fails or effects.reports)
                    self.require(is_declared, "a site is called `site`, and its node fails or reports")


# The operations whose operands and result have one type, and which types.
_ACCEPTS: dict[str, Callable[[Type], bool]] = {
    **dict.fromkeys(ops.ARITHMETIC, lambda type: type is not BOOL),
    **dict.fromkeys(ops.INTEGER, lambda type: type.is_int),
    **dict.fromkeys(ops.BITWISE, lambda type: not type.is_float),
    **dict.fromkeys((ops.FLOAT | ops.MATH).keys() - {"ldexp", *ops.CONVERSIONS}, lambda type: type.is_float),
}
