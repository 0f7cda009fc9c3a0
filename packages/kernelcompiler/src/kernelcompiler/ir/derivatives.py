"""The nodes of derivatives, which `passes.derivatives` removes before any other pass runs.

Each derivative that is being taken is a *level*, with a number. The *shadow* of a buffer holds the tangents
or cotangents of its elements, at the same offsets, in their `wide` type.
"""

from typing import TYPE_CHECKING

from .core import Buffer, Node, Value
from .effects import PURE, Effects
from .types import BOOL, I64

if TYPE_CHECKING:
    from ..signature import Source
    from .validate import Rules

_UPDATES = Effects(reads=("buffer",), writes=("buffer",), atomic=True)


class Begin(Node):
    """Starts a level's *region*, which lasts until its `End`, later in the same block.

    `inputs` are the independent variables. In forward mode `seeds` are their shadows, and in reverse mode
    there are none. args: the number of elements in each of `outer`, the older temporaries that it uses.
    """

    __slots__ = ("inputs", "level", "memory", "most", "outer", "seeds")
    effects = Effects(reads=("inputs", "seeds", "outer"), writes=("inputs", "seeds"))

    def __init__(
        self,
        level: int,
        memory: int | None,
        inputs: tuple[Buffer, ...],
        seeds: tuple[Buffer, ...],
        outer: tuple[Buffer, ...],
        counts: tuple[Value, ...],
        most: "tuple[Source | None, ...]",
    ) -> None:
        super().__init__(counts)
        self.level, self.inputs, self.seeds, self.outer, self.most = level, inputs, seeds, outer, most
        self.memory = memory
        """The bytes that reverse mode may store. None in forward mode."""

    def check(self, rules: "Rules") -> None:
        rules.operands(*[I64] * len(self.outer))


class End(Node):
    """`outputs` hold the function's result. In forward mode, their `shadows` get its tangent."""

    __slots__ = ("level", "outputs", "shadows")
    effects = Effects(reads=("outputs",), writes=("shadows",))

    def __init__(self, level: int, outputs: tuple[Buffer, ...], shadows: tuple[Buffer, ...]) -> None:
        super().__init__()
        self.level, self.outputs, self.shadows = level, outputs, shadows

    def check(self, rules: "Rules") -> None:
        rules.operands()


class Pull(Node):
    """Runs a region's backward sweep. It uses up the `cotangents` of the outputs, and fills `gradients`."""

    __slots__ = ("cotangents", "gradients", "level")
    effects = Effects(reads=("cotangents",), writes=("cotangents", "gradients"))

    def __init__(self, level: int, cotangents: tuple[Buffer, ...], gradients: tuple[Buffer, ...]) -> None:
        super().__init__()
        self.level, self.cotangents, self.gradients = level, cotangents, gradients

    def check(self, rules: "Rules") -> None:
        rules.operands()


class Deferred(Value):
    """The condition of an `If` with the code of a pullback that a program returns: a `Pull`, and a result."""

    __slots__ = ()
    effects = Effects(marks=True)

    def __init__(self) -> None:
        super().__init__(BOOL)

    def check(self, rules: "Rules") -> None:
        rules.signature(BOOL)


class Follows(Value):
    """Its first arg, which at one level has the derivative of its second.

    With a `refusal`, it is an error if there is such a derivative and the result needs it.
    """

    __slots__ = ("level", "refusal")
    effects = PURE

    def __init__(self, level: int, value: Value, proxy: Value, refusal: str = "") -> None:
        super().__init__(value.type, (value, proxy))
        self.level, self.refusal = level, refusal

    def check(self, rules: "Rules") -> None:
        rules.operands(self.type, self.type)


class Rule(Value):
    """The condition of an `If` whose block is a rule, for how `outputs` depend on `inputs` at one level.

    That block runs in the direction of the mode, and only if the derivative matters. It adds to some of
    `shadows`, which are those of the inputs and then the outputs.
    """

    __slots__ = ("inputs", "level", "outputs", "refusal", "shadows")
    effects = Effects(reads=("inputs", "outputs", "shadows"), writes=("outputs", "shadows"))

    def __init__(
        self,
        level: int,
        inputs: tuple[Buffer, ...],
        outputs: tuple[Buffer, ...],
        shadows: tuple[Buffer, ...],
        refusal: str = "",
    ) -> None:
        super().__init__(BOOL)
        self.level, self.inputs, self.outputs, self.shadows = level, inputs, outputs, shadows
        self.refusal = refusal

    def check(self, rules: "Rules") -> None:
        rules.signature(BOOL)


class Scale(Value):
    """A tangent or cotangent times a factor, the args: 0 where the first is, even if the second is NaN.

    A `select` would say that too, but its own derivative would be wrong at 0.
    """

    __slots__ = ()
    effects = PURE

    def __init__(self, term: Value, factor: Value) -> None:
        super().__init__(term.type, (term, factor))

    def check(self, rules: "Rules") -> None:
        rules.operands(self.type, self.type)


class Accumulate(Node):
    """Adds to an element, at which other items and trips may do so too. args: the offset and the term."""

    __slots__ = ("buffer",)
    effects = _UPDATES

    def __init__(self, buffer: Buffer, offset: Value, term: Value) -> None:
        super().__init__((offset, term))
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.access(self.args[1].type, self.args[1].type)


class Take(Value):
    """An element, which it leaves 0. Of the items that meet there, one gets it. args: the offset."""

    __slots__ = ("buffer",)
    effects = _UPDATES

    def __init__(self, buffer: Buffer, offset: Value) -> None:
        super().__init__(buffer.element, (offset,))
        self.buffer = buffer

    def check(self, rules: "Rules") -> None:
        rules.access(self.type)
