"""Returns, in a kernel that is to be reversed. An item that has returned must be back for its own part.

So it only sets a flag. If collectives follow, it goes on to them with its group, and does nothing between.
"""

import itertools

from ... import ir
from .canonical import exit_of, structured
from .code import ACCESSES, accessed_type, rewritten
from .launches import Opened


def without_returns(opened: Opened) -> Opened:
    """Those before anything that has a derivative stay, since their items have no part."""
    count = len([*itertools.takewhile(lambda node: not _may_matter(node), opened.body)])
    head, rest = opened.body[:count], opened.body[count:]
    nodes = list(ir.walk(rest))
    if not any(isinstance(node, ir.Return) for node in nodes):
        return opened
    first = next(node for node in rest if ir.summarise([node]).effects.returns)
    is_followed = ir.summarise(rest[rest.index(first) :]).effects.convergent
    item = ir.Scope([])
    item.blocks[0].extend(rewritten(_Leaver(item), rest))
    rest = structured([item])
    if not is_followed:
        return opened._replace(body=[*head, *rest])
    for buffer in opened.own:
        buffer.is_roll = False
    keeper = _Keeper(rest)
    keeper.run(rest, ir.TRUE)
    return opened._replace(body=[*head, *keeper.builder.block])


def _may_matter(top: ir.Node) -> bool:
    for node in ir.walk([top]):
        is_write = isinstance(node, ACCESSES) and node.effects.writes and accessed_type(node).is_float
        if is_write or isinstance(node, ir.Shuffle | ir.Fill):
            return True
    return False


class _Leaver(ir.Rewriter):
    def __init__(self, item: ir.Scope) -> None:
        super().__init__()
        self.item = item

    def node(self, node: ir.Node) -> ir.Node | None:
        return self.builder.emit(ir.Leave(self.item)) if isinstance(node, ir.Return) else self.copy(node)


class _Keeper(ir.Rewriter):
    """A construct with collectives runs if any item would run it, and its other code only in those."""

    def __init__(self, body: ir.Block) -> None:
        super().__init__()
        self.summaries = ir.Summaries()
        self.users: dict[ir.Value, list[ir.Node]] = {}
        for node in ir.walk(body):
            for arg in node.args:
                self.users.setdefault(arg, []).append(node)

    def run(self, block: ir.Block, is_live: ir.Value) -> None:
        for meets, group in itertools.groupby(
            block, lambda n: self.summaries.of_nodes([n]).effects.convergent
        ):
            if not meets:
                self._alone([*group], is_live)
                continue
            for node in group:
                self.builder.position = node.position
                self._together(node, is_live)

    def _alone(self, nodes: ir.Block, is_live: ir.Value) -> None:
        builder = self.builder
        while nodes and (
            nodes[0].effects.in_registers and not isinstance(nodes[0], ir.Assign) or is_live is ir.TRUE
        ):
            self.block([nodes.pop(0)])
        inside = set(ir.walk(nodes))
        lasting = {n: ir.Var(n.type) for n in nodes if not inside.issuperset(self.users.get(n, ()))}  # type: ignore[attr-defined, call-overload]
        for var in lasting.values():
            builder.assign(var, 0)
        with builder.when(is_live):
            self.block(nodes)
            for node, var in lasting.items():
                builder.assign(var, self.value(node))  # type: ignore[arg-type]
        self.mapped.update({node: builder.read(var) for node, var in lasting.items()})

    def _together(self, node: ir.Node, is_live: ir.Value) -> None:
        builder, args = self.builder, self.values(node.args)
        if isinstance(node, ir.Count | ir.Ballot):
            args = (builder.op("and", args[0], is_live),)
        if not node.blocks:
            self.mapped[node] = self.copy(node, args)
        elif isinstance(node, ir.If):
            for block, test in zip(node.blocks, (args[0], builder.op("not", args[0]))):
                mine = builder.op("and", is_live, test)
                if not self.summaries.of_nodes(block).effects.convergent:
                    self._alone([*block], mine)
                    continue
                with builder.when(self._vote(node, mine)):
                    self.run(block, mine)
        else:
            self._loop(node, args, is_live)

    def _vote(self, node: ir.Node, test: ir.Value) -> ir.Value:
        kind = ir.Count if self.summaries.of(node).effects.waits_for_group else ir.Ballot
        return self.builder.op("ne", self.builder.emit(kind(test)), 0)

    def _loop(self, node: ir.Node, ends: tuple[ir.Value, ...], is_live: ir.Value) -> None:
        builder, goes_on, exit = self.builder, ir.Var(ir.BOOL, "goes_on"), exit_of(node)
        counter = ir.Var(getattr(node, "type", ir.I64), "count")
        builder.assign(counter, ends[0] if ends else 0)
        builder.assign(goes_on, builder.op("and", is_live, builder.op("lt", *ends)) if ends else is_live)
        with builder.inside((loop := builder.emit(ir.Loop([]))).blocks[0]):
            self.mapped[node], mine = builder.read(counter), builder.read(goes_on)
            body = [each for each in node.blocks[0] if each is not exit]
            with builder.when(self._vote(node, mine)):
                self.run(body, mine)
                following = builder.op("add", self.mapped[node], 1)
                more = builder.op("and", mine, builder.op("lt", following, ends[1])) if ends else mine
                builder.assign(counter, following)
                builder.assign(
                    goes_on,
                    builder.op("and", more, builder.op("not", self.value(exit.args[0]))) if exit else more,
                )
            with builder.when(builder.op("not", self._vote(node, builder.read(goes_on)))):
                builder.emit(ir.Leave(loop))
