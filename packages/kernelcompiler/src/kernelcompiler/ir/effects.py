"""What running a node may do. Each kind of node declares this, and passes ask it in place of the class."""

import dataclasses
from functools import cache, cached_property


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Effects:
    """Whatever is left out, a node promises not to do. Each is a "may": none is sure to happen."""

    reads: tuple[str, ...] = ()
    """The attributes that hold a buffer, or a tuple of them, whose memory it reads."""
    writes: tuple[str, ...] = ()
    atomic: bool = False
    """Its accesses do not race with other atomic ones, and see what other items write meanwhile."""
    orders: bool = False
    """It is a fence: no access to global or local memory may move across it."""
    waits_for_group: bool = False
    """All live items of a group must reach it together."""
    waits_for_sub_group: bool = False
    fails: bool = False
    """It reports the error of its `site`, and the item stops being live."""
    reports: bool = False
    """It sends output to the host, and the item goes on."""
    marks: bool = False
    """It changes nothing, but a later stage or a debugger needs it where it stands."""

    # Dataflow analyses know the nodes that have the following by class, so `validate` denies them to others.
    reads_var: bool = False
    assigns_var: bool = False
    jumps: bool = False
    """It leaves its `target`."""
    returns: bool = False
    nests: bool = False
    """It runs its blocks, whose effects `Summaries` adds up."""
    repeats: bool = False
    may_hang: bool = False
    """Nothing bounds how often it repeats."""

    @cache  # noqa: B019 (there are only a few, and classes hold them anyway)
    def __or__(self, other: "Effects") -> "Effects":
        """What doing both may do."""
        both = {}
        for name in _FIELDS:
            mine, theirs = getattr(self, name), getattr(other, name)
            both[name] = tuple(dict.fromkeys(mine + theirs)) if isinstance(mine, tuple) else mine or theirs
        return _interned(**both)

    def _at_most(self, *allowed: str) -> bool:
        return not any(getattr(self, name) for name in _FIELDS if name not in allowed)

    @cached_property
    def pure(self) -> bool:
        """Its result follows from its operands alone. It is speculatable, and open to CSE and DCE."""
        return self._at_most()

    @cached_property
    def only_reads(self) -> bool:
        """It is pure but for plain reads of memory or a variable, so it can go if its result is unused."""
        return self._at_most("reads", "reads_var")

    @cached_property
    def in_registers(self) -> bool:
        """It is pure but for the item's variables, so any access to memory can move across it."""
        return self._at_most("reads_var", "assigns_var")

    @cached_property
    def accesses(self) -> tuple[str, ...]:
        """`reads` and `writes`."""
        return tuple(dict.fromkeys(self.reads + self.writes))

    @cached_property
    def convergent(self) -> bool:
        """It is a collective: the control flow around it must stay as it is."""
        return self.waits_for_group or self.waits_for_sub_group

    @cached_property
    def synchronises(self) -> bool:
        """After it, the item may know of other items' writes: what it has loaded so far may be stale."""
        return self.atomic or self.orders or self.convergent

    @cached_property
    def observable(self) -> bool:
        """If the item goes on, it still matters whether this has run, and how often."""
        return bool(self.writes) or self.atomic or self.orders or self.reports

    @cached_property
    def stops(self) -> bool:
        """The item may stop being live here."""
        return self.fails or self.returns

    @cached_property
    def exits(self) -> bool:
        """The item may not get to the next node."""
        return self.stops or self.jumps

    @cached_property
    def terminates(self) -> bool:
        """It never gets there, so this is the last node of its block."""
        return self.returns or self.jumps


_FIELDS = [field.name for field in dataclasses.fields(Effects)]
_interned = cache(Effects)

PURE, READS, WRITES = Effects(), Effects(reads=("buffer",)), Effects(writes=("buffer",))
