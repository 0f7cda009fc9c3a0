"""Taking an update's code apart: what belongs to each element, and which atomic operation it comes to."""

import dataclasses
from typing import NamedTuple

from ... import ir
from ..simplify.dce import remove_dead_code
from ..simplify.store_forwarding import forward_stores

_BITWISE = ("and", "or", "xor")


def tidy_updates(kernel: ir.Kernel, buffers: set[ir.Buffer]) -> ir.Kernel:
    """Simplify each update of these buffers by itself. The others stop being marked."""
    return _Tidier(kernel, buffers).kernel(kernel)


class _Tidier(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, buffers: set[ir.Buffer]) -> None:
        super().__init__()
        self.source, self.buffers = kernel, buffers

    def node(self, node: ir.Node) -> ir.Node | None:
        if not (isinstance(node, ir.Scope) and node.is_update):
            return self.copy(node)
        if not any(store.buffer in self.buffers for store in stores_in(node.blocks[0])):
            self.block(node.blocks[0])
            return None
        with self.builder.inside([]) as body:
            self.block(node.blocks[0])
        body = remove_dead_code(forward_stores(dataclasses.replace(self.source, body=body))).body
        self.builder.position = node.position
        return self.builder.emit(ir.Scope(body, is_update=True))


def refuse_opaque_updates(body: ir.Block) -> None:
    """Only an update of single elements can be proved safe, or made atomic."""
    for update in ir.walk(body):
        for node in ir.walk([update]) if isinstance(update, ir.Scope) and update.is_update else ():
            if not isinstance(node, ir.Access) and any(buffer.may_race for buffer in node.buffers_used):
                ir.refuse(node, "atomic-updates")


def stores_in(block: ir.Block) -> list[ir.Store]:
    nodes = ir.walk(block)
    return [
        node for node in nodes if isinstance(node, ir.Store) and node.buffer.space is not ir.Space.PRIVATE
    ]


def most_stores(block: ir.Block) -> int:
    """On any one way through the block, or more."""
    count = 0
    for node in block:
        if isinstance(node, ir.If):
            count += max(map(most_stores, node.blocks))
        else:
            count += len(stores_in([node])) * (2 if node.effects.repeats else 1)
    return count


def separate(block: ir.Block, buffers: set[ir.Buffer]) -> list[ir.Block] | None:
    """For each element of `buffers` that is updated, the nodes from its load to its store.

    No other node of the block depends on them. None if elements depend on each other, or on a branch.
    """
    loads = {(n.buffer, n.args[0], n.type): n for n in block if isinstance(n, ir.Load)}
    slices: list[ir.Block] = []
    for store in stores_in(block):
        if store.buffer in buffers:
            load = loads.get((store.buffer, store.args[0], store.type))
            nodes = _dependents(block, {load, store}) if load and store in block else []
            if stores_in(nodes) != [store] or nodes[-1] is not store:
                return None
            slices.append(nodes)
    is_shared = sum(map(len, slices)) > len({node for nodes in slices for node in nodes})
    return None if is_shared else slices


def _dependents(block: ir.Block, seeds: set[ir.Node]) -> ir.Block:
    """With whatever sets up the variables that they change, as they may run again."""
    tainted: set[object] = set(seeds)
    found: set[ir.Node] = set()
    while grown := [unit for unit in block if unit not in found and _taints(unit, tainted)]:
        found.update(grown)
    return [unit for unit in block if unit in found]


def _taints(unit: ir.Node, tainted: set[object]) -> bool:
    nodes = list(ir.walk([unit]))
    if all(tainted.isdisjoint((node, *node.args, *_storage(node))) for node in nodes):
        return False
    tainted.update(nodes)
    tainted.update(held for node in nodes if not node.effects.only_reads for held in _storage(node))
    return True


def _storage(node: ir.Node) -> list[ir.Var | ir.Buffer]:
    if isinstance(node, ir.Read | ir.Assign):
        return [node.var]
    return [buffer for buffer in node.buffers_used if buffer.space is ir.Space.PRIVATE]


class Operation(NamedTuple):
    """One of `ops.ATOMICS` or "mul", or "sub" for an addition of the negated operand."""

    op: str
    operand: ir.Value


def as_operation(nodes: ir.Block, may_round: bool) -> Operation | None:
    """The operation that has the effect of an element's nodes, checks aside.

    With `may_round`, the operand of a sum or product may be rounded to the element's type first.
    """
    old, new = nodes[0], nodes[-1].args[1]
    if not isinstance(old, ir.Load) or not all(isinstance(n, ir.Op | ir.Check) for n in nodes[1:-1]):
        return None
    current: ir.Value = old
    if _is_op(new, "cast") and new.args[0].type.is_float == old.type.is_float:
        new = new.args[0]
        casts = (n for n in nodes if isinstance(n, ir.Op) and n.op == "cast" and n.args[0] is old)
        current = next((cast for cast in casts if cast.type is new.type), old)
        is_ring = isinstance(new, ir.Op) and new.op in ("add", "sub", "mul", *_BITWISE)
        if not is_ring or new.type.bits < old.type.bits or (old.type.is_float and not may_round):
            return None
    found = _operation(new, current) if isinstance(new, ir.Op) else None
    has_checks = any(isinstance(node, ir.Check) for node in nodes)
    if found is None or found.operand in nodes or (has_checks and found.op not in ("add", "sub")):
        return None
    return found


def as_short_sum(nodes: ir.Block, may_round: bool) -> tuple[ir.Type, Operation] | None:
    """As `as_operation`, for an "add" or "sub" on a short float's bits. The operand is an f32."""
    old, new = nodes[0], nodes[-1].args[1]
    type = next((type for type in ir.SHORT_FLOATS if _is_op(new, type.to_bits)), None)
    if type is None or not all(isinstance(node, ir.Op) for node in nodes[1:-1]):
        return None
    total = new.args[0]
    current = next((n for n in total.args if _is_op(n, type.from_bits) and n.args[0] is old), None)
    found = _operation(total, current) if current and isinstance(total, ir.Op) else None
    if found is None or found.op not in ("add", "sub") or (term := found.operand) in nodes:
        return None
    is_short = isinstance(term, ir.Const) and ir.const(type, term.value).value == term.value
    return (type, found) if may_round or is_short or _is_op(term, type.from_bits) else None


def _operation(new: ir.Op, old: ir.Value) -> Operation | None:
    if new.op == "select" and _is_op(test := new.args[0], "lt"):
        _, chosen, kept = new.args
        if kept is not old and new.type.is_int:  # With floats, the order decides about NaN.
            return _extreme(test.args[::-1], kept, chosen, old)
        return _extreme(test.args, chosen, kept, old)
    if new.op in ("add", "mul", "min", "max", *_BITWISE) and old in new.args:
        return Operation(new.op, new.args[new.args[0] is old])
    return Operation("sub", new.args[1]) if new.op == "sub" and new.args[0] is old else None


def _extreme(
    ordered: tuple[ir.Value, ...], chosen: ir.Value, kept: ir.Value, old: ir.Value
) -> Operation | None:
    op = {(chosen, old): "min", (old, chosen): "max"}.get((ordered[0], ordered[1]))
    return Operation(op, chosen) if op and kept is old else None


def _is_op(node: ir.Node, op: str) -> bool:
    return isinstance(node, ir.Op) and node.op == op
