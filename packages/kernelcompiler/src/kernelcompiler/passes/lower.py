"""Replacing the operations that a writer lacks by simpler ones."""

from collections.abc import Callable, Sequence, Set
from typing import TypeAlias

from .. import ir
from ..analysis.intervals import least
from ..target import Target
from .division import Division

# Operations that are one of several results of a library function.
_SHARED = {"sin": ("sincos", 0), "cos": ("sincos", 1)}

Template: TypeAlias = tuple[ir.Block, tuple[ir.Value, ...]]
"""The code of a library function, whose first nodes stand for the operands, and its results."""
Library: TypeAlias = Callable[[str, str, tuple[ir.Type, ...], bool], Template]
"""Gives the template for a module of `library`, a function, its operands' types and `fastmath`."""


def lower_integers(kernel: ir.Kernel, *, index: bool = False, magic: bool = True) -> ir.Kernel:
    """Remove `floordiv`, `mod` and `within`, and with `index` turn each `Index` into a `Check`.

    The `quot` and `rem` that it makes are unsigned, of 32 or 64 bits, and never divide by 0. With `magic`,
    division by a `Param` becomes a `mulhi` by a new one. Run it after `narrow`, which needs what it removes.
    """
    return _Integers(index, magic).kernel(kernel)


def checked_index(
    builder: ir.Builder, site: ir.Site, args: Sequence[ir.Value], *, wraps: bool = True
) -> ir.Value:
    """Emit what an `Index` with these `args` means. Without `wraps` the index must not be negative."""
    index, length, *values = args
    type, unsigned = index.type, index.type.unsigned
    if wraps and type.bits <= 32:  # Unsigned, the negative one of the two is the greater.
        both = index, builder.op("add", index, length)
        index = builder.cast(builder.op("min", *(builder.cast(each, unsigned) for each in both)), type)
    elif wraps:  # Few machines have that `min` in 64 bits.
        index = builder.select(builder.op("lt", index, 0), builder.op("add", index, length), index)
    inside = builder.op("lt", builder.cast(index, unsigned), builder.cast(length, unsigned))
    if inside is not ir.TRUE:
        builder.emit(ir.Check(inside, site, values))
    return index


class _Integers(ir.Rewriter):
    def __init__(self, index: bool, magic: bool) -> None:
        super().__init__()
        self.index, self.division = index, Division(self.builder, magic=magic)

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Op):
            if node.op == "within":
                return self.value(node.args[0])
            if node.op in ("floordiv", "mod"):
                a, b = node.args
                return self.division.emit(node.op, self.value(a), self.value(b), (least(a), least(b)))
        elif self.index and isinstance(node, ir.Index):
            wraps = least(node.args[0]) < 0
            return checked_index(self.builder, node.site, self.values(node.args), wraps=wraps)
        return self.copy(node)


def expand_math(kernel: ir.Kernel, target: Target, library: Library) -> ir.Kernel:
    """Inline `library.maths` for each member of `ops.MATH` that is not in `target.math`.

    That code depends on how each step rounds. So in a `fastmath` kernel its sums and products are all
    spelled as `fma`, which neither passes nor writers may relax.
    """
    missing = ir.ops.MATH.keys() - target.math
    if not any(isinstance(node, ir.Op) and node.op in missing for node in ir.walk(kernel.body)):
        return kernel
    return expand_from_library(kernel, library, "maths", missing)


def expand_from_library(
    kernel: ir.Kernel, library: Library, module: str, missing: Set[str], only: Set[ir.Node] | None = None
) -> ir.Kernel:
    """Inline, for each of these operations, the function of its name in a module of `library`.

    Those that the kernel has routines for stay. With `only`, so do all other nodes than those.
    """
    expander = _Math(ir.Builder(), library, module, missing, kernel.fastmath)
    expander.routines, expander.only = {routine[:2] for routine in kernel.routines}, only
    return expander.kernel(kernel)


def function_for(op: str) -> tuple[str, int]:
    """The library's function that computes an operation, and which of its results that is."""
    return _SHARED.get(op, (op, 0))


def inline(
    builder: ir.Builder, library: Library, function: str, args: Sequence[ir.Value], fastmath: bool
) -> tuple[ir.Value, ...]:
    """Emit a function of `library.maths`, with no member of `ops.MATH` left in it."""
    return _Math(builder, library, "maths", ir.ops.MATH.keys(), fastmath).call(function, args)


class _Math(ir.Rewriter):
    def __init__(
        self, builder: ir.Builder, library: Library, module: str, missing: Set[str], fastmath: bool
    ) -> None:
        super().__init__(builder)
        self.library, self.module, self.missing, self.fastmath = library, module, missing, fastmath
        self.visible: dict[tuple[object, ...], tuple[ir.Value, ...]] = {}
        self.routines: Set[tuple[str, ir.Type]] = frozenset()
        self.only: Set[ir.Node] | None = None

    def block(self, block: ir.Block) -> None:
        count = len(self.visible)
        super().block(block)
        while len(self.visible) > count:
            self.visible.popitem()

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Op) or node.op not in self.missing:
            return self.copy(node)
        if (node.op, node.args[0].type) in self.routines or (self.only is not None and node not in self.only):
            return self.copy(node)
        function, position = function_for(node.op)
        key = (function, *node.args)
        if key not in self.visible:
            self.visible[key] = self.call(function, self.values(node.args))
        return self.visible[key][position]

    def call(self, function: str, args: Sequence[ir.Value]) -> tuple[ir.Value, ...]:
        block, results = self.library(self.module, function, tuple(arg.type for arg in args), self.fastmath)
        instance = _Instance(self)
        instance.mapped.update(zip(block, args))
        instance.block(block[len(args) :])
        return instance.values(results)


class _Instance(_Math):
    """One copy of a template, with variables of its own, at the position of the user's call."""

    def __init__(self, caller: _Math) -> None:
        super().__init__(caller.builder, caller.library, caller.module, caller.missing, caller.fastmath)
        self.position = caller.builder.position

    def value(self, value: ir.Value) -> ir.Value:
        # Those that come from the disk are not interned yet.
        return ir.const(value.type, value.value) if isinstance(value, ir.Const) else super().value(value)

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        builder.position = self.position
        if self.fastmath and isinstance(node, ir.Op) and node.type.is_float:
            if node.op in ("add", "sub", "mul"):
                a, b = self.values(node.args)
                if node.op == "mul":
                    return builder.op("fma", a, b, -0.0)
                return builder.op("fma", b, 1.0 if node.op == "add" else -1.0, a)
        return super().node(node)

    def variable(self, var: ir.Var) -> ir.Var:
        return self.mapped.setdefault(var, ir.Var(var.type))
