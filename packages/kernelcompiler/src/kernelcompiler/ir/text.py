"""The IR as text, which `parse` turns back into an equal kernel.

    kernel 'total' extents=[%n] group=(64, 1, 1) padded=False
      param %n: i64 = args[0].shape[0]
      global @a: f32 geometry=[[%n, 1:i64]] = args[0]
      local @tile: f32 length=64
      var $sum: f32
      %k: i64 = for 0:i64, %n
        %x: f32 = load @a, %k
        %small: bool = lt %x, 0.5:f32
        if %small
          leave %k
        else
          %old: f32 = atomic.add @tile, local.x, %x !1
      check #0, true, %n
    site #0 raises=IndexError message='too long' types=[i64]
    file !0 'total.py'
    position !1 !0 'total' 7 4 20 None

A node is its opcode, then its buffer, variable, site or target, then its args, any other attributes as
`name=value`, and its position. Blocks are indented. The fields of kernels, buffers, variables and sites are
`name=value` too, and are left out where they have their default. Brackets hold the IR's own things, and all
other values are in `signature.notation`.

By hand, more can be left out:

- Positions, the kernel's name, and the site of a check that has no values.
- Sources. The buffers and parameters that have none are the launch's arguments, in order.
- The type of a result or a number, where it is that of the variable, the buffer or the other operands.
"""

import dataclasses
import functools
import inspect
import re
import struct
from collections import Counter, defaultdict
from typing import Any

from ..signature import notation
from .core import Block, Buffer, Kernel, Node, Space, Value, Var
from .fold import const
from .nodes import Const, Id, Op, Param
from .programs import Step
from .sites import Position, Site
from .types import BOOL, I64, Type

SIGILS = {"buffer": "@", "var": "$", "site": "#", "target": "%"}
"""The attributes that go by position, and how their values begin."""
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
"""A user's name of this form is that of its buffer or variable in the text too, with `.1` if it is taken."""
NANS = {"nan": 0x7FF8 << 48, "-nan": 0xFFF8 << 48}
"""Any other is `nan` and its bits as a float64, in hexadecimal."""
_OWN = Node, Buffer, Var, Site, Position, Type


def to_text(kernel: Kernel, printer: notation.Printer | None = None, *, bare: bool = False) -> str:
    """Nothing is lost, unless `bare`: that leaves out what no generated code depends on, for a cache's key.

    Those are positions, users' names, messages, classes of error, and all of a source but its kind.
    """
    return _KernelPrinter(printer or notation.Printer(), bare).text(kernel)


@functools.cache
def defaults(cls: type) -> dict[str, Any]:
    """The values of the attributes that the text can leave out."""
    parameters = inspect.signature(cls).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


class _KernelPrinter:
    def __init__(self, literals: notation.Printer, bare: bool) -> None:
        self.literals, self.bare = literals, bare
        self.names: dict[Any, str] = {}
        self.counts: Counter[str] = Counter()
        self.declarations: defaultdict[type, list[str]] = defaultdict(list)
        self.lines: list[str] = []
        self.unnamed: dict[Node, tuple[int, str]] = {}
        """The line and the indent of each node that gets a name only if another refers to it."""

    def text(self, kernel: Kernel) -> str:
        group = kernel.group and tuple(kernel.group)
        head = ["kernel", *[self.literals.write(kernel.name)] * (not self.bare)]
        head += self.fields(dataclasses.replace(kernel, group=group), "name", "body")  # type: ignore[arg-type]
        self.block(kernel.body, "  ")
        for node in self.unnamed.keys() & self.names.keys():
            at, indent = self.unnamed[node]
            self.lines[at] = f"{indent}{self.names[node]} = {self.lines[at].lstrip()}"
        declared = self.declarations
        inputs = (f"  {line}" for kind in (Param, Buffer, Var) for line in declared[kind])
        tables = *declared[Site], *declared[Position], *declared[Step]
        return "\n".join((*self.literals.definitions, " ".join(head), *inputs, *self.lines, *tables, ""))

    def block(self, block: Block, indent: str) -> None:
        for node in block:
            if isinstance(node, Value):
                self.lines.append(f"{indent}{self.name(node)}: {self.name(node.type)} = {self.node(node)}")
            else:
                self.unnamed[node] = len(self.lines), indent
                self.lines.append(indent + self.node(node))
            for k, nested in enumerate(node.blocks):
                self.lines += [indent + "else"] * (k > 0 and any(node.blocks[k:]))
                self.block(nested, indent + "  ")

    def node(self, node: Node) -> str:
        opcode, operands, rest = node.opcode, [], []
        for name in node.attributes:
            value = getattr(node, name)
            if name == "op" and isinstance(value, str) and NAME.fullmatch(value):
                opcode = value if isinstance(node, Op) else f"{opcode}.{value}"
            elif name in SIGILS and isinstance(value, _OWN):
                operands.append(self.name(value))
            else:
                rest += self.keyword(type(node), name, value)
        operands += map(self.name, node.args)
        if node.position and not self.bare:
            rest.append(self.name(node.position))
        return " ".join((opcode, ", ".join(operands), *rest) if operands else (opcode, *rest))

    def fields(self, thing: Kernel | Buffer | Var | Site, *others: str) -> list[str]:
        """All of them, so that a new one cannot be forgotten, but for the `others` that the caller prints."""
        skipped = (*others, *("name", "position", "message") * self.bare)
        names = (field.name for field in dataclasses.fields(thing) if field.name not in skipped)
        return [word for name in names for word in self.keyword(type(thing), name, getattr(thing, name))]

    def keyword(self, owner: type, name: str, value: Any) -> list[str]:
        default = defaults(owner).get(name, ...)
        return [] if type(value) is type(default) and value == default else [f"{name}={self.value(value)}"]

    def value(self, value: Any) -> str:
        if isinstance(value, _OWN):
            return self.name(value)
        if isinstance(value, Step):  # It is one object, and its kernel is shown in a comment.
            name = self.literals.opaque(value)
            lines = f"{name}: {to_text(value.kernel, bare=self.bare)}".splitlines()
            self.declarations[Step] += (f"# {line}" for line in lines)
            return name
        return f"[{', '.join(map(self.value, value))}]" if _holds_own(value) else self.literals.write(value)

    def name(self, thing: Any) -> str:
        return self.names.get(thing) or self.names.setdefault(thing, self.introduce(thing))

    def introduce(self, thing: Any) -> str:
        """Choose its name, and declare it if it needs that."""
        match thing:
            case Const():
                return _constant(thing)
            case Id():
                return f"{thing.kind.value}.{'xyz'[thing.axis]}{f':{thing.type}' * (thing.type is not I64)}"
            case Param():
                source = self.literals.write(thing.source.kind if self.bare else thing.source)
                words = ["param", f"{(name := self.number('%p'))}: {thing.type} = {source}"]
            case Node():
                return self.number("%")
            case Buffer():
                name, others = self.label("@", thing.name)
                words = [thing.space.value, f"{name}: {thing.element}"]
                words += self.fields(thing, "space", "element", "source", *others)
                if thing.space is Space.GLOBAL and not (self.bare and thing.source):
                    words += "=", self.literals.write(thing.source)
            case Var():
                name, others = self.label("$", thing.name)
                words = ["var", f"{name}: {thing.type}", *self.fields(thing, "type", *others)]
            case Site():
                raises = "RuntimeError" if self.bare and thing.raises else self.value(thing.raises)
                words = ["site", name := self.number("#"), f"raises={raises}", *self.fields(thing, "raises")]
            case Position():
                details = [self.name(thing.file), *map(self.value, thing[1:])]
                words = ["position", name := self.number("!"), *details]
            case str():
                self.declarations[Position].append(f"file {(name := self.number('!'))} {self.value(thing)}")
                return name
            case _:
                return str(thing)
        self.declarations[type(thing)].append(" ".join(words))
        return name

    def number(self, prefix: str) -> str:
        self.counts[prefix] += 1
        return f"{prefix}{self.counts[prefix] - 1}"

    def label(self, sigil: str, name: str) -> tuple[str, list[str]]:
        """With the fields that the label stands for."""
        if self.bare or not NAME.fullmatch(name):
            return self.number(sigil), ["name"] * (not name)
        return self.number(f"{sigil}{name}.").removesuffix(".0"), ["name"]


def _holds_own(value: Any) -> bool:
    return type(value) is tuple and any(isinstance(each, _OWN) or _holds_own(each) for each in value)


def _constant(constant: Const) -> str:
    type, value = constant.type, constant.value
    if type is BOOL:
        return "true" if value else "false"
    if value != value:
        (bits,) = struct.unpack("Q", struct.pack("d", value))
        return next((name for name in NANS if NANS[name] == bits), f"nan{bits:#x}") + f":{type}"
    if type.is_float and const(type, float(short := str(type.dtype.type(value)))).value == value:
        return f"{short}:{type}"
    return f"{value!r}:{type}"
