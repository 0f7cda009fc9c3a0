"""Writes a kernel as a Python generator function, which runs one item and yields where it must wait."""

import contextlib
import marshal
import math
from collections.abc import Iterator
from typing import Any

from kernelcompiler import ir

from . import _arithmetic

# Python refuses 20 nested loops, so deeper code goes into a function of its own.
_MAX_INDENT = 16
_YIELDED = ir.Barrier | ir.Count | ir.Fill | ir.SubGroupBarrier | ir.Ballot | ir.Shuffle | ir.Trace
_IDS = {
    ir.IdKind.GLOBAL: "item.id[{}]",
    ir.IdKind.LOCAL: "item.local[{}]",
    ir.IdKind.GROUP: "item.group.id[{}]",
    ir.IdKind.SUB_GROUP: "item.sub_group.id",
    ir.IdKind.LANE: "item.lane",
}


class Script:
    """A kernel in Python. None of the user's text enters it.

    `bind(single, *inputs)` gives the generator function. It takes a number for each `Param` of `inputs`,
    and for each other node a function of the item and the node's args. The generator yields a node, the
    iterations of the loops around it, and its args; it is sent the result.
    """

    def __init__(self, written: tuple[Any, ...]) -> None:
        self.stops, self.text, self.inputs, constants, code = written
        exec(marshal.loads(code), namespace := _arithmetic.FUNCTIONS | constants)
        self.bind = namespace["bind"]


def write(kernel: ir.Kernel) -> tuple[Any, ...]:
    """Plain data, from which a `Script` is made."""
    stops = any(isinstance(node, ir.Trace) and node.stop for node in ir.walk(kernel.body))
    writer = _PythonWriter(stops)
    text = writer.kernel(kernel)
    return stops, text, writer.inputs, writer.namespace, marshal.dumps(compile(text, "<kernel>", "exec"))


class _PythonWriter:
    def __init__(self, traces: bool) -> None:
        self.traces = traces
        self.namespace: dict[str, Any] = {}
        self.inputs: dict[ir.Node, str] = {}
        self.names: dict[object, str] = {}
        self.prologue: list[str] = []
        self.parts: list[list[str]] = []
        self.lines: list[str] = []
        self.indent = 0
        self.targets: list[ir.Node | None] = []
        """One for each Python loop around this point."""
        self.escaped = 0
        """The depth of the outermost target that the innermost loop has been left for."""
        self.counters: list[str] = []

    def kernel(self, kernel: ir.Kernel) -> str:
        self.block(kernel.body)
        body = ["jump = 0", *self.prologue]
        if self.parts:
            shared = ["jump", *self.names.values()]
            body.insert(0, " = ".join([*shared, "None"]))
            for number, part in enumerate(self.parts):
                inner = [f"nonlocal {', '.join(shared)}", *part, "yield from ()"]
                body += [f"def part{number}():", *_indented(inner)]
        run = ["def run(item):", *_indented([*body, *self.lines, "yield from ()"]), "return run"]
        return "\n".join([f"def bind(single, {', '.join(self.inputs.values())}):", *_indented(run), ""])

    def write(self, *lines: str) -> None:
        self.lines += ("    " * self.indent + line for line in lines)

    def constant(self, thing: object) -> str:
        name = f"c{len(self.namespace)}"
        self.namespace[name] = thing
        return name

    def input(self, node: ir.Node) -> str:
        return self.inputs.setdefault(node, f"x{len(self.inputs)}")

    def name(self, thing: object) -> str:
        if isinstance(thing, ir.Const):
            if not math.isfinite(thing.value):
                return self.constant(thing.value)
            return f"({thing.value!r})" if math.copysign(1, thing.value) < 0 else repr(thing.value)
        if isinstance(thing, ir.Param):
            return self.input(thing)
        if thing not in self.names:
            name = self.names[thing] = f"v{len(self.names)}"
            if isinstance(thing, ir.Var):
                self.prologue.append(f"{name} = {_arithmetic.junk(thing.type)}")
            elif isinstance(thing, ir.Id):
                self.prologue.append(f"{name} = {_IDS[thing.kind].format(thing.axis)}")
        return self.names[thing]

    def block(self, block: ir.Block) -> None:
        if self.indent > _MAX_INDENT:
            self.outline(block)
            return
        before = len(self.lines)
        for node in block:
            self.node(node)
        if len(self.lines) == before:
            self.write("pass")

    def outline(self, block: ir.Block) -> None:
        with self.leavable(None):
            outer = self.lines, self.indent
            self.lines, self.indent = [], 0
            self.once(block)
            self.parts.append(self.lines)
            self.lines, self.indent = outer
            self.write(f"yield from part{len(self.parts) - 1}()")

    def nested(self, head: str, block: ir.Block, *tail: str) -> None:
        self.write(head)
        self.indent += 1
        self.block(block)
        self.write(*tail)
        self.indent -= 1

    def once(self, block: ir.Block) -> None:
        self.nested("while True:", block, "break")

    @contextlib.contextmanager
    def leavable(self, target: ir.Node | None) -> Iterator[None]:
        """Surrounds a Python loop. A `break` for a loop further out leaves that one's depth in `jump`."""
        depth, earlier = len(self.targets), self.escaped
        self.targets.append(target)
        self.escaped = depth + 1
        yield
        self.targets.pop()
        if self.escaped <= depth:
            self.write("if jump:", f"    if jump == {depth}: jump = 0", "    break")
        self.escaped = min(self.escaped, earlier)

    def leave(self, target: ir.Node) -> None:
        depth = self.targets.index(target) + 1
        self.escaped = min(self.escaped, depth)
        self.write("break" if depth == len(self.targets) else f"jump = {depth}; break")

    def loop(self, node: ir.Node, head: str) -> None:
        (body,) = node.blocks
        with self.leavable(node):
            if any(inner.effects.convergent for inner in ir.walk(body)):
                counter = self.name((node, "iteration"))
                self.write(f"{counter} = 0")
                self.counters.append(counter)
                self.nested(head, body, f"{counter} += 1")
                self.counters.pop()
            else:
                self.nested(head, body)

    def node(self, node: ir.Node) -> None:
        if isinstance(node, ir.Trace) and not self.traces:
            return
        args = [self.name(arg) for arg in node.args]
        result = self.name(node) if isinstance(node, ir.Value) else ""
        assign = f"{result} = " if result else ""
        match node:
            case ir.Op():
                self.write(*_arithmetic.statements(node, result, args))
            case ir.Read():
                self.write(assign + self.name(node.var))
            case ir.Assign():
                self.write(f"{self.name(node.var)} = {args[0]}")
            case ir.If():
                self.nested(f"if {args[0]}:", node.blocks[0])
                if node.blocks[1]:
                    self.nested("else:", node.blocks[1])
            case ir.Scope():
                with self.leavable(node):
                    self.once(node.blocks[0])
            case ir.Loop():
                self.loop(node, "while True:")
            case ir.For():
                self.loop(node, f"for {result} in range({args[0]}, {args[1]}):")
            case ir.Leave():
                self.leave(node.target)
            case ir.Check():
                self.write(f"if not {args[0]}: {self.call(node, args[1:])}")
            case ir.Index():
                index, length = args[:2]
                self.write(
                    f"{result} = {index} + {length} if {index} < 0 else {index}",
                    f"if not 0 <= {result} < {length}: {self.call(node, args[2:])}",
                )
            case _ if isinstance(node, _YIELDED):
                self.write(f"{assign}yield {self.constant(node)}, {_tuple(self.counters)}, {_tuple(args)}")
            case _:
                self.write(assign + self.call(node, args))

    def call(self, node: ir.Node, args: list[str]) -> str:
        return f"{self.input(node)}({', '.join(['item', *args])})"


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _tuple(names: list[str]) -> str:
    return f"({''.join(name + ', ' for name in names)})"
