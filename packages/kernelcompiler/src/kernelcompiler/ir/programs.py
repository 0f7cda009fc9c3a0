"""The nodes of programs. A program is a kernel of one item, whose temporaries its launches can use.

The front end makes `Launch`, `HostCall`, `Length`, `Independent` and `Result`. `passes.programs` turns it
into a *plan*: the same kind of kernel, with little left but those, control flow and the integers that
steer it. No backend's `build` sees any of these.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from kernelinterface import Dim3

from .core import Block, Buffer, Kernel, Node, Value
from .effects import READS, WRITES, Effects
from .nodes import For
from .templates import Template
from .types import I64

if TYPE_CHECKING:
    from ..signature import Source
    from .validate import Rules


CELLS, TOTALS = "<numbers>", "<totals>"
"""The names of the temporaries through which a plan's steps pass numbers, and the totals of blocks."""


class Naming(NamedTuple):
    """What a user's launch is called."""

    file: str
    line: int
    items: Template
    """Of a function and its first argument, which name an item from its ids. Slots are the context's."""
    slots: int


@dataclass(eq=False)
class Step:
    """What a `Launch` runs. In a plan, its kernel's sources are the launch's own: arrays, then numbers."""

    kernel: Kernel
    group: Dim3 | None = None
    """The one that the user asked for, or that the kernel needs."""
    naming: Naming | None = None
    """None for a kernel that the compiler has made."""
    inputs: tuple[Value, ...] = ()
    """Before planning: what stands for the launch's last args, in a kernel that does not define them."""
    buffers: tuple[Buffer, ...] = ()
    """Likewise, for the launch's buffers."""

    @property
    def head(self) -> int:
        """How many of the launch's args are for its geometry: the extents, and then the naming's slots."""
        return len(self.kernel.extents) + (self.naming.slots if self.naming else 0)


class Launch(Node):
    """Runs a step, unless an extent is 0 or less. args: its `head`, and then the kernel's numbers."""

    __slots__ = ("buffers", "step", "written")
    effects = Effects(reads=("buffers",), writes=("written",))

    def __init__(
        self, step: Step, args: tuple[Value, ...], buffers: tuple[Buffer, ...], written: tuple[Buffer, ...]
    ) -> None:
        super().__init__(args)
        self.step, self.buffers, self.written = step, buffers, written

    def check(self, rules: "Rules") -> None:
        extents = self.args[: len(self.step.kernel.extents)]
        rules.require(all(extent.type is I64 for extent in extents), "an extent is an i64")


class HostCall(Node):
    """Has Python evaluate a template, which may read or write any of the user's arrays.

    Its slots are the args, and its buffers are `buffers` and then the objects at `sources`. It gives some
    arrays, and the dtype and rank that each must have. The temporaries of `made` then hold them, in C order.
    """

    __slots__ = ("buffers", "made", "name", "sources", "template", "written")
    effects = Effects(reads=("buffers",), writes=("written", "made"), orders=True)

    def __init__(
        self,
        name: str,
        template: Template,
        args: tuple[Value, ...],
        buffers: tuple[Buffer, ...],
        sources: "tuple[Source, ...]",
        written: tuple[Buffer, ...],
        made: tuple[Buffer, ...],
    ) -> None:
        super().__init__(args)
        self.name, self.template, self.sources = name, template, sources
        self.buffers, self.written, self.made = buffers, written, made

    def check(self, rules: "Rules") -> None:
        rules.require(not any(buffer.source for buffer in self.made), "it makes only temporaries")


class Length(Value):
    """That of an axis of the array which the latest `HostCall` gave a temporary."""

    __slots__ = ("axis", "buffer")
    effects = READS

    def __init__(self, buffer: Buffer, axis: int) -> None:
        super().__init__(I64)
        self.buffer, self.axis = buffer, axis

    def check(self, rules: "Rules") -> None:
        rules.signature(I64)


class Result(Node):
    """What the program gives. It is the last node to run, and its template is as a `HostCall`'s."""

    __slots__ = ("buffers", "sources", "template")
    effects = Effects(reads=("buffers",), orders=True)

    def __init__(
        self,
        template: Template,
        args: tuple[Value, ...],
        buffers: tuple[Buffer, ...],
        sources: "tuple[Source, ...]",
    ) -> None:
        super().__init__(args)
        self.template, self.buffers, self.sources = template, buffers, sources

    def check(self, rules: "Rules") -> None:
        rules.require(not any(node.effects.repeats for node in rules.enclosing), "it stands in no loop")


class Independent(Node):
    """Promises that the trips of the `For` around it change nothing lasting but parts of `buffers`.

    No two touch the same part. args: the loop, which has a trip at least, and at most `most`.
    """

    __slots__ = ("buffers", "most")
    effects = Effects(writes=("buffers",), marks=True)

    def __init__(self, loop: Value, buffers: tuple[Buffer, ...], most: "Source | None") -> None:
        super().__init__((loop,))
        self.buffers, self.most = buffers, most

    def check(self, rules: "Rules") -> None:
        rules.operands(I64)


class Exchange(Node):
    """The second temporary takes the memory of the first, which gets the other's, with undefined contents.

    args: the number of elements, which `most` bounds.
    """

    __slots__ = ("buffers", "most")
    effects = Effects(reads=("buffers",), writes=("buffers",))

    def __init__(self, buffers: tuple[Buffer, ...], count: Value, most: "Source | None") -> None:
        super().__init__((count,))
        self.buffers, self.most = buffers, most

    def check(self, rules: "Rules") -> None:
        rules.require(len(self.buffers) == 2, "it takes two temporaries")


class Release(Node):
    """In a plan: a temporary gives up its memory. Until then, `Allocate` keeps any that is large enough."""

    __slots__ = ("buffer",)
    effects = WRITES

    def __init__(self, buffer: Buffer) -> None:
        super().__init__()
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.operands()


class ClearCells(Node):
    """In a plan: zeroes the cells. With `may_stop`, a step that fails will set the first."""

    __slots__ = ("buffer", "may_stop")
    effects = WRITES

    def __init__(self, buffer: Buffer, may_stop: bool) -> None:
        super().__init__()
        self.buffer, self.may_stop = buffer, may_stop

    def check(self, rules: "Rules") -> None:
        rules.operands()


class Counted(For):
    """In a plan: a `For` whose steps add a cell to its count, so that a device can repeat its trips."""

    __slots__ = ("cell",)
    effects = For.effects

    def __init__(self, start: Value, stop: Value, body: Block, cell: int) -> None:
        super().__init__(start, stop, body)
        self.cell = cell
