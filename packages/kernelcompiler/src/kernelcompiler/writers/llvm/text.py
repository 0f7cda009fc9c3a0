"""Modules, functions and typed operands. Text is many times quicker to make than `llvmlite.ir` objects."""

import contextlib
import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ... import ir

if TYPE_CHECKING:
    from .routines import Routines

_NAMES = {type: f"i{type.bits}" for type in ir.Type} | {ir.F32: "float", ir.F64: "double"}


def type_name(type: ir.Type, lanes: int = 0) -> str:
    """LLVM's spelling. Here and below, 0 lanes means a scalar."""
    return f"<{lanes} x {_NAMES[type]}>" if lanes else _NAMES[type]


def suffix(type: ir.Type, lanes: int = 0) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    return f"{f'v{lanes}' if lanes else ''}{'f' if type.is_float else 'i'}{type.bits}"


class Operand(NamedTuple):
    """A register or a constant. It formats with its type, as in `<8 x float> %v3`."""

    type: ir.Type
    lanes: int
    text: str
    number: ir.Number | None = None
    """The value of a constant, if it is the same in every lane."""

    @property
    def type_name(self) -> str:
        return type_name(self.type, self.lanes)

    def __str__(self) -> str:
        return f"{type_name(self.type, self.lanes)} {self.text}"


def _literal(type: ir.Type, number: ir.Number) -> str:
    if type is ir.BOOL:
        return "true" if number else "false"
    if not type.is_float:
        return str(type.signed.wrap(int(number)))
    # A float is written as the double that holds it exactly.
    return "0x" + struct.pack(">d", ir.const(type, number).value).hex()


def constant(type: ir.Type, number: ir.Number, lanes: int = 0) -> Operand:
    """The same number in every lane. Integers wrap."""
    return _integer(type, type.wrap(int(number)), lanes) if type.is_int else _constant(type, number, lanes)


def _constant(type: ir.Type, number: ir.Number, lanes: int) -> Operand:
    text = _literal(type, number)
    return Operand(type, lanes, f"splat ({_NAMES[type]} {text})" if lanes else text, number)


_integer = functools.lru_cache(1024)(_constant)  # Not for floats, since -0.0 equals 0.0.


def vector_of(type: ir.Type, numbers: Sequence[ir.Number]) -> Operand:
    """A constant with one number for each lane."""
    name = _NAMES[type]
    return Operand(type, len(numbers), f"<{', '.join(f'{name} {_literal(type, n)}' for n in numbers)}>")


class Module:
    """Functions, and the declarations that they need."""

    def __init__(self, *header: str) -> None:
        self.lines = list(header)
        """Anything at the top level: the target, globals, attributes, metadata."""
        self.declarations: dict[str, str] = {}
        self.functions: list[Function] = []
        self.routines: Routines | None = None

    def function(self, head: str) -> "Function":
        """Start a function. `head` is what stands between `define` and the brace."""
        self.functions.append(Function(self, head))
        return self.functions[-1]

    def __str__(self) -> str:
        return "\n".join((*self.lines, *self.declarations.values(), *map(str, self.functions), ""))


class Function:
    """Appends instructions to the block called `label`.

    It names registers `%vN` and blocks `NAME.N`. Code after a terminator goes into an unreachable block.
    """

    def __init__(self, module: Module, head: str) -> None:
        self.module, self.head = module, head
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.label = "entry"
        self.terminated = False
        self._count = 0

    def __str__(self) -> str:
        end = () if self.terminated else ("unreachable",)
        lines = (line if line[-1] == ":" else "  " + line for line in (*self.slots, *self.lines, *end))
        return "\n".join((f"\ndefine {self.head} {{", "entry:", *lines, "}"))

    # Instructions

    def emit(self, instruction: str) -> None:
        if self.terminated:
            self.start(self.new_label("dead"))
        self.lines.append(instruction)

    def new_register(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def assign(self, instruction: str) -> str:
        """Emit an instruction, and name its result."""
        name = self.new_register()
        self.emit(f"{name} = {instruction}")
        return name

    def compute(self, instruction: str) -> str:
        """`assign` for a pure instruction, whose result follows from its operands. It may be shared."""
        return self.assign(instruction)

    def value(self, type: ir.Type, lanes: int, instruction: str) -> Operand:
        """`compute` for a result that has an IR type."""
        return Operand(type, lanes, self.compute(instruction))

    def call(self, returns: str, name: str, *args: Operand | str, flags: str = "", pure: bool = False) -> str:
        """Call an external function, declaring it. A str argument is "TYPE [ATTRIBUTES] VALUE"."""
        if name not in self.module.declarations:
            types = ", ".join(a.rpartition(" ")[0] if isinstance(a, str) else a.type_name for a in args)
            self.module.declarations[name] = f"declare {returns} @{name}({types})"
        instruction = f"call {flags}{returns} @{name}({', '.join(map(str, args))})"
        if returns != "void":
            return self.compute(instruction) if pure else self.assign(instruction)
        self.emit(instruction)
        return ""

    def intrinsic(self, name: str, *args: Operand, flags: str = "") -> Operand:
        """Call `llvm.NAME`, which is pure, and whose result has the type of its first argument."""
        type, lanes = args[0][:2]
        full_name = f"llvm.{name}.{suffix(type, lanes)}"
        return Operand(type, lanes, self.call(args[0].type_name, full_name, *args, flags=flags, pure=True))

    # Memory

    def slot(self, type_name: str, alignment: int = 0) -> str:
        """Stack memory, allocated on entry. `sroa` or `mem2reg` turns it into registers."""
        name = self.new_register()
        self.slots.append(f"{name} = alloca {type_name}{f', align {alignment}' if alignment else ''}")
        return name

    def load(self, type: ir.Type, lanes: int, address: str, tail: str = "", pointer: str = "ptr") -> Operand:
        """`tail` is the alignment and metadata, with a leading comma; `pointer` may name an address space."""
        return Operand(type, lanes, self.assign(f"load {type_name(type, lanes)}, {pointer} {address}{tail}"))

    def store(self, value: Operand, address: str, tail: str = "", pointer: str = "ptr") -> None:
        self.emit(f"store {value}, {pointer} {address}{tail}")

    # Control

    def new_label(self, name: str) -> str:
        self._count += 1
        return f"{name}.{self._count}"

    def start(self, label: str) -> None:
        """Go on in the block `label`. An unfinished block falls into it."""
        self.jump(label)
        self.lines.append(f"{label}:")
        self.label, self.terminated = label, False

    def terminate(self, instruction: str) -> None:
        """End the current block, unless it has ended already."""
        if not self.terminated:
            self.lines.append(instruction)
            self.terminated = True

    def jump(self, label: str) -> None:
        self.terminate(f"br label %{label}")

    def branch(self, condition: Operand, then: str, otherwise: str, likely: bool | None = None) -> None:
        """`likely` is the value that the condition nearly always has."""
        weights = ""
        if likely is not None:
            weights = (
                f', !prof !{{!"branch_weights", i32 {2000 if likely else 1}, i32 {1 if likely else 2000}}}'
            )
        self.terminate(f"br {condition}, label %{then}, label %{otherwise}{weights}")

    @contextlib.contextmanager
    def when(self, condition: Operand, likely: bool | None = None) -> Iterator[None]:
        """What is emitted inside runs only if the scalar condition holds."""
        then, after = self.new_label("then"), self.new_label("after")
        self.branch(condition, then, after, likely)
        self.start(then)
        yield
        self.start(after)

    def phi(self, incoming: Iterable[tuple[Operand, str]]) -> Operand:
        """The value that goes with the label of the block that came before."""
        pairs = list(incoming)
        first = pairs[0][0]
        choices = ", ".join(f"[{value.text}, %{label}]" for value, label in pairs)
        return Operand(first.type, first.lanes, self.assign(f"phi {first.type_name} {choices}"))

    # Lanes

    def splat(self, value: Operand, lanes: int) -> Operand:
        """A scalar in every lane. A vector stays as it is."""
        if value.lanes == lanes:
            return value
        if value.number is not None:
            return constant(value.type, value.number, lanes)
        single = self.value(value.type, 1, f"insertelement {type_name(value.type, 1)} poison, {value}, i32 0")
        choice = f"<{lanes} x i32> zeroinitializer"
        return self.value(value.type, lanes, f"shufflevector {single}, {single.type_name} poison, {choice}")

    def extract(self, vector: Operand, lane: Operand | int) -> Operand:
        """One lane. A scalar stays as it is."""
        if not vector.lanes:
            return vector
        if vector.number is not None:
            return constant(vector.type, vector.number)
        position = f"i32 {lane}" if isinstance(lane, int) else lane
        return self.value(vector.type, 0, f"extractelement {vector}, {position}")

    def shuffle(self, first: Operand, second: Operand | None, picks: Iterable[int]) -> Operand:
        """Lanes of `first` followed by `second`, by number."""
        choice = [f"i32 {pick}" for pick in picks]
        other = f"{first.type_name} poison" if second is None else second
        instruction = f"shufflevector {first}, {other}, <{len(choice)} x i32> <{', '.join(choice)}>"
        return self.value(first.type, len(choice), instruction)
