"""The state of one translation, and the ways in which it can fail."""

import ast
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import kernelinterface as ki

from .. import ir
from ..diagnostics import compile_error
from ..ir.launch_bounds import Bound
from ..signature import Example, Source
from .values import HostFunction, Origin, PyValue, now

if TYPE_CHECKING:
    from .scopes import Definition
    from .static import Known

Key: TypeAlias = tuple[Any, str]
"""A variable of a frame, or a field of a struct."""
Environment: TypeAlias = dict[Key, PyValue]

Draft: TypeAlias = ir.Template | ir.Value
"""A template with run-time numbers standing in it, where it will have slots."""

Prune: TypeAlias = Callable[[Environment], None]
"""Removes the variables that are dead at a join. Only statements have one."""

MAX_STEPS = 60_000
_WORDING = (
    ("in a kernel", "in a program"),
    ("inside a kernel", "inside a program"),
    ("a kernel cannot tell", "a program cannot tell"),
    ("a kernel cannot assign", "a program cannot assign"),
    ("kernels cannot", "programs cannot"),
    ("before the launch", "before the call"),
    ("the kernel is launched", "the program is called"),
    ("ka.private(shape, dtype)", "np.empty(shape, dtype)"),
    ("Use ka.rng(seed).", "Use ka.rng(seed) in a kernel, or pass the numbers in."),
)
_LIBRARY = __name__.replace("front.context", "library")


class Ended(Exception):
    """The path being compiled goes no further: it has jumped away, or is certain to fail."""


class NotStatic(Exception):
    """Carries a `CompileError` that unrolling an enclosing loop might cure."""


class NeedsTrace(Exception):
    """The kernel calls `breakpoint()`, so it must be translated again with `Trace` nodes."""


class NeedsDecision(Exception):
    """Carries sources that decide a branch whose paths cannot be joined. Only one path is to be compiled."""


@dataclass
class Edge:
    """A path that has reached a join. Its block is still open, for the assignments."""

    block: ir.Block
    env: Environment
    position: ir.Position | None


@dataclass(eq=False)
class ScopeEnd:
    """The end of a scope, and the paths that jump there."""

    edges: list[Edge] = field(default_factory=list)


class LoopFacts(NamedTuple):
    assigned: Sequence[Key]
    prune: Prune


@dataclass(eq=False)
class Frame:
    """One inlined call, or one comprehension."""

    definition: "Definition"
    host: HostFunction
    names: frozenset[str]
    parent: "Frame | None"
    caller: ir.Position | None
    depth: int
    """The number of calls that it is inside."""
    user_depth: int
    library: bool
    """Errors inside it are shown at the user's call."""
    checked: bool
    exit: ScopeEnd | None = None
    loops: list[tuple[ScopeEnd | None, ScopeEnd | None]] = field(default_factory=list)
    """The targets of `break` and `continue`."""
    birth: int = field(default_factory=now)

    @property
    def has_one_type(self) -> bool:
        """Whether numbers merge by the manual's table. The library's do, unless they are a user's items."""
        package, _, module = str(self.host.function.__globals__.get("__name__")).rpartition(".")
        return package == _LIBRARY and module != "sequences"


@dataclass
class Launching:
    """What stands for the geometry, in a program's launch."""

    extents: tuple[ir.Value, ...]
    context: PyValue
    is_padding: PyValue
    choose_group: Callable[[], ki.Dim3]


class Level(NamedTuple):
    """A derivative that is being taken."""

    number: int
    is_forward: bool


class Context:
    def __init__(
        self,
        example: Example,
        backend: Any,
        options: ki.Options,
        builder: ir.Builder | None = None,
        changing: Mapping[Source, int] = {},
    ) -> None:
        self.example, self.backend, self.options = example, backend, options
        self.capabilities: ki.Capabilities = backend.capabilities if backend else _ANY_DEVICE
        self.has_float64 = ir.F64.dtype in self.capabilities.types
        self.builder = builder or ir.Builder()
        self.op = self.builder.op
        self.prologue = ir.Builder()
        """Runs before the body, so what it defines can be used anywhere."""
        self.env: Environment = {}
        self.frame: Frame = None  # type: ignore[assignment]
        self.exits: list[ScopeEnd] = []
        self._changing = changing
        self.deciding: frozenset[Source] = frozenset()
        """A branch that depends on these alone is decided at compile time."""
        self.choosing = False
        """Whether a join may make a `Choice`. A last resort: unrolling and deciding give better code."""
        self.could_choose = False
        self.verdicts: dict[ir.Value, dict[ir.Value, bool]] = {}
        """What a test of a `Choice` gives for some of its options, by their `assigned`."""
        self.path: tuple[tuple[ir.Value, bool], ...] = ()
        """The conditions that lead to the code being compiled, and what each is there."""
        self.debugging = bool(backend and backend.target.trace)
        self.tracing = False
        self.is_kernel = False
        """Whether the function at `kernel_depth` is a kernel, whose `return` ends the item."""
        self.kernel_depth = 0
        self.is_program = False
        self.launching: Launching | None = None
        """In a program, the launch whose kernel is being compiled."""
        self.elements = 0
        """How many loops over arrays' elements enclose the code being compiled."""
        self.levels: tuple[Level, ...] = ()
        self.is_repeatable = False
        """Whether the code being compiled is under `ki.repeatable`."""
        self.repeated_at: tuple[Level, ...] | None = None
        """The levels around that call, if it is a repeat."""
        self.mirrors: list[Any] = []
        """See `derivatives.mirrors`."""
        """The derivatives that are being taken of the code being compiled, outermost first."""

        self.wrapped: dict[Origin, PyValue] = {}
        self.free_variables: dict[tuple[HostFunction, str], PyValue] = {}
        self.members: dict[tuple[object, ...], Any] = {}
        """What has been found in classes and modules, and guarded."""
        self.markers: dict[tuple[Definition, HostFunction], dict[str, Any]] = {}
        self.params: dict[tuple[Source, ir.Type], ir.Param] = {}
        self.ids: dict[tuple[ir.IdKind, int], ir.Id] = {}
        self.global_buffers: dict[Source, ir.Buffer] = {}
        self.tables: set[Source] = set()
        self.scratch: dict[Any, PyValue] = {}
        self.group: ki.Dim3 | None = None
        self.localmem_at: list[ir.Position | None] = []

        self.births: dict[ir.Buffer, int] = {}
        """Of private buffers."""
        self.definitions: dict[ir.Value, Sequence[ir.Node]] = {}
        """For the `Read` of a joined variable, the code that assigned it."""
        self.nominal_lengths: dict[ir.Value, Known] = {}
        """What some run-time lengths are, unless an array's end cuts them short: n for `a[i : i + n]`."""
        self.slices: dict[ir.Value, tuple[ir.Value | None, ...]] = {}
        """By the length of a slice that may be cut short: its start, stop, step and its axis's length."""
        self.limits: dict[ir.Value, Bound] = {}
        """What the launch shows that some run-time lengths cannot exceed."""
        self.temporaries: dict[ir.Buffer, tuple[ir.Var, Bound | None]] = {}
        """For each, a variable with the number of its elements, and a bound on that."""
        self.own_lists: set[PyValue] = set()
        """Those that a program has made and no join has copied, so that they can grow."""
        self.positions: dict[PyValue, tuple[ir.Block | None, int, PyValue]] = {}
        """For a mask: where in a block its `nonzero` was last found, and that."""
        self.carried: set[ir.Value] = set()
        """The Python floats that a loop has carried. See `single`."""
        self.loop_depth = 0
        self.unrolling = 1
        self.closures_escape = False
        self._steps = 0.0

    @property
    def on_host(self) -> bool:
        """Whether this is a program's own code, which may launch, and not an item's or an element's."""
        return self.is_program and not (self.launching or self.elements)

    @property
    def checked(self) -> bool:
        """Whether to check indices and overflow here."""
        return self.frame.checked if self.frame else not self.options.inbounds

    def has_changed(self, source: Source, times: int = 1) -> bool:
        """Whether launches have so often had another value there than a version was compiled for."""
        self.example.add_premise("changed", source, times)
        return self._changing.get(source, 0) >= times

    def locate(self, node: ast.expr | ast.stmt) -> None:
        frame = self.frame
        if not frame.library:
            end = node.end_col_offset if node.end_lineno == node.lineno else None
            definition = frame.definition
            fields = definition.file, definition.name, node.lineno, node.col_offset, end, frame.caller
            self.builder.position = tuple.__new__(ir.Position, fields)  # It is twice as quick.

    @contextlib.contextmanager
    def entering(self, frame: Frame) -> Iterator[None]:
        outer, position = self.frame, self.builder.position
        self.frame = frame
        try:
            yield
        finally:
            self.frame, self.builder.position = outer, position

    @contextlib.contextmanager
    def for_elements(self) -> Iterator[None]:
        self.elements += 1
        try:
            yield
        finally:
            self.elements -= 1

    def going_on(self) -> contextlib.suppress:
        """For code that may not run at all, so that its certain failure does not end the path."""
        return contextlib.suppress(Ended)

    def step(self, size: float = 1) -> None:
        self._steps += size
        if self._steps > MAX_STEPS:
            raise self.error(
                f"the kernel is too large: past {MAX_STEPS} statements and calls, once inlined and unrolled",
                "Use ordinary loops, and call each large helper from fewer places.",
            )

    def param(self, source: Source, type: ir.Type) -> ir.Param:
        if (source, type) not in self.params:
            self.params[source, type] = ir.Param(type, source)
        return self.params[source, type]

    def error(self, message: str, hint: str = "") -> ki.CompileError:
        for of_kernel, of_program in _WORDING if self.is_program and not self.launching else ():
            message, hint = (text.replace(of_kernel, of_program) for text in (message, hint))
        return compile_error(message, self.builder.position, hint)

    def site(self, error: type[BaseException] | None, *parts: Draft) -> tuple[ir.Site, tuple[ir.Value, ...]]:
        """A site whose message is these parts in a row, and the values that it reports."""
        message, values = bind(("text", *parts) if parts[1:] else parts[0])
        if len(values) > ir.MAX_SITE_VALUES:
            raise self.error(
                f"a message holds at most {ir.MAX_SITE_VALUES} run-time numbers", "Print fewer at a time."
            )
        types = tuple(value.type for value in values)
        return ir.Site(error, self.builder.position, message, types, self.is_repeat), values

    @property
    def is_repeat(self) -> bool:
        """Whether the code being compiled has run before. A rule for a derivative around it has not."""
        return self.repeated_at is not None and self.levels[: len(self.repeated_at)] == self.repeated_at

    def check(self, condition: ir.Value, error: type[BaseException], *message: Draft) -> None:
        """Make the item fail at run time unless `condition` holds."""
        if isinstance(condition, ir.Const) and condition.value:
            return
        self.builder.emit(ir.Check(condition, *self.site(error, *message)))
        if isinstance(condition, ir.Const):
            raise Ended

    def fail(self, error: type[BaseException], *message: Draft) -> NoReturn:
        self.check(ir.FALSE, error, *message)
        raise AssertionError("unreachable")


def bind(
    draft: Draft, cls: type = ir.Value, form: str = "slot", first: int = 0
) -> tuple[ir.Template, tuple[Any, ...]]:
    """`draft` with a numbered slot in place of each value, and those values."""
    found: list[Any] = []

    def visit(part: Draft) -> Any:
        if isinstance(part, cls):
            found.append(part)
            return form, first + len(found) - 1
        return (
            tuple([each if type(each) is str else visit(each) for each in part])
            if isinstance(part, tuple)
            else part
        )

    return visit(draft), tuple(found)


_ANY_DEVICE = ki.Capabilities(types=ki.ALL_TYPES)
