"""The Python executor. It interprets a plan, or for speed turns its steps into a function's statements."""

import ast
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any, TypeAlias

import kernelinterface as ki

from ...signature import Guard, Source, operations
from ...signature.operations import OPERATIONS
from .lowering import lower
from .plan import ROOTS, LaunchPlan

Arguments: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]
Match: TypeAlias = Callable[[Any, tuple[Any, ...], ki.Geometry], Arguments | None]

MISSES: tuple[type[Exception], ...] = LookupError, AttributeError, ValueError, ArithmeticError
"""A name that has since been deleted is only a miss: compiling again explains it."""

_INTERPRETED_CALLS = 24  # They take about as long as generating the function.
_DEEPEST = 16
_TABLE = inspect.getsource(operations)  # Now, while the file is still what was imported.


class Matcher:
    """Checks launches against guards, and gathers the values of some sources."""

    def __init__(
        self, guards: Iterable[Guard], arrays: Sequence[Source] = (), numbers: Sequence[Source] = ()
    ) -> None:
        self.plan, self._calls = lower(guards, arrays, numbers), 0

    def match(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> Arguments | None:
        """The arrays and the numbers, or None for a miss."""
        plan = self.plan
        self._calls = calls = self._calls + 1
        if calls == _INTERPRETED_CALLS:
            self.match = generate(plan)  # type: ignore[method-assign, assignment]
        if (values := interpret(plan, function, args, geometry)) is None:
            return None
        return tuple(map(values.__getitem__, plan.arrays)), tuple(map(values.__getitem__, plan.numbers))


def interpret(plan: LaunchPlan, *roots: Any) -> list[Any] | None:
    """The value of every register, or None for a miss."""
    values = plan.registers(roots)
    try:
        for register, (op, operands, expects) in enumerate(plan.steps, len(ROOTS)):
            if len(operands) == 2:  # Most are, and this takes half the time.
                values[register] = value = OPERATIONS[op](values[operands[0]], values[operands[1]])
            else:
                values[register] = value = OPERATIONS[op](*map(values.__getitem__, operands))
            if expects is not None and bool(value) is not expects:
                return None
    except MISSES:
        return None
    return values


def generate(plan: LaunchPlan, misses: tuple[type[Exception], ...] = MISSES) -> Match:
    """Constants enter only as globals, so plans that differ in nothing else share the work."""
    constants = dict(enumerate(plan.constants, -len(plan.constants)))
    names = {step.operands[1] for step in plan.steps if step.op == "attribute"}
    code = _code(plan._replace(constants=tuple(c if r in names else None for r, c in constants.items())))
    namespace = {**vars(operations), "misses": misses, **{f"r{r}": c for r, c in constants.items()}}
    return FunctionType(code.replace(), namespace, argdefs=(None,))  # Python specialises code on its globals.


@functools.lru_cache(256)
def _code(plan: LaunchPlan) -> CodeType:
    """A value that is used once is worked out where it is used."""
    trees = plan.registers(map(_variable, ROOTS))
    trees[len(trees) - len(plan.constants) :] = map(_variable, range(-len(plan.constants), 0))
    uses, depths = _uses(plan), Counter[int]()
    miss: list[ast.stmt] = [_node(ast.Return, _node(ast.Constant, None))]
    checks: list[ast.stmt] = [_node(ast.Pass)]
    actions: list[ast.stmt] = []
    for register, (op, operands, expects) in enumerate(plan.steps, len(ROOTS)):
        body = actions if register >= _first_action(plan) else checks
        if expects is None and not uses[register] and body is checks:
            continue
        given = [trees[operand] for operand in operands]
        tree: ast.expr
        if op == "attribute":
            tree = _node(ast.Attribute, given[0], plan.constants[operands[1]], ast.Load())
        else:
            tree = _inline(op, given)
        depth = 1 + max(map(depths.__getitem__, operands), default=0)
        if uses[register] + (expects is not None) > 1 or body is actions or depth > _DEEPEST:
            body.append(_node(ast.Assign, [_node(ast.Name, f"r{register}", ast.Store())], tree))
            tree, depth = _variable(register), 0
        if expects is not None:
            body.append(_node(ast.If, _node(ast.UnaryOp, ast.Not(), tree) if expects else tree, miss, []))
        trees[register], depths[register] = tree, depth
    results = [_inline("tuple", [*map(trees.__getitem__, part)]) for part in (plan.arrays, plan.numbers)]
    results = results if plan.result is None else [trees[plan.result]]
    module: Any = ast.parse("def match(r0, r1, r2): pass")
    handler = _node(ast.ExceptHandler, _node(ast.Name, "misses", ast.Load()), None, miss)
    tests, end = _node(ast.Try, checks, [handler], [], []), _node(ast.Return, _inline("tuple", results))
    module.body[0].body = [tests, *actions, end]
    return next(c for c in compile(module, "<launch plan>", "exec").co_consts if isinstance(c, CodeType))


def _first_action(plan: LaunchPlan) -> int:
    return len(ROOTS) + len(plan.steps) - plan.actions


def _node(cls: type, *fields: Any) -> Any:
    """`ast.fix_missing_locations` would take as long as all the rest."""
    return cls(*fields, lineno=1, col_offset=0)


def _variable(register: int) -> ast.expr:
    return _node(ast.Name, f"r{register}", ast.Load())


def _uses(plan: LaunchPlan) -> Counter[Any]:
    """How often the code names each register. What must be ready before the actions counts double."""
    uses = Counter(2 * (*plan.arrays, *plan.numbers, *[plan.result] * (plan.result is not None)))
    for register, (op, operands, expects) in reversed([*enumerate(plan.steps, len(ROOTS))]):
        if register >= _first_action(plan):
            uses.update(2 * operands)
        elif expects is not None or uses[register]:
            uses.update((*operands, *(operands[position] for position in _repeated(op))))
    return uses


@functools.cache
def _lambdas() -> dict[str, ast.Lambda]:
    tables = (node for node in ast.walk(ast.parse(_TABLE)) if isinstance(node, ast.Dict))
    entries = (entry for table in tables for entry in zip(table.keys, table.values))
    return {ast.literal_eval(key): value for key, value in entries if key and isinstance(value, ast.Lambda)}


@functools.cache
def _repeated(op: str) -> list[int]:
    """The positions of the operands that its lambda names more than once."""
    if (function := _lambdas().get(op)) is None:
        return []
    names = Counter(node.id for node in ast.walk(function.body) if isinstance(node, ast.Name))
    return [position for position, parameter in enumerate(function.args.args) if names[parameter.arg] > 1]


def _inline(op: str, operands: list[Any]) -> Any:
    """The body of an operation's lambda, with these trees for its parameters; or else a call of it."""
    if (function := _lambdas().get(op)) is None:
        return _node(ast.Call, _node(ast.Name, OPERATIONS[op].__name__, ast.Load()), operands, [])
    named = {parameter.arg: operand for parameter, operand in zip(function.args.args, operands)}

    def copy(node: Any) -> Any:
        match node:
            case ast.Name(name) if name in named:
                return named[name]
            case [*nodes, ast.Starred()]:
                return [*copy(nodes), *operands[len(named) :]]
            case [*nodes]:
                return [*map(copy, nodes)]
            case ast.expr():
                return _node(type(node), *[copy(getattr(node, field)) for field in node._fields])
        return node

    return copy(function.body)
