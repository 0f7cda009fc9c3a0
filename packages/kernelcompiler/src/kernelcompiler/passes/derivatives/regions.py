"""Finding each region, simplifying it by itself, and putting its derivative in its place."""

import dataclasses
from collections.abc import Collection, Iterator

from ... import ir
from ..arrays import fusion
from ..bounds_checks import eliminate_checks
from ..programs import rows, unswitching
from . import budgets, forward
from .code import is_deferred, rewritten, substitute, tidy
from .launches import in_steps
from .level import Level, Setting


def expand_regions(kernel: ir.Kernel, setting: Setting) -> None:
    """In place, the innermost first."""
    while found := next(_ends(kernel.body), None):
        _Region(kernel, *found, setting).expand()


def _ends(block: ir.Block) -> Iterator[tuple[ir.Block, ir.End]]:
    for node in block:
        if isinstance(node, ir.End):
            yield block, node
        for nested in node.blocks:
            yield from _ends(nested)


class _Region:
    def __init__(self, kernel: ir.Kernel, block: ir.Block, end: ir.End, setting: Setting) -> None:
        self.kernel, self.block, self.end, self.setting = kernel, block, end, setting
        last = block.index(end)
        first = max(
            k for k, node in enumerate(block[:last]) if isinstance(node, ir.Begin) and node.level == end.level
        )
        self.begin: ir.Begin = block[first]  # type: ignore[assignment]
        self.before, self.body, self.rest = block[:first], block[first + 1 : last], block[last + 1 :]
        block[first + 1 : last] = []
        others = list(ir.walk(kernel.body))
        self.seen_outside = {buffer for node in others for buffer in node.buffers_used}
        self.read_outside = {node.var for node in others if isinstance(node, ir.Read)}

    def expand(self) -> None:
        reads = self._close()
        level = Level(self.begin, self._simplified(), self.end, self.seen_outside, self.setting)
        if level.is_forward:
            code = forward.push_forward(level)
        else:
            pulls = self._pulls()
            code, backward = budgets.differentiate(level, self._later(pulls))
            for block, pull in pulls:
                pairs = zip((*self.end.outputs, *self.begin.inputs), (*pull.cotangents, *pull.gradients))
                copier = ir.Renamer({level.shadows.given[buffer]: own for buffer, own in pairs})
                position = block.index(pull)
                is_later = any(is_deferred(node) and node.blocks[0] is block for node in ir.walk(self.rest))
                given = ir.Pull(pull.level, pull.cotangents, ())  # It shows which arrays the caller gives.
                block[position : position + 1] = [given] * is_later + rewritten(copier, backward)
        self.block[:] = [*self.before, *code, *reads, *self.rest]

    def _close(self) -> ir.Block:
        """Later code gets the region's values through variables. Gives the code that reads those."""
        inside, builder, values = set(self.body), ir.Builder(), dict[ir.Value, ir.Value]()

        def after(value: ir.Value) -> ir.Value:
            if value in inside and value not in values:
                if isinstance(value, ir.Op) and not any(each.type.is_float for each in (value, *value.args)):
                    values[value] = builder.apply(value.op, value.type, tuple(map(after, value.args)))
                else:
                    self.body.append(ir.Assign(var := ir.Var(value.type), value))
                    self.read_outside.add(var)
                    values[value] = builder.read(var)
            return values.get(value, value)

        for value in ir.free_values(self.rest):
            after(value)
        substitute(self.rest, values)
        return builder.block

    def _simplified(self) -> ir.Block:
        """Fused code has fewer arrays to store."""
        summary, builder = ir.summarise(self.body), ir.Builder(self.body)
        variables = [var for var in summary.assigned if var in self.read_outside]
        used = (buffer for node in ir.walk(self.body) for buffer in node.buffers_used)
        kept = tuple(dict.fromkeys(buffer for buffer in used if buffer in self.seen_outside))
        builder.emit(ir.Result(("none",), tuple(map(builder.read, variables)), kept, ()))
        self.body.insert(0, ir.Result(("none",), (), kept, ()))  # Or each copy of the code would get its own.
        kernel = tidy(dataclasses.replace(self.kernel, body=self.body))
        if not self.setting.extents and (selectors := unswitching.selectors(kernel.body)):
            kernel = tidy(unswitching.unswitch(kernel))
            for var in selectors:
                var.name = unswitching.SETTLED
        facts, capabilities = self.setting[:2]
        in_steps(kernel.body, lambda launch: dataclasses.replace(launch.step.kernel))  # For its constants.

        def fused(kernel: ir.Kernel) -> ir.Kernel:
            return tidy(fusion.fuse(kernel, facts, not capabilities.host_arrays))

        kernel = fused(kernel)
        nests = (node.blocks[0] for node in ir.walk(kernel.body) if isinstance(node, ir.Each))
        if not self.setting.extents and any(isinstance(node, ir.Each) for block in nests for node in block):
            joined = rows.join_rows(fused(tidy(eliminate_checks(kernel, facts, True))), facts)
            if (contracted := rows.contract(joined := tidy(joined), facts)) is not joined:
                kernel = fused(tidy(contracted))

        class Opener(ir.Rewriter):
            def node(self, node: ir.Node) -> ir.Node | None:
                if not isinstance(node, ir.Result):
                    return self.copy(node)
                for var, value in zip(variables, node.args):
                    self.builder.assign(var, self.value(value))
                return None

        return rewritten(Opener(), kernel.body)

    def _pulls(self) -> list[tuple[ir.Block, ir.Pull]]:
        """Up to the next copy of this region, which unrolling may have made."""
        number, found = self.end.level, list[tuple[ir.Block, ir.Pull]]()
        copies = [
            k for k, node in enumerate(self.rest) if isinstance(node, ir.Begin) and node.level == number
        ]
        mine = self.rest[: copies[0]] if copies else self.rest
        for block in (self.rest, *(block for node in ir.walk(mine) for block in node.blocks)):
            nodes = mine if block is self.rest else block
            found += [(block, node) for node in nodes if isinstance(node, ir.Pull) and node.level == number]
        return found

    def _later(self, pulls: list[tuple[ir.Block, ir.Pull]]) -> Collection[ir.Buffer]:
        """The buffers that may change before a backward sweep."""
        nodes = {pull for _, pull in pulls}
        count = max(
            (k + 1 for k, node in enumerate(self.rest) if not nodes.isdisjoint(ir.walk([node]))), default=0
        )
        summary, everything = (
            ir.summarise(self.rest[:count]),
            ir.buffers(dataclasses.replace(self.kernel, body=[*self.body])),
        )
        later = set(summary.written)
        if any(map(is_deferred, ir.walk(self.rest[:count]))):
            later.update(
                b
                for node in ir.walk(self.rest)
                for b in (*node.buffers_written, *node.buffers_used * isinstance(node, ir.Result))
            )
            later.update(buffer for buffer in everything if buffer.source)
        if summary.effects.synchronises or any(buffer.source for buffer in later):  # Arrays may overlap.
            later.update(buffer for buffer in everything if buffer.space is not ir.Space.PRIVATE)
        return later
