"""What can be told of a function from its syntax alone: its variables, their lifetimes, its totals."""

import ast
import functools
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from ..recovery.syntax import all_nodes, children

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda
LoopNode: TypeAlias = ast.For | ast.While

_CLOSURES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)
_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr)
_CLOSED = (ast.Name, ast.Constant, ast.FunctionDef, ast.Lambda, ast.ClassDef)


class Definition:
    def __init__(self, node: FunctionNode, file: str) -> None:
        self.node, self.file = node, file
        self.name: str = getattr(node, "name", "<lambda>")
        arguments = node.args
        self.positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
        self.keyword_only = [argument.arg for argument in arguments.kwonlyargs]
        self.variadic = arguments.vararg.arg if arguments.vararg else None
        self.other_keywords = arguments.kwarg.arg if arguments.kwarg else None
        if isinstance(node, ast.Lambda):
            self.body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        else:
            self.body = node.body

        self._nodes = own_nodes(self.body)
        self.globals = {name for n in self._nodes if isinstance(n, ast.Global) for name in n.names}
        outer = {name for n in self._nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        parameters = {
            *self.positional,
            *self.keyword_only,
            *filter(None, [self.variadic, self.other_keywords]),
        }
        self.names = frozenset(parameters | _stored(self._nodes)) - outer - self.globals
        closures = [n for n in self._nodes if isinstance(n, _CLOSURES)]
        self.cells = self.names & {n.id for c in closures for n in all_nodes(c) if isinstance(n, ast.Name)}
        """The variables that an inner function or generator may use at any later time."""
        if any(isinstance(n, ast.Name) and n.id == "super" for n in self._nodes):
            self.cells |= frozenset(self.positional[:1])
        self.returns_early = any(isinstance(n, ast.Return) and n is not self.body[-1] for n in self._nodes)
        self._inner: dict[FunctionNode, Definition] = {}

    def inner(self, node: FunctionNode) -> "Definition":
        if node not in self._inner:
            self._inner[node] = Definition(node, self.file)
        return self._inner[node]

    @functools.cached_property
    def liveness(self) -> "LiveNames":
        return LiveNames(self.body)

    @functools.cached_property
    def totals(self) -> dict[ast.AST, int]:
        """The sums that add to a variable which is otherwise only set or divided, and its side in each."""
        sums: dict[str, dict[ast.AST, int]] = {}
        other: set[str] = set()
        for node in self._nodes:
            for name, value in _updates(node) if isinstance(node, _ASSIGNMENTS) else ():
                found = _additions(name, value)
                if found:
                    sums.setdefault(name, {}).update(found)
                elif not isinstance(getattr(value, "op", None), ast.Div | ast.FloorDiv):
                    other.add(name)
        return {node: side for name in sums.keys() - other for node, side in sums[name].items()}


def own_nodes(roots: Iterable[ast.AST]) -> list[ast.AST]:
    """All nodes, but for the insides of nested functions and the targets of comprehensions."""
    stack, found = list(roots), []
    while stack:
        found.append(node := stack.pop())
        if isinstance(node, ast.comprehension):
            stack += (node.iter, *node.ifs)
        elif not isinstance(node, _CLOSED):
            stack += children(node)
    return found


def _stored(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchAs | ast.MatchStar) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.MatchMapping) and node.rest:
            names.add(node.rest)
    return names


@functools.lru_cache(1024)
def stored_names(*roots: ast.AST) -> frozenset[str]:
    return frozenset(_stored(own_nodes(roots)))


def loaded_names(*roots: ast.AST) -> set[str]:
    return {n.id for n in all_nodes(*roots) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)}


def _free_names(root: ast.AST) -> set[str]:
    """As `loaded_names`, but for a comprehension's own variables."""
    stack, found = [root], set[str]()
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                found.add(node.id)
        elif isinstance(node, (ast.ListComp, ast.GeneratorExp)):
            inside = set[str]().union(*map(_free_names, children(node)))
            found |= inside - stored_names(*(clause.target for clause in node.generators))
            stack.append(node.generators[0].iter)
        else:
            stack += children(node)
    return found


def jumps(loop: LoopNode, kind: type[ast.stmt]) -> bool:
    """Whether the loop has a `break`, or a `continue`, of its own."""
    stack = list(loop.body)
    while stack:
        node = stack.pop()
        if isinstance(node, kind):
            return True
        if isinstance(node, ast.If | ast.For | ast.While):
            stack += node.orelse + (node.body if isinstance(node, ast.If) else [])
        elif isinstance(node, ast.Match):
            stack += (statement for case in node.cases for statement in case.body)
    return False


def _updates(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The variables that `node` assigns from their own values, and the expression."""
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield node.target.id, node
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
        targets = getattr(node, "targets", None) or [node.target]  # type: ignore[union-attr]
        stored = stored_names(*targets)
        for name in stored and stored & loaded_names(node.value):
            yield name, node.value


def _additions(name: str, node: ast.AST) -> dict[ast.AST, int]:
    """The chain of `+` and `-` from `node` down to the variable, or nothing if it is no such chain."""
    if not isinstance(getattr(node, "op", None), ast.Add | ast.Sub):
        return {}
    users: set[ast.AST] = set()
    for part in reversed(all_nodes(node)):  # Inner ones first.
        is_load = isinstance(part, ast.Name) and part.id == name and not isinstance(part.ctx, ast.Store)
        if is_load or not users.isdisjoint(children(part)):
            users.add(part)
    chain: dict[ast.AST, int] = {}
    while isinstance(node, ast.AugAssign | ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        sides = (node.target, node.value) if isinstance(node, ast.AugAssign) else (node.left, node.right)
        uses = [isinstance(node, ast.AugAssign) or sides[0] in users, sides[1] in users]
        if all(uses) or (uses[1] and isinstance(node.op, ast.Sub)):
            return {}
        chain[node] = uses.index(True)
        node = sides[uses.index(True)]
    return chain if isinstance(node, ast.Name) else {}


class LiveNames:
    """Which variables may still be read after each compound statement, and at the head of each loop."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, frozenset[str]] = {}
        self.head: dict[ast.stmt, frozenset[str]] = {}
        self._exposed: dict[ast.stmt, set[str]] = {}
        self._loaded = functools.cache(_free_names)
        self._block(body, set(), (frozenset(), frozenset()))

    def _block(self, body: list[ast.stmt], live: set[str], jumps: tuple[frozenset[str], ...]) -> set[str]:
        for node in reversed(body):
            if isinstance(node, ast.If):
                self.after[node] = frozenset(live)
                live = self._block(node.body, set(live), jumps) | self._block(node.orelse, live, jumps)
                live |= self._loaded(node.test)
            elif isinstance(node, ast.For | ast.While):
                live = self._loop(node, live, jumps)
            elif isinstance(node, ast.Match):
                live = self._match(node, live, jumps)
            elif isinstance(node, ast.Break | ast.Continue):
                live = set(jumps[isinstance(node, ast.Continue)])
            else:
                if isinstance(node, ast.Assign):
                    live -= stored_names(*node.targets)
                elif isinstance(node, ast.AugAssign):
                    live |= stored_names(node.target)
                live |= self._loaded(node)
        return live

    def _match(self, node: ast.Match, live: set[str], jumps: tuple[frozenset[str], ...]) -> set[str]:
        after = self.after[node] = frozenset(live)
        for case in reversed(node.cases):
            inside = self._block(case.body, set(after), jumps)
            inside |= self._loaded(case.guard) if case.guard else set()
            live |= inside - stored_names(case.pattern) | self._loaded(case.pattern)
        return live | self._loaded(node.subject)

    def _loop(self, node: LoopNode, live: set[str], outer: tuple[frozenset[str], ...]) -> set[str]:
        after = self.after[node] = frozenset(live)
        if node not in self._exposed:
            exposed = self._block(node.body, set(), (frozenset(), frozenset()))
            if isinstance(node, ast.For):
                self._exposed[node] = exposed - stored_names(node.target) | loaded_names(node.target)
            else:
                self._exposed[node] = exposed | self._loaded(node.test)
        head = self.head[node] = after | self._exposed[node] | self._block(node.orelse, live, outer)
        self._block(node.body, set(head), (after, head))
        return set(head) | (self._loaded(node.iter) if isinstance(node, ast.For) else set())
