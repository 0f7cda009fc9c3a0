"""A pullback that a program returns. Its code becomes a program of its own, of what the first has stored.

That one's arguments are the cotangents, the stored arrays, and then some integers.
"""

import dataclasses
from typing import Any

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import ARGS, Pinned, Source
from .code import ONE, ZERO, is_deferred, rewritten
from .launches import in_steps


def split(program: ir.Kernel) -> ir.Kernel:
    """Take each `Deferred` branch out of a program, and put it in the next result's template."""
    blocks = [program.body, *(block for node in ir.walk(program.body) for block in node.blocks)]
    for block in blocks:
        for node in [node for node in block if is_deferred(node)]:
            result = next(each for each in block[block.index(node) :] if isinstance(each, ir.Result))
            block[:] = [each for each in block if each not in (node, node.args[0])]
            closer = _Closer(node.blocks[0], program)
            block[block.index(result) : block.index(result)] = closer.before.block
            closer.attach(result)
    return program


class _Closer(ir.Renamer):
    def __init__(self, code: ir.Block, program: ir.Kernel) -> None:
        super().__init__({})
        self.before, self.prologue, self.inside = ir.Builder(), ir.Builder(), set(ir.walk(code))
        (self.pull,) = (node for node in code if isinstance(node, ir.Pull))
        kept, used = set(ir.buffers(program)), ir.buffers(dataclasses.replace(program, body=code))
        self.arrays = [buffer for buffer in used if buffer in kept]
        self.numbers: dict[object, ir.Value] = {}
        liveness = Liveness(code)
        reads = {var: self.before.read(var) for var in liveness.variables(liveness.at_start)}
        # Floats stay on the device, or the first program would wait for them.
        floats = [value for value in (*reads.values(), *ir.free_values(code)) if value.type.is_float]
        floats = floats or [ir.const(ir.F32, 0)]  # Some array must show the backend.
        self.cells = {
            value: ir.Buffer("<stored number>", ir.Space.PRIVATE, value.type, 1) for value in floats
        }
        for value, cell in self.cells.items():
            self.before.emit(ir.Store(cell, ZERO, value))
        self.arrays += self.cells.values()
        self.given = [*self.pull.cotangents, *self.arrays]
        for position, buffer in enumerate(self.given):
            source = ARGS.item(position, f"array {position}")
            length = ir.Param(ir.I64, Source("extent", (source,), 0, f"{source}.extent0"))
            self.buffers[buffer] = ir.Buffer(
                buffer.name,
                ir.Space.GLOBAL,
                buffer.element,
                source=source,
                aligned=buffer.aligned,
                geometry=((length, ONE),),
            )
        for var, read in reads.items():
            self.prologue.assign(var, self.value(read))
        body = rewritten(self, [node for node in code if node is not self.pull])
        in_steps(body, lambda launch: _Bounds(self).kernel(launch.step.kernel))
        self.program = dataclasses.replace(program, body=[*self.prologue.block, *body], distinct=False)

    def value(self, value: ir.Value) -> ir.Value:
        if value not in self.mapped and value not in self.inside and not isinstance(value, ir.Const):
            self.mapped[value] = self._from_outside(value)
        return super().value(value)

    def _from_outside(self, value: ir.Value) -> ir.Value:
        builder = self.prologue
        if value in self.cells:
            return builder.emit(ir.Load(self.buffers[self.cells[value]], ZERO, value.type))
        if isinstance(value, ir.Op) and not any(arg.type.is_float for arg in value.args):
            return builder.apply(value.op, value.type, self.values(value.args))
        key = value.source if isinstance(value, ir.Param) else value
        return builder.cast(ir.Param(ir.I64, self._passed(key, self.before.cast(value, ir.I64))), value.type)

    def _passed(self, key: object, value: ir.Value) -> Source:
        self.numbers.setdefault(key, value)
        position = list(self.numbers).index(key)
        return ARGS.item(len(self.given) + position, f"number {position}")

    def rebased(self, source: Source) -> Source:
        if source.kind == "exact" and source.key != "int":
            return dataclasses.replace(source, parents=tuple(map(self.rebased, source.parents)))
        return source if source.kind == "fixed" else self._passed(source, ir.Param(ir.I64, source))

    def node(self, node: ir.Node) -> ir.Node | None:
        return _rebase(super().node(node), self)

    def attach(self, result: ir.Result) -> None:
        """A template's buffers come before its sources, which so move up."""
        first, slot, count = len(result.buffers), len(result.args), len(self.arrays)
        arrays = "tuple", *(("buffer", first + k) for k in range(count))
        numbers = "tuple", *(("slot", slot + k) for k in range(len(self.numbers)))
        is_done = False

        def visit(part: Any) -> Any:
            nonlocal is_done
            match part:
                case ("buffer", int(k)):
                    return "buffer", k + count * (k >= first)
                case ("pullback", int(level), outline) if level == self.pull.level and not is_done:
                    is_done = True
                    return "pullback", Pinned(ir.Step(self.program)), outline, arrays, numbers
            return tuple(map(visit, part)) if isinstance(part, tuple) else part

        result.template = visit(result.template)
        result.buffers, result.args = (*result.buffers, *self.arrays), (*result.args, *self.numbers.values())


def _rebase(node: ir.Node | None, closer: _Closer) -> ir.Node | None:
    if isinstance(node, ir.Each | ir.Allocate) and node.most:
        node.most = closer.rebased(node.most)
    return node


class _Bounds(ir.Rewriter):
    def __init__(self, closer: _Closer) -> None:
        super().__init__()
        self.closer = closer

    def node(self, node: ir.Node) -> ir.Node | None:
        return _rebase(self.copy(node), self.closer)
