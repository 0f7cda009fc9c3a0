"""Works out the lengths of a program's result from its translation, on ints or on a framework's symbols.

A symbol needs only Python's operators. Where one is compared, or made an int, its framework notes a guard.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from ... import ir
from ...signature import EXACT, Guard, Source
from ..programs import values
from ..programs.executor import operation
from .placeholders import position_of

_SHARED: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg")},
    **{name: EXACT[name] for name in ("min", "max")},
    **{name: lambda a, b, name=name: bool(getattr(operator, name)(a, b)) for name in ir.ops.COMPARISONS},
    **dict.fromkeys(("within", "fit", "vouch"), lambda a, *_: a),
    "abs": lambda a: -a if a < 0 else a,
    "select": lambda test, then, otherwise: then if test else otherwise,
}
"""The same on symbols as on ints of any size."""
_UNBOUNDED: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    **{"shl": operator.lshift, "shr": operator.rshift, "unsigned": ir.U64.wrap, "wrap": ir.I64.wrap},
}
_MOST_TRIPS = 1 << 20
_FAR = 1 << 32
"""A guard with a bound so far away only spares a check for overflow, so it decides no length."""


def is_symbol(number: Any) -> bool:
    return not isinstance(number, int | float) and not hasattr(number, "dtype")


def needed(body: ir.Block, roots: Iterable[ir.Node]) -> set[ir.Node]:
    """The nodes that decide the roots: their operands, the assignments to what they read, and the control."""
    around: dict[ir.Node, ir.Node] = {}
    causes: dict[object, list[ir.Node]] = {}
    for node in ir.walk(body):
        around.update((inner, node) for block in node.blocks for inner in block)
        if isinstance(node, ir.Assign | ir.Leave):
            causes.setdefault(node.var if isinstance(node, ir.Assign) else node.target, []).append(node)
    found, stack = set[ir.Node](), [*roots]
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += causes.get(node.var if isinstance(node, ir.Read) else node, ())
            stack += [around[node]] if node in around else []
            is_followed = node.blocks or isinstance(node, ir.Op | ir.Assign | ir.Check)
            stack += node.args if is_followed else ()
    return found


class Evaluation:
    """Runs the `needed` nodes. What depends on the contents of an array is None."""

    def __init__(self, body: ir.Block, nodes: set[ir.Node], at: Callable[[Source], Any]) -> None:
        self._nodes, self._at = nodes, at
        self._known: dict[object, Any] = {}
        self._block(body)

    def __getitem__(self, value: ir.Value) -> Any:
        if isinstance(value, ir.Const):
            return value.value
        return self._at(value.source) if isinstance(value, ir.Param) else self._known.get(value)

    def _block(self, block: ir.Block) -> tuple[set[ir.Node], bool] | None:
        """If it may end early: the constructs that it may leave, and whether it surely does."""
        for node in filter(self._nodes.__contains__, block):
            args = [self[arg] for arg in node.args] if not isinstance(node, ir.Result) else []
            if isinstance(node, ir.Leave):
                return {node.target}, True
            if node.blocks:
                if left := self._construct(node, args):
                    return left
            elif isinstance(node, ir.Assign):
                self._known[node.var] = args[0]
            elif isinstance(node, ir.Read):
                self._known[node] = self._known.get(node.var)
            elif isinstance(node, ir.Op):
                self._known[node] = _compute(node, args)
            elif isinstance(node, ir.Check) and _are_known(args) and not args[0]:
                values.fail(node.site, args[1:])
        return None

    def _construct(self, node: ir.Node, args: list[Any]) -> tuple[set[ir.Node], bool] | None:
        left: tuple[set[ir.Node], bool] | None = None
        if not (_are_known(args) and isinstance(node, ir.If | ir.Scope | ir.Loop | ir.For)):
            left = set(), False
        elif isinstance(node, ir.If | ir.Scope):
            left = self._block(node.blocks[bool(args) and not args[0]])
        else:
            for trip in range(*map(int, args or [_MOST_TRIPS])):
                self._known[node] = trip
                if left := self._block(node.blocks[0]):
                    break
            left = left or (None if args else (set(), False))
        if left is None or left[1]:
            return None if left and node in left[0] else left
        # Its course is not known, so neither is anything that it assigns.
        summary = ir.summarise([node])
        self._known.update(dict.fromkeys(summary.assigned))
        outer = (summary.left & self._nodes) - set(ir.walk([node]))
        return (outer, False) if outer else None


def _are_known(numbers: list[Any]) -> bool:
    return not any(number is None for number in numbers)


def _compute(node: ir.Op, args: list[Any]) -> Any:
    name = node.op.removeprefix("int_")
    if name == "select" and args[0] is not None:
        return _SHARED[name](*args)
    if not _are_known(args):
        return None
    is_plain = all(value.type in (ir.I64, ir.BOOL) for value in (node, *node.args))
    try:
        if name in _SHARED and is_plain and (node.op != name or any(map(is_symbol, args))):
            return _SHARED[name](*args)
        args = [(float if arg.type.is_float else int)(number) for arg, number in zip(node.args, args)]
        return (_UNBOUNDED[name] if node.op != name else operation(node))(*args)
    except (ZeroDivisionError, OverflowError, ValueError):  # A check follows, or nothing uses it.
        return 0


def symbolic(source: Source, args: tuple[Any, ...], concrete: Callable[[Source], Any]) -> Any:
    """The number at a source, in terms of the symbols among the arguments and their lengths."""
    if (position := position_of(source)) is not None:
        return args[position]
    if source.kind in ("extent", "stride") and (position := position_of(source.parents[0])) is not None:
        spec = args[position]
        if source.kind == "extent":
            return spec.shape[source.key]
        if any(map(is_symbol, inner := spec.shape[source.key[0] + 1 :])):
            return math.prod(inner) * (spec.dtype.itemsize // source.key[1])
    if source.kind != "exact":
        return concrete(source)
    operands = [symbolic(parent, args, concrete) for parent in source.parents]
    if source.key == "int" and is_symbol(operands[0]):
        return operands[0]
    return (_SHARED.get(source.key) or EXACT[source.key])(*operands)


def hold(guard: Guard, args: tuple[Any, ...], concrete: Callable[[Source], Any]) -> None:
    """Put a guard, which is true of the symbols' present values, to their framework."""
    kind, source, expected = guard
    if kind not in ("between", "equals", "is") or source.kind not in ("item", "extent", "exact"):
        return
    number, now = symbolic(source, args, concrete), concrete(source)
    if isinstance(now, int) and is_symbol(number):
        low, high = expected if kind == "between" else (expected.object,) * 2
        tests = [number >= low] * (now - low < _FAR) + [number <= high] * (high - now < _FAR)
        assert all([number == low] if low == high else tests)
