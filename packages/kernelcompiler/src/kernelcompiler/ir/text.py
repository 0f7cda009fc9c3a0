"""The IR as text. Kernels with equal text compile to equal code, so caches can key on it."""

from typing import Any

from .core import Block, Buffer, Kernel, Node, Value, Var
from .nodes import Const, Id, Op, Param
from .sites import Site
from .walk import buffers, params, sites


def to_text(kernel: Kernel) -> str:
    return _Printer(kernel).text()


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.names: dict[Any, str] = {site: f"site{k}" for k, site in enumerate(sites(kernel))}
        self.lines: list[str] = []

    def text(self) -> str:
        kernel = self.kernel
        extents = ", ".join(map(self.name, kernel.extents))
        group = tuple(kernel.group) if kernel.group else None
        self.lines.append(
            f"kernel {kernel.name!r} extents=({extents}) group={group} "
            f"padded={kernel.padded} fastmath={kernel.fastmath}{' distinct' * kernel.distinct}"
        )
        for buffer in buffers(kernel):
            size = f"[{buffer.length}]" if buffer.source is None else "" if buffer.aligned else " unaligned"
            self.lines.append(
                f"  {buffer.space.value} {self.name(buffer)}: {buffer.element}{size} {buffer.name!r}"
            )
        self.lines += (f"  param {self.name(p)}: {p.type} = {p.source}" for p in params(kernel))
        self.block(kernel.body, "  ")
        return "\n".join(self.lines) + "\n"

    def name(self, thing: Node | Var | Buffer | Site) -> str:
        if isinstance(thing, Const):
            negative_nan = (
                thing.value != thing.value and thing.type.dtype.type(thing.value).tobytes()[-1] > 127
            )
            return f"{'-' * negative_nan}{thing.value!r}:{thing.type}"
        if isinstance(thing, Id):
            return f"{thing.kind.value}.{'xyz'[thing.axis]}:{thing.type}"
        if thing not in self.names:
            prefix = {Var: "$", Buffer: "@", Param: "p"}.get(type(thing), "%")
            self.names[thing] = f"{prefix}{len(self.names)}"
        return self.names[thing]

    def block(self, block: Block, indent: str) -> None:
        for node in block:
            self.lines.append(indent + self.head(node))
            for position, nested in enumerate(node.blocks):
                if position and nested:
                    self.lines.append(indent + "else")
                self.block(nested, indent + "  ")

    def head(self, node: Node) -> str:
        words = [] if isinstance(node, Op) else [type(node).__name__.lower()]
        words += [node.op] if hasattr(node, "op") else []
        words += (
            self.name(getattr(node, a)) for a in ("var", "buffer", "site", "target") if hasattr(node, a)
        )
        words.append(", ".join(map(self.name, node.args)))
        text = " ".join(words).rstrip()
        if isinstance(node, Value):
            return f"{self.name(node)}: {node.type} = {text}"
        return f"{self.name(node)} = {text}" if len(node.blocks) == 1 else text
