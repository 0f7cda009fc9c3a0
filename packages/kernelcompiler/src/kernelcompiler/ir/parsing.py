"""Reading the form that `text` describes. Nothing in it is ever run as Python."""

import inspect
import re
import struct
from collections.abc import Container
from typing import Any, TypeVar

from kernelinterface import Dim3

from ..signature import ARGS, Source, notation
from . import ops
from .builder import Builder
from .core import NODES, Block, Buffer, Kernel, Node, Space, Value, Var
from .fold import FALSE, TRUE, const, unbounded
from .nodes import Const, Id, IdKind, Op, Param
from .sites import Position, Site
from .text import NAME, NANS, SIGILS, defaults
from .types import BOOL, I64, Type
from .validate import InternalError, Rules

_T = TypeVar("_T")
_TYPES = {str(type): type for type in Type}
_ID_KINDS = {kind.value: kind for kind in IdKind}
# In the order in which they can refer to each other.
_DECLARATIONS = ("file", "position", "param", "global", "local", "private", "var", "site")
_NESTS = re.compile(r"""['"(\[{]|#(?!\S)""")
_PIECE = re.compile(r"""#(?!\S).*|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\s,]+|[^\s,'"()\[\]{}]+|.""")


class ParseError(ValueError):
    """The text is not that of a valid kernel."""


def parse(text: str, parser: notation.Parser | None = None, *, validate: bool = True) -> Kernel:
    """The kernel that `to_text` has printed, or that was written by hand. `ParseError` names the line."""
    reader = _KernelParser(parser or notation.Parser(), text.split("\n"))
    try:
        return reader.kernel(validate)
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError) as error:
        raise ParseError(f"line {reader.at + 1}: {error}\n    {reader.lines[reader.at].strip()}") from error


def _words(text: str) -> list[str]:
    """Split at the spaces and commas that are outside quotes and brackets, and drop a comment."""
    if not _NESTS.search(text):
        return text.replace(",", " ").split()
    words, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece in "'\"" or depth < 0:
            raise ValueError(f"unmatched {piece}")
        if not depth and (piece[0].isspace() or piece[0] == ","):
            words.append("")
        elif piece[:2].rstrip() != "#":
            words[-1] += piece
    if depth:
        raise ValueError("a bracket is not closed")
    return [word for word in words if word]


class _KernelParser:
    def __init__(self, literals: notation.Parser, lines: list[str]) -> None:
        self.literals, self.lines, self.at = literals, lines, 0
        self.known: dict[str, Any] = {"true": TRUE, "false": FALSE, **_TYPES}
        """What each word stands for: names, and the constants and literals met so far."""
        self.arguments: list[int] = []
        """The lines that declare an input, and give no source."""
        self.line_of: dict[Node, int] = {}
        self.keywords: list[tuple[Node, list[str]]] = []
        """They are read last, since they may name a later node."""

    def kernel(self, validate: bool) -> Kernel:
        declarations, code = [], []
        for at, line in enumerate(self.lines):
            self.at = at
            stripped = line.lstrip()
            first = stripped.partition(" ")[0]
            if first in _DECLARATIONS:
                declarations.append((_DECLARATIONS.index(first), at, words := _words(stripped)))
                self.arguments += [at] * (first in ("param", "global") and "=" not in words)
            elif notation.DEFINITION.match(stripped):
                self.literals.define(stripped.rstrip())
            elif stripped and first[0] != "#":
                code.append((at, len(line) - len(stripped), stripped))
        for _, self.at, words in sorted(declarations):
            self.declare(*words)
        self.at = head = code[0][0] if code else 0
        kernel = self.head(_words(self.lines[head]))
        self.body(kernel.body, code[1:])
        for node, words in self.keywords:
            self.at = self.line_of[node]
            self.set_attributes(node, self.fields(words, type(node), node.attributes))
        if validate:
            self.validate(Rules(kernel, unbounded=True), head)
        return kernel

    def validate(self, rules: Rules, head: int) -> None:
        try:
            rules.run()
        except InternalError as error:
            raise ValueError(error.rule) from None
        finally:
            self.at = self.line_of.get(rules.node, head)

    # Words

    def value(self, word: str) -> Any:
        if word not in self.known:
            self.known[word] = self.new_value(word)
        return self.known[word]

    def new_value(self, word: str) -> Any:
        if word[:1] in "%@$#!":
            raise ValueError(f"{word} is not defined" if word else "a value is missing")
        if word.isdecimal():  # Most are, and this is far quicker than the general way.
            return int(word)
        if word[0] == "[" and word[-1] == "]":
            return tuple(map(self.value, _words(word[1:-1])))
        text, _, type = word.partition(":")
        kind, _, axis = text.partition(".")
        if kind in _ID_KINDS and axis in ("x", "y", "z"):
            return Id(_ID_KINDS[kind], "xyz".index(axis), _type(type or "i64"))
        return _constant(text, _type(type)) if type and not _NESTS.search(word) else self.literals.read(word)

    def fields(self, words: list[str], owner: Any, known: Container[str]) -> dict[str, Any]:
        found = {}
        for name, equals, word in (each.partition("=") for each in words):
            if not equals or name not in known:
                raise ValueError(f"{owner.__name__} has no `{name}`" if equals else f"unexpected `{name}`")
            found[name] = self.value(word)
            usual = type(defaults(owner).get(name))
            if usual in (bool, int) and type(found[name]) is not usual:
                raise ValueError(f"`{name}` must be of type {usual.__name__}")
        return found

    def make(self, cls: type[_T], words: list[str], **given: Any) -> _T:
        """A dataclass, whose other fields are in `words`."""
        return cls(**given | self.fields(words, cls, inspect.get_annotations(cls)))

    def define(self, name: str, sigil: str, thing: object) -> None:
        if name[0] != sigil:
            raise ValueError(f"expected a name that starts with {sigil}, not {name}")
        if self.known.setdefault(name, thing) is not thing:
            raise ValueError(f"{name} is already defined")

    # Declarations

    def head(self, words: list[str]) -> Kernel:
        if words[:1] != ["kernel"]:
            raise ValueError("expected `kernel`")
        name = self.value(words.pop(1)) if words[1:] and words[1][0] in "'\"" else ""
        kernel = self.make(Kernel, words[1:], name=name, body=[])
        kernel.extents = tuple(map(_leaf, kernel.extents))
        kernel.group = None if kernel.group is None else Dim3(*kernel.group, *[1] * (3 - len(kernel.group)))
        return kernel

    def declare(self, kind: str, name: str = "", *rest: str) -> None:
        words = list(rest)
        if not words:
            raise ValueError(f"the declaration of this {kind} is incomplete")
        if kind in ("file", "position"):
            values = [*map(self.value, words)]
            return self.define(name, "!", values[0] if kind == "file" else Position(*values))
        if kind == "site":
            return self.define(name, "#", self.make(Site, words))
        name, type = name.removesuffix(":"), _type(words.pop(0))
        label = match[0] if (match := NAME.match(name, 1)) else ""
        if kind == "var":
            return self.define(name, "$", self.make(Var, words, type=type, name=label))
        source: Any = self.source(words, label, kind == "global") if kind in ("param", "global") else None
        if kind == "param":
            return self.define(name, "%", self.make(Param, words, type=type, source=source))
        buffer = self.make(Buffer, words, name=label, space=Space(kind), element=type, source=source)
        buffer.geometry = tuple((_leaf(extent), _leaf(stride)) for extent, stride in buffer.geometry)
        self.define(name, "@", buffer)

    def source(self, words: list[str], label: str, is_optional: bool) -> Any:
        """Take it from the end of `words`."""
        if "=" not in words:
            return ARGS.item(self.arguments.index(self.at), label)
        at = words.index("=")
        source, words[at:] = self.literals.read(" ".join(words[at + 1 :])), []
        if not (isinstance(source, Source | str) or (is_optional and source is None)):
            raise ValueError("expected a source after =")
        return Source(source) if isinstance(source, str) else source  # type: ignore[arg-type]

    # Code

    def body(self, body: Block, code: list[tuple[int, int, str]]) -> None:
        stack = [(code[0][1] if code else 0, body)]
        """The indent of each open block."""
        arms: dict[Node, int] = {}
        for self.at, indent, line in code:
            if indent > stack[-1][0] and (last := stack[-1][1][-1]).blocks:
                stack.append((indent, last.blocks[arms.get(last, 0)]))
            while indent < stack[-1][0] and len(stack) > 1:
                stack.pop()
            if indent != stack[-1][0]:
                raise ValueError("its indent is that of no open block")
            block, words = stack[-1][1], _words(line)
            if words != ["else"]:
                block.append(node := self.node(words))
                self.line_of[node] = self.at
            elif block and arms.get(block[-1], 0) + 1 < len(block[-1].blocks):
                arms[block[-1]] = arms.get(block[-1], 0) + 1
            else:
                raise ValueError("`else` must follow a node that has a further block")

    def node(self, words: list[str]) -> Node:
        name = type = ""
        if "=" in words[1:3]:
            name, _, type = "".join(words[: (at := words.index("="))]).partition(":")
            del words[: at + 1]
        opcode, _, op = (words.pop(0) if words else "").partition(".")
        if opcode in ops.ARITY or opcode in ops.UNBOUNDED:
            opcode, op = Op.opcode, opcode + op
        if opcode not in NODES:
            raise ValueError(f"unknown node `{opcode}`")
        node: Any = object.__new__(cls := NODES[opcode])
        node.position = self.value(words.pop()) if words and words[-1][0] == "!" else None
        if not isinstance(node.position, Position | None):
            raise ValueError("expected a position, not a file")
        node.blocks = tuple([[] for _ in range(cls.block_count)])
        keywords = [f"op={op!r}"] if op and cls is not Op else []
        while words and "=" in words[-1]:
            keywords.append(words.pop())
        for attribute in cls.attributes:
            if words and words[0][0] == SIGILS.get(attribute):
                setattr(node, attribute, self.value(words.pop(0)))
        if cls is Op:
            node.op = op
        if keywords or cls is not Op:
            self.keywords.append((node, keywords))
        self.operands(node, words, _type(type) if type else None)
        if name:
            self.define(name, "%", node)
        return node

    def operands(self, node: Any, words: list[str], type: Type | None) -> None:
        """Set its args and its type."""
        args = [self.known.get(word) or self.operand(word) for word in words]
        usual: Any = None
        if not all(isinstance(arg, Value) for arg in args) or (type is None and isinstance(node, Value)):
            typed = [arg.type for arg in args if isinstance(arg, Value) and arg.type is not BOOL]
            usual = node.var.type if hasattr(node, "var") else typed[-1] if typed else type or I64
            usual = node.buffer.element if hasattr(node, "buffer") else usual
            for k, (arg, word) in enumerate(zip(args, words)):
                if not isinstance(arg, Value):
                    args[k] = _constant(word, I64 if hasattr(node, "buffer") and not k else usual)
        node.args = tuple(args)
        if isinstance(node, Value):
            if type is None and isinstance(node, Op) and args:
                usual = Builder().op(node.op, *args).type
            node.type = type or usual
        elif type:
            raise ValueError(f"`{node.opcode}` has no result")

    def operand(self, word: str) -> Any:
        """None for a number with no type."""
        is_typed = word[0] in "%@$#!" or ":" in word or word[-2:] in (".x", ".y", ".z")
        return self.value(word) if is_typed else None

    def set_attributes(self, node: Node, given: dict[str, Any]) -> None:
        usual = defaults(node.__class__)  # type: ignore[arg-type]
        for name in node.attributes:
            if name in given:
                setattr(node, name, given[name])
            elif hasattr(node, name):
                continue
            elif name in usual:
                setattr(node, name, usual[name])
            elif name == "site":
                setattr(node, name, Site(AssertionError))
            else:
                raise ValueError(f"`{node.opcode}` needs its `{name}`")


def _type(word: str) -> Type:
    if word not in _TYPES:
        raise ValueError(f"expected a type, not `{word}`")
    return _TYPES[word]


def _leaf(value: Value | int) -> Value:
    return value if isinstance(value, Value) else _constant(str(value), I64)


def _constant(text: str, type: Type) -> Const:
    try:
        if type.is_float and (text in NANS or text.startswith("nan0x")):
            return const(type, *struct.unpack("d", struct.pack("Q", NANS.get(text) or int(text[3:], 0))))
        if type.is_float:
            return const(type, float(text))
        number = int(text, 0)
    except (ValueError, struct.error):
        raise ValueError(f"expected an operand of type {type}, not `{text}`") from None
    if type is not I64 and not type.min <= number <= type.max:
        raise ValueError(f"{text} does not fit in {type}")
    return unbounded(number) if type is I64 else const(type, number)
