"""Lowering `Scale`: a product that is 0 where its first operand is."""

import math
from collections import Counter
from collections.abc import Collection

from ... import ir
from ..arrays.accumulators import find_steps
from .code import fold

_MANY = 32
"""The products in a trip from which it first tests their factors."""
_CHAINS = 4
_SPREADING = ("add", "sub", "mul", "fma", "neg")
"""Their results are not finite if an operand is not."""


def lower_products(kernel: ir.Kernel, is_gpu: bool = False) -> ir.Kernel:
    """On a GPU, where choosing costs more than multiplying, it avoids choices."""
    return _Products(kernel, is_gpu).kernel(kernel)


class _Products(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, is_gpu: bool) -> None:
        super().__init__()
        nodes = list(ir.walk(kernel.body)) if is_gpu else []
        self.is_gpu, uses = is_gpu, Counter(arg for node in nodes for arg in node.args)
        self.single = {node for node in nodes if isinstance(node, ir.Scale) and uses[node] == 1}
        """The products with one use. Those that a program passes to the kernel are not among them."""
        loops = (node for node in nodes if isinstance(node, ir.Each))
        self.sums = {step.nodes[1] for loop in loops for step in find_steps(loop).values()}
        """Those that must stay additions: the steps of accumulators, and what may become atomic."""
        self.sums.update(ir.walk([node for node in nodes if getattr(node, "is_update", False)]))
        self.plain: Collection[ir.Node] = ()
        """The products whose factors are known to be finite."""

    def node(self, node: ir.Node) -> ir.Node | None:
        if self.is_gpu and type(node) is ir.For and (head := _head(node.blocks[0])):
            return self._tested(node, head)
        is_sum = self.is_gpu and isinstance(node, ir.Op) and node.op == "add" and node not in self.sums
        for old, product in (node.args, node.args[::-1]) if is_sum else ():
            if isinstance(product, ir.Scale) and product in self.single:
                term, factor, old = self.values((*product.args, old))
                return self._unless_zero(product, old, self.builder.op("fma", term, factor, old))
        if not isinstance(node, ir.Scale):
            return self.copy(node)
        product = self.builder.op("mul", *self.values(node.args))
        return self._unless_zero(node, ir.const(node.type, 0), product)

    def _unless_zero(self, product: ir.Scale, nothing: ir.Value, result: ir.Value) -> ir.Value:
        if product in self.plain:
            return result
        return self.builder.select(self.builder.op("eq", self.value(product.args[0]), 0), nothing, result)

    def _tested(self, loop: ir.For, head: ir.Block) -> ir.Node | None:
        """The rest of a trip has two versions, and one has plain products."""
        builder, body, early = self.builder, loop.blocks[0], set(head)
        late = set(ir.walk(rest := [node for node in body if node not in early]))
        products = [node for node in ir.walk(rest) if isinstance(node, ir.Scale) and node.args[1] not in late]
        factors = _witnesses([node.args[1] for node in products])
        if len(products) < max(_MANY, len(factors)) or len({factor.type for factor in factors}) > 1:
            return self.copy(loop)
        self.mapped[loop] = copy = builder.emit(ir.clone(loop, self.values(loop.args)))
        with builder.inside(copy.blocks[0]):
            self.block(head)
            with builder.when(self._are_finite(self.values(tuple(factors)))) as branch:
                self.plain = set(products)
                self.block(rest)
            with builder.inside(branch.blocks[1]):
                self.plain = ()
                self.block(rest)
        return copy

    def _are_finite(self, values: tuple[ir.Value, ...]) -> ir.Value:
        """By sums of their products, which seldom overflow."""
        builder, totals = self.builder, list[ir.Value]([ir.const(values[0].type, 0)] * _CHAINS)
        for k, pair in enumerate(zip(values[::2], (*values[1::2], values[0]))):
            totals[k % _CHAINS] = builder.op("fma", *pair, totals[k % _CHAINS])
        return builder.op("lt", builder.op("abs", fold(builder, "add", totals)), math.inf)


def _head(body: ir.Block) -> ir.Block:
    """What a trip can do before all its products and effects. Nothing, unless it is a simple one."""
    summary, head = ir.summarise(body), list[ir.Node]()
    if summary.effects.repeats or summary.effects.convergent or summary.effects.returns or summary.left:
        return []
    late = set[object]()
    for node in body:
        own = ir.summarise([node])
        read = {*node.args, *own.used, *(ir.Space.GLOBAL if b.source else b for b in own.read)}
        is_movable = node.effects.only_reads or isinstance(node, ir.Index | ir.Check)
        if is_movable and late.isdisjoint(read) and not isinstance(node, ir.Scale):
            head.append(node)
        elif own.effects.fails or own.effects.orders:
            break
        else:
            late.update((node, *own.assigned, *(ir.Space.GLOBAL if b.source else b for b in own.written)))
    return head


def _witnesses(values: list[ir.Value]) -> list[ir.Value]:
    """Those of some values that are all finite only if the others are."""
    implied, pending = set[ir.Value](), [*values]
    while pending:
        if isinstance(value := pending.pop(), ir.Op) and value.op in _SPREADING:
            pending += (fresh := set(value.args) - implied)
            implied |= fresh
    return [value for value in dict.fromkeys(values) if value not in implied]
