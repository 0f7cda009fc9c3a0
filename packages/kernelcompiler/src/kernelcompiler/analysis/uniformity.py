"""How values and control flow differ between items. Vectorising, barriers and the race rule all ask here.

"The same" always means "among the items that are active there", as in ISPC. A counter stays uniform in a
loop that items leave at different times; what outlives such a loop, or a divergent branch, does not. So a
uniform `Var` can be one scalar, assigned whatever the mask is, as long as some item of the mask is active.
Items that return or fail a check never come back, and make nothing diverge. A construct is *divergent* if
items that enter it together may take different ways through it. `variation` defines strides.

A *vector* is a run of items that a writer executes together. They are consecutive along x, within one
group, and within one sub-group if the kernel uses any.
"""

from collections import defaultdict
from collections.abc import Collection
from enum import IntEnum
from typing import TypeAlias

from .. import ir
from .liveness import Liveness
from .variation import IRREGULAR, RUN_TIME, Propagation, Stride, stride_of


class Level(IntEnum):
    """The widest set of items in which something is the same."""

    LAUNCH = 0
    GROUP = 1
    SUB_GROUP = 2
    VECTOR = 3
    VARYING = 4


_MAX_LANES = 1024

_Fact: TypeAlias = tuple[Level, Stride]
_UNIFORM: list[_Fact] = [(level, IRREGULAR if level is Level.VARYING else 0) for level in Level]
_VARYING = _UNIFORM[Level.VARYING]


def analyse(
    kernel: ir.Kernel, *, trust_memory: bool = True, varying: Collection[ir.Var | ir.Node] = ()
) -> "Uniformity":
    """Classify everything in `kernel`, in time about linear in its size.

    With `trust_memory`, a load of global or local memory is as uniform as its offset, which holds in a
    kernel with no races. Without, whatever comes from memory or from another lane varies. `varying` names
    variables, values and constructs to take as varying or divergent regardless.
    """
    return Uniformity(kernel, trust_memory, varying)


class Uniformity(Propagation[_Fact]):
    """The result of `analyse`."""

    def __init__(self, kernel: ir.Kernel, trust_memory: bool, varying: Collection[ir.Var | ir.Node]) -> None:
        super().__init__()
        self.liveness = Liveness(kernel.body)
        self._kernel, self._trust_memory, self._forced = kernel, trust_memory, varying
        self._facts.update((v, _VARYING) for v in varying if isinstance(v, ir.Var | ir.Id))
        self._divergence: dict[ir.Node, Level] = {}
        self._crossing: dict[ir.Node, list[ir.Leave]] = defaultdict(list)
        self._escapes: dict[ir.Var, Level] = {}
        self._block(kernel.body, [])
        self._settle()

    def level(self, thing: ir.Value | ir.Var) -> Level:
        """Where a value or variable is the same. One that is affine is VARYING here."""
        return self._fact(thing)[0]

    def is_uniform(self, thing: ir.Value | ir.Var, within: Level = Level.VECTOR) -> bool:
        return self._fact(thing)[0] <= within

    def stride(self, thing: ir.Value | ir.Var) -> Stride | None:
        """What each lane of a vector adds to the one before, wrapping: 0 if uniform, None if irregular.

        Only integers are affine: the x ids, `add`, `sub`, `neg`, `not`, `mul`, `shl`, `within`, `cast`,
        a `select` on a uniform condition, a `For` and variables. The last three never have `RUN_TIME`.
        """
        stride = self._fact(thing)[1]
        return None if stride is IRREGULAR else stride

    def divergence(self, node: ir.Node) -> Level:
        """Where the items that enter an `If`, `Scope`, `Loop` or `For` go through it alike.

        For an `If`, that is its condition's level; for the others, the widest of a `For`'s bounds and of the
        `Leave`s that target them. For a `Leave`: where the items that entered its target take it alike.
        """
        return self._divergence.get(node, Level.LAUNCH)

    def diverges(self, node: ir.Node, within: Level = Level.VECTOR) -> bool:
        return self.divergence(node) > within

    # Propagation

    def _initial(self, thing: ir.Value | ir.Var) -> _Fact:
        return self._id(thing) if isinstance(thing, ir.Id) else _UNIFORM[0]

    def _join(self, a: _Fact, b: _Fact) -> _Fact:
        return (max(a[0], b[0]), a[1]) if a[1] == b[1] else _VARYING

    def _block(self, block: ir.Block, enclosing: list[ir.Node]) -> None:
        for node in block:
            self._enter(node)
            if isinstance(node, ir.Leave):
                for construct in enclosing[enclosing.index(node.target) + 1 :]:
                    self._crossing[construct].append(node)
                    self._diverge(node, self.divergence(construct))
            for nested in node.blocks:
                self._block(nested, [*enclosing, node])

    def _visit(self, node: ir.Node) -> None:
        if isinstance(node, ir.Value):
            self._learn(node, _VARYING if node in self._forced else self._value(node))
        elif isinstance(node, ir.Assign):
            self._learn(node.var, _storable(self._fact(node.args[0])))
            self._escape(node.var, Level.LAUNCH)
        if node.blocks:
            levels = (self.level(arg) for arg in node.args)
            self._diverge(node, Level.VARYING if node in self._forced else max(levels, default=Level.LAUNCH))

    def _diverge(self, node: ir.Node, level: Level) -> None:
        if level <= self.divergence(node):
            return
        self._divergence[node] = level
        if isinstance(node, ir.Leave):
            self._diverge(node.target, level)
            return
        for leave in self._crossing[node]:
            self._diverge(leave, level)
        for var in self.liveness.escaping(node):
            self._escape(var, level)

    def _escape(self, var: ir.Var, level: Level) -> None:
        level = self._escapes[var] = max(level, self._escapes.get(var, level))
        if var in self._facts and (level is Level.VARYING or self._facts[var][1] == 0):
            self._learn(var, _UNIFORM[level])

    # What each kind of value gives.

    def _value(self, node: ir.Value) -> _Fact:
        if isinstance(node, ir.Op):
            facts = [self._fact(arg) for arg in node.args]
            level = max([fact[0] for fact in facts])
            if level is not Level.VARYING or not node.type.is_int:
                return _UNIFORM[level]
            stride = stride_of(node, [fact[1] for fact in facts])
            if node.op == "cast" and not _stays_affine(node, stride):
                return _VARYING
            return _UNIFORM[Level.VECTOR] if stride == 0 else (level, stride)
        if isinstance(node, ir.Read):
            return self._fact(node.var)
        if isinstance(node, ir.For):
            return _storable(self._fact(node.args[0]))
        if isinstance(node, ir.Index):
            return _UNIFORM[max(map(self.level, node.args[:2]))]
        if isinstance(node, ir.Leader | ir.Across):
            return _UNIFORM[Level.VECTOR]
        if isinstance(node, ir.Count | ir.Ballot):
            return _UNIFORM[Level.GROUP if isinstance(node, ir.Count) else Level.SUB_GROUP]
        if self._trust_memory and isinstance(node, ir.Load):
            return _UNIFORM[max(self.level(node.args[0]), _SHARED_BY[node.buffer.space])]
        if self._trust_memory and isinstance(node, ir.Shuffle):
            return _UNIFORM[max(self.level(node.args[1]), Level.SUB_GROUP)]
        return _VARYING

    def _id(self, node: ir.Id) -> _Fact:
        kind, axis, group = node.kind, node.axis, self._kernel.group
        if kind is ir.IdKind.SUB_GROUP:
            return _UNIFORM[Level.SUB_GROUP]
        if kind is ir.IdKind.LANE:
            return Level.VARYING, 1
        if axis >= len(self._kernel.extents):
            return _UNIFORM[Level.LAUNCH]
        if kind is ir.IdKind.GROUP or (group and group[axis] == 1):
            return _UNIFORM[Level.LAUNCH if kind is ir.IdKind.LOCAL else Level.GROUP]
        return (Level.VARYING, 1) if axis == 0 else _UNIFORM[Level.VECTOR]


_SHARED_BY = {ir.Space.GLOBAL: Level.LAUNCH, ir.Space.LOCAL: Level.GROUP, ir.Space.PRIVATE: Level.VARYING}


def _storable(fact: _Fact) -> _Fact:
    return _VARYING if fact[1] == RUN_TIME else fact


def _stays_affine(cast: ir.Op, stride: Stride) -> bool:
    """Widening keeps a value affine only if no lane has wrapped, the inactive ones included."""
    source = cast.args[0]
    if cast.type.bits <= source.type.bits or isinstance(source, ir.Id):
        return True
    if not (isinstance(source, ir.Op) and source.op == "within" and isinstance(stride, int)):
        return False
    low, high = source.args[1:]
    if not (isinstance(low, ir.Const) and isinstance(high, ir.Const)):
        return False
    reach = _MAX_LANES * abs(stride)
    return source.type.min <= low.value - reach and high.value + reach <= source.type.max
